//! Two streams that take turns, with no help from the host.

use polygpu::Context;

fn main() -> polygpu::Result<()> {
    let context = Context::gpu_or_host()?;
    let (ping, pong) = (context.stream()?, context.stream()?);
    let turns = context.signals::<u64>(2)?;

    for turn in 1..=100 {
        // A wait may be queued before the write that ends it.
        pong.signal(&[turns.wait_at_least(0, turn), turns.write(1, turn)])?;
        ping.signal(&[turns.write(0, turn), turns.wait_at_least(1, turn)])?;
    }
    ping.synchronize()?;
    assert_eq!(turns.load(1)?, 100);
    println!("100 turns on {}", context.device());
    Ok(())
}
