//! Running a test in a process of its own: for faults, waits, sharing and a changed environment.

use std::env::{self, consts};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use polygpu_base::child::Child;

use super::{Fixture, Outcome, Stop, sized, timeout};

/// Names the one test that a child runs.
pub const VARIABLE: &str = "POLYGPU_TEST_CHILD";
const RANK: &str = "POLYGPU_TEST_RANK";
const SKIPPED: u8 = 77;

/// How a child ended.
pub struct Ended {
    pub status: ExitStatus,
    /// Its standard output, and then its standard error.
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
        self.start_child(variables, Stdio::null(), body)?.wait()
    }

    /// Runs `body`, in which streams wait for signals, in a child process. A wait that never ends
    /// then costs seconds, and holds up no later test.
    pub fn isolated(&self, body: impl FnOnce() -> Outcome) -> Outcome {
        self.in_child(&[], || watched(body))?.outcome()
    }

    /// Starts `body` in a child process, with the other end of the socket that this returns.
    pub fn beside(&self, body: impl FnOnce(&Link) -> Outcome) -> Outcome<(Running, Link)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((self.start_linked(&[], theirs, body)?, Link::new(ours)?))
    }

    /// Runs `body` in two linked child processes, as ranks 0 and 1.
    pub fn on_two_ranks(&self, body: impl Fn(usize, &Link) -> Outcome) -> Outcome {
        self.on_two_ranks_with([&[], &[]], body)
    }

    /// The same, with these variables set for each.
    pub fn on_two_ranks_with(
        &self,
        variables: [&[(&str, &str)]; 2],
        body: impl Fn(usize, &Link) -> Outcome,
    ) -> Outcome {
        let (first, second) = UnixStream::pair()?;
        let body = |link: &Link| body(env::var(RANK)?.parse()?, link);
        let first = self.start_linked(&[&[(RANK, "0")], variables[0]].concat(), first, body)?;
        let second = self.start_linked(&[&[(RANK, "1")], variables[1]].concat(), second, body)?;
        match (first.wait()?.outcome(), second.wait()?.outcome()) {
            (Err(Stop::Failed(first)), Err(Stop::Failed(second))) => {
                Err(Stop::Failed(format!("rank 0: {first}\nrank 1: {second}")))
            }
            (_, failed @ Err(Stop::Failed(_))) => failed,
            (first, second) => first.and(second),
        }
    }

    fn start_linked(
        &self,
        variables: &[(&str, &str)],
        socket: UnixStream,
        body: impl FnOnce(&Link) -> Outcome,
    ) -> Outcome<Running> {
        self.start_child(variables, OwnedFd::from(socket).into(), || {
            watched(|| body(&Link::new(io::stdin().as_fd().try_clone_to_owned()?.into())?))
        })
    }

    fn start_child(
        &self,
        variables: &[(&str, &str)],
        input: Stdio,
        body: impl FnOnce() -> Outcome,
    ) -> Outcome<Running> {
        if env::var_os(VARIABLE).is_some() {
            forbid_core_files();
            std::process::exit(report(body()).into());
        }
        let mut command = this_program()?;
        command
            .env(VARIABLE, &self.name)
            .env("POLYGPU_BACKEND", self.backend.name())
            .envs(variables.iter().copied())
            .stdin(input);
        Ok(Running(Child::spawn(command)?))
    }
}

/// HIP 7 reports a kernel's fault only then. Otherwise it aborts the process, to get one.
fn forbid_core_files() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only reads the local.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) }, 0);
}

/// A child process, which is killed when this is dropped.
pub struct Running(Child);

impl Running {
    pub fn wait(self) -> Outcome<Ended> {
        // Earlier than the test's own timeout, so that the child is not left behind.
        let ended = self.0.wait(timeout() * 3 / 4)?;
        let output = ended.stdout + &ended.stderr;
        match ended.status {
            Some(status) => Ok(Ended { status, output }),
            None => Err(Stop::Failed(format!("the child process timed out\n{output}"))),
        }
    }

    pub fn kill(mut self) -> Outcome<Ended> {
        self.0.kill()?;
        self.wait()
    }
}

/// A socket to another process.
pub struct Link(pub UnixStream);

impl Link {
    fn new(socket: UnixStream) -> Outcome<Self> {
        socket.set_read_timeout(Some(patience()))?;
        Ok(Self(socket))
    }

    /// Sends `bytes`, and returns as many from the other side.
    pub fn swap(&self, mut bytes: Vec<u8>) -> Outcome<Vec<u8>> {
        (&self.0).write_all(&bytes)?;
        (&self.0).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Returns once the other side has called this too.
    pub fn meet(&self) -> Outcome {
        self.swap(vec![0]).map(drop)
    }
}

fn patience() -> Duration {
    Duration::from_secs(sized(20, 90))
}

/// Runs `body`, and aborts the process if that, or the exit after it, hangs.
fn watched(body: impl FnOnce() -> Outcome) -> Outcome {
    thread::spawn(|| {
        thread::sleep(patience());
        eprintln!("still running after {:?}", patience());
        std::process::abort();
    });
    body()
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
