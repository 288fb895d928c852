//! Plain values that describe devices.

use std::fmt;

/// The 16 bytes by which a driver names a device. AMD cards without a serial number share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid(pub(crate) [u8; 16]);

impl Uuid {
    /// The bytes as the driver gave them.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.0.iter().enumerate() {
            let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

/// The bounds within which a device launches kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Most threads in one block.
    pub max_threads_per_block: u32,
    /// Largest block, on each axis.
    pub max_block: [u32; 3],
    /// Largest grid, in blocks on each axis.
    pub max_grid: [u32; 3],
    /// Largest grid × block on any one axis. AMD counts it in 32 bits.
    pub max_threads_per_axis: u64,
    /// Most shared memory of a block, static and dynamic together, in bytes.
    pub max_shared_bytes_per_block: usize,
    /// Shared memory of one multiprocessor, in bytes.
    pub shared_bytes_per_multiprocessor: usize,
    /// Most threads resident on one multiprocessor.
    pub max_threads_per_multiprocessor: u32,
    /// Streaming multiprocessors, compute units or CPU cores.
    pub multiprocessors: u32,
}

bitflags::bitflags! {
    /// What a device can do beyond the basics. Asking for a missing one is
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Capabilities: u64 {
        /// Contexts beside the primary one.
        const SEPARATE_CONTEXTS = 1 << 0;
        /// Stream priorities affect scheduling.
        const STREAM_PRIORITIES = 1 << 1;
        /// Pinning memory that the program already has.
        const HOST_REGISTRATION = 1 << 2;
        /// Managed memory that the host may use while kernels run.
        const MANAGED_MEMORY = 1 << 3;
        /// Reserving addresses, and mapping physical memory at them.
        const VIRTUAL_MEMORY = 1 << 4;
        /// Physical memory in the host's RAM.
        const HOST_PHYSICAL_MEMORY = 1 << 5;
        /// Sharing physical memory as a file descriptor.
        const FD_SHARING = 1 << 6;
        /// Sharing physical memory as a fabric handle. Creating it may still not be permitted.
        const FABRIC_SHARING = 1 << 7;
        /// Plain IPC handles for memory and events.
        const IPC = 1 << 8;
        /// Streams that write and wait for 32- and 64-bit words.
        const SIGNALS = 1 << 9;
        /// Capturing work as a graph, and replaying it.
        const GRAPHS = 1 << 10;
        /// Launches whose blocks all run at once, and can wait for each other.
        const COOPERATIVE_LAUNCH = 1 << 11;
        /// Clusters of blocks.
        const CLUSTERS = 1 << 12;
        /// Programmatic dependent launch: a kernel starts before the one ahead of it has finished.
        const DEPENDENT_LAUNCH = 1 << 13;
        /// Tensor maps, for bulk copies of tiles.
        const TENSOR_MAPS = 1 << 14;
    }
}

impl Capabilities {
    /// For one flag: what it is, and who has it.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::SEPARATE_CONTEXTS => (
                "separate contexts",
                "CUDA and the host backend have them; HIP has only `Device::primary_context`",
            ),
            Self::HOST_REGISTRATION => {
                ("registration of host memory", "`Context::alloc_pinned` works everywhere")
            }
            Self::MANAGED_MEMORY => (
                "managed memory",
                "it needs Linux, and sm_60 or an AMD device with HMM; `Context::alloc_pinned` works everywhere",
            ),
            Self::VIRTUAL_MEMORY => {
                ("virtual memory", "CUDA 12.0 and HIP 6.0 have it, on the devices that report it")
            }
            Self::HOST_PHYSICAL_MEMORY => {
                ("physical memory on the host", "it comes with CUDA 12.2, and HIP has none")
            }
            Self::FD_SHARING => ("sharing by file descriptor", "it needs Linux and virtual memory"),
            Self::FABRIC_SHARING => {
                ("sharing by fabric handle", "it comes with CUDA 12.3, on devices with NVLink")
            }
            Self::IPC => ("IPC handles", "CUDA 12.0 and HIP 6.0 have them, on Linux"),
            Self::SIGNALS => (
                "stream signals",
                "CUDA 12.0 and HIP 6.0 have them, on the devices that report them",
            ),
            Self::GRAPHS => ("graphs", "CUDA 12.0 and HIP 6.0 have them"),
            Self::COOPERATIVE_LAUNCH => (
                "cooperative launch",
                "CUDA 12.0 and HIP 6.0 have it, on the devices that report it",
            ),
            Self::CLUSTERS => (
                "clusters",
                "NVIDIA has them from sm_90 on; `Need::Preferred` launches without them elsewhere",
            ),
            Self::DEPENDENT_LAUNCH => (
                "programmatic dependent launch",
                "NVIDIA has it from sm_90 on; `Need::Preferred` launches without it elsewhere",
            ),
            Self::TENSOR_MAPS => ("tensor maps", "NVIDIA has them from sm_90 on"),
            _ => ("such capability", "see `Device::capabilities`"),
        }
    }
}
