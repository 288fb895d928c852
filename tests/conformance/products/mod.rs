//! `polygpu-blas`.

pub mod built_in;
pub mod large;
mod reference;

use fastrand::Rng;
use polygpu::graph::CaptureOptions;
use polygpu::{Backend, Buffer, Capabilities, ErrorKind, Stream, bf16, f16};
use polygpu_blas::{Blas, Gemm, Kernels};

use self::reference::{CHECKS, Storage, check, sizes};
use crate::harness::*;

tests![
    seeded_shapes_and_layouts_agree_with_f64,
    the_default_choice_of_kernels_agrees_with_f64,
    products_of_several_tiles_agree_with_f64,
    long_sums_of_16_bit_values_are_kept_in_f32,
    tf32_is_used_only_on_request,
    empty_products_take_empty_buffers,
    an_alpha_of_zero_keeps_nan_out,
    bad_shapes_are_refused_and_change_nothing,
    one_memory_as_input_and_result_is_refused,
    objects_of_another_context_are_refused,
    a_product_is_ordered_with_other_streams,
    a_graph_outlives_its_blas_and_sees_new_inputs,
    independent_products_get_no_edge,
    threads_share_one_blas,
    a_stuck_stream_holds_up_no_product_and_no_drop,
];

/// One on the vendor's library. Without that the test is skipped.
fn blas(fx: &Fixture) -> Outcome<Blas> {
    match Blas::with_kernels(&fx.context, Kernels::Vendor) {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(Stop::Skipped(error.summary())),
        outcome => Ok(outcome?),
    }
}

/// Runs `body` on the built-in kernels, and then on the vendor's.
fn on_each_route(fx: &Fixture, body: impl Fn(Blas) -> Outcome) -> Outcome {
    body(Blas::with_kernels(&fx.context, Kernels::BuiltIn)?)?;
    body(blas(fx)?)
}

const TWO: Gemm = Gemm::row_major(2, 2, 2);
const A: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const A_SQUARED: [f32; 4] = [7.0, 10.0, 15.0, 22.0];

fn square(blas: &Blas, stream: &Stream, a: &Buffer<f32>) -> polygpu::Result<Buffer<f32>> {
    let mut c = stream.alloc(4)?;
    blas.gemm(stream, &TWO, a, a, &mut c).map(|()| c)
}

fn in_each_type(fx: &Fixture, rounds: usize, sizes: impl Fn(&mut Rng) -> [usize; 4]) -> Outcome {
    let (on, mut rng) = ((&blas(fx)?, &fx.stream()?), Rng::with_seed(15));
    CHECKS.iter().cycle().take(rounds * CHECKS.len()).try_for_each(|check| {
        let sizes = sizes(&mut rng);
        check(on, &mut rng, sizes, Storage::Random)
    })
}

fn seeded_shapes_and_layouts_agree_with_f64(fx: &Fixture) -> Outcome {
    in_each_type(fx, if fx.backend == Backend::Host { 60 } else { sized(300, 10) }, sizes)
}

fn the_default_choice_of_kernels_agrees_with_f64(fx: &Fixture) -> Outcome {
    let (blas, stream, mut rng) = (Blas::new(&fx.context)?, fx.stream()?, Rng::with_seed(16));
    let has_choice = fx.backend != Backend::Host && blas.fallback_reason().is_none();
    assert_eq!(blas.kernels() == Kernels::Fastest, has_choice);
    [1, 8, 9].into_iter().try_for_each(|rows| {
        check::<bf16, bf16>((&blas, &stream), &mut rng, [rows, 19, 40, 1], Storage::Linear)
    })
}

fn products_of_several_tiles_agree_with_f64(fx: &Fixture) -> Outcome {
    // On a GPU the sizes are also such that tensor cores take them.
    let on_host = fx.backend == Backend::Host;
    in_each_type(fx, if on_host { 1 } else { sized(4, 1) }, |_| match on_host {
        true => [130, 140, 9, 1],
        false => [136, 264, 128, 2],
    })
}

