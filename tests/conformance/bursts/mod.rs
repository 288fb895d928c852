//! Launches in quick succession, which go to NVIDIA's driver in bursts. Only their speed may change.

mod program;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use polygpu::{Backend, Buffer, In, InOut, Kernel, Launch, Module, Stream};

use crate::harness::*;

tests![
    random_programs_give_the_same_results_with_bursts_on_and_off,
    kernels_of_any_shape_take_each_others_place,
    a_sequence_that_recurs_between_waits_stays_right,
    bursts_go_on_after_a_module_is_unloaded,
    small_transfers_in_a_burst_write_exactly_their_bytes,
    launches_run_with_no_further_call,
    a_stuck_stream_holds_up_no_other_burst,
];

const SOURCE: &str = include_str!("../../kernels/bursts.cu");
const PARKED: &str = include_str!("../../kernels/parked.cu");
const ON: &[(&str, &str)] = &[("POLYGPU_BURSTS", "1")];
const OFF: &[(&str, &str)] = &[("POLYGPU_BURSTS", "0")];

/// `many` where there are bursts, and a tenth elsewhere.
fn scaled(fx: &Fixture, many: usize) -> usize {
    if fx.backend == Backend::Cuda { sized(many, many / 10) } else { many / 10 }
}

/// Notes polygpu's message that a chain has been sent.
struct SawBurst(AtomicBool);

impl log::Log for SawBurst {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.fetch_or(record.args().to_string().contains("in bursts"), Relaxed);
    }

    fn flush(&self) {}
}

/// Runs `body` in a child process, and checks that it has had bursts only if it `should`.
fn expect_bursts(should: bool, body: impl FnOnce() -> Outcome) -> Outcome {
    static SAW: SawBurst = SawBurst(AtomicBool::new(false));
    assert!(log::set_logger(&SAW).is_ok());
    log::set_max_level(log::LevelFilter::Debug);
    body()?;
    assert_eq!(SAW.0.load(Relaxed), should, "whether there was a burst");
    Ok(())
}

/// Runs `body` in a process that has bursts on, and in which no earlier test has lent the context.
fn with_bursts(fx: &Fixture, body: impl FnOnce() -> Outcome) -> Outcome {
    fx.in_child(ON, || expect_bursts(fx.backend == Backend::Cuda, body))?.outcome()
}

fn random_programs_give_the_same_results_with_bursts_on_and_off(fx: &Fixture) -> Outcome {
    fx.on_two_ranks_with([ON, OFF], |rank, link| {
        expect_bursts(rank == 0 && fx.backend == Backend::Cuda, || {
            let saxpy = fx.module(BASIC)?.kernel("saxpy")?;
            for seed in 0..scaled(fx, 30) {
                let len = [5, 64, 1500][seed % 3];
                let digest = program::run(&saxpy, seed as u64, scaled(fx, 60), len)?.to_le_bytes();
                assert_eq!(link.swap(digest.into())?, digest, "with seed {seed}");
            }
            Ok(())
        })
    })
}

/// A thousand words, which is near the most that a launch can take.
type Wide = [[[u32; 10]; 10]; 10];

/// Launches the kernels of `bursts.cu`, and works out what they should give.
struct Folder {
    stream: Stream,
    plain: Kernel<(InOut<u64>, u64)>,
    wide: Kernel<(InOut<u64>, Wide)>,
    tiled: Kernel<(InOut<u64>, u64, u32)>,
    hash: Buffer<u64>,
    expected: u64,
}

impl Folder {
    fn new(stream: &Stream, module: &Module) -> Outcome<Self> {
        let (plain, wide, tiled) =
            (module.kernel("plain")?, module.kernel("wide")?, module.kernel("tiled")?);
        Ok(Self { stream: stream.clone(), plain, wide, tiled, hash: stream.zeros(1)?, expected: 0 })
    }

