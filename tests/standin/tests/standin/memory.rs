//! The cache, and memory that the host can reach.

use anyhow::Result;
use polygpu::{AsView, AsViewMut, Context, Copy2d, ErrorKind, MemoryKind};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    a_cache_hit_makes_no_driver_call,
    idle_blocks_are_released_before_memory_runs_out,
    nothing_empty_reaches_the_driver,
    a_copy_from_pinned_memory_does_not_wait_but_the_hosts_next_turn_does,
    a_pinned_slice_is_finished_with_when_an_upload_or_download_returns,
    kernels_and_copies_each_get_their_own_address_of_registered_memory,
    a_refused_registration_gives_the_owner_back,
    a_pointer_query_gives_the_kind_device_and_range,
    failing_each_call_of_a_host_buffer_job_gives_an_error_and_leaks_nothing,
    failing_each_call_of_a_fill_and_a_pointer_query_gives_an_error_and_leaks_nothing,
];

fn a_cache_hit_makes_no_driver_call() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let stream = Context::gpu()?.stream()?;
        // The block goes back while its fill is still queued.
        drop(stream.zeros::<u8>(1000)?);
        let reuse = |len| stream.alloc::<u8>(len).map(drop);
        let (outcome, calls) = driver.calls_during(|| (901..=1000).try_for_each(reuse));
        outcome?;
        assert!(calls.is_empty(), "{calls:?}");
        assert_eq!(stream.context().memory_cache_stats()?.hits, 100);
        Ok(())
    })
}

fn idle_blocks_are_released_before_memory_runs_out() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let context = Context::gpu()?;
        let (stream, all) = (context.stream()?, context.free_memory()?);
        drop(stream.zeros::<u8>(1 << 20)?);
        assert_eq!(context.memory_cache_stats()?.idle_bytes, 1 << 20);
        let (buffer, calls) = driver.calls_during(|| stream.alloc::<u8>(all));
        let _buffer = buffer?;
        assert_eq!(count(&calls, spec.by_vendor("cuMemFree", "hipFree")), 1, "{calls:?}");
        assert_eq!(context.memory_cache_stats()?.idle_bytes, 0);
        Ok(())
    })
}

fn nothing_empty_reaches_the_driver() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let context = Context::gpu()?;
        let stream = context.stream()?;
        let (outcome, calls) = driver.calls_during(|| -> Result<_> {
            let mut device = stream.upload::<u32>(&[])?;
            stream.copy(&stream.zeros(0)?, &mut device)?;
            stream.copy(&context.alloc_uncached(0)?, &mut device)?;
            stream.copy(&context.alloc_pinned(0)?, &mut device)?;
            stream.copy(&context.alloc_managed(0)?, &mut device)?;
            stream.copy_2d(&context.register(Vec::new())?, &mut device, Copy2d::new(0, 2))?;
            Ok(stream.download(&device)?)
        });
        assert_eq!(outcome?, []);
        assert!(calls.is_empty(), "{calls:?}");
        Ok(())
    })
}

fn a_copy_from_pinned_memory_does_not_wait_but_the_hosts_next_turn_does() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let context = Context::gpu()?;
        let (stream, mut pinned) = (context.stream()?, context.alloc_pinned::<u32>(LEN)?);
        let mut device = stream.alloc(LEN)?;
        pinned.write()?.copy_from_slice(&numbers(LEN));
        let (outcome, calls) = driver.calls_during(|| stream.copy(&pinned, &mut device));
        outcome?;
        assert_eq!(count(&calls, "Synchronize"), 0, "{calls:?}");
        pinned.write()?.fill(0);
        stream.copy(&device, &mut pinned)?;
        assert_eq!(*pinned.read()?, numbers(LEN));
        // It is dropped with a copy queued.
        Ok(stream.copy(&device, &mut pinned)?)
    })
}

fn a_pinned_slice_is_finished_with_when_an_upload_or_download_returns() -> Result<()> {
    each(&DRIVERS, |spec| {
        spec.force()?;
        let context = Context::gpu()?;
        let stream = context.stream()?;
        // On both sides of each size at which the route changes.
        for len in [256, 257, 1 << 14, (1 << 14) + 1, (1 << 16) + 1, (1 << 19) + 1] {
            let expected = numbers(len);
            for mut host in [context.alloc_pinned(len)?, context.register(vec![0; len])?] {
                let mut slice = host.write()?;
                slice.copy_from_slice(&expected);
                let device = stream.upload(&slice)?;
                slice.fill(0);
                stream.download_into(&device, &mut slice)?;
                assert!(*slice == expected, "{len} elements");
            }
        }
        Ok(())
    })
}

