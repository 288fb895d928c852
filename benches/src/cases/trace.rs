//! An allocator under three traces of a server, beside the driver's pool.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use cudarc::driver::sys;
use polygpu::{Context, Stream, interop};
use polygpu_sys::cuda::CUstream;

use super::busy::Spinner;
use super::server::{Event, Trace};
use crate::measure::{Cost, Role, Row, figures_of_child, slowest_in_a_thousand};
use crate::raw::{Raw, cu, cu_get};
use crate::rig::Rig;

/// The percentage of the device that may be live, the streams, and the steps.
const TRACES: [(usize, usize, usize); 3] = [(85, 1, 300), (72, 3, 450), (90, 3, 450)];
const ROUNDS: usize = 3;

/// What one replay took.
struct Replay {
    step: Duration,
    allocation: Cost,
    /// By the driver's count of free memory.
    held_bytes: usize,
    live_bytes: usize,
}

/// `allocate` also fills the first bytes of its buffer, so that each has work in flight.
fn replay<B>(
    (trace, spinner, streams): (&Trace, &Spinner, &[Stream]),
    allocate: impl Fn(usize, usize) -> Result<(B, Duration)>,
    free: impl Fn(B) -> Result<()>,
) -> Result<Replay> {
    let context = streams[0].context();
    let (mut buffers, mut times, mut steps) = (Vec::new(), Vec::new(), 0);
    let (before, mut least, mut start) = (context.free_memory()?, usize::MAX, None);
    for &event in &trace.events {
        match event {
            Event::Allocate { bytes, stream } => {
                let (buffer, taken) = allocate(bytes, stream)?;
                buffers.push(Some(buffer));
                times.extend(start.map(|_| taken));
            }
            Event::Free(index) => buffers[index].take().map_or(Ok(()), &free)?,
            Event::Compute { stream } => {
                spinner.spin(&streams[stream], Duration::from_millis(1))?
            }
            Event::Step { stream } => {
                least = least.min(context.free_memory()?);
                streams[stream].synchronize()?;
                start.get_or_insert_with(Instant::now);
                steps += 1;
            }
        }
    }
    streams.iter().try_for_each(Stream::synchronize)?;
    let step = start.map_or(Duration::ZERO, |start| start.elapsed() / steps);
    let held_bytes = before - least.min(context.free_memory()?);
    buffers.into_iter().flatten().try_for_each(free)?;
    let allocation = slowest_in_a_thousand(times);
    Ok(Replay { step, allocation, held_bytes, live_bytes: trace.peak_live_bytes })
}

fn with_polygpu(setting @ (_, _, streams): (&Trace, &Spinner, &[Stream])) -> Result<Replay> {
    let allocate = |bytes, stream: usize| {
        let start = Instant::now();
        let (mut buffer, taken) = (streams[stream].alloc::<u8>(bytes)?, start.elapsed());
        streams[stream].fill(&mut buffer.slice_mut(..4)?, 1)?;
        Ok((buffer, taken))
    };
    let replayed = replay(setting, allocate, |_| Ok(()));
    streams[0].context().trim().map_err(Into::into).and(replayed)
}

/// Has the driver's pool keep so many bytes, and give back the rest.
fn set_pool_threshold(mut bytes: u64) -> Result<()> {
    let (mut pool, threshold) =
        (std::ptr::null_mut(), sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    // SAFETY: the pointers are to locals of the types that the calls take.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, 0).result()?;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast()).result()?;
        Ok(sys::cuMemPoolTrimTo(pool, bytes as usize).result()?)
    }
}

fn with_the_pool(
    raw: &Raw,
    setting @ (_, _, streams): (&Trace, &Spinner, &[Stream]),
) -> Result<Replay> {
    let handles = streams.iter().map(interop::stream_handle).collect::<Result<Vec<_>, _>>()?;
    let allocate = |bytes, stream: usize| {
        let (stream, start) = (CUstream(handles[stream]), Instant::now());
        let (address, taken) = (cu_get!(raw, cuMemAllocAsync(bytes, stream)), start.elapsed());
        cu!(raw, cuMemsetD8Async(address, 1, 4, stream));
        Ok(((address, stream), taken))
    };
    set_pool_threshold(u64::MAX)?;
    let replayed = replay(setting, allocate, |(address, stream)| {
        cu!(raw, cuMemFreeAsync(address, stream));
        Ok(())
    });
    streams.iter().try_for_each(Stream::synchronize)?;
    set_pool_threshold(0).and(replayed)
}