    /// `kind` chooses the kernel and its shape.
    fn launch(&mut self, kind: u32, value: u16) -> polygpu::Result<()> {
        let (blocks, threads, value) = (1 + kind % 5, 32 << (kind % 2), u64::from(value));
        let (launch, stream, hash) = (Launch::new(blocks, threads), &self.stream, &mut self.hash);
        self.expected = (self.expected.wrapping_mul(6364136223846793005))
            .wrapping_add(value + u64::from(blocks * 7 + threads));
        // SAFETY: each kernel writes one word of `hash`, and `tiled` the last of its shared memory.
        unsafe {
            match kind % 3 {
                0 => stream.launch(&self.plain, launch, (hash, value)),
                1 => {
                    let mut words = [[[0; 10]; 10]; 10];
                    (words[0][0][0], words[9][9][9]) =
                        (value as u32 / 2, (value as u32).div_ceil(2));
                    stream.launch(&self.wide, launch, (hash, words))
                }
                _ => {
                    let words = self.tiled.max_dynamic_shared_bytes() / 8 / blocks as usize;
                    let launch = launch.shared_bytes(8 * words);
                    stream.launch(&self.tiled, launch, (hash, value, words as u32 - 1))
                }
            }
        }
    }

    fn launch_at_random(&mut self, seed: u64, count: usize) -> polygpu::Result<()> {
        let mut random = Rng::with_seed(seed);
        (0..count).try_for_each(|_| self.launch(random.u32(..30), random.u16(..)))
    }

    fn check(&self) -> Outcome {
        assert_eq!(self.stream.download(&self.hash)?, [self.expected]);
        Ok(())
    }
}

fn kernels_of_any_shape_take_each_others_place(fx: &Fixture) -> Outcome {
    with_bursts(fx, || {
        let mut folder = Folder::new(&fx.stream()?, &fx.module(SOURCE)?)?;
        for period in [1, 7, 30, 45] {
            // Some nodes get the very arguments that they have, and others new ones.
            (0..scaled(fx, 2000)).try_for_each(|index| {
                folder.launch((index % period) as u32, (index / 200) as u16)
            })?;
            folder.check()?;
        }
        folder.launch_at_random(0, scaled(fx, 3000))?;
        folder.check()
    })
}

/// Its chains are made anew with its kernels, and then serve other sequences and other modules.
fn a_sequence_that_recurs_between_waits_stays_right(fx: &Fixture) -> Outcome {
    with_bursts(fx, || {
        let stream = fx.stream()?;
        for period in [23, 4, 23] {
            let mut folder = Folder::new(&stream, &fx.context.compile(SOURCE)?)?;
            for round in 0..scaled(fx, 20) {
                let launch = |index| folder.launch(index % period, (index + round as u32) as u16);
                (0..scaled(fx, 700) as u32).try_for_each(launch)?;
                folder.check()?;
            }
            folder.launch_at_random(period.into(), scaled(fx, 1000))?;
            folder.check()?;
            drop(folder);
            fx.context.trim()?;
        }
        Ok(())
    })
}

fn bursts_go_on_after_a_module_is_unloaded(fx: &Fixture) -> Outcome {
    with_bursts(fx, || {
        let stream = fx.stream()?;
        for seed in 0..3 {
            let mut folder = Folder::new(&stream, &fx.context.compile(SOURCE)?)?;
            folder.launch_at_random(seed, scaled(fx, 1000))?;
            folder.check()?;
            drop(folder);
            fx.context.trim()?;
        }
        Ok(())
    })
}

