//! The work that a stream queues.

use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::check::unwritten;
use super::ipc::Segment;
use super::pool::{self, Grid};
use super::queue::{Position, Queue};
use super::signal;
use super::workspace::Workspace;
use crate::backend::{Address, CpuWork, Pattern, Rectangle, SignalStep, address, pointer};

#[derive(Clone)]
pub(super) enum Operation {
    Launch(Grid),
    /// In checked mode, a kernel that is not instrumented, and the ranges that it may write.
    UncheckedLaunch(Grid, Arc<[(Address, usize)]>),
    /// In checked mode, makes that many bytes a new buffer's.
    Poison(Address, usize),
    Copy {
        target: Address,
        source: Address,
        bytes: usize,
    },
    Copy2d {
        target: Address,
        source: Address,
        shape: Rectangle,
    },
    /// Stores bytes that were taken when it was queued.
    Write {
        target: Address,
        bytes: Arc<[u8]>,
    },
    Fill {
        target: Address,
        pattern: Pattern,
        count: usize,
    },
    /// Holds the stream until another gets that far.
    Wait(Position),
    Signal(SignalStep),
    /// Tells other processes that an event's record is reached.
    Reach(Arc<Segment>, u64),
    WaitReached(Arc<Segment>, u64),
    /// A graph's nodes, each after those that it depends on.
    Sequence(Arc<Vec<Operation>>),
    /// Another library's work.
    Call(CpuWork),
    /// Notes the time.
    Stamp(Arc<OnceLock<Instant>>),
}

impl Operation {
    /// # Safety
    ///
    /// The memory and code that the operation names are live, and nothing else conflicts with its
    /// use of them.
    pub(super) unsafe fn run(&self, workspace: &mut Workspace, queue: &Queue) {
        let Queue { findings, fault, .. } = queue;
        // SAFETY: the caller vouches for the ranges and the kernel.
        unsafe {
            match *self {
                _ if fault.has_happened() => {}
                Self::Launch(ref grid) if !queue.is_checked => pool::run(grid, fault, workspace),
                // Later kernels would work on what the faulty one has left undone.
                Self::Launch(_) | Self::UncheckedLaunch(..) if !findings.is_empty() => {}
                Self::Launch(ref grid) => {
                    pool::run_checked(grid, workspace).unwrap_or_else(|error| findings.add(error));
                }
                Self::UncheckedLaunch(ref grid, ref writes) => {
                    writes.iter().for_each(|&(start, bytes)| unwritten::note_written(start, bytes));
                    pool::run_checked(grid, workspace).unwrap_or_else(|error| findings.add(error));
                }
                Self::Poison(start, bytes) => unwritten::poison(start, bytes),
                Self::Copy { target, source, bytes } => copy(target, source, bytes),
                Self::Copy2d { target, source, shape } => (0..shape.rows).for_each(|row| {
                    let (to, from) = (row * shape.target_pitch, row * shape.source_pitch);
                    copy(target + to as Address, source + from as Address, shape.width);
                }),
                Self::Write { target, ref bytes } => {
                    copy(target, address(bytes.as_ptr()), bytes.len());
                }
                Self::Fill { target, pattern, count } => match pattern {
                    Pattern::U8(value) => fill(target, &[value], count),
                    Pattern::U16(value) => fill(target, &value.to_ne_bytes(), count),
                    Pattern::U32(value) => fill(target, &value.to_ne_bytes(), count),
                },
                Self::Wait(ref position) => position.wait(),
                Self::Signal(step) => signal::run(step, fault),
                Self::Reach(ref event, record) => event.reach(record),
                Self::WaitReached(ref event, record) => {
                    signal::watch(fault, || event.has_reached(record))
                }
                Self::Sequence(ref steps) => {
                    steps.iter().for_each(|step| step.run(workspace, queue))
                }
                Self::Call(ref work) => work.upgrade().into_iter().for_each(|work| work()),
                Self::Stamp(ref time) => drop(time.set(Instant::now())),
            }
        }
    }
}

/// # Safety
///
/// Both ranges are live. They overlap only as two buffers of one module global.
pub(super) unsafe fn copy(target: Address, source: Address, bytes: usize) {
    unwritten::note_written(target, bytes);
    // SAFETY: as the caller promises.
    unsafe { ptr::copy::<u8>(pointer(source), pointer(target), bytes) }
}

/// Fills by `memset` or `memcpy`, so that it is fast in a debug build too.
///
/// # Safety
///
/// `count` elements at `target` are live, and there is at least one.
unsafe fn fill(target: Address, element: &[u8], count: usize) {
    const CACHED_BYTES: usize = 16 << 10;
    let total = element.len() * count;
    unwritten::note_written(target, total);
    // SAFETY: every write is within `total`, and each copy reads only what is already filled.
    unsafe {
        if element.iter().all(|&byte| byte == element[0]) {
            return pointer::<u8>(target).write_bytes(element[0], total);
        }
        copy(target, address(element.as_ptr()), element.len());
        let mut done = element.len();
        while done < total {
            let step = done.min(CACHED_BYTES).min(total - done);
            copy(target + done as Address, target, step);
            done += step;
        }
    }
}
