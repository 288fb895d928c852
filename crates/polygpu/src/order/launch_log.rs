//! Which kernels are in flight, so that a fault's error can name them.
//!
//! A driver reports a fault at some later call, and does not say whose it was. So each stream notes
//! the number of each kernel's latest launch. At a fault, those that are not known to have finished
//! are the suspects.
//!
//! A launch pays one store for this, and takes no lock. A name is a small number, which also chooses
//! its slot in the stream's table. Where two share a slot, only the later launch is remembered.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::{Pending, Point, Progress};
use crate::sync::{Mutex, lock};

const SLOTS: usize = 128;
/// A slot has a label in these low bits, and an operation's number above them.
const LABEL_BITS: u32 = 16;
/// No more names than this are printed for one stream.
const MAX_LISTED: usize = 16;

/// Stands for a name, within one context.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Label(u16);

impl Label {
    /// A context keeps so many names, and all later ones get this label.
    const OTHER: Self = Self(u16::MAX);
    pub const FOREIGN: Self = Self(u16::MAX - 1);
}

/// The launches of one stream.
pub(crate) struct Launches {
    progress: Progress,
    slots: [AtomicU64; SLOTS],
}

impl Launches {
    #[inline(always)]
    pub fn note(&self, Label(label): Label, number: u64) {
        self.slots[usize::from(label) % SLOTS]
            .store(number << LABEL_BITS | u64::from(label), Relaxed);
    }

    /// The labels of those that may not have finished, by their latest launch.
    fn unfinished(&self) -> Vec<u16> {
        let slots = self.slots.iter().map(|slot| slot.load(Relaxed));
        let mut slots: Vec<_> =
            slots.filter(|slot| !self.progress.has_finished(slot >> LABEL_BITS)).collect();
        slots.sort_unstable();
        slots.into_iter().map(|slot| slot as u16).collect()
    }
}

/// The names and the streams of one context.
#[derive(Default)]
pub(crate) struct LaunchLog {
    labels: Mutex<HashMap<String, u16>>,
    streams: Mutex<Vec<Weak<Launches>>>,
}

impl LaunchLog {
    pub fn label(&self, name: String) -> Label {
        let mut labels = lock(&self.labels);
        match u16::try_from(labels.len()) {
            Ok(next) if next < Label::FOREIGN.0 => Label(*labels.entry(name).or_insert(next)),
            _ => labels.get(&name).map_or(Label::OTHER, |&label| Label(label)),
        }
    }

    pub(super) fn add_stream(&self, progress: Progress) -> Arc<Launches> {
        let launches = Arc::new(Launches { progress, slots: [const { AtomicU64::new(0) }; SLOTS] });
        let mut streams = lock(&self.streams);
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() > 0);
        }
        streams.push(Arc::downgrade(&launches));
        launches
    }

    /// Operations that finish no earlier than all launches with these labels.
    pub fn launches_of(&self, labels: &HashSet<Label>) -> Pending {
        let streams: Vec<_> = lock(&self.streams).iter().filter_map(Weak::upgrade).collect();
        let latest = |stream: &Arc<Launches>| {
            let slots = labels.iter().map(|label| &stream.slots[usize::from(label.0) % SLOTS]);
            let number = slots.map(|slot| slot.load(Relaxed) >> LABEL_BITS).max().unwrap_or(0);
            Point { stream: stream.progress.clone(), number }
        };
        Pending::of_distinct(streams.iter().map(latest))
    }

    /// A line for each stream that has kernels in flight.
    pub(super) fn report(&self) -> String {
        let streams: Vec<_> = lock(&self.streams).iter().filter_map(Weak::upgrade).collect();
        let labels = lock(&self.labels);
        let mut names: HashMap<_, _> = labels.iter().map(|(name, &it)| (it, &**name)).collect();
        names.insert(Label::FOREIGN.0, "another library's work");
        let line = |unfinished: Vec<u16>| {
            let name = |label| names.get(label).copied().unwrap_or("another kernel");
            let listed: Vec<_> = unfinished.iter().take(MAX_LISTED).map(name).collect();
            let more = match unfinished.len() - listed.len() {
                0 => String::new(),
                more => format!(", and {more} more"),
            };
            format!("in flight on one stream: {}{more}\n", listed.join(", "))
        };
        streams.iter().map(|it| it.unfinished()).filter(|it| !it.is_empty()).map(line).collect()
    }
}
