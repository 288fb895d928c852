//! Spreads a grid's blocks over the cores.
//!
//! One pool serves the process. The stream's own thread works on its grid too, so a launch makes
//! progress even while other streams keep the whole pool busy.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use smallvec::SmallVec;

use super::abi;
use super::check::{Plan, Run};
use super::fault::FirstFault;
use super::workspace::{self, Workspace};
use crate::backend::LaunchShape;
use crate::sync::{lock, wait_while};
use crate::{Error, ErrorKind, Result};

/// A kernel in a loaded image.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub run_blocks: abi::RunBlocks,
    pub kernel: *const abi::Kernel,
    /// Its module owns it.
    pub name: *const str,
}

// SAFETY: it points to code and constants.
unsafe impl Send for Entry {}
// SAFETY: as above.
unsafe impl Sync for Entry {}

/// One launch.
#[derive(Clone)]
pub(super) struct Grid {
    pub entry: Entry,
    pub shape: LaunchShape,
    /// Packed, without padding. The usual few need no allocation.
    pub arguments: SmallVec<[u8; 128]>,
    /// What it is held to, if the kernel is a checked one.
    pub plan: Option<Arc<Plan>>,
}

impl Grid {
    /// # Safety
    ///
    /// The kernel is loaded and safe to run with these arguments, and the blocks are in the grid.
    /// There is a `run` if the kernel is a checked one.
    unsafe fn run_blocks(
        &self,
        first: u64,
        count: u64,
        run: Option<&Run>,
        first_fault: &FirstFault,
        workspace: &mut Workspace,
    ) {
        if run.is_none() && first_fault.has_happened() {
            return;
        }
        let mut fault = abi::Fault::NONE;
        let mut check = run.and_then(|run| run.check(first, count, &mut workspace.shadow));
        if run.is_some() && check.is_none() {
            return first_fault.has_happened.store(true, Ordering::Relaxed);
        }
        workspace.block_threads = self.shape.block.iter().product::<u32>() as usize;
        let launch = abi::Launch {
            kernel: self.entry.kernel,
            arguments: self.arguments.as_ptr(),
            grid: self.shape.grid,
            block: self.shape.block,
            dynamic_shared: workspace.dynamic_shared(),
            workspace: std::ptr::from_mut(workspace).cast(),
            stacks: workspace::stacks,
            grid_barrier: if self.shape.attributes.cooperative {
                GRID_BARRIER.as_ptr()
            } else {
                std::ptr::null_mut()
            },
            check: check.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut),
            fault: &raw mut fault,
            has_failed: first_fault.has_happened.as_ptr(),
        };
        // SAFETY: as the caller promises; the workspace is this thread's for life.
        unsafe {
            (self.entry.run_blocks)(&launch, first, count);
            first_fault.note(&*self.entry.name, &fault);
        }
        if let Some((run, check)) = run.zip(check) {
            run.note(&check);
            first_fault.has_happened.fetch_or(run.has_failed(), Ordering::Relaxed);
        }
    }
}

/// A grid that threads take blocks from.
struct Job {
    grid: Grid,
    run: Option<Arc<Run>>,
    fault: Arc<FirstFault>,
    blocks: u64,
    claimed: AtomicU64,
    finished: Mutex<u64>,
    all_finished: Condvar,
}

impl Job {
    /// Runs blocks until none is left to claim.
    fn work(&self, workspace: &mut Workspace) {
        // Blocks may differ in cost, so each thread takes many small shares.
        let share = (self.blocks / (*CORES as u64 * 32)).max(1);
        let mut done = 0;
        loop {
            let first = self.claimed.fetch_add(share, Ordering::Relaxed);
            if first >= self.blocks {
                break;
            }
            let count = share.min(self.blocks - first);
            // SAFETY: `run` was promised the kernel, and waits until these blocks are counted.
            unsafe {
                self.grid.run_blocks(first, count, self.run.as_deref(), &self.fault, workspace)
            };
            done += count;
        }
        workspace.finish();
        let mut finished = lock(&self.finished);
        *finished += done;
        if *finished == self.blocks {
            self.all_finished.notify_one();
        }
    }

