//! The parts of virtual memory, and growable buffers.

use anyhow::Result;
use polygpu::share::SharedOptions;
use polygpu::vmm::{Location, Mapping, Protection, Reservation, Transport};
use polygpu::{AsView, AsViewMut, Context, Copy2d, ErrorKind, GrowOptions, Stream};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, fail_each_call, scenarios};
use polygpu_sys::cuda::*;
use polygpu_sys::hip::*;

use crate::jobs::*;

scenarios![
    a_range_of_three_mappings_is_freed_by_three_exact_unmaps,
    a_range_grows_by_unequal_amounts,
    a_map_that_fails_unseen_is_an_error_and_leaves_the_range_free,
    host_located_memory_needs_the_release_that_has_it,
    a_peer_gets_the_protection_that_it_is_given,
    peers_reach_the_tools_memory_whether_enabled_before_or_after_and_after_a_wake,
    a_missing_symbol_or_capability_makes_only_that_feature_unsupported,
    failing_each_call_on_the_parts_gives_an_error_and_leaks_nothing,
    failing_each_call_of_growth_loses_nothing_and_a_retry_works,
    a_rectangle_may_span_mappings,
];

/// Maps this many new pages at page `first`.
fn map(
    context: &Context,
    range: &Reservation,
    first: usize,
    pages: usize,
) -> polygpu::Result<Mapping> {
    let memory = context.alloc_physical(pages * PAGE, Location::Device, None)?;
    // SAFETY: the memory has one address, and is used through one buffer at a time.
    unsafe { range.map(first * PAGE, &memory, Protection::ReadWrite) }
}

/// Copies to and from a range around byte `middle`.
fn round_trip(stream: &Stream, range: &Reservation, middle: usize) -> Result<()> {
    let mut buffer = range.buffer::<u32>(middle - 2 * LEN, LEN)?;
    stream.upload_into(&numbers(LEN), &mut buffer)?;
    assert_eq!(stream.download(&buffer)?, numbers(LEN));
    Ok(())
}

fn a_range_of_three_mappings_is_freed_by_three_exact_unmaps() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let (context, free) = (stream.context(), stream.context().free_memory()?);
        let range = context.reserve(3 * PAGE)?;
        let mappings = [0, 1, 2].map(|page| map(context, &range, page, 1).unwrap());
        stream.fill(&mut range.buffer::<u8>(0, 3 * PAGE)?, 1)?;
        drop((range, mappings));
        context.trim()?;
        let counts = ["Unmap", "MemRelease", "AddressFree"].map(|it| count(&driver.calls(), it));
        let frees = usize::from(!driver.spec().forgets_ranges_late());
        assert_eq!((counts, context.free_memory()?), ([3, 3, frees], free));
        Ok(())
    })
}

fn a_range_grows_by_unequal_amounts() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let (context, range) = (stream.context(), stream.context().reserve(6 * PAGE)?);
        let _mappings =
            [(0, 1), (1, 3), (4, 2)].map(|(at, pages)| map(context, &range, at, pages).unwrap());
        let refusals = if driver.spec().version == (7, 2) { 2 } else { 0 };
        assert_eq!(count(&driver.calls(), "SetAccess"), 3 + refusals);
        round_trip(stream, &range, PAGE).and(round_trip(stream, &range, 4 * PAGE))?;

        let mut grown = context.alloc_growable::<u8>(6 * PAGE, &GrowOptions::new())?;
        for pages in [1, 4, 6] {
            grown.resize(pages * PAGE)?;
            stream.fill(&mut grown.slice_mut(pages * PAGE - 1..)?, pages as u8)?;
        }
        assert_eq!(stream.download(&grown.slice(4 * PAGE - 1..4 * PAGE)?)?, [4]);
        Ok(())
    })
}

fn a_map_that_fails_unseen_is_an_error_and_leaves_the_range_free() -> Result<()> {
    each_with_stream(&hip_releases(), |driver, stream| {
        let (context, range) = (stream.context(), stream.context().reserve(PAGE)?);
        driver.fail_every(&["hipMemMap"], 0);
        refused(map(context, &range, 0, 1), ErrorKind::Driver, &["hipMemSetAccess"]);
        assert!(context.mapping_at(range.address())?.is_none());
        driver.fail_every(&[], 0);
        let _mapping = map(context, &range, 0, 1)?;
        round_trip(stream, &range, PAGE / 2)
    })
}

