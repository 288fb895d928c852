//! Device maths, bit operations and the 16-bit floats.

use polygpu::{In, InOut, Launch, bf16, f16};

use crate::harness::*;

tests![
    maths_matches_the_cpu,
    bit_operations_match_the_cpu,
    half_rounds_to_nearest_even,
    bfloat16_rounds_to_nearest_even,
    half_types_are_elements_of_buffers_and_kernels,
];

fn maths_matches_the_cpu(fx: &Fixture) -> Outcome {
    let maths = fx.module(NUMBERS)?.kernel::<(In<f64>, InOut<f32>, InOut<f64>, u32)>("maths")?;
    let n = sized(2000, 40);
    let values = random(12, n, |g| f64::from(0.01 + 10.0 * g.f32()));
    let functions = |&x: &f64| {
        [x.sqrt(), x.sqrt().recip(), x.exp(), x.ln(), x.sin(), x.tanh(), x.powf(1.5), x * x + 1.0]
    };
    let expected: Vec<f64> = values.iter().flat_map(functions).collect();

    let stream = fx.stream()?;
    let input = stream.upload(&values)?;
    let (mut single, mut twice) = (stream.zeros::<f32>(8 * n)?, stream.zeros::<f64>(8 * n)?);
    // SAFETY: each of the `n` values has eight results of each type.
    unsafe {
        stream.launch(&maths, Launch::linear(n), (&input, &mut single, &mut twice, n as u32))?
    };
    assert_close(&stream.download(&single)?, &expected, 1e-6);
    assert_close(&stream.download(&twice)?, &expected, 1e-14);
    Ok(())
}

fn bit_operations_match_the_cpu(fx: &Fixture) -> Outcome {
    let bits = fx.module(NUMBERS)?.kernel::<(In<u32>, InOut<u32>, u32)>("bits")?;
    let values =
        [vec![0, 1, 1 << 31, u32::MAX], random(13, 60, |g| g.u32(..) >> g.u32(..32))].concat();
    let functions = |&x: &u32| {
        let first = if x == 0 { 0 } else { x.trailing_zeros() + 1 };
        let high = ((u64::from(x) * 0x9e37_79b9) >> 32) as u32;
        [x.count_ones(), x.leading_zeros(), first, x.reverse_bits(), high]
    };
    let expected: Vec<u32> = values.iter().flat_map(functions).collect();

    let (stream, n) = (fx.stream()?, values.len());
    let (input, mut out) = (stream.upload(&values)?, stream.zeros::<u32>(5 * n)?);
    // SAFETY: each of the `n` values has five results.
    unsafe { stream.launch(&bits, Launch::linear(n), (&input, &mut out, n as u32))? };
    assert_same(&stream.download(&out)?, &expected);
    Ok(())
}

fn half_rounds_to_nearest_even(fx: &Fixture) -> Outcome {
    check_format(fx, "halves", |x| f16::from_f32(x).to_bits(), |x| f16::from_bits(x).to_f32())
}

fn bfloat16_rounds_to_nearest_even(fx: &Fixture) -> Outcome {
    check_format(fx, "bfloats", |x| bf16::from_f32(x).to_bits(), |x| bf16::from_bits(x).to_f32())
}

fn check_format(
    fx: &Fixture,
    name: &str,
    narrow: fn(f32) -> u16,
    widen: fn(u16) -> f32,
) -> Outcome {
    let kernel = fx.module(NUMBERS)?.kernel::<(In<f32>, InOut<u16>, InOut<f32>, u32)>(name)?;
    let edges = [
        0.0,
        -0.0,
        65519.0,
        65520.0,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
        2f32.powi(-25),
        6e-8,
        6.1e-5,
    ];
    // From the whole range: values of the format, the ties between them, and their neighbours.
    let near_ties = random(14, sized(20_000, 100), |g| {
        let bits = g.u16(..u16::MAX);
        let (low, high) = (widen(bits), widen(bits + 1));
        let tie = low + (high - low) / 2.0;
        [low, tie, tie.next_up(), tie.next_down()][g.usize(..4)]
    });
    let pairs = [&edges[..], &near_ties, &random(15, 100, |g| 8.0 * g.f32() - 4.0)].concat();
    let round = |x| widen(narrow(x));
    let results = |pair: &[f32]| {
        let (a, b) = (round(pair[0]), round(pair[1]));
        [a, b, a + b, a - b, a * b, a * a, -a].map(round)
    };
    let expected: Vec<f32> = pairs.chunks(2).flat_map(results).collect();

    let (stream, n) = (fx.stream()?, pairs.len() / 2);
    let input = stream.upload(&pairs)?;
    let (mut out, mut wide) = (stream.zeros::<u16>(7 * n)?, stream.zeros::<f32>(7 * n)?);
    // SAFETY: each of the `n` pairs has seven results of each type.
    unsafe { stream.launch(&kernel, Launch::linear(n), (&input, &mut out, &mut wide, n as u32))? };

    // Bit for bit, but any NaN will do for another.
    let exact = |values: &[f32]| -> Vec<_> {
        values.iter().map(|x| (!x.is_nan()).then(|| x.to_bits())).collect()
    };
    let narrowed: Vec<f32> = stream.download(&out)?.into_iter().map(widen).collect();
    assert_same(&exact(&narrowed), &exact(&expected));
    assert_same(&exact(&stream.download(&wide)?), &exact(&expected));
    Ok(())
}

fn half_types_are_elements_of_buffers_and_kernels(fx: &Fixture) -> Outcome {
    check_element(fx, "halves", f16::from_f32)?;
    check_element(fx, "bfloats", bf16::from_f32)
}

fn check_element<T: polygpu::Pod + PartialEq + std::fmt::Debug>(
    fx: &Fixture,
    name: &str,
    narrow: fn(f32) -> T,
) -> Outcome {
    let kernel = fx.module(NUMBERS)?.kernel::<(In<f32>, InOut<T>, InOut<f32>, u32)>(name)?;
    let stream = fx.stream()?;
    let (pair, mut wide) = (stream.upload(&[1.5, 2.0])?, stream.zeros(7)?);
    let mut out = stream.upload(&[narrow(9.0); 9])?;
    stream.fill(&mut out.slice_mut(8..)?, narrow(0.25))?;
    // SAFETY: the one pair has seven results of each type.
    unsafe { stream.launch(&kernel, Launch::linear(1), (&pair, &mut out, &mut wide, 1))? };
    assert_same(
        &stream.download(&out)?,
        &[1.5, 2.0, 3.5, -0.5, 3.0, 2.25, -1.5, 9.0, 0.25].map(narrow),
    );
    Ok(())
}
