//! Sleeping pools.

use anyhow::Result;
use polygpu::{Buffer, Context, ErrorKind, SleepingPool, Stream};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    free_memory_returns_on_sleep_and_the_addresses_stay,
    sleeping_twice_and_dropping_while_asleep_keep_creates_and_releases_balanced,
    a_wake_that_runs_out_of_memory_part_way_stays_asleep_and_can_be_retried,
    addresses_taken_during_sleep_are_an_error_that_loses_nothing,
    failing_each_call_of_sleep_and_wake_loses_nothing_and_a_retry_works,
];

/// A page to save, and two buffers of a page to discard.
struct Model {
    pool: SleepingPool,
    weights: Buffer<u32>,
    caches: [Buffer<u8>; 2],
}

impl Model {
    fn new(stream: &Stream) -> Result<Self> {
        let pool = stream.context().sleeping_pool()?;
        let mut weights = pool.alloc("weights", LEN)?;
        let mut caches = [pool.alloc("cache", PAGE)?, pool.alloc("cache", PAGE)?];
        stream.upload_into(&numbers(LEN), &mut weights)?;
        stream.fill(&mut caches[0], 1)?;
        Ok(Self { pool, weights, caches })
    }

    fn sleep(&self) -> polygpu::Result<()> {
        self.pool.sleep(&["weights"])
    }

    fn wake_whole(&self, stream: &Stream) -> Result<()> {
        self.pool.wake_all()?;
        assert_eq!(stream.download(&self.weights)?, numbers(LEN));
        Ok(())
    }
}

/// How many physical handles were created and not released.
fn handles(driver: &Standin) -> usize {
    driver.live_objects().iter().filter(|&&kind| kind == "physical handle").count()
}

fn free_memory_returns_on_sleep_and_the_addresses_stay() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, free) = (stream.context(), stream.context().free_memory()?);
        let model = Model::new(stream)?;
        let address = model.weights.device_ptr();
        for _ in 0..3 {
            assert_eq!(context.free_memory()?, free - 3 * PAGE);
            model.sleep()?;
            assert_eq!(context.free_memory()?, free);
            model.wake_whole(stream)?;
        }
        assert_eq!(model.weights.device_ptr(), address);
        Ok(())
    })
}

fn sleeping_twice_and_dropping_while_asleep_keep_creates_and_releases_balanced() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let Model { pool, weights, caches } = Model::new(stream)?;
        pool.sleep(&["weights"]).and_then(|()| pool.sleep(&[]))?;
        assert_eq!(handles(driver), 0);
        drop(caches);
        pool.wake_all()?;
        assert_eq!((handles(driver), stream.download(&weights)?), (1, numbers(LEN)));
        pool.sleep(&["weights"])?;
        drop((pool, weights));
        stream.context().trim()?;
        assert_eq!(["MemCreate", "MemRelease"].map(|it| count(&driver.calls(), it)), [4, 4]);
        Ok(())
    })
}

fn a_wake_that_runs_out_of_memory_part_way_stays_asleep_and_can_be_retried() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let (context, model) = (stream.context(), Model::new(stream)?);
        model.sleep()?;
        for room in 0..3 {
            let bytes = context.free_memory()? - room * PAGE;
            let other = context.alloc_physical(bytes, Default::default(), None)?;
            refused(model.pool.wake_all(), ErrorKind::OutOfMemory, &["MemCreate"]);
            assert_eq!((handles(driver), context.free_memory()?), (1, room * PAGE));
            refused(stream.download(&model.caches[0]), ErrorKind::InvalidState, &["asleep"]);
            drop(other);
        }
        model.wake_whole(stream)
    })
}

fn addresses_taken_during_sleep_are_an_error_that_loses_nothing() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 14)], |driver, stream| {
        let model = Model::new(stream)?;
        driver.take_freed_addresses(true);
        refused(model.sleep(), ErrorKind::InvalidState, &["taken the addresses"]);
        refused(model.pool.wake_all(), ErrorKind::InvalidState, &["taken the addresses"]);
        driver.take_freed_addresses(false);
        model.wake_whole(stream)
    })
}

fn failing_each_call_of_sleep_and_wake_loses_nothing_and_a_retry_works() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let (stream, free, mut outcome) = (context.stream()?, context.free_memory()?, Ok(()));
        let model = Model::new(&stream)?;
        retry(&mut outcome, || model.sleep());
        assert_eq!(context.free_memory()?, free);
        retry(&mut outcome, || model.pool.wake_all());
        model.wake_whole(&stream)?;
        Ok(outcome?)
    };
    each(&[&VENDORS[..], &[Spec::hip(7, 14)]].concat(), |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, job)
    })
}