fn long_sums_of_16_bit_values_are_kept_in_f32(fx: &Fixture) -> Outcome {
    on_each_route(fx, |blas| {
        // The first half of each sum passes the largest `f16`, and the second takes all but 8 back.
        let (stream, k) = (fx.stream()?, 1 << 15);
        let mut row = [vec![f16::from_f32(8.0); k / 2], vec![f16::from_f32(-8.0); k / 2]].concat();
        row[k - 1] = f16::ZERO;
        let (a, b) = (stream.upload(&row.repeat(8))?, stream.upload(&vec![f16::ONE; 8 * k])?);
        let mut c = stream.alloc::<f16>(64)?;
        blas.gemm(&stream, &Gemm::row_major(8, 8, k).transpose_b(true), &a, &b, &mut c)?;
        assert_same(&stream.download(&c)?, &[f16::from_f32(8.0); 64]);
        Ok(())
    })
}

fn tf32_is_used_only_on_request(fx: &Fixture) -> Outcome {
    let (blas, stream, n) = (blas(fx)?, fx.stream()?, 256);
    // TF32 rounds this to 1.
    let fine = 1.0 + 1.0 / 8192.0f32;
    let identity: Vec<_> = (0..n * n).map(|at| f32::from(at % (n + 1) == 0)).collect();
    let (a, b) = (stream.upload(&vec![fine; n * n])?, stream.upload(&identity)?);
    let mut c = stream.alloc::<f32>(n * n)?;
    let architecture = fx.device().architecture().strip_prefix("sm_");
    let has_tf32 = architecture.is_some_and(|it| it.parse().is_ok_and(|it: u32| it >= 80));
    for allowed in [false, true, false] {
        blas.gemm(&stream, &Gemm::row_major(n, n, n).allow_tf32(allowed), &a, &b, &mut c)?;
        let expected = if allowed && has_tf32 { 1.0 } else { fine };
        assert_same(&stream.download(&c)?, &vec![expected; n * n]);
    }
    Ok(())
}

fn empty_products_take_empty_buffers(fx: &Fixture) -> Outcome {
    on_each_route(fx, |blas| {
        let stream = fx.stream()?;
        let (none, some) = (stream.alloc::<f32>(0)?, stream.upload(&A)?);
        blas.gemm(&stream, &Gemm::row_major(0, 2, 2), &none, &some, &mut stream.alloc::<f32>(0)?)?;
        blas.gemm(&stream, &Gemm::row_major(2, 0, 2), &some, &none, &mut stream.alloc::<f32>(0)?)?;
        blas.gemm(&stream, &TWO.batch(0), &none, &none, &mut stream.alloc::<f32>(0)?)?;
        let mut c = stream.upload(&A)?;
        blas.gemm(&stream, &Gemm::row_major(2, 2, 0).beta(2.0), &none, &none, &mut c)?;
        assert_eq!(stream.download(&c)?, [2.0, 4.0, 6.0, 8.0]);
        blas.gemm(&stream, &Gemm::row_major(2, 1, 0).batch(2), &none, &none, &mut c)?;
        assert_eq!(stream.download(&c)?, [0.0; 4]);
        Ok(())
    })
}

fn an_alpha_of_zero_keeps_nan_out(fx: &Fixture) -> Outcome {
    on_each_route(fx, |blas| {
        let stream = fx.stream()?;
        let (nan, mut c) = (stream.upload(&[f32::NAN; 4])?, stream.upload(&A)?);
        blas.gemm(&stream, &TWO.alpha(0.0).beta(1.0), &nan, &nan, &mut c)?;
        let empty = Gemm::row_major(2, 2, 0).alpha(f64::INFINITY).beta(1.0);
        blas.gemm(&stream, &empty, &nan, &nan, &mut c)?;
        assert_eq!(stream.download(&c)?, A);
        Ok(())
    })
}

