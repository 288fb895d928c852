//! Awaiting streams and events.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::watcher::Watch;
use super::{Event, Stream};
use crate::Result;

/// For this long after its event was recorded, a future asks to be polled again at once. Short work ends sooner than a sleeping
/// thread could notice.
const EAGER: Duration = Duration::from_micros(100);

/// The future that awaiting a [`Stream`] or an [`Event`] gives. It runs on any executor.
///
/// It resolves when the device gets there, or with the error if the device faults first.
/// Dropping it changes nothing on the device.
///
/// ```
/// # async fn example(stream: polygpu::Stream) -> polygpu::Result<()> {
/// let zeros = stream.zeros::<f32>(1 << 20)?;
/// stream.clone().await?; // or `(&stream).await?`
/// stream.record()?.await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    /// Before `event`, so that the watcher lets go first.
    watch: Option<Watch>,
    event: Result<Event>,
    since: Instant,
}

impl Completion {
    fn new(event: Result<Event>) -> Self {
        Self { watch: None, event, since: Instant::now() }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let event = this.event.as_ref().map_err(Clone::clone)?;
        let done = event.is_done();
        this.watch = None;
        if done? {
            return Poll::Ready(Ok(()));
        }
        if event.recorded.elapsed() < EAGER {
            task.waker().wake_by_ref();
        } else {
            this.watch = Some(Watch::new(event, task.waker().clone(), this.since)?);
        }
        Poll::Pending
    }
}

macro_rules! awaitable {
    ($($awaited:ty: |$name:ident| $event:expr;)*) => {$(
        impl IntoFuture for $awaited {
            type Output = Result<()>;
            type IntoFuture = Completion;

            fn into_future(self) -> Completion {
                let $name = self;
                Completion::new($event)
            }
        }
    )*};
}

awaitable! {
    Stream: |stream| stream.record();
    &Stream: |stream| stream.record();
    Event: |event| Ok(event);
    &Event: |event| Ok(event.clone());
}
