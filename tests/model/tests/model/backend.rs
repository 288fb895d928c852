//! A device that knows what each operation is sure to follow, and what is sure to have finished.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::order::Usage;
use crate::{Error, Result, Touch};

pub type Address = u64;
pub type ContextHandle = ();
pub type StreamHandle = usize;
pub type EventHandle = usize;
pub type Owner = Box<dyn Send + Sync>;

#[derive(Clone, Copy)]
pub enum Priority {
    Low,
    Normal,
    High,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Ordering,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryKind {
    Device,
    Pinned,
}

/// Operations, by their index.
type Past = BTreeSet<usize>;

#[derive(Default)]
struct State {
    /// Each with its stream.
    operations: Vec<(StreamHandle, Vec<Touch>)>,
    /// What the next operation of each stream follows, and what each event fires after.
    streams: Vec<Past>,
    events: Vec<Past>,
    /// Those that the host has seen finish.
    finished: Past,
    on_host: Vec<Touch>,
    waits: usize,
    full: Option<StreamHandle>,
}

fn conflict(a: &Touch, b: &Touch) -> bool {
    let usages = [a.2, b.2];
    a.0 == b.0
        && a.1.overlaps(b.1)
        && usages.contains(&Usage::Write)
        && !usages.contains(&Usage::Keep)
}

impl State {
    fn expect_alone(&self, touch: &Touch, past: &Past) {
        let beside = (self.operations.iter().enumerate())
            .filter(|(index, _)| !past.contains(index) && !self.finished.contains(index))
            .flat_map(|(_, (_, touches))| touches);
        let other = beside.chain(&self.on_host).find(|other| conflict(touch, other));
        assert!(other.is_none(), "{touch:?} may run beside {other:?}");
    }

    /// A query finds work finished or not, as the schedule chooses.
    fn query(&mut self, past: Past) -> bool {
        use shuttle::rand::Rng;
        if shuttle::rand::thread_rng().gen_bool(0.3) {
            self.finished.extend(&past);
        }
        past.is_subset(&self.finished)
    }
}

/// Its lock is the system's, so that each call is one step of a schedule.
#[derive(Clone, Default)]
pub struct Device(Arc<Mutex<State>>);

impl Device {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn stream(&self) -> StreamHandle {
        let mut state = self.state();
        state.streams.push(Past::new());
        state.streams.len() - 1
    }

    pub fn queue(&self, stream: StreamHandle, touches: &[Touch]) {
        let mut state = self.state();
        touches.iter().for_each(|touch| state.expect_alone(touch, &state.streams[stream]));
        let index = state.operations.len();
        state.operations.push((stream, touches.to_vec()));
        state.streams[stream].insert(index);
    }

    pub fn on_host(&self, touch: Touch, meanwhile: impl FnOnce()) {
        self.state().expect_alone(&touch, &Past::new());
        self.state().on_host.push(touch);
        meanwhile();
        let mut state = self.state();
        let index = state.on_host.iter().position(|known| *known == touch).unwrap();
        state.on_host.remove(index);
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.finished.len() == state.operations.len()
    }

    /// Makes `stream` full, so that any question about it would block.
    pub fn set_full(&self, stream: StreamHandle, is_full: bool) {
        self.state().full = is_full.then_some(stream);
    }

    pub fn waits(&self) -> usize {
        self.state().waits
    }

    /// Whether `stream` has been put behind any work of `other`.
    pub fn follows(&self, stream: StreamHandle, other: StreamHandle) -> bool {
        let state = self.state();
        state.streams[stream].iter().any(|&index| state.operations[index].0 == other)
    }
}

/// The model has no checked mode.
#[allow(clippy::missing_safety_doc)]
pub trait Checking {
    fn note_written(&self, address: Address, bytes: usize);
    fn exempt(&self, address: Address, bytes: usize) -> Arc<dyn Send + Sync>;
    unsafe fn on_finding(&self, stream: StreamHandle, report: Box<dyn Fn(Error) + Send + Sync>);
}

/// The calls that `order` makes. They are `unsafe` only because the real ones are.
#[allow(clippy::missing_safety_doc)]
pub trait DriverContext: Send + Sync {
    fn checking(&self) -> Option<&dyn Checking> {
        None
    }

    fn device(&self) -> &Device;

    fn handle(&self) -> ContextHandle {}

    fn create_stream(&self, _: Priority) -> Result<StreamHandle> {
        Ok(self.device().stream())
    }

    fn wants_idle_time(&self) -> bool {
        false
    }

    fn use_idle_time(&self) {}

    fn destroying_streams_waits(&self) -> bool {
        false
    }

    fn reuses_streams(&self) -> bool {
        false
    }

    unsafe fn renew_stream(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn destroy_stream(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn stream_is_capturing(&self, _: StreamHandle) -> Result<bool> {
        Ok(false)
    }

    fn stop_all(&self, _: &Error) {}

    unsafe fn has_stopped(&self, _: StreamHandle) -> bool {
        true
    }

    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool> {
        assert_ne!(self.device().state().full, Some(stream), "the query would block");
        let past = self.device().state().streams[stream].clone();
        Ok(self.device().state().query(past))
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        let state = &mut *self.device().state();
        state.finished.extend(&state.streams[stream]);
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let state = &mut *self.device().state();
        state.streams[stream].extend(&state.events[event]);
        state.waits += 1;
        Ok(())
    }

    fn create_event(&self, _: EventKind) -> Result<EventHandle> {
        let mut state = self.device().state();
        state.events.push(Past::new());
        Ok(state.events.len() - 1)
    }

    unsafe fn destroy_event(&self, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        let state = &mut *self.device().state();
        state.events[event] = state.streams[stream].clone();
        Ok(())
    }

    unsafe fn event_is_done(&self, event: EventHandle) -> Result<bool> {
        let past = self.device().state().events[event].clone();
        Ok(self.device().state().query(past))
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        let state = &mut *self.device().state();
        state.finished.extend(&state.events[event]);
        Ok(())
    }
}

impl DriverContext for Device {
    fn device(&self) -> &Device {
        self
    }
}
