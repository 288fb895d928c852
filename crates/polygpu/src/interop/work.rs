//! Other libraries' work on polygpu's streams.

use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::lend;
use crate::kernel::Argument;
use crate::memory::{Access, Token};
use crate::order::{Deadline, Label, Lease, Purpose, locked_callback};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Error, ErrorKind, Result, StateReason};

/// Has `work` queue another library's calls on the stream, and orders them like a launch with the
/// [reads](Argument::reads) and [writes](Argument::writes) in `uses`.
///
/// `work` gets the stream's handle, and runs before the call returns, with the context current.
/// Until then, other threads' conflicting uses of those buffers on other streams wait. In a
/// [capture](crate::graph::Capture), its calls become part of the graph.
///
/// On the host backend no other library can queue anything, so `work` does the work itself: the call
/// first waits for the stream and for the buffers. That cannot be replayed, so in a capture there it
/// is `Unsupported`, unless `work` records something through polygpu. Use [`enqueue_on_cpu`].
///
/// ```
/// use polygpu::{Argument, interop};
///
/// # fn their_sort(_stream: *mut std::ffi::c_void, _values: u64) {}
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let values = stream.upload(&[3, 1, 2])?;
/// let address = values.device_ptr().address();
/// interop::enqueue(&stream, &[Argument::writes(&values)], |handle| their_sort(handle, address))?;
/// # Ok::<(), polygpu::Error>(())
/// ```
pub fn enqueue<R>(
    stream: &Stream,
    uses: &[Argument<'_>],
    work: impl FnOnce(*mut c_void) -> R,
) -> Result<R> {
    let (context, accesses) = (stream.context(), uses.iter().filter_map(Argument::access));
    let (handle, mut work, mut outcome) = (stream.home().handle().0, Some(work), None);
    let mut run =
        || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(|| work(handle))));
    let mut call = || {
        let _loan = lend(context, Some(stream.home().handle()))?;
        context.native().call(|driver| driver.while_current(&mut run))
    };
    let ordered = match stream.recorder() {
        None => order_around(stream, accesses, call),
        Some(recorder) => stream.admit(accesses.clone()).and_then(|()| {
            if recorder.foreign(&Vec::from_iter(accesses), &mut call)?
                || !context.device().info().is_cpu
            {
                return Ok(());
            }
            Err(Error::unsupported("on the CPU, work that has run at once is part of no graph")
                .with_advice("`interop::enqueue_on_cpu` records it"))
        }),
    };
    let returned = outcome.map(|it| it.unwrap_or_else(|panic| resume_unwind(panic)));
    ordered.map(|()| returned.expect("it has run"))
}

/// Orders the stream like a launch with the [reads](Argument::reads) and [writes](Argument::writes) in
/// `uses`, and queues nothing.
///
/// It is for launches that reach buffers without declaring them. A call ahead of those puts them behind
/// the buffers' other uses. A call after them keeps the buffers alive, and puts later uses behind them.
pub fn declare(stream: &Stream, uses: &[Argument<'_>]) -> Result<()> {
    stream.submit(uses.iter().filter_map(Argument::access), |_, _| Ok(())).map(drop)
}

/// Runs foreign code under no lock: between an empty operation that orders it, and one that stands for it.
fn order_around<'a>(
    stream: &Stream,
    accesses: impl Iterator<Item = Access<'a>> + Clone,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (context, timeline) = (stream.context(), stream.home());
    let is_cpu = context.device().info().is_cpu;
    let claim = || stream.submit(accesses.clone(), |_, _| Ok(()));
    let order = || {
        claim()?;
        if is_cpu { timeline.synchronize(Deadline::Never) } else { timeline.expose() }
    };
    if is_cpu {
        // Waiting first, with no lease, holds nobody up who would end the wait.
        order()?;
    }
    context.native().check()?;
    let purpose = Purpose::Foreign(timeline.progress().clone());
    let _leases = Lease::take_all(accesses.clone().map(Access::tracked), purpose)?;
    let _busy = context.streams().busy();
    order().and_then(|()| call())?;
    claim().map(|number| timeline.note_launch(Label::FOREIGN, number))
}

