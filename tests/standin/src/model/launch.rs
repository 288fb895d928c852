//! Launches of every kind, and occupancy.

use std::sync::Arc;

use polygpu_sys::cuda::*;

use super::device::MULTIPROCESSORS;
use super::graph::Kind;
use super::kernels::{Launch, POINTER};
use super::module::{Function, MAX_THREADS};
use super::stream::{Need, Work};
use super::vmm::READ;
use super::{Args, Done, INVALID_VALUE, NOT_SUPPORTED, Row, State, forbid, require};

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

pub(super) const CALLS: &[Row] = &[
    ("cuLaunchKernel hipModuleLaunchKernel", |s, a| {
        forbid(a.word(10) != 0, "`extra` is not modelled")?;
        s.launch(a, a.word(8), a.word(0), shape(a), a.word(9))
    }),
    ("hipModuleLaunchCooperativeKernel", |s, a| {
        s.launch(a, a.word(8), a.word(0), Launched { cooperative: true, ..shape(a) }, a.word(9))
    }),
    ("cuLaunchKernelEx", extended),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor", occupancy),
    ("cuOccupancyMaxActiveClusters", cluster_occupancy),
    ("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", occupancy),
];

fn shape(args: &Args) -> Launched {
    let [grid, block] = [1, 4].map(|at| [0, 1, 2].map(|axis| args.int(at + axis) as u32));
    Launched { grid, block, shared_bytes: args.int(7) as u32, ..Default::default() }
}

fn extended(state: &mut State, args: &Args) -> Done {
    forbid(args.word(3) != 0, "`extra` is not modelled")?;
    let it = args.list::<CUlaunchConfig>(0, 1)?[0];
    state.launch(args, it.hStream.0 as u64, args.word(1), configured(args, it)?, args.word(2))
}

fn configured(args: &Args, it: CUlaunchConfig) -> Done<Launched> {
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
            other => forbid(true, &format!("{other:?} is not modelled"))?,
        }
    }
    Ok(shape)
}

fn cluster_occupancy(state: &mut State, args: &Args) -> Done {
    let shape = configured(args, args.list(2, 1)?[0])?;
    let function = *state.function(args.word(1))?;
    let size = function.cluster_size(&shape)?;
    args.put(0, state.resident_clusters(&shape, size)?)
}

impl Function {
    /// The blocks in each of a launch's clusters.
    fn cluster_size(&self, shape: &Launched) -> Done<u32> {
        let own = self.kernel.cluster();
        require(
            own.zip(shape.cluster).is_none_or(|(own, asked)| own == asked),
            INVALID_CLUSTER_SIZE,
        )?;
        let cluster = own.or(shape.cluster).unwrap_or([1; 3]);
        let (size, most) = (cluster.iter().product(), if self.has_large_clusters { 16 } else { 8 });
        let divides = (0..3).all(|axis| shape.grid[axis].is_multiple_of(cluster[axis]));
        require(divides && size <= most, INVALID_CLUSTER_SIZE).map(|()| size)
    }
}

fn occupancy(state: &mut State, args: &Args) -> Done {
    state.function(args.word(1))?;
    require(args.int(2) > 0, INVALID_VALUE)?;
    args.put(0, state.resident_blocks(args.int(2) as u32, args.word(3))?)
}

impl State {
    /// A multiprocessor has room for 32 blocks and 2048 threads, in whole warps.
    fn resident_blocks(&mut self, threads: u32, shared_bytes: u64) -> Done<u32> {
        let by_threads = 2048 / threads.next_multiple_of(self.current_gpu()?.lanes);
        let by_memory = u64::from(self.max_shared()) / shared_bytes.max(1);
        Ok(by_threads.min(by_memory as u32).min(32))
    }

    /// The multiprocessors are in two groups, and a cluster stays within one.
    fn resident_clusters(&mut self, shape: &Launched, size: u32) -> Done<u32> {
        let each = self.resident_blocks(shape.block.iter().product(), shape.shared_bytes.into())?;
        Ok(each * MULTIPROCESSORS / 2 / size * 2)
    }

    fn launch(
        &mut self,
        args: &Args,
        stream: u64,
        function: u64,
        shape: Launched,
        arguments: u64,
    ) -> Done {
        let work = self.prepare(args, function, shape, arguments)?;
        // Before 7.2, HIP runs a cooperative launch without looking for a capture.
        let escapes = shape.cooperative && self.spec.is_hip() && self.spec.version < (7, 2);
        if self.is_capturing(stream)? && !escapes {
            return self.add_node(stream, Kind::Kernel { function, shape }, work);
        }
        self.launches_taken += 1;
        self.queue(stream, work)
    }

    /// Checks a launch, and copies its arguments from the list at `arguments`.
    pub(super) fn prepare(
        &mut self,
        args: &Args,
        function: u64,
        shape: Launched,
        list: u64,
    ) -> Done<Work> {
        let function = *self.function(function)?;
        let Function { module, kernel, max_dynamic_shared, cache, .. } = function;
        let Launched { grid, block, shared_bytes, .. } = shape;
        let threads = |axis: usize| u64::from(grid[axis]) * u64::from(block[axis]);
        for (axis, limit) in self.max_grid().into_iter().enumerate() {
            require(threads(axis) > 0 && grid[axis] <= limit, INVALID_VALUE)?;
            let status = if self.spec.version < (7, 0) { 9 } else { INVALID_VALUE };
            require(!self.spec.is_hip() || threads(axis) < 1 << 32, status)?;
        }
        require(block.into_iter().fold(1, u32::saturating_mul) <= MAX_THREADS, INVALID_VALUE)?;
        require(shared_bytes <= max_dynamic_shared, INVALID_VALUE)?;
        if shape.dependent || shape.cluster.is_some() {
            require(self.current_gpu()?.capability() >= 90, NOT_SUPPORTED)?;
        }
        let size = function.cluster_size(&shape)?;
        if shape.cooperative {
            let blocks = grid.into_iter().fold(1, u32::saturating_mul);
            require(blocks <= self.resident_clusters(&shape, size)? * size, TOO_LARGE)?;
        }

        let (mut arguments, mut last_argument, mut uses) = (Vec::new(), Vec::new(), vec![module]);
        let sizes = kernel.parameter_sizes;
        for (address, &size) in args.read(list, sizes.len())?.into_iter().zip(sizes) {
            last_argument = args.read::<u8>(address, size)?;
            let value =
                last_argument.iter().take(8).rfold(0, |value, &byte| value << 8 | u64::from(byte));
            let is_count = kernel.name == "repeat_row" && arguments.len() == 1;
            if size == POINTER && value != 0 && !is_count {
                uses.extend(self.reachable(value, 0, READ)?);
            }
            arguments.push(value);
        }
        let lanes = (self.modules.any(module)?.1.lanes, self.current_gpu()?.lanes);
        let launch = Launch {
            context: self.current()?,
            arguments,
            last_argument,
            threads: threads(0),
            height: threads(1),
            lanes,
        };
        let action = Arc::new(move |state: &mut State| {
            state.launched.push(Launched { cache, ..shape });
            (kernel.run)(state, &launch)
        });
        Ok(Work { need: Need::Nothing, uses, action })
    }
}