/// Launches on, and copies to and from, each kind of host buffer.
fn host_buffer_job(spec: Spec) -> Result<()> {
    let context = Context::gpu()?;
    let mut job = Saxpy::new(&context)?;
    let (pinned, managed) = (context.alloc_pinned(LEN)?, context.alloc_managed(LEN)?);
    let mut registered = context.register(vec![0.0f32; LEN])?;
    let host_address = registered.read()?.as_ptr() as u64;
    assert_eq!(registered.device_ptr().address() == host_address, spec.by_vendor(true, false));
    for mut host in [pinned, managed, registered] {
        job.stream.copy(&job.y, &mut host)?;
        add_thrice(&job.stream, &job.kernel, job.x.as_view(), host.as_view_mut())?;
        job.stream.fill(&mut host.slice_mut(1..2)?, 9.0)?;
        let shape = Copy2d::new(1, 2).target_pitch(2);
        job.stream.copy_2d(&job.x, &mut host.slice_mut(2..)?, shape)?;
        assert_eq!(host.read()?[..6], [5.0, 9.0, 1.0, 5.0, 1.0, 5.0]);
        let mut corner = job.stream.alloc(4)?;
        job.stream.copy_2d(&host.slice(1..)?, &mut corner, Copy2d::new(2, 2).source_pitch(3))?;
        assert_eq!(job.stream.download(&corner)?, [9.0, 1.0, 1.0, 5.0]);
    }
    registered = context.register(vec![0.0f32; LEN])?;
    job.launch()?;
    job.stream.copy(&job.y, &mut registered)?;
    assert_eq!(registered.into_owner::<Vec<f32>>()?, [5.0; LEN]);
    Ok(())
}

fn kernels_and_copies_each_get_their_own_address_of_registered_memory() -> Result<()> {
    each(&DRIVERS, |spec| spec.force().and_then(|_| host_buffer_job(spec)))
}

fn a_refused_registration_gives_the_owner_back() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        driver.fail_every(&["cuMemHostGetDevicePointer_v2", "hipHostGetDevicePointer"], 801);
        let context = Context::gpu()?;
        let rejected = context.register(numbers(LEN)).map(drop).unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::Unsupported);
        assert!(!driver.live_objects().contains(&"allocation"));
        assert_eq!(rejected.into_inner(), numbers(LEN));
        Ok(())
    })
}

fn a_pointer_query_gives_the_kind_device_and_range() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        spec.force()?;
        let [asker, owner] = both_contexts(spec)?;
        let (device, managed) = (owner.alloc_uncached::<u8>(99)?, owner.alloc_managed::<u8>(99)?);
        owner.set_pinned_cache_limit(0)?;
        let (pinned, registered) = (owner.alloc_pinned::<u8>(99)?, owner.register(vec![0u8; 99])?);
        for (pointer, kind) in [
            (device.device_ptr(), MemoryKind::Device),
            (managed.device_ptr(), MemoryKind::Managed),
            (pinned.device_ptr(), MemoryKind::Pinned),
            (registered.device_ptr(), MemoryKind::Pinned),
        ] {
            let start = pointer.address();
            let info = asker.pointer_info(start + 98)?.expect("the driver knows it");
            let hidden = if pointer == registered.device_ptr() { spec.by_vendor(0, 98) } else { 0 };
            assert_eq!((info.kind, info.device, info.range), (kind, 1, start + hidden..start + 99));
        }
        assert!(asker.pointer_info(SOURCE.as_ptr() as u64)?.is_none());
        assert!(asker.pointer_info(0)?.is_none());
        Ok(())
    })
}

fn failing_each_call_of_a_host_buffer_job_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&DRIVERS, |spec| fail_each_call(spec, PINNED_ALLOCATION, || host_buffer_job(spec)))
}

fn failing_each_call_of_a_fill_and_a_pointer_query_gives_an_error_and_leaks_nothing() -> Result<()>
{
    let job = || {
        let context = Context::gpu()?;
        let (stream, mut buffer) = (context.stream()?, context.alloc_uncached::<u16>(3)?);
        stream.fill(&mut buffer, 0x0102)?;
        assert_eq!(stream.download(&buffer)?, [0x0102; 3]);
        let start = buffer.device_ptr().address();
        let info = context.pointer_info(start + 1)?.expect("the driver knows it");
        assert_eq!(info.range, start..start + 6);
        Ok(())
    };
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}
