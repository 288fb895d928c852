//! One rank of the model: the prompt in a few passes, and then one graph for every further token.
//!
//! The launches here are sound because of three invariants:
//!
//! - The kernels were compiled for the sizes that the weights were checked against.
//! - `tokens` holds only ids of the vocabulary, and has room for one past the context.
//! - `position` on the device equals `cached` here, and the cache is grown before a pass writes to it.
//!
//! Ranks split each layer's heads and hidden values. Each adds its part of a result to `x`, which only
//! the first rank has kept, and a sum over all ranks then gives each the whole.

use anyhow::{Result, ensure};
use polygpu::graph::{CaptureOptions, Executable};
use polygpu::{Buffer, Context, GrowOptions, GrowableBuffer, Launch, Need, Stream, bf16};
use polygpu_blas::{Blas, Gemm, Output};
use polygpu_collective::{Communicator, Reduction};

use crate::checkpoint::Checkpoint;
use crate::config::{Config, Share};
use crate::kernels::{Kernels, THREADS};
use crate::weights::{Layer, Weights};

/// A longer prompt goes in parts of this many tokens, which bounds the temporaries.
const PREFILL_TOKENS: usize = 512;

/// The keys and the values of one layer, with a row for each position. They grow and never move, so
/// the graph stays valid.
type Cache = [GrowableBuffer<bf16>; 2];

pub struct Model<'a> {
    pub weights: Weights,
    caches: Vec<Cache>,
    cached: usize,
    /// The prompt and its continuation.
    tokens: Buffer<u32>,
    /// What the latest step has found.
    pub logits: Buffer<f32>,
    pub picked: Buffer<u32>,
    rank: Rank<'a>,
}

/// What all layers work with.
struct Rank<'a> {
    config: &'a Config,
    share: Share,
    peers: Option<&'a Communicator>,
    kernels: Kernels,
    blas: Blas,
    /// Whether a kernel may start while the one before it ends, where the device can do that.
    overlaps: bool,
    frequencies: Buffer<f32>,
    position: Buffer<u32>,
}

impl<'a> Model<'a> {
    pub fn load(
        stream: &Stream,
        from: &'a Checkpoint,
        peers: Option<&'a Communicator>,
        overlaps: bool,
    ) -> Result<Self> {
        let (context, config) = (stream.context(), &from.config);
        let share =
            config.share(peers.map_or(0, |it| it.rank()), peers.map_or(1, |it| it.size()))?;
        let progress = |line| (peers.is_none_or(|it| it.rank() == 0)).then(|| crate::tell(line));
        progress("compiling the kernels, unless they are in the cache");
        let (kernels, blas) = (Kernels::compile(context, config, &share)?, Blas::new(context)?);
        progress("loading the weights");
        let weights = Weights::load(stream, &kernels, from, &share)?;
        let cache =
            || context.alloc_growable(config.context() * share.keys.len(), &GrowOptions::new());
        let caches =
            weights.layers.iter().map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?;
        let (frequencies, position) = (stream.upload(&config.frequencies()?)?, stream.zeros(1)?);
        Ok(Self {
            weights,
            caches,
            cached: 0,
            tokens: stream.zeros(config.context() + 1)?,
            logits: stream.alloc(config.vocab_size)?,
            picked: stream.alloc(1)?,
            rank: Rank { config, share, peers, kernels, blas, overlaps, frequencies, position },
        })
    }

    /// Makes room in the cache for `count` more positions. It is refused past the context.
    fn grow(&mut self, count: usize) -> Result<()> {
        let len = (self.cached + count) * self.rank.share.keys.len();
        self.caches.iter_mut().flatten().try_for_each(|cache| cache.resize(len))?;
        self.cached += count;
        Ok(())
    }

    /// Puts the next `count` tokens through all layers.
    fn pass(&mut self, stream: &Stream, count: usize) -> Result<Buffer<f32>> {
        let (rank, weights) = (&self.rank, &self.weights);
        let mut x = stream.alloc(count * rank.config.hidden_size)?;
        let arguments = (&weights.embeddings, &self.tokens, &rank.position, &mut x);
        // SAFETY: by the invariants, and `x` has a row for each block.
        unsafe { stream.launch(&rank.kernels.embed, rank.launch(count, 1), arguments) }?;
        for (layer, cache) in weights.layers.iter().zip(&mut self.caches) {
            rank.layer(stream, layer, cache, &mut x)?;
        }
        Ok(x)
    }

    /// Takes in all of the prompt but its last token, with which decoding starts.
    pub fn prefill(&mut self, stream: &Stream, prompt: &[u32]) -> Result<()> {
        let words = self.rank.config.vocab_size;
        for &id in prompt {
            ensure!(
                (id as usize) < words,
                "the tokenizer gave the id {id}, and the model has {words}"
            );
        }
        stream.upload_into(prompt, &mut self.tokens.slice_mut(..prompt.len())?)?;
        while self.cached + 1 < prompt.len() {
            let count = PREFILL_TOKENS.min(prompt.len() - 1 - self.cached);
            self.grow(count)?;
            self.pass(stream, count)?;
            stream.fill(&mut self.rank.position, self.cached as u32)?;
        }
        // A GPU library's first collective connects the ranks, which is best kept out of a capture.
        self.rank.sum(stream, &mut stream.zeros(self.rank.config.hidden_size)?)
    }

