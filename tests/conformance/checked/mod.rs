//! The host backend's checked mode: each kind of bug is found, and its correct twin passes.

pub mod races;
pub mod values;

use std::sync::{Barrier, OnceLock};

use polygpu::{
    Argument, Backend, Buffer, CompileOptions, Context, DevicePtr, Dialect, Dynamic, Error,
    ErrorKind, GrowOptions, HostOptions, Image, In, InOut, Indirect, Launch, Module, Stream, bf16,
    f16,
};

use crate::harness::*;

tests![
    an_access_outside_a_buffer_is_found,
    an_access_outside_a_view_is_found,
    an_access_outside_shared_memory_or_the_heap_is_found,
    a_write_to_what_was_declared_as_read_is_found,
    an_undeclared_buffer_is_found,
    a_misaligned_access_is_found,
    a_missing_barrier_is_found,
    a_divergent_barrier_is_found,
    two_warps_of_a_wave_must_reach_one_barrier,
    a_wrong_warp_mask_is_found,
    what_would_end_the_process_is_a_fault,
    a_fault_releases_the_blocks_that_wait_for_it,
    fresh_memory_is_poisoned,
    harmless_races_and_variables_are_no_finding,
    an_argument_of_another_type_is_found,
    the_seed_replays_the_run,
    a_finding_spoils_only_its_own_test,
    every_kind_of_wait_reports_a_finding,
    a_graph_is_checked_with_its_updated_arguments,
    a_graph_may_use_what_a_buffer_has_grown_by,
    seeds_give_both_orders_of_two,
    a_variable_that_was_declared_as_read_is_held_to_that,
    a_module_that_is_not_checked_says_so,
    the_environment_turns_it_on,
];

const LEN: usize = 128;

type Planted = (In<f32>, InOut<f32>, i32);

/// A file of kernels.
struct File {
    name: &'static str,
    source: &'static str,
    shared: OnceLock<Outcome<Module>>,
}

static KERNELS: File = File::new("kernels.cu", include_str!("kernels.cu"));

impl File {
    const fn new(name: &'static str, source: &'static str) -> Self {
        Self { name, source, shared: OnceLock::new() }
    }

    fn compile(&self, options: HostOptions) -> Outcome<Module> {
        let context = host_context(&options.checked(true))?;
        Ok(context.compile_with(self.source, &CompileOptions::new().name(self.name))?)
    }

    /// Its kernels, in a checked context that all their tests share.
    fn module(&self, fx: &Fixture) -> Outcome<Module> {
        require(fx.backend == Backend::Host, "only the host backend has a checked mode")?;
        self.shared.get_or_init(|| self.compile(HostOptions::new())).clone()
    }

    /// With its bug the kernel is a fault that has `mentions`, and a line that is marked with the
    /// kernel's name. Without, it passes.
    fn planted(&self, module: &Module, name: &str, blocks: u32, mentions: &[&str]) -> Outcome {
        let outcome = run(module, name, blocks, true)?;
        assert!(outcome.is_err(), "the bug of `{name}` was not found");
        let error = found(outcome, mentions).to_string();
        let is_marked = |line: &str| line.split("//").skip(1).any(|mark| mark.trim() == name);
        let marked = (1..).zip(self.source.lines()).filter(|(_, line)| is_marked(line));
        let lines = Vec::from_iter(marked.map(|(number, _)| format!(" {}:{number}:", self.name)));
        assert!(lines.iter().any(|line| error.contains(line)), "none of {lines:?} is in: {error}");
        assert!(error.contains(&format!("kernel `{name}`, block (")), "{error}");
        run(module, name, blocks, false)??;
        Ok(())
    }
}

fn module(fx: &Fixture) -> Outcome<Module> {
    KERNELS.module(fx)
}

/// Queues a kernel on a new stream. Its input counts from 0, and its output starts as zeros.
fn start(module: &Module, name: &str, launch: Launch, bug: bool) -> Outcome<(Stream, Buffer<f32>)> {
    let stream = module.context().stream()?;
    let input = stream.upload(&(0..LEN).map(|it| it as f32).collect::<Vec<_>>())?;
    let (kernel, mut output) = (module.kernel::<Planted>(name)?, stream.zeros(LEN)?);
    // SAFETY: checked mode stops the kernel at its bug.
    unsafe { stream.launch(&kernel, launch, (&input, &mut output, bug.into()))? };
    Ok((stream, output))
}

