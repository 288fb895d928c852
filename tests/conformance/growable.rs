//! The buffer that grows without moving.

use polygpu::{Backend, ErrorKind, GrowOptions, HostOptions};

use crate::harness::*;

tests![
    unequal_growth_keeps_the_address_and_the_data,
    it_works_in_kernels_and_copies_while_it_grows,
    shrinking_waits_for_work_and_returns_memory,
    memory_is_mapped_ahead,
    resizing_may_race_the_mapping_ahead,
    dropped_in_flight_it_is_still_read,
    a_bad_size_changes_nothing,
    growth_that_runs_out_of_memory_changes_nothing,
];

const LEN: usize = 64;

fn unequal_growth_keeps_the_address_and_the_data(fx: &Fixture) -> Outcome {
    let (page, stream) = (fx.page()?, fx.stream()?);
    let max_len = fx.device().total_memory() / 2;
    let mut buffer = fx.context.alloc_growable::<u32>(max_len, &GrowOptions::new())?;
    assert_eq!((buffer.len(), buffer.max_len(), buffer.mapped_bytes()), (0, max_len, 0));
    let (address, data) = (buffer.device_ptr(), pattern(110, 2 * page));
    for len in [1, page / 4, page / 4 + 1, page + 7, page + 8, 5 * page / 4 + 1, 2 * page] {
        let old = buffer.len();
        buffer.resize(len)?;
        assert_eq!(buffer.device_ptr(), address);
        assert_eq!(buffer.mapped_bytes(), (4 * len).next_multiple_of(page));
        stream.upload_into(&data[old..len], &mut buffer.slice_mut(old..)?)?;
        assert_same(&stream.download(&buffer)?, &data[..len]);
    }
    Ok(())
}

fn it_works_in_kernels_and_copies_while_it_grows(fx: &Fixture) -> Outcome {
    let (page, kernels, first, second) = (fx.page()?, fx.basic()?, fx.stream()?, fx.stream()?);
    let mut buffer = fx.context.alloc_growable(page, &GrowOptions::new())?;
    let (len, mut copy) = (page / 4 + LEN, second.zeros(page / 4 + LEN)?);
    buffer.resize(LEN)?;
    kernels.slow_copy(&first, &first.upload(&[7; LEN])?, &mut buffer)?;
    buffer.resize(len)?;
    second.fill(&mut buffer.slice_mut(LEN..)?, 7)?;
    kernels.increment(&second, &mut buffer)?;
    first.copy(&buffer, &mut copy)?;
    assert_same(&second.download(&copy)?, &vec![8; len]);
    Ok(())
}

fn shrinking_waits_for_work_and_returns_memory(fx: &Fixture) -> Outcome {
    let (chunk, kernels, stream) = (fx.page()?.max(16 * MIB), fx.basic()?, fx.stream()?);
    let mut buffer =
        fx.context.alloc_growable(2 * chunk, &GrowOptions::new().chunk_bytes(chunk))?;
    let (data, mut to, tail) = (words(111, LEN), stream.zeros(LEN)?, 2 * chunk - LEN);
    kernels.check(&stream)?;
    buffer.resize(2 * chunk)?;
    stream.upload_into(&data, &mut buffer.slice_mut(..LEN)?)?;
    stream.upload_into(&data, &mut buffer.slice_mut(tail..)?)?;
    let free = fx.settled_memory()?;
    kernels.slow_copy(&stream, &buffer.slice(tail..)?, &mut to)?;
    buffer.resize(LEN)?;
    assert_eq!(buffer.mapped_bytes(), chunk);
    fx.assert_free(free + 7 * chunk);
    assert_same(&stream.download(&to)?, &data);
    buffer.resize(chunk)?;
    assert_same(&stream.download(&buffer.slice(..LEN)?)?, &data);
    buffer.resize(0)?;
    assert_eq!(buffer.mapped_bytes(), 0);
    Ok(())
}

