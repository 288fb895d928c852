//! Seeded random programs on several streams and threads, against a sequential model.

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;
use polygpu::{
    AsView, Backend, Buffer, Capabilities, Context, ErrorKind, HostBuffer, HostOptions, Signals,
    Stream,
};

use crate::failed_work::Link;
use crate::harness::*;

tests![
    random_programs_match_the_model,
    random_programs_match_the_model_with_a_tiny_cache,
    random_programs_match_the_model_with_streams_that_wait,
    random_programs_match_the_model_in_tight_memory,
    the_model_notices_a_missing_wait,
];

const STREAMS: usize = 3;
const THREADS: usize = 3;
const SLOTS: usize = 4;
/// After each round, a thread's buffers pass to a new thread with their work still in flight.
const ROUNDS: usize = 3;
const STEPS: usize = 40;
/// Mostly one size, so that blocks are reused; the others take other routes to and from the host.
const LENS: [usize; 8] = [64, 64, 64, 64, 64, 301, 17_001, 66_001];
/// The most that a slow copy or the pinned buffer takes.
const SHORT: usize = 64;

/// A buffer, and what it would hold if each call had finished before the next.
struct Slot<B = Buffer<u32>> {
    buffer: B,
    model: Vec<u32>,
}

/// What all threads of a program share.
pub struct World<'a> {
    kernels: &'a Basic,
    pub streams: Vec<Stream>,
    constant: Slot,
    /// `Some` hides the slow copies' buffers from polygpu, which then must not free them.
    kept: Option<Mutex<Vec<Buffer<u32>>>>,
    /// A count that the host keeps raising, for streams to wait for.
    ticks: Option<&'a Signals<u32>>,
    /// All threads overwrite it with one value, and download it in parallel, unless memory is tight.
    long: Option<Buffer<u32>>,
}

/// One thread's part of a program.
pub struct Worker {
    generator: Rng,
    slots: Vec<Slot>,
    pinned: Slot<HostBuffer<u32>>,
    mismatches: Vec<String>,
}

fn compare(mismatches: &mut Vec<String>, actual: &[u32], model: &[u32]) {
    if actual != model {
        let first =
            actual.iter().zip(model).enumerate().find(|(_, (actual, model))| actual != model);
        mismatches.push(format!("(index, (actual, model)) = {first:?} among {}", model.len()));
    }
}

fn data(generator: &mut Rng, len: usize) -> Vec<u32> {
    let mut data = words(generator.u64(..), len.min(61)).repeat(len.div_ceil(61));
    data.truncate(len);
    data
}

/// Allocates for `owner`, and makes the first write on `writer`.
fn new_slot(generator: &mut Rng, owner: &Stream, writer: &Stream) -> Outcome<Slot> {
    let len = LENS[generator.usize(..LENS.len())];
    let mut slot = Slot { buffer: owner.alloc(len)?, model: vec![0; len] };
    if generator.bool() {
        writer.fill(&mut slot.buffer, 0)?;
    } else {
        slot.model = data(generator, len);
        writer.upload_into(&slot.model, &mut slot.buffer)?;
    }
    Ok(slot)
}

/// Splits a slot in two, or joins two, with their work in flight.
fn regroup(generator: &mut Rng, slots: &mut Vec<Slot>, stream: &Stream) -> Outcome {
    let Slot { buffer, mut model } = slots.swap_remove(0);
    let end = buffer.device_ptr().address() + 4 * buffer.len() as u64;
    if let Some(index) = slots.iter().position(|next| next.buffer.device_ptr().address() == end) {
        let mut next = slots.swap_remove(index);
        match buffer.join(next.buffer) {
            Ok(buffer) => {
                model.append(&mut next.model);
                slots.extend([Slot { buffer, model }, new_slot(generator, stream, stream)?]);
            }
            // They are neighbours by chance, and not parts of one buffer.
            Err(rejected) => {
                let (buffer, other) = rejected.into_inner();
                slots.extend([Slot { buffer, model }, Slot { buffer: other, model: next.model }]);
            }
        }
    } else if model.len() >= 2 * SHORT {
        let index = generator.usize(SHORT..=model.len() - SHORT);
        let (before, after) = buffer.split_at(index)?;
        slots[0] = Slot { buffer: after, model: model.split_off(index) };
        slots.push(Slot { buffer: before, model });
    } else {
        slots.push(Slot { buffer, model });
    }
    Ok(())
}

