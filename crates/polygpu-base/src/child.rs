//! Running a child process that may crash or hang, as code that calls a driver may.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{self, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A process that is stuck in the kernel's driver does not even die, so that wait has a limit too.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// A running process whose output is being kept. Dropping this kills it.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    /// Files, since a pipe would stay open for as long as a stuck grandchild lives.
    stdout: File,
    stderr: File,
}

/// How a process ended, and what it printed.
#[derive(Debug)]
pub struct Ended {
    /// `None` if its time ran out, so that it was killed.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Child {
    /// Starts `command`.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let process = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        Ok(Self { process, stdout, stderr })
    }

    /// Waits for its end, and kills it after `timeout`.
    pub fn wait(mut self, timeout: Duration) -> io::Result<Ended> {
        let status = self.status_within(timeout)?;
        if status.is_none() {
            self.kill()?;
        }
        Ok(Ended { status, stdout: text_of(&self.stdout)?, stderr: text_of(&self.stderr)? })
    }

    /// Kills it, unless it has ended.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()?;
        self.status_within(TIME_TO_DIE).map(drop)
    }

    /// It polls, since a handler for `SIGCHLD` would interrupt the calls of other threads.
    fn status_within(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        let start = Instant::now();
        loop {
            let status = self.process.try_wait()?;
            if status.is_some() || start.elapsed() >= timeout {
                return Ok(status);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // There is nobody to tell of a failure.
        let _ = self.process.kill().and_then(|()| self.status_within(Duration::from_millis(100)));
    }
}

fn text_of(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn run(script: &str, timeout: Duration) -> Ended {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Child::spawn(command).and_then(|child| child.wait(timeout)).unwrap()
    }

    #[test]
    fn a_child_gives_its_status_and_both_outputs() {
        let ended = run("echo out; echo err >&2; exit 3", Duration::from_secs(60));
        assert_eq!(ended.status.and_then(|status| status.code()), Some(3));
        assert_eq!((&*ended.stdout, &*ended.stderr), ("out\n", "err\n"));
    }

    #[test]
    fn a_child_that_hangs_is_killed() {
        assert_eq!(run("exec sleep 60", Duration::from_millis(10)).status, None);
    }
}
