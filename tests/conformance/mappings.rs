//! The parts of virtual memory: reservations, physical memory and mappings.

use std::any::Any;
use std::sync::Barrier;
use std::thread;

use polygpu::vmm::{Location, Mapping, PhysicalMemory, Protection, Reservation, Transport};
use polygpu::{Capabilities, Context, ErrorKind, HostOptions};

use crate::harness::*;

tests![
    only_physical_memory_takes_device_memory,
    a_buffer_spans_three_mappings,
    host_memory_maps_like_device_memory,
    one_page_shows_at_many_addresses,
    a_protection_can_change,
    a_peer_can_be_added_later,
    the_tools_memory_opens_to_peers,
    an_address_tells_its_mapping,
    exported_memory_is_the_same_memory,
    the_parts_drop_in_every_order_with_work_in_flight,
    unmapping_waits_for_work_and_refuses_a_live_buffer,
    unmapping_never_leaves_a_racing_buffer_without_memory,
    a_dropped_mappings_addresses_can_be_mapped_again,
    a_bad_size_is_refused,
    a_bad_mapping_changes_nothing,
];

const LEN: usize = 64;

fn physical(context: &Context, bytes: usize) -> polygpu::Result<PhysicalMemory> {
    context.alloc_physical(bytes, Location::Device, None)
}

fn map(range: &Reservation, offset: usize, memory: &PhysicalMemory) -> polygpu::Result<Mapping> {
    // SAFETY: it is writable, and the tests use all addresses of a page on one stream.
    unsafe { range.map(offset, memory, Protection::ReadWrite) }
}

fn only_physical_memory_takes_device_memory(fx: &Fixture) -> Outcome {
    let (page, free) = (fx.page()?, fx.settled_memory()?);
    assert!(page.is_power_of_two());
    let bytes = 2 * fx.device().total_memory().next_multiple_of(page);
    let range = fx.context.reserve(bytes)?;
    assert_eq!((range.bytes(), range.address() % page as u64), (bytes, 0));
    fx.assert_free(free);
    let memory = physical(&fx.context, 64 * MIB)?;
    assert_eq!(
        (memory.bytes(), memory.location(), memory.transport()),
        (64 * MIB, Location::Device, None)
    );
    let mapping = map(&range, bytes - 64 * MIB, &memory)?;
    drop(memory);
    fx.assert_free(free - 64 * MIB);
    mapping.unmap()?;
    drop(range);
    fx.assert_free(free);
    Ok(())
}

fn check_three_mappings(fx: &Fixture, location: Location) -> Outcome {
    let page = fx.page()?.max(fx.context.granularity(location)?);
    let (kernels, stream, range) = (fx.basic()?, fx.stream()?, fx.context.reserve(4 * page)?);
    let mut mappings = Vec::new();
    for (offset, bytes) in [(3 * page, page), (0, page), (page, 2 * page)] {
        let memory = fx.context.alloc_physical(bytes, location, None)?;
        assert_eq!(memory.location(), location);
        mappings.push(map(&range, offset, &memory)?);
    }
    let (data, mut all) = (pattern(100, page), range.buffer::<u32>(0, page)?);
    stream.upload_into(&data, &mut all)?;
    assert_same(&stream.download(&all)?, &data);
    for seam in [page / 4, 3 * page / 4] {
        kernels.increment(&stream, &mut all.slice_mut(seam - 1..=seam)?)?;
        let expected = [data[seam - 1], data[seam]].map(|value| value.wrapping_add(1));
        assert_eq!(stream.download(&range.buffer::<u32>(4 * seam - 4, 2)?)?, expected);
    }
    drop(all);
    Ok(mappings.into_iter().try_for_each(Mapping::unmap)?)
}

fn a_buffer_spans_three_mappings(fx: &Fixture) -> Outcome {
    check_three_mappings(fx, Location::Device)
}

fn host_memory_maps_like_device_memory(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_PHYSICAL_MEMORY)?;
    check_three_mappings(fx, Location::Host)?;
    let free = fx.settled_memory()?;
    let _memory = fx.context.alloc_physical(64 * MIB, Location::Host, None)?;
    fx.assert_free(free);
    Ok(())
}

