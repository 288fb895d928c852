//! What a thread needs to run blocks: dynamic shared memory, and stacks for fibers.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use memmap2::{Advice, MmapRaw};

use super::abi::{GUARD_BYTES, MAX_SHARED_BYTES};
use super::check::Shadow;
use super::memory::anonymous;
use super::stacks::{self, Stacks};
use crate::{Error, Result};

/// A block's first thread runs on the thread's own stack, which `RUST_MIN_STACK` must not shrink.
const THREAD_STACK_BYTES: usize = 2 << 20;

/// Starts a thread that can run blocks.
pub(super) fn spawn(
    name: &str,
    body: impl FnOnce(&mut Workspace) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let failed = |error| {
        Error::io("start a thread for the host backend", error)
            .with_advice("check the limits on processes and address space (`ulimit -u`, `-v`)")
    };
    let mut shared = Guarded::new(GUARD_BYTES + MAX_SHARED_BYTES + GUARD_BYTES).map_err(failed)?;
    shared.guard(0, GUARD_BYTES);
    shared.guard(GUARD_BYTES + MAX_SHARED_BYTES, GUARD_BYTES);
    let mut workspace =
        Workspace { shared, stacks: None, block_threads: 0, shadow: Shadow::default() };
    let builder = std::thread::Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES);
    builder.spawn(move || body(&mut workspace)).map_err(failed)
}

/// It stays with one thread for that thread's life.
pub(super) struct Workspace {
    shared: Guarded,
    /// Taken when a block first needs fibers, and held until [`finish`](Self::finish).
    stacks: Option<Stacks>,
    /// The size of the blocks that it is running.
    pub block_threads: usize,
    pub shadow: Shadow,
}

impl Workspace {
    pub(super) fn dynamic_shared(&self) -> *mut u8 {
        self.shared.start().wrapping_add(GUARD_BYTES)
    }

    fn stacks(&mut self, count: usize) -> Option<*mut u8> {
        self.stacks = self.stacks.take().or_else(|| stacks::take(self.block_threads));
        self.stacks.as_mut()?.first(count)
    }

    /// Its thread has run its last block of a grid.
    pub(super) fn finish(&mut self) {
        if let Some(stacks) = self.stacks.take() {
            stacks::give_back(stacks);
        }
    }
}

/// [`Launch::stacks`](super::abi::Launch::stacks).
///
/// # Safety
///
/// `workspace` is the calling thread's [`Workspace`], and `count` is within a block's limit.
pub(super) unsafe extern "C" fn stacks(workspace: *mut c_void, count: u32) -> *mut u8 {
    // SAFETY: as the caller promises; nothing else uses the workspace while a block runs.
    let workspace = unsafe { &mut *workspace.cast::<Workspace>() };
    workspace.stacks(count as usize).unwrap_or(std::ptr::null_mut())
}

/// Guards made with `mprotect`. Each costs two of the 65,530 mappings that Linux allows a process
/// by default, so on a machine with many cores they must stop before they starve the program.
static SPLITTING_GUARDS: AtomicUsize = AtomicUsize::new(0);
const MAX_SPLITTING_GUARDS: usize = 20_000;

/// A mapping in which parts can be made to fault.
pub(super) struct Guarded {
    mapping: MmapRaw,
    splitting_guards: usize,
}

impl Guarded {
    pub(super) fn new(bytes: usize) -> std::io::Result<Self> {
        let mapping = anonymous(bytes)?;
        // Huge pages would commit whole stacks, of which only the tops are used.
        let _ = mapping.advise(Advice::NoHugePage);
        Ok(Self { mapping, splitting_guards: 0 })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr()
    }

    /// Guards the unused `bytes` at `offset`, if the system has room for that.
    pub(super) fn guard(&mut self, offset: usize, bytes: usize) {
        let start = self.start().wrapping_add(offset).cast();
        /// From Linux 6.13: a guard that does not split the mapping.
        const MADV_GUARD_INSTALL: libc::c_int = 102;
        // SAFETY: the range is in the mapping, and holds nothing.
        if unsafe { libc::madvise(start, bytes, MADV_GUARD_INSTALL) } == 0 {
            return;
        }
        let take = |count| (count < MAX_SPLITTING_GUARDS).then_some(count + 1);
        if SPLITTING_GUARDS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok() {
            self.splitting_guards += 1;
            // SAFETY: the range is in the mapping, and holds nothing.
            unsafe { libc::mprotect(start, bytes, libc::PROT_NONE) };
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        SPLITTING_GUARDS.fetch_sub(self.splitting_guards, Ordering::Relaxed);
    }
}
