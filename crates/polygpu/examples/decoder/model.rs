//! The decoder on a device.

use polygpu::graph::{Executable, LaunchToken};
use polygpu::{
    AsView, Buffer, CompileOptions, GrowOptions, GrowableBuffer, In, InOut, Kernel, Launch, Result,
    SleepingPool, Stream, View,
};

use crate::reference::*;

const THREADS: usize = 256;
/// The cache's floats for each position: a key and a value of each layer.
const STRIDE: usize = LAYERS * 2 * DIM;

type Embed = (In<f32>, u32, u32, InOut<u32>, InOut<f32>);
type Input<'a> = (View<'a, f32>, u32, u32, &'a mut Buffer<u32>, &'a mut Buffer<f32>);
type Multiply = (In<f32>, In<f32>, u32, u32, InOut<f32>);
type Attend = (In<f32>, In<u32>, InOut<f32>, u32, u32, InOut<f32>);

/// What becomes of a product, as in `kernels.cu`.
enum Finish {
    Store,
    Add,
    Relu,
}

struct Kernels {
    embed: Kernel<Embed>,
    normalize: Kernel<(In<f32>, InOut<f32>)>,
    multiply: Kernel<Multiply>,
    attend: Kernel<Attend>,
}

impl Kernels {
    fn normalized(&self, stream: &Stream, x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let mut out = stream.alloc(DIM)?;
        // SAFETY: both have `DIM` elements.
        unsafe {
            stream.launch(&self.normalize, Launch::new(1, THREADS), (x.slice(..DIM)?, &mut out))
        }
        .map(|()| out)
    }

    fn multiply(
        &self,
        stream: &Stream,
        matrix: View<f32>,
        x: &Buffer<f32>,
        finish: Finish,
        out: &mut Buffer<f32>,
    ) -> Result<()> {
        assert_eq!(matrix.len(), out.len() * x.len());
        let launch = Launch::new(out.len(), stream.context().device().warp_size());
        // SAFETY: the matrix has a row for each block, as long as `x`.
        unsafe {
            stream.launch(&self.multiply, launch, (matrix, x, x.len() as u32, finish as u32, out))
        }
    }
}

pub struct Decoder {
    kernels: Kernels,
    weights: Buffer<f32>,
    pub cache: GrowableBuffer<f32>,
    state: Buffer<u32>,
    x: Buffer<f32>,
    logits: Buffer<f32>,
}

/// A whole step, and its one launch that differs between tokens.
pub struct Step(Executable, LaunchToken<Embed>);

impl Decoder {
    pub fn new(stream: &Stream, pool: &SleepingPool, weights: &[f32]) -> Result<Self> {
        let context = stream.context();
        let options = CompileOptions::new()
            .define("DIM", DIM)
            .define("HEAD", HEAD)
            .define("MAX_TOKENS", MAX_TOKENS);
        let module = context.compile_with(include_str!("kernels.cu"), &options)?;
        Ok(Self {
            kernels: Kernels {
                embed: module.kernel("embed")?,
                normalize: module.kernel("normalize")?,
                multiply: module.kernel("multiply")?,
                attend: module.kernel("attend")?,
            },
            weights: pool.upload("weights", weights)?,
            cache: context
                .alloc_growable(MAX_TOKENS * STRIDE, &GrowOptions::new().ahead_bytes(1))?,
            state: stream.alloc(1)?,
            x: stream.alloc(DIM)?,
            logits: stream.alloc(VOCABULARY)?,
        })
    }

    /// The arguments of `embed`, which has to be launched as one block of `THREADS`.
    fn input(&mut self, token: u32, position: usize) -> Result<Input<'_>> {
        assert!((token as usize) < VOCABULARY);
        let embeddings = self.weights.slice(self.weights.len() - 2 * VOCABULARY * DIM..)?;
        Ok((embeddings, token, position as u32, &mut self.state, &mut self.x))
    }

    /// All that follows `embed`. The same code serves a stream and a capture.
    fn layers(&mut self, stream: &Stream) -> Result<()> {
        let Self { kernels, weights, cache, state, x, logits } = self;
        let mut rest = weights.as_view();
        let mut next = |len| rest.split_at(len).map(|(matrix, after)| (matrix, rest = after).0);
        for layer in 0..LAYERS {
            let [qkv_matrix, out, up, down] = MATRICES.map(|(rows, columns)| next(rows * columns));
            let (mut qkv, mut mixed, mut hidden) =
                (stream.alloc(3 * DIM)?, stream.alloc(DIM)?, stream.alloc(HIDDEN)?);
            kernels.multiply(
                stream,
                qkv_matrix?,
                &kernels.normalized(stream, x)?,
                Finish::Store,
                &mut qkv,
            )?;
            let arguments =
                (&qkv, &*state, &mut *cache, (layer * 2 * DIM) as u32, STRIDE as u32, &mut mixed);
            // SAFETY: `decode` grows the cache past the position before this runs.
            unsafe { stream.launch(&kernels.attend, Launch::new(DIM / HEAD, THREADS), arguments)? };
            kernels.multiply(stream, out?, &mixed, Finish::Add, x)?;
            kernels.multiply(
                stream,
                up?,
                &kernels.normalized(stream, x)?,
                Finish::Relu,
                &mut hidden,
            )?;
            kernels.multiply(stream, down?, &hidden, Finish::Add, x)?;
        }
        let output = rest.slice(VOCABULARY * DIM..)?;
        kernels.multiply(stream, output, &kernels.normalized(stream, x)?, Finish::Store, logits)
    }

    pub fn capture(&mut self) -> Result<Step> {
        let (context, embed) = (self.x.context().clone(), self.kernels.embed.clone());
        let (graph, first) = context.capture(|capture| {
            // SAFETY: `input` gives what the kernel needs.
            let first = unsafe {
                capture.launch_with_token(&embed, Launch::new(1, THREADS), self.input(0, 0)?)?
            };
            self.layers(capture).map(|()| first)
        })?;
        Ok(Step(graph.instantiate()?, first))
    }

    /// The logits after `token`, with launches or through `step`.
    pub fn decode(
        &mut self,
        stream: &Stream,
        step: Option<&mut Step>,
        token: u32,
        position: usize,
    ) -> Result<Vec<f32>> {
        self.cache.resize((position + 1) * STRIDE)?;
        let (embed, launch) = (self.kernels.embed.clone(), Launch::new(1, THREADS));
        // SAFETY: `input` gives what the kernel needs, and the cache has room for the position.
        unsafe {
            if let Some(Step(executable, first)) = step {
                executable.update(first, launch, self.input(token, position)?)?;
                stream.replay(executable)?;
            } else {
                stream.launch(&embed, launch, self.input(token, position)?)?;
                self.layers(stream)?;
            }
        }
        stream.download(&self.logits)
    }
}
