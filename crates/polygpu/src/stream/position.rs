//! A place in a stream's work, and what every wait for one ends with.

use std::sync::Arc;

use super::Stream;
use crate::Result;
use crate::order::{Fence, Taints, Timeline};
use crate::runtime::Context;

/// What shows that a stream has got somewhere.
#[derive(Clone)]
pub(super) enum Mark {
    Fence(Arc<Fence>),
    /// No event had to be recorded for it, which would block on a full stream.
    Number(u64),
}

impl Mark {
    pub fn number(&self) -> u64 {
        match self {
            Self::Fence(fence) => fence.number,
            Self::Number(number) => *number,
        }
    }

    pub fn is_reached(&self, timeline: &Timeline) -> Result<bool> {
        match self {
            Self::Fence(fence) => timeline.has_fired(fence),
            Self::Number(number) => timeline.poll(*number),
        }
    }
}

/// The work that was queued on a stream at some time.
#[derive(Clone)]
pub(super) struct Work {
    pub timeline: Arc<Timeline>,
    pub taints: Taints,
    pub context: Context,
}

impl Work {
    /// Ends a wait that has seen it finish.
    pub fn conclude(&self) -> Result<()> {
        self.context.after_wait();
        self.timeline.report(&self.taints)
    }
}

impl Stream {
    /// The work queued so far.
    pub(super) fn work(&self) -> Result<Work> {
        self.context().native().check()?;
        let timeline = self.timeline()?.clone();
        Ok(Work { taints: timeline.taints(), timeline, context: self.context().clone() })
    }

    /// Ends a wait that has seen the stream finish: releases what was dropped, and fails if any of
    /// the work has.
    #[inline]
    pub(crate) fn conclude_wait(&self) -> Result<()> {
        self.context().after_wait();
        self.home().report(&self.home().taints())
    }
}
