//! Finding out which backends work, and choosing one.

use std::sync::OnceLock;

use super::Runtime;
use crate::{
    Attempt, Backend, Error, ErrorKind, HostOptions, Result, StateReason, backend, env, process,
    sync,
};

/// What came of looking for a backend: its runtime or the reason against it, and all that was tried.
///
/// ```
/// use polygpu::{Backend, Probe};
///
/// match Probe::of(Backend::Cuda)?.runtime() {
///     Ok(runtime) => println!("CUDA {} has {} devices", runtime.version(), runtime.devices().len()),
///     Err(reason) => println!("no CUDA: {reason}"),
/// }
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug)]
pub struct Probe {
    outcome: Result<Runtime>,
    attempts: Vec<Attempt>,
}

impl Probe {
    /// Looks for `backend` on first use, from any thread, and keeps the answer.
    ///
    /// An unusable backend is still an `Ok` report. This fails only in a forked child, and for a
    /// logger that is being told of this very search.
    pub fn of(backend: Backend) -> Result<&'static Self> {
        static PROBES: [OnceLock<Probe>; Backend::ALL.len()] =
            [const { OnceLock::new() }; Backend::ALL.len()];
        process::check()?;
        sync::get_or_init(&PROBES[backend as usize], || Self::run(backend)).ok_or_else(|| {
            Error::invalid_state(
                StateReason::Other,
                format!("this thread is still loading {backend}"),
            )
        })
    }

    fn run(backend: Backend) -> Self {
        let mut attempts = Vec::new();
        let outcome = match backend::open_vendor(backend, &mut attempts) {
            Some(driver) => {
                driver.map(|driver| Runtime::new(backend, driver)).inspect(|_| process::watch())
            }
            None => HostOptions::from_env().and_then(|options| Runtime::host(&options)),
        };
        match &outcome {
            Ok(runtime) => log::info!(
                "{backend} {} has {} devices",
                runtime.version(),
                runtime.devices().len()
            ),
            Err(error) => log::info!("{backend} cannot be used: {}", error.summary()),
        }
        Self { outcome, attempts }
    }

    /// The runtime, or why there is none.
    pub fn runtime(&self) -> Result<Runtime> {
        self.outcome.clone()
    }

    /// The library in use. Failing that, the first one that loaded, such as a stub.
    pub fn library(&self) -> Option<&Attempt> {
        let in_use = self.attempts.iter().find(|attempt| attempt.rejection().is_none());
        in_use.or_else(|| self.attempts.iter().find(|attempt| attempt.is_loaded()))
    }

    /// Every library that was considered, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }
}

/// The runtime that `POLYGPU_BACKEND` names, or else the first vendor that works.
///
/// With `fall_back`, the host serves where there is no GPU, but not where one's driver is broken.
pub(super) fn choose(fall_back: bool) -> Result<Runtime> {
    if let Some(forced) = env::BACKEND.parse::<Backend>()? {
        return Runtime::load(forced)
            .map_err(|error| error.context(format_args!("POLYGPU_BACKEND={forced}")));
    }
    let mut reasons = Vec::new();
    for &vendor in Backend::ALL.iter().filter(|&&backend| backend != Backend::Host) {
        let probe = Probe::of(vendor)?;
        match probe.runtime() {
            Ok(runtime) => return Ok(runtime),
            Err(reason) if probe.attempts.iter().any(Attempt::is_forced) => {
                return Err(reason);
            }
            Err(reason) => reasons.push(reason),
        }
    }
    if let Some(broken) = reasons.iter().find(|reason| reason.kind() != ErrorKind::NoDevice) {
        return Err(broken.clone());
    }
    if fall_back {
        log::info!("no GPU was found, so the host backend is next");
        match Runtime::load(Backend::Host) {
            Err(reason) if reason.kind() == ErrorKind::NoDevice => reasons.push(reason),
            outcome => return outcome,
        }
    }
    let reasons: Vec<_> = reasons.iter().map(Error::to_string).collect();
    Err(Error::new(ErrorKind::NoDevice, "no GPU was found").with_log(reasons.join("\n")))
}
