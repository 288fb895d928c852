//! Running out of memory: what is tried first, and that it never hangs.

use std::sync::Barrier;
use std::time::Duration;

use polygpu::{Backend, Buffer, Capabilities, Context, ErrorKind, HostOptions, InOut, Launch};

use crate::harness::*;

tests![
    a_hopeless_request_fails_beside_a_waiting_kernel_and_gives_the_figures,
    busy_memory_is_taken_in_order_before_giving_up,
    the_wait_for_busy_memory_has_a_limit,
    memory_that_slow_work_holds_up_is_waited_for,
    another_context_gives_up_what_it_can_spare,
    threads_that_run_out_together_all_get_the_idle_memory,
    a_launch_and_a_new_stream_get_the_idle_memory,
    the_owner_of_a_dropped_buffer_gives_up_what_it_holds,
];

fn small_device(fx: &Fixture, bytes: usize) -> Outcome<Context> {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    let context = host_context(&HostOptions::new().memory_bytes(bytes))?;
    context.set_memory_cache_limit(bytes)?;
    Ok(context)
}

fn a_hopeless_request_fails_beside_a_waiting_kernel_and_gives_the_figures(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    fx.isolated(|| {
        let (context, stream) = (&fx.context, fx.stream()?);
        context.set_out_of_memory_wait(Duration::MAX);
        let (_live, parked) = (stream.alloc::<u8>(64 * MIB)?, Parked::new(context)?);
        drop((context.signals::<u32>(1)?, parked.stream.zeros::<u8>(MIB)?));
        let total = context.device().total_memory();
        let figures = [total.to_string(), format!("{} bytes in live buffers", 64 * MIB)];
        let figures = figures.each_ref().map(String::as_str);
        assert_error(stream.alloc::<u8>(total - MIB), ErrorKind::OutOfMemory, &figures);
        parked.release()
    })
}

fn busy_memory_is_taken_in_order_before_giving_up(fx: &Fixture) -> Outcome {
    let context = small_device(fx, 8 * MIB)?;
    fx.isolated(|| {
        let (stream, parked) = (context.stream()?, Parked::new(&context)?);
        parked.stream.fill(&mut parked.stream.alloc::<u8>(6 * MIB)?, 1)?;
        let later = stream.zeros::<u8>(5 * MIB)?;
        assert!(!stream.is_idle()?);
        parked.release()?;
        parked.stream.synchronize()?;
        assert_same(&stream.download(&later)?, &vec![0; 5 * MIB]);
        Ok(())
    })
}

fn the_wait_for_busy_memory_has_a_limit(fx: &Fixture) -> Outcome {
    let context = small_device(fx, 8 * MIB)?;
    fx.isolated(|| {
        context.set_out_of_memory_wait(Duration::from_millis(50));
        let (stream, parked) = (context.stream()?, Parked::new(&context)?);
        drop([parked.stream.zeros::<u8>(3 * MIB)?, parked.stream.zeros(3 * MIB)?]);
        assert_error(stream.alloc::<u8>(7 * MIB), ErrorKind::OutOfMemory, &["stayed busy"]);
        parked.release()?;
        parked.stream.synchronize()?;
        Ok(stream.alloc::<u8>(7 * MIB).map(drop)?)
    })
}

fn memory_that_slow_work_holds_up_is_waited_for(fx: &Fixture) -> Outcome {
    let context = small_device(fx, 10 * MIB)?;
    context.set_out_of_memory_wait(Duration::from_secs(100));
    let (kernels, slow) = (Basic::new(&context.compile(BASIC)?)?, context.stream()?);
    kernels.delay(&slow)?;
    slow.fill(&mut context.alloc_uncached::<u8>(3 * MIB)?, 1)?;
    drop(slow.zeros::<u8>(3 * MIB)?);
    Ok(context.stream()?.alloc::<u8>(7 * MIB).map(drop)?)
}

