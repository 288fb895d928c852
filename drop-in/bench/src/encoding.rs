//! BERT base in `f32`, over sequences of 128 tokens.

use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Tensor};
use candle_transformers::models::bert::{BertModel, Config};

pub fn time(batch: usize, device: &Device) -> Result<u128> {
    let model = BertModel::load(crate::weights::random(DType::F32, device), &Config::default())?;
    let tokens = Tensor::arange(0, batch as u32 * 128, device)?.reshape((batch, 128))?;
    let types = tokens.zeros_like()?;
    crate::median(if batch == 1 { 60 } else { 9 }, |_| {
        model.forward(&tokens, &types, None)?.i((.., 0))?.contiguous()?.to_vec2::<f32>()?;
        Ok(())
    })
}