fn run(module: &Module, name: &str, blocks: u32, bug: bool) -> Outcome<polygpu::Result<Vec<f32>>> {
    let (stream, output) = start(module, name, Launch::new(blocks, 64).shared_bytes(256), bug)?;
    Ok(stream.download(&output))
}

fn planted(fx: &Fixture, name: &str, blocks: u32, mentions: &[&str]) -> Outcome {
    KERNELS.planted(&module(fx)?, name, blocks, mentions)
}

#[track_caller]
fn found<T>(result: polygpu::Result<T>, mentions: &[&str]) -> Error {
    assert_error(result, ErrorKind::DeviceFault, mentions)
}

fn an_access_outside_a_buffer_is_found(fx: &Fixture) -> Outcome {
    let write = "write of 4 bytes at offset 512 of argument 1, which has 512 bytes";
    planted(fx, "write_past_end", 2, &["block (1, 0, 0), thread (63, 0, 0)", write, "seed 1"])?;
    planted(fx, "read_past_end", 1, &["read of 4 bytes at offset 512 of argument 0"])?;
    planted(fx, "read_before_start", 1, &["thread (0, 0, 0)", "offset -4 of argument 0"])?;
    planted(fx, "copy_past_end", 1, &["write of 404 bytes at offset 112 of argument 1"])?;
    planted(fx, "built_in_past_end", 1, &["write of 101 bytes at offset 412 of argument 1"])?;
    planted(fx, "result_past_end", 1, &["write of 4 bytes at offset 512 of argument 1"])?;
    planted(fx, "index_wraps", 1, &["offset 17179869180 of argument 1"])?;
    planted(fx, "atomic_past_end", 1, &["out of bounds", "offset 512 of argument 1"])
}

fn an_access_outside_a_view_is_found(fx: &Fixture) -> Outcome {
    let set = module(fx)?.kernel::<(InOut<i32>, i32)>("set")?;
    let stream = set.module().context().stream()?;
    let mut values = stream.zeros(4)?;
    // SAFETY: the view has one element.
    unsafe { stream.launch(&set, Launch::new(1, 1), (values.slice_mut(1..2)?, 5))? };
    stream.synchronize()?;
    // SAFETY: checked mode stops the write.
    unsafe { stream.launch(&set, Launch::new(1, 1), (values.slice_mut(2..2)?, 6))? };
    found(stream.synchronize(), &["offset 0 of argument 0, which has 0 bytes"]);
    assert_eq!(stream.context().stream()?.download(&values)?, [0, 5, 0, 0]);
    Ok(())
}

fn an_access_outside_shared_memory_or_the_heap_is_found(fx: &Fixture) -> Outcome {
    let dynamic = "offset 256 of dynamic shared memory, which has 256 bytes";
    planted(fx, "past_dynamic_shared", 2, &["thread (63, 0, 0)", dynamic])?;
    planted(fx, "past_static_shared", 2, &["offset 260 of a __shared__ variable"])?;
    planted(fx, "past_whole_shared", 1, &["offset 256 of a __shared__ variable"])?;
    planted(fx, "past_variable", 1, &["offset 256 of a __device__ variable"])?;
    planted(fx, "past_constant", 1, &["read of 4 bytes at offset 16"])?;
    planted(fx, "past_heap", 1, &["write of 4 bytes"])
}

fn a_write_to_what_was_declared_as_read_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "write_input", 1, &["of argument 0, which the launch declared as read only"])
}

fn an_undeclared_buffer_is_found(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let (context, one) = (module.context(), Launch::new(1, 1));
    let through = module.kernel::<(In<DevicePtr<f32>>,)>("through")?;
    let set = module.kernel::<(DevicePtr<i32>, i32)>("set")?;
    let streams = [(); 4].map(|()| context.stream().expect("it makes a stream"));
    let (float, int) = (streams[0].zeros::<f32>(1)?, streams[0].zeros::<i32>(1)?);
    let table = streams[0].upload(&[float.device_ptr()])?;
    // SAFETY: checked mode stops what is not declared.
    unsafe {
        streams[0].launch(&through, one, (&table,))?;
        found(streams[0].synchronize(), &["kernel `through`", "write of 4 bytes", "Indirect"]);
        streams[1].launch(&through, one, Indirect::new((&table,)).reads(&float))?;
        found(streams[1].synchronize(), &["declared as read only"]);
        streams[2].launch(&set, one, (int.device_ptr(), 3))?;
        found(streams[2].synchronize(), &["argument 0, whose buffer the launch did not declare"]);

        streams[3].launch(&through, one, Indirect::new((&table,)).writes(&float))?;
        streams[3].launch(&set, one, Indirect::new((int.device_ptr(), 3)).writes(&int))?;
    }
    assert_eq!((streams[3].download(&float)?, streams[3].download(&int)?), (vec![1.0], vec![3]));
    Ok(())
}

