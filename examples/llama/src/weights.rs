//! Loading one rank's share of the weights, as bf16, straight from the files.

use std::ops::Range;

use anyhow::{Context, Result};
use polygpu::{Buffer, Launch, Stream, Uploads, bf16};
use safetensors::Dtype;

use crate::checkpoint::Checkpoint;
use crate::config::Share;
use crate::kernels::{Kernels, THREADS};

/// As `convert` in `kernels.cu` numbers them.
const STORED_TYPES: [Dtype; 3] = [Dtype::BF16, Dtype::F16, Dtype::F32];

pub struct Weights {
    pub embeddings: Buffer<bf16>,
    pub layers: Vec<Layer>,
    pub final_gains: Buffer<bf16>,
    /// `None` if the embeddings serve for that too.
    pub output: Option<Buffer<bf16>>,
}

/// Each matrix has a row for each of its results.
pub struct Layer {
    pub attention_gains: Buffer<bf16>,
    /// The matrices of the queries, the keys and the values, one below the other.
    pub projection: Buffer<bf16>,
    pub mix: Buffer<bf16>,
    pub hidden_gains: Buffer<bf16>,
    /// The gate's matrix, and below it the one whose results the gate scales.
    pub expansion: Buffer<bf16>,
    pub down: Buffer<bf16>,
}

/// A tensor's name and shape, and the rows and columns that are wanted of it.
type Part<'a> = (&'a str, &'a [usize], &'a Range<usize>, &'a Range<usize>);

impl Weights {
    pub fn load(
        stream: &Stream,
        kernels: &Kernels,
        from: &Checkpoint,
        share: &Share,
    ) -> Result<Self> {
        let (config, whole) = (&from.config, from.config.share(0, 1)?);
        let (dim, words) = (config.hidden_size, config.vocab_size);
        let (queries, keys, hidden) = (whole.queries.end, whole.keys.end, whole.hidden.end);
        let (one, all) = (&(0..1), &(0..dim));
        let load_layer = |index| {
            let parts: [Part; 9] = [
                ("input_layernorm", &[dim], one, all),
                ("self_attn.q_proj", &[queries, dim], &share.queries, all),
                ("self_attn.k_proj", &[keys, dim], &share.keys, all),
                ("self_attn.v_proj", &[keys, dim], &share.keys, all),
                ("self_attn.o_proj", &[dim, queries], all, &share.queries),
                ("post_attention_layernorm", &[dim], one, all),
                ("mlp.gate_proj", &[hidden, dim], &share.hidden, all),
                ("mlp.up_proj", &[hidden, dim], &share.hidden, all),
                ("mlp.down_proj", &[dim, hidden], all, &share.hidden),
            ];
            let [attention_gains, query, key, value, mix, hidden_gains, gate, up, down] =
                load(stream, kernels, from, &format!("model.layers.{index}."), parts)?;
            let (projection, expansion) =
                (stack(stream, &[query, key, value])?, stack(stream, &[gate, up])?);
            Ok(Layer { attention_gains, projection, mix, hidden_gains, expansion, down })
        };
        let single = |part| load(stream, kernels, from, "", [part]).map(|[buffer]| buffer);
        let (table, rows, gains) = (&[words, dim], &(0..words), &[dim]);
        // As in `transformers`, a tied table serves for the other one only where that is absent.
        let is_tied = config.tie_word_embeddings == Some(true);
        let (input, output) =
            match (from.has("model.embed_tokens.weight"), from.has("lm_head.weight")) {
                (_, false) if is_tied => ("model.embed_tokens", None),
                (false, true) if is_tied => ("lm_head", None),
                _ => ("model.embed_tokens", Some("lm_head")),
            };
        Ok(Self {
            embeddings: single((input, table, rows, all))?,
            layers: (0..config.num_hidden_layers).map(load_layer).collect::<Result<_>>()?,
            final_gains: single(("model.norm", gains, one, all))?,
            output: output.map(|name| single((name, table, rows, all))).transpose()?,
        })
    }

    /// What one step of decoding reads.
    pub fn bytes(&self) -> usize {
        let layer =
            |it: &Layer| it.projection.len() + it.mix.len() + it.expansion.len() + it.down.len();
        size_of::<bf16>() * (self.embeddings.len() + self.layers.iter().map(layer).sum::<usize>())
    }
}

/// Puts matrices that multiply the same input one below the other, so that one product serves them all.
fn stack(stream: &Stream, matrices: &[Buffer<bf16>]) -> Result<Buffer<bf16>> {
    let (mut all, mut start) = (stream.alloc(matrices.iter().map(|it| it.len()).sum())?, 0);
    for matrix in matrices {
        stream.copy(matrix, &mut all.slice_mut(start..start + matrix.len())?)?;
        start += matrix.len();
    }
    Ok(all)
}

/// Reads the wanted rows of all `parts` as one batch. What is not yet in its final form is then
/// converted on the device.
fn load<const N: usize>(
    stream: &Stream,
    kernels: &Kernels,
    checkpoint: &Checkpoint,
    prefix: &str,
    parts: [Part; N],
) -> Result<[Buffer<bf16>; N]> {
    let (mut places, mut buffers) = (Vec::new(), Vec::new());
    for (name, shape, rows, _) in parts {
        let name = format!("{prefix}{name}.weight");
        let stored = checkpoint.tensor(&name, shape)?;
        let kind = STORED_TYPES.iter().position(|&it| it == stored.dtype).with_context(|| {
            format!("the tensor {name} is {}, and not BF16, F16 or F32", stored.dtype)
        })?;
        let row_bytes = shape[shape.len() - 1] * stored.dtype.bitsize() / 8;
        places.push((stored.file, stored.offset + rows.start * row_bytes, kind));
        buffers.push(stream.alloc::<u8>(rows.len() * row_bytes)?);
    }
    let mut uploads = Uploads::new();
    for (&(file, offset, _), buffer) in places.iter().zip(&mut buffers) {
        uploads.file(file, offset as u64, buffer)?;
    }
    stream.upload_all(uploads)?;

    let mut loaded = Vec::new();
    for (((_, shape, rows, columns), (.., kind)), bytes) in
        parts.into_iter().zip(places).zip(buffers)
    {
        let pitch = shape[shape.len() - 1];
        if STORED_TYPES[kind] == Dtype::BF16 && columns.len() == pitch {
            loaded.push(bytes.cast().map_err(polygpu::Error::from)?);
            continue;
        }
        let mut converted = stream.alloc(rows.len() * columns.len())?;
        let [kind, pitch, first, count] =
            [kind, pitch, columns.start, columns.len()].map(|it| it as u32);
        let arguments = (&bytes, kind, pitch, first, count, &mut converted);
        // SAFETY: both buffers have a row for each block, and the columns are within the pitch.
        unsafe { stream.launch(&kernels.convert, Launch::new(rows.len(), THREADS), arguments) }?;
        loaded.push(converted);
    }
    Ok(loaded.try_into().expect("there is one for each part"))
}
