//! Runs each test on each backend, under a timeout.

mod check;
mod child;
mod fixture;
mod parked;
pub mod skips;

use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Trial};
use polygpu::Backend;

pub use check::*;
pub use child::{Link, target_runner};
pub use fixture::*;
pub use parked::Parked;

/// Lists a module's tests, as its `TESTS`.
macro_rules! tests {
    ($($function:ident),+ $(,)?) => {
        pub const TESTS: &[$crate::harness::Test] = &[$($crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($function)),
            body: $function,
        }),+];
    };
}

/// One entry of `tests!`.
pub struct Test {
    pub path: &'static str,
    pub body: fn(&Fixture) -> Outcome,
}

impl Test {
    fn name(&self, backend: Backend) -> String {
        self.path.replacen(env!("CARGO_CRATE_NAME"), backend.name(), 1)
    }
}

/// How a test ends, unless it panics.
pub type Outcome<T = ()> = Result<T, Stop>;

/// Why a test did not pass.
#[derive(Clone, Debug)]
pub enum Stop {
    Skipped(String),
    Failed(String),
}

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Stop::Failed(format!("{}: {error:?}", std::panic::Location::caller()))
    }
}

/// Skips the rest of the test unless `condition` holds. The reason has to be declared in [`skips`].
pub fn require(condition: bool, reason: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Skipped(reason.into())) }
}

/// Whether the variable `name` is set to 1.
pub fn flag(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| value == "1")
}

/// `normal`, or `small` on a very slow device.
pub fn sized<T>(normal: T, small: T) -> T {
    if flag("POLYGPU_TEST_SMALL") { small } else { normal }
}

/// Runs `body` on several threads at once.
pub fn on_threads(body: impl Fn(u32) -> Outcome + Sync) -> Outcome {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..sized(8, 3)).map(|id| scope.spawn(move || body(id))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Waits until `condition` holds, which `what` describes.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + timeout() / 4;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn timeout() -> Duration {
    Duration::from_secs(sized(120, 1200)) + 2 * stress_time()
}

/// For a test that runs a kernel while another stream waits.
pub fn require_overlap() -> Outcome {
    require(!flag("POLYGPU_TEST_SERIAL"), "a sanitizer starts a kernel only after all earlier work")
}

/// For a test of what the memory cache does.
pub fn require_cache() -> Outcome {
    let is_off = env::var_os("POLYGPU_MEMORY_CACHE_BYTES").is_some_and(|bytes| bytes == "0");
    require(!is_off, "a sanitizer runs without the memory cache")
}

pub fn stress_time() -> Duration {
    let seconds = env::var("POLYGPU_TEST_STRESS_SECONDS");
    Duration::from_secs(seconds.map_or(0, |seconds| seconds.parse().expect("a number of seconds")))
}

static LATE_HANDLER: OnceLock<fn()> = OnceLock::new();

/// In a child process, has `handler` run at exit once polygpu has shut down.
pub fn after_polygpus_exit_handler(handler: fn()) {
    if env::var_os(child::VARIABLE).is_some() {
        LATE_HANDLER.get_or_init(|| handler);
    }
}

pub fn main(modules: &[&'static [Test]]) -> ExitCode {
    extern "C" fn late() {
        LATE_HANDLER.get().inspect(|handler| handler());
    }
    // SAFETY: it is a plain function. Handlers run last in, first out, so this one follows polygpu's.
    unsafe { libc::atexit(late) };
    let named = env::var("POLYGPU_BACKEND").ok().filter(|name| !name.is_empty());
    let named = match named.map(|name| name.parse::<Backend>()).transpose() {
        Ok(named) => named,
        Err(error) => return fail(&format!("POLYGPU_BACKEND: {error}")),
    };
    let tests = || modules.iter().copied().flatten();
    if let (Some(backend), Ok(name)) = (named, env::var(child::VARIABLE)) {
        return match tests().find(|test| test.name(backend) == name) {
            Some(test) => child::finish(run(test, Shared::new(backend))),
            None => fail(&format!("there is no test `{name}`")),
        };
    }

    let mut arguments = Arguments::from_args();
    // Tests share a context. One that waits for the whole device would hide another's races.
    arguments.test_threads.get_or_insert(1);

    let mut trials = Vec::new();
    let mut usable = 0;
    for &backend in named.as_ref().map_or(Backend::ALL, std::slice::from_ref) {
        let shared = Shared::new(backend);
        match shared.absence() {
            Some(reason) if named.is_some() => return fail(&format!("{backend}: {reason}")),
            Some(reason) => {
                trials.push(trial(format!("{backend}::*"), || Err(Stop::Skipped(reason))));
            }
            None => {
                usable += 1;
                trials.extend(
                    tests().map(|test| trial(test.name(backend), || run_declared(test, shared))),
                );
            }
        }
    }
    let status = libtest_mimic::run(&arguments, trials).exit_code();
    if usable == 0 { fail("no backend is usable, so nothing was tested") } else { status }
}

fn fail(message: &str) -> ExitCode {
    eprintln!("error: {message}");
    ExitCode::FAILURE
}

fn trial(name: String, body: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match body() {
        Ok(()) => Ok(Completion::Completed),
        Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(reason.replace('\n', " "))),
        Err(Stop::Failed(message)) => Err(message.into()),
    })
}

/// [`run`], for which a skip that the backend has not declared is a failure.
fn run_declared(test: &'static Test, shared: &'static Shared) -> Outcome {
    match run(test, shared) {
        Err(Stop::Skipped(reason)) if !skips::is_declared(shared.context()?.device(), &reason) => {
            Err(Stop::Failed(format!(
                "skipped for a reason that {} has not declared: {reason}\n\
                 If that is right, add it to harness/skips.rs, or for this run to {}.",
                shared.backend,
                skips::VARIABLE
            )))
        }
        outcome => outcome,
    }
}

/// Runs `test` on a thread of its own, which is abandoned if it hangs.
fn run(test: &'static Test, shared: &'static Shared) -> Outcome {
    let name = test.name(shared.backend);
    let (done, finished) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(name.clone()).spawn(move || {
        let _done = done;
        (test.body)(&Fixture::new(name, shared)?)
    })?;
    if finished.recv_timeout(timeout()) == Err(RecvTimeoutError::Timeout) {
        return Err(Stop::Failed(format!("timed out after {:?}", timeout())));
    }
    thread.join().unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        Err(Stop::Failed(message.unwrap_or("panicked").into()))
    })
}