fn a_misaligned_access_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "misaligned_load", 1, &["misaligned", "offset 20 of argument 0", "of 16"])?;
    planted(fx, "misaligned_store", 1, &["misaligned", "offset 12 of argument 1", "of 8"])
}

fn a_missing_barrier_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "no_barrier_before_reading", 2, &["missing barrier", "a __shared__ variable"])?;
    planted(fx, "no_barrier_before_reuse", 2, &["missing barrier", "dynamic shared memory"])?;
    planted(fx, "syncwarp_of_others", 2, &["missing barrier"])?;
    planted(fx, "no_syncwarp", 2, &["missing barrier"])
}

fn a_divergent_barrier_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "skipped_barrier", 1, &["divergent barrier", "went round"])?;
    planted(fx, "skipped_in_function", 1, &["divergent barrier", "went round"])?;
    planted(fx, "two_group_barriers", 1, &["divergent barrier", "another __syncthreads()"])?;
    planted(fx, "two_barriers", 1, &["divergent barrier", "another __syncthreads()"])
}

fn two_warps_of_a_wave_must_reach_one_barrier(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend has a checked mode")?;
    let source = "__global__ void specialised(const float* in, float* out, int bug) {
        __shared__ float tile[32];
        if (threadIdx.x < 32) { tile[threadIdx.x] = in[threadIdx.x]; if (bug) __syncthreads(); }
        else if (bug) __syncthreads();
        if (!bug) __syncthreads();
        out[threadIdx.x] = tile[threadIdx.x % 32];
    }";
    let on = |lanes| -> Outcome<Module> {
        let context = host_context(&HostOptions::new().checked(true).warp_size(lanes))?;
        Ok(context.compile_with(source, &CompileOptions::new().dialect(Dialect::Cuda))?)
    };
    let (narrow, wide) = (on(32)?, on(64)?);
    found(run(&wide, "specialised", 1, true)?, &["divergent barrier", "64 lanes"]);
    assert_eq!(run(&wide, "specialised", 1, false)??, run(&narrow, "specialised", 1, true)??);
    Ok(())
}

fn a_wrong_warp_mask_is_found(fx: &Fixture) -> Outcome {
    planted(fx, "mask_without_caller", 1, &["leaves out the calling lane"])?;
    planted(fx, "mask_with_absent_lanes", 1, &["names lanes that went round it"])?;
    planted(fx, "mask_with_waiting_lanes", 1, &["deadlock"])?;
    planted(fx, "source_outside_mask", 1, &["a lane that its mask leaves out"])
}

fn what_would_end_the_process_is_a_fault(fx: &Fixture) -> Outcome {
    planted(fx, "asserts", 2, &["block (1, 0, 0), thread (5, 0, 0)", "assertion `!bug"])?;
    planted(fx, "traps", 1, &["__trap()"])?;
    planted(fx, "traps_built_in", 1, &["__trap()"])?;
    planted(fx, "overflows", 1, &["division overflowed"])?;
    planted(fx, "assumes", 1, &["__builtin_assume"])?;
    planted(fx, "divides", 1, &["divided by zero"])?;
    planted(fx, "recurses", 1, &["stack has overflowed"])
}

fn a_fault_releases_the_blocks_that_wait_for_it(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let blocks = module.context().device().limits().multiprocessors;
    let launch = Launch::new(blocks, 64).cooperative();
    let (stream, _) = start(&module, "fails_before_grid_sync", launch, true)?;
    found(stream.synchronize(), &["block (0, 0, 0)", "__trap()"]);
    Ok(start(&module, "fails_before_grid_sync", launch, false)?.0.synchronize()?)
}

fn fresh_memory_is_poisoned(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let (context, stream) = (module.context(), module.context().stream()?);
    // The second round gets memory that the first is still writing.
    for _ in 0..2 {
        let mut fresh = stream.alloc::<i32>(1000)?;
        assert_eq!(stream.download(&fresh)?, [-1; 1000]);
        stream.fill(&mut fresh, 3)?;
    }
    assert_eq!(stream.download(&context.alloc_uncached::<i32>(9)?)?, [-1; 9]);
    Ok(())
}

