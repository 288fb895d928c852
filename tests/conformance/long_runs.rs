//! What goes wrong only after many rounds, or at the very end of a process.

use polygpu::{GrowOptions, InOut, Launch};

use crate::graphs::replay;
use crate::harness::*;

tests![
    thousands_of_updates_all_count_and_take_little_memory,
    a_process_exits_cleanly_with_mappings_left,
];

fn thousands_of_updates_all_count_and_take_little_memory(fx: &Fixture) -> Outcome {
    let (stream, one) = (fx.stream()?, Launch::new(1, 2));
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let mut counts = stream.zeros(2)?;
    // SAFETY: here and below, `n` is at most the buffer's length.
    let (graph, tokens) = fx.context.capture(|capture| unsafe {
        let mut launch = || capture.launch_with_token(&increment, one, (&mut counts, 0));
        Ok([launch()?, launch()?])
    })?;
    let mut executable = graph.instantiate()?;
    // SAFETY: as above.
    unsafe { executable.update(&tokens[0], one, (&mut counts, 1))? };
    replay(&stream, &executable)?;
    let (free, rounds) = (fx.settled_memory()?, sized(40, 12));
    for round in 0..rounds {
        // SAFETY: as above.
        (0..5000).try_for_each(|_| unsafe {
            executable.update(&tokens[1], one, (&mut counts, 2 * (round % 2)))
        })?;
        replay(&stream, &executable)?;
        if round % 2 == 0 {
            stream.synchronize()?;
        }
    }
    assert_eq!(stream.download(&counts)?, [1 + rounds + rounds / 2, rounds / 2]);
    fx.settled_memory()?;
    fx.assert_free(free);
    Ok(())
}

fn a_process_exits_cleanly_with_mappings_left(fx: &Fixture) -> Outcome {
    fx.page()?;
    fx.isolated(|| {
        let mut buffer = fx.context.alloc_growable::<u32>(1, &GrowOptions::new())?;
        buffer.resize(1)?;
        fx.stream()?.fill(&mut buffer, 1)?;
        std::mem::forget(buffer);
        Ok(fx.context.synchronize()?)
    })
}
