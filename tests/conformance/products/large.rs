//! Products that are past a limit of a grid or of a vendor's library, and so are made in pieces.

use fastrand::Rng;
use polygpu::{Backend, Buffer, Stream, f16};
use polygpu_blas::Gemm;

use super::reference::{Storage, check};
use super::{blas, on_each_route};
use crate::harness::*;

tests![
    very_many_rows_columns_and_matrices_agree_with_f64,
    lines_that_are_gigabytes_apart_are_summed_in_f32,
    the_longest_sum_has_its_first_and_its_last_term,
    the_longest_column_is_written_to_its_end,
];

const LONGEST: usize = i32::MAX as usize;

fn require_gpu_with(fx: &Fixture, gibibytes: usize) -> Outcome {
    require(fx.backend != Backend::Host, "only a GPU's products are split at limits")?;
    let reason = format!("the device has too little memory free, and not {gibibytes} GiB");
    require(fx.context.free_memory()? >> 30 >= gibibytes, &reason)
}

fn require_fast_gpu_with(fx: &Fixture, gibibytes: usize) -> Outcome {
    require(sized(true, false), "POLYGPU_TEST_SMALL is set")?;
    require_gpu_with(fx, gibibytes)
}

fn set(stream: &Stream, buffer: &mut Buffer<f16>, at: usize, values: &[f32]) -> Outcome {
    let values: Vec<_> = values.iter().copied().map(f16::from_f32).collect();
    Ok(stream.upload_into(&values, &mut buffer.slice_mut(at..at + values.len())?)?)
}

fn very_many_rows_columns_and_matrices_agree_with_f64(fx: &Fixture) -> Outcome {
    require_fast_gpu_with(fx, 1)?;
    on_each_route(fx, |blas| {
        let (stream, mut rng) = (fx.stream()?, Rng::with_seed(19));
        [[600_000, 2, 2, 1], [1, 600_000, 2, 1], [2, 3, 2, 70_000]].into_iter().try_for_each(
            |sizes| check::<f32, f32>((&blas, &stream), &mut rng, sizes, Storage::Dense),
        )
    })
}

fn lines_that_are_gigabytes_apart_are_summed_in_f32(fx: &Fixture) -> Outcome {
    require_gpu_with(fx, 3)?;
    let (stream, apart) = (fx.stream()?, 1 << 29);
    let (mut a, mut b) = (stream.alloc(3)?, stream.alloc(2 * apart + 2)?);
    set(&stream, &mut a, 0, &[2.0, 1.0, -2.0])?;
    // Each sum passes the largest `f16` on its way.
    for (line, values) in [[40_000.0; 2], [3.0, 4.0], [40_000.0; 2]].iter().enumerate() {
        set(&stream, &mut b, line * apart, values)?;
    }
    on_each_route(fx, |blas| {
        let gemm = Gemm::row_major(1, 2, 3).leading_dimensions(3, apart, 2).alpha(2.0).beta(1.0);
        let mut c = stream.upload(&[f16::ONE; 2])?;
        blas.gemm(&stream, &gemm, &a, &b, &mut c)?;
        assert_eq!(stream.download(&c)?, [7.0, 9.0].map(f16::from_f32));
        Ok(())
    })
}

fn the_longest_sum_has_its_first_and_its_last_term(fx: &Fixture) -> Outcome {
    require_fast_gpu_with(fx, 10)?;
    let (blas, stream) = (blas(fx)?, fx.stream()?);
    let (mut rows, mut c) = (stream.zeros(2 * LONGEST)?, stream.upload(&[f16::ONE; 4])?);
    set(&stream, &mut rows, 0, &[1.0])?;
    set(&stream, &mut rows, LONGEST - 1, &[2.0, 3.0])?;
    set(&stream, &mut rows, 2 * LONGEST - 1, &[4.0])?;
    let gemm = Gemm::row_major(2, 2, LONGEST).transpose_b(true).alpha(2.0).beta(1.0);
    blas.gemm(&stream, &gemm, &rows, &rows, &mut c)?;
    assert_eq!(stream.download(&c)?, [11.0, 23.0, 23.0, 51.0].map(f16::from_f32));
    Ok(())
}

fn the_longest_column_is_written_to_its_end(fx: &Fixture) -> Outcome {
    require_fast_gpu_with(fx, 10)?;
    on_each_route(fx, |blas| {
        let stream = fx.stream()?;
        let (mut a, mut c) = (stream.zeros(LONGEST)?, stream.zeros::<f16>(LONGEST)?);
        set(&stream, &mut a, LONGEST - 2, &[2.0, 3.0])?;
        let b = stream.upload(&[f16::from_f32(5.0)])?;
        blas.gemm(&stream, &Gemm::row_major(LONGEST, 1, 1).transpose_b(true), &a, &b, &mut c)?;
        assert_eq!(
            stream.download(&c.slice(LONGEST - 3..)?)?,
            [0.0, 10.0, 15.0].map(f16::from_f32)
        );
        Ok(())
    })
}
