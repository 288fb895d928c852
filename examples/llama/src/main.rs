//! Continues a prompt with a Llama-family model, on whichever GPU there is, or on the CPU.
//!
//! Read `model.rs` for how it computes, and `weights.rs` for how it loads.

mod checkpoint;
mod config;
#[cfg(feature = "hub")]
mod hub;
mod kernels;
mod model;
mod text;
mod weights;

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, ensure};
use checkpoint::Checkpoint;
use clap::Parser;
use model::Model;
use polygpu::{Backend, Buffer, Context, HostBuffer, Pod, Stream};
use polygpu_collective::{Communicator, Options};
use text::Speller;

/// Continues a prompt greedily. The text goes to standard output, and progress and rates to standard error.
#[derive(Parser)]
struct Arguments {
    /// A checkpoint's folder, or its name on the Hugging Face hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The text to continue. No chat template is put around it
    #[arg(long, default_value = "The capital of France is", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 32)]
    tokens: usize,
    /// Split the model over this many GPUs, or on the CPU over this many threads
    #[arg(long, default_value = "1")]
    ranks: NonZero<usize>,
    /// Use a plain chain of launches in place of dependent ones, to compare the two
    #[arg(long)]
    chain: bool,
    /// Write the logits of each new token to this file, as native f32
    #[arg(long)]
    logits: Option<PathBuf>,
}

/// What all ranks are to do.
struct Job {
    arguments: Arguments,
    checkpoint: Checkpoint,
    prompt: Vec<u32>,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    // A reader that has had enough, such as `head`, is no failure.
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    tell(&format!("error: {error:#}"));
    ExitCode::FAILURE
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if nobody reads that.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn run(arguments: Arguments) -> Result<()> {
    let (checkpoint, ranks) = (Checkpoint::open(&arguments.model)?, arguments.ranks.get());
    let encoded =
        checkpoint.tokenizer.encode(&*arguments.prompt, true).map_err(|it| anyhow!(it))?;
    let (prompt, most) = (encoded.get_ids().to_vec(), checkpoint.config.context());
    ensure!(!prompt.is_empty(), "the prompt is empty");
    ensure!(
        prompt.len() <= most,
        "the prompt has {} tokens, past the model's context of {most}",
        prompt.len()
    );
    checkpoint.config.share(0, ranks)?;
    let (job, contexts) = (Job { arguments, checkpoint, prompt }, contexts(ranks)?);
    if ranks == 1 {
        return job.run(&contexts[0], None);
    }

    // A communicator that is aborted, or dropped by a panic, ends the waits of all ranks.
    let first_error = OnceLock::new();
    let communicators = Communicator::for_contexts(&contexts, &Options::new())?;
    thread::scope(|scope| {
        let (job, first_error) = (&job, &first_error);
        for peers in communicators {
            scope.spawn(move || {
                if let Err(error) = job.run(peers.context(), Some(&peers)) {
                    first_error.get_or_init(|| error);
                    peers.abort();
                }
            });
        }
    });
    first_error.into_inner().map_or(Ok(()), Err)
}

/// One for each rank.
fn contexts(ranks: usize) -> Result<Vec<Context>> {
    let first = Context::gpu_or_host()?;
    if ranks == 1 || first.device().backend() == Backend::Host {
        return Ok(vec![first; ranks]);
    }
    let gpus = first.device().runtime().devices();
    ensure!(gpus.len() >= ranks, "{ranks} ranks need as many GPUs, and there are {}", gpus.len());
    gpus.take(ranks).map(|gpu| Ok(gpu.primary_context()?)).collect()
}

impl Job {
    /// All ranks find the same tokens, and the first prints them.
    fn run(&self, context: &Context, peers: Option<&Communicator>) -> Result<()> {
        let Self { arguments, checkpoint, prompt } = self;
        let is_first = peers.is_none_or(|it| it.rank() == 0);
        let report = |line: String| is_first.then(|| tell(&line));
        let mut text: Box<dyn Write> =
            if is_first { Box::new(io::stdout()) } else { Box::new(io::sink()) };
        let create = |path| File::create(path).context("could not create the file for the logits");
        let mut logits_file =
            arguments.logits.as_ref().filter(|_| is_first).map(create).transpose()?;

        let (stream, start) = (context.stream()?, Instant::now());
        let mut model = Model::load(&stream, checkpoint, peers, !arguments.chain)?;
        stream.synchronize()?;
        let gigabytes = model.weights.bytes() as f64 / 1e9;
        let seconds = start.elapsed().as_secs_f64();
        tell(&format!("loaded the model on {} in {seconds:.3} s", context.device()));
        if let unused @ [first, ..] = &checkpoint.unused()[..] {
            let count = unused.len();
            report(format!("warning: config.json has no use for {first} ({count} such tensors)"));
        }

        let start = Instant::now();
        model.prefill(&stream, prompt)?;
        stream.synchronize()?;
        report(format!(
            "read the prompt of {} tokens in {:.3} s",
            prompt.len(),
            start.elapsed().as_secs_f64()
        ));

        report("capturing one step, which compiles its products' kernels the first time".into());
        let step = model.capture(context)?;
        let mut speller = Speller::after(&checkpoint.tokenizer, prompt);
        let room = checkpoint.config.context() + 1 - prompt.len();
        let wants_logits = logits_file.is_some();
        let mut steps = (0..arguments.tokens.min(room)).map(|_| -> Result<_> {
            model.decode(&stream, &step)?;
            let logits = wants_logits.then(|| to_host(&stream, &model.logits)).transpose()?;
            Ok((to_host(&stream, &model.picked)?, logits))
        });
        let (mut next, mut arrivals) = (steps.next(), Vec::new());
        while let Some((picked, logits)) = next.transpose()? {
            // The device runs the next step while this thread prints. Reading waits for the copy alone.
            next = steps.next();
            let token = picked.read()?[0];
            arrivals.push(Instant::now());
            if let (Some(file), Some(logits)) = (&mut logits_file, logits) {
                file.write_all(bytemuck::cast_slice(&logits.read()?))
                    .context("could not write the logits")?;
            }
            ensure!(
                (token as usize) < checkpoint.config.vocab_size,
                "the logits are not finite: the checkpoint may have weights that are NaN or infinite"
            );
            if checkpoint.stops.contains(&token.into()) {
                break;
            }
            write!(text, "{}", speller.push(token)?)?;
            text.flush()?;
        }
        stream.synchronize()?;
        writeln!(text, "{}", speller.finish()?)?;

        if arrivals.len() == room && room < arguments.tokens {
            report("stopped at the end of the model's context".into());
        }
        if let [first, .., last] = arrivals[..] {
            let (count, rate) =
                (arrivals.len(), (arrivals.len() - 1) as f64 / (last - first).as_secs_f64());
            report(format!(
                "decoded {count} tokens at {rate:.1} tokens/s, reading {:.1} GB/s",
                rate * gigabytes
            ));
        }
        Ok(())
    }
}

/// Queues a copy to pinned memory.
fn to_host<T: Pod>(stream: &Stream, buffer: &Buffer<T>) -> Result<HostBuffer<T>> {
    let mut copy = stream.context().alloc_pinned(buffer.len())?;
    stream.copy(buffer, &mut copy)?;
    Ok(copy)
}