fn small_transfers_in_a_burst_write_exactly_their_bytes(fx: &Fixture) -> Outcome {
    const BYTES: usize = 6000;
    with_bursts(fx, || {
        let (stream, mut random) = (fx.stream()?, Rng::with_seed(1));
        let mut folder = Folder::new(&stream, &fx.module(SOURCE)?)?;
        let source: Vec<u8> = bytemuck::cast_slice(&words(2, BYTES / 4)).into();
        let (on_device, mut pinned) = (stream.upload(&source)?, fx.context.alloc_pinned(BYTES)?);
        pinned.write()?.copy_from_slice(&source);
        for _ in 0..scaled(fx, 100) {
            let (mut target, mut expected) = (stream.zeros::<u8>(BYTES)?, vec![0; BYTES]);
            (0..20).try_for_each(|value| folder.launch(0, value))?;
            for _ in 0..12 {
                let (width, most) = (1 << random.u8(..5), [40, 5000][random.usize(..2)]);
                let len = width * random.usize(1..=most / width);
                let [to, from] = [(); 2].map(|()| random.usize(..BYTES - len) / width * width);
                let (mut part, from) = (target.slice_mut(to..to + len)?, from..from + len);
                expected[to..to + len].copy_from_slice(&source[from.clone()]);
                match random.u8(..4) {
                    0 => stream.upload_into(&source[from], &mut part)?,
                    1 => stream.copy(&on_device.slice(from)?, &mut part)?,
                    2 => stream.copy(&pinned.slice(from)?, &mut part)?,
                    _ => {
                        expected[to..to + len].fill(len as u8);
                        stream.fill(&mut part, len as u8)?;
                    }
                }
                folder.launch(0, 0)?;
            }
            let mut halves = stream.zeros::<u16>(40)?;
            stream.fill(&mut halves.slice_mut(1..4)?, 0x1234)?;
            stream.fill(&mut halves.slice_mut(8..32)?, 0x5678)?;
            assert_same(&stream.download(&target)?, &expected);
            let runs = [&[0][..], &[0x1234; 3], &[0; 4], &[0x5678; 24], &[0; 8]];
            assert_same(&stream.download(&halves)?, &runs.concat());
        }
        folder.check()
    })
}

fn launches_run_with_no_further_call(fx: &Fixture) -> Outcome {
    with_bursts(fx, || {
        let (stream, mut total) = (fx.stream()?, 0);
        let count: Kernel<(InOut<u32>,)> = fx.module(SOURCE)?.kernel("count")?;
        let mut counter = fx.context.alloc_pinned::<u32>(1)?;
        counter.write()?[0] = 0;
        let seen = counter.read()?.as_ptr();
        for run in (1..scaled(fx, 300) as u32).step_by(7) {
            for _ in 0..run {
                // SAFETY: one thread writes the one word.
                unsafe { stream.launch(&count, Launch::new(1, 1), (&mut counter,)) }?;
            }
            total += run;
            // SAFETY: the word is live, and the kernels write it whole.
            eventually("all launches have run", || unsafe { seen.read_volatile() } == total);
        }
        Ok(())
    })
}

fn a_stuck_stream_holds_up_no_other_burst(fx: &Fixture) -> Outcome {
    require_overlap()?;
    with_bursts(fx, || {
        let module = fx.module(SOURCE)?;
        let folder = || Folder::new(&fx.stream()?, &module);
        let (mut stuck, mut second, mut third) = (folder()?, folder()?, folder()?);
        // A kernel that reads a signal would put a fence before each launch, and so end the bursts.
        let until: Kernel<(In<u32>,)> = fx.module(PARKED)?.kernel("until")?;
        let mut flag = fx.context.alloc_pinned::<u32>(1)?;
        flag.write()?[0] = 0;
        let word = flag.write()?.as_mut_ptr();
        // SAFETY: the kernel only reads the word.
        unsafe { stuck.stream.launch(&until, Launch::new(1, 1), (&flag,)) }?;
        stuck.launch_at_random(0, scaled(fx, 500))?;
        for seed in 1..5 {
            for folder in [&mut second, &mut third] {
                folder.launch_at_random(seed, scaled(fx, 1000))?;
                folder.stream.synchronize_timeout(Duration::from_secs(60))?;
                // The senders go to sleep, and so may change streams.
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        assert!(!stuck.stream.is_idle()?);
        // SAFETY: the word is live, and the kernel reads it whole.
        unsafe { word.write_volatile(1) };
        [stuck, second, third].iter().try_for_each(Folder::check)
    })
}
