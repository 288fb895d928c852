//! Beside a stream that is never idle, other work neither waits nor piles up memory.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};

use polygpu::{Capabilities, GrowOptions};

use crate::harness::*;

tests![
    many_new_streams_wait_for_no_kernel,
    the_first_use_of_a_loaded_kernel_waits_for_no_other,
    nothing_that_was_dropped_holds_up_a_request,
    new_memory_is_put_behind_no_other_stream,
    a_stream_reuses_its_own_busy_memory,
    a_reader_is_not_put_behind_the_writers_later_wait,
    memory_held_follows_memory_in_use,
    memory_that_passes_to_a_lagging_stream_comes_back,
    fills_and_small_uploads_of_pinned_memory_are_only_queued,
    hundreds_of_small_uploads_are_only_queued,
    many_futures_hold_up_no_other_and_are_each_woken_once,
    a_sleep_and_a_wake_wait_for_no_other_stream,
];

fn nothing_that_was_dropped_holds_up_a_request(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (context, stream) = (&fx.context, fx.stream()?);
        context.set_memory_cache_limit(4 * MIB)?;
        let (module, count) = (context.compile(BASIC)?, sized(300, 20));
        let pinned: Result<Vec<_>, _> =
            (0..count).map(|_| context.alloc_pinned::<u8>(4096)).collect();
        let uncached: Result<Vec<_>, _> =
            (0..count).map(|_| context.alloc_uncached::<u8>(MIB)).collect();
        let rest = (stream.alloc::<u8>(64 * MIB)?, context.register(vec![0u8; MIB])?);
        let graph = context.capture(|capture| capture.zeros::<u8>(4))?.0.instantiate()?;
        let parked = Parked::new(context)?;
        drop((module, pinned?, uncached?, rest, graph, context.signals::<u32>(1)?));
        for len in [1, 300, 70_000, 600_000, 3_000_000] {
            let mut host = context.alloc_pinned::<u32>(len)?;
            host.write()?[len - 1] = 7;
            let mut buffer = stream.alloc(len)?;
            stream.copy(&host, &mut buffer)?;
            assert_eq!(stream.download(&buffer)?[len - 1], 7);
            stream.synchronize()?;
        }
        assert!(!context.try_trim()?, "the module waits for the kernel");
        parked.release()?;
        context.synchronize()?;
        assert!(context.try_trim()?);
        assert_eq!(context.memory_cache_stats()?.releasing_bytes, 0);
        Ok(())
    })
}

fn new_memory_is_put_behind_no_other_stream(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (_limit, other) = (fx.cache_limit(usize::MAX)?, fx.stream()?);
        let parked = Parked::new(&fx.context)?;
        for len in [1024, MIB / 2] {
            drop((0..20).map(|_| parked.stream.zeros::<u32>(len)).collect::<Result<Vec<_>, _>>()?);
            for _ in 0..20 {
                assert_eq!(other.download(&other.zeros::<u32>(len)?.slice(..2)?)?, [0; 2]);
            }
        }
        parked.release()
    })
}

fn a_stream_reuses_its_own_busy_memory(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (_limit, parked) = (fx.cache_limit(usize::MAX)?, Parked::new(&fx.context)?);
        for len in (1..200).map(|step| step * 997 % 100_000 + 1) {
            drop([parked.stream.zeros::<u32>(len)?, parked.stream.zeros(100_000 - len)?]);
        }
        assert_eq!(fx.context.memory_cache_stats()?.held_bytes(), 2 * MIB);
        parked.release()
    })
}

fn a_reader_is_not_put_behind_the_writers_later_wait(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (kernels, writer, reader) = (fx.basic()?, fx.stream()?, fx.stream()?);
        let (source, mut written) = (writer.upload(&[5u32])?, writer.zeros(1)?);
        let parked = Parked::new(&fx.context)?;
        let mut late = parked.stream.zeros::<u32>(1)?;
        kernels.slow_copy(&writer, &source, &mut written)?;
        writer.fill(&mut late, 1)?;
        assert_eq!(reader.download(&written)?, [5]);
        parked.release()
    })
}

fn memory_held_follows_memory_in_use(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (context, stream, size) = (&fx.context, fx.stream()?, sized(16, 2) * MIB);
        context.set_pinned_cache_limit(256 * MIB)?;
        let (mut device, parked) = (context.alloc_uncached::<u8>(size)?, Parked::new(context)?);
        for request in 0..sized(100, 12) {
            stream
                .copy(&context.alloc_pinned(size - request)?, &mut device.slice_mut(request..)?)?;
            stream.fill(&mut context.alloc_uncached::<u8>(size)?.slice_mut(..1)?, 1)?;
            drop(context.signals::<u32>(1)?);
            stream.synchronize()?;
            let (pinned, device) = (context.pinned_cache_stats()?, context.memory_cache_stats()?);
            assert!(pinned.held_bytes() <= 2 * size + 2 * MIB, "{pinned:?}");
            assert!(device.held_bytes() <= 2 * size, "{device:?}");
        }
        parked.release()
    })
}

