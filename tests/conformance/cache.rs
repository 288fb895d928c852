//! Dropped buffers are kept for reuse, within a cap.

use polygpu::{Backend, ErrorKind, HostOptions, Runtime};

use crate::harness::*;

tests![
    a_dropped_block_is_reused_and_counted,
    a_block_serves_only_sizes_near_its_own,
    past_the_cap_the_longest_idle_block_goes,
    trim_keeps_live_buffers_and_work_in_flight,
    idle_memory_is_released_before_running_out,
    a_limit_of_zero_turns_it_off,
    the_environment_turns_it_off,
    a_malformed_limit_is_refused_by_name,
    uncached_buffers_pass_it_by,
    a_block_in_use_on_a_slow_stream_is_reused_without_damage,
];

fn a_dropped_block_is_reused_and_counted(fx: &Fixture) -> Outcome {
    let (_limit, stream) = (fx.cache_limit(16 * MIB)?, fx.stream()?);
    let before = fx.context.memory_cache_stats()?;
    let changes = || -> Outcome<_> {
        let now = fx.context.memory_cache_stats()?;
        assert!(now.peak_used_bytes >= before.used_bytes + MIB);
        assert_eq!(now.limit_bytes, 16 * MIB);
        Ok((
            now.used_bytes - before.used_bytes,
            now.idle_bytes,
            now.hits - before.hits,
            now.misses - before.misses,
        ))
    };
    let first = stream.zeros::<u8>(MIB)?;
    let address = first.device_ptr().address();
    assert_eq!(changes()?, (MIB, 0, 0, 1));
    drop(first);
    assert_eq!(changes()?, (0, MIB, 0, 1));
    let second = stream.alloc::<u32>(MIB / 4)?;
    assert_eq!(second.device_ptr().address(), address);
    assert_eq!(changes()?, (MIB, 0, 1, 1));
    Ok(())
}

fn a_block_serves_only_sizes_near_its_own(fx: &Fixture) -> Outcome {
    let (_limit, stream) = (fx.cache_limit(16 * MIB)?, fx.stream()?);
    let address = stream.alloc::<u8>(MIB)?.device_ptr();
    for (bytes, fits) in [(MIB + 1, false), (MIB / 2, false), (MIB - 999, true)] {
        assert_eq!(stream.alloc::<u8>(bytes)?.device_ptr() == address, fits, "{bytes} bytes");
    }
    Ok(())
}

fn past_the_cap_the_longest_idle_block_goes(fx: &Fixture) -> Outcome {
    let (_limit, stream) = (fx.cache_limit(6 * MIB)?, fx.stream()?);
    let stats = || fx.context.memory_cache_stats();
    for (size, idle) in [(2, 2), (1, 3), (4, 5), (8, 5)] {
        drop(stream.alloc::<u8>(size * MIB)?);
        assert_eq!(stats()?.idle_bytes, idle * MIB, "after dropping {size} MiB");
    }
    fx.context.set_memory_cache_limit(4 * MIB)?;
    assert_eq!(stats()?.idle_bytes, 4 * MIB);
    let hits = stats()?.hits;
    let _kept = stream.alloc::<u8>(4 * MIB)?;
    assert_eq!(stats()?.hits, hits + 1);
    Ok(())
}

fn trim_keeps_live_buffers_and_work_in_flight(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(MIB)?, fx.basic()?, fx.stream()?);
    let data = words(40, 64);
    let (from, mut to) = (stream.upload(&data)?, stream.zeros(64)?);
    kernels.slow_copy(&stream, &from, &mut to)?;
    let address = from.device_ptr().address();
    drop(from);
    assert!(fx.context.pointer_info(address)?.is_some());
    fx.context.trim()?;
    assert_eq!(fx.context.memory_cache_stats()?.idle_bytes, 0);
    assert_eq!(fx.context.pointer_info(address)?, None);
    assert_same(&stream.download(&to)?, &data);
    Ok(())
}

