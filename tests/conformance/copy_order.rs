//! A copy is one ordered operation, however many pieces it takes and by whatever route.

use std::pin::pin;

use polygpu::graph::Executable;
use polygpu::{AsView, AsViewMut, Backend, Context, HostOptions, Stream};

use crate::harness::*;
use crate::leases::{expect_even, race};

tests![
    an_async_download_gives_what_was_there_at_its_first_poll,
    an_async_download_needs_no_device_memory,
    pinned_memory_is_filled_without_device_memory,
    a_copy_between_runtimes_beside_a_writer_is_never_torn,
    a_copy_between_runtimes_beside_a_reader_is_never_torn,
];

/// Just over what passes through the host at a time, in words.
const SEVERAL_PIECES: usize = 16 * MIB + 1000;

/// A graph that sets every word to `byte` four times over. It can write a buffer that is borrowed.
fn writer(buffer: &mut impl AsViewMut<Element = u32>, byte: u8) -> Outcome<Executable> {
    let (context, value) = (buffer.as_view().context().clone(), u32::from_ne_bytes([byte; 4]));
    Ok(context.capture(|capture| capture.fill(buffer, value))?.0.instantiate()?)
}

fn replay(stream: &Stream, graph: &Executable) -> Outcome {
    // SAFETY: these graphs have no kernel.
    Ok(unsafe { stream.replay(graph) }?)
}

/// Begins a download of zeros behind `stream`'s work, and has `then` queue a write of the same buffer.
fn check_snapshot(
    stream: &Stream,
    buffer: &impl AsView<Element = u32>,
    then: impl FnOnce() -> Outcome,
) -> Outcome {
    let mut download = pin!(stream.download_async(buffer));
    let early = poll_once(download.as_mut());
    then()?;
    let values = early.unwrap_or_else(|| pollster::block_on(download))?;
    assert!(values == vec![0; buffer.as_view().len()], "it has values that were written later");
    Ok(())
}

/// The same, with the download held up until the write has been queued on the same stream or another.
fn check_held_up(context: &Context, buffer: &mut impl AsViewMut<Element = u32>) -> Outcome {
    // On NVIDIA, making a graph may wait for the kernels that are running.
    let (other, overwrite) = (context.stream()?, writer(buffer, 1)?);
    for is_same_stream in [true, false] {
        other.fill(buffer, 0)?;
        let parked = Parked::new(context)?;
        check_snapshot(&parked.stream, buffer, || {
            replay(if is_same_stream { &parked.stream } else { &other }, &overwrite)?;
            parked.release()
        })?;
        context.synchronize()?;
    }
    Ok(())
}

fn an_async_download_gives_what_was_there_at_its_first_poll(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        for len in [100, MIB, sized(SEVERAL_PIECES, MIB + 1)] {
            check_held_up(&fx.context, &mut fx.stream()?.alloc(len)?)?;
            check_held_up(&fx.context, &mut fx.context.alloc_pinned(len)?)?;
        }
        Ok(())
    })
}

fn small_device(fx: &Fixture) -> Outcome<Context> {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    host_context(&HostOptions::new().memory_bytes(16 * MIB))
}

fn an_async_download_needs_no_device_memory(fx: &Fixture) -> Outcome {
    let context = small_device(fx)?;
    fx.isolated(|| {
        let (stream, mut all) = (context.stream()?, context.alloc_uncached(4 * MIB)?);
        assert_eq!(context.free_memory()?, 0);
        check_held_up(&context, &mut all)?;
        for len in [100, 2 * MIB] {
            let mut pinned = context.alloc_pinned(len)?;
            let overwrite = writer(&mut pinned, 1)?;
            check_snapshot(&stream, &pinned, || replay(&stream, &overwrite))?;
        }
        Ok(())
    })
}

fn pinned_memory_is_filled_without_device_memory(fx: &Fixture) -> Outcome {
    let context = small_device(fx)?;
    let (stream, _all) = (context.stream()?, context.alloc_uncached::<u8>(16 * MIB)?);
    let mut pinned = context.alloc_pinned::<[u8; 3]>(MIB)?;
    stream.fill(&mut pinned, [1, 2, 3])?;
    assert!(pinned.read()?.iter().all(|&element| element == [1, 2, 3]));
    stream.fill(&mut pinned, [4; 3])?;
    stream.upload_into(&[[5, 6, 7]], &mut pinned.slice_mut(..1)?)?;
    assert_eq!(pinned.read()?[..2], [[5, 6, 7], [4; 3]]);
    Ok(())
}

/// A stream of the backend, and one of a host runtime of its own.
fn two_runtimes(fx: &Fixture) -> Outcome<[Stream; 2]> {
    require(sized(true, false), "it takes over 64 MiB")?;
    Ok([fx.stream()?, host_context(&HostOptions::new())?.stream()?])
}

fn a_copy_between_runtimes_beside_a_writer_is_never_torn(fx: &Fixture) -> Outcome {
    let ([ours, theirs], other) = (two_runtimes(fx)?, fx.stream()?);
    let (mut source, mut target) = (ours.zeros(SEVERAL_PIECES)?, theirs.zeros(SEVERAL_PIECES)?);
    let writers = [writer(&mut source, 1)?, writer(&mut source, 2)?, writer(&mut source, 3)?];
    let write = |count: u32| {
        replay(&other, &writers[count as usize % 3])?;
        Ok(other.synchronize()?)
    };
    race(6, write, || {
        ours.copy_across(&source, &mut target)?;
        let ends = [0..1, SEVERAL_PIECES - 1..SEVERAL_PIECES];
        let [first, last] = ends.map(|end| theirs.download(&target.slice(end)?));
        expect_even(&[first?, last?].concat())
    })
}

fn a_copy_between_runtimes_beside_a_reader_is_never_torn(fx: &Fixture) -> Outcome {
    let ([ours, theirs], other) = (two_runtimes(fx)?, fx.stream()?);
    let (mut source, mut target) =
        (theirs.zeros(SEVERAL_PIECES)?, ours.zeros::<u32>(SEVERAL_PIECES)?);
    let mut ends = other.zeros(2)?;
    let both_ends = polygpu::Copy2d::new(1, 2).source_pitch(SEVERAL_PIECES - 1);
    let (sample, ()) =
        fx.context.capture(|capture| capture.copy_2d(&target, &mut ends, both_ends))?;
    let (sample, mut value) = (sample.instantiate()?, 0);
    let read = |_| {
        replay(&other, &sample)?;
        expect_even(&other.download(&ends)?)
    };
    race(6, read, || {
        value += 0x0101_0101;
        theirs.fill(&mut source, value)?;
        Ok(ours.copy_across(&source, &mut target)?)
    })
}
