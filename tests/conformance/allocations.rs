//! The launch path stays off the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use polygpu::Backend;

use crate::harness::*;

tests![a_warm_launch_makes_no_heap_allocation];

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts each thread's allocations. The provided `realloc` and `alloc_zeroed` call `alloc`.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and the counter neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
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