fn one_page_shows_at_many_addresses(fx: &Fixture) -> Outcome {
    let (page, kernels, stream) = (fx.page()?, fx.basic()?, fx.stream()?);
    let (range, memory) = (fx.context.reserve(5 * page)?, physical(&fx.context, page)?);
    let mut mappings =
        (0..5).map(|index| map(&range, index * page, &memory)).collect::<Result<Vec<_>, _>>()?;
    stream.fill(&mut range.buffer::<u32>(0, LEN)?, 10)?;
    for index in 0..5 {
        kernels.increment(&stream, &mut range.buffer(index * page, LEN)?)?;
    }
    mappings.remove(0).unmap()?;
    assert_same(&stream.download(&range.buffer::<u32>(2 * page, LEN)?)?, &[15; LEN]);
    Ok(())
}

fn a_protection_can_change(fx: &Fixture) -> Outcome {
    let (page, kernels, stream) = (fx.page()?, fx.basic()?, fx.stream()?);
    let range = fx.context.reserve(page)?;
    let mapping = map(&range, 0, &physical(&fx.context, page)?)?;
    let (mut values, mut sum) = (range.buffer(0, LEN)?, stream.zeros(LEN)?);
    stream.fill(&mut values, 4)?;
    let protect = |protection| -> Outcome {
        stream.synchronize()?;
        // SAFETY: nothing is queued, and what follows keeps within each protection.
        unsafe { mapping.set_protection(fx.device(), protection)? };
        assert_eq!(mapping.protection(fx.device())?, protection);
        Ok(())
    };
    protect(Protection::ReadOnly)?;
    kernels.add(&stream, &values, &values, &mut sum)?;
    assert_same(&stream.download(&sum)?, &[8; LEN]);
    protect(Protection::NoAccess)?;
    protect(Protection::ReadWrite)?;
    kernels.increment(&stream, &mut values)?;
    assert_same(&stream.download(&values)?, &[5; LEN]);
    Ok(())
}

fn two_peers(fx: &Fixture) -> Outcome<(Context, Context, Basic)> {
    let (home, peer) = two_devices(fx)?;
    require(peer.device().can_access(home.device())?, "the devices are not peers")?;
    let kernels = Basic::new(&peer.compile(BASIC)?)?.hurried(100);
    Ok((home, peer, kernels))
}

fn a_peer_can_be_added_later(fx: &Fixture) -> Outcome {
    let (page, (home, peer, kernels)) = (fx.page()?, two_peers(fx)?);
    let (here, there, range) = (home.stream()?, peer.stream()?, home.reserve(page)?);
    let memory = physical(&home, page)?;
    let (mapping, mut ours) = (map(&range, 0, &memory)?, range.buffer(0, LEN)?);
    let (data, mut theirs) = (words(101, LEN), there.zeros(LEN)?);
    here.upload_into(&data, &mut ours)?;
    here.synchronize()?;
    assert_eq!(mapping.protection(peer.device())?, Protection::NoAccess);
    // SAFETY: the peer only reads, both sides have `LEN` elements, and the download waits.
    unsafe {
        mapping.set_protection(peer.device(), Protection::ReadOnly)?;
        kernels.hidden_slow_copy(&there, ours.device_ptr(), theirs.device_ptr(), LEN)?;
    }
    assert_same(&there.download(&theirs)?, &data);
    assert_eq!(mapping.protection(peer.device())?, Protection::ReadOnly);
    assert_eq!(mapping.protection(home.device())?, Protection::ReadWrite);

    // The peer maps the same memory into a reservation of its own.
    let far_range = peer.reserve(page)?;
    let _far_mapping = map(&far_range, 0, &memory)?;
    there.copy(&far_range.buffer(0, LEN)?, &mut theirs)?;
    there.fill(&mut far_range.buffer::<u32>(0, LEN)?, 3)?;
    assert_same(&there.download(&theirs)?, &data);
    assert_same(&here.download(&ours)?, &[3; LEN]);
    Ok(())
}

fn the_tools_memory_opens_to_peers(fx: &Fixture) -> Outcome {
    let (page, (home, peer, kernels)) = (fx.page()?, two_peers(fx)?);
    let (here, there, pool) = (home.stream()?, peer.stream()?, home.sleeping_pool()?);
    let (mut pooled, mut grown) =
        (pool.alloc("a", 1)?, home.alloc_growable(page, &Default::default())?);
    grown.resize(1)?;
    peer.enable_peer_access(&home)?;
    grown.resize(page)?;
    here.fill(&mut pooled, 1)?;
    here.fill(&mut grown, 1)?;
    pool.sleep(&["a"])?;
    pool.wake_all()?;
    kernels.increment(&there, &mut pooled)?;
    kernels.increment(&there, &mut grown)?;
    assert_eq!(here.download(&pooled)?, [2]);
    assert_same(&here.download(&grown)?, &vec![2; page]);
    Ok(())
}

