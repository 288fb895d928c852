//! What a C++ compiler for the CPU would get wrong by itself.

use polygpu::graph::CaptureOptions;
use polygpu::{Backend, CompileOptions, Dialect, InOut, Launch, Module};

use crate::harness::*;

tests![
    lanes_exchange_values_through_volatile_memory,
    threads_of_a_block_can_spin_on_each_other,
    each_module_has_its_own_variables,
    a_kernels_static_variable_orders_its_launches,
    attributes_may_stand_for_keywords,
    a_product_is_fused_unless_that_is_ruled_out,
    a_cast_saturates,
    the_active_lanes_are_those_of_one_branch,
];

fn compile(fx: &Fixture, source: &str, options: CompileOptions) -> Outcome<Module> {
    Ok(fx.context.compile_with(source, &options.dialect(Dialect::Cuda))?)
}

/// What one block of 64 threads leaves in as many zeros.
fn run(module: &Module, name: &str) -> Outcome<Vec<i32>> {
    let (kernel, stream) = (module.kernel::<(InOut<i32>,)>(name)?, module.context().stream()?);
    let mut out = stream.zeros(64)?;
    // SAFETY: these kernels use at most an element for each thread.
    unsafe { stream.launch(&kernel, Launch::new(1, 64), (&mut out,))? };
    Ok(stream.download(&out)?)
}

fn lanes_exchange_values_through_volatile_memory(fx: &Fixture) -> Outcome {
    require(!fx.is_checked(), "checked mode reports the missing __syncwarp()")?;
    let module = compile(fx, include_str!("../kernels/lockstep.cu"), CompileOptions::new())?;
    let check = |name: &str, expected: fn(i32) -> i32| -> Outcome {
        assert_eq!(run(&module, name)?, Vec::from_iter((0..64).map(expected)), "{name}");
        Ok(())
    };
    check("sum_in_a_loop", |_| (0..64).sum())?;
    check("sum_in_a_later_function", |_| (0..64).sum())?;
    check("sums_of_uneven_rows", |_| (0..40).chain(0..80).sum())?;
    check("scan_through_a_template", |thread| thread % 32 + 1)?;
    check("broadcast_from_the_last_lane", |thread| 6 * (thread | 31))?;
    check("rotate_in_device_memory", |thread| thread / 32 * 32 + (thread + 1) % 32)
}

fn threads_of_a_block_can_spin_on_each_other(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Rocm, "the lanes of a wave cannot wait for each other")?;
    let source = r#"
    extern "C" __global__ void on_a_flag(volatile int* out) {
        if (threadIdx.x % 21) return;
        while (out[0] != 3 - threadIdx.x / 21) {}
        __threadfence();
        out[0] = 4 - threadIdx.x / 21;
    }
    extern "C" __global__ void on_a_lock(int* out) {
        while (atomicCAS(out + 1, 0, 1)) {}
        __threadfence();
        *(volatile int*)out += 1;
        __threadfence();
        atomicExch(out + 1, 0);
    }
    extern "C" __global__ void on_a_counter(int* out) {
        atomicAdd(out, 1);
        while (atomicAdd(out, 0) < 64) {}
    }"#;
    let module = compile(fx, source, CompileOptions::new())?;
    for (name, expected) in [("on_a_flag", 4), ("on_a_lock", 64), ("on_a_counter", 64)] {
        assert_eq!(run(&module, name)?[0], expected, "{name}");
    }
    Ok(())
}

fn each_module_has_its_own_variables(fx: &Fixture) -> Outcome {
    let source = r#"
    template <class T> __constant__ T weights[2] = {WEIGHT, WEIGHT};
    template <class T> __device__ T total = 0;
    template <class T> __device__ T& counter() { static T count; return count; }
    extern "C" __global__ void read(int* out) {
        if (threadIdx.x == 0) out[0] = weights<int>[out[0]], out[1] = ++total<int>, out[2] = ++counter<int>();
    }"#;
    let modules = [1, 2].map(|it| compile(fx, source, CompileOptions::new().define("WEIGHT", it)));
    for (weight, module) in (1..).zip(&modules) {
        assert_eq!(run(&module.clone()?, "read")?[..3], [weight, 1, 1]);
    }
    Ok(())
}