fn host_located_memory_needs_the_release_that_has_it() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let (context, free) = (stream.context(), stream.context().free_memory()?);
        let memory = context.alloc_physical(PAGE, Location::Host, None);
        if driver.spec().version != (13, 0) {
            refused(
                memory,
                ErrorKind::Unsupported,
                &[driver.spec().by_vendor("12.2", "HIP has none")],
            );
            return Ok(());
        }
        let range = context.reserve(PAGE)?;
        // SAFETY: the memory has one address and one buffer.
        let _mapping = unsafe { range.map(0, &memory?, Protection::ReadWrite) }?;
        assert_eq!(context.free_memory()?, free);
        round_trip(stream, &range, PAGE / 2)
    })
}

fn a_peer_gets_the_protection_that_it_is_given() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        let (driver, [home, peer]) = (spec.force()?.driver, both_contexts(spec)?);
        let (range, mut job) = (home.reserve(PAGE)?, Saxpy::new(&peer)?);
        let (mapping, mut values) = (map(&home, &range, 0, 1)?, range.buffer::<f32>(0, LEN)?);
        home.stream()?.fill(&mut values, 2.0)?;
        peer.enable_peer_access(&home)?;
        // SAFETY: the stand-in reports work that exceeds it, and does not do that work.
        unsafe { mapping.set_protection(peer.device(), Protection::ReadOnly) }?;
        add_thrice(&job.stream, &job.kernel, values.as_view(), job.y.as_view_mut())?;
        job.expect(8.0)?;
        add_thrice(&job.stream, &job.kernel, job.x.as_view(), values.as_view_mut())?;
        let by_kernel = driver.violations_during(|| drop(job.stream.synchronize()));
        let by_copy = driver.violations_during(|| drop(job.stream.copy(&job.x, &mut values)));
        assert!(
            [by_kernel, by_copy].iter().all(|found| found.concat().contains("lacks that access"))
        );
        Ok(())
    })
}

fn peers_reach_the_tools_memory_whether_enabled_before_or_after_and_after_a_wake() -> Result<()> {
    let reaches = |spec: Spec, is_early: bool| {
        spec.force()?;
        let [home, peer] = both_contexts(spec)?;
        if is_early {
            peer.enable_peer_access(&home)?;
        }
        let (pool, job) = (home.sleeping_pool()?, Saxpy::new(&peer)?);
        let mut pooled = pool.alloc::<f32>("weights", LEN)?;
        let mut shared = home.alloc_shared::<f32>(LEN, &SharedOptions::new())?;
        let mut grown = home.alloc_growable::<f32>(PAGE, &GrowOptions::new())?;
        grown.resize(LEN)?;
        if !is_early {
            peer.enable_peer_access(&home)?;
        }
        grown.resize(PAGE / 4 + LEN / 2)?;
        let across = PAGE / 4 - LEN / 2..;
        for mut view in [pooled.as_view_mut(), shared.as_view_mut(), grown.slice_mut(across)?] {
            job.stream.copy(&job.y, &mut view)?;
            add_thrice(&job.stream, &job.kernel, job.x.as_view(), view.as_view_mut())?;
            assert_eq!(job.stream.download(&view)?, [5.0; LEN]);
        }
        add_thrice(&job.stream, &job.kernel, job.x.as_view(), pooled.as_view_mut())?;
        pool.sleep(&["weights"]).and_then(|()| pool.wake_all())?;
        add_thrice(&job.stream, &job.kernel, job.x.as_view(), pooled.as_view_mut())?;
        assert_eq!(job.stream.download(&pooled)?, [11.0; LEN]);
        Ok(())
    };
    let specs = DRIVERS.map(Spec::with_two_gpus);
    [true, false].into_iter().try_for_each(|is_early| each(&specs, |spec| reaches(spec, is_early)))
}

