//! Streams that write and wait for words.

use anyhow::Result;
use polygpu::share::SharedOptions;
use polygpu::{Context, ErrorKind};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    two_ranks_that_each_write_and_then_wait_in_one_batch_do_not_hang,
    a_write_never_overtakes_an_earlier_wait,
    every_bit_of_a_word_is_compared_and_a_narrow_write_spares_its_neighbour,
    a_batch_may_be_longer_than_the_drivers_limit,
    a_wait_on_which_the_vendors_disagree_is_refused,
    failing_each_call_of_signalling_gives_an_error_and_leaks_nothing,
];

fn two_ranks_that_each_write_and_then_wait_in_one_batch_do_not_hang() -> Result<()> {
    each_with_stream(&DRIVERS, |_, first| {
        let (context, second) = (first.context(), first.context().stream()?);
        let ours = context.alloc_shared::<u8>(1, &SharedOptions::new().signals(2))?;
        let theirs = context.import_shared::<u8>(&ours.export()?)?;
        let (ours, theirs) = (ours.signals::<u64>()?, theirs.signals::<u64>()?);
        for round in 1..4 {
            first.signal(&[ours.write(1, round), ours.wait_at_least(0, round)])?;
            assert!(is_held(first));
            second.signal(&[theirs.write(0, round), theirs.wait_at_least(1, round)])?;
            first.synchronize().and(second.synchronize())?;
            assert_eq!([ours.load(0)?, theirs.load(1)?], [round; 2]);
        }
        Ok(())
    })
}

fn a_write_never_overtakes_an_earlier_wait() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let words = stream.context().signals::<u32>(2)?;
        stream.signal(&[words.wait_at_least(0, 5), words.write(1, 7)])?;
        words.store(0, 4)?;
        assert!(is_held(stream) && words.load(1)? == 0);
        words.store(0, 6)?;
        stream.synchronize()?;
        assert_eq!(words.load(1)?, 7);
        Ok(())
    })
}

fn every_bit_of_a_word_is_compared_and_a_narrow_write_spares_its_neighbour() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let context = stream.context();
        let (narrow, wide) = (context.signals::<u32>(2)?, context.signals::<u64>(1)?);
        narrow.store(1, 9)?;
        stream.signal(&[narrow.write(0, u32::MAX), narrow.wait_equal(0, u32::MAX)])?;
        stream.signal(&[wide.write(0, u64::MAX), wide.wait_equal(0, u32::MAX.into())])?;
        assert!(is_held(stream));
        assert_eq!((narrow.load(0)?, narrow.load(1)?, wide.load(0)?), (u32::MAX, 9, u64::MAX));
        wide.store(0, u32::MAX.into())?;
        Ok(stream.synchronize()?)
    })
}

fn a_batch_may_be_longer_than_the_drivers_limit() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let word = stream.context().signals::<u32>(1)?;
        let steps = (1..=300).flat_map(|value| [word.write(0, value), word.wait_equal(0, value)]);
        stream.signal(&steps.collect::<Vec<_>>())?;
        stream.synchronize()?;
        assert_eq!(word.load(0)?, 300);
        Ok(())
    })
}

fn a_wait_on_which_the_vendors_disagree_is_refused() -> Result<()> {
    each_with_stream(&VENDORS, |driver, stream| {
        let word = stream.context().signals::<u32>(1)?;
        let steps = [word.write(0, 1), word.wait_at_least(0, 0xffff_fff0)];
        let (outcome, calls) = driver.calls_during(|| stream.signal(&steps));
        refused(outcome, ErrorKind::InvalidArgument, &["2^31"]);
        assert_eq!(calls, [""; 0]);
        Ok(())
    })
}

fn failing_each_call_of_signalling_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let (first, second, mut outcome) = (context.stream()?, context.stream()?, Ok(()));
        let words = context.signals::<u64>(3)?;
        for (stream, ours, theirs) in [(&first, 0, 1), (&second, 1, 0)] {
            retry(&mut outcome, || {
                stream.signal(&[words.write(theirs, 1), words.wait_equal(ours, 1)])
            });
        }
        let narrow = context.signals::<u32>(1)?;
        first.signal(&[narrow.write(0, 3), narrow.wait_at_least(0, 2), words.write(2, 7)])?;
        first.synchronize()?;
        assert_eq!(words.load(2)?, 7);
        Ok(outcome?)
    };
    each(&VENDORS, |spec| fail_each_call(spec, &[], job))
}
