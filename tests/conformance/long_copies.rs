//! Seeded random programs of long copies beside writers.
//!
//! Each write gives every element of one variable the same value. So whatever reads it, by any
//! route, must find a single value.

use std::io::Write;
use std::pin::Pin;
use std::thread;

use fastrand::Rng;
use polygpu::{AsViewMut, Buffer, Copy2d, DataFile, HostBuffer, Module, Stream, Uploads};

use crate::harness::*;

tests![long_copies_on_one_thread_match_the_model, long_copies_on_several_threads_are_never_torn];

/// No driver fills with an element this wide, so a fill takes many copies.
type Element = [u32; 2];

/// Enough for a parallel copy either way.
const LEN: usize = 5 * MIB / size_of::<Element>();
const ROWS: usize = 64;
/// The file has a run of `LEN` elements for each.
const VALUES: [Element; 3] = [[1, 2], [3, 4], [5, 6]];

/// What all actors share.
struct World {
    module: Module,
    streams: Vec<Stream>,
    /// Of another context.
    far: Stream,
    runs: [Vec<Element>; 3],
    file: DataFile,
}

/// A handle on the variable, and memory of its own to copy through.
struct Actor<'a> {
    world: &'a World,
    random: Rng,
    variable: Buffer<Element>,
    near: Buffer<Element>,
    far: Buffer<Element>,
    pinned: HostBuffer<Element>,
}

impl World {
    fn new(fx: &Fixture) -> Outcome<Self> {
        let runs = VALUES.map(|value| vec![value; LEN]);
        let mut file = tempfile::NamedTempFile::new()?;
        runs.iter().try_for_each(|run| file.write_all(bytemuck::cast_slice(run)))?;
        Ok(Self {
            module: fx.context.compile(&format!("__device__ unsigned variable[{}];", 2 * LEN))?,
            streams: (0..3).map(|_| fx.stream()).collect::<Outcome<_>>()?,
            far: fx.other_context()?.stream()?,
            file: DataFile::open(file.path())?,
            runs,
        })
    }
}

impl<'a> Actor<'a> {
    fn new(world: &'a World, seed: u64) -> Outcome<Self> {
        Ok(Self {
            world,
            random: Rng::with_seed(seed),
            variable: world.module.global("variable")?,
            near: world.streams[0].alloc(LEN)?,
            far: world.far.alloc(LEN)?,
            pinned: world.module.context().alloc_pinned(LEN)?,
        })
    }

    fn stream(&mut self) -> &'a Stream {
        &self.world.streams[self.random.usize(..self.world.streams.len())]
    }

    /// Writes the variable by some route, and gives the value.
    fn write(&mut self) -> Outcome<Element> {
        let (stream, index) = (self.stream(), self.random.usize(..VALUES.len()));
        let (World { runs, file, .. }, value) = (self.world, VALUES[index]);
        match self.random.u8(..7) {
            0 => stream.fill(&mut self.variable, value)?,
            1 => stream.upload_into(&runs[index], &mut self.variable)?,
            2 => stream.load_into(file, (index * 5 * MIB) as u64, &mut self.variable)?,
            3 => {
                let (front, back) = self.variable.as_view_mut().split_at(7)?;
                let mut uploads = Uploads::new();
                uploads.slice(&runs[index][..7], front)?.slice(&runs[index][7..], back)?;
                stream.upload_all(uploads)?;
            }
            4 => {
                stream.fill(&mut self.pinned, value)?;
                stream.copy(&self.pinned, &mut self.variable)?;
            }
            5 => {
                stream.fill(&mut self.near, value)?;
                stream.copy_2d(&self.near, &mut self.variable, Copy2d::new(LEN / ROWS, ROWS))?;
            }
            _ => {
                self.world.far.fill(&mut self.far, value)?;
                stream.copy_across(&self.far, &mut self.variable)?;
            }
        }
        Ok(value)
    }

    /// Reads the variable by some route, and gives its value.
    fn read(&mut self) -> Outcome<Element> {
        let stream = self.stream();
        let elements = match self.random.u8(..5) {
            0 => stream.download(&self.variable)?,
            1 => pollster::block_on(stream.download_async(&self.variable))?,
            2 => {
                stream.copy(&self.variable, &mut self.pinned)?;
                pollster::block_on(self.stream().download_async(&self.pinned))?
            }
            3 => {
                stream.copy_2d(&self.variable, &mut self.near, Copy2d::new(LEN / ROWS, ROWS))?;
                self.stream().download(&self.near)?
            }
            _ => {
                stream.copy_across(&self.variable, &mut self.far)?;
                self.world.far.download(&self.far)?
            }
        };
        Ok(only_value(&elements))
    }
}

#[track_caller]
fn only_value(elements: &[Element]) -> Element {
    assert!(elements.len() == LEN && elements[1..] == elements[..LEN - 1], "the data is torn");
    elements[0]
}

fn long_copies_on_one_thread_match_the_model(fx: &Fixture) -> Outcome {
    let world = World::new(fx)?;
    let borrowed = world.module.global::<Element>("variable")?;
    for seed in 0..sized(4, 1) {
        let mut actor = Actor::new(&world, seed)?;
        let mut model = actor.write()?;
        // Downloads that have been polled once, each with the value that it must give.
        let mut begun = Vec::<(Pin<Box<_>>, Element)>::new();
        for _ in 0..sized(40, 10) {
            match actor.random.u8(..6) {
                0..3 => model = actor.write()?,
                3 => assert_eq!(actor.read()?, model, "seed {seed}"),
                _ => begun.push((Box::pin(actor.stream().download_async(&borrowed)), model)),
            }
            let mut unfinished = Vec::new();
            for (mut download, expected) in begun {
                match poll_once(download.as_mut()) {
                    Some(elements) => assert_eq!(only_value(&elements?), expected, "seed {seed}"),
                    None => unfinished.push((download, expected)),
                }
            }
            begun = unfinished;
        }
        for (download, expected) in begun {
            assert_eq!(only_value(&pollster::block_on(download)?), expected, "seed {seed}");
        }
    }
    Ok(())
}

fn long_copies_on_several_threads_are_never_torn(fx: &Fixture) -> Outcome {
    let world = World::new(fx)?;
    Actor::new(&world, 0)?.write()?;
    let act = |seed| -> Outcome {
        let mut actor = Actor::new(&world, seed)?;
        for _ in 0..sized(50, 6) {
            let value = if actor.random.bool() { actor.write()? } else { actor.read()? };
            assert!(VALUES.contains(&value), "{value:?} was never written");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|seed| scope.spawn(move || act(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}
