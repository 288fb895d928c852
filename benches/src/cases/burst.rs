//! Small launches in quick succession, as a framework makes them that runs one operation at a time.

use std::ffi::CString;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use polygpu::{Buffer, CompileOptions, Image, In, InOut, Kernel, Launch, Stream};
use polygpu_sys::cuda::*;

use super::launch::LEN;
use crate::measure::{Cost, Race, Role, Row, time};
use crate::raw::{Owned, Raw, cu, cu_get};
use crate::rig::Rig;

const SOURCE: &str = include_str!("burst.cu");
const LAUNCHES: usize = 2000;
const KERNELS: usize = 6;
/// The recurring sequence is as long as a layer of a language model.
const PERIOD: usize = 23;
const WEIGHTS: usize = 30;
const BYTES: usize = LEN * size_of::<u32>();

type Mix = Kernel<(In<u32>, In<u32>, InOut<u32>, u32)>;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Recurring,
    Mixed,
    /// Recurring, and every fourth launch follows a fill, an upload or a copy.
    WithTransfers,
}

/// What is done to the weights of a launch, just before it.
#[derive(Clone, Copy)]
enum Transfer {
    Fill,
    Upload,
    Copy,
}

/// One launch. It reads the result of the one before, and writes a new temporary.
struct Step {
    kernel: usize,
    blocks: u32,
    weights: usize,
    salt: u32,
    transfer: Option<Transfer>,
}

/// The same for each contender in one `round`, and another in each round.
fn steps(mode: Mode, round: u64) -> Vec<Step> {
    let (mut random, mut fixed) = (Rng::with_seed(round), Rng::with_seed(0));
    let draw = |random: &mut Rng| (random.usize(..KERNELS), random.u32(1..=40));
    let layer: Vec<_> = (0..PERIOD).map(|_| draw(&mut fixed)).collect();
    let step = |index: usize| {
        let place = index % PERIOD;
        let (kernel, blocks) = if mode == Mode::Mixed { draw(&mut random) } else { layer[place] };
        let transfer = (mode == Mode::WithTransfers && place.is_multiple_of(4))
            .then_some([Transfer::Fill, Transfer::Upload, Transfer::Copy][place % 3]);
        Step { kernel, blocks, weights: index % WEIGHTS, salt: random.u32(..), transfer }
    };
    (0..LAUNCHES).map(step).collect()
}

/// The cost of each launch, to completion, and the result.
type Run = (Cost, Vec<u32>);

fn run(stream: &Stream, kernels: &[Mix], steps: &[Step]) -> Result<Run> {
    let weights = (0..WEIGHTS as u32).map(|value| stream.upload(&[value; LEN]));
    let mut weights: Vec<Buffer<u32>> = weights.collect::<Result<_, _>>()?;
    let mut x = stream.zeros(LEN)?;
    stream.synchronize()?;
    let cost = time(1, || {
        for &Step { kernel, blocks, weights: index, salt, transfer } in steps {
            let weights = &mut weights[index];
            match transfer {
                Some(Transfer::Fill) => stream.fill(weights, salt)?,
                Some(Transfer::Upload) => {
                    stream.upload_into(&[salt; 16], &mut weights.slice_mut(..16)?)?
                }
                Some(Transfer::Copy) => stream.copy(&x, weights)?,
                None => {}
            }
            let (mut y, launch) = (stream.alloc(LEN)?, Launch::new(blocks, LEN as u32));
            // SAFETY: the three buffers have `LEN` elements.
            unsafe { stream.launch(&kernels[kernel], launch, (&x, &*weights, &mut y, salt)) }?;
            x = y;
        }
        Ok(stream.synchronize()?)
    })?;
    Ok((cost.each_of(LAUNCHES), stream.download(&x)?))
}

struct RawSide<'a> {
    raw: &'a Raw,
    stream: Owned<'a, CUstream>,
    kernels: Vec<CUfunction>,
    /// The weights, and then two temporaries.
    memory: Owned<'a, CUdeviceptr>,
}

impl<'a> RawSide<'a> {
    fn new(raw: &'a Raw, image: &Image) -> Result<Self> {
        let module = cu_get!(raw, cuModuleLoadData(image.as_bytes().as_ptr().cast()));
        let kernel = |index| {
            let name = CString::new(format!("mix{index}"))?;
            Ok(cu_get!(raw, cuModuleGetFunction(module, name.as_ptr())))
        };
        let kernels = (0..KERNELS).map(kernel).collect::<Result<_>>()?;
        Ok(Self { raw, stream: raw.stream()?, kernels, memory: raw.alloc((WEIGHTS + 2) * BYTES)? })
    }

