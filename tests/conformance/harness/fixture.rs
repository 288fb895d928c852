//! What a test is given: a context that all tests share, and modules that are compiled once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use polygpu::vmm::Location;
use polygpu::{
    AsView, AsViewMut, Backend, Buffer, Capabilities, Context, Device, DevicePtr, ErrorKind,
    HostOptions, In, InOut, Kernel, Launch, Module, Runtime, Stream,
};

use super::{Outcome, Stop, flag, require, sized};

pub const MIB: usize = 1 << 20;

pub const ADVANCED: &str = include_str!("../../kernels/advanced.cu");
pub const BASIC: &str = include_str!("../../kernels/basic.cu");
pub const BLOCK: &str = include_str!("../../kernels/block.cu");
pub const NUMBERS: &str = include_str!("../../kernels/numbers.cu");
pub const WARP: &str = include_str!("../../kernels/warp.cu");

/// What the tests of one backend share.
pub(super) struct Shared {
    pub backend: Backend,
    context: OnceLock<polygpu::Result<Context>>,
    modules: Mutex<HashMap<&'static str, Arc<OnceLock<polygpu::Result<Module>>>>>,
}

impl Shared {
    /// It is never dropped, since a test that timed out may still be using it.
    pub fn new(backend: Backend) -> &'static Self {
        Box::leak(Box::new(Self { backend, context: OnceLock::new(), modules: Mutex::default() }))
    }

    /// Why the backend cannot run here: it has no device, no driver or no compiler.
    pub fn absence(&self) -> Option<String> {
        let absent = [ErrorKind::NoDevice, ErrorKind::Unavailable, ErrorKind::Unsupported];
        let error = self.module(BASIC).err().filter(|error| absent.contains(&error.kind()));
        error.map(|error| error.to_string())
    }

    pub fn context(&self) -> polygpu::Result<Context> {
        let open = || {
            let device = Runtime::load(self.backend)?.device(0)?;
            eprintln!("testing {device}, with {} lanes", device.wave_size());
            device.primary_context()
        };
        self.context.get_or_init(open).clone()
    }

    fn module(&self, source: &'static str) -> polygpu::Result<Module> {
        let slot =
            self.modules.lock().expect("no holder panics").entry(source).or_default().clone();
        slot.get_or_init(|| self.context()?.compile(source)).clone()
    }
}

/// The backend under test.
pub struct Fixture {
    pub backend: Backend,
    /// The primary context of the first device.
    pub context: Context,
    pub(super) name: String,
    shared: &'static Shared,
}

impl Fixture {
    pub(super) fn new(name: String, shared: &'static Shared) -> Outcome<Self> {
        Ok(Self { backend: shared.backend, context: shared.context()?, name, shared })
    }

    pub fn device(&self) -> &Device {
        self.context.device()
    }

    /// A new stream.
    pub fn stream(&self) -> Outcome<Stream> {
        Ok(self.context.stream()?)
    }

    /// One of the files in `tests/kernels`.
    pub fn module(&self, source: &'static str) -> Outcome<Module> {
        Ok(self.shared.module(source)?)
    }

    pub fn basic(&self) -> Outcome<Basic> {
        Basic::new(&self.module(BASIC)?)
    }

    /// A context that is not the shared one. Without one the test is skipped.
    pub fn other_context(&self) -> Outcome<Context> {
        if self.device().capabilities().contains(Capabilities::SEPARATE_CONTEXTS) {
            return Ok(self.device().create_context()?);
        }
        let second = self.device().runtime().devices().nth(1);
        let reason = "there is one device, and it has no separate contexts";
        Ok(second.ok_or(Stop::Skipped(reason.into()))?.primary_context()?)
    }

    /// Skips the test unless the device has `capability`.
    pub fn require(&self, capability: Capabilities) -> Outcome {
        let missing = capability - self.device().capabilities();
        require(missing.is_empty(), &format!("the device lacks {missing:?}"))
    }

    /// Whether the backend is the host's in checked mode.
    pub fn is_checked(&self) -> bool {
        self.backend == Backend::Host && flag("POLYGPU_HOST_CHECK")
    }

