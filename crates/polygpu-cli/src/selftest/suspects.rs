//! Checks for what is reported or suspected of some cards and runtimes, and only a card can show.
//!
//! Each stops starting new rounds after five seconds.
//!
//! | Check | What it does | What a failure suggests |
//! |---|---|---|
//! | `fresh_mappings` | Stores to memory straight after mapping it, 200 times | The first stores to a mapping vanish, as reported of gfx1201. |
//! | `graph_updates` | Updates a launch and replays it, 2,000 times | Updated arguments are not flushed, as suspected of MI300X. |
//! | `graph_memory` | Makes 250,000 updates to a graph of 500 launches | Updates leak device memory. It fails above 48 MiB, so run it on a card that is otherwise idle. |
//! | `peer_signals` | Two GPUs take 200 turns on a shared buffer's signals | A timeout means that one GPU never saw the other's write. |
//! | `ipc` | Orders a second process's reads of an IPC buffer by an event, 300 times | The event orders nothing, or IPC handles do not work. |
//! | `managed_memory` | Runs a kernel on managed and on device memory | It fails only on a wrong result. A large ratio means that the memory does not migrate. |
//! | `products` | Multiplies on six streams at once, with the vendor's library and with the built-in kernels | The library's handles deadlock or share partial sums, as reported of MI350. |
//! | `collectives` | Runs all-reduces of six sizes on six streams, on every pair of devices. It keeps to loopback. | The library cannot reach a peer's memory, or its mapped pages. |

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use polygpu::share::SharedOptions;
use polygpu::vmm::Location;
use polygpu::{Context, GrowOptions, Launch, Stream};
use serde_json::{Value, json};

use super::checks::{Add, SOURCE, add, same, skipped};

/// From 1 to `most`, but no more than a slow device starts in a few seconds.
pub fn rounds(most: u32) -> impl Iterator<Item = u32> {
    let start = Instant::now();
    (1..=most).take_while(move |&round| round == 1 || start.elapsed() < Duration::from_secs(5))
}

/// Stores may vanish for some milliseconds after memory is mapped.
pub fn fresh_mappings(context: &Context, stream: &Stream) -> Result<Value> {
    let kernel = context.compile(SOURCE)?.kernel("add")?;
    let (page, mut done) = (context.granularity(Location::Device)? / 4, 0);
    let mut buffer = context.alloc_growable::<u32>(8 * page, &GrowOptions::new())?;
    for round in rounds(200) {
        let start = round as usize % 8 * page;
        buffer.resize(start).and_then(|()| buffer.resize(start + 1000))?;
        let mut fresh = buffer.slice_mut(start..)?;
        stream.fill(&mut fresh, round << 8)?;
        add(stream, &kernel, &mut fresh, 1)?;
        same(&stream.download(&fresh)?, &[(round << 8) + 1; 1000])
            .with_context(|| format!("in mapping {round}"))?;
        done = round;
    }
    Ok(json!({ "detail": format!("{done} kept their first stores"), "rounds": done }))
}

/// A replay may read the arguments from before an update.
pub fn graph_updates(context: &Context, stream: &Stream) -> Result<Value> {
    let kernel: Add = context.compile(SOURCE)?.kernel("add")?;
    let (mut sum, one, mut done) = (stream.zeros(1)?, Launch::linear(1), 0);
    // SAFETY: there is one element.
    let (graph, token) = context
        .capture(|capture| unsafe { capture.launch_with_token(&kernel, one, (&mut sum, 0, 1)) })?;
    let mut executable = graph.instantiate()?;
    for round in rounds(2000) {
        // SAFETY: as above.
        unsafe {
            executable.update(&token, one, (&mut sum, round, 1))?;
            stream.replay(&executable)?;
        }
        // So some updates meet an idle device, and some meet replays in flight.
        if round % 4 == 1 {
            same(&stream.download(&sum)?, &[round * (round + 1) / 2])
                .with_context(|| format!("after update {round}"))?;
        }
        done = round;
    }
    Ok(json!({ "detail": format!("{done} replays each saw their update"), "rounds": done }))
}