/// Has an operation on `first` fail, before or after `second` is computed from it, and restores both.
fn fail_and_recover(
    generator: &mut Rng,
    shared: &Stream,
    first: &mut Slot,
    second: &mut Slot,
) -> Outcome {
    // Streams of their own, or other threads' waits would be told.
    let context = shared.context();
    let (link, streams) = (Link::new(context)?, [context.stream()?, context.stream()?]);
    let is_sure_to_fail = generator.bool();
    is_sure_to_fail.then(|| link.fail());
    link.receive(&streams[0], &first.buffer)?;
    streams[1].copy(&first.buffer.slice(..SHORT)?, &mut second.buffer.slice_mut(..SHORT)?)?;
    second.model[..SHORT].copy_from_slice(&first.model[..SHORT]);
    link.fail();
    for (slot, stream) in [second, first].into_iter().zip(&streams) {
        match stream.download(&slot.buffer) {
            Ok(values) => assert!(!is_sure_to_fail && values == slot.model, "a failure was lost"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Io, "{error}"),
        }
        shared.upload_into(&slot.model, &mut slot.buffer)?;
    }
    Ok(())
}

/// Overwrites `long`, or checks that a download of it is of one writer's.
fn copy_beside_writers(
    generator: &mut Rng,
    stream: &Stream,
    long: &Buffer<u32>,
    mismatches: &mut Vec<String>,
) -> Outcome {
    // SAFETY: it is an ordinary buffer, and is never the source of a copy to itself.
    let (mut target, value) = (unsafe { long.as_view().assume_mut() }, generator.u32(..));
    let values = match generator.u8(..4) {
        0 => return Ok(stream.fill(&mut target, value)?),
        1 => return Ok(stream.upload_into(&[value].repeat(long.len()), &mut target)?),
        2 => stream.download(long)?,
        _ => pollster::block_on(stream.download_async(long))?,
    };
    compare(mismatches, &values[1..], &values[..values.len() - 1]);
    Ok(())
}

impl<'a> World<'a> {
    pub fn new(context: &Context, kernels: &'a Basic, seed: u64) -> Outcome<Self> {
        let streams = (0..STREAMS).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()?;
        let model = words(seed, 200);
        let constant = Slot { buffer: streams[0].upload(&model)?, model };
        let has_room = context.device().total_memory() > 256 * MIB;
        let long = has_room.then(|| streams[0].zeros(sized(MIB, MIB / 2) + 1)).transpose()?;
        Ok(Self { kernels, streams, constant, kept: None, ticks: None, long })
    }
}

impl Worker {
    /// Where it has left the model, so far or now.
    pub fn mismatches(mut self, stream: &Stream) -> Outcome<Vec<String>> {
        for slot in &self.slots {
            compare(&mut self.mismatches, &stream.download(&slot.buffer)?, &slot.model);
        }
        Ok(self.mismatches)
    }

    pub fn new(seed: u64, stream: &Stream) -> Outcome<Self> {
        let mut generator = Rng::with_seed(seed);
        let slots =
            (0..SLOTS).map(|_| new_slot(&mut generator, stream, stream)).collect::<Outcome<_>>()?;
        let pinned = Slot { buffer: stream.context().alloc_pinned(SHORT)?, model: vec![0; SHORT] };
        Ok(Self { generator, slots, pinned, mismatches: Vec::new() })
    }

