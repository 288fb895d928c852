//! Outside checked mode, a kernel's fault on the CPU kills its context and nothing else.

use polygpu::{Backend, CompileOptions, ErrorKind, HostOptions, InOut, Launch};

use crate::harness::*;

tests![each_kind_of_fault_is_an_error, a_fault_releases_the_blocks_that_wait_for_it];

const SOURCE: &str = r#"#define KERNEL(name) extern "C" __global__ void name(int* out)
KERNEL(asserts) { __syncthreads(); assert(blockIdx.x != 1 || threadIdx.x != 37); }
KERNEL(traps) { __trap(); }
KERNEL(traps_built_in) { __builtin_trap(); }
KERNEL(deadlocks) { if (threadIdx.x % 32 < 16) __syncwarp(); __syncthreads(); }
KERNEL(leaves_itself_out) { __syncwarp(1); }
KERNEL(never_arrives) { if (blockIdx.x == 0) __trap(); polygpu_grid_sync(); }
KERNEL(never_signals) { if (blockIdx.x == 0) __trap(); while (!*(volatile int*)out) {} }"#;

/// The kernel fails in a context of its own, which is then dead.
fn faults(fx: &Fixture, name: &str, launch: Launch, mentions: &[&str]) -> Outcome {
    require(fx.backend == Backend::Host, "a GPU's fault would end the other tests' context too")?;
    let context = host_context(&HostOptions::new())?;
    let module = context.compile_with(SOURCE, &CompileOptions::new().name("faults.cu"))?;
    let (stream, other) = (context.stream()?, context.stream()?);
    let mut out = stream.zeros(1)?;
    // SAFETY: the kernels read at most one element.
    unsafe { stream.launch(&module.kernel::<(InOut<i32>,)>(name)?, launch, (&mut out,))? };
    assert_error(stream.download(&out), ErrorKind::DeviceFault, mentions);
    assert_error(other.upload(&[1]), ErrorKind::DeviceFault, &[name]);
    fx.check_usable()
}

fn each_kind_of_fault_is_an_error(fx: &Fixture) -> Outcome {
    let launch = Launch::new(100, 64);
    let asserted =
        "kernel `asserts`, block (1, 0, 0), thread (37, 0, 0), at faults.cu:2: assertion `";
    faults(fx, "asserts", launch, &[asserted])?;
    faults(fx, "traps", launch, &["faults.cu:3: __trap()"])?;
    faults(fx, "traps_built_in", launch, &["faults.cu:4: __trap()"])?;
    faults(fx, "deadlocks", launch, &["deadlock"])?;
    faults(fx, "leaves_itself_out", launch, &["leaves out the calling lane"])
}

fn a_fault_releases_the_blocks_that_wait_for_it(fx: &Fixture) -> Outcome {
    let blocks = fx.device().limits().multiprocessors;
    faults(fx, "never_arrives", Launch::new(blocks, 64).cooperative(), &["__trap()"])?;
    faults(fx, "never_signals", Launch::new(blocks, 64), &["__trap()"])?;
    faults(fx, "never_signals", Launch::new(blocks, 1), &["__trap()"])
}
