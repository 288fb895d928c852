//! `polygpu-blas` on cuBLAS and rocBLAS.

use std::fs;

use anyhow::Result;
use polygpu::graph::CaptureOptions;
use polygpu::{Buffer, Context, ErrorKind, Stream, bf16, f16};
use polygpu_blas::{Blas, Element, Gemm, Kernels, Output};
use polygpu_standin::scenario::{each, fork, set_variable};
use polygpu_standin::{DRIVERS, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    every_type_and_a_batch_reach_both_libraries,
    failing_each_call_of_a_product_gives_an_error_and_leaks_nothing,
    a_handle_outlives_its_graph_and_is_not_destroyed_beside_a_stuck_stream,
    a_stream_keeps_its_workspace_and_lends_it_to_no_other,
    rocblas_makes_no_handle_late_and_lends_none_to_two_streams_at_once,
    rocblas_is_not_started_without_memory_or_beside_a_capture,
    what_the_library_refuses_goes_to_a_built_in_kernel_unless_the_user_insists,
    rocblas_gets_no_product_past_its_limits,
    a_missing_library_says_what_to_install,
    without_the_library_or_the_compiler_the_other_serves_and_says_why,
    a_cublas_that_is_newer_than_the_driver_is_refused,
    rocblas_is_not_started_without_kernels_for_the_card,
    rocblas_is_used_wherever_it_finds_its_kernels,
];

/// Installs the driver's BLAS. rocBLAS gets kernels for `gfx942`.
fn install(spec: Spec) -> Result<&'static Standin> {
    let library = spec.blas().force_library()?;
    let kernels = library.path().with_file_name("rocblas/library");
    fs::create_dir_all(&kernels)?;
    fs::write(kernels.join("TensileLibrary_lazy_gfx942.dat"), "kernels")?;
    Ok(library)
}

fn vendor(context: &Context) -> polygpu::Result<Blas> {
    Blas::with_kernels(context, Kernels::Vendor)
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
        let blas = vendor(&Context::gpu()?)?;
        assert_eq!(blas.library(), Some(library.path()));
        check::<f32, f32>(&blas).and(check::<f64, f64>(&blas))?;
        check::<f16, f16>(&blas).and(check::<f16, f32>(&blas))?;
        check::<bf16, bf16>(&blas).and(check::<bf16, f32>(&blas))
    })
}

fn failing_each_call_of_a_product_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        install(spec)?;
        // This one returns no status.
        let unreported =
            [PINNED_ALLOCATION, &["_Z30rocblas_internal_get_arch_nameB5cxx11v"]].concat();
        fail_each_call(spec, &unreported, || check::<bf16, f32>(&vendor(&Context::gpu()?)?))
    })
}

fn a_handle_outlives_its_graph_and_is_not_destroyed_beside_a_stuck_stream() -> Result<()> {
    each(&VENDORS, |spec| {
        let (driver, library) = (spec.force()?.driver, install(spec)?);
        let context = Context::gpu()?;
        let (blas, stream) = (vendor(&context)?, context.stream()?);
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
        assert!(library.live_objects().contains(&"handle"));
        assert_eq!([stream.download(&results[0])?, stream.download(&results[1])?], [A_SQUARED; 2]);
        context.trim()?;
        assert_eq!(library.live_objects(), [""; 0]);
        Ok(())
    })
}

fn a_stream_keeps_its_workspace_and_lends_it_to_no_other() -> Result<()> {
    let (_, library) = (Spec::cuda(13, 0).force()?, install(Spec::cuda(13, 0))?);
    let context = Context::gpu()?;
    let (blas, held, free) = (vendor(&context)?, context.stream()?, context.stream()?);
    let a = free.upload(&A)?;
    while_held(&held, || {
        square(&blas, &held, &a)?;
        let (outcome, calls) = library.calls_during(|| square(&blas, &held, &a));
        assert_eq!(calls, ["cublasGemmEx"]);
        assert_eq!(free.download(&square(&blas, &free, &a)?)?, A_SQUARED);
        Ok(outcome.map(drop)?)
    })
}

