//! Products of `bf16` matrices, beside the same cuBLAS called directly, with its own defaults.

use std::ffi::{c_int, c_void};

use anyhow::{Context as _, Result, ensure};
use polygpu::{Backend, Buffer, Context, bf16};
use polygpu_blas::{Blas, Gemm, Kernels};
use polygpu_sys::cublas::*;
use polygpu_sys::search::Library;

use super::launch::BATCH;
use crate::measure::{Cost, Race, Role, Row, time, time_then};
use crate::rig::Rig;

type Queue<'a> = &'a mut dyn FnMut() -> Result<()>;
type Wait<'a> = &'a dyn Fn() -> Result<()>;

/// A linear layer: `rows` tokens of `k` values, times weights that are stored as `n` rows of `k`.
#[derive(Clone, Copy)]
struct Layer {
    rows: usize,
    k: usize,
    n: usize,
    /// The products take turns on this many copies of the weights.
    copies: usize,
}

impl Layer {
    fn square(side: usize) -> Self {
        Self { rows: side, k: side, n: side, copies: 1 }
    }
}

/// `on_gpu`, or a size that the CPU is soon done with.
fn sized(rig: &Rig, on_gpu: usize) -> usize {
    if rig.context.device().backend() == Backend::Host { on_gpu.min(256) } else { on_gpu }
}

/// The time of one product, from `count` in a row and the wait for them.
fn to_completion(count: usize) -> impl Fn(Queue<'_>, Wait<'_>) -> Result<Cost> {
    move |queue, wait| {
        let all = time(1, || (0..count).try_for_each(|_| queue()).and_then(|()| wait()))?;
        Ok(Cost { wall_ns: all.wall_ns / count as f64, cpu_ns: all.cpu_ns / count as f64 })
    }
}

/// A product of 8192³.
pub fn large(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let layer = Layer::square(sized(rig, 8192));
    Ok(vec![race(rig, name, (Kernels::Fastest, layer), 60, to_completion(4))?])
}

/// A product of 4096³ on the kernel that serves where there is no library.
pub fn tiled(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let layer = Layer::square(sized(rig, 4096));
    Ok(vec![race(rig, name, (Kernels::BuiltIn, layer), 20, to_completion(4))?])
}

/// The host's time to queue a product of 64³.
pub fn small(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let queuing =
        |queue: Queue<'_>, wait: Wait<'_>| queue().and_then(|()| time_then(BATCH, queue, wait));
    Ok(vec![race(rig, name, (Kernels::Fastest, Layer::square(64)), 300, queuing)?])
}

/// One row by 576 × 1,536, from 1,000 in a row.
pub fn row_small(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let layer = Layer { rows: 1, k: 576, n: 1536, copies: 1 };
    Ok(vec![race(rig, name, (Kernels::Fastest, layer), 60, to_completion(1000))?])
}

/// 1, 4 and 8 rows by 4,096 × 14,336, over weights that no cache holds. The case's own row is the one of
/// those at which polygpu does worst.
pub fn row_large(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    let mut all = Vec::new();
    for rows in [1, 4, 8] {
        let layer = Layer { rows, k: sized(rig, 4096), n: sized(rig, 14336), copies: 8 };
        let name = format!("{name}_{rows}");
        all.push(race(rig, &name, (Kernels::Fastest, layer), 60, to_completion(64))?);
    }
    let ratio = |row: &Row| row.time_ratio(Role::Raw).unwrap_or(1.0);
    let mut worst =
        all.iter().max_by(|a, b| ratio(a).total_cmp(&ratio(b))).expect("there are three").clone();
    worst.name = name.into();
    Ok([vec![worst], all].concat())
}

/// Random values, since zeros draw less power and so run faster.
fn random(len: usize, seed: u64) -> Vec<bf16> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect()
}

fn race(
    rig: &Rig,
    name: &str,
    (kernels, layer): (Kernels, Layer),
    rounds: usize,
    sample: impl Fn(Queue<'_>, Wait<'_>) -> Result<Cost>,
) -> Result<Row> {
    let (Layer { rows, k, n, copies }, sample) = (layer, &sample);
    let (blas, stream) = (Blas::with_kernels(&rig.context, kernels)?, rig.context.stream()?);
    let values = random(n * k, 1);
    let weights = (0..copies).map(|_| stream.upload(&values)).collect::<Result<Vec<_>, _>>()?;
    let (input, mut output) =
        (stream.upload(&random(rows * k, 2))?, stream.alloc::<bf16>(rows * n)?);
    stream.synchronize()?;
    // Both contenders use the same memory, and each waits for its work before the other's turn.
    let address = |buffer: &Buffer<bf16>| buffer.device_ptr().address();
    let addresses: Vec<_> = weights.iter().map(|it| [it, &input, &output].map(address)).collect();
    let (gemm, mut race) = (Gemm::row_major(rows, n, k).transpose_b(true), Race::default());
    race.add(Role::Polygpu, || {
        let mut turns = weights.iter().cycle();
        let mut queue = || {
            let weights = turns.next().context("there are no weights")?;
            Ok(blas.gemm(&stream, &gemm, &input, weights, &mut output)?)
        };
        sample(&mut queue, &|| Ok(stream.synchronize()?))
    });
    if let Some(peers) = &rig.peers {
        let (raw, own) = (&peers.raw, peers.raw.stream()?);
        let cublas = Cublas::new(&rig.context, cudaStream_t(own.handle.0))?;
        race.add(Role::Raw, move || {
            let (own, mut turns) = (&own, addresses.iter().cycle());
            let mut queue =
                || cublas.multiply(layer, *turns.next().context("there are no weights")?);
            sample(&mut queue, &|| raw.synchronize(own.handle))
        });
    }
    race.run(name, if rig.peers.is_some() { rounds } else { 3 })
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
    fn new(context: &Context, stream: cudaStream_t) -> Result<Self> {
        let blas = Blas::with_kernels(context, Kernels::Vendor)?;
        // SAFETY: polygpu has it open already, and never closes it.
        let library = unsafe { Library::open_file(blas.library().context("there is no cuBLAS")?) }?;
        let mut this = Self { functions: Functions::load(&library), handle: cublasHandle_t::NULL };
        cublas!(this, cublasCreate(&mut this.handle));
        cublas!(this, cublasSetStream(this.handle, stream));
        Ok(this)
    }

    fn multiply(&self, layer: Layer, [a, b, c]: [u64; 3]) -> Result<()> {
        let [rows, k, n] = [layer.rows, layer.k, layer.n].map(|size| size as c_int);
        let [alpha, beta] = [&1.0f32, &0.0].map(|it| std::ptr::from_ref(it).cast::<c_void>());
        cublas! { self, cublasGemmEx(
            self.handle, CUBLAS_OP_T, CUBLAS_OP_N, n, rows, k, alpha,
            a as _, CUDA_R_16BF, k, b as _, CUDA_R_16BF, k,
            beta, c as _, CUDA_R_16BF, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT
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
