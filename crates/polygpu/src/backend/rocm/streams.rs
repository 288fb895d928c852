//! Streams and events.

use std::sync::Once;
use std::time::Duration;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{self, Table, if_supported, release, within};
use crate::backend::{EventHandle, EventKind, Priority, StreamHandle, Streams};

impl Context {
    fn is_done(&self, call: &'static str, status: hipError_t) -> Result<bool> {
        if status == hipErrorNotReady {
            self.api.clear_last_error();
            return Ok(false);
        }
        self.api.check(call, status).map(|()| true)
    }
}

impl Streams for Context {
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle> {
        let priority = vendor::priority_number(priority, || {
            let (mut least, mut greatest) = (0, 0);
            // SAFETY: the outputs are locals.
            if_supported(unsafe {
                within!(self, call!(hipDeviceGetStreamPriorityRange(&mut least, &mut greatest)))
            })?;
            Ok((least, greatest))
        })?;
        // SAFETY: the output is a local.
        let stream: hipStream_t = unsafe {
            within!(self, get!(hipStreamCreateWithPriority(hipStreamNonBlocking, priority)))
        }?;
        // The first stream starts LLVM, whose exit handlers would otherwise run ahead of ours.
        static FIRST: Once = Once::new();
        FIRST.call_once(crate::process::watch);
        Ok(StreamHandle(stream.0))
    }

    /// `hipStreamDestroy` waits for all that is in the stream's hardware queue, which others share.
    /// Seen in 7.2.
    fn destroying_streams_waits(&self) -> bool {
        true
    }

    unsafe fn renew_stream(&self, stream: StreamHandle) -> Result<()> {
        self.relays.vacate(stream);
        Ok(())
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.relays.vacate(stream);
        // SAFETY: the handle is live.
        unsafe { release!(self, hipStreamDestroy(hipStream_t(stream.0))) }
    }

    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        self.is_done("hipStreamQuery", unsafe {
            within!(self, status!(hipStreamQuery(hipStream_t(stream.0))))
        }?)
    }

    unsafe fn stream_is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        let Some(ask) = self.api.functions.hipStreamIsCapturing else { return Ok(false) };
        let (_current, mut state) = (self.enter()?, hipStreamCaptureStatusNone);
        // SAFETY: the handle is live, and the output is a local.
        let status = unsafe { ask(hipStream_t(stream.0), &mut state) };
        // The default stream gives this while a stream that synchronizes with it is capturing.
        if status == hipErrorStreamCaptureImplicit {
            self.api.clear_last_error();
            return Ok(true);
        }
        self.api.check("hipStreamIsCapturing", status).map(|()| state != hipStreamCaptureStatusNone)
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // HIP's own wait holds the stream's lock, so that no other thread can record an event on it,
        // as one must that is to follow its work. Seen in 7.2. So it gets only an idle stream.
        // SAFETY: the stream is live, and the event is this call's own.
        unsafe {
            if !self.stream_is_idle(stream)? {
                let event = self.create_event(EventKind::Ordering)?;
                let waited =
                    self.record_event(event, stream).and_then(|()| self.synchronize_event(event));
                let _ = self.destroy_event(event);
                if waited.is_err() || !self.stream_is_idle(stream)? {
                    return waited;
                }
            }
            within!(self, call!(hipStreamSynchronize(hipStream_t(stream.0))))
        }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe {
            within!(self, call!(hipStreamWaitEvent(hipStream_t(stream.0), hipEvent_t(event.0), 0)))
        }
    }

    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        let flags = match kind {
            EventKind::Ordering => hipEventDisableTiming,
            EventKind::Timing => hipEventDefault,
        };
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(hipEventCreateWithFlags(flags))) }
            .map(|event: hipEvent_t| EventHandle(event.0))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { release!(self, hipEventDestroy(hipEvent_t(event.0))) }
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { within!(self, call!(hipEventRecord(hipEvent_t(event.0), hipStream_t(stream.0)))) }
    }

    unsafe fn event_is_done(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        self.is_done("hipEventQuery", unsafe {
            within!(self, status!(hipEventQuery(hipEvent_t(event.0))))
        }?)
    }

    /// `hipEventSynchronize` holds the event's lock while it spins, in every version. Another
    /// thread's query of the event, or stream wait for it, would block until the event is done.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        while !unsafe { self.event_is_done(event) }? {
            std::thread::yield_now();
        }
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: the handles are live.
        unsafe { within!(self, get!(hipEventElapsedTime(hipEvent_t(start.0), hipEvent_t(end.0)))) }
            .map(vendor::duration)
    }
}
