//! Awaiting.

use std::pin::{Pin, pin};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::Result;
use polygpu::{Completion, Context, ErrorKind, Launch, Stream};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, scenarios};

use crate::jobs::*;

scenarios![
    a_fault_wakes_a_sleeping_future_with_the_error,
    an_awaited_download_is_right_with_or_without_pinned_memory,
    an_event_keeps_its_stream_for_as_long_as_it_can_be_asked_about,
    the_watcher_keeps_nothing_alive_while_it_wakes_a_task,
    the_watcher_keeps_nothing_alive_once_the_future_is_dropped,
];

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Polls again only after a wake, so a lost one is a timeout.
fn block_on<F: IntoFuture>(future: F) -> Result<F::Output> {
    let (mut future, (sender, woken)) = (pin!(future.into_future()), channel());
    let waker = Waker::from(Arc::new(Signal(sender)));
    loop {
        // After this long a future no longer wakes itself, and depends on the watcher.
        std::thread::sleep(Duration::from_millis(1));
        if let Poll::Ready(output) = future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            return Ok(output);
        }
        woken.recv_timeout(Duration::from_secs(30))?;
    }
}

fn a_fault_wakes_a_sleeping_future_with_the_error() -> Result<()> {
    each(&fault_survivors(), |spec| {
        let driver = spec.force()?.driver;
        let job = Saxpy::new(&Context::gpu()?)?;
        launch_bare(&job.stream, &job.kernel.module().kernel("trap")?, Launch::linear(1))?;
        let (outcome, calls) = driver.calls_during(|| block_on(&job.stream));
        refused(outcome?, ErrorKind::DeviceFault, &["719"]);
        assert_eq!(count(&calls, "Synchronize"), 0);
        refused(block_on(job.stream.download_async(&job.y))?, ErrorKind::DeviceFault, &[]);
        Ok(())
    })
}

fn an_awaited_download_is_right_with_or_without_pinned_memory() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let mut job = Saxpy::new(&Context::gpu()?)?;
        for (failing, value) in [(PINNED_ALLOCATION, 5.0), (&[], 8.0)] {
            driver.fail_every(failing, 2);
            job.launch()?;
            assert_eq!(block_on(job.stream.download_async(&job.y))??, [value; LEN]);
        }
        Ok(())
    })
}

fn an_event_keeps_its_stream_for_as_long_as_it_can_be_asked_about() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let short_lived = stream.context().stream()?;
        let (start, end) = (short_lived.record_timed()?, short_lived.record_timed()?);
        short_lived.synchronize()?;
        let ((), calls) = driver.calls_during(|| drop(short_lived));
        assert_eq!(count(&calls, "StreamDestroy"), 0, "{calls:?}");
        assert!(end.is_done()? && !end.elapsed_since(&start)?.is_zero());
        drop((start, end));
        let (waited, calls) = driver.calls_during(|| stream.synchronize());
        // CUDA's streams are kept for reuse.
        let expected = driver.spec().by_vendor(0, 1);
        assert_eq!(count(&calls, "StreamDestroy"), expected, "{calls:?}");
        Ok(waited?)
    })
}

/// A future that the watcher has taken on. `stream` has to be held.
fn watched(stream: &Stream, waker: &Waker) -> Result<Completion> {
    let mut future = stream.record()?.into_future();
    std::thread::sleep(Duration::from_millis(1));
    assert!(Pin::new(&mut future).poll(&mut task::Context::from_waker(waker)).is_pending());
    Ok(future)
}

/// Keeps the thread that wakes it from one meeting to the next.
struct SlowWaker(Barrier);

impl Wake for SlowWaker {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

fn the_watcher_keeps_nothing_alive_while_it_wakes_a_task() -> Result<()> {
    each(&VENDORS, |spec| {
        let (driver, stream) = (spec.force()?.driver, Context::gpu()?.stream()?);
        let waker = Arc::new(SlowWaker(Barrier::new(2)));
        let future = while_held(&stream, || watched(&stream, &waker.clone().into()))?;
        waker.0.wait();
        drop((future, stream));
        let audit = driver.audit();
        waker.0.wait();
        audit
    })
}

fn the_watcher_keeps_nothing_alive_once_the_future_is_dropped() -> Result<()> {
    each(&VENDORS, |spec| {
        let (driver, stream) = (spec.force()?.driver, Context::gpu()?.stream()?);
        while_held(&stream, || {
            let (_future, (sender, asked)) = (watched(&stream, Waker::noop())?, channel());
            driver.before_next("EventQuery", move || {
                sender.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(200));
            });
            Ok(asked.recv()?)
        })?;
        drop(stream);
        driver.audit()
    })
}
