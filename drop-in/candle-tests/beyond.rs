//! What candle's own tests leave out. `cargo xtask drop-in` adds this file to its copy of `examples/candle`.

use std::thread;

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags_enum, CUstreamCaptureMode};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};

const EXPERTS: usize = 4;
const ROWS: usize = 32;
const COLUMNS: usize = 256;
/// Two experts for each of three tokens.
const CHOSEN: [u32; 6] = [2, 0, 1, 2, 3, 0];

/// Multiples of 1/8 up to 1, which each type holds exactly.
fn pattern(shape: &[usize], step: usize) -> Result<Tensor> {
    let values =
        (0..shape.iter().product()).map(|it: usize| ((it * step + it / 7) % 17) as f32 / 8.0 - 1.0);
    Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)
}

/// `multiply` takes the tokens, the order of their pairs with experts, and the experts in that order.
fn check_experts(
    weights: &Tensor,
    device: &Device,
    multiply: impl Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<()> {
    let tokens = pattern(&[3, COLUMNS], 5)?;
    let row = |(pair, &expert): (usize, &u32)| {
        tokens.narrow(0, pair / 2, 1)?.matmul(&weights.get(expert as usize)?.t()?)
    };
    let expected =
        Tensor::cat(&CHOSEN.iter().enumerate().map(row).collect::<Result<Vec<_>>>()?, 0)?;
    let (experts, order) = Tensor::new(&CHOSEN, device)?.sort_last_dim(true)?;
    let found = multiply(&tokens.to_device(device)?, &order, &experts)?.to_device(&Device::Cpu)?;
    let largest = |it: &Tensor| it.abs()?.max_all()?.to_scalar::<f32>();
    let (error, scale) =
        (largest(&(found.to_dtype(DType::F32)? - &expected)?)?, largest(&expected)?);
    assert!(error < scale / 50.0, "the error is {error}, in results of up to {scale}");
    Ok(())
}

#[test]
fn experts_of_16_bits_multiply_on_cuda() -> Result<()> {
    let (device, weights) = (&Device::new_cuda(0)?, pattern(&[EXPERTS, ROWS, COLUMNS], 3)?);
    let narrow = weights.to_dtype(DType::BF16)?.to_device(device)?;
    [false, true].into_iter().try_for_each(|is_prefill| {
        check_experts(&weights, device, |tokens, order, experts| {
            let tokens =
                tokens.to_device(&Device::Cpu)?.to_dtype(DType::BF16)?.to_device(device)?;
            moe_gemm(&tokens, &narrow, &None, order, experts, 2, is_prefill)
        })
    })
}

#[test]
fn quantized_experts_multiply_on_cuda() -> Result<()> {
    let (device, weights) = (&Device::new_cuda(0)?, pattern(&[EXPERTS, ROWS, COLUMNS], 3)?);
    // A row is one block. With more, candle's kernel for prefill races: it has no barrier after each.
    let quantized = QTensor::quantize_onto(&weights, GgmlDType::Q4K, device)?;
    let weights = QTensor::quantize(&weights, GgmlDType::Q4K)?.dequantize(&Device::Cpu)?;
    [false, true].into_iter().try_for_each(|is_prefill| {
        check_experts(&weights, device, |tokens, order, experts| {
            moe_gemm_gguf(tokens, &quantized, &None, order, experts, 2, is_prefill, DType::F16)
        })
    })
}

#[test]
fn threads_and_streams_share_tensors_on_cuda() -> Result<()> {
    let shared = Tensor::arange(0.0f32, 4096.0, &Device::new_cuda(0)?)?;
    let work = |step: f64| {
        let own = Device::new_cuda_with_stream(0)?;
        let sum = (0..20).try_fold(shared.clone(), |sum, _| sum + step)?.to_device(&own)?;
        (sum * 2.0)?.to_vec1::<f32>()
    };
    thread::scope(|scope| {
        for (step, thread) in [1.0, 2.0, 3.0].map(|it| (it, scope.spawn(move || work(it)))) {
            let expected =
                Vec::from_iter((0..4096).map(|it| 2.0 * (it as f32 + 20.0 * step as f32)));
            assert_eq!(thread.join().unwrap()?, expected);
        }
        Ok(())
    })
}

#[test]
fn a_captured_step_replays_on_cuda() -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    let cuda = device.as_cuda_device()?;
    let (stream, _cache) = (cuda.cuda_stream(), cuda.enable_cuda_graph_htod_cache());
    let state = Tensor::new(&[[1.0f32, 1.0], [0.0, 1.0]], &device)?;
    let step = || state.slice_set(&state.matmul(&state)?, 0, 0);
    step()?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).w()?;
    step()?;
    let graph = stream.end_capture(CUgraphInstantiate_flags_enum(0)).w()?.unwrap();
    (0..3).try_for_each(|_| graph.launch()).w()?;
    assert_eq!(state.to_vec2::<f32>()?, [[1.0, 16.0], [0.0, 1.0]]);
    Ok(())
}