    pub fn step(&mut self, world: &World<'_>) -> Outcome {
        let Self { generator, slots, pinned, mismatches } = self;
        let (kernels, constant) = (world.kernels, &world.constant);
        // Now and then a stream of its own, which is dropped with its work in flight.
        let stream = &match world.streams.get(generator.usize(..STREAMS)) {
            Some(shared) if generator.u8(..20) > 0 => shared.clone(),
            _ => constant.buffer.context().stream()?,
        };
        generator.shuffle(slots);
        if let Some(ticks) = world.ticks.filter(|_| generator.u8(..8) == 0) {
            stream.signal(&[ticks.wait_at_least(0, ticks.load(0)? + 2)])?;
        }
        if world.kept.is_none() && generator.u8(..6) == 0 {
            regroup(generator, slots, stream)?;
        }
        let [target, source, ..] = &mut slots[..] else { unreachable!("there are several slots") };
        let len = target.model.len().min(source.model.len());
        match generator.u8(..21) {
            0..=2 => {
                let owner = &world.streams[generator.usize(..STREAMS)];
                let old = std::mem::replace(target, new_slot(generator, owner, stream)?);
                if let Some(kept) = &world.kept {
                    kept.lock().expect("no holder panics").push(old.buffer);
                }
            }
            3..=5 => {
                let (from, to) = (source.buffer.slice(..SHORT)?, &mut target.buffer);
                match world.kept {
                    None => kernels.slow_copy(stream, &from, to)?,
                    // SAFETY: every buffer is that long, and is kept until the context is idle.
                    // The race that follows is the point, and can spoil only these plain words.
                    Some(_) => unsafe {
                        kernels.hidden_slow_copy(
                            stream,
                            from.device_ptr(),
                            to.device_ptr(),
                            SHORT,
                        )?
                    },
                }
                target.model[..SHORT].copy_from_slice(&source.model[..SHORT]);
            }
            6 => {
                let len = target.model.len().min(500);
                kernels.increment(stream, &mut target.buffer.slice_mut(..len)?)?;
                target.model[..len].iter_mut().for_each(|word| *word = word.wrapping_add(1));
            }
            7 => {
                kernels.add(stream, &source.buffer, &constant.buffer, &mut target.buffer)?;
                for (sum, (a, b)) in
                    target.model.iter_mut().zip(source.model.iter().zip(&constant.model))
                {
                    *sum = a.wrapping_add(*b);
                }
            }
            8 | 9 => {
                let start = generator.usize(..SHORT / 2);
                stream.copy(
                    &source.buffer.slice(..len - start)?,
                    &mut target.buffer.slice_mut(start..len)?,
                )?;
                target.model[start..len].copy_from_slice(&source.model[..len - start]);
            }
            10 => {
                let (value, end) = (generator.u32(..), generator.usize(..SHORT));
                stream.fill(&mut target.buffer.slice_mut(..end)?, value)?;
                target.model[..end].fill(value);
            }
            11 => {
                target.model = data(generator, target.model.len());
                stream.upload_into(&target.model, &mut target.buffer)?;
            }
            12 => {
                stream.copy(&pinned.buffer, &mut target.buffer.slice_mut(..SHORT)?)?;
                target.model[..SHORT].copy_from_slice(&pinned.model);
            }
            13 => {
                stream.copy(&source.buffer.slice(..SHORT)?, &mut pinned.buffer)?;
                pinned.model.copy_from_slice(&source.model[..SHORT]);
            }
            14 => {
                compare(mismatches, &pinned.buffer.read()?, &pinned.model);
                pinned.model = data(generator, SHORT);
                pinned.buffer.write()?.copy_from_slice(&pinned.model);
            }
            15 => {
                let values = pollster::block_on(stream.download_async(&source.buffer))?;
                compare(mismatches, &values, &source.model);
            }
            // The last two are for the whole context, which would report other threads' failures.
            16 => WAITS[generator.usize(..WAITS.len() - 2)](stream)?,
            17 => {
                drop(poll_once(std::pin::pin!(stream.download_async(&source.buffer))).transpose()?)
            }
            18 if world.kept.is_none() => fail_and_recover(generator, stream, target, source)?,
            19 => {
                if let Some(long) = &world.long {
                    copy_beside_writers(generator, stream, long, mismatches)?;
                }
            }
            _ => compare(mismatches, &stream.download(&source.buffer)?, &source.model),
        }
        Ok(())
    }
}

