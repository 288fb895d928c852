//! A step of AdamW on two convolutions and two linear layers, with 64 images of 28 × 28.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, conv2d, linear, loss};

pub fn time(device: &Device) -> Result<u128> {
    let variables = VarMap::new();
    let weights = VarBuilder::from_varmap(&variables, DType::F32, device);
    let first = conv2d(1, 32, 5, Default::default(), weights.pp("first"))?;
    let second = conv2d(32, 64, 5, Default::default(), weights.pp("second"))?;
    let (hidden, last) =
        (linear(1024, 1024, weights.pp("hidden"))?, linear(1024, 10, weights.pp("last"))?);
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-4)?;
    let images = Tensor::rand(0.0f32, 1.0, (64, 1, 28, 28), device)?;
    let labels = Tensor::from_iter((0..64u32).map(|it| it % 10), device)?;
    crate::median(30, |_| {
        let features = images.apply(&first)?.max_pool2d(2)?.apply(&second)?.max_pool2d(2)?;
        let logits = features.flatten_from(1)?.apply(&hidden)?.relu()?.apply(&last)?;
        let loss = loss::cross_entropy(&logits, &labels)?;
        optimizer.backward_step(&loss)?;
        loss.to_scalar::<f32>()?;
        Ok(())
    })
}
