//! Events. CUDA's can be recorded again, so each holds the latest of polygpu's.

use std::sync::{Arc, Mutex};

use polygpu::Event;

use crate::errors::{Code, Out, Outcome, call, give, release};
use crate::graphs::Branch;
use crate::handles::{Handle, Table};
use crate::streams::Queue;
use crate::{lock, read};

static EVENTS: Table<Slot> = Table::new("event");

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

struct Slot {
    is_timed: bool,
    record: Mutex<Option<Record>>,
}

#[derive(Clone)]
enum Record {
    Queued(Event),
    /// A branch of a capture, which stays where its stream was.
    Captured(Arc<Branch>),
}

impl Slot {
    /// Its event, unless it has never been recorded.
    fn queued(&self) -> Outcome<Option<Event>> {
        match lock(&self.record).clone() {
            Some(Record::Captured(_)) => {
                Err(Code::CAPTURED_EVENT.because("the event was recorded in a capture"))
            }
            Some(Record::Queued(event)) => Ok(Some(event)),
            None => Ok(None),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_event_create(handle: Out<'_, Handle>, flags: u32) -> Code {
    give(handle, || match flags & !(BLOCKING_SYNC | DISABLE_TIMING) {
        0 => Ok(EVENTS.insert(Arc::new(Slot {
            is_timed: flags & DISABLE_TIMING == 0,
            record: Mutex::default(),
        }))),
        _ => Err(Code::INVALID_VALUE.because(format!("{flags:#x} are not an event's flags"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_event_destroy(handle: Handle) -> Code {
    release(|| EVENTS.remove(handle).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_event_record(event: Handle, stream: Handle) -> Code {
    call(|| {
        let (slot, queue) = (EVENTS.get(event)?, Queue::of(stream)?);
        let branch = read(&queue.capture).as_ref().map(Branch::fork).transpose()?;
        let record =
            match branch {
                Some(branch) => Record::Captured(Arc::new(branch)),
                None => Record::Queued(queue.submit(|it| {
                    Ok(if slot.is_timed { it.record_timed() } else { it.record() }?)
                })?),
            };
        *lock(&slot.record) = Some(record);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_stream_wait(stream: Handle, event: Handle) -> Code {
    call(|| {
        let (record, queue) = (lock(&EVENTS.get(event)?.record).clone(), Queue::of(stream)?);
        match record {
            None => Ok(()),
            Some(Record::Captured(branch)) => branch.go_ahead_of(&queue),
            // polygpu's events order one context's streams, so between two the host waits.
            Some(Record::Queued(event)) if *event.context() != queue.device.context => {
                Ok(event.synchronize()?)
            }
            Some(Record::Queued(event)) => queue.submit(|stream| Ok(stream.wait_event(&event)?)),
        }
    })
}

/// Waits for the event, or else tells whether it has been reached.
#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_event_finish(handle: Handle, waits: bool) -> Code {
    call(|| match EVENTS.get(handle)?.queued()? {
        Some(event) if waits => Ok(event.synchronize()?),
        Some(event) if !event.is_done()? => Err(Code::NOT_READY.because("")),
        _ => Ok(()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn polygpu_cudart_event_elapsed(
    milliseconds: Out<'_, f32>,
    start: Handle,
    end: Handle,
) -> Code {
    let reached = |handle| {
        let slot = EVENTS.get(handle)?;
        let event = slot.queued()?.filter(|_| slot.is_timed);
        let event =
            event.ok_or_else(|| Code::INVALID_HANDLE.because("the event has no time stamp"))?;
        if event.is_done()? { Ok(event) } else { Err(Code::NOT_READY.because("")) }
    };
    give(milliseconds, || {
        let (start, end) = (reached(start)?, reached(end)?);
        let forward = end.elapsed_since(&start).map(|it| it.as_secs_f32());
        Ok(forward.or_else(|_| start.elapsed_since(&end).map(|it| -it.as_secs_f32()))? * 1e3)
    })
}
