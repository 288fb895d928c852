//! What the scenarios run, and how they look at errors.

use anyhow::Result;
use polygpu::{Backend, Buffer, Context, Error, ErrorKind, In, InOut, Kernel, Launch, Stream};
use polygpu_standin::scenario::{each, require_bare_machine};
use polygpu_standin::{Spec, Standin};

pub const SOURCE: &str = include_str!("kernels.cu");
pub const LEN: usize = 300;
/// One release of each vendor.
pub const VENDORS: [Spec; 2] = [Spec::cuda(13, 0), Spec::hip(7, 2)];

pub fn backend(spec: Spec) -> Backend {
    spec.by_vendor(Backend::Cuda, Backend::Rocm)
}

/// All that a launch needs. `x` holds ones, and `y` starts as twos.
pub struct Saxpy {
    pub stream: Stream,
    pub kernel: Kernel<(f32, In<f32>, InOut<f32>, u32)>,
    pub x: Buffer<f32>,
    pub y: Buffer<f32>,
}

impl Saxpy {
    pub fn new(context: &Context) -> polygpu::Result<Self> {
        let (stream, kernel) = (context.stream()?, context.compile(SOURCE)?.kernel("saxpy")?);
        Ok(Self { x: stream.upload(&[1.0; LEN])?, y: stream.upload(&[2.0; LEN])?, stream, kernel })
    }

    /// Queues adding 3 to each element of `y`.
    pub fn launch(&mut self) -> polygpu::Result<()> {
        let arguments = (3.0, &self.x, &mut self.y, LEN as u32);
        // SAFETY: the kernel touches only the first `n` elements of `x` and `y`.
        unsafe { self.stream.launch(&self.kernel, Launch::linear(LEN), arguments) }
    }

    #[track_caller]
    pub fn expect(&self, value: f32) -> Result<()> {
        assert_eq!(self.stream.download(&self.y)?, [value; LEN]);
        Ok(())
    }
}

pub fn saxpy(context: &Context) -> Result<()> {
    let mut job = Saxpy::new(context)?;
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