fn rocblas_makes_no_handle_late_and_lends_none_to_two_streams_at_once() -> Result<()> {
    let (_, library) = (Spec::hip(7, 2).force()?, install(Spec::hip(7, 2))?);
    let context = Context::gpu()?;
    let (blas, held, free) = (vendor(&context)?, context.stream()?, context.stream()?);
    let (a, made) = (free.upload(&A)?, count(&library.calls(), "create"));
    while_held(&held, || {
        square(&blas, &held, &a)?;
        // A second thread has a product while this one has its handle.
        let (other, (sender, done)) = (blas.clone(), std::sync::mpsc::channel());
        let stream = context.stream()?;
        let input = stream.upload(&A)?;
        library.before_next("gemm", move || {
            let product = move || stream.download(&square(&other, &stream, &input)?);
            sender.send(std::thread::spawn(product).join().unwrap()).unwrap();
        });
        assert_eq!(free.download(&square(&blas, &free, &a)?)?, A_SQUARED);
        assert_eq!(done.recv()??, A_SQUARED);
        Ok(())
    })?;
    // There are more streams than handles, and the last one's product is asked for first.
    let streams = (0..2 * made).map(|_| context.stream()).collect::<Result<Vec<_>, _>>()?;
    let results: Vec<_> = streams.iter().map(|stream| square(&blas, stream, &a)).collect();
    for (stream, c) in streams.iter().zip(results).rev() {
        assert_eq!(stream.download(&c?)?, A_SQUARED);
    }
    assert_eq!(count(&library.calls(), "create"), made);
    Ok(())
}

fn rocblas_is_not_started_without_memory_or_beside_a_capture() -> Result<()> {
    let _ = (Spec::hip(7, 2).force()?, install(Spec::hip(7, 2))?);
    let context = Context::gpu()?;
    let most = context.stream()?.alloc::<u8>(context.free_memory()? - (16 << 20))?;
    refused(vendor(&context), ErrorKind::OutOfMemory, &["before the program's large buffers"]);
    // The memory is only in the cache then.
    drop(most);
    check::<f32, f32>(&vendor(&context)?)?;
    let (_, late) = context.capture(|_| Ok(vendor(&context)))?;
    refused(late, ErrorKind::InvalidState, &["before the capture begins"]);
    Ok(())
}

/// The stand-in runs no source, so the built-in kernel gets as far as its compiler.
fn what_the_library_refuses_goes_to_a_built_in_kernel_unless_the_user_insists() -> Result<()> {
    let (_, library) = (Spec::cuda(13, 0).force()?, install(Spec::cuda(13, 0))?);
    let context = Context::gpu()?;
    let stream = context.stream()?;
    let (a, mut c) = (stream.zeros::<bf16>(81)?, stream.alloc::<bf16>(81)?);
    library.fail_every(&["cublasGemmEx"], polygpu_sys::cublas::CUBLAS_STATUS_NOT_SUPPORTED.0);
    let mut multiply = |blas: Blas| blas.gemm(&stream, &Gemm::row_major(9, 9, 9), &a, &a, &mut c);
    refused(multiply(vendor(&context)?), ErrorKind::Unsupported, &["no such product"]);
    refused(multiply(Blas::new(&context)?), ErrorKind::Compile, &["tiled.cu"]);
    Ok(())
}

fn rocblas_gets_no_product_past_its_limits() -> Result<()> {
    let _ = (Spec::hip(7, 2).force()?, install(Spec::hip(7, 2))?);
    let context = Context::gpu()?;
    let (blas, stream, n) = (vendor(&context)?, context.stream()?, (1 << 19) + 1);
    let (a, mut c) = (stream.upload(&A)?, stream.upload(&vec![1.0f32; n])?);
    blas.gemm(&stream, &Gemm::column_major(1, n, 0).leading_dimensions(1, 0, 1), &a, &a, &mut c)?;
    assert!(stream.download(&c)?.iter().all(|&it| it == 0.0));
    let far = i32::MAX as usize;
    let gemm = Gemm::column_major(2, 1, 1).leading_dimensions(far, far, far);
    blas.gemm(&stream, &gemm, &a, &a, &mut c)?;
    assert_eq!(stream.download(&c.slice(..3)?)?, [1.0, 2.0, 0.0]);
    Ok(())
}

