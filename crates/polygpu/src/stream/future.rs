//! Awaiting streams and events.

use std::fmt;
use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::position::{Mark, Work};
use super::watcher::Watch;
use super::{Event, Stream};
use crate::Result;

/// For this long, a new future asks to be polled again at once. Short work ends sooner than a
/// sleeping thread could notice.
const EAGER: Duration = Duration::from_micros(100);

/// The future that awaiting a [`Stream`] or an [`Event`] gives. It runs on any executor.
///
/// It resolves when the device gets there, or with the error if the work fails.
/// Dropping it changes nothing on the device.
///
/// For its first 100 µs it asks to be polled again at once. After that a shared thread, which sleeps
/// between queries, wakes it.
///
/// ```
/// # async fn example(stream: polygpu::Stream) -> polygpu::Result<()> {
/// let zeros = stream.zeros::<f32>(1 << 20)?;
/// stream.clone().await?; // or `(&stream).await?`
/// stream.record()?.await?;
/// # Ok(()) }
/// ```
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    /// Before `awaited`, so that the watcher lets go first.
    watch: Option<Watch>,
    awaited: Result<(Mark, Work)>,
    since: Instant,
}

impl Completion {
    fn new(awaited: Result<(Mark, Work)>) -> Self {
        Self { watch: None, awaited, since: Instant::now() }
    }

    fn of_stream(stream: &Stream) -> Self {
        Self::new(stream.work().and_then(|work| Ok((Mark::Number(work.timeline.end()?), work))))
    }

    fn of_event(Event { fence, work }: Event) -> Self {
        Self::new(Ok((Mark::Fence(fence), work)))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let (mark, work) = this.awaited.as_ref().map_err(Clone::clone)?;
        let is_reached =
            work.context.native().check().and_then(|()| mark.is_reached(&work.timeline));
        this.watch = None;
        if is_reached? {
            return Poll::Ready(work.conclude());
        }
        if this.since.elapsed() < EAGER {
            task.waker().wake_by_ref();
        } else {
            this.watch = Some(Watch::new(&work.timeline, mark, task.waker().clone(), this.since)?);
        }
        Poll::Pending
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

macro_rules! awaitable {
    ($($awaited:ty: |$name:ident| $completion:expr;)*) => {$(
        impl IntoFuture for $awaited {
            type Output = Result<()>;
            type IntoFuture = Completion;

            fn into_future(self) -> Completion {
                let $name = self;
                $completion
            }
        }
    )*};
}

awaitable! {
    Stream: |stream| Completion::of_stream(&stream);
    &Stream: |stream| Completion::of_stream(stream);
    Event: |event| Completion::of_event(event);
    &Event: |event| Completion::of_event(event.clone());
}
