//! Checked mode, which finds bugs in kernels.
//!
//! The work is split three ways:
//!
//! 1. `polygpu-compile` has the C++ compiler instrument every load and store, and links the checker of
//!    `include/checker` into the image.
//! 2. For each launch, this module lists the memory that the kernel may use, and `run` hands that
//!    to the checker with a shuffled order of blocks. The checker stops a block at its first finding.
//!    It keeps its records in the `arena`, and `unwritten` tells it which bytes have no value yet.
//! 3. `explain` puts the finding into words, and `findings` passes it to whoever waits for the
//!    kernel. Only the kernel's stream is spoilt, since tests that run at once may share a context.

mod arena;
mod explain;
mod findings;
mod growth;
mod heap;
mod lines;
mod run;
mod types;
pub(super) mod unwritten;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(super) use self::findings::StreamFindings;
use self::growth::Growth;
pub(super) use self::run::{Run, Shadow};
use super::image::check::{Layout, Region};
use super::modules::Function;
use super::operation::Operation;
use super::{HostContext, kernels};
use crate::backend::{
    Address, Checking, DeclaredLaunch, DeclaredMemory, ExecutableHandle, NodeHandle, Report,
    StreamHandle,
};
use crate::{Error, Result};

/// The seed, unless the user gives one. It is fixed, so that a test does the same each time.
pub(super) const DEFAULT_SEED: u64 = 1;

/// The log of a module that was loaded in checked mode, but not compiled in it.
pub(super) const NOT_CHECKED: &str = "note: checked mode does not check this module's kernels, since \
                                      they were compiled ahead of time or for the linker\n";

/// A loaded image that was compiled in checked mode.
pub(super) struct CheckedImage {
    /// Kept for its line numbers.
    bytes: Vec<u8>,
    /// Where it is loaded.
    base: usize,
    layout: Layout,
}

impl CheckedImage {
    /// `None` if the image is an ordinary one.
    pub fn new(bytes: &[u8], base: usize) -> Option<Arc<Self>> {
        Layout::of(bytes).map(|layout| Arc::new(Self { bytes: bytes.into(), base, layout }))
    }

    /// A variable is writable, unless the launch has `declared` that it only reads all of it.
    fn regions(&self, declared: &[DeclaredMemory]) -> impl Iterator<Item = Region> {
        let constants = self.layout.constants.iter().map(|range| (range, false));
        let globals = self.layout.globals.iter().map(|(range, _)| (range, true));
        constants.chain(globals).map(move |(range, is_writable)| {
            let (start, bytes) = (self.base + range.start, range.len());
            let is_read_only = |it: &DeclaredMemory| {
                !it.is_writable && (it.address as usize, it.bytes) == (start, bytes)
            };
            let is_writable = is_writable && !declared.iter().any(is_read_only);
            Region { start, bytes, is_writable, ..Region::default() }
        })
    }
}

/// What one launch of a checked kernel is held to.
#[derive(Clone)]
pub(super) struct Plan {
    kernel: String,
    image: Arc<CheckedImage>,
    declared: Vec<DeclaredMemory>,
    /// The index and value of each pointer that was passed without its buffer.
    bare_pointers: Vec<(usize, usize)>,
    /// All that the kernel may use, but for stacks, shared memory and the heap. `declared` is first.
    regions: Vec<Region>,
    /// In a graph, the places in `declared` that reach to the end of a growable buffer.
    growing: Vec<(usize, Growth)>,
    given_seed: Option<u64>,
    /// The arguments are not of the kernel's types, so it must not run.
    mismatch: Option<Error>,
}

impl Plan {
    fn seed(&self) -> u64 {
        self.given_seed.unwrap_or(DEFAULT_SEED)
    }

    /// The default seed is sure to upset the usual order. Others may give any, or some races
    /// between two blocks or warps would never show.
    fn upsets_order(&self) -> bool {
        self.seed() == DEFAULT_SEED
    }

    /// The same, with its growable buffers as long as they are now.
    fn as_grown(self: &Arc<Self>) -> Arc<Self> {
        let mut plan = self.clone();
        for &(index, ref growth) in &self.growing {
            let Plan { declared, regions, .. } = Arc::make_mut(&mut plan);
            declared[index].bytes = growth.end().saturating_sub(regions[index].start);
            regions[index].bytes = declared[index].bytes;
        }
        plan
    }
}

