//! Arguments, shapes and limits of a launch.

use bytemuck::{Pod, Zeroable};
use polygpu::{Aliased, ErrorKind, In, InOut, Launch};

use crate::harness::*;

tests![
    saxpy_matches_the_cpu,
    scalars_of_every_size_arrive,
    a_struct_is_passed_by_value,
    views_are_passed_at_their_offset,
    one_buffer_can_be_input_and_output,
    an_empty_buffer_can_be_an_argument,
    every_thread_of_three_dimensions_runs_once,
    an_empty_grid_does_nothing,
    the_largest_block_runs,
    launches_past_the_devices_limits_are_refused,
    launch_bounds_are_enforced,
    static_shared_memory_counts_against_the_limit,
];

type Saxpy = (f32, In<f32>, InOut<f32>, u32);

fn saxpy_matches_the_cpu(fx: &Fixture) -> Outcome {
    let (saxpy, stream) = (fx.module(BASIC)?.kernel::<Saxpy>("saxpy")?, fx.stream()?);
    for n in [1, 255, 257, sized(1_000_003, 1025)] {
        let [x, y] = [40, 41].map(|seed| random(seed, n, |g| g.f32()));
        let expected: Vec<f64> = x.iter().zip(&y).map(|(x, y)| f64::from(3.0 * x + y)).collect();
        let (x, mut y) = (stream.upload(&x)?, stream.upload(&y)?);
        // SAFETY: the kernel touches only the first `n` elements.
        unsafe { stream.launch(&saxpy, Launch::linear(n), (3.0, &x, &mut y, n as u32))? };
        assert_close(&stream.download(&y)?, &expected, 1e-6);
    }
    Ok(())
}