fn bad_shapes_are_refused_and_change_nothing(fx: &Fixture) -> Outcome {
    let (blas, stream) = (blas(fx)?, fx.stream()?);
    let (a, mut c) = (stream.upload(&[1.0f32; 8])?, stream.upload(&[5.0f32; 8])?);
    let (large, huge) = (i32::MAX as usize, usize::MAX);
    for (gemm, mention) in [
        (Gemm::row_major(3, 2, 3), "A has 8 elements, but needs 9"),
        (Gemm::row_major(2, 3, 3), "B has 8 elements, but needs 9"),
        (Gemm::column_major(3, 3, 2), "C has 8 elements, but needs 9"),
        (TWO.batch(3), "needs 12"),
        (TWO.leading_dimensions(7, 2, 2), "A has 8 elements, but needs 9"),
        (TWO.leading_dimensions(2, 1, 2), "B's leading dimension is 1"),
        (Gemm::row_major(1, 1, 1).leading_dimensions(1, 1, large + 1), "C's leading dimension"),
        (TWO.batch(2).strides(4, 4, 0), "overlap"),
        (TWO.batch(2).strides(4, 4, 2), "overlap"),
        (TWO.batch(2).strides(4, 4, 2).leading_dimensions(2, 2, 3), "overlap"),
        (TWO.batch(2).strides(huge, 4, 4), "A has 8 elements"),
        (TWO.batch(large).strides(huge, huge, huge), "A has 8 elements"),
        (Gemm::row_major(large, large, large).batch(large), "A has 8 elements"),
        (Gemm::row_major(huge, 0, 0), "m is"),
        (TWO.batch(large + 1), "count is"),
    ] {
        let outcome = blas.gemm(&stream, &gemm, &a, &a, &mut c);
        assert_error(outcome, ErrorKind::InvalidArgument, &[mention]);
    }
    assert_eq!(stream.download(&c)?, [5.0; 8]);
    Ok(())
}

fn one_memory_as_input_and_result_is_refused(fx: &Fixture) -> Outcome {
    let (blas, stream) = (blas(fx)?, fx.stream()?);
    let mut both = stream.upload(&[A, A].concat())?;
    // SAFETY: the memory outlives the second buffer, which no work uses.
    let mut again = unsafe { polygpu::interop::borrow_memory(&stream, both.device_ptr(), 8, ()) }?;
    let outcome = blas.gemm(&stream, &TWO, &both, &both, &mut again.slice_mut(3..)?);
    assert_error(outcome, ErrorKind::InvalidArgument, &["same memory"]);
    // Two halves of one buffer are fine.
    let (a, mut c) = both.slice_mut(..)?.split_at(4)?;
    blas.gemm(&stream, &TWO, &a, &a, &mut c)?;
    assert_eq!(stream.download(&both)?, [A, A_SQUARED].concat());
    Ok(())
}

fn objects_of_another_context_are_refused(fx: &Fixture) -> Outcome {
    let (blas, stream, other) = (blas(fx)?, fx.stream()?, fx.other_context()?.stream()?);
    let (ours, theirs) = (stream.upload(&A)?, other.upload(&A)?);
    assert_error(square(&blas, &stream, &theirs), ErrorKind::WrongContext, &["A belongs"]);
    assert_error(square(&blas, &other, &theirs), ErrorKind::WrongContext, &["the stream"]);
    // Each context works with its own.
    assert_eq!(other.download(&square(&Blas::new(other.context())?, &other, &theirs)?)?, A_SQUARED);
    assert_eq!(stream.download(&square(&blas, &stream, &ours)?)?, A_SQUARED);
    Ok(())
}

