//! The streams of a context, including dropped ones that are still working.

use std::sync::{Arc, Mutex};

use litemap::LiteMap;

use super::{Pending, Timeline};
use crate::Result;
use crate::backend::{Owner, Priority, StreamHandle};
use crate::order::Native;
use crate::sync::lock;

pub(crate) struct StreamSet {
    native: Arc<Native>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// By the timeline's address.
    live: LiteMap<usize, Member>,
    abandoned: Vec<Member>,
}

struct Member {
    timeline: Arc<Timeline>,
    /// Of a borrowed stream.
    owner: Option<Owner>,
}

impl Members {
    fn timelines(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.abandoned.iter().chain(self.live.values()).map(|member| &member.timeline)
    }
}

impl StreamSet {
    pub fn new(native: Arc<Native>) -> Self {
        Self { native, members: Mutex::default() }
    }

    pub fn open(&self, priority: Priority) -> Result<Arc<Timeline>> {
        let handle = self.native.call(|driver| driver.create_stream(priority))?;
        Ok(self.add(handle, None))
    }

    /// Takes a stream in. With an `owner`, closing it drops that in place of destroying it.
    pub fn add(&self, handle: StreamHandle, owner: Option<Owner>) -> Arc<Timeline> {
        let timeline = Timeline::new(&self.native, handle, owner.is_some());
        let member = Member { timeline: timeline.clone(), owner };
        lock(&self.members).live.insert(Arc::as_ptr(&timeline).addr(), member);
        self.close_abandoned();
        timeline
    }

    /// Nothing more will be submitted to `timeline`. It is closed once it is idle.
    pub fn abandon(&self, timeline: &Arc<Timeline>) {
        let mut members = lock(&self.members);
        let member = members.live.remove(&Arc::as_ptr(timeline).addr());
        members.abandoned.extend(member);
        drop(members);
        self.close_abandoned();
    }

    pub fn close_abandoned(&self) {
        let is_over = |Member { timeline, owner }: &mut Member| {
            // The owner of a borrowed one may keep it busy for ever.
            let is_over = if owner.is_some() {
                timeline.poll(timeline.submitted())
            } else {
                timeline.is_idle()
            };
            is_over.unwrap_or_else(|_| self.native.has_faulted())
        };
        let over: Vec<_> = lock(&self.members).abandoned.extract_if(.., is_over).collect();
        over.iter().for_each(|member| member.timeline.close());
    }

    /// All work submitted so far, on any stream.
    pub fn pending(&self) -> Pending {
        Pending::everything_on(lock(&self.members).timelines())
    }

    /// Waits for every stream, and closes it.
    pub fn close_all(&mut self) {
        let Members { live, abandoned } = std::mem::take(&mut *lock(&self.members));
        for Member { timeline, owner } in
            abandoned.into_iter().chain(live.into_iter().map(|(_, member)| member))
        {
            // There is nobody to tell of a failure, and the stream has to go either way.
            let _ = match owner {
                Some(_) => timeline.synchronize_through(timeline.submitted()),
                None => timeline.synchronize(),
            };
            timeline.close();
        }
    }
}
