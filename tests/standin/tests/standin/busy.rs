//! What the driver is asked, and not asked, while a stream is busy or memory is short.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::mpsc;
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use polygpu::{Context, WaitMode};
use polygpu_standin::scenario::each;
use polygpu_standin::scenarios;

use crate::jobs::*;

scenarios![
    streams_that_take_turns_cost_one_event_and_one_wait_a_turn,
    a_kernel_that_is_looked_up_again_costs_no_call,
    cuda_makes_streams_and_loads_kernels_only_while_it_is_idle,
    nothing_is_freed_while_a_stream_is_busy,
    no_work_gets_in_between_the_check_for_idleness_and_a_free,
    a_large_upload_is_waited_for_whatever_was_seen_while_it_began,
    a_launch_that_runs_out_of_memory_gets_the_idle_memory,
    a_host_backlog_holds_up_only_what_adds_to_it_and_only_once,
    registered_vectors_do_not_pile_up_beside_a_busy_stream,
    a_pools_dropped_ranges_serve_again_and_go_back_in_a_sleep,
    a_sleeping_wait_never_blocks_in_the_driver,
    futures_that_wait_for_one_stream_share_their_queries,
];

fn nothing_is_freed_while_a_stream_is_busy() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        let (context, busy) = (stream.context(), stream.context().stream()?);
        let frees = |calls: &[String]| ["Free", "Unregister", "Unload"].map(|it| count(calls, it));
        let dropped = (context.alloc_uncached::<u8>(9)?, context.register(vec![0u8; 9])?);
        let (outcome, calls) = while_held(&busy, || {
            Ok(driver.calls_during(|| {
                drop((dropped, context.compile(SOURCE)?));
                stream.download(&stream.zeros::<u8>(1 << 19)?)?;
                stream.synchronize().and(context.try_trim())
            }))
        })?;
        assert_eq!((outcome?, frees(&calls)), (false, [0; 3]), "{calls:?}");
        let (outcome, calls) = driver.calls_during(|| context.synchronize());
        assert_eq!((outcome?, frees(&calls)), ((), [1; 3]), "{calls:?}");
        Ok(())
    })
}

fn no_work_gets_in_between_the_check_for_idleness_and_a_free() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        let (other, mut buffer) = (stream.context().stream()?, stream.alloc::<u8>(1)?);
        drop(stream.context().alloc_uncached::<u8>(9)?);
        let (threads, thread) = mpsc::channel();
        driver.before_next("Free", move || {
            let filling = std::thread::spawn(move || other.fill(&mut buffer, 1));
            std::thread::sleep(Duration::from_millis(100));
            threads.send((filling.is_finished(), filling)).unwrap();
        });
        stream.synchronize()?;
        let (got_in, filling) = thread.try_recv()?;
        assert!(!got_in, "the free would have waited for that work");
        Ok(filling.join().unwrap()?)
    })
}

fn a_large_upload_is_waited_for_whatever_was_seen_while_it_began() -> Result<()> {
    each_with_stream(&VENDORS[..1], |driver, stream| {
        let (values, reader, seen) = (numbers(1 << 15), stream.context().stream()?, stream.clone());
        let mut buffer = stream.zeros(values.len())?;
        // From then on, all that the stream had before the upload is known to have finished.
        driver.before_next("HtoD", move || seen.synchronize().unwrap());
        stream.upload_into(&values, &mut buffer)?;
        assert!(reader.download(&buffer)? == values);
        Ok(())
    })
}

fn a_launch_that_runs_out_of_memory_gets_the_idle_memory() -> Result<()> {
    each(&VENDORS, |spec| {
        let driver = spec.force()?.driver;
        let context = Context::gpu()?;
        let mut job = Saxpy::new(&context)?;
        drop(job.stream.alloc::<u8>(4 << 20)?);
        job.stream.synchronize()?;
        assert_ne!(context.memory_cache_stats()?.idle_bytes, 0);
        driver.fail_call(driver.calls().len() + 1, 2);
        job.launch()?;
        assert_eq!(context.memory_cache_stats()?.idle_bytes, 0);
        job.expect(5.0)
    })
}

