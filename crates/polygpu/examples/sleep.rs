//! A model that gives its device memory back for a while, and wakes at the same addresses.

use polygpu::Context;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let (stream, pool) = (context.stream()?, context.sleeping_pool()?);
    let mut weights = pool.alloc::<f32>("weights", 8 << 20)?;
    let _cache = pool.alloc::<f32>("cache", 32 << 20)?;
    stream.fill(&mut weights, 0.5)?;

    let free = context.free_memory()?;
    pool.sleep(&["weights"])?; // saves the weights, and discards the cache
    let returned = context.free_memory()?.saturating_sub(free);
    println!("asleep: {} MiB returned to {}", returned >> 20, context.device());
    assert!(stream.download(&weights).is_err());

    pool.wake_all()?;
    assert!(stream.download(&weights)?.iter().all(|&weight| weight == 0.5));
    println!("awake, with the weights whole");
    Ok(())
}