fn without_the_library_or_the_compiler_the_other_serves_and_says_why() -> Result<()> {
    each(&VENDORS, |spec| {
        let _ = (spec.force()?, install(spec)?);
        let library = spec.by_vendor("POLYGPU_CUBLAS_LIB", "POLYGPU_ROCBLAS_LIB");
        let compiler = spec.by_vendor("POLYGPU_NVRTC_LIB", "POLYGPU_HIPRTC_LIB");
        let without = |absent: &[&str]| {
            absent.iter().for_each(|variable| set_variable(variable, "absent.so"));
            Blas::new(&Context::gpu()?)
        };
        for (absent, kernels) in [(library, Kernels::BuiltIn), (compiler, Kernels::Vendor)] {
            fork(|| {
                let blas = without(&[absent])?;
                assert_eq!(
                    (blas.kernels(), blas.library().is_some()),
                    (kernels, absent == compiler)
                );
                assert!(blas.fallback_reason().is_some_and(|it| it.to_string().contains(absent)));
                if kernels == Kernels::Vendor { check::<f32, f32>(&blas) } else { Ok(()) }
            })?;
        }
        fork(|| {
            refused(without(&[library, compiler]), ErrorKind::Unavailable, &[library, compiler]);
            Ok(())
        })?;
        let blas = without(&[])?;
        assert!(blas.kernels() == Kernels::Fastest && blas.fallback_reason().is_none());
        Ok(())
    })
}

fn a_missing_library_says_what_to_install() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.force()?;
        let variable = spec.by_vendor("POLYGPU_CUBLAS_LIB", "POLYGPU_ROCBLAS_LIB");
        set_variable(variable, "absent.so");
        let package = spec.by_vendor("nvidia-cublas", "the `rocblas` package");
        refused(vendor(&Context::gpu()?), ErrorKind::Unavailable, &[variable, package]);
        Ok(())
    })
}

fn a_cublas_that_is_newer_than_the_driver_is_refused() -> Result<()> {
    Spec::cuda(12, 0).force()?;
    install(Spec::cuda(13, 0))?;
    let words = ["newer than the driver", "install cuBLAS 12"];
    refused(vendor(&Context::gpu()?), ErrorKind::Unavailable, &words);
    Ok(())
}

fn rocblas_is_not_started_without_kernels_for_the_card() -> Result<()> {
    let spec = Spec::hip(7, 2).with_two_gpus();
    let (_, library) = (spec.force()?, install(spec)?);
    let [has_kernels, has_none] = both_contexts(spec)?;
    refused(vendor(&has_none), ErrorKind::Unavailable, &["gfx1100", "only for gfx942"]);
    assert_eq!(count(&library.calls(), "create"), 0);
    check::<f32, f32>(&vendor(&has_kernels)?)?;
    fs::remove_dir_all(library.path().with_file_name("rocblas"))?;
    refused(vendor(&has_kernels), ErrorKind::Unavailable, &["no kernels for gfx942"]);
    Ok(())
}

fn rocblas_is_used_wherever_it_finds_its_kernels() -> Result<()> {
    let spec = Spec::hip(7, 2).with_two_gpus();
    let (_, library) = (spec.force()?, install(spec)?);
    let [gfx942, gfx1100] = both_contexts(spec)?;
    if cfg!(target_arch = "x86_64") {
        fs::write(library.path().with_file_name("renamed"), "gfx942")?;
        check::<f32, f32>(&vendor(&gfx1100)?)?;
    }
    let (kernels, list) =
        (library.path().with_file_name("rocblas/library"), "TensileLibrary_lazy_gfx942.dat");
    fs::create_dir(kernels.join("gfx942-xnack-"))?;
    fs::rename(kernels.join(list), kernels.join("gfx942-xnack-").join(list))?;
    check::<f32, f32>(&vendor(&gfx942)?)
}
