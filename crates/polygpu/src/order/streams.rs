//! The streams of a context, including dropped ones that are still working.

use std::sync::{Arc, Mutex};

use super::{Pending, Timeline};
use crate::Result;
use crate::backend::Priority;
use crate::native::Native;
use crate::sync::lock;

pub(crate) struct StreamSet {
    native: Arc<Native>,
    members: Mutex<Vec<Member>>,
}

struct Member {
    timeline: Arc<Timeline>,
    abandoned: bool,
}

impl StreamSet {
    pub fn new(native: Arc<Native>) -> Self {
        Self { native, members: Mutex::default() }
    }

    pub fn open(&self, priority: Priority) -> Result<Arc<Timeline>> {
        let timeline = Timeline::open(&self.native, priority)?;
        lock(&self.members).push(Member { timeline: timeline.clone(), abandoned: false });
        self.close_abandoned();
        Ok(timeline)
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
            member.abandoned
                && member.timeline.is_idle().unwrap_or_else(|_| self.native.has_faulted())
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
        for Member { timeline, .. } in lock(&self.members).drain(..) {
            // There is nobody to tell of a failure, and the stream has to go either way.
            let _ = timeline.synchronize();
            timeline.close();
        }
    }
}
