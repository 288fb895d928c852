//! The launch path stays off the heap, and a long run does not grow.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use polygpu::Backend;

use crate::harness::*;

tests![
    a_warm_launch_makes_no_heap_allocation,
    host_memory_stays_flat_with_synchronizing,
    host_memory_stays_flat_without_synchronizing
];

pub static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts each thread's allocations, and the process's live bytes.
/// The provided `realloc` and `alloc_zeroed` call `alloc`.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and the counter neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the pointer came from `System`, through `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn a_warm_launch_makes_no_heap_allocation(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Host, "the host backend queues its work on the heap")?;
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let (a, b, mut sum) = (stream.upload(&[1; 32])?, stream.upload(&[2; 32])?, stream.zeros(32)?);
    kernels.add(&stream, &a, &b, &mut sum)?;

    let count = sized(5000, 10);
    let before = ALLOCATIONS.get();
    assert!(before > 0, "the counting allocator is not in use");
    for _ in 0..count {
        kernels.add(&stream, &a, &b, &mut sum)?;
    }
    assert_eq!(ALLOCATIONS.get() - before, 0, "launches allocated");
    assert_same(&stream.download(&sum)?, &[3; 32]);
    Ok(())
}

fn host_memory_stays_flat_with_synchronizing(fx: &Fixture) -> Outcome {
    fx.in_child(&[], || check_flat(fx, true))?.outcome()
}

fn host_memory_stays_flat_without_synchronizing(fx: &Fixture) -> Outcome {
    fx.in_child(&[], || check_flat(fx, false))?.outcome()
}

pub fn resident_bytes() -> Outcome<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Ok(line.expect("Linux reports it").trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

/// Allocates, launches and drops, now and then on a second stream.
fn check_flat(fx: &Fixture, synchronizes: bool) -> Outcome {
    // Room for the host backend's full queues, and for the events of a GPU's.
    const HEAP_SLACK: usize = 1 << 20;
    const RESIDENT_SLACK: usize = 64 << 20;
    let _limit = fx.cache_limit(1 << 20)?;
    let (kernels, streams) = (fx.basic()?, [fx.stream()?, fx.stream()?]);
    let one = streams[0].upload(&[1])?;
    let mut count = streams[0].zeros(1)?;
    let mut run = |steps: u32| -> Outcome {
        for step in 0..steps {
            let stream = &streams[usize::from(step % 64 == 0)];
            let mut next = stream.alloc(1)?;
            kernels.add(stream, &count, &one, &mut next)?;
            count = next;
            if synchronizes && step % 50 == 0 {
                stream.synchronize()?;
            }
        }
        Ok(())
    };
    let steps = sized(if fx.backend == Backend::Host { 40_000 } else { 1_000_000 }, 500);
    run(steps / 10)?;
    let (heap, resident) = (LIVE_BYTES.load(Relaxed), resident_bytes()?);
    run(steps)?;
    let grown = LIVE_BYTES.load(Relaxed).saturating_sub(heap);
    assert!(grown < HEAP_SLACK, "the heap grew by {grown} bytes in {steps} steps");
    let grown = resident_bytes()?.saturating_sub(resident);
    assert!(grown < RESIDENT_SLACK, "the process grew by {grown} bytes in {steps} steps");
    assert_eq!(streams[0].download(&count)?, [steps + steps / 10]);
    Ok(())
}
