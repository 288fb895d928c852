//! Streams, each a queue and a thread, and events, each a position in a queue.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::check::StreamFindings;
use super::graphs::Branch;
use super::operation::Operation;
use super::queue::{Position, Queue};
use super::{HostContext, workspace};
use crate::backend::{EventHandle, EventKind, Priority, StreamHandle, Streams};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

struct Stream {
    queue: Arc<Queue>,
    thread: JoinHandle<()>,
}

struct Event {
    kind: EventKind,
    latest: Mutex<Option<Record>>,
}

#[derive(Clone)]
struct Record {
    position: Position,
    time: Option<Arc<OnceLock<Instant>>>,
    captured: Option<Branch>,
}

/// # Safety
///
/// The event is live.
unsafe fn latest_record(event: EventHandle) -> Option<Record> {
    // SAFETY: a live handle is the box that `create_event` made.
    lock(unsafe { &(*event.0.cast::<Event>()).latest }).clone()
}

impl HostContext {
    /// # Safety
    ///
    /// The stream is live for as long as the result is used.
    pub(super) unsafe fn queue<'a>(stream: StreamHandle) -> &'a Arc<Queue> {
        // SAFETY: a live handle is the box that `create_stream` made.
        unsafe { &(*stream.0.cast::<Stream>()).queue }
    }

    /// Work that `is_done` may have been skipped, after a fault.
    fn unless_faulted(&self, is_done: bool) -> Result<bool> {
        if is_done { self.fault.check().map(|()| true) } else { Ok(false) }
    }
}

impl Streams for HostContext {
    fn create_stream(&self, _: Priority) -> Result<StreamHandle> {
        let queue = Arc::new(Queue::new(self, StreamFindings::default()));
        let served = Arc::clone(&queue);
        let thread = workspace::spawn("polygpu-stream", move |workspace| served.serve(workspace))?;
        Ok(StreamHandle(Box::into_raw(Box::new(Stream { queue, thread })).cast()))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is the box that `create_stream` made, and is not used again.
        let stream = unsafe { Box::from_raw(stream.0.cast::<Stream>()) };
        stream.queue.close();
        stream
            .thread
            .join()
            .map_err(|_| Error::new(ErrorKind::Driver, "a stream's thread panicked"))
    }

    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the stream is live.
        self.unless_faulted(unsafe { Self::queue(stream) }.end().is_reached())
    }

    fn stop_all(&self, fault: &Error) {
        self.fault.set(fault.clone());
    }

    unsafe fn has_stopped(&self, stream: StreamHandle) -> bool {
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }.end().is_reached()
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }.end().wait();
        self.fault.check()
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: both handles are live, and a wait touches no memory.
        unsafe {
            let queue = Self::queue(stream);
            match latest_record(event) {
                Some(Record { captured: Some(other), .. }) => {
                    queue.with_capture(|own| other.join(own))
                }
                Some(Record { position, .. }) if !position.is_reached() => {
                    queue.submit(Operation::Wait(position));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn create_event(&self, kind: EventKind) -> Result<EventHandle> {
        Ok(EventHandle(Box::into_raw(Box::new(Event { kind, latest: Mutex::new(None) })).cast()))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is the box that `create_event` made. Queues never refer to it.
        drop(unsafe { Box::from_raw(event.0.cast::<Event>()) });
        Ok(())
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: both handles are live.
        let (event, queue) = unsafe { (&*event.0.cast::<Event>(), Self::queue(stream)) };
        let time = (event.kind == EventKind::Timing).then(Arc::default);
        let position = match &time {
            // SAFETY: a stamp touches only what it owns.
            Some(time) => unsafe { queue.submit(Operation::Stamp(Arc::clone(time))) },
            None => queue.end(),
        };
        *lock(&event.latest) =
            Some(Record { position, time, captured: queue.with_capture(|branch| branch.clone()) });
        Ok(())
    }

    unsafe fn event_is_done(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the event is live.
        self.unless_faulted(
            unsafe { latest_record(event) }.is_none_or(|record| record.position.is_reached()),
        )
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the event is live.
        if let Some(record) = unsafe { latest_record(event) } {
            record.position.wait();
        }
        self.fault.check()
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let time = |event| {
            // SAFETY: both events are live.
            let time = unsafe { latest_record(event) }.and_then(|r| r.time?.get().copied());
            time.ok_or_else(|| Error::new(ErrorKind::InvalidState, "the event has no time yet"))
        };
        Ok(time(end)?.checked_duration_since(time(start)?))
    }
}
