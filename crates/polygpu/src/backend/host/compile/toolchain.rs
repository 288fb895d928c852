//! Finding and running the system's C++ compiler.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, ErrorKind, Result};

const USUAL_NAMES: [&str; 3] = ["c++", "g++", "clang++"];
const ADVICE: &str = "install g++ or clang (`apt install g++`, `dnf install gcc-c++`), or set CXX \
                      to a C++17 compiler";

/// A command that takes GCC's options.
pub(super) struct Toolchain {
    program: PathBuf,
    /// The rest of a `CXX` such as `ccache g++`.
    arguments: Vec<String>,
}

/// How a run of the compiler went.
pub(super) struct Outcome {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub log: String,
}

/// The file that running `program` would start.
fn on_path(program: impl AsRef<Path>) -> Option<PathBuf> {
    let program = program.as_ref();
    if program.components().count() > 1 {
        return std::path::absolute(program).ok();
    }
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

impl Toolchain {
    /// What decides which compiler [`find`](Self::find) gives. It runs nothing.
    pub(super) fn settings() -> Vec<OsString> {
        let variables = ["CXX", "GCC_EXEC_PREFIX", "COMPILER_PATH", "LIBRARY_PATH"];
        let values = variables.map(|name| std::env::var_os(name).unwrap_or_default());
        let named = values[0].to_string_lossy().into_owned();
        let programs = named.split_whitespace().chain(USUAL_NAMES).map(on_path);
        values.into_iter().chain(programs.map(|file| file.unwrap_or_default().into())).collect()
    }

    /// Its programs: those of the command, and the compiler proper that a wrapper ends up in.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let proper = ["cc1plus", "clang"].into_iter().filter_map(|name| {
            let output = self.command().arg(format!("-print-prog-name={name}")).output().ok()?;
            Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim()))
                .filter(|it| it.is_absolute())
        });
        let command = self.arguments.iter().filter_map(on_path).chain(on_path(&self.program));
        command.chain(proper).collect()
    }

    pub(super) fn find() -> Result<Self> {
        let found = match std::env::var_os("CXX").filter(|command| !command.is_empty()) {
            Some(command) => Self::probe(command.clone()).map_err(|reason| {
                format!("CXX={} is not a usable C++ compiler: {reason}", command.display())
            }),
            None => (USUAL_NAMES.iter().find_map(|name| Self::probe(name.into()).ok()))
                .ok_or_else(|| format!("none of {} is on the PATH", USUAL_NAMES.join(", "))),
        };
        found.map_err(|reason| {
            let message = format!("the host backend needs a C++ compiler, and {reason}");
            Error::new(ErrorKind::Unavailable, message).with_advice(ADVICE)
        })
    }

    fn probe(command: OsString) -> Result<Self, String> {
        let mut toolchain = Self { program: command.into(), arguments: Vec::new() };
        if !toolchain.program.is_file() {
            let command = toolchain.program.to_string_lossy().into_owned();
            let mut words = command.split_whitespace().map(String::from);
            toolchain.program = words.next().unwrap_or_default().into();
            toolchain.arguments = words.collect();
        }
        // The compiler runs in another directory.
        if toolchain.program.components().count() > 1 {
            toolchain.program =
                std::path::absolute(&toolchain.program).map_err(|error| error.to_string())?;
        }
        match toolchain.command().arg("--version").output() {
            Ok(output) if output.status.success() => Ok(toolchain),
            Ok(output) => Err(format!("`--version` ended with {}", output.status)),
            Err(error) => Err(error.to_string()),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    pub(super) fn run(&self, directory: &Path, arguments: &[&[&str]]) -> Result<Outcome> {
        let action = || format!("run {}", self.program.display());
        let output = (self.command().current_dir(directory).args(arguments.concat()).output())
            .map_err(|error| Error::io(action(), error))?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.code().is_none() {
            let killed = std::io::Error::other(format!("it ended with {}", output.status));
            return Err(Error::io(action(), killed).with_log(log));
        }
        Ok(Outcome { succeeded: output.status.success(), output: output.stdout, log })
    }
}
