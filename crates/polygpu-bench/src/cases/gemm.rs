//! Products of `bf16` matrices, beside the same cuBLAS called directly, with its own defaults.

use std::ffi::{c_int, c_void};

use anyhow::{Context as _, Result, ensure};
use polygpu::{Buffer, Stream, bf16};
use polygpu_blas::{Blas, Gemm};
use polygpu_sys::cublas::*;
use polygpu_sys::search::Library;

use super::launch::BATCH;
use crate::measure::{Cost, Race, Role, Row, time, time_then};
use crate::rig::Rig;

type Queue<'a> = &'a mut dyn FnMut() -> Result<()>;
type Wait<'a> = &'a dyn Fn() -> Result<()>;

/// The time of one product of 8192³, from four in a row and the wait for them.
pub fn large(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    const IN_A_ROW: usize = 4;
    let side = if rig.context.device().backend() == polygpu::Backend::Host { 256 } else { 8192 };
    race(rig, name, (side, 60), |queue, wait| {
        let all = time(1, || (0..IN_A_ROW).try_for_each(|_| queue()).and_then(|()| wait()))?;
        Ok(Cost { wall_ns: all.wall_ns / IN_A_ROW as f64, cpu_ns: all.cpu_ns / IN_A_ROW as f64 })
    })
}

/// The host's time to queue a product of 64³.
pub fn small(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    race(rig, name, (64, 300), |queue, wait| {
        queue()?;
        time_then(BATCH, queue, wait)
    })
}

/// Random values, since zeros draw less power and so run faster.
fn matrix(stream: &Stream, side: usize, seed: u64) -> Result<Buffer<bf16>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<_> = (0..side * side).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect();
    Ok(stream.upload(&values)?)
}

fn race(
    rig: &Rig,
    name: &str,
    (side, rounds): (usize, usize),
    sample: fn(Queue<'_>, Wait<'_>) -> Result<Cost>,
) -> Result<Vec<Row>> {
    let (blas, stream) = (Blas::new(&rig.context)?, rig.context.stream()?);
    let (a, b, mut c) =
        (matrix(&stream, side, 1)?, matrix(&stream, side, 2)?, matrix(&stream, side, 3)?);
    stream.synchronize()?;
    // Both contenders use the same memory, and each waits for its work before the other's turn.
    let addresses = [&a, &b, &c].map(|it| it.device_ptr().address());
    let (gemm, mut race) =
        (Gemm::column_major(side, side, side).transpose_a(true), Race::default());
    race.add(Role::Polygpu, || {
        let mut queue = || Ok(blas.gemm(&stream, &gemm, &a, &b, &mut c)?);
        sample(&mut queue, &|| Ok(stream.synchronize()?))
    });
    if let Some(peers) = &rig.peers {
        let (raw, own) = (&peers.raw, peers.raw.stream()?);
        let cublas = Cublas::new(&blas, cudaStream_t(own.handle.0))?;
        race.add(Role::Raw, move || {
            let own = &own;
            sample(&mut || cublas.multiply(side as c_int, addresses), &|| {
                raw.synchronize(own.handle)
            })
        });
    }
    Ok(vec![race.run(name, if rig.peers.is_some() { rounds } else { 3 })?])
}

struct Cublas {
    functions: Functions,
    handle: cublasHandle_t,
}

/// Calls cuBLAS, and returns from the function on failure.
macro_rules! cublas {
    ($this:expr, $name:ident($($argument:expr),*)) => {{
        let function = $this.functions.$name.context(stringify!($name))?;
        // SAFETY: the handle is live, and the matrices outlive the work.
        let status = unsafe { function($($argument),*) };
        ensure!(status == CUBLAS_STATUS_SUCCESS, "{} returned {}", stringify!($name), status.0);
    }};
}

impl Cublas {
    fn new(blas: &Blas, stream: cudaStream_t) -> Result<Self> {
        // SAFETY: polygpu has it open already, and never closes it.
        let library = unsafe { Library::open_file(blas.library().context("there is no cuBLAS")?) }?;
        let mut this = Self { functions: Functions::load(&library), handle: cublasHandle_t::NULL };
        cublas!(this, cublasCreate(&mut this.handle));
        cublas!(this, cublasSetStream(this.handle, stream));
        Ok(this)
    }

    fn multiply(&self, side: c_int, [a, b, c]: [u64; 3]) -> Result<()> {
        let [alpha, beta] = [&1.0f32, &0.0].map(|it| std::ptr::from_ref(it).cast::<c_void>());
        cublas! { self, cublasGemmEx(
            self.handle, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, alpha,
            a as _, CUDA_R_16BF, side, b as _, CUDA_R_16BF, side,
            beta, c as _, CUDA_R_16BF, side, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT
        ) }
        Ok(())
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and cuBLAS refuses a null one.
        self.functions.cublasDestroy.map(|destroy| unsafe { destroy(self.handle) });
    }
}
