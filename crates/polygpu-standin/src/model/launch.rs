//! Launches with attributes, occupancy, and what a launch leaves for a test to see.
//!
//! Every kind of launch is checked as a plain one first, by the row in `module`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use polygpu_sys::cuda::*;

use super::device::MULTIPROCESSORS;
use super::graph::Kind;
use super::stream::Work;
use super::{Args, Done, INVALID_VALUE, NOT_SUPPORTED, Row, State, forbid, module, require};

/// In place of a stream: the work goes to [`Launches::held`].
pub(super) const HELD: u64 = u64::MAX;
const TOO_LARGE: i32 = 720;
const INVALID_CLUSTER_SIZE: i32 = 912;

/// A launch as the driver got it.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launched {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    /// It asked for programmatic dependent launch.
    pub dependent: bool,
    pub cluster: Option<[u32; 3]>,
    /// Its function's `CUfunc_cache` at the time.
    pub cache: i32,
}

#[derive(Default)]
pub(crate) struct Launches {
    pub run: Vec<Launched>,
    pub(super) held: Option<Work>,
    /// The functions that may have clusters of over 8 blocks.
    large_clusters: HashSet<u64>,
    caches: HashMap<u64, i32>,
}

pub(super) const CALLS: &[Row] = &[
    ("cuLaunchKernel hipModuleLaunchKernel", |s, a| {
        forbid(a.word(10) != 0, "`extra` is not modelled")?;
        s.launch(a.word(8), a.word(0), shape(a), a.word(9))
    }),
    ("hipModuleLaunchCooperativeKernel", |s, a| {
        s.launch(a.word(8), a.word(0), Launched { cooperative: true, ..shape(a) }, a.word(9))
    }),
    ("cuLaunchKernelEx", extended),
    ("cuFuncSetAttribute", |s, a| {
        if CUfunction_attribute(a.int(1)) != CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED {
            return plain("cuFuncSetAttribute", s, a);
        }
        s.check_function(a.word(0))?;
        forbid(a.int(2) != 1, "only allowing is modelled")?;
        s.launches.large_clusters.insert(a.word(0));
        Ok(())
    }),
    ("cuFuncSetCacheConfig", |s, a| {
        s.check_function(a.word(0))?;
        require((0..4).contains(&a.int(1)), INVALID_VALUE)?;
        s.launches.caches.insert(a.word(0), a.int(1));
        Ok(())
    }),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor", occupancy),
    ("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", occupancy),
];

/// Passes a call on to its row in `module`.
fn plain(symbol: &str, state: &mut State, args: &Args) -> Done {
    let row = module::CALLS.iter().find(|row| row.0.split(' ').any(|name| name == symbol));
    row.expect("it is modelled").1(state, args)
}

fn shape(args: &Args) -> Launched {
    let [grid, block] = [1, 4].map(|at| [0, 1, 2].map(|axis| args.int(at + axis) as u32));
    Launched { grid, block, shared_bytes: args.int(7) as u32, ..Default::default() }
}

fn extended(state: &mut State, args: &Args) -> Done {
    forbid(args.word(3) != 0, "`extra` is not modelled")?;
    let it = args.list::<CUlaunchConfig>(0, 1)?[0];
    let mut shape = Launched {
        grid: [it.gridDimX, it.gridDimY, it.gridDimZ],
        block: [it.blockDimX, it.blockDimY, it.blockDimZ],
        shared_bytes: it.sharedMemBytes,
        ..Default::default()
    };
    for attribute in args.read::<CUlaunchAttribute>(it.attrs as u64, it.numAttrs as usize)? {
        let CUlaunchAttributeValue { x, y, z, .. } = attribute.value;
        match attribute.id {
            CU_LAUNCH_ATTRIBUTE_COOPERATIVE => shape.cooperative = x != 0,
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => shape.dependent = x != 0,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => shape.cluster = Some([x, y, z]),
            other => return forbid(true, &format!("{other:?} is not modelled")),
        }
    }
    state.launch(it.hStream.0 as u64, args.word(1), shape, args.word(2))
}

fn occupancy(state: &mut State, args: &Args) -> Done {
    state.check_function(args.word(1))?;
    require(args.int(2) > 0, INVALID_VALUE)?;
    args.put(0, state.resident_blocks(args.int(2) as u32, args.word(3))?)
}

impl State {
    fn check_function(&mut self, function: u64) -> Done {
        self.current().and_then(|context| self.functions.get(function, context)).map(drop)
    }

    /// A multiprocessor has room for 32 blocks and 2048 threads, in whole warps.
    fn resident_blocks(&mut self, threads: u32, shared_bytes: u64) -> Done<u32> {
        let by_threads = 2048 / threads.next_multiple_of(self.current_gpu()?.lanes);
        let by_memory = u64::from(self.max_shared()) / shared_bytes.max(1);
        Ok(by_threads.min(by_memory as u32).min(32))
    }

    fn launch(&mut self, stream: u64, function: u64, shape: Launched, arguments: u64) -> Done {
        let work = self.prepare(function, shape, arguments)?;
        // Before 7.2, HIP runs a cooperative launch without looking for a capture.
        let escapes = shape.cooperative && self.spec.is_hip() && self.spec.version < (7, 2);
        if self.is_capturing(stream)? && !escapes {
            return self.add_node(stream, Kind::Kernel { function, shape }, work);
        }
        self.queue(stream, work)
    }

    /// Checks a launch, and copies its arguments from the list at `arguments`.
    pub(super) fn prepare(&mut self, function: u64, shape: Launched, arguments: u64) -> Done<Work> {
        let Launched { grid, block, shared_bytes, .. } = shape;
        let numbers = [&grid[..], &block, &[shared_bytes]].concat().into_iter().map(u64::from);
        let words: Vec<_> =
            [function].into_iter().chain(numbers).chain([HELD, arguments]).collect();
        // SAFETY: they are the caller's values, in the order of a plain launch.
        plain("cuLaunchKernel", self, &unsafe { Args::of(&words) })?;
        let Work { need, uses, action } = self.launches.held.take().expect("it was queued");

        if shape.dependent || shape.cluster.is_some() {
            require(self.current_gpu()?.capability() >= 90, NOT_SUPPORTED)?;
        }
        if let Some(cluster) = shape.cluster {
            let most = if self.launches.large_clusters.contains(&function) { 16 } else { 8 };
            let divides = (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis]));
            require(divides && cluster.iter().product::<u32>() <= most, INVALID_CLUSTER_SIZE)?;
        }
        if shape.cooperative {
            let each = self.resident_blocks(block.iter().product(), shared_bytes.into())?;
            let blocks = grid.into_iter().fold(1, u32::saturating_mul);
            require(blocks <= each * MULTIPROCESSORS, TOO_LARGE)?;
        }
        let cache = self.launches.caches.get(&function).copied().unwrap_or(0);
        let action = Arc::new(move |state: &mut State| {
            state.launches.run.push(Launched { cache, ..shape });
            action(state)
        });
        Ok(Work { need, uses, action })
    }
}
