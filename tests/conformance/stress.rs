//! Everything at once on many threads, and running out of memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{fs, iter, thread};

use fastrand::Rng;
use polygpu::graph::Executable;
use polygpu::{
    Backend, Buffer, ErrorKind, GrowOptions, GrowableBuffer, HostOptions, SleepingPool, Stream,
};

use crate::allocations::{LIVE_BYTES, resident_bytes};
use crate::harness::*;
use crate::programs::{Worker, World};

tests![
    sixteen_threads_get_right_results_and_leak_nothing,
    every_kind_of_memory_recovers_from_running_out
];

/// A thread's graph, growing buffer and share of the pool, with what they should hold.
struct Extras {
    random: Rng,
    /// The graph adds 2 to each of its elements.
    pooled: Buffer<u32>,
    sum: u32,
    graph: Option<Executable>,
    growing: GrowableBuffer<u32>,
    /// Where each growth ended. It was filled with that number.
    ends: Vec<usize>,
}

/// Repeats `call` until the pool, which any thread may put to sleep, is awake.
fn awake<T>(mut call: impl FnMut() -> polygpu::Result<T>) -> polygpu::Result<T> {
    loop {
        match call() {
            Err(error) if error.to_string().contains("asleep") => thread::yield_now(),
            outcome => return outcome,
        }
    }
}

impl Extras {
    fn new(seed: u64, pool: &SleepingPool) -> Outcome<Self> {
        let options = GrowOptions::new().ahead_bytes(seed as usize % 2);
        let (pooled, growing) =
            (pool.upload("kept", &[0; 64])?, pool.context().alloc_growable(1 << 24, &options)?);
        Ok(Self {
            random: Rng::with_seed(seed),
            pooled,
            sum: 0,
            graph: None,
            growing,
            ends: vec![0],
        })
    }

    fn step(&mut self, kernels: &Basic, pool: &SleepingPool, stream: &Stream) -> Outcome {
        let Self { random, pooled, sum, graph, growing, ends } = self;
        match (random.u8(..100), &*graph) {
            (0..10, _) | (_, None) => {
                let (captured, ()) = stream.context().capture(|capture| {
                    let (fork, mut ones) = (capture.fork()?, capture.zeros(64)?);
                    let mut temporary = capture.alloc(64)?;
                    kernels.increment(&fork, &mut ones)?;
                    kernels.add(capture, pooled, &ones, &mut temporary)?;
                    kernels.add(&fork, &temporary, &ones, pooled)
                })?;
                *graph = Some(captured.instantiate()?);
            }
            (10..55, Some(graph)) => {
                // SAFETY: every buffer of the graph has 64 elements.
                awake(|| unsafe { stream.replay(graph) })?;
                *sum += 2;
            }
            (55..70, _) if ends.len() < 6 => {
                let (start, end) = (growing.len(), growing.len() + random.usize(1..400_000));
                growing.resize(end)?;
                stream.fill(&mut growing.slice_mut(start..)?, end as u32)?;
                ends.push(end);
            }
            (55..75, _) => {
                ends.truncate(random.usize(1..=ends.len()));
                growing.resize(ends[ends.len() - 1])?;
            }
            (75, _) => pool.sleep(&["kept"]).and_then(|()| pool.wake_all())?,
            (76..78, _) => {
                let values = pattern(random.u64(..), random.usize(1..sized(4 * MIB, MIB)));
                assert_same(&stream.download(&stream.upload(&values)?)?, &values);
            }
            _ => self.check(stream)?,
        }
        Ok(())
    }

    fn check(&self, stream: &Stream) -> Outcome {
        assert_same(&awake(|| stream.download(&self.pooled))?, &[self.sum; 64]);
        for range in self.ends.windows(2) {
            for at in [range[0], range[1] - 1] {
                assert_eq!(stream.download(&self.growing.slice(at..=at)?)?, [range[1] as u32]);
            }
        }
        Ok(())
    }
}