/// Others may see its memory, for all that polygpu knows, so no copy can take its place.
struct Shared(Vec<u8>);

impl AsMut<[u8]> for Shared {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

fn a_host_backlog_holds_up_only_what_adds_to_it_and_only_once() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        let (context, busy) = (stream.context(), stream.context().stream()?);
        // With no limit to the wait, a call that would wait unpins at once, and that shows.
        let unpins = |call: &dyn Fn() -> Result<()>| -> Result<usize> {
            context.set_out_of_memory_wait(Duration::MAX);
            let (outcome, calls) = driver.calls_during(call);
            outcome.map(|()| count(&calls, "Unregister"))
        };
        let register = |bytes| Ok(context.register(Shared(vec![0u8; bytes])).map(drop)?);
        while_held(&busy, || {
            register((1 << 30) + 1)?;
            let small = || {
                context.alloc_pinned::<u8>(2 << 20)?;
                Ok(stream.download(&stream.zeros::<u8>(4)?).map(drop)?)
            };
            assert_eq!(unpins(&small)?, 0);
            context.set_out_of_memory_wait(Duration::from_millis(1));
            register(9)?;
            assert_eq!(unpins(&|| register(9))?, 0);
            Ok(())
        })
    })
}

fn registered_vectors_do_not_pile_up_beside_a_busy_stream() -> Result<()> {
    const BYTES: usize = 8 << 20;
    each_with_stream(&VENDORS, |_, stream| {
        let (context, busy) = (stream.context(), stream.context().stream()?);
        let mut device = stream.alloc::<u8>(4)?;
        while_held(&busy, || {
            drop(context.register(vec![0u8; 250 << 20])?);
            for round in 0..20 {
                let source = context.register(vec![round; BYTES])?;
                stream.copy(&source.slice(BYTES - 4..)?, &mut device)?;
                assert_eq!(stream.download(&device)?, [round; 4]);
            }
            let stats = context.pinned_cache_stats()?;
            assert!(stats.held_bytes() <= (256 << 20) + 3 * BYTES, "{stats:?}");

            // The very same vector comes back, with the results, and no wait for the device.
            let owner = vec![1u8; 8];
            let (start, (mut front, back)) =
                (owner.as_ptr(), context.register(owner)?.split_at(4)?);
            stream.copy(&device, &mut front)?;
            let back = back.into_owner::<Vec<u8>>().expect_err("a part is left").into_inner();
            drop(front);
            let back = back.into_owner::<Box<[u8]>>().expect_err("it is a vector").into_inner();
            let owner: Vec<u8> = back.into_owner()?;
            assert_eq!((owner.as_ptr(), &owner[..]), (start, &[19, 19, 19, 19, 1, 1, 1, 1][..]));
            Ok(())
        })
    })
}

fn a_pools_dropped_ranges_serve_again_and_go_back_in_a_sleep() -> Result<()> {
    each_with_stream(&VENDORS, |_, stream| {
        let (context, busy) = (stream.context(), stream.context().stream()?);
        let pool = context.sleeping_pool()?;
        context.set_out_of_memory_wait(Duration::from_millis(1));
        while_held(&busy, || {
            for tag in ["a", "b"].repeat(10) {
                stream.fill(&mut pool.alloc::<u8>(tag, PAGE)?, 1)?;
                stream.synchronize()?;
                assert!(context.memory_cache_stats()?.releasing_bytes <= PAGE);
            }
            pool.sleep(&[])?;
            assert_eq!(context.memory_cache_stats()?.releasing_bytes, 0);
            Ok(())
        })
    })
}

