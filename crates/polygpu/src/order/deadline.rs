//! When a call has to stop waiting.

use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, sync};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deadline {
    /// It may ask once, and not wait.
    Now,
    At(Instant),
    Never,
}

/// How long to sleep before asking again about something that has taken `waited` so far.
/// The answer is then late by at most an eighth of the wait, within these bounds.
pub(crate) fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_micros(20), Duration::from_millis(1))
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Never, Self::At)
    }

    /// The time that is left, or `None` if there is no limit. Fails once it has run out.
    pub fn left(self) -> Result<Option<Duration>> {
        let left = match self {
            Self::Never => return Ok(None),
            Self::Now => Duration::ZERO,
            Self::At(deadline) => deadline.saturating_duration_since(Instant::now()),
        };
        if left.is_zero() {
            return Err(Error::new(ErrorKind::TimedOut, "the work did not finish in time"));
        }
        Ok(Some(left))
    }

    /// Asks until `is_done`, and sleeps in between.
    pub fn poll(self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            let pause = pause_after(start.elapsed());
            sync::sleep(self.left()?.map_or(pause, |left| left.min(pause)));
        }
        Ok(())
    }
}
