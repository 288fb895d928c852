//! Running a test in a process of its own: for faults, and for a changed environment.

use std::env::{self, consts};
use std::fs;
use std::process::{Command, ExitCode, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use super::{Fixture, Outcome, Stop, timeout};

/// Names the one test that a child runs.
pub const VARIABLE: &str = "POLYGPU_TEST_CHILD";
const SKIPPED: u8 = 77;

/// How a child ended.
pub struct Ended {
    pub status: ExitStatus,
    /// Its standard output and error.
    pub output: String,
}

impl Ended {
    /// What the child's body returned.
    pub fn outcome(self) -> Outcome {
        match self.status.code() {
            Some(0) => Ok(()),
            Some(code) if code == SKIPPED.into() => Err(Stop::Skipped(self.output)),
            _ => Err(Stop::Failed(format!("child process: {}\n{}", self.status, self.output))),
        }
    }
}

impl Fixture {
    /// Runs `body` in a child process that has `variables` set. The child runs the calling test
    /// from its start, and ends with `body`, so call this at most once in a test.
    pub fn in_child(
        &self,
        variables: &[(&str, &str)],
        body: impl FnOnce() -> Outcome,
    ) -> Outcome<Ended> {
        if env::var_os(VARIABLE).is_some() {
            std::process::exit(report(body()).into());
        }
        let log = tempfile::NamedTempFile::new()?;
        let mut child = this_program()?
            .env(VARIABLE, &self.name)
            .env("POLYGPU_BACKEND", self.backend.name())
            .envs(variables.iter().copied())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .spawn()?;
        // Earlier than the test's own timeout, so that the child is not left behind.
        let deadline = Instant::now() + timeout() * 3 / 4;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if Instant::now() > deadline {
                child.kill()?;
                child.wait()?;
                return Err(Stop::Failed("the child process timed out".into()));
            }
            thread::sleep(Duration::from_millis(5));
        };
        Ok(Ended { status, output: String::from_utf8_lossy(&fs::read(log.path())?).into_owned() })
    }
}

/// Ends a child whose test stopped before it reached its body.
pub fn finish(outcome: Outcome) -> ExitCode {
    report(outcome.and(Err(Stop::Failed("the test did not call in_child".into())))).into()
}

fn report(outcome: Outcome) -> u8 {
    let (status, message) = match outcome {
        Ok(()) => return 0,
        Err(Stop::Skipped(reason)) => (SKIPPED, reason),
        Err(Stop::Failed(message)) => (1, message),
    };
    eprint!("{message}");
    status
}

/// The value of `CARGO_TARGET_<TRIPLE>_RUNNER` for this machine.
pub fn target_runner() -> Option<String> {
    let prefix = format!("CARGO_TARGET_{}_", consts::ARCH.to_uppercase());
    env::vars_os().find_map(|(name, value)| {
        let system = name.to_str()?.strip_prefix(&prefix)?.strip_suffix("_RUNNER")?;
        system.contains(&consts::OS.to_uppercase()).then(|| value.into_string().ok())?
    })
}

/// This binary, behind the target runner if there is one.
fn this_program() -> Outcome<Command> {
    let runner = target_runner();
    let mut words = runner.iter().flat_map(|runner| runner.split_whitespace());
    let Some(program) = words.next() else { return Ok(Command::new(env::current_exe()?)) };
    let mut command = Command::new(program);
    // Under a runner that is a dynamic loader, `current_exe` is the loader.
    command.args(words).args(env::args_os().next());
    Ok(command)
}
