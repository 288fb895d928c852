//! The kernels that the compilers know. Each is chosen by its name, whatever its source says.

use super::vmm::{READ, WRITE};
use super::{Done, State, forbid};

/// The size of a parameter that is a device address.
pub(super) const POINTER: usize = 8;

pub(super) struct Kernel {
    pub name: &'static str,
    pub parameter_sizes: &'static [usize],
    pub run: fn(&mut State, &Launch) -> Done,
}

pub(super) struct Launch {
    pub context: u64,
    pub arguments: Vec<u64>,
    /// The bytes of the last argument, which may be more than a word.
    pub last_argument: Vec<u8>,
    /// Grid × block, on x and on y.
    pub threads: u64,
    pub height: u64,
    /// The warp size that the code was compiled for, and the device's.
    pub lanes: (u32, u32),
}

pub(super) const KERNELS: &[Kernel] = &[
    Kernel { name: "saxpy", parameter_sizes: &[4, POINTER, POINTER, 4], run: saxpy },
    Kernel { name: "warp_sum", parameter_sizes: &[POINTER, POINTER], run: warp_sum },
    Kernel { name: "repeat_row", parameter_sizes: &[POINTER, 8, 4, 4], run: repeat_row },
    Kernel { name: "trap", parameter_sizes: &[], run: trap },
    Kernel { name: "nothing", parameter_sizes: &[], run: |_, _| Ok(()) },
    Kernel { name: "clustered", parameter_sizes: &[], run: |_, _| Ok(()) },
    // polygpu's own, for transfers in a burst.
    Kernel { name: "polygpu_fill", parameter_sizes: &[POINTER, 4, 4, 4], run: fill },
    Kernel { name: "polygpu_copy", parameter_sizes: &[POINTER, POINTER, 4, 4], run: copy },
    Kernel { name: "polygpu_upload", parameter_sizes: &[POINTER, 4, 1024], run: upload },
];

impl Kernel {
    /// Its `__cluster_dims__`.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        (self.name == "clustered").then_some([3, 4, 1])
    }
}

impl Launch {
    fn load(&self, state: &mut State, array: u64, index: u64) -> Done<f32> {
        state.reachable_by(self.context, array + 4 * index, 4, READ)?;
        state.read(array + 4 * index, 4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
    }

    fn store(&self, state: &mut State, array: u64, index: u64, value: f32) -> Done {
        self.write(state, array + 4 * index, &value.to_le_bytes())
    }

    fn write(&self, state: &mut State, target: u64, bytes: &[u8]) -> Done {
        state.reachable_by(self.context, target, bytes.len(), WRITE)?;
        state.write(target, bytes)
    }

    /// The bytes that its threads move, with one element of `width` each.
    fn moved(&self, addresses: &[u64], count: u64, width: u64) -> Done<usize> {
        forbid(addresses.iter().any(|it| !it.is_multiple_of(width)), "a misaligned address")?;
        Ok((count.min(self.threads) * width) as usize)
    }
}

/// `(float a, const float* x, float* y, unsigned n)`
fn saxpy(state: &mut State, launch: &Launch) -> Done {
    let [a, x, y, n] = launch.arguments[..] else { unreachable!() };
    (0..n.min(launch.threads)).try_for_each(|i| {
        let sum =
            launch.load(state, y, i)? + f32::from_bits(a as u32) * launch.load(state, x, i)?;
        launch.store(state, y, i, sum)
    })
}

/// `(const float* values, float* sums)`, with a sum for each warp.
fn warp_sum(state: &mut State, launch: &Launch) -> Done {
    let [values, sums] = launch.arguments[..] else { unreachable!() };
    forbid(launch.lanes.0 > launch.lanes.1, "the code has warps that are wider than a wave")?;
    let lanes = u64::from(launch.lanes.0);
    (0..launch.threads / lanes).try_for_each(|warp| {
        let sum: Done<f32> =
            (0..lanes).map(|lane| launch.load(state, values, warp * lanes + lane)).sum();
        launch.store(state, sums, warp, sum?)
    })
}

/// `(uint4* start, uint64_t count, unsigned width, unsigned rows)`, the kernel of wide fills.
fn repeat_row(state: &mut State, launch: &Launch) -> Done {
    let [start, count, width, rows] = launch.arguments[..] else { unreachable!() };
    forbid(start % 16 != 0, "a vector is misaligned")?;
    state.reachable_by(launch.context, start, 16 * count as usize, WRITE)?;
    let first = state.read(start, 16 * width.min(launch.threads) as usize)?;
    let starts = (1..=rows * launch.height).map(|row| row * width);
    starts.take_while(|&index| index < count).try_for_each(|index| {
        state.write(start + 16 * index, &first[..first.len().min(16 * (count - index) as usize)])
    })
}

fn fill(state: &mut State, launch: &Launch) -> Done {
    let [target, word, count, width] = launch.arguments[..] else { unreachable!() };
    let (len, word) = (launch.moved(&[target], count, width)?, (word as u32).to_le_bytes());
    let bytes: Vec<_> = word.into_iter().take(width as usize).cycle().take(len).collect();
    launch.write(state, target, &bytes)
}

fn copy(state: &mut State, launch: &Launch) -> Done {
    let [target, source, count, width] = launch.arguments[..] else { unreachable!() };
    let len = launch.moved(&[target, source], count, width)?;
    state.reachable_by(launch.context, source, len, READ)?;
    let bytes = state.read(source, len)?;
    launch.write(state, target, &bytes)
}

fn upload(state: &mut State, launch: &Launch) -> Done {
    let [target, count, _] = launch.arguments[..] else { unreachable!() };
    launch.write(state, target, &launch.last_argument[..launch.moved(&[], count, 1)?])
}

fn trap(state: &mut State, launch: &Launch) -> Done {
    forbid(
        state.spec.is_hip_in(..(7, 0)),
        "a kernel's exception aborts the process before HIP 7.0",
    )?;
    let status = state.spec.fault_status;
    if state.spec.is_hip() {
        let dumps = crate::scenario::core_limit().rlim_cur != 0;
        forbid(dumps, "a kernel's exception aborts the process where core files are allowed")?;
        state.sticky_fault = Some(status);
    }
    state.contexts.faults.insert(launch.context, status);
    Ok(())
}
