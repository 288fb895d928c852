//! candle-transformers' Llamas on one sequence, whose context grows from 32 tokens to 160.

use std::collections::HashMap;
use std::io::Cursor;

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Config, Llama};
use candle_transformers::models::quantized_llama::ModelWeights;

const PROMPT: usize = 32;
const HEAD: usize = 64;

pub struct Size {
    layers: usize,
    hidden: usize,
    intermediate: usize,
    vocabulary: usize,
    key_heads: usize,
}

/// That of SmolLM2 135M.
pub const SMALL: Size =
    Size { layers: 30, hidden: 576, intermediate: 1536, vocabulary: 49152, key_heads: 3 };
/// That of Llama 3.2 1B.
pub const MEDIUM: Size =
    Size { layers: 16, hidden: 2048, intermediate: 8192, vocabulary: 128256, key_heads: 8 };

/// Gives the logits that follow these tokens, which start at this position.
pub trait Model: FnMut(&Tensor, usize) -> candle_core::Result<Tensor> {}

impl<F: FnMut(&Tensor, usize) -> candle_core::Result<Tensor>> Model for F {}

fn next(model: &mut impl Model, tokens: &[u32], position: usize, device: &Device) -> Result<u32> {
    let logits = model(&Tensor::new(tokens, device)?.unsqueeze(0)?, position)?;
    Ok(logits.squeeze(0)?.argmax(0)?.to_scalar()?)
}

/// The first token.
pub fn prompt(model: &mut impl Model, device: &Device) -> Result<u32> {
    next(model, &Vec::from_iter(0..PROMPT as u32), 0, device)
}

/// The time of each later one.
pub fn time(model: &mut impl Model, device: &Device) -> Result<u128> {
    let mut token = prompt(model, device)?;
    crate::median(128, |index| next(model, &[token], PROMPT + index, device).map(|it| token = it))
}

pub fn bf16(size: &Size, device: &Device) -> Result<impl Model + use<>> {
    let config = Config {
        hidden_size: size.hidden,
        intermediate_size: size.intermediate,
        vocab_size: size.vocabulary,
        num_hidden_layers: size.layers,
        num_attention_heads: size.hidden / HEAD,
        num_key_value_heads: size.key_heads,
        tie_word_embeddings: true,
        ..Config::config_7b_v2(false)
    };
    let model = Llama::load(crate::weights::random(DType::BF16, device), &config)?;
    let mut cache = Cache::new(true, DType::BF16, &config, device)?;
    Ok(move |tokens: &Tensor, position| model.forward(tokens, position, &mut cache))
}

/// With Q4_K weights. As in llama.cpp's files, rows that are no multiple of 256 long are Q5_0.
pub fn quantized(size: &Size, device: &Device) -> Result<impl Model + use<>> {
    let &Size { layers, hidden, intermediate, vocabulary, key_heads } = size;
    let mut shapes =
        vec![("token_embd".to_owned(), vocabulary, hidden), ("output_norm".into(), 1, hidden)];
    for layer in 0..layers {
        let own = [
            ("attn_norm", 1, hidden),
            ("attn_q", hidden, hidden),
            ("attn_k", key_heads * HEAD, hidden),
            ("attn_v", key_heads * HEAD, hidden),
            ("attn_output", hidden, hidden),
            ("ffn_norm", 1, hidden),
            ("ffn_gate", intermediate, hidden),
            ("ffn_up", intermediate, hidden),
            ("ffn_down", hidden, intermediate),
        ];
        shapes.extend(
            own.map(|(name, rows, columns)| (format!("blk.{layer}.{name}"), rows, columns)),
        );
    }
    let mut by_shape = HashMap::new();
    for &(_, rows, columns) in &shapes {
        if let std::collections::hash_map::Entry::Vacant(entry) = by_shape.entry((rows, columns)) {
            entry.insert(quantized_weights(rows, columns)?);
        }
    }
    let names = Vec::from_iter(shapes.iter().map(|it| format!("{}.weight", it.0)));
    let tensors = Vec::from_iter(
        names.iter().zip(&shapes).map(|(name, it)| (&**name, &by_shape[&(it.1, it.2)])),
    );
    let count = |value: usize| Value::U32(value as u32);
    let metadata = [
        ("llama.attention.head_count", &count(hidden / HEAD)),
        ("llama.attention.head_count_kv", &count(key_heads)),
        ("llama.block_count", &count(layers)),
        ("llama.embedding_length", &count(hidden)),
        ("llama.rope.dimension_count", &count(HEAD)),
        ("llama.attention.layer_norm_rms_epsilon", &Value::F32(1e-5)),
    ];
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, &metadata, &tensors)?;
    file.set_position(0);
    let mut model = ModelWeights::from_gguf(Content::read(&mut file)?, &mut file, device)?;
    Ok(move |tokens: &Tensor, position| model.forward(tokens, position))
}

/// Quantizing is slow, so the same 64 rows recur.
fn quantized_weights(rows: usize, columns: usize) -> Result<QTensor> {
    if rows == 1 {
        return Ok(QTensor::quantize(
            &Tensor::ones(columns, DType::F32, &Device::Cpu)?,
            GgmlDType::F32,
        )?);
    }
    let dtype = if columns.is_multiple_of(256) { GgmlDType::Q4K } else { GgmlDType::Q5_0 };
    let some =
        QTensor::quantize(&Tensor::randn(0.0f32, 0.02, (64, columns), &Device::Cpu)?, dtype)?;
    let bytes = some.data()?.repeat(rows / 64);
    Ok(candle_core::quantized::ggml_file::qtensor_from_ggml(
        dtype,
        &bytes,
        vec![rows, columns],
        &Device::Cpu,
    )?)
}
