//! What the scenarios run, and how they look at errors.

use anyhow::Result;
use polygpu::{
    AsView, AsViewMut, Backend, Buffer, Context, Error, ErrorKind, In, InOut, Kernel, Launch,
    Module, Runtime, Stream, View, ViewMut,
};
use polygpu_standin::scenario::{each, require_bare_machine};
use polygpu_standin::{DRIVERS, Spec, Standin};

pub const SOURCE: &str = include_str!("kernels.cu");
pub const LEN: usize = 300;
/// The granularity of virtual memory.
pub const PAGE: usize = 2 << 20;
/// One release of each vendor.
pub const VENDORS: [Spec; 2] = [Spec::cuda(13, 0), Spec::hip(7, 2)];
/// Without these, a small download goes straight to its target.
pub const PINNED_ALLOCATION: &[&str] = &["cuMemHostAlloc", "hipHostMalloc"];

pub type SaxpyKernel = Kernel<(f32, In<f32>, InOut<f32>, u32)>;

/// The releases that report a kernel's fault. Before 7.0, HIP aborts the process instead.
pub fn fault_survivors() -> Vec<Spec> {
    DRIVERS.into_iter().filter(|spec| spec.version >= (7, 0)).collect()
}

pub fn hip_releases() -> Vec<Spec> {
    DRIVERS.into_iter().filter(|spec| spec.is_hip_in(..)).collect()
}

/// Whether the stream stays busy, however often it is asked.
pub fn is_held(stream: &Stream) -> bool {
    (0..20).all(|_| !stream.is_idle().unwrap())
}

/// Runs `body` while `stream` waits for a signal. A call that waits for the stream is then a hang,
/// which ends the scenario.
pub fn while_held<T>(stream: &Stream, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let gate = stream.context().signals::<u32>(1)?;
    stream.signal(&[gate.wait_equal(0, 1)])?;
    let outcome = body();
    assert!(is_held(stream));
    gate.store(0, 1)?;
    outcome
}

pub fn backend(spec: Spec) -> Backend {
    spec.by_vendor(Backend::Cuda, Backend::Rocm)
}

/// [`each`], with the driver installed and a stream on its first device.
pub fn each_with_stream(
    specs: &[Spec],
    body: impl Fn(&Standin, &Stream) -> Result<()>,
) -> Result<()> {
    each(specs, |spec| body(spec.force()?.driver, &Context::gpu()?.stream()?))
}

/// Runs a `step` that has to work at the second attempt, and keeps the first one's error.
#[track_caller]
pub fn retry(first: &mut polygpu::Result<()>, mut step: impl FnMut() -> polygpu::Result<()>) {
    if let Err(error) = step() {
        *first = Err(error);
        step().expect("a retry works");
    }
}

pub fn both_contexts(spec: Spec) -> Result<[Context; 2]> {
    let runtime = Runtime::load(backend(spec))?;
    Ok([runtime.device(0)?.primary_context()?, runtime.device(1)?.primary_context()?])
}

/// Elements that all differ, so that a misplaced one shows.
pub fn numbers(len: usize) -> Vec<u32> {
    (1..=len as u32).collect()
}

/// How many of `calls` contain `part`.
pub fn count(calls: &[String], part: &str) -> usize {
    calls.iter().filter(|call| call.contains(part)).count()
}

/// All that a launch needs. `x` holds ones, and `y` starts as twos.
pub struct Saxpy {
    pub stream: Stream,
    pub kernel: SaxpyKernel,
    pub x: Buffer<f32>,
    pub y: Buffer<f32>,
}

impl Saxpy {
    pub fn new(context: &Context) -> polygpu::Result<Self> {
        Self::of(&context.compile(SOURCE)?)
    }

    pub fn of(module: &Module) -> polygpu::Result<Self> {
        let (stream, kernel) = (module.context().stream()?, module.kernel("saxpy")?);
        Ok(Self { x: stream.upload(&[1.0; LEN])?, y: stream.upload(&[2.0; LEN])?, stream, kernel })
    }

    /// Queues adding 3 to each element of `y`.
    pub fn launch(&mut self) -> polygpu::Result<()> {
        add_thrice(&self.stream, &self.kernel, self.x.as_view(), self.y.as_view_mut())
    }

    #[track_caller]
    pub fn expect(&self, value: f32) -> Result<()> {
        assert_eq!(self.stream.download(&self.y)?, [value; LEN]);
        Ok(())
    }
}

/// Queues `y += 3 * x`.
pub fn add_thrice(
    stream: &Stream,
    kernel: &SaxpyKernel,
    x: View<'_, f32>,
    mut y: ViewMut<'_, f32>,
) -> polygpu::Result<()> {
    let len = x.len().min(y.len());
    // SAFETY: the kernel touches only the first `n` elements of `x` and `y`.
    unsafe { stream.launch(kernel, Launch::linear(len), (3.0, &x, &mut y, len as u32)) }
}

pub fn saxpy(context: &Context) -> Result<()> {
    saxpy_of(&context.compile(SOURCE)?)
}

pub fn saxpy_of(module: &Module) -> Result<()> {
    let mut job = Saxpy::of(module)?;
    job.launch()?;
    job.expect(5.0)
}

/// Launches `trap` or `nothing`.
pub fn launch_bare(stream: &Stream, kernel: &Kernel<()>, launch: Launch) -> polygpu::Result<()> {
    // SAFETY: these kernels touch no memory.
    unsafe { stream.launch(kernel, launch, ()) }
}

/// The error in `outcome`, which has to be of `kind` and to say each of `words`.
#[track_caller]
pub fn refused<T>(outcome: polygpu::Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
    error
}

/// [`each`], where the search must not meet a real installation.
pub fn each_on_bare_machine(specs: &[Spec], body: impl Fn(Spec) -> Result<()>) -> Result<()> {
    require_bare_machine();
    each(specs, body)
}

/// Rewrites the file of `standin`.
pub fn damage(standin: &Standin, edit: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let mut bytes = std::fs::read(standin.path())?;
    edit(&mut bytes);
    Ok(std::fs::write(standin.path(), bytes)?)
}

/// Makes a library one for s390x.
pub fn for_another_processor(bytes: &mut [u8]) {
    bytes[18..20].copy_from_slice(&22u16.to_le_bytes());
}
