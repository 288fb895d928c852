//! `polygpu-blas` on cuBLAS and rocBLAS.

use std::fs;

use anyhow::Result;
use polygpu::graph::CaptureOptions;
use polygpu::{Buffer, Context, ErrorKind, Stream, bf16, f16};
use polygpu_blas::{Blas, Element, Gemm, Output};
use polygpu_standin::scenario::{each, set_variable};
use polygpu_standin::{DRIVERS, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    every_type_and_a_batch_reach_both_libraries,
    failing_each_call_of_a_product_gives_an_error_and_leaks_nothing,
    a_handle_outlives_its_graph_and_is_not_destroyed_beside_a_stuck_stream,
    a_stream_keeps_its_workspace_and_lends_it_to_no_other,
    a_missing_library_says_what_to_install,
    a_cublas_that_is_newer_than_the_driver_is_refused,
    rocblas_is_not_called_without_kernels_for_the_card,
];

/// Installs the driver's BLAS. rocBLAS gets kernels for `gfx942`.
fn install(spec: Spec) -> Result<&'static Standin> {
    let library = spec.blas().force_library()?;
    let kernels = library.path().with_file_name("rocblas/library");
    fs::create_dir_all(&kernels)?;
    fs::write(kernels.join("TensileLibrary_lazy_gfx942.dat"), "kernels")?;
    Ok(library)
}

fn square(blas: &Blas, stream: &Stream, a: &Buffer<f32>) -> polygpu::Result<Buffer<f32>> {
    let mut c = stream.alloc(4)?;
    blas.gemm(stream, &Gemm::row_major(2, 2, 2), a, a, &mut c).map(|()| c)
}

const A: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const A_SQUARED: [f32; 4] = [7.0, 10.0, 15.0, 22.0];

/// Rows of three, times the transpose of two such rows, twice over and added to ones.
fn check<T: Element + From<u8>, C: Output<T> + From<u8> + Into<f64>>(blas: &Blas) -> Result<()> {
    let stream = blas.context().stream()?;
    let a = stream.upload(&[1, 2, 3, 4, 5, 6].map(T::from))?;
    let b = stream.upload(&[1, 0, 1, 0, 1, 0].map(T::from))?;
    let whole = Gemm::row_major(2, 2, 3);
    for gemm in [whole, Gemm::row_major(1, 2, 3).batch(2).strides(3, 0, 2)] {
        let mut c = stream.upload(&[C::from(1); 4])?;
        blas.gemm(&stream, &gemm.transpose_b(true).alpha(2.0).beta(1.0), &a, &b, &mut c)?;
        let results: Vec<f64> = stream.download(&c)?.into_iter().map(Into::into).collect();
        assert_eq!(results, [9.0, 5.0, 21.0, 11.0]);
    }
    Ok(())
}

fn every_type_and_a_batch_reach_both_libraries() -> Result<()> {
    each(&DRIVERS, |spec| {
        let (_, library) = (spec.force()?, install(spec)?);
        let blas = Blas::new(&Context::gpu()?)?;
        assert_eq!(blas.library(), Some(library.path()));
        check::<f32, f32>(&blas).and(check::<f64, f64>(&blas))?;
        check::<f16, f16>(&blas).and(check::<f16, f32>(&blas))?;
        check::<bf16, bf16>(&blas).and(check::<bf16, f32>(&blas))
    })
}

fn failing_each_call_of_a_product_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        install(spec)?;
        fail_each_call(spec, PINNED_ALLOCATION, || {
            check::<bf16, f32>(&Blas::new(&Context::gpu()?)?)
        })
    })
}

fn a_handle_outlives_its_graph_and_is_not_destroyed_beside_a_stuck_stream() -> Result<()> {
    each(&VENDORS, |spec| {
        let (driver, library) = (spec.force()?.driver, install(spec)?);
        let context = Context::gpu()?;
        let (blas, stream) = (Blas::new(&context)?, context.stream()?);
        let a = stream.upload(&A)?;
        let (graph, results) =
            context.capture_with(&CaptureOptions::new().infer_edges(true), |capture| {
                Ok::<_, polygpu::Error>([square(&blas, capture, &a)?, square(&blas, capture, &a)?])
            })?;
        let has_edge = graph.nodes()?.iter().any(|node| !node.dependencies.is_empty());
        assert_eq!(has_edge, spec.is_hip_in(..), "only HIP keeps a chain");
        let executable = graph.instantiate()?;
        drop((blas, graph));
        context.trim()?;
        driver.shuffle_replays(1);
        // SAFETY: the graph has only products.
        unsafe { stream.replay(&executable) }?;
        drop(executable);
        while_held(&context.stream()?, || Ok(stream.synchronize()?))?;
        assert_eq!(library.live_objects(), ["handle"]);
        assert_eq!([stream.download(&results[0])?, stream.download(&results[1])?], [A_SQUARED; 2]);
        context.trim()?;
        assert_eq!(library.live_objects(), [""; 0]);
        Ok(())
    })
}

fn a_stream_keeps_its_workspace_and_lends_it_to_no_other() -> Result<()> {
    let (_, library) = (Spec::cuda(13, 0).force()?, install(Spec::cuda(13, 0))?);
    let context = Context::gpu()?;
    let (blas, held, free) = (Blas::new(&context)?, context.stream()?, context.stream()?);
    let a = free.upload(&A)?;
    while_held(&held, || {
        square(&blas, &held, &a)?;
        let (outcome, calls) = library.calls_during(|| square(&blas, &held, &a));
        assert_eq!(calls, ["cublasGemmEx"]);
        assert_eq!(free.download(&square(&blas, &free, &a)?)?, A_SQUARED);
        Ok(outcome.map(drop)?)
    })
}

fn a_missing_library_says_what_to_install() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.force()?;
        let variable = spec.by_vendor("POLYGPU_CUBLAS_LIB", "POLYGPU_ROCBLAS_LIB");
        set_variable(variable, "absent.so");
        let package = spec.by_vendor("nvidia-cublas", "the `rocblas` package");
        refused(Blas::new(&Context::gpu()?), ErrorKind::Unavailable, &[variable, package]);
        Ok(())
    })
}

fn a_cublas_that_is_newer_than_the_driver_is_refused() -> Result<()> {
    Spec::cuda(12, 0).force()?;
    install(Spec::cuda(13, 0))?;
    let words = ["newer than the driver", "install cuBLAS 12"];
    refused(Blas::new(&Context::gpu()?), ErrorKind::Unavailable, &words);
    Ok(())
}

fn rocblas_is_not_called_without_kernels_for_the_card() -> Result<()> {
    let spec = Spec::hip(7, 2).with_two_gpus();
    let (_, library) = (spec.force()?, install(spec)?);
    let [has_kernels, has_none] = both_contexts(spec)?;
    refused(Blas::new(&has_none), ErrorKind::Unavailable, &["gfx1100", "only for gfx942"]);
    assert_eq!(library.calls(), [""; 0]);
    check::<f32, f32>(&Blas::new(&has_kernels)?)?;
    fs::remove_dir_all(library.path().with_file_name("rocblas"))?;
    refused(Blas::new(&has_kernels), ErrorKind::Unavailable, &["no kernels for gfx942"]);
    Ok(())
}