fn harmless_races_and_variables_are_no_finding(fx: &Fixture) -> Outcome {
    let expected: Vec<_> = (0..64).map(|thread| (69 + thread % 2) as f32).collect();
    assert_eq!(run(&module(fx)?, "harmless", 1, false)??[..64], expected);
    assert_eq!(run(&module(fx)?, "unseen_accesses", 1, false)??[..64], [13.0; 64]);
    Ok(())
}

fn an_argument_of_another_type_is_found(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let (context, one) = (module.context(), Launch::new(1, 1));
    let mut bytes = context.stream()?.zeros::<u8>(4)?;
    let address = bytes.device_ptr().address();
    macro_rules! launched {
        ($name:literal, $signature:ty, $arguments:expr) => {{
            let stream = context.stream()?;
            // SAFETY: the kernel writes at most four bytes, and does not run with wrong types.
            unsafe { stream.launch(&module.kernel::<$signature>($name)?, one, $arguments)? };
            stream.synchronize()
        }};
    }
    let float = launched!("set", (InOut<u8>, f32), (&mut bytes, 1.0));
    found(float, &["kernel `set`", "`int` as argument 1", "`f32`"]);
    found(launched!("set", (u64, i32), (address, 1)), &["*` as argument 0", "`u64`"]);
    let listed = launched!("set", Dynamic, &[Argument::writes(&bytes), Argument::value(1f32)]);
    found(listed, &["argument 1", "`f32`"]);
    found(launched!("set_half", (InOut<u8>, bf16), (&mut bytes, bf16::ONE)), &["`__half`", "bf16"]);
    assert_eq!(context.stream()?.download(&bytes)?, [0; 4]);

    // A zero stands for null, so this kernel does run.
    found(launched!("set", (u64, i32), (0, 1)), &["argument 0, which is null"]);

    // Bytes for a pointer's elements, another sign, and the bits of a half are all ordinary.
    launched!("set_half", (InOut<u8>, f16), (&mut bytes, f16::ONE))?;
    launched!("set_half", (InOut<u8>, u16), (&mut bytes, 0x3c00))?;
    launched!("set", (InOut<u8>, u32), (&mut bytes, 0x0707_0707))?;
    assert_eq!(context.stream()?.download(&bytes)?, [7; 4]);
    Ok(())
}

fn the_seed_replays_the_run(fx: &Fixture) -> Outcome {
    let message = |module: &Module| -> Outcome<String> {
        Ok(found(run(module, "write_input", 50, true)?, &[]).summary())
    };
    let first = message(&module(fx)?)?;
    assert!(first.contains("(seed 1)"), "{first}");
    assert_eq!(message(&module(fx)?)?, first);
    assert_eq!(message(&KERNELS.compile(HostOptions::new().seed(1))?)?, first);

    let other = KERNELS.compile(HostOptions::new().seed(7))?;
    assert_ne!(message(&other)?.replace("seed 7", "seed 1"), first);
    let racy = || run(&other, "draws_tickets", 100, false);
    assert_eq!(racy()??, racy()??);
    Ok(())
}

fn a_finding_spoils_only_its_own_test(fx: &Fixture) -> Outcome {
    let (module, together) = (module(fx)?, Barrier::new(sized(8, 3)));
    on_threads(|id| {
        together.wait();
        for _ in 0..3 {
            let (stream, _) = start(&module, "asserts", Launch::new(2, 64), id == 0)?;
            assert_eq!(module.context().synchronize().is_err(), id == 0);
            assert_eq!(stream.synchronize().is_err(), id == 0);
            run(&module, "write_past_end", 2, false)??;
        }
        Ok(())
    })
}

fn every_kind_of_wait_reports_a_finding(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let context = module.context();
    let trap = || start(&module, "traps", Launch::new(1, 1), true);
    found(trap()?.0.record()?.synchronize(), &["__trap()"]);
    found(pollster::block_on(trap()?.0.into_future()), &["__trap()"]);
    found(context.stream()?.download(&trap()?.1), &["__trap()"]);

    let ((stream, output), mut pinned) = (trap()?, context.alloc_pinned::<f32>(LEN)?);
    stream.copy(&output, &mut pinned)?;
    found(pinned.read(), &["__trap()"]);
    // The stream goes on failing, and nothing else does.
    found(stream.is_idle(), &["__trap()"]);
    found(stream.synchronize(), &["__trap()"]);
    Ok(context.synchronize()?)
}