fn a_sleeping_wait_never_blocks_in_the_driver() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        stream.context().set_wait_mode(WaitMode::Sleep);
        let (outcome, calls) = driver.calls_during(|| -> Result<_> {
            let mut pinned = stream.context().alloc_pinned::<u32>(LEN)?;
            stream.fill(&mut pinned, 1)?;
            assert_eq!(pinned.read()?[0], 1);
            assert_eq!(stream.download(&stream.upload(&[2u8])?)?, [2]);
            stream.fill(&mut pinned, 3)?;
            stream.record()?.synchronize()?;
            stream.fill(&mut pinned, 4)?;
            Ok(stream.synchronize().and(stream.context().synchronize())?)
        });
        assert_eq!((outcome?, count(&calls, "Synchronize")), ((), 0), "{calls:?}");
        Ok(())
    })
}

fn futures_that_wait_for_one_stream_share_their_queries() -> Result<()> {
    const FUTURES: usize = 2000;
    each_with_stream(&VENDORS, |driver, stream| {
        while_held(stream, || {
            let event = stream.record()?;
            std::thread::sleep(Duration::from_millis(1));
            let mut futures: Vec<_> = (0..FUTURES).map(|_| (&event).into_future()).collect();
            let mut task = std::task::Context::from_waker(Waker::noop());
            assert!(futures.iter_mut().all(|future| Pin::new(future).poll(&mut task).is_pending()));
            // The watcher sleeps for at least 20 µs after each round.
            let start = std::time::Instant::now();
            let ((), calls) = driver.calls_during(|| std::thread::sleep(Duration::from_millis(5)));
            let most_rounds = start.elapsed().as_micros() as usize / 20 + 2;
            assert!(count(&calls, "EventQuery") <= most_rounds, "{} calls", calls.len());
            Ok(())
        })
    })
}

fn streams_that_take_turns_cost_one_event_and_one_wait_a_turn() -> Result<()> {
    const TURNS: usize = 640;
    each_with_stream(&VENDORS, |driver, stream| {
        let other = stream.context().stream()?;
        let (mut a, mut b) = (stream.upload(&[7u8])?, stream.zeros::<u8>(1)?);
        let (outcome, calls) = driver.calls_during(|| {
            (0..TURNS / 2).try_for_each(|_| stream.copy(&a, &mut b).and(other.copy(&b, &mut a)))
        });
        outcome?;
        let [records, waits, queries] =
            ["EventRecord", "WaitEvent", "Query"].map(|it| count(&calls, it));
        assert!(
            records <= TURNS && waits < TURNS && queries <= TURNS / 32,
            "{records}, {waits}, {queries}"
        );
        assert_eq!(stream.download(&a)?, [7]);
        Ok(())
    })
}

fn a_kernel_that_is_looked_up_again_costs_no_call() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        let module = stream.context().compile(SOURCE)?;
        module.kernel::<()>("trap")?;
        let (outcome, calls) = driver.calls_during(|| module.kernel::<()>("trap"));
        assert_eq!((outcome?.name(), calls), ("trap", vec![]));
        refused(module.kernel::<(u32,)>("trap"), polygpu::ErrorKind::SignatureMismatch, &["trap"]);
        Ok(())
    })
}

fn cuda_makes_streams_and_loads_kernels_only_while_it_is_idle() -> Result<()> {
    each_with_stream(&VENDORS[..1], |driver, stream| {
        let (context, mut streams) = (stream.context(), Vec::new());
        let (module, calls) = driver.calls_during(|| context.compile(SOURCE));
        assert_eq!(count(&calls, "GetFunction"), module?.kernel_names().len());
        for _ in 0..5 {
            while_held(stream, || {
                let (made, calls) = driver.calls_during(|| {
                    (0..60).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()
                });
                assert_eq!(count(&calls, "StreamCreate"), 0);
                streams.push(made?);
                Ok(())
            })?;
            stream.synchronize()?;
        }
        let (outcome, calls) = driver.calls_during(|| context.stream().map(drop));
        assert_eq!((outcome?, count(&calls, "StreamDestroy")), ((), 0));
        Ok(())
    })
}