fn memory_is_mapped_ahead(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    let options = GrowOptions::new().ahead_bytes(4 * page);
    let mut buffer = fx.context.alloc_growable::<u8>(10 * page, &options)?;
    // The lead stops at the end of the reservation, and outlasts a shrink.
    for (pages, mapped) in [(0, 4), (3, 7), (9, 10), (1, 5)] {
        buffer.resize(pages * page)?;
        eventually("the lead is mapped", || buffer.mapped_bytes() == mapped * page);
    }
    Ok(())
}

fn resizing_may_race_the_mapping_ahead(fx: &Fixture) -> Outcome {
    let (page, stream) = (fx.page()?, fx.stream()?);
    let options = GrowOptions::new().ahead_bytes(3 * page);
    let mut buffer = fx.context.alloc_growable::<u32>(4 * page, &options)?;
    for len in random(112, sized(100, 10), |generator| generator.usize(1..=4 * page)) {
        buffer.resize(len)?;
        stream.fill(&mut buffer.slice_mut(len - 1..)?, len as u32)?;
        assert_eq!(stream.download(&buffer.slice(len - 1..)?)?, [len as u32]);
    }
    Ok(())
}

fn dropped_in_flight_it_is_still_read(fx: &Fixture) -> Outcome {
    let (page, kernels, stream) = (fx.page()?, fx.basic()?, fx.stream()?);
    let options = GrowOptions::new().ahead_bytes(8 * page);
    let (mut buffer, mut to) = (fx.context.alloc_growable(4 * page, &options)?, stream.zeros(LEN)?);
    buffer.resize(LEN)?;
    stream.fill(&mut buffer, 9)?;
    kernels.slow_copy(&stream, &buffer, &mut to)?;
    let address = buffer.device_ptr().address();
    drop(buffer);
    fx.context.trim()?;
    assert_same(&stream.download(&to)?, &[9; LEN]);
    eventually("it is unmapped", || matches!(fx.context.mapping_at(address), Ok(None)));
    Ok(())
}

fn a_bad_size_changes_nothing(fx: &Fixture) -> Outcome {
    let (page, context, stream) = (fx.page()?, &fx.context, fx.stream()?);
    for (max_len, chunk) in [(1, 0), (1, page + 1), (usize::MAX, page)] {
        let buffer = context.alloc_growable::<u32>(max_len, &GrowOptions::new().chunk_bytes(chunk));
        assert_error(buffer, ErrorKind::InvalidArgument, &["size"]);
    }
    let max_len = fx.device().total_memory() / 2;
    let mut buffer = context.alloc_growable::<u32>(max_len, &GrowOptions::new())?;
    buffer.resize(LEN)?;
    stream.fill(&mut buffer, 3)?;
    for len in [max_len + 1, usize::MAX] {
        assert_error(buffer.resize(len), ErrorKind::InvalidArgument, &[&max_len.to_string()]);
    }
    assert_error(buffer.resize(max_len), ErrorKind::OutOfMemory, &[]);
    assert_eq!(buffer.mapped_bytes(), page);
    assert_same(&stream.download(&buffer)?, &[3; LEN]);
    Ok(())
}

fn growth_that_runs_out_of_memory_changes_nothing(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    let context = host_context(&HostOptions::new().memory_bytes(16 * MIB))?;
    let (stream, rival) = (context.stream()?, context.alloc_uncached::<u8>(8 * MIB)?);
    let mut buffer = context.alloc_growable::<u8>(16 * MIB, &GrowOptions::new())?;
    buffer.resize(LEN)?;
    stream.fill(&mut buffer, 3)?;
    assert_error(buffer.resize(12 * MIB), ErrorKind::OutOfMemory, &[]);
    assert_eq!((buffer.len(), buffer.mapped_bytes()), (LEN, 2 * MIB));
    assert_eq!(context.free_memory()?, 6 * MIB);
    drop(rival);
    buffer.resize(12 * MIB)?;
    assert_same(&stream.download(&buffer.slice(..LEN)?)?, &[3; LEN]);
    Ok(())
}