fn a_kernels_static_variable_orders_its_launches(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void next(int* out) { static int n; *out = ++n; }"#;
    let (next, stream) =
        (fx.context.compile(source)?.kernel::<(InOut<i32>,)>("next")?, fx.stream()?);
    let mut outputs = (0..4).map(|_| stream.zeros(1)).collect::<Result<Vec<_>, _>>()?;
    let (graph, ()) =
        fx.context.capture_with(&CaptureOptions::new().infer_edges(true), |capture| {
            // SAFETY: the kernel writes one element.
            outputs
                .iter_mut()
                .try_for_each(|out| unsafe { capture.launch(&next, Launch::new(1, 1), (out,)) })
        })?;
    assert_eq!(graph.nodes()?.iter().map(|node| node.dependencies.len()).sum::<usize>(), 3);
    // SAFETY: as for the launches.
    unsafe { stream.replay(&graph.instantiate()?)? };
    for (count, out) in (1..).zip(&outputs) {
        assert_eq!(stream.download(out)?, [count]);
    }
    Ok(())
}

fn attributes_may_stand_for_keywords(fx: &Fixture) -> Outcome {
    let source = r#"
    __attribute__((constant)) int one = 1;
    __attribute__((device, noinline)) int mirror(int t) { return 63 - t; }
    extern "C" __attribute__((global)) void __attribute__((launch_bounds(64))) spelled(int* out) {
        __attribute__((shared)) int first[64];
        __attribute__((aligned(16), shared)) int second[64];
        int third[64] __attribute__((shared));
        int t = threadIdx.x;
        first[t] = second[t] = third[t] = t * one;
        __syncthreads();
        out[t] = first[mirror(t)] + second[mirror(t)] + third[mirror(t)];
    }"#;
    let module = compile(fx, source, CompileOptions::new())?;
    assert_eq!(run(&module, "spelled")?, Vec::from_iter((0..64).rev().map(|it| 3 * it)));
    Ok(())
}

fn a_product_is_fused_unless_that_is_ruled_out(fx: &Fixture) -> Outcome {
    #[cfg(target_arch = "x86_64")]
    require(fx.backend != Backend::Host || is_x86_feature_detected!("fma"), "the CPU has no FMA")?;
    // The product is 1 - e², which rounds to 1. No compiler knows the zeros, and no two products are one.
    let source = r#"
    extern "C" __global__ void round_once(int* out) {
        if (threadIdx.x) return;
        auto f = [=](int i) { return 1 + 0x1p-20f + out[10 + i]; };
        auto d = [=](int i) { return 1 + 0x1p-40 + out[20 + i]; };
        float g = 1 - 0x1p-20f, c = out[30] - 1, big = out[31] + 0x1p30f;
        double e = 1 - 0x1p-40;
        out[0] = f(0) * g + c != 0;
        out[1] = d(0) * e + c != 0;
        out[2] = __fmul_rn(f(1), g) + c != 0 || __fadd_rn(f(2) * g, c) != 0 || __fsub_rn(f(3) * g, -c) != 0;
        out[3] = __dmul_rn(d(1), e) + c != 0 || __dadd_rn(d(2) * e, c) != 0;
        out[4] = fmaf(f(4), g, c) != 0;
        out[5] = (f(5) + big) - big != 0;
    }"#;
    let new = CompileOptions::new;
    for (options, fused) in
        [(new(), 1), (new().fast_math(true), 1), (new().fused_multiply_add(false), 0)]
    {
        assert_eq!(
            run(&compile(fx, source, options)?, "round_once")?[..6],
            [fused, fused, 0, 0, 1, 0]
        );
    }
    Ok(())
}

/// An H200 gave the values.
fn a_cast_saturates(fx: &Fixture) -> Outcome {
    let module = compile(fx, include_str!("../kernels/casts.cu"), CompileOptions::new())?;
    let (max, min) = (i32::MAX, i32::MIN);
    let values = run(&module, "casts")?;
    assert_eq!(values[..5], [max, 0, 0, min, -1]);
    assert_eq!(values[7..13], [max, 0, 0, 5, 30, 1]);
    assert_eq!([values[13], values[14], values[16]], [0, max, 1]);
    // AMD's cards have no instruction for 64 bits, and their code for it does not saturate.
    if fx.backend != Backend::Rocm {
        assert_eq!([values[5], values[6], values[15]], [max, 0, max]);
    }
    Ok(())
}

fn the_active_lanes_are_those_of_one_branch(fx: &Fixture) -> Outcome {
    let source = r#"
    __device__ void count(int* total) {
        unsigned lanes = __activemask();
        if (threadIdx.x % 32 == __ffs(lanes) - 1) atomicAdd(total, __popc(lanes));
    }
    extern "C" __global__ void split(int* out) {
        if (threadIdx.x % 4) count(out); else count(out + 1);
    }"#;
    assert_eq!(run(&compile(fx, source, CompileOptions::new())?, "split")?[..2], [48, 16]);
    Ok(())
}
