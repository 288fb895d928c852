//! Threads that work together: shared memory, barriers and atomics.

use polygpu::{Backend, In, InOut, Launch};

use crate::harness::*;

tests![
    tiled_matrix_product_matches_the_cpu,
    histogram_counts_every_byte,
    static_and_dynamic_shared_memory_do_not_overlap,
    all_the_shared_memory_of_a_block_is_usable,
    atomics_lose_no_update,
    barriers_count_votes,
    threads_that_returned_are_left_out,
    a_warp_can_spin_on_another,
];

fn tiled_matrix_product_matches_the_cpu(fx: &Fixture) -> Outcome {
    type Arguments = (In<f32>, In<f32>, InOut<f32>, u32, u32, u32);
    let matmul = fx.module(BLOCK)?.kernel::<Arguments>("matmul")?;
    // No multiple of the tile, so that the edges count.
    let (m, k, n) = sized((131, 77, 150), (18, 20, 17));
    let [a, b] = [(1, m * k), (2, k * n)].map(|(seed, len)| random(seed, len, |g| g.f32() - 0.5));
    let dot = |i: usize| (0..k).map(|j| f64::from(a[i / n * k + j] * b[j * n + i % n])).sum();
    let expected: Vec<f64> = (0..m * n).map(dot).collect();

    let stream = fx.stream()?;
    let (a, b, mut c) = (stream.upload(&a)?, stream.upload(&b)?, stream.zeros::<f32>(m * n)?);
    let launch = Launch::new([n.div_ceil(16), m.div_ceil(16)], [16, 16]);
    // SAFETY: the matrices have the sizes that are passed, and a block is a tile.
    unsafe { stream.launch(&matmul, launch, (&a, &b, &mut c, m as u32, k as u32, n as u32))? };
    assert_close(&stream.download(&c)?, &expected, 1e-5);
    Ok(())
}

fn histogram_counts_every_byte(fx: &Fixture) -> Outcome {
    let histogram = fx.module(BLOCK)?.kernel::<(In<u8>, u32, InOut<u32>)>("histogram")?;
    // Skewed, so that threads contend for the low bins.
    let bytes = random(3, sized(1_000_003, 1_003), |g| g.u8(..) & g.u8(..));
    let mut expected = [0; 256];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);

    let stream = fx.stream()?;
    let (input, mut bins) = (stream.upload(&bytes)?, stream.zeros::<u32>(256)?);
    let launch = Launch::new(sized(64, 3), 128);
    // SAFETY: the length is the input's, and there is a bin for every byte.
    unsafe { stream.launch(&histogram, launch, (&input, bytes.len() as u32, &mut bins))? };
    assert_same(&stream.download(&bins)?, &expected);
    Ok(())
}

fn check_reverse(fx: &Fixture, blocks: usize, len: usize) -> Outcome {
    let reverse = fx.module(BLOCK)?.kernel::<(InOut<u32>, u32)>("reverse")?;
    let values = words(4, blocks * len);
    let expected: Vec<u32> = values
        .chunks(len)
        .flat_map(|block| block.iter().rev().map(|value| value.wrapping_add(block[0])))
        .collect();

    let stream = fx.stream()?;
    let mut buffer = stream.upload(&values)?;
    let launch = Launch::new(blocks, 128).shared_bytes(4 * len);
    // SAFETY: each block has `len` words of the buffer and of shared memory.
    unsafe { stream.launch(&reverse, launch, (&mut buffer, len as u32))? };
    assert_same(&stream.download(&buffer)?, &expected);
    Ok(())
}

fn static_and_dynamic_shared_memory_do_not_overlap(fx: &Fixture) -> Outcome {
    check_reverse(fx, sized(37, 3), 301)
}

/// On NVIDIA this is more than a kernel gets without opting in.
fn all_the_shared_memory_of_a_block_is_usable(fx: &Fixture) -> Outcome {
    let reverse = fx.module(BLOCK)?.kernel::<(InOut<u32>, u32)>("reverse")?;
    let bytes = fx.device().limits().max_shared_bytes_per_block - reverse.static_shared_bytes();
    check_reverse(fx, sized(2, 1), bytes / 4)
}