    fn has_unclaimed_blocks(&self) -> bool {
        self.claimed.load(Ordering::Relaxed) < self.blocks
    }
}

/// The cores that the process may use.
pub(super) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

static JOBS: Mutex<Vec<Arc<Job>>> = Mutex::new(Vec::new());
static JOB_ARRIVED: Condvar = Condvar::new();

/// How many threads the pool has. One that cannot start costs only speed.
static WORKERS: LazyLock<usize> = LazyLock::new(|| {
    (1..*CORES).filter(|_| workspace::spawn("polygpu-worker", help).is_ok()).count()
});

/// Held while a cooperative grid runs. Two at once could each hold threads that the other needs.
static COOPERATING: Mutex<()> = Mutex::new(());
/// What that grid's blocks count their arrivals in.
static GRID_BARRIER: AtomicU32 = AtomicU32::new(0);

/// Fails unless each block of the largest cooperative grid can have a thread.
pub(super) fn require_all_cores() -> Result<()> {
    if *WORKERS + 1 == *CORES {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Io,
        "could not start a thread for each block of a cooperative launch",
    ))
}

fn help(workspace: &mut Workspace) {
    loop {
        let mut job = None;
        drop(wait_while(&JOB_ARRIVED, lock(&JOBS), |jobs| {
            job = jobs.iter().find(|job| job.has_unclaimed_blocks()).cloned();
            job.is_none()
        }));
        if let Some(job) = job {
            job.work(workspace);
        }
    }
}

/// Runs every block of `grid`, and returns when all have finished, or have given up after a fault.
///
/// # Safety
///
/// The kernel is loaded, and safe to run with these arguments.
pub(super) unsafe fn run(grid: &Grid, fault: &Arc<FirstFault>, workspace: &mut Workspace) {
    // SAFETY: as the caller promises.
    unsafe { spread(grid, None, fault, workspace) }
}

/// [`run`] in checked mode. It fails with a finding, or with the fault of a kernel that is not checked.
///
/// # Safety
///
/// As for [`run`].
pub(super) unsafe fn run_checked(grid: &Grid, workspace: &mut Workspace) -> Result<()> {
    let run = grid.plan.as_ref().map(|plan| Run::new(plan, grid.shape)).transpose()?.map(Arc::new);
    let fault = Arc::default();
    // SAFETY: as the caller promises.
    unsafe {
        spread(grid, run.clone(), &fault, workspace);
        if let Some(run) = run.as_deref().filter(|run| run.needs_trials()) {
            grid.run_blocks(0, 0, Some(run), &fault, workspace);
            workspace.finish();
        }
        run.map_or_else(|| fault.check(), |run| run.outcome())
    }
}

/// # Safety
///
/// As for [`run`].
unsafe fn spread(
    grid: &Grid,
    run: Option<Arc<Run>>,
    fault: &Arc<FirstFault>,
    workspace: &mut Workspace,
) {
    let blocks = grid.shape.grid.iter().map(|&size| u64::from(size)).product();
    let _alone = grid.shape.attributes.cooperative.then(|| {
        let alone = lock(&COOPERATING);
        // A fault may have ended the last such grid in the middle of a barrier.
        GRID_BARRIER.store(0, Ordering::Relaxed);
        alone
    });
    if blocks == 1 || *WORKERS == 0 || run.as_ref().is_some_and(|run| run.is_sequential()) {
        // SAFETY: as the caller promises.
        unsafe { grid.run_blocks(0, blocks, run.as_deref(), fault, workspace) };
        return workspace.finish();
    }
    let job = Arc::new(Job {
        grid: grid.clone(),
        run,
        fault: fault.clone(),
        blocks,
        claimed: AtomicU64::new(0),
        finished: Mutex::new(0),
        all_finished: Condvar::new(),
    });
    lock(&JOBS).push(Arc::clone(&job));
    if blocks > *WORKERS as u64 {
        JOB_ARRIVED.notify_all();
    } else {
        (1..blocks).for_each(|_| JOB_ARRIVED.notify_one());
    }
    job.work(workspace);
    lock(&JOBS).retain(|other| !Arc::ptr_eq(other, &job));
    drop(wait_while(&job.all_finished, lock(&job.finished), |finished| *finished < blocks));
}
