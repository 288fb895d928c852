//! Awaiting streams, events and downloads.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::mpsc;
use std::task::{self, Waker};
use std::thread;
use std::time::Duration;

use futures_executor::ThreadPool;
use polygpu::{AsViewMut, Backend, ErrorKind, Launch, Stream, Version};

use crate::harness::*;

tests![
    a_download_takes_one_view_of_its_source,
    futures_resolve_on_a_blocking_executor,
    futures_resolve_on_a_thread_pool,
    a_future_wakes_the_task_that_polled_it_last,
    a_download_of_several_pieces_is_exact,
    a_dropped_future_is_harmless,
    a_waiting_future_is_polled_only_a_few_times,
    a_fault_wakes_a_future_with_the_error,
];

/// Words on each side of the size from which a download takes a thread.
const LENS: [usize; 4] = [0, 1001, (1 << 19) - 1, (1 << 19) + 1];

async fn await_everything(kernels: Basic, slow: Stream, seed: u32) -> Outcome {
    let other = slow.context().stream()?;
    kernels.delay(&slow)?;
    let earlier = slow.record()?;
    (&slow).await?;
    assert!(earlier.is_done()?);
    kernels.delay(&slow)?;
    let event = slow.record()?;
    (&event).await?;
    assert!(event.is_done()?);
    event.await?;
    for len in LENS {
        let data = words(seed.into(), 1001).repeat(len / 1001 + 1);
        let from = slow.upload(&data[..len])?;
        let (mut device, mut pinned) = (slow.zeros(len)?, slow.context().alloc_pinned(len)?);
        kernels.delay(&slow)?;
        slow.copy(&from, &mut device)?;
        assert_same(&other.download_async(&device).await?, &data[..len]);
        kernels.delay(&slow)?;
        slow.copy(&from, &mut pinned)?;
        assert_same(&other.download_async(&pinned).await?, &data[..len]);
    }
    Ok(slow.await?)
}

fn futures_resolve_on_a_blocking_executor(fx: &Fixture) -> Outcome {
    pollster::block_on(await_everything(fx.basic()?.hurried(4), fx.stream()?, 0))
}

fn futures_resolve_on_a_thread_pool(fx: &Fixture) -> Outcome {
    let (pool, (done, outcomes)) = (ThreadPool::builder().pool_size(4).create()?, mpsc::channel());
    for seed in 0..3 {
        let (work, done) =
            (await_everything(fx.basic()?.hurried(4), fx.stream()?, seed), done.clone());
        pool.spawn_ok(async move { _ = done.send(work.await) });
    }
    drop(done);
    // A task that panics sends nothing, and `recv` then fails.
    (0..3).try_for_each(|_| outcomes.recv()?)
}

fn a_download_of_several_pieces_is_exact(fx: &Fixture) -> Outcome {
    require(sized(true, false), "it takes over 64 MiB")?;
    let data = random(90, 1001, |generator| [generator.u8(..); 3]).repeat(23_000);
    let stream = fx.stream()?;
    let buffer = stream.upload(&data)?;
    let back = pollster::block_on(stream.download_async(&buffer.slice(1..)?))?;
    assert_same(back.as_flattened(), data[1..].as_flattened());
    Ok(())
}

/// Polls `future` up to `polls` times, for a task that nobody can wake. Says whether it ended.
fn poll_idly(mut future: Pin<&mut impl Future>, polls: usize) -> bool {
    (0..polls).any(|_| {
        thread::sleep(Duration::from_micros(200));
        future.as_mut().poll(&mut task::Context::from_waker(Waker::noop())).is_ready()
    })
}

fn a_future_wakes_the_task_that_polled_it_last(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    kernels.delay(&stream)?;
    let event = stream.record()?;
    let mut future = (&event).into_future();
    if !poll_idly(Pin::new(&mut future), 2) {
        pollster::block_on(future)?;
    }
    assert!(event.is_done()?);
    Ok(())
}

/// Drops a download of `buffer` at each of its stages, and writes to the buffer at once.
fn check_dropped(
    kernels: &Basic,
    stream: &Stream,
    buffer: &mut impl AsViewMut<Element = u32>,
) -> Outcome {
    for (value, polls) in (1..).zip([0, 1, 2, 3, 5, 8]) {
        if polls == 1 {
            kernels.delay(stream)?;
            poll_idly(pin!(stream.into_future()), polls);
        }
        poll_idly(pin!(stream.download_async(buffer)), polls);
        // Long enough for anything that the future has left running to get under way.
        thread::sleep(Duration::from_micros(300));
        stream.fill(buffer, value)?;
        assert_same(&stream.download(buffer)?, &vec![value; buffer.as_view().len()]);
    }
    Ok(())
}

fn a_dropped_future_is_harmless(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?.hurried(4), fx.stream()?);
    for len in [1001, sized(1 << 21, 1 << 19)] {
        check_dropped(&kernels, &stream, &mut stream.zeros(len)?)?;
        check_dropped(&kernels, &stream, &mut fx.context.alloc_pinned(len)?)?;
    }
    kernels.check(&stream)
}

fn a_waiting_future_is_polled_only_a_few_times(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    (0..4).try_for_each(|_| kernels.delay(&stream))?;
    let (mut future, mut polls) = (stream.into_future(), 0);
    // A new future asks to be polled again at once, for a moment.
    thread::sleep(Duration::from_millis(1));
    pollster::block_on(poll_fn(|task| {
        polls += 1;
        Pin::new(&mut future).poll(task)
    }))?;
    assert!(polls <= 3, "it was polled {polls} times");
    Ok(())
}

fn a_fault_wakes_a_future_with_the_error(fx: &Fixture) -> Outcome {
    require(!flag("POLYGPU_TEST_NO_FAULTS"), "POLYGPU_TEST_NO_FAULTS is set")?;
    require(!fx.is_checked(), "in checked mode the context lives on, as its own tests show")?;
    let survives =
        fx.backend != Backend::Rocm || fx.device().driver_version() >= Version::new(7, 0);
    require(survives, "a fault ends the process on this backend")?;
    let ended = fx.in_child(&[], || {
        let (kernels, stream) = (fx.basic()?, fx.stream()?);
        let (trap, buffer) = (fx.module(BASIC)?.kernel::<()>("trap")?, stream.zeros::<u32>(4)?);
        (0..4).try_for_each(|_| kernels.delay(&stream))?;
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(&trap, Launch::new(1, 1), ())? };
        assert_error(pollster::block_on((&stream).into_future()), ErrorKind::DeviceFault, &[]);
        assert_error(
            pollster::block_on(stream.download_async(&buffer)),
            ErrorKind::DeviceFault,
            &[],
        );
        Ok(())
    });
    ended?.outcome()
}

fn a_download_takes_one_view_of_its_source(fx: &Fixture) -> Outcome {
    /// Each view is one element longer than the last.
    struct Shifty(polygpu::Buffer<u32>, std::cell::Cell<usize>);
    impl polygpu::AsView for Shifty {
        type Element = u32;

        fn as_view(&self) -> polygpu::View<'_, u32> {
            self.0.slice(..self.1.replace(self.1.get() + 1)).expect("it is long enough")
        }
    }
    let stream = fx.stream()?;
    let source = Shifty(stream.upload(&[7; 9])?, 1.into());
    assert_eq!(pollster::block_on(stream.download_async(&source))?, [7]);
    Ok(())
}
