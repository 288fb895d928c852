//! One rank of the model: the prompt through BLAS, and then one graph for every further token.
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
use polygpu::{
    AsViewMut, Buffer, Context, GrowOptions, GrowableBuffer, Launch, Stream, ViewMut, bf16,
};
use polygpu_blas::{Blas, Gemm};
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
    blas: Blas,
    rank: Rank<'a>,
}

/// What all layers work with.
struct Rank<'a> {
    config: &'a Config,
    share: Share,
    peers: Option<&'a Communicator>,
    kernels: Kernels,
    frequencies: Buffer<f32>,
    position: Buffer<u32>,
}

impl<'a> Model<'a> {
    pub fn load(
        stream: &Stream,
        from: &'a Checkpoint,
        peers: Option<&'a Communicator>,
    ) -> Result<Self> {
        let (context, config) = (stream.context(), &from.config);
        let share =
            config.share(peers.map_or(0, |it| it.rank()), peers.map_or(1, |it| it.size()))?;
        let kernels = Kernels::compile(context, config, &share)?;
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
            blas: Blas::new(context)?,
            rank: Rank { config, share, peers, kernels, frequencies, position },
        })
    }

    /// Makes room in the cache for `count` more positions. It is refused past the context.
    fn grow(&mut self, count: usize) -> Result<()> {
        let len = (self.cached + count) * self.rank.share.keys.len();
        self.caches.iter_mut().flatten().try_for_each(|cache| cache.resize(len))?;
        self.cached += count;
        Ok(())
    }

    fn embed(&self, stream: &Stream, count: usize) -> Result<Buffer<f32>> {
        let mut x = stream.alloc(count * self.rank.config.hidden_size)?;
        let arguments = (&self.weights.embeddings, &self.tokens, &self.rank.position, &mut x);
        // SAFETY: by the invariants, and `x` has a row for each block.
        unsafe { stream.launch(&self.rank.kernels.embed, Launch::new(count, THREADS), arguments) }?;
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
            let mut x = self.embed(stream, count)?;
            for (layer, cache) in self.weights.layers.iter().zip(&mut self.caches) {
                self.rank.prefill_layer(stream, &self.blas, layer, cache, &mut x)?;
            }
            stream.fill(&mut self.rank.position, self.cached as u32)?;
        }
        // A GPU library's first collective connects the ranks, which is best kept out of a capture.
        self.rank.sum(stream, &mut stream.zeros(self.rank.config.hidden_size)?)
    }

    /// Records one step as straight-line code. With `infers_edges`, what is independent overlaps.
    pub fn capture(&mut self, context: &Context, infers_edges: bool) -> Result<Executable> {
        let options = CaptureOptions::new().infer_edges(infers_edges);
        let (graph, ()) = context.capture_with(&options, |capture| -> Result<()> {
            let mut x = self.embed(capture, 1)?;
            for (layer, cache) in self.weights.layers.iter().zip(&mut self.caches) {
                self.rank.decode_layer(capture, layer, cache, &mut x)?;
            }
            let (Rank { config, kernels, position, .. }, weights) = (&mut self.rank, &self.weights);
            let (output, words) =
                (weights.output.as_ref().unwrap_or(&weights.embeddings), config.vocab_size);
            let score = (
                output,
                words as u32,
                &x,
                &weights.final_gains,
                config.epsilon(),
                &mut self.logits,
            );
            // SAFETY: by the invariants, and there is a logit for each word.
            unsafe {
                capture.launch(&kernels.score, kernels.over_rows(words), score)?;
                let pick =
                    (&self.logits, words as u32, &mut self.tokens, position, &mut self.picked);
                Ok(capture.launch(&kernels.pick, Launch::new(1, THREADS), pick)?)
            }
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
    fn prefill_layer(
        &self,
        stream: &Stream,
        blas: &Blas,
        layer: &Layer,
        cache: &mut Cache,
        x: &mut Buffer<f32>,
    ) -> Result<()> {
        let (dim, kernels) = (self.config.hidden_size, &self.kernels);
        let count = x.len() / dim;
        let each_token = Launch::new(count, THREADS);
        let normalize = |x: &Buffer<f32>, gains| -> Result<Buffer<bf16>> {
            let mut normed = stream.alloc(x.len())?;
            let arguments = (x, gains, self.config.epsilon(), &mut normed);
            // SAFETY: both have a row for each block.
            unsafe { stream.launch(&kernels.normalize, each_token, arguments) }?;
            Ok(normed)
        };
        // The results are the last rows of `out`.
        let project = |normed: &Buffer<bf16>, matrix: &Buffer<bf16>, mut out: ViewMut<bf16>| {
            let rows = matrix.len() / dim;
            let mut last = out.slice_mut(out.len() - count * rows..)?;
            blas.gemm(
                stream,
                &Gemm::row_major(count, rows, dim).transpose_b(true),
                normed,
                matrix,
                &mut last,
            )
        };
        let add = |input: &Buffer<bf16>, matrix: &Buffer<bf16>, x: &mut Buffer<f32>| {
            let product = Gemm::row_major(count, dim, matrix.len() / dim).transpose_b(true);
            blas.gemm(stream, &product.beta(self.keep().into()), input, matrix, x)?;
            self.sum(stream, x)
        };

        let normed = normalize(x, &layer.attention_gains)?;
        let mut queries = stream.alloc(count * self.share.queries.len())?;
        project(&normed, &layer.query, queries.as_view_mut())?;
        project(&normed, &layer.key, cache[0].as_view_mut())?;
        project(&normed, &layer.value, cache[1].as_view_mut())?;
        add(&self.attend(stream, queries, cache)?, &layer.mix, x)?;

        let (normed, hidden) =
            (normalize(x, &layer.hidden_gains)?, count * self.share.hidden.len());
        let (mut gate, mut up) = (stream.alloc(hidden)?, stream.alloc(hidden)?);
        project(&normed, &layer.gate, gate.as_view_mut())?;
        project(&normed, &layer.up, up.as_view_mut())?;
        // SAFETY: both have a row for each block.
        unsafe { stream.launch(&kernels.swiglu, each_token, (&gate, &mut up)) }?;
        add(&up, &layer.down, x)
    }

    fn decode_layer(
        &self,
        stream: &Stream,
        layer: &Layer,
        cache: &mut Cache,
        x: &mut Buffer<f32>,
    ) -> Result<()> {
        let (dim, kernels) = (self.config.hidden_size, &self.kernels);
        let project = |x: &Buffer<f32>,
                       gains,
                       matrix: &Buffer<bf16>,
                       is_gate,
                       position,
                       out: ViewMut<bf16>| {
            let rows = matrix.len() / dim;
            let arguments =
                (matrix, rows as u32, x, gains, self.config.epsilon(), is_gate, position, out);
            // SAFETY: `out` is as long as the matrix has rows, or is a cache with a position.
            unsafe { stream.launch(&kernels.project, kernels.over_rows(rows), arguments) }
        };

        let (gains, position) = (&layer.attention_gains, Some(&self.position));
        let mut query = stream.alloc(self.share.queries.len())?;
        project(x, gains, &layer.query, false, None, query.as_view_mut())?;
        project(x, gains, &layer.key, false, position, cache[0].as_view_mut())?;
        project(x, gains, &layer.value, false, position, cache[1].as_view_mut())?;
        let mixed = self.attend(stream, query, cache)?;
        let arguments = (&layer.mix, &mixed, self.keep(), &mut *x);
        // SAFETY: by the invariants.
        unsafe { stream.launch(&kernels.add_attention, kernels.over_rows(dim), arguments) }?;
        self.sum(stream, x)?;

        let (gains, hidden) = (&layer.hidden_gains, self.share.hidden.len());
        let (mut gate, mut up) = (stream.alloc(hidden)?, stream.alloc(hidden)?);
        project(x, gains, &layer.gate, true, None, gate.as_view_mut())?;
        project(x, gains, &layer.up, false, None, up.as_view_mut())?;
        let arguments = (&layer.down, &gate, &up, self.keep(), &mut *x);
        // SAFETY: by the invariants.
        unsafe { stream.launch(&kernels.add_hidden, kernels.over_rows(dim), arguments) }?;
        self.sum(stream, x)
    }

    /// Attention for the tokens that have just had their keys and values put in the cache.
    fn attend(
        &self,
        stream: &Stream,
        mut queries: Buffer<bf16>,
        cache: &mut Cache,
    ) -> Result<Buffer<bf16>> {
        let (Share { queries: width, keys: key_width, .. }, [keys, values]) = (&self.share, cache);
        let (count, head) = (queries.len() / width.len(), self.config.head());
        let rotate = |rows: ViewMut<bf16>, width: usize, is_cache| {
            let pairs = Launch::new([count, (width / 2).div_ceil(THREADS)], THREADS);
            let arguments =
                (rows, (width / head) as u32, is_cache, &self.frequencies, &self.position);
            // SAFETY: by the invariants, and there is a row of queries for each token.
            unsafe { stream.launch(&self.kernels.rotate, pairs, arguments) }
        };
        rotate(queries.as_view_mut(), width.len(), false)?;
        rotate(keys.as_view_mut(), key_width.len(), true)?;
        let mut mixed = stream.alloc(queries.len())?;
        let heads = Launch::new([count, width.len() / head], THREADS);
        let arguments = (&queries, &*keys, &*values, &self.position, &mut mixed);
        // SAFETY: as above.
        unsafe { stream.launch(&self.kernels.attend, heads, arguments) }?;
        Ok(mixed)
    }

    /// The part of `x` that this rank carries past a layer.
    fn keep(&self) -> f32 {
        if self.peers.is_none_or(|peers| peers.rank() == 0) { 1.0 } else { 0.0 }
    }

    fn sum(&self, stream: &Stream, x: &mut Buffer<f32>) -> Result<()> {
        Ok(self.peers.map_or(Ok(()), |it| it.all_reduce_in_place(stream, x, Reduction::Sum))?)
    }
}
