//! The streams of a context, including dropped ones that are still working.

use std::sync::{Arc, Mutex};

use super::{Pending, Timeline};
use crate::Result;
use crate::backend::{Owner, Priority, StreamHandle};
use crate::native::Native;
use crate::sync::lock;

pub(crate) struct StreamSet {
    native: Arc<Native>,
    members: Mutex<Vec<Member>>,
}

struct Member {
    timeline: Arc<Timeline>,
    abandoned: bool,
    /// Of a borrowed stream.
    owner: Option<Owner>,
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
        lock(&self.members).push(Member { timeline: timeline.clone(), abandoned: false, owner });
        self.close_abandoned();
        timeline
    }

    /// Nothing more will be submitted to `timeline`. It is closed once it is idle.
    pub fn abandon(&self, timeline: &Arc<Timeline>) {
        if let Some(member) =
            lock(&self.members).iter_mut().find(|member| Arc::ptr_eq(&member.timeline, timeline))
        {
            member.abandoned = true;
        }
        self.close_abandoned();
    }

    pub fn close_abandoned(&self) {
        let is_over = |member: &mut Member| {
            let Member { timeline, abandoned, owner } = member;
            // The owner of a borrowed one may keep it busy for ever.
            let is_over = || {
                if owner.is_some() {
                    timeline.poll(timeline.submitted())
                } else {
                    timeline.is_idle()
                }
            };
            *abandoned && is_over().unwrap_or_else(|_| self.native.has_faulted())
        };
        let over: Vec<_> = lock(&self.members).extract_if(.., is_over).collect();
        over.iter().for_each(|member| member.timeline.close());
    }

    /// All work submitted so far, on any stream.
    pub fn pending(&self) -> Pending {
        Pending::everything_on(lock(&self.members).iter().map(|member| &member.timeline))
    }

    /// Waits for every stream, and closes it.
    pub fn close_all(&mut self) {
        for Member { timeline, owner, .. } in std::mem::take(&mut *lock(&self.members)) {
            // There is nobody to tell of a failure, and the stream has to go either way.
            let _ = match owner {
                Some(_) => timeline.synchronize_through(timeline.submitted()),
                None => timeline.synchronize(),
            };
            timeline.close();
        }
    }
}
