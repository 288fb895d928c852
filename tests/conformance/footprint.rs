//! Memory held follows memory in use, and `OutOfMemory` means that the memory is in use.

use polygpu::graph::{Capture, CaptureOptions};
use polygpu::{Backend, Buffer, Context, HostOptions, Stream};

use crate::harness::*;

tests![
    a_small_pinned_buffer_holds_no_large_segment,
    a_small_device_buffer_holds_no_large_segment,
    a_buffer_of_any_size_leaves_the_rest_of_the_device_free,
    scattered_survivors_leave_the_rest_of_the_device_free,
    buffers_of_varied_sizes_can_nearly_fill_the_device,
    a_large_segment_that_cannot_go_back_is_cut_before_giving_up,
    holes_beyond_the_cap_are_counted_and_reused,
    a_loop_gets_the_same_addresses_in_every_round,
    a_growing_temporary_seldom_moves,
    a_growing_temporary_fills_no_capture,
    a_growing_temporary_fills_no_series_of_graphs,
    a_pool_takes_no_headroom_that_the_device_lacks,
    what_a_pools_dropped_graphs_used_goes_back,
];

/// A device of 1 GiB, with the default settings.
fn small_device(fx: &Fixture) -> Outcome<Context> {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    host_context(&HostOptions::new().memory_bytes(1024 * MIB))
}

/// A buffer with work on it.
fn used(stream: &Stream, bytes: usize) -> polygpu::Result<Buffer<u8>> {
    let mut buffer = stream.alloc(bytes)?;
    stream.fill(&mut buffer.slice_mut(..4)?, 1).map(|()| buffer)
}

fn a_small_pinned_buffer_holds_no_large_segment(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        drop(fx.context.alloc_pinned::<u8>(sized(128, 16) * MIB)?);
        let _kept = fx.context.alloc_pinned::<u8>(MIB)?;
        fx.context.trim()?;
        let stats = fx.context.pinned_cache_stats()?;
        assert!(stats.held_bytes() <= 2 * MIB, "{stats:?}");
        Ok(())
    })
}

fn a_small_device_buffer_holds_no_large_segment(fx: &Fixture) -> Outcome {
    let body = || {
        let stream = fx.stream()?;
        drop(used(&stream, sized(600, 16) * MIB)?);
        let _kept = [used(&stream, MIB)?, used(&stream, 100)?];
        fx.context.trim()?;
        let stats = fx.context.memory_cache_stats()?;
        assert!(stats.held_bytes() <= 4 * MIB, "{stats:?}");
        Ok(())
    };
    fx.in_child(&[("POLYGPU_MEMORY_PAGES", "0")], body)?.outcome()
}

fn a_buffer_of_any_size_leaves_the_rest_of_the_device_free(fx: &Fixture) -> Outcome {
    for dropped in [60, 600, 1020] {
        for kept in [1, 8, 100, 310, 450] {
            let stream = small_device(fx)?.stream()?;
            drop(used(&stream, dropped * MIB)?);
            let _both = (used(&stream, kept * MIB)?, used(&stream, (950 - kept) * MIB)?);
        }
    }
    Ok(())
}

fn scattered_survivors_leave_the_rest_of_the_device_free(fx: &Fixture) -> Outcome {
    let stream = small_device(fx)?.stream()?;
    let fill =
        |mib| (0..960 / mib).map(|_| used(&stream, mib * MIB)).collect::<Result<Vec<_>, _>>();
    drop(fill(32)?);
    let _survivors: Vec<_> = fill(4)?.into_iter().step_by(8).collect();
    Ok(used(&stream, 820 * MIB).map(drop)?)
}

fn buffers_of_varied_sizes_can_nearly_fill_the_device(fx: &Fixture) -> Outcome {
    for (most_live, most_held) in [(600 * MIB, 750 * MIB), (900 * MIB, 1024 * MIB)] {
        let (context, mut random) = (small_device(fx)?, fastrand::Rng::with_seed(3));
        let (stream, mut live) = (context.stream()?, Vec::<Buffer<u8>>::new());
        for _ in 0..1000 {
            let bytes = random.usize(MIB..40 * MIB);
            while live.iter().map(Buffer::len).sum::<usize>() + bytes > most_live {
                live.swap_remove(random.usize(..live.len()));
            }
            live.push(stream.alloc(bytes)?);
            let stats = context.memory_cache_stats()?;
            assert!(stats.held_bytes() <= most_held, "{stats:?}");
        }
    }
    Ok(())
}

fn a_large_segment_that_cannot_go_back_is_cut_before_giving_up(fx: &Fixture) -> Outcome {
    let context = small_device(fx)?;
    fx.isolated(|| {
        context.set_out_of_memory_wait(std::time::Duration::from_millis(10));
        let parked = Parked::new(&context)?;
        drop(used(&parked.stream, 1000 * MIB)?);
        let _pieces = [used(&parked.stream, 100 * MIB)?, used(&parked.stream, 800 * MIB)?];
        parked.release()
    })
}

fn holes_beyond_the_cap_are_counted_and_reused(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, stream, count) = (fx.cache_limit(2 * MIB)?, fx.stream()?, 8 * 512);
    let before = fx.context.memory_cache_stats()?;
    let all = (0..count).map(|_| stream.alloc::<u8>(4096)).collect::<Result<Vec<_>, _>>()?;
    let kept: Vec<_> = all.into_iter().step_by(2).collect();
    stream.synchronize()?;
    let holey = fx.context.memory_cache_stats()?;
    assert!(holey.fragment_bytes >= count / 2 * 4096, "{holey:?}");
    let again = (0..count / 2).map(|_| stream.alloc::<u8>(4096)).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(fx.context.memory_cache_stats()?.misses, holey.misses);
    drop((kept, again));
    fx.context.trim()?;
    assert_eq!(fx.context.memory_cache_stats()?.held_bytes(), before.held_bytes());
    Ok(())
}

