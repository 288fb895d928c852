//! Moving over from cudarc piece by piece: its cuBLAS on our buffers and stream, and the reverse.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::cublas::result as blas;
use cudarc::cublas::sys::cublasHandle_t;
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N as PLAIN;
use cudarc::driver::{CudaContext, DevicePtr as _};
use polygpu::{Argument, Backend, Buffer, DevicePtr, Runtime, Stream, interop};

const N: usize = 512;

/// Queues `product = a × b`, for square matrices in column-major order.
fn multiply(
    handle: cublasHandle_t,
    stream: &Stream,
    [a, b]: [&Buffer<f32>; 2],
    product: &mut Buffer<f32>,
) -> Result<()> {
    ensure!(
        [a, b, product].iter().all(|matrix| matrix.len() == N * N),
        "a matrix has the wrong size"
    );
    let uses = [Argument::reads(a), Argument::reads(b), Argument::writes(&*product)];
    let ([a, b, c], n) =
        ([a, b, product].map(|it| it.device_ptr().address() as *mut f32), N as i32);
    // SAFETY: the handle is live, and each matrix has `N` × `N` elements.
    let queued = interop::enqueue(stream, &uses, |raw| unsafe {
        blas::set_stream(handle, raw.cast())?;
        blas::sgemm(handle, PLAIN, PLAIN, n, n, n, &1.0, a, n, b, n, &0.0, c, n)?;
        // The stream may go before the handle does.
        blas::set_stream(handle, std::ptr::null_mut())
    });
    Ok(queued??)
}

fn main() -> Result<()> {
    let runtime = Runtime::load(Backend::Cuda)?;
    let cudarc = CudaContext::new(0)?;
    // SAFETY: cudarc's context lives as long as the clone.
    let context =
        unsafe { interop::borrow_context(&runtime, cudarc.cu_ctx().cast(), cudarc.clone()) }?;

    // Small whole numbers, so that the product is exact.
    let [left, right] =
        [7, 5].map(|period| (0..N * N).map(|at| (at % period) as f32).collect::<Vec<_>>());
    let dot = |at: usize| (0..N).map(|k| left[k * N + at % N] * right[at / N * N + k]).sum();
    let expected: Vec<f32> = (0..N * N).map(dot).collect();

    // One matrix is still cudarc's, and is uploaded on its stream.
    let theirs = cudarc.new_stream()?;
    let slice = Arc::new(theirs.clone_htod(&left)?);
    let start = DevicePtr::new(slice.device_ptr(&theirs).0);
    // SAFETY: the stream and the memory live as long as their owners, and cudarc leaves the memory alone.
    let a = unsafe {
        let borrowed = interop::borrow_stream(&context, theirs.cu_stream().cast(), theirs.clone())?;
        interop::borrow_memory(&borrowed, start, N * N, slice)?
    };

    let (stream, other) = (context.stream()?, context.stream()?);
    let (b, mut product) = (other.upload(&right)?, other.zeros(N * N)?);
    let handle = interop::enqueue(&stream, &[], |_| blas::create_handle())??;
    multiply(handle, &stream, [&a, &b], &mut product)?;
    ensure!(other.download(&product)? == expected, "the product is wrong");

    let (graph, recorded) =
        context.capture(|capture| Ok(multiply(handle, capture, [&a, &b], &mut product)))?;
    recorded?;
    other.fill(&mut product, 0.0)?;
    // SAFETY: the graph is the product above.
    unsafe { stream.replay(&graph.instantiate()?)? };
    ensure!(other.download(&product)? == expected, "the graph's product is wrong");

    // SAFETY: its work has finished, and it is not used again.
    unsafe { blas::destroy_handle(handle) }?;
    println!("cuBLAS multiplied cudarc's matrix by ours, also in a graph, on {}", context.device());
    Ok(())
}
