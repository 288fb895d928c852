//! Replays of a graph over many buffers, which are not entered one by one each time.

use polygpu::graph::{Executable, LaunchToken};
use polygpu::{Buffer, InOut, Launch, Stream};

use crate::harness::*;

tests![
    other_work_is_ordered_with_the_latest_of_many_replays,
    memory_outlives_the_latest_of_many_replays,
    an_update_moves_the_order_to_the_new_buffer,
];

const BUFFERS: usize = 40;
type Increment = (InOut<u32>, u32);

/// A graph that is slow, and then adds 1 to each of its counters. The token is of the last launch.
struct Counters {
    executable: Executable,
    buffers: Vec<Buffer<u32>>,
    last: LaunchToken<Increment>,
}

impl Counters {
    fn new(fx: &Fixture, stream: &Stream) -> Outcome<Self> {
        let (kernels, increment) =
            (fx.basic()?.hurried(10), fx.module(BASIC)?.kernel::<Increment>("increment")?);
        let mut buffers = (0..BUFFERS).map(|_| stream.zeros(1)).collect::<Result<Vec<_>, _>>()?;
        let (graph, last) = fx.context.capture(|capture| {
            kernels.delay(capture)?;
            let (last, rest) = buffers.split_last_mut().expect("there are some");
            rest.iter_mut().try_for_each(|buffer| kernels.increment(capture, buffer))?;
            // SAFETY: the buffer has one element.
            unsafe { capture.launch_with_token(&increment, Launch::new(1, 1), (last, 1)) }
        })?;
        Ok(Self { executable: graph.instantiate()?, buffers, last })
    }

    fn replay(&self, stream: &Stream, times: u32) -> polygpu::Result<()> {
        // SAFETY: every kernel stays within its buffers.
        (0..times).try_for_each(|_| unsafe { stream.replay(&self.executable) })
    }
}

fn other_work_is_ordered_with_the_latest_of_many_replays(fx: &Fixture) -> Outcome {
    let (kernels, streams) = (fx.basic()?.hurried(3), [fx.stream()?, fx.stream()?, fx.stream()?]);
    let (mut counters, hundred) = (Counters::new(fx, &streams[0])?, streams[0].upload(&[100])?);
    let (mut expected, mut rng) = ([0; BUFFERS], fastrand::Rng::with_seed(23));
    for _ in 0..sized(40, 10) {
        let (times, index) = (rng.u32(1..4), rng.usize(..BUFFERS));
        counters.replay(&streams[usize::from(rng.u8(..8) == 0)], times)?;
        expected.iter_mut().for_each(|count| *count += times);
        if rng.bool() {
            kernels.slow_copy(&streams[2], &hundred, &mut counters.buffers[index])?;
            expected[index] = 100;
        } else {
            assert_eq!(streams[2].download(&counters.buffers[index])?, [expected[index]]);
        }
    }
    for (buffer, expected) in counters.buffers.iter().zip(expected) {
        assert_eq!(streams[2].download(buffer)?, [expected]);
    }
    Ok(())
}

fn memory_outlives_the_latest_of_many_replays(fx: &Fixture) -> Outcome {
    let (stream, other) = (fx.stream()?, fx.stream()?);
    let counters = Counters::new(fx, &stream)?;
    counters.replay(&stream, 1).and_then(|()| stream.synchronize())?;
    counters.replay(&stream, 3)?;
    drop(counters);
    let successors = (0..BUFFERS).map(|_| other.zeros::<u32>(1)).collect::<Result<Vec<_>, _>>()?;
    stream.synchronize()?;
    for buffer in &successors {
        assert_eq!(other.download(buffer)?, [0]);
    }
    Ok(())
}

fn an_update_moves_the_order_to_the_new_buffer(fx: &Fixture) -> Outcome {
    let (kernels, stream, other) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (mut counters, mut new) = (Counters::new(fx, &stream)?, other.zeros(1)?);
    counters.replay(&stream, 3)?;
    kernels.slow_copy(&other, &other.upload(&[100])?, &mut new)?;
    // SAFETY: the buffer has one element.
    unsafe { counters.executable.update(&counters.last, Launch::new(1, 1), (&mut new, 1))? };
    counters.replay(&stream, 3)?;
    assert_eq!(other.download(&new)?, [103]);
    assert_eq!(other.download(&counters.buffers[BUFFERS - 1])?, [3]);
    Ok(())
}
