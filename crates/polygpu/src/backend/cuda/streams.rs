//! Streams and events.

use std::time::Duration;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{self, Table, call, if_supported, release, within};
use crate::backend::{EventHandle, EventKind, Priority, StreamHandle, Streams};

impl Context {
    fn is_done(&self, call: &'static str, status: CUresult) -> Result<bool> {
        if status == CUDA_ERROR_NOT_READY {
            Ok(false)
        } else {
            self.api.check(call, status).map(|()| true)
        }
    }
}

impl Streams for Context {
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle> {
        self.await_bursts();
        let priority = vendor::priority_number(priority, || {
            let (mut least, mut greatest) = (0, 0);
            // SAFETY: the outputs are locals.
            if_supported(unsafe {
                within!(self, call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)))
            })?;
            Ok((least, greatest))
        })?;
        // SAFETY: the output is a local.
        let stream: CUstream = unsafe {
            within!(self, get!(cuStreamCreateWithPriority(CU_STREAM_NON_BLOCKING, priority)))
        }?;
        self.allow_bursts(StreamHandle(stream.0));
        Ok(StreamHandle(stream.0))
    }

    fn reuses_streams(&self) -> bool {
        true
    }

    fn wants_idle_time(&self) -> bool {
        self.wants_tailoring()
    }

    fn use_idle_time(&self) {
        self.tailor_chains();
    }

    unsafe fn renew_stream(&self, stream: StreamHandle) -> Result<()> {
        self.end_bursts(stream);
        self.allow_bursts(stream);
        Ok(())
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.end_bursts(stream);
        // SAFETY: the handle is live.
        unsafe { release!(self, cuStreamDestroy(CUstream(stream.0))) }
    }

    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool> {
        if !self.is_flushed(stream)? {
            return Ok(false);
        }
        // SAFETY: the handle is live.
        self.is_done("cuStreamQuery", unsafe {
            within!(self, status!(cuStreamQuery(CUstream(stream.0))))
        }?)
    }

    unsafe fn stream_is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        let Some(ask) = self.api.functions.cuStreamIsCapturing else { return Ok(false) };
        let (_current, mut state) = (self.enter_to_queue()?, CU_STREAM_CAPTURE_STATUS_NONE);
        // SAFETY: the handle is live, and the output is a local.
        match unsafe { ask(CUstream(stream.0), &mut state) } {
            // The default stream gives this while a stream that synchronizes with it is capturing.
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
            status => self
                .api
                .check("cuStreamIsCapturing", status)
                .map(|()| state != CU_STREAM_CAPTURE_STATUS_NONE),
        }
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        let stream = self.flushed(stream)?;
        self.note_host_wait();
        // SAFETY: the handle is live.
        unsafe { within!(self, call!(cuStreamSynchronize(stream))) }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let (stream, _current) = (self.flushed(stream)?, self.enter_to_queue()?);
        // SAFETY: the handles are live.
        unsafe { call!(self.api, cuStreamWaitEvent(stream, CUevent(event.0), 0)) }
    }

    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        let flags = match kind {
            EventKind::Ordering => CU_EVENT_DISABLE_TIMING,
            EventKind::Timing => CU_EVENT_DEFAULT,
        };
        // SAFETY: the output is a local.
        unsafe { within!(self, get!(cuEventCreate(flags))) }
            .map(|event: CUevent| EventHandle(event.0))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { release!(self, cuEventDestroy(CUevent(event.0))) }
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        let (stream, _current) = (self.flushed(stream)?, self.enter_to_queue()?);
        // SAFETY: the handles are live.
        unsafe { call!(self.api, cuEventRecord(CUevent(event.0), stream)) }
    }

    unsafe fn event_is_done(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        self.is_done("cuEventQuery", unsafe {
            within!(self, status!(cuEventQuery(CUevent(event.0))))
        }?)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        self.note_host_wait();
        // SAFETY: the handle is live.
        unsafe { within!(self, call!(cuEventSynchronize(CUevent(event.0)))) }
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let (start, end) = (CUevent(start.0), CUevent(end.0));
        // SAFETY: the handles are live. Drivers from 12.8 on export the second version too.
        let milliseconds = unsafe {
            match self.api.functions.cuEventElapsedTime_v2 {
                Some(_) => within!(self, get!(cuEventElapsedTime_v2(start, end))),
                None => within!(self, get!(cuEventElapsedTime(start, end))),
            }
        };
        milliseconds.map(vendor::duration)
    }
}
