//! Warp operations: on 32 lanes by default, and on the whole wave in the portable dialect.

use bytemuck::Pod;
use polygpu::{Backend, CompileOptions, Dialect, ErrorKind, In, InOut, Launch, Module};

use crate::harness::*;

tests![
    the_prelude_describes_the_device,
    warp_reduction_matches_the_cpu,
    shuffles_read_the_right_lanes,
    votes_see_every_lane,
    syncwarp_orders_shared_memory,
    source_that_assumes_32_lanes_is_right_by_default,
    operations_that_meet_across_branches_are_right_or_refused,
    portable_source_that_would_lose_half_a_wave_is_refused,
];

const BLOCK_SIZE: usize = 128;

fn portable() -> CompileOptions {
    CompileOptions::new().dialect(Dialect::Portable)
}

/// `warp.cu`, with the size of its warps, once for each size that the device has.
fn each_width(fx: &Fixture, test: impl Fn(&Module, usize) -> Outcome) -> Outcome {
    test(&fx.module(WARP)?, fx.device().warp_size() as usize)?;
    match fx.device().wave_size() {
        64 => test(&fx.context.compile_with(WARP, &portable())?, 64),
        _ => Ok(()),
    }
}

/// Runs a kernel of `warp.cu` that has a thread for each value and `len` results.
fn run<T: Pod, R: Pod>(module: &Module, name: &str, values: &[T], len: usize) -> Outcome<Vec<R>> {
    let kernel = module.kernel::<(In<T>, InOut<R>)>(name)?;
    let stream = module.context().stream()?;
    let (input, mut out) = (stream.upload(values)?, stream.zeros::<R>(len)?);
    let launch = Launch::new(values.len() / BLOCK_SIZE, BLOCK_SIZE);
    // SAFETY: there is a value for every thread, and each caller gives its kernel's output size.
    unsafe { stream.launch(&kernel, launch, (&input, &mut out))? };
    Ok(stream.download(&out)?)
}

fn the_prelude_describes_the_device(fx: &Fixture) -> Outcome {
    each_width(fx, |module, lanes| {
        let describe = module.kernel::<(InOut<u8>, InOut<u32>)>("describe")?;
        let stream = fx.stream()?;
        let (mut backend, mut sizes) = (stream.zeros::<u8>(4)?, stream.zeros::<u32>(4)?);
        // SAFETY: the kernel writes four elements of each.
        unsafe { stream.launch(&describe, Launch::new(1, 1), (&mut backend, &mut sizes))? };
        assert_eq!(stream.download(&backend)?, fx.backend.name().as_bytes());
        assert_eq!(stream.download(&sizes)?, [lanes as u32; 4]);
        assert_eq!(describe.warp_size(), lanes as u32);
        Ok(())
    })
}

fn warp_reduction_matches_the_cpu(fx: &Fixture) -> Outcome {
    each_width(fx, |module, lanes| {
        let values = random(7, BLOCK_SIZE * sized(200, 2), |g| g.u32(..1 << 24));
        let expected: Vec<u32> = values.chunks(lanes).map(|warp| warp.iter().sum()).collect();
        assert_same(&run(module, "warp_sums", &values, expected.len())?, &expected);
        Ok(())
    })
}

fn shuffles_read_the_right_lanes(fx: &Fixture) -> Outcome {
    each_width(fx, |module, lanes| {
        let values = random(8, 2 * BLOCK_SIZE, |g| g.f64());
        let mut expected = Vec::new();
        for warp in values.chunks(lanes) {
            for lane in 0..warp.len() {
                // A lane whose source is outside the warp keeps its own value.
                let up = lane.checked_sub(3).unwrap_or(lane);
                let down = if lane + 3 < warp.len() { lane + 3 } else { lane };
                let sources = [5, up, down, warp.len() - 1 - lane, lane / 8 * 8 + 2];
                expected.extend(sources.map(|source| warp[source]));
            }
        }
        assert_same(&run(module, "shuffles", &values, expected.len())?, &expected);
        Ok(())
    })
}

fn votes_see_every_lane(fx: &Fixture) -> Outcome {
    each_width(fx, |module, lanes| {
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
        assert_same(&run(module, "votes", &values, expected.len())?, &expected);
        Ok(())
    })
}

fn syncwarp_orders_shared_memory(fx: &Fixture) -> Outcome {
    each_width(fx, |module, lanes| {
        let rotate = module.kernel::<(InOut<u32>,)>("rotate_lanes")?;
        let mut values = words(10, 3 * lanes);
        let stream = fx.stream()?;
        let mut buffer = stream.upload(&values)?;
        // SAFETY: a block is one warp, and there is a value for every thread.
        unsafe { stream.launch(&rotate, Launch::new(3, lanes), (&mut buffer,))? };
        values.chunks_mut(lanes).for_each(|warp| warp.rotate_left(1));
        assert_same(&stream.download(&buffer)?, &values);
        Ok(())
    })
}

/// What one block of the kernel `k` leaves in two zeroed integers.
fn results(fx: &Fixture, source: &str, threads: u32) -> Outcome<Vec<i32>> {
    let (kernel, stream) =
        (fx.context.compile(source)?.kernel::<(InOut<i32>,)>("k")?, fx.stream()?);
    let mut out = stream.zeros(2)?;
    // SAFETY: each of these kernels uses two elements.
    unsafe { stream.launch(&kernel, Launch::new(1, threads), (&mut out,))? };
    Ok(stream.download(&out)?)
}

fn source_that_assumes_32_lanes_is_right_by_default(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void k(int* out) {
        int sum = 1;
        for (int step = 16; step; step /= 2) sum += __shfl_down_sync(__activemask(), sum, step);
        if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
        unsigned odd = __ballot_sync(0xffffffff, threadIdx.x % 2), lane = threadIdx.x % 32;
        atomicAdd(out + 1, __popc(odd & 1u << lane));
    }"#;
    assert_eq!(results(fx, source, 128)?, [128, 64]);
    Ok(())
}

fn operations_that_meet_across_branches_are_right_or_refused(fx: &Fixture) -> Outcome {
    let cases = [
        (include_str!("../dialect/branches/shuffle.cu"), [101, 200]),
        (include_str!("../dialect/branches/syncwarp.cu"), [7, 9]),
    ];
    for (source, expected) in cases {
        if fx.backend == Backend::Rocm {
            assert_error(
                fx.context.compile(source),
                ErrorKind::Compile,
                &["kernel.cu:6", "line 9"],
            );
        } else if fx.is_checked() {
            let failure = results(fx, source, 32).expect_err("checked mode reports it");
            assert!(format!("{failure:?}").contains("another branch"), "{failure:?}");
        } else {
            assert_eq!(results(fx, source, 32)?, expected);
        }
    }
    Ok(())
}

fn portable_source_that_would_lose_half_a_wave_is_refused(fx: &Fixture) -> Outcome {
    let cases = [
        ("__shfl_xor_sync(0xffffffff, *n, 31)", "write POLYGPU_FULL_MASK"),
        ("__popc(__ballot_sync(POLYGPU_FULL_MASK, *n))", "polygpu_mask_count"),
    ];
    for (value, advice) in cases {
        let source = format!("__global__ void k(int* n) {{ *n = {value}; }}");
        let compiled = fx.context.compile_with(&source, &portable());
        if fx.device().wave_size() == 64 {
            assert_error(compiled, ErrorKind::Compile, &["64 lanes", advice]);
        } else {
            assert_eq!(compiled?.kernel_names().len(), 1);
        }
    }
    Ok(())
}