/// Updates may take device memory for good, and a long graph may overflow a thread's stack.
pub fn graph_memory(context: &Context, stream: &Stream) -> Result<Value> {
    const LAUNCHES: u32 = 500;
    const TOLERATED_BYTES: usize = 48 << 20;
    let kernel: Add = context.compile(SOURCE)?.kernel("add")?;
    let (mut sum, one, mut done) = (stream.zeros(1)?, Launch::linear(1), 0);
    let (graph, tokens) = context.capture(|capture| {
        // SAFETY: there is one element.
        let launch = |_| unsafe { capture.launch_with_token(&kernel, one, (&mut sum, 0, 1)) };
        (0..LAUNCHES).map(launch).collect::<polygpu::Result<Vec<_>>>()
    })?;
    let (mut executable, free) = (graph.instantiate()?, context.free_memory()?);
    for round in rounds(50) {
        // SAFETY: as above.
        unsafe {
            for step in (0..10).rev() {
                let update = |token| executable.update(token, one, (&mut sum, 1 + step, 1));
                tokens.iter().try_for_each(update)?;
            }
            stream.replay(&executable)?;
        }
        same(&stream.download(&sum)?, &[round * LAUNCHES])?;
        done = round;
    }
    let (updates, taken) = (done * 10 * LAUNCHES, free.saturating_sub(context.free_memory()?));
    let detail = format!("{updates} updates took {} MiB", taken >> 20);
    ensure!(taken <= TOLERATED_BYTES, "{detail}, unless another process did");
    Ok(json!({ "detail": detail, "updates": updates, "taken_bytes": taken }))
}

/// A word that one GPU has in its cache may never show it another's write. Then this hangs.
pub fn peer_signals(context: &Context, ping: &Stream) -> Result<Value> {
    let device = context.device();
    let mut others = device.runtime().devices().filter(|other| other != device);
    let Some(peer) = others.find(|other| other.can_access(device).unwrap_or(false)) else {
        return Ok(skipped("no other device can access this one"));
    };
    let (kernel, far) = (context.compile(SOURCE)?.kernel("add")?, peer.primary_context()?);
    let mut ours = context.alloc_shared::<u32>(1, &SharedOptions::new().signals(2))?;
    let (theirs, pong) = (far.import_shared::<u32>(&ours.export()?)?, far.stream()?);
    let (our_words, their_words) = (ours.signals::<u64>()?, theirs.signals::<u64>()?);
    let (mut seen, mut done) = (pong.zeros(1)?, 0);
    for round in rounds(200) {
        let turn = round.into();
        pong.signal(&[their_words.wait_at_least(0, turn)])?;
        pong.copy(&theirs, &mut seen)?;
        pong.signal(&[their_words.write(1, turn)])?;
        add(ping, &kernel, &mut ours, 1)?;
        ping.signal(&[our_words.write(0, turn), our_words.wait_at_least(1, turn)])?;
        ping.synchronize()?;
        same(&pong.download(&seen)?, &[round]).context("a signal overtook its data")?;
        done = round;
    }
    let detail = format!("{done} turns with device {}", peer.ordinal());
    Ok(json!({ "detail": detail, "rounds": done }))
}

/// Without page faults on the device, managed memory stays on the host, and kernels are slow on it.
pub fn managed_memory(context: &Context, stream: &Stream) -> Result<Value> {
    const LEN: usize = 1 << 18;
    let kernel = context.compile(SOURCE)?.kernel("add")?;
    let (mut managed, mut plain) = (context.alloc_managed(LEN)?, stream.zeros(LEN)?);
    managed.write()?.fill(0);
    let (mut seconds, mut done) = ([f64::MAX; 2], 0);
    for round in rounds(10) {
        let start = Instant::now();
        add(stream, &kernel, &mut managed, 1).and_then(|()| stream.synchronize())?;
        let between = Instant::now();
        add(stream, &kernel, &mut plain, 1).and_then(|()| stream.synchronize())?;
        seconds[0] = seconds[0].min((between - start).as_secs_f64());
        seconds[1] = seconds[1].min(between.elapsed().as_secs_f64());
        done = round;
    }
    same(&managed.read()?, &vec![done; LEN])?;
    let ratio = seconds[0] / seconds[1];
    let detail = format!("a kernel takes {ratio:.1} times as long as on device memory");
    Ok(json!({ "detail": detail, "slowdown": ratio }))
}