fn atomics_lose_no_update(fx: &Fixture) -> Outcome {
    type Arguments = (In<i32>, InOut<i32>, InOut<u64>, InOut<f32>);
    let atomics = fx.module(BLOCK)?.kernel::<Arguments>("atomics")?;
    let blocks = sized(16, 2);
    let values = random(5, blocks * 64, |g| g.i32(..));

    let stream = fx.stream()?;
    let input = stream.upload(&values)?;
    let mut words = stream.upload(&[i32::MAX, i32::MIN, 0, 0, 0])?;
    let (mut wide, mut real) = (stream.zeros::<u64>(1)?, stream.zeros::<f32>(1)?);
    let arguments = (&input, &mut words, &mut wide, &mut real);
    // SAFETY: there is a value for every thread, and room for every total.
    unsafe { stream.launch(&atomics, Launch::new(blocks, 64), arguments)? };

    let all = || values.iter().copied();
    let expected = [
        all().fold(i32::MAX, i32::min),
        all().fold(i32::MIN, i32::max),
        all().fold(0, |total, value| total ^ value),
        all().fold(0, |total, value| total - (value & 0xff)),
        3 * values.len() as i32,
    ];
    assert_eq!(stream.download(&words)?, expected);
    assert_eq!(stream.download(&wide)?, [all().map(|value| u64::from(value as u32)).sum::<u64>()]);
    assert_eq!(stream.download(&real)?, [all().map(|value| (value & 7) as f32).sum::<f32>()]);
    Ok(())
}

fn barriers_count_votes(fx: &Fixture) -> Outcome {
    let block_votes = fx.module(BLOCK)?.kernel::<(In<u32>, InOut<i32>)>("block_votes")?;
    let mixed = random(6, 128, |g| g.u32(..2));
    let count = mixed.iter().sum::<u32>() as i32;

    let stream = fx.stream()?;
    let votes = stream.upload(&[vec![0; 128], vec![1; 128], mixed].concat())?;
    let mut out = stream.zeros::<i32>(9)?;
    // SAFETY: there is a vote for every thread, and three results for every block.
    unsafe { stream.launch(&block_votes, Launch::new(3, 128), (&votes, &mut out))? };
    assert_eq!(stream.download(&out)?, [0, 0, 0, 128, 1, 1, count, 0, 1]);
    Ok(())
}

fn threads_that_returned_are_left_out(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "what a GPU counts for such threads is not documented")?;
    let source = "__global__ void count(unsigned* out, unsigned first) {
        unsigned rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        if (rank < first || rank % 7 == 3) return;
        __syncthreads();
        unsigned left = __syncthreads_count(1);
        out[blockIdx.x * 165 + rank] = left * 1000 + threadIdx.z * 100 + threadIdx.y * 20 + threadIdx.x;
    }";
    let (count, stream) =
        (fx.context.compile(source)?.kernel::<(InOut<u32>, u32)>("count")?, fx.stream()?);
    // The first thread that waits is at the start, in the middle and at the end of a warp.
    for first in [0, 31, 70, 128, 163] {
        let stays = |rank: &u32| *rank >= first && rank % 7 != 3;
        let left = (0..165).filter(stays).count() as u32;
        let value = |rank: u32| left * 1000 + rank / 55 * 100 + rank / 11 % 5 * 20 + rank % 11;
        let block: Vec<_> =
            (0..165).map(|rank| if stays(&rank) { value(rank) } else { 0 }).collect();
        let mut out = stream.zeros(5 * 165)?;
        // SAFETY: there is an element for each thread.
        unsafe { stream.launch(&count, Launch::new(5, [11, 5, 3]), (&mut out, first))? };
        assert_same(&stream.download(&out)?, &block.repeat(5));
    }
    Ok(())
}

fn a_warp_can_spin_on_another(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "it tests how the host backend takes turns")?;
    // Each warp waits for the one after it.
    let source = "__global__ void relay(volatile unsigned* baton) {
        unsigned after = (blockDim.x - 1 - threadIdx.x) / warpSize;
        while (__any_sync(POLYGPU_FULL_MASK, *baton != after)) {}
        if (polygpu_lane_id() == 0) *baton = after + 1;
    }";
    let (relay, stream) =
        (fx.context.compile(source)?.kernel::<(InOut<u32>,)>("relay")?, fx.stream()?);
    let mut baton = stream.zeros(1)?;
    // SAFETY: the kernel uses one word.
    unsafe { stream.launch(&relay, Launch::new(1, 256), (&mut baton,))? };
    assert_eq!(stream.download(&baton)?, [256 / fx.device().warp_size()]);
    Ok(())
}
