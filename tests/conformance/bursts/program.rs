//! Seeded programs of small launches and transfers, with every kind of call that observes a stream
//! among them. The stand-in drivers run these too.

use fastrand::Rng;
use polygpu::graph::Executable;
use polygpu::{
    Argument, Buffer, Context, Copy2d, HostBuffer, In, InOut, Kernel, Launch, Result, Stream,
    interop,
};

pub type Saxpy = Kernel<(f32, In<f32>, InOut<f32>, u32)>;

const BUFFERS: usize = 6;

/// What the device has, beside what it should have.
struct Program<'a> {
    random: Rng,
    saxpy: &'a Saxpy,
    streams: [Stream; 2],
    buffers: Vec<Buffer<f32>>,
    expected: Vec<Vec<f32>>,
    pinned: HostBuffer<f32>,
    /// It copies the first buffer to the second.
    graph: Executable,
    /// A hash of all that the host has read.
    digest: u64,
}

/// Runs so many `rounds` on buffers of `len` elements, checks each result, and gives their hash.
pub fn run(saxpy: &Saxpy, seed: u64, rounds: usize, len: usize) -> Result<u64> {
    let mut program = Program::new(saxpy.module().context(), saxpy, seed, len)?;
    for _ in 0..rounds {
        let stream = program.streams[usize::from(program.random.u8(..4) == 0)].clone();
        let most = if program.random.bool() { 100 } else { 12 };
        (0..program.random.usize(1..most)).try_for_each(|_| program.queue(&stream))?;
        program.observe(&stream)?;
    }
    let stream = program.streams[0].clone();
    (0..BUFFERS).try_for_each(|index| program.download(&stream, index))?;
    Ok(program.digest)
}

fn pair<T>(all: &mut [T], indices: [usize; 2]) -> [&mut T; 2] {
    all.get_disjoint_mut(indices).expect("they differ")
}

impl<'a> Program<'a> {
    fn new(context: &Context, saxpy: &'a Saxpy, seed: u64, len: usize) -> Result<Self> {
        let streams = [context.stream()?, context.stream()?];
        let expected: Vec<_> = (0..BUFFERS).map(|index| vec![index as f32; len]).collect();
        let buffers = expected.iter().map(|values| streams[0].upload(values));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let [first, second] = pair(&mut buffers, [0, 1]);
        let graph = context.capture(|capture| capture.copy(first, second))?.0.instantiate()?;
        let (random, pinned) = (Rng::with_seed(seed), context.alloc_pinned(len)?);
        Ok(Self { random, saxpy, streams, buffers, expected, pinned, graph, digest: 0 })
    }

    fn two_buffers(&mut self) -> [usize; 2] {
        let first = self.random.usize(..BUFFERS);
        [first, (first + self.random.usize(1..BUFFERS)) % BUFFERS]
    }

    /// Work that can be part of a burst.
    fn queue(&mut self, stream: &Stream) -> Result<()> {
        let (indices, len) = (self.two_buffers(), self.pinned.len());
        let ([x, y], [from, to]) =
            (pair(&mut self.buffers, indices), pair(&mut self.expected, indices));
        let start = self.random.usize(..len);
        let part = start..self.random.usize(start + 1..=len);
        match self.random.u8(..12) {
            0 => {
                // The drivers' fills take a zero by the byte, and the others by the word.
                let value = f32::from(self.random.i8(-2..3));
                to[part.clone()].fill(value);
                stream.fill(&mut y.slice_mut(part)?, value)
            }
            1 => {
                to[part.clone()].fill_with(|| self.random.i8(..).into());
                stream.upload_into(&to[part.clone()], &mut y.slice_mut(part)?)
            }
            2 => {
                to[..part.len()].copy_from_slice(&from[part.clone()]);
                stream.copy(&x.slice(part.clone())?, &mut y.slice_mut(..part.len())?)
            }
            3 if indices[1] > 1 => {
                // The old buffer is dropped while work on it is deferred. The graph keeps its two.
                to.clone_from(from);
                *y = stream.alloc(len)?;
                stream.copy(x, y)
            }
            _ => {
                // With these factors, a fused multiply-add gives the same.
                let (factor, count) = (if self.random.bool() { 1.0 } else { -1.0 }, part.end);
                (0..count).for_each(|index| to[index] += factor * from[index]);
                // A block of a new size is launched at once, amid deferred ones.
                let is_odd = self.random.u8(..40) == 0;
                let threads =
                    if is_odd { self.random.u32(1..=1024) } else { 32 << self.random.u32(..2) };
                let launch = Launch::new((count as u32).div_ceil(threads), threads);
                // SAFETY: both buffers have `count` elements.
                unsafe { stream.launch(self.saxpy, launch, (factor, &*x, y, count as u32)) }
            }
        }
    }

    /// A call that has to find the stream's launches with the driver.
    fn observe(&mut self, stream: &Stream) -> Result<()> {
        let ([from, to], len) = (self.two_buffers(), self.pinned.len());
        match self.random.u8(..8) {
            0 => self.download(stream, from),
            1 => {
                stream.copy(&self.buffers[from], &mut self.pinned)?;
                match self.random.u8(..4) {
                    0 => stream.synchronize()?,
                    1 => stream.record()?.synchronize()?,
                    2 => while !stream.is_idle()? {},
                    _ => {}
                }
                let found = self.pinned.read()?.to_vec();
                self.compare(&found, from);
                Ok(())
            }
            2 => {
                self.expected[1] = self.expected[0].clone();
                // SAFETY: the graph has only a copy.
                unsafe { stream.replay(&self.graph) }
            }
            3 => {
                let [x, y] = pair(&mut self.buffers, [from, to]);
                (0..len).step_by(2).for_each(|at| self.expected[to][at] = self.expected[from][at]);
                let shape = Copy2d::new(1, len.div_ceil(2)).source_pitch(2).target_pitch(2);
                stream.copy_2d(x, y, shape)
            }
            4 => {
                (0..len.min(32)).for_each(|at| self.expected[to][at] += self.expected[from][at]);
                let ([x, y], count) = (pair(&mut self.buffers, [from, to]), len as u32);
                let launch = Launch::new(1, 32).cooperative();
                // SAFETY: both buffers have `count` elements.
                unsafe { stream.launch(self.saxpy, launch, (1.0, &*x, y, count)) }
            }
            5 => interop::enqueue(stream, &[Argument::writes(&self.buffers[to])], |_| ()),
            6 => self.streams.iter().try_for_each(|other| other.wait_event(&stream.record()?)),
            _ => {
                self.streams[1] = stream.context().stream()?;
                Ok(())
            }
        }
    }

    fn download(&mut self, stream: &Stream, index: usize) -> Result<()> {
        let found = stream.download(&self.buffers[index])?;
        self.compare(&found, index);
        Ok(())
    }

    fn compare(&mut self, found: &[f32], index: usize) {
        assert_eq!(found, self.expected[index], "buffer {index} differs");
        let mix = |hash: u64, value: &f32| hash.rotate_left(5) ^ u64::from(value.to_bits());
        self.digest = found.iter().fold(self.digest, mix);
    }
}
