//! Calls that promise not to wait, beside a thread that is blocked on a stream's full queue.
//!
//! That stream gets nowhere until the test ends, so a call that waits for it hangs.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use polygpu::{Capabilities, ErrorKind, Stream};

use crate::harness::*;

tests![
    a_full_stream_can_be_asked_polled_and_waited_for_with_a_timeout,
    a_full_stream_holds_up_no_other,
    a_timed_wait_ends_though_its_stream_is_never_idle,
];

const BRIEF: Duration = Duration::from_millis(5);
/// More operations than any driver queues. One that takes them all has nothing to show.
const MOST: usize = 300_000;

/// Runs `body` while another thread has filled `stream`, behind a wait.
fn while_full(fx: &Fixture, stream: &Stream, body: impl FnOnce() -> Outcome) -> Outcome {
    let (flag, kernels, mut value) = (fx.context.signals::<u32>(1)?, fx.basic()?, stream.zeros(1)?);
    let (queued, must_stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    kernels.increment(stream, &mut value)?;
    stream.synchronize()?;
    stream.signal(&[flag.wait_equal(0, 1)])?;
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            while !must_stop.load(SeqCst) && queued.load(SeqCst) < MOST {
                kernels.increment(stream, &mut value).expect("the launch is good");
                queued.fetch_add(1, SeqCst);
            }
        });
        eventually("the stream is full", || {
            let before = queued.load(SeqCst);
            thread::sleep(Duration::from_millis(100));
            before > 0 && before == queued.load(SeqCst)
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        must_stop.store(true, SeqCst);
        flag.store(0, 1)?;
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    assert_eq!(stream.download(&value)?, [1 + queued.load(SeqCst) as u32]);
    outcome
}

fn isolated(fx: &Fixture, body: impl FnOnce() -> Outcome) -> Outcome {
    fx.require(Capabilities::SIGNALS)?;
    require_overlap()?;
    fx.isolated(body)
}

fn a_full_stream_can_be_asked_polled_and_waited_for_with_a_timeout(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, mut awaited) = (fx.stream()?, None);
        let ready = stream.upload(&[7u8])?;
        let mut download = pin!(stream.download_async(&ready));
        while_full(fx, &stream, || {
            assert!(poll_once(download.as_mut()).is_none());
            assert!(!stream.is_idle()?);
            assert_error(stream.synchronize_timeout(BRIEF), ErrorKind::TimedOut, &[]);
            assert_error(fx.context.synchronize_timeout(BRIEF), ErrorKind::TimedOut, &[]);
            let future = awaited.insert((&stream).into_future());
            assert!(poll_once(pin!(future)).is_none());
            Ok(())
        })?;
        assert_eq!(pollster::block_on(download)?, [7]);
        Ok(pollster::block_on(awaited.expect("it was made"))?)
    })
}

fn a_full_stream_holds_up_no_other(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (full, other, kernels) = (fx.stream()?, fx.stream()?, fx.basic()?);
        let dropped = (fx.context.alloc_uncached::<u8>(5)?, fx.context.compile(BASIC)?);
        kernels.check(&other)?;
        while_full(fx, &full, || {
            drop(dropped);
            other.synchronize_timeout(Duration::from_secs(600))?;
            kernels.check(&other)?;
            drop(fx.stream()?);
            assert!(!fx.context.try_trim()?);
            Ok(())
        })
    })
}

fn a_timed_wait_ends_though_its_stream_is_never_idle(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, kernels, must_stop) =
            (fx.stream()?, fx.basic()?.hurried(500), AtomicBool::new(false));
        let feeder = thread::scope(|scope| {
            let feeder = scope.spawn(|| {
                std::iter::repeat_with(|| kernels.delay(&stream))
                    .take_while(|_| !must_stop.load(SeqCst))
                    .collect::<polygpu::Result<()>>()
            });
            let waited =
                [WAITS[1], WAITS[3], WAITS[4], WAITS[11]].iter().try_for_each(|wait| wait(&stream));
            must_stop.store(true, SeqCst);
            waited.and(feeder.join().expect("a launch does not panic"))
        });
        Ok(feeder?)
    })
}
