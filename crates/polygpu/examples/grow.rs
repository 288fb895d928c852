//! A KV cache that grows token by token, and never moves.

use polygpu::{Context, GrowOptions};

const TOKEN: usize = 64 << 10;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let stream = context.stream()?;
    // Addresses for 100,000 tokens, and memory only for those that come.
    let mut cache = context
        .alloc_growable::<f32>(100_000 * TOKEN, &GrowOptions::new().ahead_bytes(16 << 20))?;
    let address = cache.device_ptr();

    for token in 0..100 {
        cache.resize((token + 1) * TOKEN)?;
        stream.fill(&mut cache.slice_mut(token * TOKEN..)?, token as f32)?;
    }
    assert_eq!(cache.device_ptr(), address);
    assert_eq!(stream.download(&cache.slice(TOKEN - 1..=TOKEN)?)?, [0.0, 1.0]);
    println!("100 tokens take {} MiB on {}", cache.mapped_bytes() >> 20, context.device());
    Ok(())
}
