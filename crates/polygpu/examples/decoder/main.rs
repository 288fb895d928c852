//! A small transformer decoder: weights in a sleeping pool, a KV cache that grows in place, and the
//! step as a graph. It checks itself against the CPU.
//!
//! `cargo run --release --example decoder [TOKENS]`

mod model;
mod reference;

use std::time::Instant;

use model::{Decoder, Step};
use polygpu::{Backend, Context, Stream};

/// Greedy decoding, which gives the tokens that went in and the logits that came out.
fn generate(
    decoder: &mut Decoder,
    stream: &Stream,
    mut step: Option<&mut Step>,
    count: usize,
) -> polygpu::Result<(Vec<u32>, Vec<Vec<f32>>)> {
    let (mut tokens, mut all, mut token) = (Vec::new(), Vec::new(), 1);
    for position in 0..count {
        let logits = decoder.decode(stream, step.as_deref_mut(), token, position)?;
        tokens.push(token);
        token = (0..).zip(&logits).max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |best| best.0);
        all.push(logits);
    }
    Ok((tokens, all))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = Context::gpu_or_host()?;
    let usual = if context.device().backend() == Backend::Host { 8 } else { 400 };
    let count = std::env::args().nth(1).map_or(Ok(usual), |count| count.parse())?;
    if !(1..=reference::MAX_TOKENS).contains(&count) {
        return Err(format!("it decodes 1 to {} tokens", reference::MAX_TOKENS).into());
    }
    let (stream, pool, weights) =
        (context.stream()?, context.sleeping_pool()?, reference::random_weights(7));
    let mut decoder = Decoder::new(&stream, &pool, &weights)?;
    let mut step = decoder.capture()?;

    let first = generate(&mut decoder, &stream, None, count)?;
    let expected = reference::logits(&weights, &first.0);
    let errors =
        first.1.iter().flatten().zip(expected.iter().flatten()).map(|(a, b)| (a - b).abs());
    let error = errors.max_by(f32::total_cmp).unwrap_or(0.0);
    assert!(error < 2e-3, "the logits differ from the CPU's by {error}");

    pool.sleep(&["weights"])?;
    assert_eq!(pool.stats()?.device_bytes, 0);
    pool.wake_all()?;

    let mut rates = [Vec::new(), Vec::new()];
    for round in 0..10 {
        let (start, step) = (Instant::now(), (round % 2 == 1).then_some(&mut step));
        let again = generate(&mut decoder, &stream, step, count)?;
        rates[round % 2].push(count as f64 / start.elapsed().as_secs_f64());
        assert!(again == first, "round {round} gave another result");
    }
    let [launches, graph] = rates.map(|mut rates| (rates.sort_by(f64::total_cmp), rates[2]).1);
    println!("{count} tokens on {}, within {error:.1e} of the CPU", context.device());
    println!(
        "{launches:.0} tokens/s with launches, {graph:.0} with the graph; {} MiB of cache",
        decoder.cache.mapped_bytes() >> 20
    );
    Ok(())
}
