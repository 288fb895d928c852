//! What the host backend presents.

use crate::{Error, Result, env};

/// The devices that the host backend presents, for [`Runtime::host`](crate::Runtime::host).
///
/// Large buffers take RAM only as they are touched, so the system can run out before a device does. A
/// grid has at most (2³¹ − 1) × 65,535 × 65,535 blocks, and with 64 lanes under 2³² threads on each
/// axis.
///
/// ```
/// use polygpu::{HostOptions, Runtime};
///
/// # if !cfg!(feature = "host") { return Ok(()); }
/// let runtime = Runtime::host(&HostOptions::new().devices(2).warp_size(64))?;
/// assert_eq!(runtime.device(1)?.wave_size(), 64);
/// # Ok::<(), polygpu::Error>(())
/// ```
///
/// # How work runs
///
/// - A stream is a thread with a queue. A call that would queue a 1,025th unfinished operation waits.
///   Priorities are accepted and have no effect.
/// - A launch's blocks are spread over all cores that the process may use.
/// - A block runs on one core, one thread after another. At the first barrier or warp operation its
///   threads become fibers. The lanes of one warp then take turns, each running until it next has to
///   wait, and the next warp runs when they are all at a barrier or have ended.
/// - Each barrier or warp operation costs each thread a few nanoseconds. A kernel is fastest when its
///   threads do much between them, as with 16-byte loads.
/// - `__activemask()` gives the lanes that reach the same call, once the rest of the warp is waiting. A
///   `__noinline__` function has one such call for all its callers.
/// - Threads that have returned are left out of barriers and masks, as are the missing lanes of a
///   partial warp. Shuffling from such a lane gives the caller's own value.
///
/// Stacks take address space, 320 KiB for each thread of a block, and only in a module that has a
/// barrier or a warp operation. Under `ulimit -v`, blocks take turns on as many sets of stacks as fit,
/// and a launch for which not even one fits is `OutOfMemory`.
///
/// Each stack has a guard region below it. Before Linux 6.13 a guard costs memory mappings, of which a
/// process has few. There, stacks past the first 20,000 (about 19 cores running blocks of 1,024)
/// have no guard.
///
/// Physical memory is a `memfd` with a granularity of 2 MiB, and holds a file descriptor if it can be
/// exported. All devices are one process, so each may do to a mapping the most that any is granted.
///
/// # Details of the language
///
/// - 16-bit and 8-bit floats, and intrinsics with a rounding mode, are computed in software and rounded
///   as NVIDIA's are. Widening a `bf16` is one shift, and an `f16` about ten instructions.
/// - An x86-64 CPU without FMA instructions fuses nothing, and refuses an image that needs them.
/// - `clock64()` counts nanoseconds, and `printf` writes to standard output at once.
/// - `Kernel::static_shared_bytes` counts only the `__shared__` variables in the kernel's own body.
/// - `__launch_bounds__` is read from the kernel's definition, not from an earlier declaration.
/// - A kernel parameter named like a type in the same list, as in `(half* x, int half)`, is a compile
///   error.
/// - A header that is not built in is the system's. One that declares library functions clashes with the
///   built-ins.
/// - Images that an earlier release compiled still run, but a fault in one aborts the process. Units
///   link only with those of their own release, since they share its scheduler. A mixture is an error
///   that says to rebuild them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HostOptions {
    pub(crate) devices: usize,
    pub(crate) warp_size: u32,
    pub(crate) memory_bytes: Option<usize>,
    pub(crate) checked: bool,
    pub(crate) seed: Option<u64>,
}

impl Default for HostOptions {
    fn default() -> Self {
        Self { devices: 1, warp_size: 32, memory_bytes: None, checked: false, seed: None }
    }
}

impl HostOptions {
    const MAX_DEVICES: usize = 64;

    /// One device with 32 lanes and as much memory as the machine has.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many devices there are, from 1 to 64. They share the CPU's cores.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Lanes in a warp: 32 as on NVIDIA, or 64 as on AMD's data-centre cards.
    pub fn warp_size(mut self, lanes: u32) -> Self {
        self.warp_size = lanes;
        self
    }

