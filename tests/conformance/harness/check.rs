//! Assertions, and seeded data.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use polygpu::{Error, ErrorKind, Stream};

/// `count` values from a generator with a fixed `seed`.
pub fn random<T>(seed: u64, count: usize, mut make: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| make(&mut generator)).collect()
}

/// `count` random words.
pub fn words(seed: u64, count: usize) -> Vec<u32> {
    random(seed, count, |generator| generator.u32(..))
}

/// `count` words, quickly made, in a pattern whose period divides no power of two.
pub fn pattern(seed: u64, count: usize) -> Vec<u32> {
    let mut values = words(seed, 1001).repeat(count.div_ceil(1001));
    values.truncate(count);
    values
}

/// Like `assert_eq!`, but shows only the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(actual: &[T], expected: &[T]) {
    // For integers this is one `memcmp`, also in a debug build.
    if actual == expected {
        return;
    }
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(actual, expected, "element {index} differs");
    }
}

/// Each element is within `tolerance` of its reference: relative above 1, absolute below.
#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(actual: &[T], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let actual: f64 = actual.into();
        let close = (actual - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(close, "element {index} is {actual}, not {expected}");
    }
}

/// `result` is an error of `kind`, whose text has each of `mentions`.
#[track_caller]
pub fn assert_error<T>(result: polygpu::Result<T>, kind: ErrorKind, mentions: &[&str]) -> Error {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for mention in mentions {
        assert!(error.to_string().contains(mention), "`{mention}` is missing from: {error}");
    }
    error
}

/// A way to wait for all the work of a stream.
pub type Wait = fn(&Stream) -> polygpu::Result<()>;

/// Every such way.
pub const WAITS: [Wait; 12] = {
    fn until(mut is_done: impl FnMut() -> polygpu::Result<bool>) -> polygpu::Result<()> {
        while !is_done()? {
            std::thread::yield_now();
        }
        Ok(())
    }
    [
        |stream| stream.synchronize(),
        |stream| stream.synchronize_timeout(Duration::from_secs(600)),
        |stream| until(|| stream.is_idle()),
        |stream| pollster::block_on(stream.into_future()),
        |stream| stream.record()?.synchronize(),
        |stream| stream.record()?.synchronize_timeout(Duration::from_secs(600)),
        |stream| stream.record().and_then(|event| until(|| event.is_done())),
        |stream| pollster::block_on(stream.record()?.into_future()),
        |stream| stream.download(&stream.zeros::<u8>(1)?).map(drop),
        |stream| pollster::block_on(stream.download_async(&stream.zeros::<u8>(1)?)).map(drop),
        |stream| stream.context().synchronize(),
        |stream| stream.context().synchronize_timeout(Duration::from_secs(600)),
    ]
};

/// Polls `future` for a task that nobody can wake, and gives its result if it has one.
pub fn poll_once<F: Future>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