    /// Records one step.
    pub fn capture(&mut self, context: &Context) -> Result<Executable> {
        let (graph, ()) =
            context.capture_with(&CaptureOptions::new(), |capture| -> Result<()> {
                let x = self.pass(capture, 1)?;
                let (rank, weights) = (&mut self.rank, &self.weights);
                let normed = rank.normalize(capture, &x, &weights.final_gains)?;
                let output = weights.output.as_ref().unwrap_or(&weights.embeddings);
                rank.multiply(capture, (&normed, 1), output, 0.0, &mut self.logits)?;
                let (words, launch) = (self.logits.len() as u32, rank.launch(1, 1));
                let pick =
                    (&self.logits, words, &mut self.tokens, &mut rank.position, &mut self.picked);
                // SAFETY: by the invariants.
                Ok(unsafe { capture.launch(&rank.kernels.pick, launch, pick) }?)
            })?;
        Ok(graph.instantiate()?)
    }

    /// Queues one step. It needs nothing from the host, so the next may be queued before it has run.
    pub fn decode(&mut self, stream: &Stream, step: &Executable) -> Result<()> {
        self.grow(1)?;
        // SAFETY: the graph's launches are sound by the invariants, and the cache has just grown.
        Ok(unsafe { stream.replay(step) }?)
    }
}

impl Rank<'_> {
    /// Adds one layer's attention and hidden values to `x`, which has a row for each token.
    fn layer(
        &self,
        stream: &Stream,
        layer: &Layer,
        cache: &mut Cache,
        x: &mut Buffer<f32>,
    ) -> Result<()> {
        let (dim, hidden) = (self.config.hidden_size, self.share.hidden.len());
        let count = x.len() / dim;
        let project = |x: &Buffer<f32>, gains, matrix: &Buffer<bf16>| -> Result<Buffer<bf16>> {
            let normed = self.normalize(stream, x, gains)?;
            let mut results = stream.alloc(count * (matrix.len() / dim))?;
            self.multiply(stream, (&normed, count), matrix, 0.0, &mut results).map(|()| results)
        };
        let add = |input: &Buffer<bf16>, matrix, x: &mut Buffer<f32>| {
            self.multiply(stream, (input, count), matrix, self.keep(), x)?;
            self.sum(stream, x)
        };

        let projected = project(x, &layer.attention_gains, &layer.projection)?;
        add(&self.attend(stream, (projected, count), cache)?, &layer.mix, x)?;

        let expanded = project(x, &layer.hidden_gains, &layer.expansion)?;
        let mut gated = stream.alloc(count * hidden)?;
        let launch = self.launch(count, hidden.div_ceil(THREADS));
        // SAFETY: both have a row for each token.
        unsafe { stream.launch(&self.kernels.swiglu, launch, (&expanded, &mut gated)) }?;
        add(&gated, &layer.down, x)
    }

    /// `blocks` for each of `count` tokens.
    fn launch(&self, count: usize, blocks: usize) -> Launch {
        let launch = Launch::new([count, blocks], THREADS);
        if self.overlaps { launch.dependent(Need::Preferred) } else { launch }
    }

    /// `out = keep × out + input × matrixᵀ`, where `input` has `count` rows. For one token that is a
    /// built-in kernel of `polygpu-blas`, and for a long prompt the vendor's.
    fn multiply<C: Output<bf16>>(
        &self,
        stream: &Stream,
        (input, count): (&Buffer<bf16>, usize),
        matrix: &Buffer<bf16>,
        keep: f64,
        out: &mut Buffer<C>,
    ) -> Result<()> {
        let gemm = Gemm::row_major(count, out.len() / count, input.len() / count);
        let gemm = gemm.transpose_b(true).beta(keep).dependent_launch(self.overlaps);
        Ok(self.blas.gemm(stream, &gemm, input, matrix, out)?)
    }

    fn normalize(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        gains: &Buffer<bf16>,
    ) -> Result<Buffer<bf16>> {
        let (mut normed, launch) = (stream.alloc(x.len())?, self.launch(x.len() / gains.len(), 1));
        let arguments = (x, gains, self.config.epsilon(), &mut normed);
        // SAFETY: both have a row for each block.
        unsafe { stream.launch(&self.kernels.normalize, launch, arguments) }?;
        Ok(normed)
    }

    /// Puts the keys and values of `count` tokens in the cache, and gives their attention.
    fn attend(
        &self,
        stream: &Stream,
        (mut projected, count): (Buffer<bf16>, usize),
        [keys, values]: &mut Cache,
    ) -> Result<Buffer<bf16>> {
        let (width, position) = (self.share.queries.len(), &self.position);
        let pairs = self.launch(count, (projected.len() / count / 2).div_ceil(THREADS));
        let arguments = (&mut projected, &self.frequencies, position, &mut *keys, &mut *values);
        // SAFETY: by the invariants, and `projected` has a row for each token.
        unsafe { stream.launch(&self.kernels.rotate, pairs, arguments) }?;
        let (mut mixed, heads) = (stream.alloc(count * width)?, width / self.config.head());
        let arguments = (&projected, &*keys, &*values, position, &mut mixed);
        // SAFETY: as above, and so has `mixed`.
        unsafe { stream.launch(&self.kernels.attend, self.launch(count, heads), arguments) }?;
        Ok(mixed)
    }

    /// The part of `x` that this rank carries past a layer.
    fn keep(&self) -> f64 {
        if self.peers.is_none_or(|peers| peers.rank() == 0) { 1.0 } else { 0.0 }
    }

    fn sum(&self, stream: &Stream, x: &mut Buffer<f32>) -> Result<()> {
        Ok(self.peers.map_or(Ok(()), |it| it.all_reduce_in_place(stream, x, Reduction::Sum))?)
    }
}
