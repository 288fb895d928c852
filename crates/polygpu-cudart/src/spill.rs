//! Launches with more dynamic shared memory than the device has, which get global memory in its place.
//!
//! Off NVIDIA, host code is told of compute capability 9.0, and launchers ask for what such a card has.
//! To give them less would not do, since AMD's cards report no access beyond a block's shared memory.

use polygpu::{Backend, Buffer, Error, ErrorKind, Module, Stream};
use polygpu_compile::EmbeddedFile;

use crate::devices::Device;
use crate::errors::Outcome;
use crate::kernels::Kind;
use crate::memory::{address, too_large};

/// The shared memory of a block, with compute capability 9.0.
const NOMINAL_SHARED_BYTES: usize = 227 << 10;
/// Each block's part starts at a multiple of this.
const ALIGNMENT: usize = 1 << 10;
/// How many [`Area::arguments`] there are.
pub(crate) const PARAMETERS: usize = 2;

/// The most dynamic shared memory that a kernel can be granted.
pub(crate) fn most_shared_bytes(device: &polygpu::Device) -> usize {
    let nominal = if device.backend() == Backend::Cuda { 0 } else { NOMINAL_SHARED_BYTES };
    device.limits().max_shared_bytes_per_block.max(nominal)
}

/// A module with the kernel `name` of `file`, for such launches.
pub(crate) fn compile(device: &Device, file: &EmbeddedFile<'_>, name: &str) -> Outcome<Module> {
    // The module would have variables of its own.
    if file.shares_variables() {
        let most = device.context.device().limits().max_shared_bytes_per_block;
        let message = format!(
            "`{name}` is launched with more than the device's {most} bytes of shared memory, which a \
             file with `__device__`, `__constant__` or `__managed__` variables cannot have"
        );
        let advice =
            "ask for no more than `sharedMemPerBlockOptin`, or pass the variables as arguments";
        return Err(Error::new(ErrorKind::Unsupported, message).with_advice(advice).into());
    }
    Ok(device.context.compile_with("", &file.spilling_options(name))?)
}

/// The memory of one launch, for all of its blocks.
pub(crate) struct Area {
    /// The launch finds it by its address, and keeps it alive.
    _buffer: Buffer<u8>,
    start: [u8; 8],
    block_bytes: [u8; 4],
}

impl Area {
    pub fn new(stream: &Stream, grid: [u32; 3], shared_bytes: usize) -> Outcome<Self> {
        let block_bytes = shared_bytes.next_multiple_of(ALIGNMENT);
        let bytes = grid.iter().fold(block_bytes, |bytes, &it| bytes.saturating_mul(it as usize));
        if bytes > isize::MAX as usize {
            return Err(too_large(bytes));
        }
        let buffer = stream.alloc(bytes)?;
        let start = (address(&buffer).addr() as u64).to_ne_bytes();
        Ok(Self { _buffer: buffer, start, block_bytes: (block_bytes as u32).to_ne_bytes() })
    }

    /// They go ahead of the kernel's own.
    pub fn arguments(&self) -> [(Kind, &[u8]); PARAMETERS] {
        [(Kind::Pointer, &self.start), (Kind::Other, &self.block_bytes)]
    }
}
