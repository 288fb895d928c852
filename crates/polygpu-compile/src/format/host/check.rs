//! What the library and a checked image agree on, and what the checks need to know of the image.
//!
//! The host backend's `include/checker/state.h` declares the same structs for C++. A checked image
//! is only ever loaded by the build that compiled it, so they are free to change.

use std::ffi::{c_char, c_void};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, Section, SectionKind, SymbolKind};

use super::abi;

/// Only a checked image has this symbol.
const MARKER: &str = "__polygpu_malloc";

/// The [`abi::Kernel`] of a checked image.
#[repr(C)]
pub struct Kernel {
    pub plain: abi::Kernel,
    /// One for each argument.
    pub types: *const Type,
}

#[repr(C)]
pub struct Type {
    /// `p` for a pointer, `f` for a float, `i` for an integer and `s` for a struct.
    pub class: u8,
    /// The compiler's `__PRETTY_FUNCTION__` in a template of `T`.
    pub function: *const c_char,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    pub bytes: usize,
    pub is_writable: bool,
}

/// A thread-local variable of the kernels' own.
#[repr(C)]
pub struct Variable {
    /// From `threadIdx`.
    pub offset: isize,
    pub bytes: usize,
    /// It is `__shared__`, and not a guard that the compiler made.
    pub is_shared: bool,
}

/// Stands for [`CELL_BYTES`] of shared memory.
pub type Cell = [u64; 2];
pub const CELL_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[allow(dead_code, reason = "the checker makes them")]
pub enum Kind {
    None,
    /// [`Finding::statement`] says what.
    Stated,
    Read,
    Write,
    /// [`Finding::bytes`] is the alignment that the type has.
    Misaligned,
    ReadAfterWrite,
    WriteAfterRead,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Finding {
    pub kind: Kind,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// Of the thread that it races with.
    pub other_rank: u32,
    /// The address of a C string in the image.
    pub statement: usize,
    pub address: usize,
    pub bytes: usize,
    /// After the kernel's call of the checker.
    pub return_address: usize,
    /// The address of `threadIdx`, on the thread that ran the block.
    pub thread_index: usize,
}

/// What one call of [`abi::RunBlocks`] is given, in [`abi::Launch::check`].
#[repr(C)]
pub struct Check {
    pub regions: *const Region,
    pub region_count: usize,
    pub variables: *const Variable,
    pub variable_count: usize,
    pub dynamic_bytes: usize,
    pub dynamic_cells: *mut Cell,
    pub static_cells: *mut Cell,
    /// No cell has a later time.
    pub clock: u64,
    pub seed: u64,
    /// No warp or lane keeps its place in the shuffled order.
    pub moves_all: bool,
    /// The place of the next block in the shuffled order.
    pub position: u64,
    /// Its linear index. The one after it is `step` on, modulo `blocks`.
    pub block: u64,
    pub step: u64,
    pub blocks: u64,
    /// The least position of a block that has had a finding, or all ones.
    pub failed_at: *const u64,
    pub allocate: extern "C" fn(bytes: usize) -> *mut c_void,
    pub release: extern "C" fn(start: *mut c_void) -> bool,
    pub is_allocated: extern "C" fn(start: usize, bytes: usize) -> bool,
    pub finding: Finding,
}

/// Where a checked image keeps what its kernels may use.
pub struct Layout {
    /// What kernels may only read, from the start of the loaded image.
    pub constants: Vec<Range<usize>>,
    /// What they may write too.
    pub globals: Vec<Range<usize>>,
    /// By offset.
    pub variables: Vec<Variable>,
}

impl Layout {
    /// `None` unless `image` is a checked one.
    pub fn of(image: &[u8]) -> Option<Self> {
        let file = object::File::parse(image).ok()?;
        file.symbol_by_name(MARKER)?;
        let range = |start: u64, bytes: u64| start as usize..(start + bytes) as usize;
        let has_variables =
            |section: &Section<'_, '_>| matches!(section.name(), Ok(".data" | ".bss"));
        let globals = file.symbols().filter(|it| {
            let section = it.section_index().and_then(|index| file.section_by_index(index).ok());
            it.kind() == SymbolKind::Data
                && it.name() != Ok("__dso_handle")
                && section.as_ref().is_some_and(has_variables)
        });
        let constants = file.sections().filter(|it| {
            it.address() > 0 && it.kind() != SectionKind::UninitializedTls && !has_variables(it)
        });

        let origin = file.symbol_by_name("threadIdx")?.address();
        let thread_locals =
            file.symbols().filter(|it| it.kind() == SymbolKind::Tls && it.size() > 0);
        let mut variables: Vec<_> = thread_locals
            .filter_map(|symbol| {
                let name = symbol.name().ok().filter(|name| !is_built_in(name))?;
                Some(Variable {
                    offset: symbol.address().wrapping_sub(origin) as isize,
                    bytes: symbol.size() as usize,
                    is_shared: !name.starts_with("_ZGV") && name != "__tls_guard",
                })
            })
            .collect();
        variables.sort_by_key(|variable| variable.offset);
        Some(Self {
            constants: constants.map(|it| range(it.address(), it.size())).collect(),
            globals: globals.map(|it| range(it.address(), it.size())).collect(),
            variables,
        })
    }

    /// How many cells its static shared memory takes.
    pub fn cells(&self) -> usize {
        let ends = self.variables.first().zip(self.variables.last());
        let bytes = ends.map_or(0, |(first, last)| last.offset.abs_diff(first.offset) + last.bytes);
        // The widest access may start in the last cell.
        bytes / CELL_BYTES + 8
    }
}

/// Whether the thread-local variable `symbol` is the checker's.
fn is_built_in(symbol: &str) -> bool {
    matches!(symbol, "threadIdx" | "blockIdx" | "blockDim" | "gridDim")
        || ["_ZN9__polygpu", "_ZZN9__polygpu"].iter().any(|prefix| symbol.starts_with(prefix))
}
