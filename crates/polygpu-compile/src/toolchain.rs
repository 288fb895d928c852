//! Finding and running the system's C++ compiler.

#![allow(dead_code, reason = "a build may have no host backend")]

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use polygpu_base::env::Variable;

use crate::{Error, ErrorKind, Result};

const USUAL_NAMES: [&str; 3] = ["c++", "g++", "clang++"];
const ADVICE: &str = "install g++ or clang (`apt install g++`, `dnf install gcc-c++`), or set CXX \
                      to a C++17 compiler";

/// A command that takes GCC's options.
pub(crate) struct Toolchain {
    program: PathBuf,
    /// The rest of a `CXX` such as `ccache g++`.
    arguments: Vec<String>,
    /// It is GCC itself.
    pub is_gcc: bool,
}

/// How a run of the compiler went.
pub(crate) struct Outcome {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub log: String,
}

impl Outcome {
    /// Turns a failed run into an error with this `message` and the compiler's log.
    pub fn or_fail(self, message: impl Into<String>) -> Result<Self> {
        match self.succeeded {
            true => Ok(self),
            false => Err(Error::new(ErrorKind::Compile, message).with_log(self.log)),
        }
    }
}

/// The file that running `program` would start.
fn on_path(program: impl AsRef<Path>) -> Option<PathBuf> {
    let program = program.as_ref();
    if program.components().count() > 1 {
        return std::path::absolute(program).ok();
    }
    let folders = Variable::foreign("PATH").paths();
    folders.iter().map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// What to do, if `error` means that the system has no room for another process.
#[cfg(unix)]
fn exhausted(error: &io::Error) -> Option<&'static str> {
    Some(match error.raw_os_error()? {
        libc::EAGAIN => "no process is left: raise `ulimit -u`, or the container's limit on pids",
        libc::EMFILE | libc::ENFILE => {
            "no file descriptor is left: close some, or raise `ulimit -n`"
        }
        libc::ENOMEM => "no memory is left: free some, or raise `ulimit -v`",
        _ => return None,
    })
}

#[cfg(not(unix))]
fn exhausted(_: &io::Error) -> Option<&'static str> {
    None
}

impl Toolchain {
    /// What decides which compiler [`find`](Self::find) gives. It runs nothing.
    pub(crate) fn settings() -> Vec<OsString> {
        let variables = ["CXX", "GCC_EXEC_PREFIX", "COMPILER_PATH", "LIBRARY_PATH"];
        let values = variables.map(|name| Variable::foreign(name).get().unwrap_or_default());
        let named = values[0].to_string_lossy().into_owned();
        let programs = named.split_whitespace().chain(USUAL_NAMES).map(on_path);
        values.into_iter().chain(programs.map(|file| file.unwrap_or_default().into())).collect()
    }

    /// Its programs: those of the command, and the compiler proper that a wrapper ends up in.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let proper = ["cc1plus", "clang"].into_iter().filter_map(|name| {
            let output = self.command().arg(format!("-print-prog-name={name}")).output().ok()?;
            Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim()))
                .filter(|it| it.is_absolute())
        });
        let command = self.arguments.iter().filter_map(on_path).chain(on_path(&self.program));
        command.chain(proper).collect()
    }

    /// `user` is what the error says needs it.
    pub(crate) fn find(user: &str) -> Result<Self> {
        let reason = match Variable::foreign("CXX").get() {
            Some(command) => match Self::probe(command.clone())? {
                Ok(found) => return Ok(found),
                Err(why) => {
                    format!("CXX={} is not a usable C++ compiler: {why}", command.display())
                }
            },
            None => {
                for name in USUAL_NAMES {
                    if let Ok(found) = Self::probe(name.into())? {
                        return Ok(found);
                    }
                }
                format!("none of {} is on the PATH", USUAL_NAMES.join(", "))
            }
        };
        let message = format!("{user} needs a C++ compiler, and {reason}");
        Err(Error::new(ErrorKind::Unavailable, message).with_advice(ADVICE))
    }

    /// The inner error says why `command` is no compiler. The outer one is not its fault.
    fn probe(command: OsString) -> Result<Result<Self, String>> {
        let mut toolchain = Self { program: command.into(), arguments: Vec::new(), is_gcc: false };
        if !toolchain.program.is_file() {
            let command = toolchain.program.to_string_lossy().into_owned();
            let mut words = command.split_whitespace().map(String::from);
            toolchain.program = words.next().unwrap_or_default().into();
            toolchain.arguments = words.collect();
        }
        // The compiler runs in another directory.
        if toolchain.program.components().count() > 1 {
            toolchain.program = std::path::absolute(&toolchain.program)
                .map_err(|error| toolchain.did_not_start(error))?;
        }
        Ok(match toolchain.command().arg("--version").output() {
            Ok(output) if output.status.success() => {
                let is_gcc = String::from_utf8_lossy(&output.stdout).contains("Free Software");
                Ok(Self { is_gcc, ..toolchain })
            }
            Ok(output) => Err(format!("`--version` ended with {}", output.status)),
            Err(error) if exhausted(&error).is_some() => return Err(toolchain.did_not_start(error)),
            Err(error) => Err(error.to_string()),
        })
    }

    fn did_not_start(&self, error: io::Error) -> Error {
        let advice = exhausted(&error);
        let error = Error::io(format_args!("run {}", self.program.display()), error);
        advice.into_iter().fold(error, Error::with_advice)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, directory: &Path, arguments: &[&[&str]]) -> Result<Outcome> {
        let action = || format!("run {}", self.program.display());
        let output = (self.command().current_dir(directory).args(arguments.concat()).output())
            .map_err(|error| self.did_not_start(error))?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.code().is_none() {
            let killed = io::Error::other(format!("it ended with {}", output.status));
            return Err(Error::io(action(), killed).with_log(log));
        }
        Ok(Outcome { succeeded: output.status.success(), output: output.stdout, log })
    }
}