/// By contender, round and trace.
type Replays = Vec<(Role, Vec<Vec<Replay>>)>;

fn replay_all(context: &Context, raw: Option<&Raw>, rounds: usize) -> Result<Replays> {
    let (spinner, total) = (Spinner::new(context)?, context.device().total_memory());
    let streams = (0..3).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()?;
    let traces = TRACES.map(|(percent, streams, steps)| Trace::new(total, percent, streams, steps));
    let roles = [Role::Polygpu].into_iter().chain(raw.map(|_| Role::Raw));
    let mut replays: Replays = roles.map(|role| (role, Vec::new())).collect();
    context.trim()?;
    for round in 0..rounds {
        replays.iter_mut().for_each(|(_, rounds)| rounds.push(Vec::new()));
        for (trace, turn) in traces.iter().flat_map(|trace| (0..2).map(move |turn| (trace, turn))) {
            let Some((role, rounds)) = replays.get_mut((round + turn) % 2) else { continue };
            rounds[round].push(match raw.filter(|_| *role == Role::Raw) {
                Some(raw) => with_the_pool(raw, (trace, &spinner, &streams))?,
                None => with_polygpu((trace, &spinner, &streams))?,
            });
        }
    }
    Ok(replays)
}

/// Both cases report on the same replays.
fn replays(rig: &Rig) -> Result<&'static Replays> {
    static REPLAYS: OnceLock<Replays> = OnceLock::new();
    if REPLAYS.get().is_none() {
        let replays = replay_all(&rig.context, rig.peers.as_ref().map(|peers| &peers.raw), ROUNDS)?;
        REPLAYS.get_or_init(|| replays);
    }
    Ok(REPLAYS.wait())
}

fn row(name: &str, replays: &Replays, figure: impl Fn(&[Replay]) -> f64) -> Row {
    let costs = |rounds: &[Vec<Replay>]| rounds.iter().map(|it| Cost::plain(figure(it))).collect();
    Row::new(name, replays.iter().map(|(role, rounds)| (*role, costs(rounds))).collect())
}

/// The mean time of a step over the traces, and then each trace's own figures.
pub fn time(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let (replays, step) = (replays(rig)?, |replay: &Replay| replay.step.as_nanos() as f64);
    let mut rows =
        vec![row(name, replays, |all| all.iter().map(step).sum::<f64>() / all.len() as f64)];
    for (index, (percent, ..)) in TRACES.iter().enumerate() {
        rows.push(row(&format!("{name}_{percent}"), replays, |all| step(&all[index])));
        rows.push(row(&format!("{name}_{percent}_p99.9"), replays, |all| {
            all[index].allocation.wall_ns
        }));
    }
    Ok(rows)
}

/// The trace on which polygpu holds the most for what is live.
fn worst_trace(replays: &Replays) -> usize {
    let excess = |&index: &usize| {
        let ours = replays[0].1.iter().map(|all| &all[index]);
        ours.map(|it| it.held_bytes as u128 * 1000 / it.live_bytes as u128).max()
    };
    (0..TRACES.len()).max_by_key(excess).unwrap_or(0)
}

/// The most that is held on the trace that is worst for polygpu. The limit is the most that is live.
pub fn bytes(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let replays = replays(rig)?;
    let worst = worst_trace(replays);
    let live = Cost::plain(replays[0].1[0][worst].live_bytes as f64);
    let held = row(name, replays, |all| all[worst].held_bytes as f64);
    Ok(vec![held.with(Role::Limit, vec![live; ROUNDS]).counting_bytes()])
}

/// The same with no virtual memory, which is how AMD runs. A context reads that setting when it is
/// made, so this takes another process.
pub fn bytes_without_pages(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    rig.context.trim()?;
    let (held, live) =
        figures_of_child(|child| child.arg("--trace-bytes").env("POLYGPU_MEMORY_PAGES", "0"))?;
    let figures = [(Role::Polygpu, held), (Role::Limit, live)];
    let samples = figures.map(|(role, bytes)| (role, vec![Cost::plain(bytes)]));
    Ok(vec![Row::new(name, samples.into()).counting_bytes()])
}

/// Prints what is held and what is live, on the worst trace.
pub fn sample_bytes() -> Result<()> {
    let replays = replay_all(&Context::gpu_or_host()?, None, 1)?;
    let Replay { held_bytes, live_bytes, .. } = replays[0].1[0][worst_trace(&replays)];
    println!("{held_bytes} {live_bytes}");
    Ok(())
}
