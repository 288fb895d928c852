//! Automatic ordering between streams. The first use is slow, so each test fails without the wait.

use polygpu::{Aliased, Buffer, Launch, Stream};

use crate::harness::*;

tests![
    a_download_waits_for_another_streams_write,
    a_kernel_waits_for_another_streams_write,
    a_copy_waits_for_another_streams_write,
    a_fill_waits_for_another_streams_read,
    an_upload_waits_for_another_streams_read,
    a_kernel_waits_for_another_streams_write_before_it_writes,
    a_fill_is_not_overwritten_by_an_earlier_write,
    an_aliased_parameter_is_ordered_as_a_write,
    a_large_upload_is_ordered_on_both_sides,
    a_write_waits_for_every_reader,
    every_reader_waits_for_the_write,
    a_view_is_ordered_with_its_buffer,
    a_buffer_passes_round_many_streams,
    threads_with_a_stream_each_share_an_input,
    threads_share_one_stream,
];

const LEN: usize = 64;

/// Two streams, and a slow copy `from` → `to` in flight on the first.
/// Everything is made beforehand, since an allocation may wait for the device.
struct Race {
    first: Stream,
    second: Stream,
    data: Vec<u32>,
    from: Buffer<u32>,
    to: Buffer<u32>,
    spare: Buffer<u32>,
    kernels: Basic,
}

impl Race {
    fn start(fx: &Fixture) -> Outcome<Self> {
        let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
        let data = words(20, LEN);
        let (from, mut to, spare) = (first.upload(&data)?, first.zeros(LEN)?, first.zeros(LEN)?);
        first.synchronize()?;
        kernels.slow_copy(&first, &from, &mut to)?;
        Ok(Self { first, second, data, from, to, spare, kernels })
    }

    fn data_plus(&self, amount: u32) -> Vec<u32> {
        self.data.iter().map(|value| value.wrapping_add(amount)).collect()
    }

    /// Once both streams are done, `buffer` holds `expected`.
    fn check(&self, buffer: &Buffer<u32>, expected: &[u32]) -> Outcome {
        self.first.synchronize()?;
        self.second.synchronize()?;
        assert_same(&self.second.download(buffer)?, expected);
        Ok(())
    }
}

fn a_download_waits_for_another_streams_write(fx: &Fixture) -> Outcome {
    let race = Race::start(fx)?;
    assert_same(&race.second.download(&race.to)?, &race.data);
    Ok(())
}

fn a_kernel_waits_for_another_streams_write(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.kernels.add(&race.second, &race.from, &race.to, &mut race.spare)?;
    race.check(&race.spare, &race.data.iter().map(|x| x.wrapping_mul(2)).collect::<Vec<_>>())
}

fn a_copy_waits_for_another_streams_write(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.second.copy(&race.to, &mut race.spare)?;
    race.check(&race.spare, &race.data)
}

fn a_fill_waits_for_another_streams_read(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.second.fill(&mut race.from, 7)?;
    race.check(&race.to, &race.data)?;
    race.check(&race.from, &[7; LEN])
}

fn an_upload_waits_for_another_streams_read(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.second.upload_into(&[7; LEN], &mut race.from)?;
    race.check(&race.to, &race.data)?;
    race.check(&race.from, &[7; LEN])
}

fn a_kernel_waits_for_another_streams_write_before_it_writes(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.kernels.increment(&race.second, &mut race.to)?;
    race.check(&race.to, &race.data_plus(1))
}

fn a_fill_is_not_overwritten_by_an_earlier_write(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.second.fill(&mut race.to, 7)?;
    race.check(&race.to, &[7; LEN])
}

fn an_aliased_parameter_is_ordered_as_a_write(fx: &Fixture) -> Outcome {
    let increment = fx.module(BASIC)?.kernel::<(Aliased<u32>, u32)>("increment")?;
    let race = Race::start(fx)?;
    // SAFETY: the length is the buffer's.
    unsafe { race.second.launch(&increment, Launch::linear(LEN), (&race.from, LEN as u32))? };
    race.check(&race.to, &race.data)?;
    race.check(&race.from, &race.data_plus(1))
}

/// Drivers treat a large upload differently from a small one.
fn a_large_upload_is_ordered_on_both_sides(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let [old, new] = [22, 23].map(|seed| words(seed, sized(1 << 18, 20_000)));
    let (mut large, mut head) = (first.upload(&old)?, first.zeros(LEN)?);
    kernels.slow_copy(&first, &large, &mut head)?;
    second.upload_into(&new, &mut large)?;
    assert_same(&first.download(&large)?, &new);
    assert_same(&first.download(&head)?, &old[..LEN]);
    Ok(())
}

fn a_write_waits_for_every_reader(fx: &Fixture) -> Outcome {
    let third = fx.stream()?;
    let mut race = Race::start(fx)?;
    // The last reader is quick, so waiting for it alone is not enough.
    race.second.copy(&race.from, &mut race.spare)?;
    third.fill(&mut race.from, 7)?;
    race.check(&race.to, &race.data)?;
    race.check(&race.spare, &race.data)
}

fn every_reader_waits_for_the_write(fx: &Fixture) -> Outcome {
    let third = fx.stream()?;
    let mut race = Race::start(fx)?;
    race.second.copy(&race.to, &mut race.spare)?;
    assert_same(&third.download(&race.to)?, &race.data);
    race.check(&race.spare, &race.data)
}

fn a_view_is_ordered_with_its_buffer(fx: &Fixture) -> Outcome {
    let mut race = Race::start(fx)?;
    race.second.fill(&mut race.to.slice_mut(..8)?, 7)?;
    race.check(&race.to, &[&[7; 8], &race.data[8..]].concat())
}

fn a_buffer_passes_round_many_streams(fx: &Fixture) -> Outcome {
    let streams = (0..5).map(|_| fx.stream()).collect::<Outcome<Vec<_>>>()?;
    let mut race = Race::start(fx)?;
    let steps = sized(500, 12);
    for next in random(21, steps, |g| g.usize(..streams.len())) {
        race.kernels.increment(&streams[next], &mut race.to)?;
    }
    race.check(&race.to, &race.data_plus(steps as u32))
}

fn threads_with_a_stream_each_share_an_input(fx: &Fixture) -> Outcome {
    let race = Race::start(fx)?;
    on_threads(|id| {
        let stream = fx.stream()?;
        let (offsets, mut sum) = (stream.upload(&[id; LEN])?, stream.zeros(LEN)?);
        for _ in 0..sized(50, 2) {
            race.kernels.add(&stream, &race.to, &offsets, &mut sum)?;
            assert_same(&stream.download(&sum)?, &race.data_plus(id));
        }
        Ok(())
    })
}

fn threads_share_one_stream(fx: &Fixture) -> Outcome {
    let (kernels, stream, steps) = (fx.basic()?, fx.stream()?, sized(200, 3));
    on_threads(|id| {
        let own = fx.stream()?;
        let mut counts = stream.upload(&[id; LEN])?;
        for step in 0..steps {
            kernels.increment(if step % 3 == 1 { &own } else { &stream }, &mut counts)?;
        }
        assert_same(&own.download(&counts)?, &[id + steps; LEN]);
        Ok(())
    })
}