fn idle_memory_is_released_before_running_out(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    let context = host_context(&HostOptions::new().memory_bytes(8 * MIB))?;
    context.set_memory_cache_limit(8 * MIB)?;
    let stream = context.stream()?;
    drop([stream.zeros::<u8>(3 * MIB)?, stream.zeros(3 * MIB)?]);
    assert_eq!(context.free_memory()?, 2 * MIB);
    let most = stream.zeros::<u8>(5 * MIB)?;
    assert_eq!(context.memory_cache_stats()?.idle_bytes, 0);
    assert_error(stream.alloc::<u8>(4 * MIB), ErrorKind::OutOfMemory, &[]);
    drop(most);
    // This fits only at its exact size, and leaves no room for rounding up the next.
    let odd = context.alloc_uncached::<u8>(4 * MIB - 1)?;
    drop((stream.zeros::<u8>(4 * MIB + 1)?, odd));
    context.trim()?;
    assert_eq!(context.free_memory()?, 8 * MIB);
    Ok(())
}

fn check_off(fx: &Fixture) -> Outcome {
    let (stream, hits) = (fx.stream()?, fx.context.memory_cache_stats()?.hits);
    for _ in 0..3 {
        let buffer = stream.upload(&[7u8; 1001])?;
        assert_same(&stream.download(&buffer)?, &[7; 1001]);
        if fx.backend == Backend::Host {
            let known = fx.context.pointer_info(buffer.device_ptr().address())?;
            assert_eq!(known.map(|known| known.range.end - known.range.start), Some(1001));
        }
    }
    let stats = fx.context.memory_cache_stats()?;
    assert_eq!((stats.limit_bytes, stats.idle_bytes, stats.hits), (0, 0, hits));
    Ok(())
}

fn a_limit_of_zero_turns_it_off(fx: &Fixture) -> Outcome {
    let _limit = fx.cache_limit(0)?;
    check_off(fx)
}

fn the_environment_turns_it_off(fx: &Fixture) -> Outcome {
    fx.in_child(&[("POLYGPU_MEMORY_CACHE_BYTES", "0")], || check_off(fx))?.outcome()
}

fn a_malformed_limit_is_refused_by_name(fx: &Fixture) -> Outcome {
    // The child fails before its body, in making the fixture's context.
    let ended = fx.in_child(&[("POLYGPU_MEMORY_CACHE_BYTES", "lots")], || {
        Ok(Runtime::load(fx.backend)?.device(0)?.primary_context().map(drop)?)
    })?;
    assert_eq!(ended.status.code(), Some(1), "{}", ended.output);
    assert!(ended.output.contains("POLYGPU_MEMORY_CACHE_BYTES=lots"), "{}", ended.output);
    Ok(())
}

fn uncached_buffers_pass_it_by(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(MIB)?, fx.basic()?, fx.stream()?);
    let before = fx.context.memory_cache_stats()?;
    let (mut from, mut to) = (fx.context.alloc_uncached(64)?, fx.context.alloc_uncached(64)?);
    stream.fill(&mut from, 9)?;
    kernels.slow_copy(&stream, &from, &mut to)?;
    drop(from);
    assert_same(&stream.download(&to)?, &[9; 64]);
    assert_eq!(fx.context.memory_cache_stats()?, before);
    Ok(())
}

fn a_block_in_use_on_a_slow_stream_is_reused_without_damage(fx: &Fixture) -> Outcome {
    // So many that the cache hands out a busy block rather than make another.
    const BLOCKS: u32 = 16;
    let (_limit, kernels) = (fx.cache_limit(MIB)?, fx.basic()?);
    let (own, slow) = (fx.stream()?, fx.stream()?);
    let pair = |value| Ok((own.upload(&[value; 64])?, own.zeros::<u32>(64)?));
    let (inputs, mut outputs): (Vec<_>, Vec<_>) = (0..BLOCKS).map(pair).collect::<Outcome<_>>()?;
    let addresses: Vec<_> = inputs.iter().map(|input| input.device_ptr()).collect();
    kernels.delay(&slow)?;
    for (input, output) in inputs.into_iter().zip(&mut outputs) {
        slow.copy(&input, output)?;
    }
    let later = own.upload(&[99u32; 64])?;
    assert!(addresses.contains(&later.device_ptr()), "no block was reused");
    for (value, output) in (0..).zip(&outputs) {
        assert_same(&own.download(output)?, &[value; 64]);
    }
    assert_same(&own.download(&later)?, &[99; 64]);
    Ok(())
}
