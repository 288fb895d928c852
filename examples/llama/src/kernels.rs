//! `kernels.cu`, compiled for one model and one device, with each kernel's Rust signature.

use polygpu::{CompileOptions, Context, In, InOut, Kernel, Result, bf16};

use crate::config::{Config, Share};

pub const THREADS: usize = 256;

type Weights = In<bf16>;
type Position = In<u32>;
type Rotate = (InOut<bf16>, In<f32>, Position, InOut<bf16>, InOut<bf16>);
type Attend = (In<bf16>, In<bf16>, In<bf16>, Position, InOut<bf16>);
type Pick = (In<f32>, u32, InOut<u32>, InOut<u32>, InOut<u32>);
type Convert = (In<u8>, u32, u32, u32, u32, InOut<bf16>);

pub struct Kernels {
    pub embed: Kernel<(Weights, In<u32>, Position, InOut<f32>)>,
    pub normalize: Kernel<(In<f32>, Weights, f32, InOut<bf16>)>,
    pub rotate: Kernel<Rotate>,
    pub attend: Kernel<Attend>,
    pub swiglu: Kernel<(In<bf16>, InOut<bf16>)>,
    pub pick: Kernel<Pick>,
    pub convert: Kernel<Convert>,
}

impl Kernels {
    pub fn compile(context: &Context, config: &Config, share: &Share) -> Result<Self> {
        let (dim, head, hidden) = (config.hidden_size, config.head(), share.hidden.len());
        let options = CompileOptions::new()
            .name("kernels.cu")
            .define("DIM", dim)
            .define("HEAD", head)
            .define("HEADS", share.queries.len() / head)
            .define("KV_HEADS", share.keys.len() / head)
            .define("HIDDEN", hidden)
            .define("PACK", 1 << (dim | head | 8).trailing_zeros())
            .define("THREADS", THREADS);
        let module = context.compile_with(include_str!("kernels.cu"), &options)?;
        Ok(Self {
            embed: module.kernel("embed")?,
            normalize: module.kernel("normalize")?,
            rotate: module.kernel("rotate")?,
            attend: module.kernel("attend")?,
            swiglu: module.kernel("swiglu")?,
            pick: module.kernel("pick")?,
            convert: module.kernel("convert")?,
        })
    }
}
