//! Launches in bursts.
//!
//! A plain launch costs the host over 3 µs, which is more than a small kernel runs. A short linear
//! graph whose nodes are overwritten runs the same launches, in the same order, for a third of that.
//! So launches that come in quick succession are *deferred*, and then *sent* as such a *chain*.
//!
//! | File | Job |
//! |---|---|
//! | `caller` | Decides which launches are worth deferring, and which the driver is known to accept |
//! | `sender` | Holds deferred launches, and has the thread that sends them. It is model-checked. |
//! | `chains` | Picks a chain for the next launches |
//! | `chain` | Overwrites one and launches it, and says what that costs |
//! | `transfers` | Turns small fills, copies and uploads into launches |
//! | `setting` | Says whether bursts are on |
//!
//! # Invariants
//!
//! 1. A burst is only a way to hand work to the driver. It owns no buffer, and changes no order.
//! 2. Every other call that names a stream goes through [`Context::flushed`], so the driver has the
//!    stream's earlier launches by then. A query does not wait for that, and says "busy". A call
//!    that may wait for the whole device begins with [`Context::await_bursts`].
//! 3. A launch is deferred only while a thread is awake to send it. So it needs no further call.
//! 4. Nothing is deferred while another library has the stream, the context or some of its memory.
//! 5. A launch is deferred only if the driver has accepted one of the same kernel and block, with
//!    at least as much shared memory. The API has checked the rest, so a refusal comes from the
//!    launch's own call. If the driver still refuses one later, the context dies with that error.
//! 6. A chain serves one stream until its last launch has finished. The driver puts an executable
//!    behind its earlier launches, which would otherwise order two streams.
//! 7. Chains are made with the context, and made anew only while the device is idle, or to unload a
//!    module. Instantiating now and then waits for every running kernel, and blocks other threads'
//!    launches meanwhile.
//!
//! # What ends a burst
//!
//! | Between two launches | The burst |
//! |---|---|
//! | Allocating and dropping | Goes on |
//! | A fill, or a copy within the device, of up to 4 MiB | Goes on. The limit is a quarter of that where addresses and size are multiples of only 4 bytes, and less below. |
//! | An upload of up to 4 KiB, or a copy to or from pinned memory of up to 16 KiB, likewise | Goes on |
//! | Any other call on the stream, such as an event or a product of cuBLAS | Ends, and the next launch starts another |
//! | A launch with attributes, with `__cluster_dims__`, or with over 4 KiB of arguments | Ends, likewise |
//! | A thread's first launch of a kernel with that block, or with more shared memory than before | Ends, so that the driver can refuse the launch |
//! | A launch that the host could hold up, such as one with an `Unordered` argument | Ends, since an event goes before it |
//!
//! Another library sees only the work that the driver has, so launches go one at a time while it could
//! look:
//!
//! | After | There are no bursts |
//! |---|---|
//! | `interop::stream_handle`, `borrow_stream` | On that stream, for good |
//! | `interop::context_handle`, `borrow_context` | In that context, for good |
//! | `interop::borrow_memory`, a DLPack import or export | In that context, until the memory is given back |
//! | `interop::enqueue`, `with_current` | On that stream or in that context, until the call returns. A library that keeps the stream's handle for later needs `stream_handle`. |
//!
//! # Timing
//!
//! - A lone launch goes straight to the driver. Bursts begin after about seven launches with gaps of
//!   under 20 µs, and stop again while launches find no other to join.
//! - A launch needs no further call. A thread sends it after 30 µs, or after 8 µs if no other follows,
//!   but never before those ahead of it. At most 64 are unsent, which take 20 to 130 µs to send.
//! - The thread sleeps 200 µs after the last launch. If the system takes its core away, the launches
//!   that it holds start late, and no more are deferred.
//! - A chain that has had the same kernels 16 times is made anew at the next wait that leaves the device
//!   idle, which adds up to 0.2 ms to that wait.
//! - Making the chains takes 6 ms, when the context is made. The driver also compiles three small
//!   kernels then, which takes 0.1 s until its own cache has them.

mod caller;
mod chain;
mod chains;
mod launch;
mod sender;
mod setting;
mod system;
#[cfg(test)]
mod tests;
mod transfers;

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use polygpu_sys::cuda::*;

pub(super) use self::caller::forget_kernels;
use self::chains::Chains;
use self::launch::Launch;
use self::sender::Senders;
use self::setting::Setting;
use self::transfers::Transfers;
use super::context::Context;
use crate::Result;
use crate::backend::{FunctionHandle, LaunchShape, Owner, StreamHandle};

/// The bursts of one context.
pub(super) struct Bursts {
    setting: Setting,
    senders: Arc<Senders<Chains>>,
    /// Set by [`Context::prepare_bursts`]. `None` if that failed.
    transfers: OnceLock<Option<Transfers>>,
    /// A chain wants tailoring.
    wants_idle_time: Arc<AtomicBool>,
}

impl Bursts {
    /// `None` if they are off.
    pub fn new(functions: &Functions) -> Result<Option<Box<Self>>> {
        let setting = Setting::read()?.filter(|_| Chains::are_supported(functions));
        Ok(setting.map(|setting| {
            let senders = Arc::new(Senders::new(setting.is_forced));
            system::send_before_fork_or_exit(&senders);
            Box::new(Self {
                setting,
                senders,
                transfers: OnceLock::new(),
                wants_idle_time: Arc::default(),
            })
        }))
    }