    /// Skips a test whose kernels use buffers that their launches do not declare, in checked mode.
    pub fn require_undeclared_use(&self) -> Outcome {
        require(!self.is_checked(), "it hides a buffer from a launch, which checked mode finds")
    }

    /// Skips a test that counts the bytes of a heap, in checked mode.
    pub fn require_exact_sizes(&self) -> Outcome {
        require(!self.is_checked(), "checked mode puts a gap after each buffer")
    }

    /// Empties the shared context's cache and caps it at `bytes`, until the result is dropped.
    pub fn cache_limit(&self, bytes: usize) -> Outcome<CacheLimit> {
        let restore =
            CacheLimit(self.context.clone(), self.context.memory_cache_stats()?.limit_bytes);
        self.context.trim()?;
        self.context.set_memory_cache_limit(bytes)?;
        Ok(restore)
    }

    /// The granularity of device memory. Without virtual memory the test is skipped.
    pub fn page(&self) -> Outcome<usize> {
        self.require(Capabilities::VIRTUAL_MEMORY)?;
        Ok(self.context.granularity(Location::Device)?)
    }

    /// Free device memory, once all that was dropped has gone back.
    pub fn settled_memory(&self) -> Outcome<usize> {
        self.context.trim()?;
        Ok(self.context.free_memory()?)
    }

    /// Free device memory is `expected` now: on a GPU, but for what its driver keeps for itself.
    #[track_caller]
    pub fn assert_free(&self, expected: usize) {
        let margin = if self.backend == Backend::Host { 0 } else { 16 * MIB };
        let free = self.context.free_memory().expect("the device tells its free memory");
        assert!(free.abs_diff(expected) <= margin, "{free} bytes are free, not {expected}");
    }

    /// The context still allocates, launches and copies.
    pub fn check_usable(&self) -> Outcome {
        self.basic()?.check(&self.stream()?)
    }
}

/// Puts a context's earlier cache limit back.
pub struct CacheLimit(Context, usize);

impl Drop for CacheLimit {
    fn drop(&mut self) {
        // Only a dead context refuses, and the test has reported that.
        let _ = self.0.set_memory_cache_limit(self.1);
    }
}

/// The first context of a new host runtime.
pub fn host_context(options: &HostOptions) -> Outcome<Context> {
    Ok(Runtime::host(options)?.device(0)?.primary_context()?)
}

/// Contexts on two devices of one runtime. Without a second device the test is skipped.
pub fn two_devices(fx: &Fixture) -> Outcome<(Context, Context)> {
    let runtime = match fx.backend {
        Backend::Host => Runtime::host(&HostOptions::new().devices(2))?,
        _ => fx.device().runtime().clone(),
    };
    require(runtime.devices().len() > 1, "there is one device")?;
    Ok((runtime.device(0)?.primary_context()?, runtime.device(1)?.primary_context()?))
}

/// Safe launches of the kernels in `basic.cu`.
pub struct Basic {
    add: Kernel<Add>,
    increment: Kernel<(InOut<u32>, u32)>,
    slow_copy: Kernel<SlowCopy>,
    hidden_slow_copy: Kernel<HiddenSlowCopy>,
    stall: Buffer<u32>,
    rounds: u32,
}

type Add = (In<u32>, In<u32>, InOut<u32>, u32);
type SlowCopy = (In<u32>, u32, In<u32>, InOut<u32>, u32);
type HiddenSlowCopy = (In<u32>, u32, DevicePtr<u32>, DevicePtr<u32>, u32);

impl Basic {
    pub fn new(module: &Module) -> Outcome<Self> {
        let stream = module.context().stream()?;
        let stall = stream.zeros(1)?;
        stream.synchronize()?;
        // Some tens of milliseconds: a CPU's load takes nanoseconds, and a GPU's hundreds of them.
        let on_host = module.context().device().backend() == Backend::Host;
        // Checked mode takes about as long as a GPU over a volatile load.
        let on_a_cpu = if module.context().is_checked() { 400_000 } else { 20_000_000 };
        Ok(Self {
            add: module.kernel("add")?,
            increment: module.kernel("increment")?,
            slow_copy: module.kernel("slow_copy")?,
            hidden_slow_copy: module.kernel("slow_copy")?,
            stall,
            rounds: if on_host { on_a_cpu } else { sized(100_000, 2_000) },
        })
    }

