//! One run of a checked launch.
//!
//! Blocks run in a shuffled order, on all cores. Of several findings, the one that is earliest in
//! that order is reported: blocks before it still run, and those after it are left out. So a run
//! with the same seed reports the same, however its blocks were spread, unless two blocks race.

use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use memmap2::MmapRaw;

use super::arena::{self, Arena};
use super::explain::Scene;
use super::unwritten::{self, Fresh};
use super::{Plan, heap};
use crate::backend::LaunchShape;
use crate::backend::host::abi;
use crate::backend::host::image::check::{
    CELL_BYTES, CHECKER_BYTES, CHUNK_BYTES, Check, Finding, GRID_BYTES, Kind, OVERFLOW_BYTES,
    OVERFLOWS, Region, WORD_BYTES,
};
use crate::backend::host::memory::anonymous;
use crate::sync::lock;
use crate::{Error, Result};

/// The checker's memory on one thread. It serves all of that thread's launches.
#[derive(Default)]
pub(in crate::backend::host) struct Shadow {
    /// Other threads' checkers read it while they share a launch, so it never moves.
    checker: Option<MmapRaw>,
    /// Those of dynamic shared memory, and then those of static, and how many there are.
    cells: Option<(MmapRaw, usize)>,
}

/// A larger grid only starts at another block. Scattered, it would wait for memory most of the time.
const MAX_SCATTERED_BLOCKS: u64 = 1024;

const DYNAMIC_CELLS: usize = abi::MAX_SHARED_BYTES / WORD_BYTES;

impl Shadow {
    /// The checker's own state, and that many cells.
    fn provide(&mut self, count: usize) -> io::Result<[*mut u8; 2]> {
        let checker = self.checker.take().map_or_else(|| anonymous(CHECKER_BYTES), Ok)?;
        let checker = self.checker.insert(checker).as_mut_ptr();
        let cells = match self.cells.take().filter(|&(_, known)| known >= count) {
            Some(cells) => cells,
            None => (anonymous(count * CELL_BYTES)?, count),
        };
        Ok([checker, self.cells.insert(cells).0.as_mut_ptr()])
    }
}

/// The one table of the process.
fn overflows() -> io::Result<*mut u8> {
    static TABLE: Mutex<Option<MmapRaw>> = Mutex::new(None);
    let mut table = lock(&TABLE);
    let mapping = table.take().map_or_else(|| anonymous(OVERFLOWS * OVERFLOW_BYTES), Ok)?;
    Ok(table.insert(mapping).as_mut_ptr())
}

fn no_memory(error: io::Error) -> Error {
    Error::io("get memory for the records of checked mode", error)
}

fn take(arena: &Arena, bytes: usize) -> Result<*mut c_void> {
    let start = Some(arena.take(bytes)).filter(|start| !start.is_null());
    start.ok_or_else(|| no_memory(io::ErrorKind::OutOfMemory.into()))
}

/// Gives a table of chunks to each region that can be written, also through one that overlaps it.
fn add_shadows(regions: &mut [Region], arena: &Arena) -> Result<()> {
    let mut sorted = Vec::from_iter(regions.iter_mut().filter(|it| it.bytes > 0));
    sorted.sort_by_key(|it| it.start);
    let mut rest = &mut sorted[..];
    while let Some(start) = rest.first().map(|it| it.start) {
        let (mut end, mut count) = (start + 1, 0);
        while let Some(next) = rest.get(count).filter(|it| it.start < end) {
            (end, count) = (end.max(next.start + next.bytes), count + 1);
        }
        let overlapping;
        (overlapping, rest) = rest.split_at_mut(count);
        if overlapping.iter().any(|it| it.is_writable) {
            let (first, entry) = (start / CHUNK_BYTES, size_of::<usize>());
            let table = take(arena, (end.div_ceil(CHUNK_BYTES) - first) * entry)?;
            let chunks = table.expose_provenance().wrapping_sub(first * entry);
            overlapping.iter_mut().for_each(|it| it.chunks = chunks);
        }
    }
    Ok(())
}