    /// The memory of each device. Allocating past it is an out-of-memory error.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// Looks for bugs in the kernels that its contexts compile, which then run many times slower.
    ///
    /// A finding, a failed `assert` or a trap is a [`DeviceFault`](crate::ErrorKind::DeviceFault)
    /// from the next wait. It spoils only the kernel's stream: the context lives on.
    ///
    /// A fault has the source line if `addr2line` is installed, as it is with GCC. Checked mode has run
    /// with GCC 12 and clang 14.
    ///
    /// | Bug | The fault also gives |
    /// |---|---|
    /// | A race in shared or device memory, within a block or between blocks | The other thread, and the variable or argument |
    /// | A read of shared, local or device memory that nothing has written | The variable or argument |
    /// | A read or write outside a buffer or view, shared memory, a `__device__` variable, a thread's own array, or memory from `malloc` | The variable or argument, and the offset |
    /// | A write to what was passed as `In`, or use of a buffer that is neither an argument nor declared with `Indirect`. Signals need no declaration. | The argument |
    /// | A misaligned load, store or atomic | The alignment that the type needs |
    /// | A shift by a negative count, or by the width or more | |
    /// | A float that its integer cannot hold, in a conversion with no cast | |
    /// | Warp operations that pair up across branches, which works only on NVIDIA's cards | |
    /// | Lanes of one warp at different barriers. With 64 lanes, the same for two warps of 32 that share a wave. | |
    /// | A branch around a barrier, or around a warp operation whose mask names the lane. As on a GPU, a thread may leave by `return`, also from a function that returns no value. | |
    /// | A mask that leaves out the caller or the source of `__shfl_sync` or `__shfl_xor_sync`, or that names lanes which wait elsewhere | |
    /// | An argument of the right size but the wrong class: integer, float, `f16`, `bf16` or pointer. A zero may stand for a null pointer. The kernel does not run. | Both types |
    /// | A failed `assert`, `__trap()`, an integer division by zero or one that overflows, a false `__builtin_assume`, or endless recursion | |
    ///
    /// ```
    /// use polygpu::{ErrorKind, HostOptions, InOut, Launch, Runtime};
    ///
    /// let context = Runtime::host(&HostOptions::new().checked(true))?.device(0)?.primary_context()?;
    /// let module = context.compile("__global__ void clear(float* x) { x[threadIdx.x] = 0; }")?;
    /// let (clear, stream) = (module.kernel::<(InOut<f32>,)>("clear")?, context.stream()?);
    /// let mut x = stream.alloc(31)?;
    /// // SAFETY: checked mode stops the last thread before it writes.
    /// unsafe { stream.launch(&clear, Launch::new(1, 32), (&mut x,))? };
    /// let error = stream.synchronize().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::DeviceFault);
    /// assert!(error.to_string().contains("at offset 124 of argument 0"));
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    ///
    /// # Races
    ///
    /// Two accesses race if different threads make them to the same byte, one of them writes, and
    /// nothing puts them in order. That does not depend on which thread happened to run first. These put
    /// them in order:
    ///
    /// - `__syncthreads()`, `polygpu_grid_sync()`, and a warp operation for the lanes of its mask;
    /// - a fence and then an atomic or a `volatile` store, for a thread that reads that flag.
    ///   `__threadfence_block()` counts only within the block. The reader needs no fence of its own.
    ///
    /// These are no findings:
    ///
    /// - A store that leaves the bytes as they were, as when many threads set one flag.
    /// - A read of shared memory that another warp writes, if its value is thrown away.
    /// - A plain read beside `atomicCAS`, `atomicMax` and the other atomics that are no sum, since code
    ///   often looks before it swaps. In shared memory, a read after a minimum or a maximum is a race
    ///   unless some thread has looked first.
    /// - A plain store that resets a counter or a flag which the thread has read.
    /// - `volatile` accesses and atomics among themselves, where they are flags. `volatile` data still
    ///   needs its `__syncwarp()` or its `__threadfence()`.
    ///
    /// # Values that are thrown away
    ///
    /// The upper lanes of a reduction often read memory that nothing has written, or the cells of the
    /// next warp, and nothing uses their results. So after such a read, checked mode runs the block
    /// again with other values for it. If the block then stores something else, the read is a fault.
    /// These runs leave no trace in memory or on standard output.
    ///
    /// An atomic on unwritten memory is a fault at once. A plain copy of a struct that is partly written
    /// is none, since the rest may be padding.
    ///
    /// New device and shared memory has all its bits set, which is NaN or −1. So has a shuffle from an
    /// absent lane.
    ///
    /// # After a fault
    ///
    /// The kernel stops, and the later kernels of its stream are skipped. Each wait for that stream then
    /// fails: synchronizing, downloading, and awaiting it or its events. Until the fault has been
    /// reported once, so does reading what the kernel wrote, on any stream, and `Context::synchronize`
    /// on the thread that launched it.
    ///
    /// Unlike on a GPU, the context lives on. Tests that share it pass, also those that run at the same
    /// time. A fault that nothing waited for is printed to standard error when the context goes.
    ///
    /// # What it cannot find
    ///
    /// - Kernels that were compiled ahead of time or linked from units run unchecked, and `Module::log`
    ///   says so.
    /// - An access that jumps far enough to land in another buffer of the same launch passes. So does
    ///   one from a view into an adjacent view that is also declared.
    /// - An overrun of a thread's own array is seen only where the compiler can trace the address to the
    ///   array, so not in a `__noinline__` function or through a pointer that a loop advances. Such an
    ///   overrun can crash the process, and so can a call through a bad function pointer.
    /// - Races between two launches, and in memory from `malloc`, are not looked for.
    /// - `volatile` data is told from a flag by how it is used. A single word that lacks its
    ///   `__syncwarp()` passes, as does a sum that blocks add to through `volatile`, and all such data
    ///   in a block where some thread spins.
    /// - Any warp operation counts as a `__syncwarp()` of its mask, and one thread's fence before a
    ///   barrier counts for all threads.
    /// - A large launch can hide a rare race. The record of a word that several threads use gives way to
    ///   that of another word about 1 MiB on. In a grid of over 1,024 blocks, two accesses within
    ///   nanoseconds can miss each other.
    /// - A barrier in a function of your own counts as one barrier, from wherever that function is
    ///   called.
    /// - Device memory counts as unwritten only if it is from `Stream::alloc` outside a capture or from
    ///   `Context::alloc_uncached`, and only in its first 256 MiB. A copy of unwritten memory counts as
    ///   written.
    /// - A block cannot be run again if it uses `malloc` or a signal, or makes over 131,072 stores and
    ///   atomics to device memory. Then each race and each read of unwritten device memory is a fault,
    ///   and no read of unwritten shared or local memory is.
    /// - The sign of an integer argument, the fields of a struct and the element type of a pointer are
    ///   not compared.
    /// - Code that the compiler removes is not checked, nor the strings that `printf` reads.
    /// - clang finds less than GCC. It passes most overruns of a `const` table or of a thread's own
    ///   array, a plain read beside an `atomicAdd` of floats in device memory, and a misaligned load of
    ///   a vector whose fields are then used apart. Some of its faults have no line.
    /// - A block that spins until an earlier one has run may hang, since that one may now come later.
    /// - The GPU's own rounding, its weaker memory order, and code under `#if POLYGPU_CUDA` never run
    ///   here.
    ///
    /// # Memory
    ///
    /// Its records take twice the memory that a launch uses of the buffers which it may write, and up to
    /// 16 MiB more. The process keeps up to 64 MiB of that for later launches. Each buffer from a cache
    /// takes 256 bytes more, as a gap before the next, and the statistics count that.
    pub fn checked(mut self, checked: bool) -> Self {
        self.checked = checked;
        self
    }