    fn defer(&self, stream: StreamHandle, now: u64, launch: impl FnOnce() -> Launch) -> bool {
        let is_deferred = self.senders.defer(stream.0.addr(), now, launch);
        if is_deferred {
            caller::note_return(system::now());
        }
        is_deferred
    }
}

impl Drop for Bursts {
    fn drop(&mut self) {
        // The chains go first, since their nodes name the kernels of `transfers`.
        self.senders.close();
        forget_kernels();
    }
}

impl Context {
    /// Makes the chains, unless that has been done. It may wait for the whole device.
    pub(super) fn prepare_bursts(&self) {
        let Some(bursts) = self.bursts.as_ref().filter(|it| !it.senders.is_lent()) else { return };
        let prepare = || {
            let transfers = Transfers::load(self)?;
            let new = |_| Chains::new(self, transfers.idle(), bursts.wants_idle_time.clone());
            let chains = (0..bursts.setting.senders).map(new);
            bursts.senders.install(chains.collect::<Result<_>>()?);
            Ok(transfers)
        };
        let warn = |error: &crate::Error| log::warn!("launches go one at a time: {error}");
        bursts.transfers.get_or_init(|| prepare().inspect_err(warn).ok());
    }

    /// Defers a launch that has no attributes, or else makes it now.
    ///
    /// # Safety
    /// As for [`launch_or_defer`](crate::backend::Kernels::launch_or_defer).
    #[inline]
    pub(super) unsafe fn launch_in_burst(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        sizes: &[usize],
    ) -> Result<()> {
        // SAFETY: as the caller promises, and nothing is deferred on the stream by then.
        let launch_now =
            || unsafe { self.launch_now(CUstream(stream.0), function, shape, arguments) };
        let Some(bursts) = &self.bursts else { return launch_now() };
        let now = (!caller::is_lone()).then(system::now);
        if let Some(now) = now
            && caller::is_in_burst(now)
            && caller::was_accepted(function, shape)
        {
            let values = arguments.iter().zip(sizes).map(|(&start, &size)| {
                // SAFETY: as the caller promises.
                unsafe { std::slice::from_raw_parts(start.cast(), size) }
            });
            if bursts.defer(stream, now, || Launch::new(function, shape, values)) {
                return Ok(());
            }
            if caller::may_ask_for_sender(now) {
                bursts.senders.summon(stream.0.addr());
            }
        }
        bursts.senders.flush(stream.0.addr())?;
        launch_now()?;
        caller::note_accepted(function, shape, sizes);
        if now.is_some() {
            caller::note_return(system::now());
        }
        Ok(())
    }

    /// The stream, once the driver has all its launches.
    #[inline]
    pub(super) fn flushed(&self, stream: StreamHandle) -> Result<CUstream> {
        if let Some(bursts) = &self.bursts {
            caller::note_other_call();
            bursts.senders.flush(stream.0.addr())?;
        }
        Ok(CUstream(stream.0))
    }

    /// Whether the driver has all the stream's launches. It never blocks.
    pub(super) fn is_flushed(&self, stream: StreamHandle) -> Result<bool> {
        let Some(bursts) = &self.bursts else { return Ok(true) };
        caller::note_other_call();
        bursts.senders.is_flushed(stream.0.addr())
    }

    /// Comes before a call in which the driver may wait for running kernels. It would block the
    /// senders meanwhile, and such a kernel may be waiting for a deferred launch.
    pub(super) fn await_bursts(&self) {
        self.bursts.iter().for_each(|bursts| bursts.senders.await_sending());
    }

    /// The calling thread waits for the device, which may then be idle.
    #[inline]
    pub(super) fn note_host_wait(&self) {
        if self.bursts.is_some() {
            caller::note_wait();
        }
    }

    /// Only a stream that polygpu has made gets bursts.
    pub(super) fn allow_bursts(&self, stream: StreamHandle) {
        self.bursts.iter().for_each(|bursts| bursts.senders.add_stream(stream.0.addr()));
    }

    /// Comes before the stream is destroyed.
    pub(super) fn end_bursts(&self, stream: StreamHandle) {
        self.bursts.iter().for_each(|bursts| bursts.senders.remove_stream(stream.0.addr()));
    }

    /// Flushes the stream, or else every stream, and defers nothing there while the result lives.
    pub(super) fn suspend_bursts(&self, stream: Option<StreamHandle>) -> Result<Option<Owner>> {
        let Some(Bursts { senders, .. }) = self.bursts.as_deref() else { return Ok(None) };
        let loan = match stream {
            Some(stream) => senders.lend_stream(stream.0.addr())?,
            None => Some(senders.lend_all()),
        };
        Ok(loan.map(|loan| Box::new(loan) as Owner))
    }

    /// Says so once, if a chain has come to want tailoring.
    #[inline]
    pub(super) fn wants_tailoring(&self) -> bool {
        self.bursts.as_deref().is_some_and(|Bursts { wants_idle_time, senders, .. }| {
            // Another library's work may be running while all our streams are idle.
            wants_idle_time.load(Relaxed)
                && wants_idle_time.swap(false, Relaxed)
                && !senders.is_lent()
        })
    }

    /// The device is idle.
    pub(super) fn tailor_chains(&self) {
        self.bursts.iter().for_each(|bursts| bursts.senders.each_outlet(Chains::tailor));
    }

    /// Comes before a module is unloaded, so that no node is left with a kernel of it.
    pub(super) fn clear_chains(&self) {
        if let Some(bursts) = &self.bursts {
            forget_kernels();
            bursts.senders.each_outlet(Chains::reset);
        }
    }
}
