//! The stack and the heap of kernels. A limit stays set, so each test has a process of its own.

use polygpu::{Backend, ErrorKind, InOut, KernelLimit, Launch};

use crate::harness::*;

tests![
    a_larger_stack_lets_a_kernel_recurse,
    a_larger_heap_serves_a_large_malloc,
    a_stack_that_is_too_large_is_refused_and_changes_nothing,
];

const RECURSE: &str = r#"
__device__ __noinline__ int depth(int n) {
    volatile int room[16];
    room[n & 15] = n;
    return n ? depth(n - 1) + room[n & 15] - n + 1 : 0;
}
extern "C" __global__ void run(int* out, int n) { out[threadIdx.x] = depth(n); }"#;

const ALLOCATE: &str = r#"
extern "C" __global__ void run(int* out, int bytes) {
    volatile char* memory = (volatile char*)malloc(bytes);
    if (memory) memory[bytes - 1] = 7, *out = memory[bytes - 1];
    free((void*)memory);
}"#;

fn run(fx: &Fixture, source: &'static str, threads: usize, argument: i32) -> Outcome<Vec<i32>> {
    let (stream, kernel) = (fx.stream()?, fx.module(source)?.kernel::<(InOut<i32>, i32)>("run")?);
    let mut out = stream.zeros(threads)?;
    // SAFETY: each thread writes its own element.
    unsafe { stream.launch(&kernel, Launch::new(1, threads), (&mut out, argument))? };
    Ok(stream.download(&out)?)
}

fn a_larger_stack_lets_a_kernel_recurse(fx: &Fixture) -> Outcome {
    let child = fx.in_child(&[], || {
        fx.context.set_kernel_limit(KernelLimit::Stack, 32 << 10)?;
        assert!(fx.context.kernel_limit(KernelLimit::Stack)? >= 32 << 10);
        assert_eq!(run(fx, RECURSE, 2, 200)?, [200; 2]);
        Ok(())
    });
    child?.outcome()
}

fn a_larger_heap_serves_a_large_malloc(fx: &Fixture) -> Outcome {
    let child = fx.in_child(&[], || {
        fx.context.set_kernel_limit(KernelLimit::Heap, 64 * MIB)?;
        assert!(fx.context.kernel_limit(KernelLimit::Heap)? >= 64 * MIB);
        assert_eq!(run(fx, ALLOCATE, 1, 32 << 20)?, [7]);
        if fx.backend == Backend::Cuda {
            let late = fx.context.set_kernel_limit(KernelLimit::Heap, 128 * MIB);
            assert_error(late, ErrorKind::InvalidArgument, &["heap", "before the first launch"]);
        }
        Ok(())
    });
    child?.outcome()
}

fn a_stack_that_is_too_large_is_refused_and_changes_nothing(fx: &Fixture) -> Outcome {
    let child = fx.in_child(&[], || {
        let before = fx.context.kernel_limit(KernelLimit::Stack)?;
        let refused = fx.context.set_kernel_limit(KernelLimit::Stack, 16 * MIB);
        assert_error(refused, ErrorKind::InvalidArgument, &["stack of 16777216 bytes"]);
        assert_eq!(fx.context.kernel_limit(KernelLimit::Stack)?, before);
        fx.check_usable()
    });
    child?.outcome()
}
