//! Copies that HIP would make the caller wait for, and the hardware queues that its streams share.

use anyhow::Result;
use polygpu::{AsView, AsViewMut, Context, Copy2d, Priority, TransferOptions};
use polygpu_standin::scenario::each;
use polygpu_standin::{Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    small_uploads_do_not_wait_for_the_stream_and_each_keeps_its_bytes,
    a_fill_of_pinned_memory_does_not_wait_for_the_stream,
    staging_for_small_uploads_is_used_again,
    copies_to_and_between_managed_memory_do_not_wait_for_the_stream,
    a_rectangle_between_managed_buffers_does_not_wait_for_the_stream,
    failing_each_call_of_a_relayed_copy_gives_an_error_and_leaks_nothing,
    a_waiting_stream_holds_up_the_fifth_of_its_priority_and_no_other,
    dropped_streams_serve_again_until_destroying_them_waits_for_nothing,
    a_large_copy_is_not_held_up_by_a_stream_that_waits,
];

fn small_uploads_do_not_wait_for_the_stream_and_each_keeps_its_bytes() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        let lengths = [1, 16, 17, LEN, 1 << 14].repeat(10);
        let sent: Vec<_> = (0..).zip(lengths).map(|(value, len)| vec![value; len]).collect();
        let buffers: Vec<_> = while_held(stream, || {
            Ok(sent.iter().map(|values| stream.upload::<u32>(values)).collect::<Result<_, _>>()?)
        })?;
        for (buffer, values) in buffers.iter().zip(&sent) {
            assert_eq!(stream.download(buffer)?, *values);
        }
        Ok(())
    })
}

fn a_fill_of_pinned_memory_does_not_wait_for_the_stream() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        let mut pinned = stream.context().alloc_pinned::<u32>(LEN)?;
        while_held(stream, || Ok(stream.fill(&mut pinned, 7)?))?;
        assert_eq!(*pinned.read()?, [7; LEN]);
        Ok(())
    })
}

fn staging_for_small_uploads_is_used_again() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 2)], |driver, stream| {
        let (values, mut buffer) = (numbers(1 << 14), stream.alloc(1 << 14)?);
        let stuck = stream.context().stream()?;
        while_held(&stuck, || {
            let _pending = stuck.upload(&values)?;
            let (outcome, calls) = driver.calls_during(|| {
                (0..50).try_for_each(|_| {
                    stream.upload_into(&values, &mut buffer).and_then(|()| stream.synchronize())
                })
            });
            assert_eq!(count(&calls, "HostMalloc"), 0);
            Ok(outcome?)
        })
    })
}

/// Sends `len` numbers through managed and pinned memory, all behind a wait.
fn through_managed(context: &Context, len: usize, is_held: bool) -> Result<()> {
    let (stream, mut pinned) = (context.stream()?, context.alloc_pinned::<u32>(len)?);
    let (mut first, mut second) = (context.alloc_managed(len)?, context.alloc_managed(len)?);
    let (mut back, mut expected) = (context.alloc_pinned::<u32>(len)?, numbers(len));
    pinned.write()?.copy_from_slice(&expected);
    expected[1..3].fill(0);
    let mut work = || {
        stream.copy(&pinned, &mut first)?;
        stream.upload_into(&[0, 0], &mut first.slice_mut(1..3)?)?;
        stream.copy(&first, &mut second)?;
        Ok(stream.copy(&second, &mut back)?)
    };
    if is_held { while_held(&stream, work) } else { work() }?;
    assert!(*back.read()? == expected);
    Ok(())
}

fn copies_to_and_between_managed_memory_do_not_wait_for_the_stream() -> Result<()> {
    each(&hip_releases(), |spec| {
        let (driver, context) = (spec.force()?.driver, Context::gpu()?);
        [LEN, 600_001].into_iter().try_for_each(|len| through_managed(&context, len, true))?;
        // The second stream has the first one's relay.
        let relays = driver.calls().iter().filter(|call| *call == "hipMalloc").count();
        assert_eq!(relays, usize::from(spec.is_hip_in((6, 4)..)));
        Ok(())
    })
}

fn a_rectangle_between_managed_buffers_does_not_wait_for_the_stream() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        // More rows than the relay holds, and rows that are longer than it.
        for (width, rows) in [(1000, 300), (300_000, 2)] {
            let (context, len) = (stream.context(), (width + 2) * rows);
            let (mut from, mut to) = (context.alloc_managed(len)?, context.alloc_managed(len)?);
            from.write()?.copy_from_slice(&numbers(len));
            to.write()?.fill(0);
            let shape = Copy2d::new(width, rows).source_pitch(width + 2).target_pitch(width + 1);
            while_held(stream, || {
                Ok(stream.copy_2d(&from.as_view(), &mut to.as_view_mut(), shape)?)
            })?;
            let (from, to) = (from.read()?, to.read()?);
            for (sent, got) in from.chunks(width + 2).zip(to.chunks(width + 1)) {
                assert!(sent[..width] == got[..width] && got[width] == 0);
            }
        }
        Ok(())
    })
}

fn failing_each_call_of_a_relayed_copy_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&[Spec::hip(6, 2), Spec::hip(7, 14)], |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || through_managed(&Context::gpu()?, LEN, false))
    })
}

fn a_waiting_stream_holds_up_the_fifth_of_its_priority_and_no_other() -> Result<()> {
    each_with_stream(&hip_releases(), |_, first| {
        let context = first.context();
        let mut streams = (0..4).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()?;
        streams.push(context.stream_with_priority(Priority::High)?);
        let word = context.signals::<u32>(1)?;
        while_held(first, || {
            streams.iter().try_for_each(|stream| stream.signal(&[word.write(0, 1)]))?;
            let held: Vec<_> = streams.iter().map(is_held).collect();
            assert_eq!(held, [false, false, false, true, false]);
            Ok(())
        })
    })
}

fn dropped_streams_serve_again_until_destroying_them_waits_for_nothing() -> Result<()> {
    each_with_stream(&hip_releases(), |standin, first| {
        let streams = || (0..8).map(|_| first.context().stream()).collect::<Result<Vec<_>, _>>();
        let count = |call| standin.calls().iter().filter(|it| *it == call).count();
        let (made, destroyed) = (count("hipStreamCreateWithPriority"), count("hipStreamDestroy"));
        while_held(first, || (0..3).try_for_each(|_| Ok(streams().map(drop)?)))?;
        first.synchronize()?;
        assert_eq!(count("hipStreamCreateWithPriority") - made, 8);
        assert_eq!(count("hipStreamDestroy") - destroyed, 8);
        Ok(())
    })
}

/// A fifth stream of the usual priority would share the first one's hardware queue.
fn a_large_copy_is_not_held_up_by_a_stream_that_waits() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |_, first| {
        let (context, values) = (first.context(), numbers((3 << 20) + 77));
        context.set_transfer_options(&TransferOptions::new().threads(2))?;
        let others = [context.stream()?, context.stream()?, context.stream()?];
        let mut buffer = others[0].alloc(values.len())?;
        while_held(first, || {
            others[0].upload_into(&values, &mut buffer)?;
            assert!(others[0].download(&buffer)? == values);
            Ok(())
        })
    })
}
