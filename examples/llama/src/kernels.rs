//! `kernels.cu`, compiled for one model and one device, with each kernel's Rust signature.

use polygpu::{
    Backend, Bool, CompileOptions, Context, In, InOut, Kernel, Launch, Optional, Result, bf16,
};

use crate::config::{Config, Share};

pub const THREADS: usize = 256;

type Weights = In<bf16>;
type Position = In<u32>;
type Project = (Weights, u32, In<f32>, Weights, f32, Bool, Optional<Position>, InOut<bf16>);
type Score = (Weights, u32, In<f32>, Weights, f32, InOut<f32>);
type Rotate = (InOut<bf16>, u32, Bool, In<f32>, Position);
type Convert = (In<u8>, u32, u32, u32, u32, InOut<bf16>);
type Attend = (In<bf16>, In<bf16>, In<bf16>, Position, InOut<bf16>);
type AddHidden = (Weights, In<bf16>, In<bf16>, f32, InOut<f32>);
type Pick = (In<f32>, u32, InOut<u32>, InOut<u32>, InOut<u32>);

pub struct Kernels {
    pub embed: Kernel<(Weights, In<u32>, Position, InOut<f32>)>,
    pub rotate: Kernel<Rotate>,
    pub attend: Kernel<Attend>,
    pub normalize: Kernel<(In<f32>, Weights, f32, InOut<bf16>)>,
    pub swiglu: Kernel<(In<bf16>, InOut<bf16>)>,
    pub project: Kernel<Project>,
    pub score: Kernel<Score>,
    pub add_attention: Kernel<(Weights, In<bf16>, f32, InOut<f32>)>,
    pub add_hidden: Kernel<AddHidden>,
    pub pick: Kernel<Pick>,
    pub convert: Kernel<Convert>,
    rows_per_block: usize,
}

impl Kernels {
    pub fn compile(context: &Context, config: &Config, share: &Share) -> Result<Self> {
        let (dim, head, hidden) = (config.hidden_size, config.head(), share.hidden.len());
        // A GPU wants many warps, that each read one stretch of memory. A CPU has few cores, and
        // its shuffles are slow.
        let (lanes, rows) =
            if context.device().backend() == Backend::Host { (2, 8) } else { (32, 1) };
        let options = CompileOptions::new()
            .name("kernels.cu")
            .define("DIM", dim)
            .define("HEAD", head)
            .define("HEADS", share.queries.len() / head)
            .define("KV_HEADS", share.keys.len() / head)
            .define("HIDDEN", hidden)
            .define("PACK", 1 << (dim | head | hidden | 8).trailing_zeros())
            .define("THREADS", THREADS)
            .define("LANES", lanes)
            .define("ROWS", rows);
        let module = context.compile_with(include_str!("kernels.cu"), &options)?;
        Ok(Self {
            embed: module.kernel("embed")?,
            rotate: module.kernel("rotate")?,
            attend: module.kernel("attend")?,
            normalize: module.kernel("normalize")?,
            swiglu: module.kernel("swiglu")?,
            project: module.kernel("project")?,
            score: module.kernel("score")?,
            add_attention: module.kernel("add_attention")?,
            add_hidden: module.kernel("add_hidden")?,
            pick: module.kernel("pick")?,
            convert: module.kernel("convert")?,
            rows_per_block: THREADS / lanes * rows,
        })
    }

    /// The launch for the product of a vector and a matrix of `rows` rows.
    pub fn over_rows(&self, rows: usize) -> Launch {
        Launch::new(rows.div_ceil(self.rows_per_block), THREADS)
    }
}
