//! Calls beside work that waits for the host, and on which they do not depend.

use std::thread;
use std::time::Duration;

use polygpu::{Backend, Capabilities, DevicePtr, ErrorKind, Launch, Uploads};

use crate::harness::*;

tests![
    a_pool_serves_other_calls_while_a_discard_waits,
    a_sleep_returns_dropped_buffers_and_waits_for_no_other_tag,
    a_record_keeps_a_write_apart_from_a_later_kernel,
    a_batch_leaves_the_parts_between_its_targets_free,
    a_batch_holds_its_targets_and_no_buffer_between_them,
    a_dropped_ipc_event_waits_only_for_its_own_work,
];

fn a_pool_serves_other_calls_while_a_discard_waits(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    fx.isolated(|| {
        let (pool, stream) = (fx.context.sleeping_pool()?, fx.stream()?);
        // A discard takes these in order, so the first is refused once it waits for the second.
        let (mut first, mut busy) = (pool.alloc::<u8>("a", page)?, pool.alloc::<u32>("a", 64)?);
        let parked = Parked::new(&fx.context)?;
        parked.stream.fill(&mut busy, 1)?;
        let newer = thread::scope(|scope| -> Outcome<_> {
            let discards = [(); 2].map(|()| scope.spawn(|| pool.discard(&["a"])));
            eventually("the discard begins", || {
                first.slice_mut(..1).and_then(|mut it| stream.fill(&mut it, 1)).is_err()
            });
            let newer = [pool.alloc::<u32>("b", 1)?, pool.alloc("b", page)?];
            pool.wake_all()?;
            assert_eq!(pool.stats()?.awake, 4);
            assert!(discards.iter().all(|it| !it.is_finished()));
            parked.release()?;
            discards.into_iter().try_for_each(|it| it.join().expect("it does not panic"))?;
            Ok(newer)
        })?;
        assert_error(stream.download(&busy), ErrorKind::InvalidState, &["asleep"]);
        newer.iter().try_for_each(|it| stream.download(&it.slice(..1)?).map(drop))?;
        Ok(())
    })
}

fn a_sleep_returns_dropped_buffers_and_waits_for_no_other_tag(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    fx.isolated(|| {
        fx.context.set_out_of_memory_wait(Duration::MAX);
        let pool = fx.context.sleeping_pool()?;
        let (idle, mut busy) = (pool.alloc::<u8>("a", 2 * page)?, pool.alloc::<u8>("b", page)?);
        let parked = Parked::new(&fx.context)?;
        parked.stream.fill(&mut busy.slice_mut(..4)?, 1)?;
        drop((idle, busy));
        pool.discard(&["a"])?;
        assert_eq!(fx.context.memory_cache_stats()?.releasing_bytes, page);
        parked.release()
    })
}

fn a_record_keeps_a_write_apart_from_a_later_kernel(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::SIGNALS | Capabilities::VIRTUAL_MEMORY)?;
    require(sized(true, false), "a sanitizer runs one kernel at a time")?;
    fx.isolated(|| {
        let module = fx.context.compile(include_str!("../kernels/parked.cu"))?;
        let until = module.kernel::<(DevicePtr<u32>,)>("until")?;
        let (writer, reader, pool) = (fx.stream()?, fx.stream()?, fx.context.sleeping_pool()?);
        let (flag, mut written) = (fx.context.signals::<u32>(1)?, pool.alloc::<u32>("a", 2)?);
        writer.fill(&mut written, 7)?;
        drop(writer.record()?);
        // SAFETY: the kernel only reads the word.
        unsafe { writer.launch(&until, Launch::new(1, 1), (flag.device_ptr(),))? };
        let seen = reader.download(&written).and_then(|seen| pool.sleep(&["a"]).map(|()| seen));
        let was_idle = writer.is_idle();
        flag.store(0, 1)?;
        assert_eq!((seen?, was_idle?), (vec![7; 2], false));
        Ok(())
    })
}

fn a_batch_leaves_the_parts_between_its_targets_free(fx: &Fixture) -> Outcome {
    let (stream, count) = (fx.stream()?, sized(10_000, 100));
    let mut parts = fx.context.alloc_pinned::<u32>(2 * count)?.into_chunks(1)?;
    let (first, rest) = parts.split_first_mut().expect("there are many");
    let (between, rest) = rest.split_first_mut().expect("there are many");
    let (guard, mut uploads) = (between.write()?, Uploads::new());
    for part in rest.iter_mut().step_by(2).rev().chain([first]) {
        uploads.slice(&[7], part)?;
    }
    stream.upload_all(uploads)?;
    drop(guard);
    for (index, part) in parts.iter().enumerate() {
        assert_eq!(part.read()?[0], [7, 0][index % 2]);
    }
    Ok(())
}

fn a_batch_holds_its_targets_and_no_buffer_between_them(fx: &Fixture) -> Outcome {
    fx.page()?;
    fx.isolated(|| {
        let (stream, other, pool) = (fx.stream()?, fx.stream()?, fx.context.sleeping_pool()?);
        let new = || pool.alloc::<u32>("a", 64);
        let (mut low, mut between, mut high) = (new()?, new()?, new()?);
        let (mut during, mut uploads) = (None, Uploads::new());
        uploads.slice(&[1; 64], &mut low)?.slice(&[3; 64], &mut high)?.on_progress(|_, _| {
            during.get_or_insert_with(|| {
                let fill = || other.fill(&mut between, 2);
                (thread::scope(|scope| scope.spawn(fill).join()), pool.sleep(&["a"]))
            });
        });
        stream.upload_all(uploads)?;
        let (filled, slept) = during.expect("there was a report");
        filled.expect("it does not panic")?;
        assert_error(slept, ErrorKind::InvalidState, &["copying into it"]);
        for (value, buffer) in (1..).zip([low, between, high]) {
            assert_eq!(stream.download(&buffer)?, [value; 64]);
        }
        Ok(())
    })
}

fn a_dropped_ipc_event_waits_only_for_its_own_work(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host closes an event while the device is busy")?;
    fx.isolated(|| {
        let (stream, parked) = (fx.stream()?, Parked::new(&fx.context)?);
        let open = || std::fs::read_dir("/proc/self/fd").map(Iterator::count);
        let before = open()?;
        fx.context.ipc_event()?.record(&parked.stream)?;
        let with_one = open()?;
        for _ in 0..50 {
            fx.context.ipc_event()?.record(&stream)?;
            stream.synchronize()?;
        }
        assert_eq!((open()?, with_one > before), (with_one, true));
        parked.release()
    })
}
