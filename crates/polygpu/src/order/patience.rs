//! How long a call may wait.

use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, sync};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It may ask once, and not wait.
    None,
    Until(Instant),
    Endless,
}

/// How long to sleep before asking again about something that has taken `waited` so far.
/// The answer is then late by at most an eighth of the wait, within these bounds.
pub(crate) fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_micros(20), Duration::from_millis(1))
}

impl Patience {
    pub fn of(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Endless, Self::Until)
    }

    /// The time that is left, or `None` if there is no limit. Fails once it has run out.
    pub fn left(self) -> Result<Option<Duration>> {
        let left = match self {
            Self::Endless => return Ok(None),
            Self::None => Duration::ZERO,
            Self::Until(deadline) => deadline.saturating_duration_since(Instant::now()),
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