    /// With `allocates`, each temporary comes from the driver's pool. Otherwise two take turns.
    fn run(&self, steps: &[Step], allocates: bool) -> Result<Run> {
        let (raw, stream) = (self.raw, self.stream.handle);
        let slot = |index: usize| self.memory.handle + (index * BYTES) as u64;
        let temporary = |turn: usize| match allocates {
            true => Ok(cu_get!(raw, cuMemAllocAsync(BYTES, stream))),
            false => Ok(slot(WEIGHTS + turn % 2)),
        };
        let free = |address| {
            if allocates {
                cu!(raw, cuMemFreeAsync(address, stream));
            }
            Ok(())
        };
        for index in 0..WEIGHTS {
            cu!(raw, cuMemsetD32Async(slot(index), index as u32, LEN, stream));
        }
        // It is live at each synchronize, so the pool keeps its memory.
        let mut x: CUdeviceptr = temporary(1)?;
        cu!(raw, cuMemsetD32Async(x, 0, LEN, stream));
        raw.synchronize(stream)?;
        let cost = time(1, || {
            for (turn, &Step { kernel, blocks, weights, salt, transfer }) in
                steps.iter().enumerate()
            {
                let weights = slot(weights);
                match transfer {
                    Some(Transfer::Fill) => cu!(raw, cuMemsetD32Async(weights, salt, LEN, stream)),
                    Some(Transfer::Upload) => {
                        cu!(raw, cuMemcpyHtoDAsync(weights, [salt; 16].as_ptr().cast(), 64, stream))
                    }
                    Some(Transfer::Copy) => cu!(raw, cuMemcpyDtoDAsync(weights, x, BYTES, stream)),
                    None => {}
                }
                let y = temporary(turn)?;
                raw.launch_blocks(self.kernels[kernel], stream, blocks, [x, weights, y], salt)?;
                free(std::mem::replace(&mut x, y))?;
            }
            raw.synchronize(stream)
        })?;
        let mut result = vec![0u32; LEN];
        cu!(raw, cuMemcpyDtoH(result.as_mut_ptr().cast(), x, BYTES));
        free(x).map(|()| (cost.each_of(LAUNCHES), result))
    }
}

fn race(rig: &Rig, name: &str, mode: Mode) -> Result<Vec<Row>> {
    let (stream, module) = (rig.context.stream()?, rig.context.compile(SOURCE)?);
    let kernels = (0..KERNELS).map(|index| module.kernel(&format!("mix{index}")));
    let kernels: Vec<Mix> = kernels.collect::<Result<_, _>>()?;
    let image = Image::compile(SOURCE, &rig.context.device().target(), &CompileOptions::new())?;
    let theirs = rig.peers.as_ref().map(|peers| RawSide::new(&peers.raw, &image)).transpose()?;

    let results = std::cell::RefCell::new(Vec::<Vec<u32>>::new());
    let mut race = Race::default();
    let roles = if theirs.is_some() {
        &[Role::Polygpu, Role::Raw, Role::Limit][..]
    } else {
        &[Role::Polygpu]
    };
    for &role in roles {
        let (stream, kernels, theirs, results, mut round) =
            (&stream, &kernels, &theirs, &results, 0);
        race.add(role, move || {
            let steps = steps(mode, round as u64);
            let (cost, result) = match theirs.as_ref().filter(|_| role != Role::Polygpu) {
                Some(theirs) => theirs.run(&steps, role == Role::Raw)?,
                None => run(stream, kernels, &steps)?,
            };
            let mut results = results.borrow_mut();
            if results.len() == round {
                results.push(result.clone());
            }
            ensure!(results[round] == result, "the results differ");
            round += 1;
            Ok(cost)
        });
    }
    Ok(vec![race.run(name, 31)?])
}

pub fn recurring(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, Mode::Recurring)
}

pub fn mixed(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, Mode::Mixed)
}

pub fn with_transfers(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, Mode::WithTransfers)
}

/// From the return of the last launch of a run until the host sees it write, with no further call:
/// the median, and the 99th percentile.
pub fn start(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (stream, mut word) = (rig.context.stream()?, rig.context.alloc_pinned::<u32>(1)?);
    let publish: Kernel<(InOut<u32>, u32)> = rig.context.compile(SOURCE)?.kernel("publish")?;
    word.write()?[0] = 0;
    let (seen, mut value, mut times) = (word.read()?.as_ptr(), 0, Vec::new());
    for run in (1..=40).cycle().take(2000) {
        for _ in 0..run {
            value += 1;
            // SAFETY: one thread writes the one word.
            unsafe { stream.launch(&publish, Launch::new(1, 1), (&mut word, value)) }?;
        }
        let returned = Instant::now();
        // SAFETY: the word is live, and the kernels write it whole.
        while unsafe { seen.read_volatile() } != value {
            ensure!(returned.elapsed() < Duration::from_secs(10), "the launch did not start");
        }
        times.push(returned.elapsed().as_nanos() as f64);
        stream.synchronize()?;
    }
    times.sort_by(f64::total_cmp);
    let row = |name: &str, percent: usize| {
        Row::new(name, vec![(Role::Polygpu, vec![Cost::plain(times[times.len() * percent / 100])])])
    };
    Ok(vec![row(name, 50), row(&format!("{name}_p99"), 99)])
}