fn a_graph_is_checked_with_its_updated_arguments(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let (kernel, stream) =
        (module.kernel::<Planted>("write_past_end")?, module.context().stream()?);
    let (input, mut output) = (stream.zeros(LEN)?, stream.zeros(LEN)?);
    let (mut short, launch) = (stream.zeros(LEN - 1)?, Launch::new(2, 64));
    // SAFETY: both buffers have an element for each thread.
    let (graph, token) = module.context().capture(|capture| unsafe {
        capture.launch_with_token(&kernel, launch, (&input, &mut output, 0))
    })?;
    let mut graph = graph.instantiate()?;
    // SAFETY: as for the launch.
    unsafe { stream.replay(&graph)? };
    stream.synchronize()?;
    // SAFETY: checked mode stops the last thread.
    unsafe { graph.update(&token, launch, (&input, &mut short, 0))? };
    // SAFETY: as for the launch.
    unsafe { stream.replay(&graph)? };
    found(stream.synchronize(), &["offset 508 of argument 1"]);
    Ok(())
}

fn a_graph_may_use_what_a_buffer_has_grown_by(fx: &Fixture) -> Outcome {
    let set = module(fx)?.kernel::<(InOut<i32>, In<i32>)>("set_at")?;
    let (context, one) = (set.module().context(), Launch::new(1, 1));
    let (stream, mut values) =
        (context.stream()?, context.alloc_growable(99, &GrowOptions::new())?);
    let mut index = stream.upload(&[8])?;
    // SAFETY: checked mode stops a write past the end.
    let (graph, ()) =
        context.capture(|it| unsafe { it.launch(&set, one, (&mut values, &index)) })?;
    let graph = graph.instantiate()?;
    values.resize(9)?;
    // SAFETY: as for the launch.
    unsafe { stream.replay(&graph)? };
    assert_eq!(stream.download(&values)?[8], 1);
    stream.fill(&mut index, 9)?;
    // SAFETY: as for the launch.
    unsafe { stream.replay(&graph)? };
    found(stream.synchronize(), &["offset 36 of argument 0, which has 36 bytes"]);
    Ok(())
}

fn seeds_give_both_orders_of_two(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend has a checked mode")?;
    // Of two warps, and of two blocks.
    let mut seen = std::collections::BTreeSet::new();
    for seed in 1..20 {
        let module = KERNELS.compile(HostOptions::new().seed(seed))?;
        let first = run(&module, "draws_tickets", 2, false)??[0] as u32;
        seen.extend([("block", first / 2), ("warp", first % 2)]);
        if seen.len() == 4 {
            return Ok(());
        }
    }
    panic!("the seeds gave only {seen:?}")
}

fn a_variable_that_was_declared_as_read_is_held_to_that(fx: &Fixture) -> Outcome {
    let module = module(fx)?;
    let (kernel, stream) = (module.kernel::<Planted>("past_variable")?, module.context().stream()?);
    let (slots, mut output) = (module.global::<f32>("slots")?, stream.zeros(LEN)?);
    // SAFETY: checked mode stops the write.
    unsafe { stream.launch(&kernel, Launch::new(1, 1), (&slots, &mut output, 0))? };
    found(stream.synchronize(), &["argument 0, which the launch declared as read only"]);
    Ok(())
}

fn a_module_that_is_not_checked_says_so(fx: &Fixture) -> Outcome {
    let checked = module(fx)?;
    let target = checked.context().device().target();
    let image = Image::compile("__global__ void k() {}", &target, &CompileOptions::new())?;
    // SAFETY: it is the compiler's output.
    let loaded = unsafe { checked.context().load(image.as_bytes())? };
    assert!(loaded.log().contains("does not check"), "{}", loaded.log());
    assert_eq!(checked.log(), "");
    Ok(())
}

fn the_environment_turns_it_on(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host backend has a checked mode")?;
    let variables = [("POLYGPU_HOST_CHECK", "1"), ("POLYGPU_HOST_SHUFFLE", "42")];
    let child = fx.in_child(&variables, || {
        let source = "__global__ void k(const float*, float*, int bug) { assert(!bug); }";
        let module = Context::gpu_or_host()?.compile(source)?;
        found(run(&module, "k", 1, true)?, &["assertion `!bug` failed", "(seed 42)"]);
        fx.check_usable()
    });
    child?.outcome()
}
