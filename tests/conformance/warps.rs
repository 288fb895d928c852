//! Warp operations, on however many lanes the device has.

use bytemuck::Pod;
use polygpu::{ErrorKind, In, InOut, Launch};

use crate::harness::*;

tests![
    the_prelude_describes_the_device,
    warp_reduction_matches_the_cpu,
    shuffles_read_the_right_lanes,
    votes_see_every_lane,
    syncwarp_orders_shared_memory,
    a_32_bit_mask_runs_right_or_says_what_to_write,
    counting_half_a_ballot_is_refused,
];

const BLOCK_SIZE: usize = 128;

fn lanes(fx: &Fixture) -> usize {
    fx.device().warp_size() as usize
}

/// Runs a kernel of `warp.cu` that has a thread for each value and `len` results.
fn run<T: Pod, R: Pod>(fx: &Fixture, name: &str, values: &[T], len: usize) -> Outcome<Vec<R>> {
    let kernel = fx.module(WARP)?.kernel::<(In<T>, InOut<R>)>(name)?;
    let stream = fx.stream()?;
    let (input, mut out) = (stream.upload(values)?, stream.zeros::<R>(len)?);
    let launch = Launch::new(values.len() / BLOCK_SIZE, BLOCK_SIZE);
    // SAFETY: there is a value for every thread, and each caller gives its kernel's output size.
    unsafe { stream.launch(&kernel, launch, (&input, &mut out))? };
    Ok(stream.download(&out)?)
}

fn the_prelude_describes_the_device(fx: &Fixture) -> Outcome {
    let describe = fx.module(WARP)?.kernel::<(InOut<u8>, InOut<u32>)>("describe")?;
    let stream = fx.stream()?;
    let (mut backend, mut sizes) = (stream.zeros::<u8>(4)?, stream.zeros::<u32>(4)?);
    // SAFETY: the kernel writes four elements of each.
    unsafe { stream.launch(&describe, Launch::new(1, 1), (&mut backend, &mut sizes))? };
    assert_eq!(stream.download(&backend)?, fx.backend.name().as_bytes());
    assert_eq!(stream.download(&sizes)?, [fx.device().warp_size(); 4]);
    Ok(())
}

fn warp_reduction_matches_the_cpu(fx: &Fixture) -> Outcome {
    let values = random(7, BLOCK_SIZE * sized(200, 2), |g| g.u32(..1 << 24));
    let expected: Vec<u32> = values.chunks(lanes(fx)).map(|warp| warp.iter().sum()).collect();
    assert_same(&run(fx, "warp_sums", &values, expected.len())?, &expected);
    Ok(())
}

fn shuffles_read_the_right_lanes(fx: &Fixture) -> Outcome {
    let values = random(8, 2 * BLOCK_SIZE, |g| g.f64());
    let mut expected = Vec::new();
    for warp in values.chunks(lanes(fx)) {
        for lane in 0..warp.len() {
            // A lane whose source is outside the warp keeps its own value.
            let up = lane.checked_sub(3).unwrap_or(lane);
            let down = if lane + 3 < warp.len() { lane + 3 } else { lane };
            let sources = [5, up, down, warp.len() - 1 - lane, lane / 8 * 8 + 2];
            expected.extend(sources.map(|source| warp[source]));
        }
    }
    assert_same(&run(fx, "shuffles", &values, expected.len())?, &expected);
    Ok(())
}

fn votes_see_every_lane(fx: &Fixture) -> Outcome {
    let lanes = lanes(fx);
    // Warps where no lane votes, only the last, all but the last and all, then mixed ones.
    let last_differs = |rest, last| [vec![rest; lanes - 1], vec![last]].concat();
    let edges = [(0, 0), (0, 1), (1, 0), (2, 1)].map(|(rest, last)| last_differs(rest, last));
    let values = [edges.concat(), random(9, 2 * BLOCK_SIZE, |g| g.u32(..3))].concat();

    let mut expected = Vec::new();
    for warp in values.chunks(lanes) {
        let ballot = |vote: fn(u32) -> bool| {
            warp.iter().rev().fold(0, |mask, &value| mask << 1 | u64::from(vote(value)))
        };
        let (voters, odd) = (ballot(|value| value != 0), ballot(|value| value & 1 == 1));
        let count = u64::from(voters.count_ones());
        for &value in warp {
            let (all, any) = (count == lanes as u64, count > 0);
            expected.extend([
                voters,
                count,
                all.into(),
                any.into(),
                if value == 0 { 0 } else { odd },
            ]);
        }
    }
    assert_same(&run(fx, "votes", &values, expected.len())?, &expected);
    Ok(())
}

fn syncwarp_orders_shared_memory(fx: &Fixture) -> Outcome {
    let rotate = fx.module(WARP)?.kernel::<(InOut<u32>,)>("rotate_lanes")?;
    let mut values = words(10, 3 * lanes(fx));
    let stream = fx.stream()?;
    let mut buffer = stream.upload(&values)?;
    // SAFETY: a block is one warp, and there is a value for every thread.
    unsafe { stream.launch(&rotate, Launch::new(3, lanes(fx)), (&mut buffer,))? };
    values.chunks_mut(lanes(fx)).for_each(|warp| warp.rotate_left(1));
    assert_same(&stream.download(&buffer)?, &values);
    Ok(())
}

fn a_32_bit_mask_runs_right_or_says_what_to_write(fx: &Fixture) -> Outcome {
    let compiled = fx.context.compile(
        r#"extern "C" __global__ void mirror(unsigned* values) {
            values[threadIdx.x] = __shfl_xor_sync(0xffffffff, values[threadIdx.x], 31);
        }"#,
    );
    if lanes(fx) == 64 {
        assert_error(compiled, ErrorKind::Compile, &["64 lanes", "POLYGPU_FULL_MASK"]);
        return Ok(());
    }
    let mirror = compiled?.kernel::<(InOut<u32>,)>("mirror")?;
    let mut values = words(11, 32);
    let stream = fx.stream()?;
    let mut buffer = stream.upload(&values)?;
    // SAFETY: there is a value for every thread.
    unsafe { stream.launch(&mirror, Launch::new(1, 32), (&mut buffer,))? };
    values.reverse();
    assert_same(&stream.download(&buffer)?, &values);
    Ok(())
}

fn counting_half_a_ballot_is_refused(fx: &Fixture) -> Outcome {
    require(lanes(fx) == 64, "a ballot of 32 lanes fits in __popc")?;
    let compiled = fx.context.compile(
        r#"extern "C" __global__ void count(int* n) {
            *n = __popc(__ballot_sync(POLYGPU_FULL_MASK, *n));
        }"#,
    );
    assert_error(compiled, ErrorKind::Compile, &["polygpu_mask_count"]);
    Ok(())
}