fn an_address_tells_its_mapping(fx: &Fixture) -> Outcome {
    let (page, context) = (fx.page()?, &fx.context);
    let (range, memory) = (context.reserve(4 * page)?, physical(context, 2 * page)?);
    let (mapping, at) =
        (map(&range, page, &memory)?, |pages| range.address() + pages * page as u64);
    assert_eq!((mapping.address(), mapping.bytes()), (at(1), 2 * page));
    for address in [at(1), at(2) + 5, at(3) - 1] {
        let info = context.mapping_at(address)?.expect("it is mapped");
        assert_eq!((info.range, info.reservation), (at(1)..at(3), at(0)..at(4)));
        assert_eq!(info.memory, memory);
    }
    for address in [0, at(0), at(1) - 1, at(3), u64::MAX] {
        assert!(context.mapping_at(address)?.is_none(), "{address:#x}");
    }
    mapping.unmap()?;
    assert!(context.mapping_at(at(1))?.is_none());
    Ok(())
}

fn exported_memory_is_the_same_memory(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::FD_SHARING)?;
    let (page, context, stream) = (fx.page()?, &fx.context, fx.stream()?);
    assert_error(physical(context, page)?.export(), ErrorKind::InvalidArgument, &["transport"]);
    let memory = context.alloc_physical(page, Location::Device, Some(Transport::Fd))?;
    let (range, exported) = (context.reserve(2 * page)?, memory.export()?);
    assert_eq!(exported.transport(), Transport::Fd);
    let (original, data) = (map(&range, 0, &memory)?, words(102, LEN));
    let _copy = map(&range, page, &context.import_physical(&exported, page, Location::Device)?)?;
    stream.upload_into(&data, &mut range.buffer(0, LEN)?)?;
    original.unmap()?;
    drop((memory, exported));
    assert_same(&stream.download(&range.buffer::<u32>(page, LEN)?)?, &data);
    Ok(())
}

fn the_parts_drop_in_every_order_with_work_in_flight(fx: &Fixture) -> Outcome {
    let (page, context) = (fx.page()?, &fx.context);
    let (kernels, stream) = (fx.basic()?.hurried(10), fx.stream()?);
    for order in 0..24 {
        let (range, memory) = (context.reserve(page)?, physical(context, page)?);
        let (mapping, mut from) = (map(&range, 0, &memory)?, range.buffer(0, LEN)?);
        let (address, data, mut to) = (range.address(), words(order, LEN), stream.zeros(LEN)?);
        stream.upload_into(&data, &mut from)?;
        kernels.slow_copy(&stream, &from, &mut to)?;
        let mut parts: Vec<Box<dyn Any>> =
            vec![Box::new(range), Box::new(memory), Box::new(mapping), Box::new(from)];
        let mut digits = order as usize;
        for left in (1..=4).rev() {
            parts.remove(digits % left);
            digits /= left;
        }
        context.trim()?;
        assert_same(&stream.download(&to)?, &data);
        assert!(context.mapping_at(address)?.is_none(), "order {order}");
    }
    Ok(())
}

fn unmapping_waits_for_work_and_refuses_a_live_buffer(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (page, kernels, stream) = (fx.page()?, fx.basic()?, fx.stream()?);
    let range = fx.context.reserve(page)?;
    let mapping = map(&range, 0, &physical(&fx.context, page)?)?;
    let (data, mut from, to) = (words(103, LEN), range.buffer(0, LEN)?, stream.zeros(LEN)?);
    stream.upload_into(&data, &mut from)?;
    let rejected = mapping.unmap().expect_err("a buffer is alive");
    assert_eq!(rejected.error().kind(), ErrorKind::InvalidState);
    // SAFETY: both sides have `LEN` elements, and unmapping waits for the copy.
    unsafe { kernels.hidden_slow_copy(&stream, from.device_ptr(), to.device_ptr(), LEN)? };
    drop(from);
    rejected.into_inner().unmap()?;
    assert_same(&stream.download(&to)?, &data);
    assert_error(range.buffer::<u32>(0, 1), ErrorKind::InvalidArgument, &["nothing is mapped"]);
    Ok(())
}