fn scalars_of_every_size_arrive(fx: &Fixture) -> Outcome {
    let scalars =
        fx.module(BASIC)?.kernel::<(u8, f64, i16, u64, f32, i8, InOut<f64>)>("scalars")?;
    let stream = fx.stream()?;
    let mut out = stream.zeros::<f64>(6)?;
    let arguments = (200, 0.1, -300, 5_000_000_000, 1.5, -7, &mut out);
    // SAFETY: the kernel writes six elements.
    unsafe { stream.launch(&scalars, Launch::new(1, 1), arguments)? };
    assert_eq!(stream.download(&out)?, [200.0, 0.1, -300.0, 5e9, 1.5, -7.0]);
    Ok(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Polynomial {
    constant: i64,
    factors: [i32; 3],
    count: u16,
    sign: i8,
    shift: u8,
}

fn a_struct_is_passed_by_value(fx: &Fixture) -> Outcome {
    let evaluate = fx.module(BASIC)?.kernel::<(u8, Polynomial, In<i32>, InOut<i64>)>("evaluate")?;
    let p =
        Polynomial { constant: 1 << 40, factors: [3, -70_000, 11], count: 300, sign: -1, shift: 2 };
    let x = random(42, 300, |g| g.i32(-1000..1000));
    let value = |&x: &i32| {
        let sum = p.factors.iter().fold(0, |sum, &factor| (sum + i64::from(factor)) * i64::from(x));
        (-(sum + p.constant) >> p.shift) + 9
    };
    let expected: Vec<i64> = x.iter().map(value).collect();

    let stream = fx.stream()?;
    let (x, mut y) = (stream.upload(&x)?, stream.zeros::<i64>(300)?);
    // SAFETY: the kernel touches only the first `count` elements.
    unsafe { stream.launch(&evaluate, Launch::linear(300), (9, p, &x, &mut y))? };
    assert_same(&stream.download(&y)?, &expected);
    Ok(())
}

fn views_are_passed_at_their_offset(fx: &Fixture) -> Outcome {
    let (saxpy, stream) = (fx.module(BASIC)?.kernel::<Saxpy>("saxpy")?, fx.stream()?);
    let (x, mut y) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.zeros::<f32>(4)?);
    let (from, mut to) = (x.slice(2..)?, y.slice_mut(1..3)?);
    // SAFETY: both views have two elements.
    unsafe { stream.launch(&saxpy, Launch::linear(2), (2.0, &from, &mut to, 2))? };
    assert_eq!(stream.download(&y)?, [0.0, 6.0, 8.0, 0.0]);
    Ok(())
}

fn one_buffer_can_be_input_and_output(fx: &Fixture) -> Outcome {
    let add = fx.module(BASIC)?.kernel::<(In<u32>, In<u32>, Aliased<u32>, u32)>("add")?;
    let stream = fx.stream()?;
    let y = stream.upload(&[1u32, 2, 3])?;
    // SAFETY: each thread reads and writes only its own element.
    unsafe { stream.launch(&add, Launch::linear(y.len()), (&y, &y, &y, y.len() as u32))? };
    assert_eq!(stream.download(&y)?, [2, 4, 6]);
    Ok(())
}

fn an_empty_buffer_can_be_an_argument(fx: &Fixture) -> Outcome {
    let (saxpy, stream) = (fx.module(BASIC)?.kernel::<Saxpy>("saxpy")?, fx.stream()?);
    let (x, mut y) = (stream.upload::<f32>(&[])?, stream.upload(&[4.0f32])?);
    // SAFETY: with `n` zero the kernel touches nothing.
    unsafe { stream.launch(&saxpy, Launch::new(1, 32), (2.0, &x, &mut y, 0))? };
    assert_eq!(stream.download(&y)?, [4.0]);
    Ok(())
}

fn every_thread_of_three_dimensions_runs_once(fx: &Fixture) -> Outcome {
    let coordinates = fx.module(BASIC)?.kernel::<(InOut<u32>,)>("coordinates")?;
    let (grid, block) = ([3u32, 2, 4], [5u32, 3, 2]);
    let points = |[x, y, z]: [u32; 3]| {
        (0..x * y * z).map(move |i| (i / (x * y)) << 8 | (i / x % y) << 4 | (i % x))
    };
    let expected: Vec<u32> = points(grid)
        .flat_map(|outer| points(block).map(move |inner| outer << 12 | inner))
        .collect();

    let stream = fx.stream()?;
    let mut out = stream.upload(&vec![u32::MAX; expected.len()])?;
    // SAFETY: there is an element for every thread.
    unsafe { stream.launch(&coordinates, Launch::new(grid, block), (&mut out,))? };
    assert_same(&stream.download(&out)?, &expected);
    Ok(())
}

/// Launches a kernel whose threads, at most 64 in a block, count themselves.
fn count_threads(fx: &Fixture, launch: Launch) -> Outcome<(polygpu::Result<()>, u32)> {
    let (bounded, stream) = (fx.module(BASIC)?.kernel::<(InOut<u32>,)>("bounded")?, fx.stream()?);
    let mut count = stream.zeros::<u32>(1)?;
    // SAFETY: every thread adds to the one element.
    let result = unsafe { stream.launch(&bounded, launch, (&mut count,)) };
    Ok((result, stream.download(&count)?[0]))
}

fn an_empty_grid_does_nothing(fx: &Fixture) -> Outcome {
    for launch in [Launch::linear(0), Launch::new(0, 32), Launch::new([4, 0, 2], 32)] {
        let (result, threads) = count_threads(fx, launch)?;
        result?;
        assert_eq!(threads, 0, "{launch:?}");
    }
    Ok(())
}

fn the_largest_block_runs(fx: &Fixture) -> Outcome {
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let (stream, threads) = (fx.stream()?, increment.max_threads_per_block());
    assert!((256..=fx.device().limits().max_threads_per_block).contains(&threads));
    let mut values = stream.zeros::<u32>(threads as usize)?;
    // SAFETY: there is an element for every thread.
    unsafe { stream.launch(&increment, Launch::new(1, threads), (&mut values, threads))? };
    assert_same(&stream.download(&values)?, &vec![1; threads as usize]);
    Ok(())
}

fn launches_past_the_devices_limits_are_refused(fx: &Fixture) -> Outcome {
    let (nothing, stream) = (fx.module(BASIC)?.kernel::<()>("nothing")?, fx.stream()?);
    let limits = fx.device().limits();
    let past = |limit: [u32; 3], axis: usize| {
        let mut size = [1usize; 3];
        size[axis] += limit[axis] as usize;
        size
    };
    let mut launches = vec![
        Launch::new(1, 0),
        Launch::new(-1, 32),
        Launch::new(1, -32),
        Launch::new((1usize << 32) + 1, 1),
        Launch::new(1, [limits.max_threads_per_block / 2, 3]),
        Launch::new(1, [1 << 16, 1 << 16]),
        Launch::new(1, 1).shared_bytes(limits.max_shared_bytes_per_block + 1),
        Launch::new(1, 1).shared_bytes(usize::MAX),
        Launch::linear(usize::MAX),
    ];
    launches.extend((0..3).map(|axis| Launch::new(past(limits.max_grid, axis), 1)));
    launches.extend((0..3).map(|axis| Launch::new(1, past(limits.max_block, axis))));
    if u64::from(limits.max_grid[0]) * 256 > limits.max_threads_per_axis {
        launches.push(Launch::new(limits.max_grid[0], 256));
    }
    for launch in launches {
        // SAFETY: the kernel does nothing.
        let result = unsafe { stream.launch(&nothing, launch, ()) };
        assert_eq!(
            result.map_err(|error| error.kind()),
            Err(ErrorKind::InvalidLaunch),
            "{launch:?}"
        );
    }
    fx.check_usable()
}

fn launch_bounds_are_enforced(fx: &Fixture) -> Outcome {
    let (result, threads) = count_threads(fx, Launch::new(2, 64))?;
    result?;
    assert_eq!(threads, 128);
    let (result, threads) = count_threads(fx, Launch::new(2, 65))?;
    assert_error(result, ErrorKind::InvalidLaunch, &["64", "65"]);
    assert_eq!(threads, 0);
    // A linear launch leaves the size of a block to the library.
    let (result, threads) = count_threads(fx, Launch::linear(1024))?;
    result?;
    assert_eq!(threads, 1024);
    Ok(())
}

fn static_shared_memory_counts_against_the_limit(fx: &Fixture) -> Outcome {
    let histogram = fx.module(BLOCK)?.kernel::<(In<u8>, u32, InOut<u32>)>("histogram")?;
    assert!(histogram.static_shared_bytes() >= 1024, "{}", histogram.static_shared_bytes());
    let stream = fx.stream()?;
    let (bytes, mut bins) = (stream.zeros::<u8>(1)?, stream.zeros::<u32>(256)?);
    let dynamic = fx.device().limits().max_shared_bytes_per_block - 1023;
    let launch = Launch::new(1, 32).shared_bytes(dynamic);
    // SAFETY: the length is the input's, and there is a bin for every byte.
    let result = unsafe { stream.launch(&histogram, launch, (&bytes, 1, &mut bins)) };
    assert_error(result, ErrorKind::InvalidLaunch, &["shared"]);
    Ok(())
}
