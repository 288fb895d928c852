//! Inferred edges for memory that is not there yet, and what a graph pool holds.

use polygpu::graph::{Capture, CaptureOptions};
use polygpu::{Buffer, DevicePtr, GrowOptions, Launch};

use crate::harness::*;

tests![
    an_address_with_no_memory_behind_it_yet_keeps_the_order,
    smaller_inferred_graphs_fit_where_the_largest_did,
    a_graph_of_another_shape_fits_too,
    a_miss_of_a_smaller_graph_takes_only_what_is_missing,
    results_that_are_copied_out_take_no_more_memory,
];

fn inferred() -> CaptureOptions {
    CaptureOptions::new().infer_edges(true)
}

fn an_address_with_no_memory_behind_it_yet_keeps_the_order(fx: &Fixture) -> Outcome {
    let page = fx.page()?;
    let source = "__global__ void step(unsigned* word) { *word += 1; }";
    let step = fx.context.compile(source)?.kernel::<(DevicePtr<u32>,)>("step")?;
    let growable = fx.context.alloc_growable::<u32>(page, &GrowOptions::new())?;
    let pool = fx.context.sleeping_pool()?;
    let asleep = pool.alloc::<u32>("a", 1)?;
    pool.sleep(&[])?;
    for address in [growable.device_ptr(), asleep.device_ptr()] {
        let (graph, ()) = fx.context.capture_with(&inferred(), |capture| {
            // SAFETY: the graph is never replayed.
            (0..3).try_for_each(|_| unsafe { capture.launch(&step, Launch::new(1, 1), (address,)) })
        })?;
        let edges: Vec<_> = graph.nodes()?.into_iter().map(|node| node.dependencies).collect();
        assert_eq!(edges, [vec![], vec![0], vec![1]]);
    }
    Ok(())
}

/// Three layers with the temporaries of a language model, and its logits.
fn model(capture: &Capture, unit: usize, workspace: usize) -> polygpu::Result<Buffer<u8>> {
    let from = |input: &Buffer<u8>, len| -> polygpu::Result<_> {
        let mut output = capture.alloc(len)?;
        capture.copy(&input.slice(..64)?, &mut output.slice_mut(..64)?).map(|()| output)
    };
    let mut hidden = capture.zeros(unit)?;
    for _ in 0..3 {
        let (q, k, v) = (from(&hidden, unit)?, from(&hidden, unit / 4)?, from(&hidden, unit / 4)?);
        let scores = from(&q, workspace)?;
        let mixed = from(&scores, unit)?;
        drop((q, k, v, scores));
        let (gate, _up) = (from(&mixed, unit * 7 / 2)?, from(&mixed, unit * 7 / 2)?);
        hidden = from(&gate, unit)?;
    }
    from(&hidden, unit * 8)
}

fn smaller_inferred_graphs_fit_where_the_largest_did(fx: &Fixture) -> Outcome {
    for workspace in [64, 3 * MIB] {
        let (pool, mut first) = (fx.context.graph_pool()?, None);
        for batch in (1..=256).rev().step_by(sized(1, 51)) {
            let step = |capture: &Capture| model(capture, batch * 8192, workspace).map(drop);
            fx.context.capture_with(&inferred().pool(&pool), step)?;
            assert_eq!(pool.held_bytes(), *first.get_or_insert(pool.held_bytes()), "at {batch}");
        }
    }
    Ok(())
}

/// What a pool holds after a capture for each list, whose buffers are all alive at once.
fn held_after(fx: &Fixture, captures: &[&[usize]]) -> Outcome<usize> {
    fx.require_exact_sizes()?;
    let pool = fx.context.graph_pool()?;
    for sizes in captures {
        fx.context.capture_with(&inferred().pool(&pool), |capture| {
            let all = sizes.iter().map(|&bytes| capture.zeros::<u8>(bytes));
            all.collect::<polygpu::Result<Vec<_>>>().map(drop)
        })?;
    }
    Ok(pool.held_bytes())
}

fn a_graph_of_another_shape_fits_too(fx: &Fixture) -> Outcome {
    assert_eq!(held_after(fx, &[&[MIB, 256], &[256, MIB]])?, MIB + 256);
    Ok(())
}

fn a_miss_of_a_smaller_graph_takes_only_what_is_missing(fx: &Fixture) -> Outcome {
    let first = [4096; 3];
    assert_eq!(held_after(fx, &[&first, &[256, 5120]])?, 3 * 4096 + 5120);
    Ok(())
}

fn results_that_are_copied_out_take_no_more_memory(fx: &Fixture) -> Outcome {
    let (pool, mut first) = (fx.context.graph_pool()?, None);
    let (mut out, mut graphs) = (fx.stream()?.alloc::<u8>(8 * 8 * 1024)?, Vec::new());
    for batch in (1..=8).rev() {
        graphs.push(fx.context.capture_with(&CaptureOptions::new().pool(&pool), |capture| {
            let logits = model(capture, batch * 1024, 64)?;
            capture.copy(&logits, &mut out.slice_mut(..logits.len())?)
        })?);
        assert_eq!(pool.held_bytes(), *first.get_or_insert(pool.held_bytes()));
    }
    Ok(())
}