fn unmapping_never_leaves_a_racing_buffer_without_memory(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    let (range, memory) = (fx.context.reserve(page)?, physical(&fx.context, page)?);
    for _ in 0..sized(200, 10) {
        let (mapping, start) = (map(&range, 0, &memory)?, Barrier::new(2));
        let (unmapped, buffer) = thread::scope(|scope| {
            let rival = scope.spawn(|| (start.wait(), range.buffer::<u32>(0, 1)).1);
            start.wait();
            (mapping.unmap(), rival.join().expect("the rival panicked"))
        });
        assert_ne!(unmapped.is_ok(), buffer.is_ok(), "exactly one of the two wins");
    }
    Ok(())
}

fn a_dropped_mappings_addresses_can_be_mapped_again(fx: &Fixture) -> Outcome {
    let (page, kernels, stream) = (fx.page()?, fx.basic()?, fx.stream()?);
    let range = fx.context.reserve(page)?;
    let (old, new) = (physical(&fx.context, page)?, physical(&fx.context, page)?);
    let (mapping, ones) = (map(&range, 0, &old)?, stream.upload(&[1; LEN])?);
    kernels.slow_copy(&stream, &ones, &mut range.buffer(0, LEN)?)?;
    drop(mapping);
    let mapping = map(&range, 0, &new)?;
    stream.fill(&mut range.buffer::<u32>(0, LEN)?, 2)?;
    drop(mapping);
    let _mapping = map(&range, 0, &old)?;
    assert_same(&stream.download(&range.buffer::<u32>(0, LEN)?)?, &[1; LEN]);
    Ok(())
}

fn a_bad_size_is_refused(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    for bytes in [0, 1, page + 256, usize::MAX - page + 1] {
        assert_error(fx.context.reserve(bytes), ErrorKind::InvalidArgument, &["size"]);
        assert_error(physical(&fx.context, bytes), ErrorKind::InvalidArgument, &["size"]);
    }
    assert!(fx.context.reserve(1 << 62).is_err());
    let bytes = 2 * fx.device().total_memory().next_multiple_of(page);
    assert_error(physical(&fx.context, bytes), ErrorKind::OutOfMemory, &[&bytes.to_string()]);
    fx.check_usable()
}

fn a_bad_mapping_changes_nothing(fx: &Fixture) -> Outcome {
    let (page, context, stream) = (fx.page()?, &fx.context, fx.stream()?);
    let (range, memory) = (context.reserve(6 * page)?, physical(context, 2 * page)?);
    let mapping = map(&range, 2 * page, &physical(context, 2 * page)?)?;
    let (data, mut values) = (words(104, LEN), range.buffer(2 * page, LEN)?);
    stream.upload_into(&data, &mut values)?;
    for (offset, problem) in [
        (page / 2, "granularity"),
        (page, "overlap"),
        (2 * page, "overlap"),
        (3 * page, "overlap"),
        (5 * page, "pass the end"),
        (usize::MAX - page + 1, "pass the end"),
    ] {
        assert_error(map(&range, offset, &memory), ErrorKind::InvalidArgument, &[problem]);
    }
    for (offset, len, problem) in [
        (0, 1, "nothing is mapped"),
        (4 * page - 4, 2, "nothing is mapped"),
        (2 * page + 1, 1, "aligned"),
        (6 * page, 1, "pass the end"),
        (0, usize::MAX, "overflows"),
    ] {
        assert_error(range.buffer::<u32>(offset, len), ErrorKind::InvalidArgument, &[problem]);
    }
    let foreign = host_context(&HostOptions::new())?;
    let theirs = physical(&foreign, foreign.granularity(Location::Device)?.max(page))?;
    assert_error(map(&range, 0, &theirs), ErrorKind::WrongContext, &[]);
    assert_error(mapping.protection(foreign.device()), ErrorKind::WrongContext, &[]);
    let _neighbours = [map(&range, 0, &memory)?, map(&range, 4 * page, &memory)?];
    assert_same(&stream.download(&values)?, &data);
    Ok(())
}