/// Runs the program of `seed`, and lists where it left the model.
fn run(world: World<'_>, seed: u64) -> Outcome<Vec<String>> {
    let stream = world.streams[0].clone();
    let worker = |id| Worker::new(seed * THREADS as u64 + id, &stream);
    let mut workers = (0..THREADS as u64).map(worker).collect::<Outcome<Vec<_>>>()?;
    let ran = (0..ROUNDS).try_for_each(|_| {
        thread::scope(|scope| {
            let threads: Vec<_> = workers
                .iter_mut()
                .map(|worker| scope.spawn(|| (0..STEPS).try_for_each(|_| worker.step(&world))))
                .collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
        })
    });
    if world.kept.is_some() {
        stream.context().synchronize()?;
    }
    ran?;
    let mut mismatches = Vec::new();
    for worker in workers {
        mismatches.extend(worker.mismatches(&stream)?);
    }
    Ok(mismatches)
}

fn kernels(fx: &Fixture) -> Outcome<Basic> {
    Ok(fx.basic()?.hurried(50))
}

fn check_seeds(
    context: &Context,
    kernels: &Basic,
    ticks: Option<&Signals<u32>>,
    seeds: std::ops::Range<u64>,
) -> Outcome {
    for seed in seeds {
        let mismatches = run(World { ticks, ..World::new(context, kernels, seed)? }, seed)?;
        assert!(mismatches.is_empty(), "seed {seed} left the model: {mismatches:#?}");
    }
    Ok(())
}

fn random_programs_match_the_model(fx: &Fixture) -> Outcome {
    let _limit = fx.cache_limit(64 << 20)?;
    check_seeds(&fx.context, &kernels(fx)?, None, 0..sized(16, 1))
}

fn random_programs_match_the_model_with_a_tiny_cache(fx: &Fixture) -> Outcome {
    let _limit = fx.cache_limit(1024)?;
    check_seeds(&fx.context, &kernels(fx)?, None, 100..sized(106, 101))
}

fn random_programs_match_the_model_with_streams_that_wait(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.require(Capabilities::SIGNALS)?;
    fx.isolated(|| {
        let (kernels, ticks) = (kernels(fx)?, fx.context.signals::<u32>(1)?);
        thread::scope(|scope| {
            let seeds = 200..sized(206, 201);
            let program = scope.spawn(|| check_seeds(&fx.context, &kernels, Some(&ticks), seeds));
            while !program.is_finished() {
                ticks.store(0, ticks.load(0)? + 1)?;
                thread::sleep(std::time::Duration::from_micros(300));
            }
            // Streams may still be waiting.
            ticks.store(0, 1 << 30)?;
            program.join().expect("the program panicked")
        })
    })
}

fn random_programs_match_the_model_in_tight_memory(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    // Room for one segment. The rest has to be reused while it is busy, or taken at its exact size.
    let context = host_context(&HostOptions::new().memory_bytes(4 * MIB - 1))?;
    context.set_memory_cache_limit(4 * MIB)?;
    let kernels = Basic::new(&context.compile(BASIC)?)?.hurried(50);
    check_seeds(&context, &kernels, None, 300..sized(316, 301))
}

fn the_model_notices_a_missing_wait(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    require(sized(true, false), "a sanitizer may run one kernel at a time")?;
    let (_limit, kernels) = (fx.cache_limit(64 << 20)?, kernels(fx)?);
    for seed in 0..16 {
        let world =
            World { kept: Some(Mutex::default()), ..World::new(&fx.context, &kernels, seed)? };
        if !run(world, seed)?.is_empty() {
            return Ok(());
        }
    }
    Err(Stop::Failed("no program showed the waits that were left out".into()))
}
