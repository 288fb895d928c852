//! The gate through which the API calls a backend's context.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::launch_log::LaunchLog;
use super::pause::Pause;
use super::spare_streams::SpareStreams;
use super::{Cause, CauseKind};
use crate::backend::{Address, ContextHandle, DriverContext, EventHandle, EventKind, StreamHandle};
use crate::sync::{Mutex, lock};
use crate::{Error, ErrorKind, Result, process};

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Runs the user's `callback`, which does not unwind, while this thread holds a stream's lock.
/// A call that it made into polygpu could wait for that lock for ever, so each is refused.
#[inline]
pub(crate) fn locked_callback<T>(callback: impl FnOnce() -> T) -> T {
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    let returned = callback();
    IS_IN_CALLBACK.set(was_in_callback);
    returned
}

/// Tells a context from all others that are alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ContextId(usize);

/// A backend's context, with the first fault that it reported.
///
/// Whatever owns a native handle keeps one of these alive. It refers to nothing above it, so it
/// is the last thing to go.
pub(crate) struct Native {
    context: ManuallyDrop<Box<dyn DriverContext>>,
    fault: OnceLock<Error>,
    is_checked: bool,
    pub launch_log: LaunchLog,
    pub(super) pause: Pause,
    waits_asleep: AtomicBool,
    pub(super) spare_streams: SpareStreams,
    spare_events: Mutex<Vec<(EventKind, EventHandle)>>,
}

impl Native {
    /// Enough for a few full streams with a fence behind each operation.
    const MAX_SPARE_EVENTS: usize = 2048;

    pub fn new(context: Box<dyn DriverContext>) -> Arc<Self> {
        Arc::new(Self {
            is_checked: context.checking().is_some(),
            spare_streams: SpareStreams::new(&*context),
            context: ManuallyDrop::new(context),
            fault: OnceLock::new(),
            launch_log: LaunchLog::default(),
            pause: Pause::default(),
            waits_asleep: AtomicBool::new(false),
            spare_events: Mutex::default(),
        })
    }

    /// Fails in a forked child, in a [`locked_callback`], and once a fault has killed the context.
    /// Call it before locking.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if process::is_live() && !self.has_faulted() && !IS_IN_CALLBACK.get() {
            Ok(())
        } else {
            self.refusal()
        }
    }

    #[cold]
    fn refusal(&self) -> Result<()> {
        process::check()?;
        if IS_IN_CALLBACK.get() {
            let message = "polygpu cannot be called from the closure of `interop::enqueue_kernels`";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        (self.fault.get()).map_or(Ok(()), |fault| {
            Err(fault.clone().context("the context died of an earlier fault"))
        })
    }

    pub fn handle(&self) -> ContextHandle {
        self.context.handle()
    }

    #[inline(always)]
    pub fn id(&self) -> ContextId {
        ContextId(std::ptr::from_ref(self).addr())
    }

    pub(super) fn fault(&self) -> Option<&Error> {
        self.fault.get()
    }

    #[inline]
    pub fn has_faulted(&self) -> bool {
        self.fault.get().is_some()
    }

    /// Whether the backend looks for bugs in kernels.
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    /// In checked mode, code that is not checked is writing this memory.
    pub fn note_written(&self, address: Address, bytes: usize) {
        self.context.checking().inspect(|checking| checking.note_written(address, bytes));
    }

    /// In checked mode, lets kernels use this memory undeclared while the result lives.
    pub fn exempt(&self, address: Address, bytes: usize) -> Option<Arc<dyn Send + Sync>> {
        self.context.checking().map(|checking| checking.exempt(address, bytes))
    }

    /// In checked mode, the cause by which the operations of a new stream fail.
    pub(super) fn findings_of(&self, stream: StreamHandle) -> Option<Arc<Cause>> {
        let (checking, cause) = (self.context.checking()?, Cause::new(CauseKind::Finding));
        let failing = cause.clone();
        // SAFETY: the stream is live.
        unsafe { checking.on_finding(stream, Box::new(move |error| failing.fail(error))) };
        Some(cause)
    }

    /// Whether waits for the device sleep, and do not spin.
    #[inline]
    pub fn waits_asleep(&self) -> bool {
        self.waits_asleep.load(Relaxed)
    }

    pub fn set_waits_asleep(&self, asleep: bool) {
        self.waits_asleep.store(asleep, Relaxed);
    }

    #[inline(always)]
    pub fn call<T>(&self, call: impl FnOnce(&dyn DriverContext) -> Result<T>) -> Result<T> {
        self.check()?;
        call(&**self.context).map_err(|error| self.note(error))
    }

    /// Makes a call that gives a resource back. It runs after a fault too, and cannot fail.
    pub fn release(&self, call: impl FnOnce(&dyn DriverContext) -> Result<()>) {
        if process::is_live()
            && let Err(error) = call(&**self.context)
        {
            self.note(error);
        }
    }

    #[inline]
    pub(super) fn wants_idle_time(&self) -> bool {
        self.context.wants_idle_time() && self.check().is_ok()
    }

    /// The device is idle.
    pub(super) fn use_idle_time(&self) {
        self.context.use_idle_time();
    }

    /// Asks a context that has faulted.
    pub(super) fn ask_dead(&self, ask: impl FnOnce(&dyn DriverContext) -> bool) -> bool {
        process::is_live() && ask(&**self.context)
    }

    /// Kills the context if `error` is a fault, and then adds the kernels in flight to it.
    #[cold]
    pub fn note(&self, mut error: Error) -> Error {
        if error.kind() == ErrorKind::DeviceFault {
            if error.log().is_none() {
                error = error.with_log(self.launch_log.report());
            }
            self.context.stop_all(self.fault.get_or_init(|| error.clone()));
        }
        error
    }

    pub fn event(self: &Arc<Self>, kind: EventKind) -> Result<PooledEvent> {
        let spare = {
            let mut spares = lock(&self.spare_events);
            spares
                .iter()
                .rposition(|spare| spare.0 == kind)
                .map(|index| spares.swap_remove(index).1)
        };
        let handle = match spare {
            Some(handle) => handle,
            None => self.call(|driver| driver.create_event(kind))?,
        };
        Ok(PooledEvent { native: self.clone(), kind, handle })
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        self.stop_reusing_streams();
        for (_, event) in lock(&self.spare_events).drain(..) {
            // SAFETY: a spare event has no other owner.
            self.release(|driver| unsafe { driver.destroy_event(event) });
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.context) }
    }
}

/// A native event that goes back to its context's spares when dropped.
pub(crate) struct PooledEvent {
    pub native: Arc<Native>,
    pub kind: EventKind,
    pub handle: EventHandle,
}

impl Drop for PooledEvent {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        let mut spares = lock(&self.native.spare_events);
        if spares.len() < Native::MAX_SPARE_EVENTS {
            return spares.push((self.kind, self.handle));
        }
        drop(spares);
        // SAFETY: this was the event's only owner.
        self.native.release(|driver| unsafe { driver.destroy_event(self.handle) });
    }
}

/// Makes a call that gives a resource back, when dropped.
pub(crate) struct OnDrop<F: Fn(&dyn DriverContext) -> Result<()>>(Arc<Native>, F);

impl<F: Fn(&dyn DriverContext) -> Result<()>> OnDrop<F> {
    pub fn new(native: &Arc<Native>, release: F) -> Self {
        Self(native.clone(), release)
    }
}

impl<F: Fn(&dyn DriverContext) -> Result<()>> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.release(&self.1);
    }
}
