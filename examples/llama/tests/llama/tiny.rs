//! A tiny checkpoint with random weights, and its logits by the textbook's formulas in `f64`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use polygpu::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

pub const WORDS: usize = 101;
pub const CONTEXT: usize = 600;
const DIM: usize = 40;
const HEAD: usize = 8;
const HEADS: usize = 6;
const KV_HEADS: usize = 3;
const HIDDEN: usize = 56;
const LAYERS: usize = 2;

pub struct Tiny {
    pub config: Value,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub dtype: Dtype,
    pub shards: usize,
}

impl Tiny {
    pub fn new() -> Self {
        let mut shapes = vec![
            ("model.embed_tokens".to_string(), vec![WORDS, DIM]),
            ("model.norm".into(), vec![DIM]),
            ("lm_head".into(), vec![WORDS, DIM]),
        ];
        for layer in 0..LAYERS {
            let own = [
                ("input_layernorm", vec![DIM]),
                ("self_attn.q_proj", vec![HEADS * HEAD, DIM]),
                ("self_attn.k_proj", vec![KV_HEADS * HEAD, DIM]),
                ("self_attn.v_proj", vec![KV_HEADS * HEAD, DIM]),
                ("self_attn.o_proj", vec![DIM, HEADS * HEAD]),
                ("post_attention_layernorm", vec![DIM]),
                ("mlp.gate_proj", vec![HIDDEN, DIM]),
                ("mlp.up_proj", vec![HIDDEN, DIM]),
                ("mlp.down_proj", vec![DIM, HIDDEN]),
            ];
            shapes.extend(own.map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape)));
        }
        let mut rng = fastrand::Rng::with_seed(1);
        let tensors = shapes.into_iter().map(|(name, shape)| {
            let middle = if shape.len() == 1 { 1.0 } else { 0.0 };
            // Every stored type holds these exactly.
            let random = |_| middle + f32::from(rng.i8(-40..=40)) / 128.0;
            let values = (0..shape.iter().product()).map(random).collect();
            (format!("{name}.weight"), (shape, values))
        });
        let config = json!({
            "model_type": "llama", "hidden_size": DIM, "intermediate_size": HIDDEN, "head_dim": HEAD,
            "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
            "vocab_size": WORDS, "max_position_embeddings": CONTEXT,
        });
        Self { config, tensors: tensors.collect(), dtype: Dtype::BF16, shards: 1 }
    }

    /// The word of the token 7 is `t7`.
    pub fn save(&self, folder: &Path) {
        let write = |name, json: Value| fs::write(folder.join(name), json.to_string()).unwrap();
        let words: BTreeMap<_, _> = (0..WORDS).map(|id| (format!("t{id}"), id)).collect();
        let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "t0"});
        let cut = json!({"max_length": 3, "strategy": "LongestFirst", "stride": 0});
        write(
            "tokenizer.json",
            json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}, "truncation": cut}),
        );
        write("config.json", self.config.clone());

        let encode = |&value: &f32| match self.dtype {
            Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let mut index = BTreeMap::new();
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".into(),
                _ => format!("model-{shard}.safetensors"),
            };
            let own: Vec<_> = (self.tensors.iter().skip(shard).step_by(self.shards))
                .map(|(name, (shape, values))| {
                    (name, shape, Vec::from_iter(values.iter().flat_map(encode)))
                })
                .collect();
            index.extend(own.iter().map(|(name, ..)| (*name, file.clone())));
            let views = own.iter().map(|(name, shape, bytes)| {
                (name, TensorView::new(self.dtype, shape.to_vec(), bytes).unwrap())
            });
            safetensors::serialize_to_file(views, None, &folder.join(file)).unwrap();
        }
        if self.shards > 1 {
            write("model.safetensors.index.json", json!({"weight_map": index}));
        }
    }

    fn tensor(&self, name: &str) -> &[f32] {
        &self.tensors[&format!("{name}.weight")].1
    }

    /// `name`, or if that is not stored, the table that it is tied to.
    fn table<'a>(&self, name: &'a str, tied: &'a str) -> &'a str {
        if self.tensors.contains_key(&format!("{name}.weight")) { name } else { tied }
    }

    fn times(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let dot = |row: &[f32]| row.iter().zip(x).map(|(&w, x)| f64::from(w) * x).sum();
        self.tensor(name).chunks(x.len()).map(dot).collect()
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let root = (x.iter().map(|x| x * x).sum::<f64>() / DIM as f64 + 1e-6).sqrt();
        x.iter().zip(self.tensor(name)).map(|(x, &gain)| x / root * f64::from(gain)).collect()
    }

    /// The logits after each token.
    pub fn logits(&self, tokens: &[usize]) -> Vec<Vec<f64>> {
        let mut caches = vec![Vec::new(); LAYERS];
        let step = |(position, &token): (usize, &usize)| {
            let row =
                &self.tensor(self.table("model.embed_tokens", "lm_head"))[token * DIM..][..DIM];
            let mut x: Vec<_> = row.iter().map(|&it| f64::from(it)).collect();
            for (layer, cache) in caches.iter_mut().enumerate() {
                let name = |name| format!("model.layers.{layer}.{name}");
                let normed = self.norm(&name("input_layernorm"), &x);
                let [query, key, value] =
                    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
                        .map(|it| self.times(&name(it), &normed));
                cache.push((rotated(key, position), value));
                let mixed = attention(&rotated(query, position), cache);
                x.iter_mut()
                    .zip(self.times(&name("self_attn.o_proj"), &mixed))
                    .for_each(|(x, y)| *x += y);
                let normed = self.norm(&name("post_attention_layernorm"), &x);
                let [gate, up] =
                    ["mlp.gate_proj", "mlp.up_proj"].map(|it| self.times(&name(it), &normed));
                let hidden: Vec<_> =
                    gate.iter().zip(up).map(|(g, u)| g / (1.0 + (-g).exp()) * u).collect();
                x.iter_mut()
                    .zip(self.times(&name("mlp.down_proj"), &hidden))
                    .for_each(|(x, y)| *x += y);
            }
            self.times(self.table("lm_head", "model.embed_tokens"), &self.norm("model.norm", &x))
        };
        tokens.iter().enumerate().map(step).collect()
    }
}

fn rotated(mut heads: Vec<f64>, position: usize) -> Vec<f64> {
    for head in heads.chunks_mut(HEAD) {
        for i in 0..HEAD / 2 {
            let (sin, cos) =
                (position as f64 / 1e4f64.powf(2.0 * i as f64 / HEAD as f64)).sin_cos();
            let (a, b) = (head[i], head[i + HEAD / 2]);
            (head[i], head[i + HEAD / 2]) = (a * cos - b * sin, b * cos + a * sin);
        }
    }
    heads
}

fn attention(queries: &[f64], cache: &[(Vec<f64>, Vec<f64>)]) -> Vec<f64> {
    let mut mixed = Vec::new();
    for (head, query) in queries.chunks(HEAD).enumerate() {
        let start = head / (HEADS / KV_HEADS) * HEAD;
        let score = |key: &[f64]| query.iter().zip(&key[start..]).map(|(q, k)| q * k).sum::<f64>();
        let weights: Vec<_> =
            cache.iter().map(|(key, _)| (score(key) / (HEAD as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        let mean =
            |i| cache.iter().zip(&weights).map(|((_, value), w)| value[i] * w / total).sum::<f64>();
        mixed.extend((start..start + HEAD).map(mean));
    }
    mixed
}