/// Makes everything anew, takes `steps` on each thread, and drops it all.
fn round(fx: &Fixture, kernels: &Basic, seed: u64, threads: u64, steps: usize) -> Outcome {
    let (world, pool) = (&World::new(&fx.context, kernels, seed)?, &fx.context.sleeping_pool()?);
    let seeds = (0..threads).map(|id| seed * threads + id);
    let extras = seeds.clone().map(|seed| Extras::new(seed, pool)).collect::<Outcome<Vec<_>>>()?;
    let work = |seed: u64, mut extras: Extras| {
        let mut worker = Worker::new(seed, &world.streams[0])?;
        let own = fx.stream()?;
        for _ in 0..steps {
            match world.streams.get(extras.random.usize(..2 * world.streams.len())) {
                _ if extras.random.bool() => worker.step(world)?,
                shared => extras.step(kernels, pool, shared.unwrap_or(&own))?,
            }
        }
        assert_eq!(worker.mismatches(&own)?, [""; 0], "seed {seed}");
        extras.check(&own)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = seeds
            .zip(extras)
            .map(|(seed, extras)| scope.spawn(move || work(seed, extras)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Heap bytes, resident bytes, the device's used bytes and open files, once all is given back.
fn holdings(fx: &Fixture) -> Outcome<[usize; 4]> {
    fx.context.synchronize()?;
    let used = fx.device().total_memory() - fx.settled_memory()?;
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns freed memory to the system.
    unsafe {
        libc::malloc_trim(0)
    };
    Ok([LIVE_BYTES.load(Relaxed), resident_bytes()?, used, fs::read_dir("/proc/self/fd")?.count()])
}

fn sixteen_threads_get_right_results_and_leak_nothing(fx: &Fixture) -> Outcome {
    // A GPU's driver keeps some memory for itself.
    const SLACK: [usize; 4] = [MIB, 128 * MIB, 64 * MIB, 0];
    fx.page()?;
    // Left to adapt this threshold, glibc keeps up to 64 MiB of freed memory for each thread.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only changes when the allocator returns memory to the system.
    assert_eq!(unsafe { libc::mallopt(libc::M_TRIM_THRESHOLD, MIB as i32) }, 1);
    let (kernels, start) = (fx.basic()?.hurried(1000), Instant::now());
    let (threads, steps) =
        (sized(16, 4), if stress_time().is_zero() { sized(150, 40) } else { 2000 });
    // HIP takes some memory for good only in the second round.
    round(fx, &kernels, 0, threads, 40)?;
    round(fx, &kernels, 0, threads, steps)?;
    let (first, mut rounds) = (holdings(fx)?, 1);
    let mut most = first;
    while rounds < sized(3, 2) || start.elapsed() < stress_time() {
        round(fx, &kernels, rounds, threads, steps)?;
        let now = holdings(fx)?;
        most = std::array::from_fn(|kind| most[kind].max(now[kind]));
        rounds += 1;
        if !stress_time().is_zero() {
            eprintln!(
                "{:.0?}: {} steps; heap, resident, device, files: {now:?}",
                start.elapsed(),
                rounds * threads * steps as u64
            );
        }
    }
    assert!(
        (0..4).all(|kind| most[kind] <= first[kind] + SLACK[kind]),
        "{first:?} grew to {most:?}"
    );
    Ok(())
}

fn every_kind_of_memory_recovers_from_running_out(fx: &Fixture) -> Outcome {
    require(sized(true, false), "a sanitizer needs device memory of its own")?;
    fx.page()?;
    let context = match fx.backend {
        Backend::Host => host_context(&HostOptions::new().memory_bytes(256 * MIB))?,
        _ => fx.context.clone(),
    };
    let (stream, pool, part) =
        (context.stream()?, context.sleeping_pool()?, context.device().total_memory() / 32);
    let (saved, _scratch) =
        (pool.upload("saved", &[1, 2, 3])?, pool.alloc::<u8>("scratch", 2 * part)?);
    let mut growing = context
        .alloc_growable::<u8>(4 * part, &GrowOptions::new().chunk_bytes(1 << part.ilog2()))?;
    pool.sleep(&["saved"])?;
    let hoard: Vec<_> = iter::from_fn(|| stream.alloc::<u8>(part).ok()).collect();
    assert!(!hoard.is_empty());
    assert_error(stream.alloc::<u8>(part), ErrorKind::OutOfMemory, &[]);
    assert_error(growing.resize(2 * part), ErrorKind::OutOfMemory, &[]);
    assert_error(pool.wake_all(), ErrorKind::OutOfMemory, &[]);
    drop(hoard);
    // Some of it is in the cache now, and has to come out of there.
    let _most = stream.alloc::<u8>(24 * part)?;
    growing.resize(2 * part).and_then(|()| pool.wake_all())?;
    assert_eq!(stream.download(&saved)?, [1, 2, 3]);
    drop((_most, growing, _scratch));
    Ok(context.trim()?)
}