    pub fn add(
        &self,
        stream: &Stream,
        a: &impl AsView<Element = u32>,
        b: &impl AsView<Element = u32>,
        sum: &mut impl AsViewMut<Element = u32>,
    ) -> polygpu::Result<()> {
        let n = a.as_view().len().min(b.as_view().len()).min(sum.as_view().len());
        // SAFETY: every buffer has the first `n` elements.
        unsafe { stream.launch(&self.add, Launch::linear(n), (a, b, sum, n as u32)) }
    }

    pub fn increment(
        &self,
        stream: &Stream,
        values: &mut impl AsViewMut<Element = u32>,
    ) -> polygpu::Result<()> {
        let n = values.as_view().len();
        // SAFETY: `n` is the buffer's length.
        unsafe { stream.launch(&self.increment, Launch::linear(n), (values, n as u32)) }
    }

    /// A copy that starts long after the calls that follow it have been made.
    pub fn slow_copy(
        &self,
        stream: &Stream,
        from: &impl AsView<Element = u32>,
        to: &mut impl AsViewMut<Element = u32>,
    ) -> polygpu::Result<()> {
        let n = from.as_view().len().min(to.as_view().len()) as u32;
        let arguments = (&self.stall, self.rounds, from, to, n);
        // SAFETY: `stall` holds a zero, and both buffers have the first `n` elements.
        unsafe { stream.launch(&self.slow_copy, Launch::new(1, 1), arguments) }
    }

    /// Keeps `stream` busy for as long as a slow copy takes.
    pub fn delay(&self, stream: &Stream) -> polygpu::Result<()> {
        self.slow_copy(stream, &self.stall, &mut stream.alloc(0)?)
    }

    /// Makes slow copies take a `fraction`th of their time.
    pub fn hurried(self, fraction: u32) -> Self {
        Self { rounds: self.rounds / fraction, ..self }
    }

    /// A slow copy of `n` elements that polygpu cannot order, since it sees only addresses.
    ///
    /// # Safety
    /// Both sides have `n` elements, and live until the copy has finished.
    pub unsafe fn hidden_slow_copy(
        &self,
        stream: &Stream,
        from: DevicePtr<u32>,
        to: DevicePtr<u32>,
        n: usize,
    ) -> polygpu::Result<()> {
        let arguments = (&self.stall, self.rounds, from, to, n as u32);
        // SAFETY: `stall` holds a zero, and the caller vouches for the rest.
        unsafe { stream.launch(&self.hidden_slow_copy, Launch::new(1, 1), arguments) }
    }

    /// An upload, a launch and a download work on `stream`.
    pub fn check(&self, stream: &Stream) -> Outcome {
        let mut values = stream.upload(&[1, 2, 3])?;
        self.increment(stream, &mut values)?;
        assert_eq!(stream.download(&values)?, [2, 3, 4]);
        Ok(())
    }
}

/// Runs nvcc with these space-separated `options` on `source`, and gives the file that it writes.
/// Without nvcc, or on another backend, the test is skipped.
pub fn nvcc(fx: &Fixture, source: &str, options: &str) -> Outcome<tempfile::TempPath> {
    require(fx.backend == Backend::Cuda, "nvcc is NVIDIA's")?;
    let input = tempfile::Builder::new().suffix(".cu").tempfile()?;
    std::fs::write(&input, source)?;
    let output = tempfile::NamedTempFile::new()?.into_temp_path();
    // An archiver would add to it.
    std::fs::remove_file(&output)?;
    let options = options.replace("{sm}", fx.device().architecture().trim_start_matches("sm_"));
    let ran = ["nvcc", "/usr/local/cuda/bin/nvcc"].into_iter().find_map(|nvcc| {
        let mut command = std::process::Command::new(nvcc);
        command.args(options.split(' ')).arg(input.path()).arg("-o").arg(&output).output().ok()
    });
    let ran = ran.ok_or(Stop::Skipped("nvcc is not installed".into()))?;
    assert!(ran.status.success(), "{ran:?}");
    Ok(output)
}
