//! Continues a prompt with candle-transformers' Llama. Nothing here knows of polygpu: see `Cargo.toml`.

mod checkpoint;

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig, LlamaEosToks};
use checkpoint::Checkpoint;
use clap::Parser;
use tokenizers::Tokenizer;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// A Llama-family model's name on the Hugging Face hub, or its folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The text to continue
    #[arg(long, default_value = "The planets of the solar system are Mercury, Venus,")]
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 32)]
    tokens: usize,
    /// bf16, f16 or f32 [default: bf16, and f32 with --cpu]
    #[arg(long)]
    dtype: Option<DType>,
    /// Use candle's own CPU device, to compare with
    #[arg(long)]
    cpu: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = if arguments.cpu { Device::Cpu } else { Device::new_cuda(0)? };
    let dtype = arguments.dtype.unwrap_or(if arguments.cpu { DType::F32 } else { DType::BF16 });

    let checkpoint = Checkpoint::new(&arguments.model)?;
    let config = checkpoint.json("config.json")?;
    let config: LlamaConfig =
        serde_json::from_value(config).context("config.json is not a Llama's")?;
    let config = config.into_config(false);
    let tokenizer = Tokenizer::from_file(checkpoint.file("tokenizer.json")?).map_err(Error::msg)?;
    let mut input =
        tokenizer.encode(arguments.prompt, true).map_err(Error::msg)?.get_ids().to_vec();
    let room = config.max_position_embeddings;
    ensure!(
        (1..=room).contains(&input.len()),
        "the prompt has {} tokens, and needs 1 to {room}",
        input.len()
    );
    let ends = match config.eos_token_id.clone() {
        Some(LlamaEosToks::Single(token)) => vec![token],
        Some(LlamaEosToks::Multiple(tokens)) => tokens,
        None => Vec::new(),
    };

    // SAFETY: nothing changes the files while they are mapped.
    let weights =
        unsafe { VarBuilder::from_mmaped_safetensors(&checkpoint.weights()?, dtype, &device) }?;
    let (model, mut cache) =
        (Llama::load(weights, &config)?, Cache::new(true, dtype, &config, &device)?);

    // Without a temperature, it takes the likeliest token.
    let (mut sampler, mut text) =
        (LogitsProcessor::new(0, None, None), tokenizer.decode_stream(true));
    let (mut position, mut times) = (0, Vec::new());
    for &token in &input {
        text.step(token).map_err(Error::msg)?;
    }
    while times.len() < arguments.tokens && position + input.len() <= room {
        let start = Instant::now();
        let logits =
            model.forward(&Tensor::new(&*input, &device)?.unsqueeze(0)?, position, &mut cache)?;
        let token = sampler.sample(&logits.squeeze(0)?)?;
        times.push(start.elapsed());
        if ends.contains(&token) {
            break;
        }
        write!(std::io::stdout(), "{}", text.step(token).map_err(Error::msg)?.unwrap_or_default())?;
        std::io::stdout().flush()?;
        (position, input) = (position + input.len(), vec![token]);
    }
    writeln!(std::io::stdout())?;
    times.sort();
    if let Some(median) = times.get(times.len().saturating_sub(1) / 2) {
        eprintln!("{:.1} tokens/s", 1.0 / median.as_secs_f64());
    }
    Ok(())
}
