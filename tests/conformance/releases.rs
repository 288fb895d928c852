//! What was dropped goes once its work has finished, however the program learns of that.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use polygpu::interop::{self, Resource};
use polygpu::{Backend, Capabilities, Stream};

use crate::harness::*;
use crate::host_buffers::Wiped;

tests![
    every_kind_of_wait_drops_the_owners_of_finished_work,
    every_kind_of_wait_gives_dropped_memory_back,
    finished_cpu_work_is_dropped_with_no_further_call,
    a_resources_destructor_may_call_anything,
];

/// The ways to wait that go through one buffer or word.
const INDIRECT_WAITS: [Wait; 3] = [
    |stream| {
        let mut pinned = stream.context().alloc_pinned::<u8>(1)?;
        stream.copy(&stream.zeros(1)?, &mut pinned)?;
        pinned.read().map(drop)
    },
    |stream| {
        let mut pinned = stream.context().alloc_pinned::<u8>(1)?;
        stream.copy(&stream.zeros(1)?, &mut pinned)?;
        while pinned.try_write()?.is_none() {
            std::thread::yield_now();
        }
        Ok(())
    },
    |stream| {
        let flag = stream.context().signals::<u32>(1)?;
        stream.signal(&[flag.write(0, 1)])?;
        while flag.load(0)? == 0 {
            std::thread::yield_now();
        }
        // The write may be seen a moment before its stream is seen to be idle.
        std::thread::sleep(std::time::Duration::from_millis(50));
        flag.load(0).map(drop)
    },
];

fn every_kind_of_wait_drops_the_owners_of_finished_work(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::SIGNALS)?;
    fx.isolated(|| {
        let (stream, kernels, owners) = (fx.stream()?, fx.basic()?.hurried(20), Arc::new(()));
        let (theirs, mut ours) = (stream.zeros::<u32>(4)?, stream.zeros::<u32>(4)?);
        for (index, wait) in WAITS.iter().chain(&INDIRECT_WAITS).enumerate() {
            kernels.delay(&stream)?;
            for _ in 0..100 {
                // SAFETY: `theirs` outlives the wait, and is only read.
                let tensor = unsafe {
                    interop::borrow_memory(&stream, theirs.device_ptr(), 4, owners.clone())?
                };
                stream.copy(&tensor, &mut ours)?;
            }
            wait(&stream)?;
            assert_eq!(Arc::strong_count(&owners), 1, "with wait {index}");
        }
        Ok(())
    })
}

fn every_kind_of_wait_gives_dropped_memory_back(fx: &Fixture) -> Outcome {
    require_cache()?;
    fx.require(Capabilities::HOST_REGISTRATION)?;
    fx.isolated(|| {
        let (context, stream, owners) = (&fx.context, fx.stream()?, Arc::new(()));
        let pair = |_| -> Outcome<_> {
            let registered = context.register(Wiped(vec![0; 4096], owners.clone()))?;
            Ok((registered, context.alloc_uncached(4096)?))
        };
        for (index, wait) in WAITS.iter().enumerate() {
            for (source, mut target) in (0..10).map(pair).collect::<Outcome<Vec<_>>>()? {
                stream.copy(&source, &mut target)?;
            }
            wait(&stream)?;
            let held = (context.memory_cache_stats()?.releasing_bytes, Arc::strong_count(&owners));
            assert_eq!(held, (0, 1), "with wait {index}");
        }
        Ok(())
    })
}

fn finished_cpu_work_is_dropped_with_no_further_call(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host runs closures")?;
    let (stream, owners) = (host_context(&polygpu::HostOptions::new())?.stream()?, Arc::new(()));
    let (leave, may_leave) = mpsc::channel::<()>();
    let (may_leave, owner) = (std::sync::Mutex::new(may_leave), owners.clone());
    interop::enqueue_on_cpu(&stream, &[], move || {
        _ = (&owner, may_leave.lock().map(|it| it.recv()))
    })?;
    assert_eq!(Arc::strong_count(&owners), 2);
    drop(leave);
    eventually("the closure is dropped", || Arc::strong_count(&owners) == 1);
    Ok(())
}

fn a_resources_destructor_may_call_anything(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, calls) = (fx.stream()?, Arc::new(AtomicUsize::new(0)));
        let occasions: [Wait; 3] =
            [Stream::synchronize, |it| it.context().trim(), |it| it.context().try_trim().map(drop)];
        for (index, occasion) in occasions.into_iter().enumerate() {
            let (own, calls_seen) = (stream.clone(), calls.clone());
            let destroy = move || {
                let context = own.context();
                let used = context.stream().and_then(|new| new.download(&own.upload(&[1])?));
                if used.and(context.trim()).and(context.synchronize()).is_ok() {
                    calls_seen.fetch_add(1, SeqCst);
                }
            };
            drop(Resource::new(&fx.context, destroy)?);
            occasion(&stream)?;
            assert_eq!(calls.load(SeqCst), index + 1);
        }
        Ok(())
    })
}