fn a_loop_gets_the_same_addresses_in_every_round(fx: &Fixture) -> Outcome {
    require_cache()?;
    fx.isolated(|| {
        let (stream, mut random) = (fx.stream()?, fastrand::Rng::with_seed(5));
        let sizes = Vec::from_iter((0..200).map(|index| [100, 1152, 3072, 2 * MIB][index % 4]));
        let mut round = || -> Outcome<Vec<_>> {
            let mut all =
                sizes.iter().map(|&it| used(&stream, it)).collect::<Result<Vec<_>, _>>()?;
            let addresses = all.iter().map(Buffer::device_ptr).collect();
            // The order of the drops must not matter.
            random.shuffle(&mut all);
            Ok(addresses)
        };
        round()?;
        let second = round()?;
        assert!(round()? == second && round()? == second);
        Ok(())
    })
}

fn a_growing_temporary_seldom_moves(fx: &Fixture) -> Outcome {
    require_cache()?;
    fx.require_exact_sizes()?;
    fx.isolated(|| {
        let stream = fx.stream()?;
        let round = |tokens: usize| -> Outcome<_> {
            let buffers = [used(&stream, 1152)?, used(&stream, tokens * 1152)?];
            Ok(buffers.each_ref().map(Buffer::device_ptr))
        };
        let rounds = (200..400).map(round).collect::<Outcome<Vec<_>>>()?;
        let moves = rounds.windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!(moves <= 20, "the addresses changed in {moves} of 200 rounds");
        // The room to grow counts as no use.
        let _last = used(&stream, 400 * 1152)?;
        let stats = fx.context.memory_cache_stats()?;
        assert!(stats.used_bytes == 400 * 1152 && stats.held_bytes() <= 2 * MIB, "{stats:?}");
        Ok(())
    })
}

/// A cache that grows by being copied, as in an unrolled decode loop. At the end, twice `largest`
/// bytes are in use.
fn concatenate(stream: &Stream, largest: usize) -> polygpu::Result<Buffer<u8>> {
    let (steps, mut cache) = (sized(512, 32), used(stream, 256)?);
    for step in 1..=steps {
        let mut longer = stream.alloc::<u8>(step * largest / steps)?;
        stream.copy(&cache.slice(..4)?, &mut longer.slice_mut(..4)?)?;
        cache = longer;
    }
    Ok(cache)
}

fn a_growing_temporary_fills_no_capture(fx: &Fixture) -> Outcome {
    let (stream, largest) = (fx.stream()?, sized(64, 4) * MIB);
    let in_use = || fx.context.memory_cache_stats().map(|stats| stats.used_bytes);
    for infers in [false, true] {
        let (options, before) = (CaptureOptions::new().infer_edges(infers), in_use()?);
        let (graph, last) = fx.context.capture_with(&options, |it| concatenate(it, largest))?;
        let held = in_use()? - before;
        assert!(held <= 4 * 2 * largest, "{held} bytes are held for {}", 2 * largest);
        // SAFETY: the graph has no kernel.
        unsafe { stream.replay(&graph.instantiate()?)? };
        assert_eq!(stream.download(&last.slice(..4)?)?, [1; 4]);
    }
    Ok(fx.context.trim()?)
}

fn a_growing_temporary_fills_no_series_of_graphs(fx: &Fixture) -> Outcome {
    for keeps_graphs in [true, false] {
        let (pool, mut graphs) = (fx.context.graph_pool()?, Vec::new());
        for bytes in (1..=sized(100, 12)).map(|step| step * 65536) {
            let step = |capture: &Capture| used(capture, bytes).map(drop);
            let graph = fx.context.capture_with(&CaptureOptions::new().pool(&pool), step)?;
            graphs.extend(keeps_graphs.then_some(graph));
            let most = if keeps_graphs { 4 * bytes } else { 2 * bytes + 1024 };
            assert!(pool.held_bytes() <= most, "{} bytes for {bytes}", pool.held_bytes());
        }
    }
    Ok(())
}

fn a_pool_takes_no_headroom_that_the_device_lacks(fx: &Fixture) -> Outcome {
    for (sizes, rest) in [(&[400, 450][..], 150), (&[200, 210, 220], 280)] {
        let context = small_device(fx)?;
        let options = CaptureOptions::new().pool(&context.graph_pool()?);
        let capture = |&mib| context.capture_with(&options, |it| used(it, mib * MIB).map(drop));
        let _graphs = sizes.iter().map(capture).collect::<Result<Vec<_>, _>>()?;
        used(&context.stream()?, rest * MIB)?;
    }
    Ok(())
}

fn what_a_pools_dropped_graphs_used_goes_back(fx: &Fixture) -> Outcome {
    let context = small_device(fx)?;
    let (pool, stream) = (context.graph_pool()?, context.stream()?);
    let options = CaptureOptions::new().pool(&pool);
    let capture = |mib| context.capture_with(&options, |it| used(it, mib * MIB).map(drop));
    let (_kept, dropped) = (capture(100)?, capture(600)?);
    let both = pool.held_bytes();
    context.trim()?;
    assert_eq!(pool.held_bytes(), both);
    drop(dropped);
    used(&stream, 800 * MIB)?;
    assert_eq!(pool.held_bytes() / MIB, 100);
    drop(capture(600)?);
    context.trim()?;
    assert_eq!(pool.held_bytes() / MIB, 100);
    Ok(())
}