fn a_product_is_ordered_with_other_streams(fx: &Fixture) -> Outcome {
    on_each_route(fx, |blas| {
        let basic = fx.basic()?;
        // Each round has new streams, so the handle's last one is gone.
        for _ in 0..3 {
            let [first, second, third] = [fx.stream()?, fx.stream()?, fx.stream()?];
            let (source, mut a) = (first.upload(&A.map(f32::to_bits))?, first.zeros::<f32>(4)?);
            basic.slow_copy(&first, &source, &mut a.slice_mut(..)?.cast()?)?;
            let c = square(&blas, &second, &a)?;
            third.fill(&mut a, 0.0)?;
            drop((a, second));
            assert_eq!(third.download(&c)?, A_SQUARED);
        }
        Ok(())
    })
}

fn a_graph_outlives_its_blas_and_sees_new_inputs(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::GRAPHS)?;
    for (is_built_in, infers) in [(true, false), (true, true), (false, false), (false, true)] {
        let blas = match is_built_in {
            true => Blas::with_kernels(&fx.context, Kernels::BuiltIn)?,
            false => blas(fx)?,
        };
        let stream = fx.stream()?;
        let mut a = stream.zeros::<f32>(4)?;
        let options = CaptureOptions::new().infer_edges(infers);
        let (graph, c) = fx.context.capture_with(&options, |capture| {
            square(&blas, capture, &square(&blas, capture, &a)?)
        })?;
        let executable = graph.instantiate()?;
        drop((blas, graph));
        fx.context.trim()?;
        for scale in [1.0f32, 2.0] {
            stream.upload_into(&A.map(|it| it * scale), &mut a)?;
            // SAFETY: the graph has only products.
            unsafe { stream.replay(&executable) }?;
            let expected = [199.0, 290.0, 435.0, 634.0].map(|it| it * scale.powi(4));
            assert_eq!(stream.download(&c)?, expected);
        }
    }
    Ok(())
}

fn independent_products_get_no_edge(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Rocm, "HIP keeps the chain")?;
    on_each_route(fx, |blas| {
        let stream = fx.stream()?;
        let a = stream.upload(&A)?;
        let (graph, results) =
            fx.context.capture_with(&CaptureOptions::new().infer_edges(true), |capture| {
                (0..3).map(|_| square(&blas, capture, &a)).collect::<polygpu::Result<Vec<_>>>()
            })?;
        let roots = graph.nodes()?.iter().filter(|node| node.dependencies.is_empty()).count();
        assert_eq!(roots, 3, "{}", graph.to_dot()?);
        // SAFETY: the graph has only products.
        unsafe { stream.replay(&graph.instantiate()?) }?;
        for c in &results {
            assert_eq!(stream.download(c)?, A_SQUARED);
        }
        Ok(())
    })
}

fn threads_share_one_blas(fx: &Fixture) -> Outcome {
    let (blas, shared) = (blas(fx)?, fx.stream()?);
    on_threads(|id| {
        let (own, mut rng) = (fx.stream()?, Rng::with_seed(id.into()));
        for round in 0..sized(12, 2) {
            // Long sums of few results are those that use the workspace.
            let stream = if round % 3 == 0 { &shared } else { &own };
            check::<bf16, f32>((&blas, stream), &mut rng, [3, 2, 2048, 1], Storage::Random)?;
        }
        Ok(())
    })
}

fn a_stuck_stream_holds_up_no_product_and_no_drop(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (blas, stream) = (blas(fx)?, fx.stream()?);
        let a = stream.upload(&A)?;
        // This loads the kernel.
        stream.download(&square(&blas, &stream, &a)?)?;
        let parked = Parked::new(&fx.context)?;
        let late = square(&blas, &parked.stream, &a)?;
        on_threads(|_| {
            let stream = fx.stream()?;
            let results: Vec<_> = (0..50).map(|_| square(&blas, &stream, &a)).collect();
            for c in results {
                assert_eq!(stream.download(&c?)?, A_SQUARED);
            }
            Ok(())
        })?;
        drop(blas);
        stream.synchronize()?;
        parked.release()?;
        assert_eq!(stream.download(&late)?, A_SQUARED);
        Ok(())
    })
}