pub(in crate::backend::host) struct Run {
    plan: Arc<Plan>,
    shape: LaunchShape,
    /// Those of the plan, with their tables.
    regions: Vec<Region>,
    /// It keeps the tables of written bytes alive.
    _fresh: Vec<Arc<Fresh>>,
    arena: Arena,
    /// What the checkers of its threads share.
    grid: AtomicPtr<c_void>,
    needs_trials: AtomicBool,
    blocks: u64,
    /// The block at position `p` of the order is `first + p * step`, modulo `blocks`.
    first: u64,
    step: u64,
    failed_at: AtomicU64,
    /// The finding at that position.
    earliest: Mutex<Option<Scene>>,
    /// Some blocks could not run.
    failure: OnceLock<Error>,
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Run {
    /// Fails if the kernel must not run.
    pub fn new(plan: &Arc<Plan>, shape: LaunchShape) -> Result<Self> {
        plan.mismatch.clone().map_or(Ok(()), Err)?;
        let blocks: u64 = shape.grid.iter().map(|&size| u64::from(size)).product();
        let seed = plan.seed();
        let draw = |what: u8| BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, what));
        let skipped = u64::from(plan.upsets_order());
        let first = (skipped + draw(0) % (blocks - skipped).max(1)) % blocks;
        let least = 1 + skipped + draw(1) % blocks.saturating_sub(1 + skipped).max(1);
        // A step of 1 is the last resort.
        let step = (least..blocks).find(|&step| greatest_common_divisor(step, blocks) == 1);
        let step = step.filter(|_| blocks <= MAX_SCATTERED_BLOCKS);

        let (plan, arena) = (plan.as_grown(), Arena::default());
        let mut regions = plan.regions.clone();
        add_shadows(&mut regions, &arena)?;
        let fresh = regions[..plan.declared.len()].iter_mut().filter_map(|region| {
            let fresh = unwritten::find(region.start..region.start + region.bytes)?;
            (region.written, region.fresh_end) = (fresh.table(), fresh.range.end);
            Some(fresh)
        });
        Ok(Self {
            _fresh: fresh.collect(),
            plan,
            shape,
            regions,
            grid: take(&arena, GRID_BYTES)?.into(),
            arena,
            needs_trials: false.into(),
            blocks,
            first,
            step: step.unwrap_or(1),
            failed_at: u64::MAX.into(),
            earliest: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    /// With a seed of the user's, blocks run one after another, so that races between them replay.
    pub fn is_sequential(&self) -> bool {
        self.plan.given_seed.is_some() && !self.shape.attributes.cooperative
    }

    /// Once all blocks have ended: whether the checker needs one more call, for its trials.
    pub fn needs_trials(&self) -> bool {
        self.needs_trials.load(Relaxed) && !self.has_failed()
    }

    /// What the checker needs to run `count` blocks from `position` on, or with none its trials.
    /// It points into `shadow`. If it is `None`, the run has failed.
    pub fn check(&self, position: u64, count: u64, shadow: &mut Shadow) -> Option<Check> {
        let (plan, layout) = (&self.plan, &self.plan.image.layout);
        let memory = shadow.provide(DYNAMIC_CELLS + layout.cells());
        let memory = memory.and_then(|own| Ok((own, overflows()?)));
        let ([checker, cells], overflows) =
            memory.map_err(|error| self.failure.get_or_init(|| no_memory(error))).ok()?;
        let block = u128::from(self.first) + u128::from(position) * u128::from(self.step);
        Some(Check {
            regions: self.regions.as_ptr(),
            region_count: self.regions.len(),
            variables: layout.variables.as_ptr(),
            variable_count: layout.variables.len(),
            dynamic_bytes: self.shape.shared_bytes as usize,
            checker,
            dynamic_cells: cells,
            static_cells: cells.wrapping_add(DYNAMIC_CELLS * CELL_BYTES),
            grid: self.grid.load(Relaxed),
            overflows,
            seed: plan.seed(),
            moves_all: plan.upsets_order(),
            runs_trials: count == 0,
            needs_trials: false,
            position,
            block: (block % u128::from(self.blocks)) as u64,
            step: self.step,
            blocks: self.blocks,
            failed_at: self.failed_at.as_ptr(),
            arena: (&raw const self.arena).cast(),
            take: arena::take,
            allocate: heap::allocate,
            release: heap::release,
            is_allocated: heap::is_allocated,
            // SAFETY: it is all integers, and enums that have a variant for zero.
            finding: unsafe { std::mem::zeroed::<Finding>() },
        })
    }

    /// Takes in what the checker has left in `check`.
    pub fn note(&self, check: &Check) {
        self.needs_trials.fetch_or(check.needs_trials, Relaxed);
        if check.finding.kind != Kind::None {
            let mut earliest = lock(&self.earliest);
            if check.position < self.failed_at.fetch_min(check.position, Relaxed) {
                *earliest = Some(Scene { finding: check.finding, shape: self.shape });
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed_at.load(Relaxed) != u64::MAX || self.failure.get().is_some()
    }

    /// The finding, once all blocks have ended.
    ///
    /// # Safety
    ///
    /// The image is still loaded.
    pub unsafe fn outcome(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        // SAFETY: as the caller promises.
        lock(&self.earliest)
            .take()
            .map_or(Ok(()), |scene| Err(unsafe { scene.explain(&self.plan) }))
    }
}