    /// Chooses the shuffled order of a graph's nodes, and in [checked](Self::checked) mode of
    /// threads and blocks. The default comes from `POLYGPU_HOST_SHUFFLE`.
    ///
    /// With a seed, a checked launch runs its blocks one after another, so that it replays exactly.
    ///
    /// Checked mode's default is 1, which never runs the first block or thread first. A grid of over
    /// 1,024 blocks is not shuffled, and only starts at another block. In a shuffled graph, other
    /// libraries' calls keep their order.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The defaults, as the `POLYGPU_HOST_` variables change them.
    pub(crate) fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            devices: env::HOST_DEVICES.parse()?.unwrap_or(defaults.devices),
            warp_size: env::HOST_WARP_SIZE.parse()?.unwrap_or(defaults.warp_size),
            checked: env::HOST_CHECK.switch()?.unwrap_or(defaults.checked),
            ..defaults
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !(1..=Self::MAX_DEVICES).contains(&self.devices) {
            let (max, asked) = (Self::MAX_DEVICES, self.devices);
            return Err(Error::invalid(format!(
                "the host backend presents 1 to {max} devices, not {asked}"
            )));
        }
        if !matches!(self.warp_size, 32 | 64) {
            return Err(Error::invalid(format!(
                "a host warp has 32 or 64 lanes, not {}",
                self.warp_size
            )));
        }
        Ok(())
    }
}
