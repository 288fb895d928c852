//! What the library and a compiled image agree on. `host/include/launch.h` declares
//! the same for C++.

use std::ffi::{c_char, c_void};
use std::ops::RangeInclusive;

/// Users store images, so changes must only add. In version 1, a fault aborts the process.
pub const VERSION: u32 = 2;
/// Those that this release runs.
pub const VERSIONS: RangeInclusive<u32> = 1..=VERSION;
/// The one symbol that an image exports: a [`Module`].
pub const MODULE_SYMBOL: &str = "__polygpu_module";
/// The static [`Kernel`] inside each `__global__` function.
pub const KERNEL_VARIABLE: &str = "__polygpu_kernel";

pub const MAX_THREADS: u32 = 1024;
pub const MAX_SHARED_BYTES: usize = 64 << 10;
/// The stack of one fiber.
pub const STACK_BYTES: usize = 256 << 10;
/// A whole number of pages, whatever their size.
pub const GUARD_BYTES: usize = 64 << 10;
pub const STACK_STRIDE: usize = GUARD_BYTES + STACK_BYTES;
/// Below each stack. Where one page is enough, the rest is room to stagger the stacks in.
pub const STACK_GUARD_BYTES: usize =
    if cfg!(target_arch = "x86_64") { 4 << 10 } else { GUARD_BYTES };

/// Runs `count` blocks on the calling thread, from the linear index `first` on.
pub type RunBlocks = unsafe extern "C" fn(launch: *const Launch, first: u64, count: u64);

#[repr(C)]
pub struct Module {
    pub abi_version: u32,
    pub warp_size: u32,
    pub run_blocks: RunBlocks,
}

#[repr(C)]
pub struct Kernel {
    pub run_threads: *const c_void,
    pub argument_sizes: *const usize,
    pub argument_count: u32,
    /// From `__launch_bounds__`, or zero.
    pub max_threads: u32,
}

/// Why a thread ended its launch. The strings are constants of the image.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fault {
    /// Null if there has been no fault.
    pub what: *const c_char,
    pub file: *const c_char,
    pub line: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl Fault {
    pub const NONE: Self = Self {
        what: std::ptr::null(),
        file: std::ptr::null(),
        line: 0,
        block: [0; 3],
        thread: [0; 3],
    };
}

#[repr(C)]
pub struct Launch {
    pub kernel: *const Kernel,
    /// Packed, without padding.
    pub arguments: *const u8,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Images cache it, so it must be the same for all launches on a thread.
    pub dynamic_shared: *mut u8,
    pub workspace: *mut c_void,
    /// The start of `count` stacks, [`STACK_STRIDE`] apart. Null if memory has run out.
    pub stacks: unsafe extern "C" fn(workspace: *mut c_void, count: u32) -> *mut u8,
    /// Null unless the launch is cooperative.
    pub grid_barrier: *mut u32,
    /// Null unless the image is a checked one.
    pub check: *mut super::check::Check,
    /// For the image to fill in.
    pub fault: *mut Fault,
    /// Some block has had a fault, so the others must not wait for it. It is read atomically.
    pub has_failed: *const bool,
}