fn memory_that_passes_to_a_lagging_stream_comes_back(fx: &Fixture) -> Outcome {
    let (_limit, kernels) = (fx.cache_limit(usize::MAX)?, fx.basic()?.hurried(100));
    let (producer, consumer) = (fx.stream()?, fx.stream()?);
    let (mut sink, mut behind) = (consumer.zeros::<u32>(1)?, consumer.record()?);
    let before = fx.context.memory_cache_stats()?.held_bytes();
    for _ in 0..sized(200, 20) {
        let mut produced = producer.alloc::<u32>(MIB / 8)?;
        producer.fill(&mut produced.slice_mut(..1)?, 1)?;
        kernels.slow_copy(&consumer, &produced, &mut sink)?;
        drop(produced);
        std::mem::replace(&mut behind, consumer.record()?).synchronize()?;
    }
    assert!(fx.context.memory_cache_stats()?.held_bytes() <= before + 4 * MIB);
    Ok(())
}

fn fills_and_small_uploads_of_pinned_memory_are_only_queued(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (len, parked) = (sized(1_300_001, 9_001), Parked::new(&fx.context)?);
        let (mut wide, mut odd) = (fx.context.alloc_pinned(len)?, fx.context.alloc_pinned(5)?);
        for value in [0.0f64, 1.5] {
            parked.stream.fill(&mut wide, value)?;
            parked.stream.fill(&mut odd, [1u8, 2, value as u8])?;
        }
        parked.stream.upload_into(&[[7; 3]], &mut odd.slice_mut(4..)?)?;
        parked.release()?;
        assert!(wide.read()?.iter().all(|&value| value == 1.5));
        assert_eq!(*odd.read()?, [[1, 2, 1], [1, 2, 1], [1, 2, 1], [1, 2, 1], [7; 3]]);
        Ok(())
    })
}

fn hundreds_of_small_uploads_are_only_queued(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (count, parked) = (sized(400, 70), Parked::new(&fx.context)?);
        let mut all = parked.stream.alloc::<u8>(count << 16)?;
        for index in 0..count {
            let mut piece = all.slice_mut(index << 16..(index + 1) << 16)?;
            parked.stream.upload_into(&vec![index as u8; 1 << 16], &mut piece)?;
        }
        parked.release()?;
        let expected: Vec<_> = (0..count).map(|index| vec![index as u8; 1 << 16]).collect();
        assert_same(&parked.stream.download(&all)?, &expected.concat());
        Ok(())
    })
}

struct Count(AtomicUsize);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn many_futures_hold_up_no_other_and_are_each_woken_once(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (kernels, other, parked) = (fx.basic()?, fx.stream()?, Parked::new(&fx.context)?);
        let (event, wakes) = (parked.stream.record()?, Arc::new(Count(AtomicUsize::new(0))));
        let waker = Waker::from(wakes.clone());
        let mut futures: Vec<_> = (0..sized(10_000, 100)).map(|_| (&event).into_future()).collect();
        // Past the time in which a future asks to be polled again at once.
        std::thread::sleep(std::time::Duration::from_millis(1));
        let mut task = std::task::Context::from_waker(&waker);
        assert!(futures.iter_mut().all(|future| Pin::new(future).poll(&mut task).is_pending()));
        kernels.delay(&other)?;
        pollster::block_on(&other)?;
        assert_eq!(wakes.0.load(SeqCst), 0);
        parked.release()?;
        eventually("all are woken", || wakes.0.load(SeqCst) == futures.len());
        assert!(futures.iter_mut().all(|future| Pin::new(future).poll(&mut task).is_ready()));
        Ok(())
    })
}

fn a_sleep_and_a_wake_wait_for_no_other_stream(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::VIRTUAL_MEMORY)?;
    require(
        fx.backend != polygpu::Backend::Rocm,
        "HIP maps and unmaps through its default stream",
    )?;
    fx.isolated(|| {
        let (stream, pool, module) =
            (fx.stream()?, fx.context.sleeping_pool()?, fx.context.compile(BASIC)?);
        let (weights, parked) = (pool.upload("weights", &[3u8; 100])?, Parked::new(&fx.context)?);
        drop(module);
        pool.sleep(&["weights"])?;
        pool.wake_all()?;
        assert_eq!(stream.download(&weights)?, [3; 100]);
        // Virtual memory goes back without a wait, so none of it piles up.
        for _ in 0..20 {
            fx.context.alloc_growable::<u8>(4 * MIB, &GrowOptions::new())?.resize(4 * MIB)?;
            assert!(fx.context.memory_cache_stats()?.releasing_bytes <= 8 * MIB);
        }
        parked.release()
    })
}

fn many_new_streams_wait_for_no_kernel(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let mut streams = Vec::new();
        for _ in 0..2 {
            let parked = Parked::new(&fx.context)?;
            for _ in 0..sized(60, 2) {
                streams.push(fx.stream()?);
            }
            parked.release()?;
            parked.stream.synchronize()?;
        }
        Ok(())
    })
}

fn the_first_use_of_a_loaded_kernel_waits_for_no_other(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let module = fx.context.compile("__global__ void seven(int* to) { *to = 7; }")?;
        let stream = fx.stream()?;
        let mut value = stream.zeros(1)?;
        assert_eq!(stream.download(&value)?, [0]);
        let parked = Parked::new(&fx.context)?;
        let seven = module.kernel::<(polygpu::InOut<i32>,)>("seven")?;
        // SAFETY: the kernel writes one `int`.
        unsafe { stream.launch(&seven, polygpu::Launch::new(1, 1), (&mut value,))? };
        assert_eq!(stream.download(&value)?, [7]);
        parked.release()
    })
}