fn a_missing_symbol_or_capability_makes_only_that_feature_unsupported() -> Result<()> {
    let [cuda, hip] = VENDORS;
    let (memory, sharing, ipc, signals) = (&[0, 1, 2][..], &[2][..], &[3, 4][..], &[5][..]);
    let cases = [
        (Spec { without: &["cuMemSetAccess"], ..cuda }, memory),
        (Spec { without: &["hipMemCreate"], ..hip }, memory),
        (
            Spec { lacks: &[CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED.0], ..cuda },
            memory,
        ),
        (Spec { lacks: &[hipDeviceAttributeVirtualMemoryManagementSupported.0], ..hip }, memory),
        (Spec { without: &["cuMemImportFromShareableHandle"], ..cuda }, sharing),
        (Spec { without: &["hipMemExportToShareableHandle"], ..hip }, sharing),
        (
            Spec {
                lacks: &[CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED.0],
                ..cuda
            },
            sharing,
        ),
        (Spec { without: &["cuIpcOpenMemHandle_v2"], ..cuda }, ipc),
        (Spec { without: &["hipIpcGetMemHandle"], ..hip }, ipc),
        (Spec { lacks: &[CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED.0], ..cuda }, ipc),
        (Spec { without: &["cuStreamBatchMemOp_v2"], ..cuda }, signals),
        (Spec { without: &["hipStreamWaitValue64"], ..hip }, signals),
        (Spec { lacks: &[CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS.0], ..cuda }, signals),
        (Spec { lacks: &[hipDeviceAttributeCanUseStreamWaitValue.0], ..hip }, signals),
    ];
    cases.into_iter().try_for_each(|(spec, missing)| {
        each_with_stream(&[spec], |_, stream| {
            let context = stream.context();
            let outcomes = [
                context.alloc_growable::<u8>(1, &GrowOptions::new()).map(drop),
                context.sleeping_pool().map(drop),
                context
                    .alloc_shared::<u8>(1, &SharedOptions::new().transport(Transport::Fd))
                    .map(drop),
                context.alloc_ipc::<u8>(1).map(drop),
                context.ipc_event().map(drop),
                context.signals::<u32>(1).map(drop),
            ];
            for (index, outcome) in outcomes.into_iter().enumerate() {
                let expected = missing.contains(&index).then_some(ErrorKind::Unsupported);
                assert_eq!(outcome.err().map(|it| it.kind()), expected, "{index}: {spec:?}");
            }
            saxpy(context)
        })
    })
}

fn failing_each_call_on_the_parts_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let (stream, range) = (context.stream()?, context.reserve(3 * PAGE)?);
        let (_first, second) = (map(&context, &range, 0, 1)?, map(&context, &range, 1, 1)?);
        round_trip(&stream, &range, PAGE)?;
        let (mut mapping, mut outcome) = (Some(second), Ok(()));
        retry(&mut outcome, || {
            mapping.take().unwrap().unmap().map_err(|rejected| {
                let error = rejected.error().clone();
                mapping = Some(rejected.into_inner());
                error
            })
        });
        let _second = map(&context, &range, 1, 1)?;
        round_trip(&stream, &range, PAGE)?;
        Ok(outcome?)
    };
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}

fn failing_each_call_of_growth_loses_nothing_and_a_retry_works() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let (stream, mut outcome) = (context.stream()?, Ok(()));
        let mut grown = context.alloc_growable::<u32>(PAGE, &GrowOptions::new())?;
        retry(&mut outcome, || grown.resize(LEN));
        stream.upload_into(&numbers(LEN), &mut grown)?;
        for len in [PAGE / 4 * 3, LEN, PAGE / 2] {
            retry(&mut outcome, || {
                let before = grown.len();
                grown.resize(len).inspect_err(|_| assert_eq!(grown.len(), before))
            });
        }
        stream.fill(&mut grown.slice_mut(PAGE / 2 - 1..)?, 1)?;
        assert_eq!(stream.download(&grown.slice(..LEN)?)?, numbers(LEN));
        Ok(outcome?)
    };
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}

fn a_rectangle_may_span_mappings() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, data) = (stream.context(), stream.upload(&numbers(6))?);
        let range = context.reserve(2 * PAGE)?;
        let _mappings = [map(context, &range, 0, 1)?, map(context, &range, 1, 1)?];
        // The second row has an element in each mapping.
        let (mut spanning, mut back) = (range.buffer::<u32>(PAGE - 16, 8)?, stream.zeros(6)?);
        stream.fill(&mut spanning, 0)?;
        stream.copy_2d(&data, &mut spanning, Copy2d::new(2, 3).target_pitch(3))?;
        assert_eq!(stream.download(&spanning)?, [1, 2, 0, 3, 4, 0, 5, 6]);
        stream.copy_2d(&spanning, &mut back, Copy2d::new(2, 3).source_pitch(3))?;
        assert_eq!(stream.download(&back)?, numbers(6));
        Ok(())
    })
}
