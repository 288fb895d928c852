//! Inferred edges, with independent nodes replayed in a shuffled order.

use anyhow::Result;
use fastrand::Rng;
use polygpu::graph::CaptureOptions;
use polygpu::{Buffer, Context, Stream, interop};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    random_programs_give_the_results_of_a_chain,
    random_programs_notice_an_edge_that_is_left_out,
    failing_each_call_of_an_inferred_capture_gives_an_error_and_leaks_nothing,
];

/// With `hides`, one slot is also used through a second buffer, which polygpu takes for other memory.
fn run(
    stream: &Stream,
    seed: u64,
    steps: usize,
    infers: bool,
    hides: bool,
) -> Result<Vec<Vec<u32>>> {
    let (mut random, context) = (Rng::with_seed(seed), stream.context());
    let mut slots = stream.upload(&numbers(5 * 8))?.into_chunks(8)?;
    // SAFETY: the slots outlive it. The missing order is the point, and spoils only plain words.
    let alias: Buffer<u32> =
        unsafe { interop::borrow_memory(stream, slots[0].device_ptr(), 8, ()) }?;
    let (graph, ()) = context.capture_with(
        &CaptureOptions::new().infer_edges(infers),
        |capture| -> Result<_> {
            for _ in 0..steps {
                let from = random.usize(..slots.len());
                let to = (from + random.usize(1..slots.len())) % slots.len();
                let [source, target] = slots.get_disjoint_mut([from, to])?;
                let (source, at) =
                    (if hides && from == 0 { &alias } else { &*source }, random.usize(..5));
                match random.u8(..4) {
                    0 => capture.fill(&mut target.slice_mut(at..at + 1)?, random.u32(..))?,
                    1 => {
                        let mut passing = capture.alloc(3)?;
                        capture.copy(&source.slice(..3)?, &mut passing)?;
                        capture.copy(&passing, &mut target.slice_mut(at..at + 3)?)?;
                    }
                    _ => capture.copy(&source.slice(at..at + 4)?, &mut target.slice_mut(..4)?)?,
                }
            }
            Ok(())
        },
    )?;
    // SAFETY: the graph has no launch.
    unsafe { stream.replay(&graph.instantiate()?) }?;
    Ok(slots.iter().map(|slot| stream.download(slot)).collect::<Result<_, _>>()?)
}

fn differences(driver: &polygpu_standin::Standin, stream: &Stream, hides: bool) -> Result<usize> {
    (0..20).try_fold(0, |count, seed| {
        driver.shuffle_replays(seed);
        let chain = run(stream, seed, 30, false, false)?;
        Ok(count + usize::from(run(stream, seed, 30, true, hides)? != chain))
    })
}

fn random_programs_give_the_results_of_a_chain() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        assert_eq!(differences(driver, stream, false)?, 0);
        Ok(())
    })
}

fn random_programs_notice_an_edge_that_is_left_out() -> Result<()> {
    // HIP keeps the chain.
    each_with_stream(&[Spec::cuda(13, 0)], |driver, stream| {
        assert!(differences(driver, stream, true)? > 2);
        Ok(())
    })
}

fn failing_each_call_of_an_inferred_capture_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || run(&Context::gpu()?.stream()?, 1, 3, true, false).map(drop);
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}