/// [`enqueue`] at the cost of a launch, for a library call that does nothing but queue kernels and
/// copies, such as a matrix product. On the host backend it is `Unsupported`.
///
/// `work` runs while the stream is locked. So its calls into polygpu are refused, and it must not
/// queue a wait for another stream or process. If it fails with [`OutOfMemory`](ErrorKind::OutOfMemory), it is
/// called again once memory has been released.
///
/// `uses` is taken to be all that it touches, workspaces included. With
/// [inferred edges](crate::graph::CaptureOptions::infer_edges) it may overlap any other work.
#[inline]
pub fn enqueue_kernels(
    stream: &Stream,
    uses: &[Argument<'_>],
    work: impl Fn(*mut c_void) -> Result<()>,
) -> Result<()> {
    if stream.context().device().info().is_cpu {
        return Err(Error::unsupported("no other library can queue work on the CPU's streams")
            .with_advice("`interop::enqueue_on_cpu` queues a function there"));
    }
    let panic = Cell::new(None);
    let queued = stream.submit(uses.iter().filter_map(Argument::access), |driver, handle| {
        let mut outcome = Ok(());
        // A panic waits until the operation is booked and the lock is let go.
        let call = || catch_unwind(AssertUnwindSafe(|| work(handle.0)));
        driver.queue_kernels(handle, &mut || match locked_callback(call) {
            Ok(returned) => outcome = returned,
            Err(payload) => panic.set(Some(payload)),
        })?;
        outcome
    });
    let queued = queued.map(|number| stream.home().note_launch(Label::FOREIGN, number));
    panic.take().map_or(queued, |payload| resume_unwind(payload))
}

/// Runs `work` with the context current, for another library's calls that queue nothing, such as
/// changing a setting. One that may wait for the device needs [`outside_captures`].
pub fn with_current<R>(context: &Context, work: impl FnOnce() -> R) -> Result<R> {
    let (mut work, mut outcome) = (Some(work), None);
    let mut run = || outcome = work.take().map(|work| work());
    let _loan = lend(context, None)?;
    context.native().call(|driver| driver.while_current(&mut run))?;
    Ok(outcome.expect("it has run"))
}

/// [`with_current`], for a call that may wait for the whole device, which would spoil a capture.
///
/// It fails with [`InvalidState`](ErrorKind::InvalidState) while polygpu has a capture open on the
/// device, or on HIP on any device. Other threads' new captures wait until `work` returns.
///
/// They wait for at most 30 s.
pub fn outside_captures<R>(context: &Context, work: impl FnOnce() -> R) -> Result<R> {
    context.native().check()?;
    let _exclusion = context.device().captures().exclude().ok_or_else(|| {
        Error::invalid_state(
            StateReason::Capturing,
            "this call would spoil a capture that is under way",
        )
        .with_advice("make it before the capture begins, or after it has ended")
    })?;
    with_current(context, work)
}

/// Queues `work` itself on a stream of the host backend, ordered like a launch with the
/// [reads](Argument::reads) and [writes](Argument::writes) in `uses`. On a GPU it is `Unsupported`.
///
/// There a buffer's [address](crate::Buffer::device_ptr) is an ordinary pointer, so this is how a
/// CPU library works on buffers. `work` runs on the stream's thread, and in a
/// [capture](crate::graph::Capture) once for each replay. It must not wait for work of its own
/// context. If it panics, the context dies with [`DeviceFault`](ErrorKind::DeviceFault).
/// It is dropped like an [owner](super).
///
/// ```
/// use polygpu::{Argument, HostOptions, Runtime, interop};
///
/// let stream = Runtime::host(&HostOptions::new())?.device(0)?.primary_context()?.stream()?;
/// let values = stream.upload(&[3, 1, 2])?;
/// let start = values.device_ptr().address() as usize;
/// // SAFETY: the buffer has three elements, and is declared.
/// let sort = move || unsafe { std::slice::from_raw_parts_mut(start as *mut i32, 3) }.sort();
/// interop::enqueue_on_cpu(&stream, &[Argument::writes(&values)], sort)?;
/// assert_eq!(stream.download(&values)?, [1, 2, 3]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub fn enqueue_on_cpu(
    stream: &Stream,
    uses: &[Argument<'_>],
    work: impl Fn() + Send + Sync + 'static,
) -> Result<()> {
    let native = stream.context().native().clone();
    let written = Vec::from_iter(uses.iter().filter_map(Argument::written_range));
    let guarded: Arc<dyn Fn() + Send + Sync> = Arc::new(move || {
        written.iter().for_each(|&(address, bytes)| native.note_written(address, bytes));
        if !native.has_faulted() && catch_unwind(AssertUnwindSafe(&work)).is_err() {
            native.note(Error::new(ErrorKind::DeviceFault, "work queued on the CPU panicked"));
        }
    });
    // The backend only borrows it. As a token that the operation uses, it lives as long as
    // the operation or its graph, and is dropped where the user's code may run.
    let borrowed = Arc::downgrade(&guarded);
    let kept = Token::of_owner(stream.context(), Box::new(guarded));
    let accesses = uses.iter().filter_map(Argument::access).chain([kept.shared()]);
    stream.fence_results()?;
    // SAFETY: the stream is live.
    stream.submit(accesses, |driver, stream| unsafe {
        driver.call_on_cpu(stream, borrowed.clone())
    })?;
    Ok(())
}
