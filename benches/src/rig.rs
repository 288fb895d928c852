//! What every case starts from: the same kernels, loaded by each contender.

use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use cudarc::driver::{CudaContext, CudaModule};
use polygpu::{Backend, Context, In, InOut, Kernel, Module, Probe};

use crate::raw::Raw;

pub const SOURCE: &str = include_str!("kernels.cu");

/// The parameters of every kernel in `kernels.cu`.
pub type Binary = Kernel<(In<f32>, In<f32>, InOut<f32>, u32)>;

pub struct Rig {
    pub context: Context,
    pub module: Module,
    /// Only on NVIDIA. Elsewhere polygpu runs alone.
    pub peers: Option<Peers>,
}

pub struct Peers {
    pub raw: Raw,
    pub cudarc: Arc<CudaContext>,
    pub cudarc_module: Arc<CudaModule>,
}

impl Rig {
    pub fn new() -> Result<Self> {
        let context = Context::gpu_or_host()?;
        let module = context.compile(SOURCE)?;
        let peers = (context.device().backend() == Backend::Cuda).then(Peers::new).transpose()?;
        Ok(Self { context, module, peers })
    }
}

impl Peers {
    fn new() -> Result<Self> {
        let ptx = cudarc::nvrtc::compile_ptx(SOURCE)?;
        let library = Probe::of(Backend::Cuda)?.library().context("CUDA has no library")?;
        let raw = Raw::new(library.path(), &CString::new(ptx.to_src())?)?;
        let cudarc = CudaContext::new(0)?;
        Ok(Self { raw, cudarc_module: cudarc.load_module(ptx)?, cudarc })
    }
}
