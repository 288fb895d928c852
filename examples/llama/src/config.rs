//! The model's `config.json`, and one rank's share of the model.

use std::f32::consts::TAU;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

/// A kernel gives each value of a head a thread of its block.
const MAX_HEAD: usize = crate::kernels::THREADS;
/// Kernels index a few hundred rows of this width with an `int`.
const MAX_WIDTH: usize = 1 << 20;
/// Kernels hold a token's id and its position in a `float`.
const MAX_COUNT: usize = 1 << 24;

/// The fields are those of the file. Where one is absent, it has the default of `transformers`.
#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub vocab_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    sliding_window: Option<usize>,
    rms_norm_eps: Option<f32>,
    pub tie_word_embeddings: Option<bool>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the two before.
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: Option<f32>,
    partial_rotary_factor: Option<f32>,
}

/// The rows of the query, key and value matrices, and of the gate and up matrices, that a rank has.
pub struct Share {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
    pub hidden: Range<usize>,
}

impl Config {
    pub fn new(file: &Value) -> Result<Self> {
        let kind = &file["model_type"];
        ensure!(
            kind == "llama" || kind == "mistral",
            "the architecture {kind} is not supported: `model_type` must be \"llama\" or \"mistral\""
        );
        for (field, usual) in [
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("quantization_config", json!(null)),
        ] {
            let found = &file[field];
            ensure!(found.is_null() || *found == usual, "`{field}`: {found} is not supported");
        }
        // Mistral has defaults of its own, which a `null` in the file turns off.
        let mut fields = file.as_object().cloned().unwrap_or_default();
        if kind == "mistral" {
            fields.entry("sliding_window").or_insert(json!(4096));
            fields.entry("max_position_embeddings").or_insert(json!(131_072));
            fields.entry("num_key_value_heads").or_insert(json!(8));
        }
        let config: Self = serde_path_to_error::deserialize(fields)?;
        let within = |name, value, most| {
            ensure!((1..=most).contains(&value), "`{name}` is {value}, and must be 1 to {most}");
            Ok(())
        };
        within("hidden_size", config.hidden_size, MAX_WIDTH)?;
        within("intermediate_size", config.intermediate_size, MAX_WIDTH)?;
        within("num_attention_heads", config.num_attention_heads, MAX_WIDTH / MAX_HEAD)?;
        within("num_key_value_heads", config.kv_heads(), config.num_attention_heads)?;
        within("head_dim", config.head(), MAX_HEAD)?;
        within("vocab_size", config.vocab_size, MAX_COUNT)?;
        within("sliding_window", config.sliding_window.unwrap_or(1), usize::MAX)?;
        within("max_position_embeddings", config.context(), MAX_COUNT)?;
        ensure!(config.num_hidden_layers > 0, "`num_hidden_layers` is 0");
        ensure!(config.epsilon() >= 0.0, "`rms_norm_eps` is negative");
        ensure!(config.head().is_multiple_of(2), "`head_dim` is odd");
        ensure!(
            config.num_attention_heads.is_multiple_of(config.kv_heads()),
            "`num_attention_heads` is not a multiple of `num_key_value_heads`"
        );
        config.frequencies().map(|_| config)
    }

    /// The values of one attention head.
    pub fn head(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    /// The most tokens that it can attend to. Within a sliding window, attention is the ordinary one.
    pub fn context(&self) -> usize {
        self.max_position_embeddings.unwrap_or(2048).min(self.sliding_window.unwrap_or(usize::MAX))
    }

    pub fn epsilon(&self) -> f32 {
        self.rms_norm_eps.unwrap_or(1e-6)
    }

    /// How far each pair of a head's values turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        let plain = Rope::default();
        let rope = self.rope_scaling.as_ref().or(self.rope_parameters.as_ref()).unwrap_or(&plain);
        let theta = rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0);
        let part = rope.partial_rotary_factor.or(self.partial_rotary_factor).unwrap_or(1.0);
        ensure!(part == 1.0, "`partial_rotary_factor`: {part} is not supported");
        let frequency = |pair: usize| {
            let base = theta.powf(-2.0 * pair as f32 / self.head() as f32);
            let unscaled_part = match rope.rope_type.as_ref().or(rope.r#type.as_ref()) {
                None => 1.0,
                Some(kind) if kind == "default" => 1.0,
                Some(kind) if kind == "linear" => 0.0,
                Some(kind) if kind == "llama3" => {
                    let turns =
                        rope.original_max_position_embeddings.unwrap_or(f32::NAN) * base / TAU;
                    let (low, high) = (rope.low_freq_factor, rope.high_freq_factor);
                    ((turns - low) / (high - low)).clamp(0.0, 1.0)
                }
                Some(kind) => bail!("rope scaling of the type \"{kind}\" is not supported"),
            };
            let scaled = if unscaled_part == 1.0 { base } else { base / rope.factor };
            let frequency = unscaled_part * base + (1.0 - unscaled_part) * scaled;
            ensure!(frequency.is_finite(), "the rope parameters are incomplete or out of range");
            Ok(frequency)
        };
        (0..self.head() / 2).map(frequency).collect()
    }

    /// Each rank has some key-value heads with their query heads, and a part of the hidden layer.
    pub fn share(&self, rank: usize, ranks: usize) -> Result<Share> {
        let most = self.kv_heads().min(self.intermediate_size);
        ensure!(ranks <= most, "each rank needs a key-value head, so there can be at most {most}");
        let part = |count, size| rank * count / ranks * size..(rank + 1) * count / ranks * size;
        let group = self.num_attention_heads / self.kv_heads();
        Ok(Share {
            queries: part(self.kv_heads(), group * self.head()),
            keys: part(self.kv_heads(), self.head()),
            hidden: part(self.intermediate_size, 1),
        })
    }
}
