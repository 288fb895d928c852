//! The kernels that `polygpu-blas` has of its own.

use fastrand::Rng;
use polygpu::{Backend, Capabilities, bf16};
use polygpu_blas::{Blas, Gemm, Kernels};

use super::reference::{CHECKS, Storage};
use super::{A, TWO};
use crate::harness::*;

tests![
    products_of_a_few_rows_agree_with_f64,
    tiled_products_agree_with_f64,
    the_same_inputs_give_the_same_bits_wherever_they_are,
    a_chain_of_dependent_launches_keeps_its_order,
];

fn blas(fx: &Fixture) -> Outcome<Blas> {
    let blas = Blas::with_kernels(&fx.context, Kernels::BuiltIn)?;
    assert_eq!((blas.kernels(), blas.library()), (Kernels::BuiltIn, None));
    Ok(blas)
}

/// Each pair of a shape and a type compiles a kernel. Where that is slow, the types take turns.
fn check_shapes(fx: &Fixture, shapes: &[([usize; 4], Storage)]) -> Outcome {
    let (blas, stream, mut rng) = (blas(fx)?, fx.stream()?, Rng::with_seed(17));
    let types = if fx.backend == Backend::Cuda { sized(CHECKS.len(), 1) } else { 1 };
    shapes.iter().enumerate().try_for_each(|(index, &(sizes, storage))| {
        let mut checks = CHECKS.iter().cycle().skip(index).take(types);
        checks.try_for_each(|check| check((&blas, &stream), &mut rng, sizes, storage))
    })
}

fn products_of_a_few_rows_agree_with_f64(fx: &Fixture) -> Outcome {
    check_shapes(
        fx,
        &[
            ([1, 70, 576, 1], Storage::Linear),
            ([3, 5, 8200, 2], Storage::Linear),
            ([8, 67, 40, 1], Storage::Linear),
            ([2, 9, 131, 3], Storage::Linear),
            ([2, 40, 600, 2], Storage::Dense),
            ([7, 37, 130, 1], Storage::Dense),
            ([37, 5, 50, 2], Storage::Dense),
            ([6, 21, 33, 2], Storage::Random),
        ],
    )?;
    // With so many rows, kernels have other settings.
    match fx.backend == Backend::Cuda && sized(true, false) {
        true => check_shapes(fx, &[([5, 8203, 72, 1], Storage::Linear)]),
        false => Ok(()),
    }
}

fn tiled_products_agree_with_f64(fx: &Fixture) -> Outcome {
    check_shapes(
        fx,
        &[
            ([70, 130, 21, 2], Storage::Dense),
            ([65, 9, 8, 1], Storage::Linear),
            ([20, 66, 17, 3], Storage::Random),
        ],
    )
}

fn the_same_inputs_give_the_same_bits_wherever_they_are(fx: &Fixture) -> Outcome {
    let (blas, stream, mut rng) = (blas(fx)?, fx.stream()?, Rng::with_seed(18));
    let (n, k) = (24, 576);
    let values: Vec<_> = (0..n * k).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect();
    let bits = |gemm: &Gemm, offset: usize| -> Outcome<Vec<u32>> {
        let shifted = stream.upload(&[&vec![bf16::ZERO; offset], &values[..]].concat())?;
        let (input, mut c) = (shifted.slice(offset..)?, stream.zeros::<f32>(3 * n)?);
        blas.gemm(&stream, gemm, &input, &input, &mut c)?;
        Ok(stream.download(&c)?.into_iter().map(f32::to_bits).collect())
    };
    for (rows, is_linear) in [(1, true), (3, true), (1, false)] {
        let gemm = Gemm::row_major(rows, n, k).transpose_b(is_linear);
        assert_eq!(bits(&gemm, 0)?, bits(&gemm, 1)?);
    }
    Ok(())
}

fn a_chain_of_dependent_launches_keeps_its_order(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::GRAPHS)?;
    let (blas, stream) = (blas(fx)?, fx.stream()?);
    let swap = stream.upload(&[0.0f32, 1.0, 1.0, 0.0])?;
    let (mut even, mut odd) = (stream.upload(&A)?, stream.zeros::<f32>(4)?);
    let mut chain = |stream: &polygpu::Stream| {
        (0..10).try_for_each(|_| {
            blas.gemm(stream, &TWO.alpha(2.0).dependent_launch(true), &swap, &even, &mut odd)?;
            blas.gemm(stream, &TWO.dependent_launch(true), &swap, &odd, &mut even)
        })
    };
    chain(&stream)?;
    let (graph, ()) = fx.context.capture(|capture| chain(capture))?;
    // SAFETY: the graph has only products.
    unsafe { stream.replay(&graph.instantiate()?) }?;
    assert_eq!(stream.download(&even)?, A.map(|it| it * 2f32.powi(20)));
    Ok(())
}
