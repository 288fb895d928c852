//! Virtual memory on the releases of HIP that mishandle it.

use anyhow::Result;
use polygpu::vmm::Location;
use polygpu::{Capabilities, Context, GrowOptions, Stream};
use polygpu_standin::scenario::{each, fork, set_variable};
use polygpu_standin::{DRIVERS, Spec, scenarios};

use crate::jobs::*;

scenarios![
    one_growable_buffer_after_another_works,
    ranges_of_many_sizes_take_few_reservations,
    a_spare_range_that_is_too_large_serves_when_addresses_run_out,
    sleep_frees_its_range_only_on_a_release_known_to_survive_that,
    shrinking_returns_the_memory,
    a_process_may_exit_with_mappings_left,
    a_fill_may_span_mappings,
    host_located_memory_is_claimed_only_where_it_takes_none_of_the_devices,
];

fn grow_and_use(stream: &Stream, pages: usize) -> Result<()> {
    let mut grown = stream.context().alloc_growable::<u8>(pages * PAGE, &GrowOptions::new())?;
    grown.resize(LEN)?;
    stream.fill(&mut grown, 7)?;
    assert_eq!(stream.download(&grown)?, [7; LEN]);
    drop(grown);
    Ok(stream.context().trim()?)
}

fn one_growable_buffer_after_another_works() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        [4, 4, 1, 9].into_iter().try_for_each(|pages| grow_and_use(stream, pages))
    })
}

fn ranges_of_many_sizes_take_few_reservations() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 4)], |driver, stream| {
        for pages in (1..=1024).chain(1..=1024) {
            assert_eq!(stream.context().reserve(pages * PAGE)?.bytes(), pages * PAGE);
            stream.context().trim()?;
        }
        // Each up to 8 pages, and then four for each doubling.
        assert_eq!(count(&driver.calls(), "AddressReserve"), 8 + 4 * 7);
        Ok(())
    })
}

fn a_spare_range_that_is_too_large_serves_when_addresses_run_out() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 4)], |driver, stream| {
        grow_and_use(stream, 100)?;
        driver.fail_every(&["hipMemAddressReserve"], 2);
        [3, 100].into_iter().try_for_each(|pages| grow_and_use(stream, pages))
    })
}

fn sleep_frees_its_range_only_on_a_release_known_to_survive_that() -> Result<()> {
    let later = Spec { patch: 4, ..Spec::hip(7, 2) };
    for (spec, name, frees) in [
        (Spec::hip(7, 2), "libamdhip64.so.7.2.70200", 0),
        (later, "libamdhip64.so.7.2.53211", 0),
        (later, "libamdhip64.so.7.2.70204", 1),
        (Spec::hip(7, 14), "libamdhip64.so.7", 1),
    ] {
        each(&[spec], |spec| {
            let driver = spec.install_as("named", name)?;
            set_variable("POLYGPU_BACKEND", "rocm");
            set_variable("POLYGPU_HIP_LIB", driver.path());
            // Where the patch is not known, the range is kept, which the audit would call a leak.
            fork(|| {
                let context = Context::gpu()?;
                let (pool, free) = (context.sleeping_pool()?, context.free_memory()?);
                let weights = pool.upload("weights", &numbers(LEN))?;
                pool.sleep(&["weights"])?;
                assert_eq!(context.free_memory()?, free);
                assert_eq!(count(&driver.calls(), "AddressFree"), frees, "{name}");
                pool.wake_all()?;
                assert_eq!(context.stream()?.download(&weights)?, numbers(LEN));
                Ok(())
            })
        })?;
    }
    Ok(())
}

fn shrinking_returns_the_memory() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, free) = (stream.context(), stream.context().free_memory()?);
        let mut grown = context.alloc_growable::<u8>(4 * PAGE, &GrowOptions::new())?;
        for pages in [4, 1, 3, 0] {
            grown.resize(pages * PAGE)?;
            context.trim()?;
            assert_eq!(context.free_memory()?, free - pages * PAGE);
        }
        Ok(())
    })
}

fn a_process_may_exit_with_mappings_left() -> Result<()> {
    each(&hip_releases(), |spec| {
        spec.force()?;
        fork(|| {
            let mut grown = Context::gpu()?.alloc_growable::<u8>(PAGE, &GrowOptions::new())?;
            grown.resize(1)?;
            let stream = Context::gpu()?.stream()?;
            stream.fill(&mut grown, 1)?;
            std::mem::forget((grown, stream));
            Ok(())
        })
    })
}

fn a_fill_may_span_mappings() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, len) = (stream.context(), 3 * PAGE / 4);
        let mut grown = context.alloc_growable::<u32>(len, &GrowOptions::new())?;
        grown.resize(len)?;
        stream.fill(&mut grown, 0)?;
        let inner = PAGE / 4 - 3..PAGE / 2 + 5;
        let (graph, ()) = context
            .capture(|capture| capture.fill(&mut grown.slice_mut(inner.clone())?, 0x0102_0304))?;
        // SAFETY: it has no launch, and the buffer keeps its size.
        unsafe { stream.replay(&graph.instantiate()?) }?;
        let mut expected = vec![0; len];
        expected[inner].fill(0x0102_0304);
        assert!(stream.download(&grown)? == expected);
        Ok(())
    })
}

fn host_located_memory_is_claimed_only_where_it_takes_none_of_the_devices() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, free) = (stream.context(), stream.context().free_memory()?);
        let memory = context.alloc_physical(PAGE, Location::Host, None);
        let claims = context.device().capabilities().contains(Capabilities::HOST_PHYSICAL_MEMORY);
        assert_eq!((memory.is_ok(), context.free_memory()?), (claims, free));
        Ok(())
    })
}