impl HostContext {
    /// # Safety
    ///
    /// As for [`kernels::grid`].
    unsafe fn checked_operation(
        &self,
        launch: DeclaredLaunch<'_>,
        in_graph: bool,
    ) -> Result<Operation> {
        let DeclaredLaunch { function, shape, arguments, types: given, memory } = launch;
        // SAFETY: as the caller promises.
        let mut grid = unsafe { kernels::grid(function, shape, arguments)? };
        // SAFETY: a live handle points to a function of a loaded module.
        let function = unsafe { &*function.0.cast::<Function>() };
        let Some(image) = &function.checked else {
            let writes = memory.iter().filter(|it| it.is_writable).map(|it| (it.address, it.bytes));
            return Ok(Operation::UncheckedLaunch(grid, writes.collect()));
        };

        // SAFETY: the function is one of a checked image.
        let taken = unsafe { types::of_parameters(function.entry.kernel) };
        let is_bare = |&index: &usize| {
            taken[index].is_pointer() && memory.iter().all(|it| it.argument != Some(index))
        };
        // SAFETY: an argument has its parameter's size, which for these is a pointer's.
        let value = |index: usize| unsafe { arguments[index].cast::<usize>().read_unaligned() };
        let buffers = memory.iter().map(|it| Region {
            start: it.address as usize,
            bytes: it.bytes,
            is_writable: it.is_writable,
            ..Region::default()
        });
        let bare_pointers: Vec<_> =
            (0..taken.len()).filter(is_bare).map(|it| (it, value(it))).collect();
        let is_null = |index| bare_pointers.contains(&(index, 0));
        let growing = (memory.iter().enumerate().filter(|_| in_graph))
            .filter_map(|(index, it)| Some((index, Growth::ending(it)?)))
            .collect();
        let kernel = function.signature.name().to_owned();
        grid.plan = Some(Arc::new(Plan {
            mismatch: types::mismatch(&kernel, &taken, &given, is_null),
            kernel,
            image: image.clone(),
            bare_pointers,
            regions: buffers.chain(image.regions(&memory)).collect(),
            growing,
            declared: memory,
            given_seed: self.seed,
        }));
        Ok(Operation::Launch(grid))
    }
}

impl Checking for HostContext {
    unsafe fn launch(&self, stream: StreamHandle, launch: DeclaredLaunch<'_>) -> Result<()> {
        // SAFETY: the caller keeps the stream, the module and the kernel's memory alive.
        unsafe {
            let queue = Self::queue(stream);
            let in_graph = queue.with_capture(|branch| branch.is_some());
            queue.submit(self.checked_operation(launch, in_graph)?);
        }
        Ok(())
    }

    unsafe fn update_launch(
        &self,
        executable: ExecutableHandle,
        node: NodeHandle,
        launch: DeclaredLaunch<'_>,
    ) -> Result<()> {
        // SAFETY: the handles are live, and no other thread uses the executable.
        unsafe { Self::replace_node(executable, node, self.checked_operation(launch, true)?) };
        Ok(())
    }

    unsafe fn poison(&self, stream: Option<StreamHandle>, address: Address, bytes: usize) {
        // SAFETY: the caller keeps the stream and the range alive, and all other use off the range.
        unsafe {
            match stream {
                Some(stream) => drop(Self::queue(stream).submit(Operation::Poison(address, bytes))),
                None => unwritten::poison(address, bytes),
            }
        }
    }

    fn note_written(&self, address: Address, bytes: usize) {
        unwritten::note_written(address, bytes);
    }

    fn exempt(&self, address: Address, bytes: usize) -> Arc<dyn Send + Sync> {
        heap::exempt(address as usize..address as usize + bytes)
    }

    fn follow_growth(&self, address: Address) -> Arc<AtomicUsize> {
        growth::follow(address as usize)
    }

    unsafe fn on_finding(&self, stream: StreamHandle, report: Report) {
        // SAFETY: the stream is live.
        unsafe { Self::queue(stream) }.findings.report.get_or_init(|| report);
    }
}
