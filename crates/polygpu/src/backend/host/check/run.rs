//! One run of a checked launch.
//!
//! Blocks run in a shuffled order, on all cores. Of several findings, the one that is earliest in
//! that order is reported: blocks before it still run, and those after it are left out. So a run
//! with the same seed reports the same, however its blocks were spread.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::explain::Scene;
use super::{Plan, heap};
use crate::Result;
use crate::backend::LaunchShape;
use crate::backend::host::abi;
use crate::backend::host::image::check::{CELL_BYTES, Cell, Check, Finding, Kind};
use crate::sync::lock;

/// What the checker remembers of one thread's shared memory. It serves all of its launches.
#[derive(Default)]
pub(in crate::backend::host) struct Shadow {
    /// Those of dynamic shared memory, and then those of static.
    cells: Vec<Cell>,
    clock: u64,
}

const DYNAMIC_CELLS: usize = abi::MAX_SHARED_BYTES / CELL_BYTES;

pub(in crate::backend::host) struct Run {
    plan: Arc<Plan>,
    shape: LaunchShape,
    blocks: u64,
    /// The block at position `p` of the order is `first + p * step`, modulo `blocks`.
    first: u64,
    step: u64,
    failed_at: AtomicU64,
    /// The finding at that position.
    earliest: Mutex<Option<Scene>>,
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
        Ok(Self {
            plan: plan.as_grown(),
            shape,
            blocks,
            first,
            step: step.unwrap_or(1),
            failed_at: u64::MAX.into(),
            earliest: Mutex::default(),
        })
    }

    /// With a seed of the user's, blocks run one after another, so that races between them replay.
    pub fn is_sequential(&self) -> bool {
        self.plan.given_seed.is_some() && !self.shape.attributes.cooperative
    }

    /// What the checker needs to run blocks from `position` on. It points into `shadow`.
    pub fn check(&self, position: u64, shadow: &mut Shadow) -> Check {
        let (plan, layout) = (&self.plan, &self.plan.image.layout);
        if shadow.cells.len() < DYNAMIC_CELLS + layout.cells() {
            shadow.cells = vec![Cell::default(); DYNAMIC_CELLS + layout.cells()];
        }
        let (dynamic_cells, static_cells) = shadow.cells.split_at_mut(DYNAMIC_CELLS);
        let block = u128::from(self.first) + u128::from(position) * u128::from(self.step);
        Check {
            regions: plan.regions.as_ptr(),
            region_count: plan.regions.len(),
            variables: layout.variables.as_ptr(),
            variable_count: layout.variables.len(),
            dynamic_bytes: self.shape.shared_bytes as usize,
            dynamic_cells: dynamic_cells.as_mut_ptr(),
            static_cells: static_cells.as_mut_ptr(),
            clock: shadow.clock,
            seed: plan.seed(),
            moves_all: plan.upsets_order(),
            position,
            block: (block % u128::from(self.blocks)) as u64,
            step: self.step,
            blocks: self.blocks,
            failed_at: self.failed_at.as_ptr(),
            allocate: heap::allocate,
            release: heap::release,
            is_allocated: heap::is_allocated,
            // SAFETY: it is all integers, and an enum that has a variant for zero.
            finding: unsafe { std::mem::zeroed::<Finding>() },
        }
    }

    /// Takes in what the checker has left in `check`.
    pub fn note(&self, check: &Check, shadow: &mut Shadow, dynamic_shared: *mut u8) {
        shadow.clock = check.clock;
        if check.finding.kind != Kind::None {
            let mut earliest = lock(&self.earliest);
            if check.position < self.failed_at.fetch_min(check.position, Relaxed) {
                let (finding, dynamic_shared) = (check.finding, dynamic_shared.addr());
                *earliest = Some(Scene { finding, dynamic_shared, shape: self.shape });
            }
        }
    }

    pub fn has_finding(&self) -> bool {
        self.failed_at.load(Relaxed) != u64::MAX
    }

    /// The finding, once all blocks have ended.
    ///
    /// # Safety
    ///
    /// The image is still loaded.
    pub unsafe fn outcome(&self) -> Result<()> {
        // SAFETY: as the caller promises.
        lock(&self.earliest)
            .take()
            .map_or(Ok(()), |scene| Err(unsafe { scene.explain(&self.plan) }))
    }
}