fn another_context_gives_up_what_it_can_spare(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::SEPARATE_CONTEXTS)?;
    require(sized(true, false), "it fills the device")?;
    let first =
        if fx.backend == Backend::Host { small_device(fx, 200 * MIB)? } else { fx.context.clone() };
    let (stream, second) = (first.stream()?, first.device().create_context()?.stream()?);
    let (free, before) = (first.free_memory()?, first.memory_cache_stats()?.held_bytes());
    drop((0..9).map(|_| stream.alloc::<u8>(free / 10)).collect::<Result<Vec<_>, _>>()?);
    assert!(
        first.memory_cache_stats()?.held_bytes() - before >= free - first.free_memory()? - 16 * MIB
    );
    second.alloc::<u8>(free / 5)?;
    Ok(first.trim()?)
}

fn threads_that_run_out_together_all_get_the_idle_memory(fx: &Fixture) -> Outcome {
    let context = small_device(fx, 512 * MIB)?;
    let (stream, together) = (context.stream()?, Barrier::new(sized(8, 3)));
    for _ in 0..30 {
        context.trim()?;
        drop((0..256).map(|_| stream.alloc::<u8>(2 * MIB)).collect::<Result<Vec<_>, _>>()?);
        on_threads(|_| {
            together.wait();
            let buffer = stream.alloc::<u8>(32 * MIB);
            together.wait();
            Ok(buffer.map(drop)?)
        })?;
    }
    Ok(())
}

fn a_launch_and_a_new_stream_get_the_idle_memory(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Cuda, "only CUDA takes a kernel's stack from the device")?;
    require(sized(true, false), "it fills the device")?;
    fx.isolated(|| {
        let source = "__global__ void deep(unsigned* out) {
            volatile unsigned locals[1024];
            for (int i = 0; i < 1024; i++) locals[i] = i + 1;
            *out = locals[*out % 1024];
        }";
        let (context, stream) = (&fx.context, fx.stream()?);
        let deep = context.compile(source)?.kernel::<(InOut<u32>,)>("deep")?;
        let (mut out, idle) =
            (stream.zeros::<u32>(1)?, stream.alloc::<u8>(context.free_memory()? / 5)?);
        let _rest = context.alloc_uncached::<u8>(context.free_memory()? - 64 * MIB)?;
        drop(idle);
        // SAFETY: the kernel touches one word.
        unsafe { stream.launch(&deep, Launch::new(1, 1), (&mut out,))? };
        assert_eq!(stream.download(&out)?, [1]);
        let idle = stream.alloc::<u8>(context.free_memory()? - 48 * MIB)?;
        let _rest = context.alloc_uncached::<u8>(context.free_memory()? - 8 * MIB)?;
        drop(idle);
        Ok((0..600).map(|_| context.stream()).collect::<Result<Vec<_>, _>>().map(drop)?)
    })
}

fn the_owner_of_a_dropped_buffer_gives_up_what_it_holds(fx: &Fixture) -> Outcome {
    struct Owner(Vec<u8>, #[expect(dead_code, reason = "it is only held")] Buffer<u8>);
    impl AsMut<[u8]> for Owner {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    let context = small_device(fx, 16 * MIB)?;
    let (stream, pool) = (context.stream()?, context.sleeping_pool()?);
    let neighbour = context.device().create_context()?.stream()?;
    let requests: [&dyn Fn() -> polygpu::Result<Buffer<u8>>; 5] = [
        &|| stream.alloc(12 * MIB),
        &|| neighbour.alloc(12 * MIB),
        &|| context.alloc_uncached(12 * MIB),
        &|| pool.alloc("a", 12 * MIB),
        &|| pool.alloc("a", 12 * MIB + 1),
    ];
    for request in requests {
        drop(context.register(Owner(vec![0; 4096], stream.alloc(10 * MIB)?))?);
        request()?;
    }
    Ok(())
}
