//! What the library and a checked image agree on, and what the checks need to know of the image.
//!
//! `host/include/checker/abi.h` declares the same structs for C++. A checked image
//! is only ever loaded by the build that compiled it, so they are free to change.

use std::ffi::{c_char, c_void};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, Section, SectionKind, Symbol, SymbolKind};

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

/// Memory that a kernel may use. Both tables are indexed by the whole address.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Region {
    pub start: usize,
    pub bytes: usize,
    pub is_writable: bool,
    /// A table with a pointer for each [`CHUNK_BYTES`], or zero if nothing can write to the region.
    pub chunks: usize,
    /// A table with a bit for each byte before `fresh_end`, which is set once that is written.
    pub written: usize,
    pub fresh_end: usize,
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

/// The checker keeps its records for each aligned word of this size.
pub const WORD_BYTES: usize = 4;
/// The record of one word of shared memory.
pub const CELL_BYTES: usize = 64;
/// Global memory gets its shadow in pieces that stand for this much.
pub const CHUNK_BYTES: usize = 2 << 10;
pub const CHUNK_SHADOW_BYTES: usize = CHUNK_BYTES / WORD_BYTES * size_of::<u64>();
/// How many words of global memory can have a longer record at one time, and the size of one.
pub const OVERFLOWS: usize = 1 << 18;
pub const OVERFLOW_BYTES: usize = 64;
/// Room for what the checker keeps for a thread that runs blocks, and for a launch.
pub const CHECKER_BYTES: usize = 6 << 20;
pub const GRID_BYTES: usize = 24 << 10;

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
    /// An index has left its variable, and has landed in other memory.
    Overrun,
    Unwritten,
    Race,
}

/// How a thread uses memory. `host/include/checker/races.h` explains them.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Use {
    Read,
    VolatileRead,
    Write,
    VolatileWrite,
    Published,
    Flag,
    Exchange,
    Accumulate,
}

/// A variable of one thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Local {
    /// The address of a C string in the image, or zero if there is no such variable.
    pub name: usize,
    pub start: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Finding {
    pub kind: Kind,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// Of the thread that it races with, and the linear index of that one's block.
    pub other_rank: u32,
    pub other_block: u64,
    /// What the two threads of a race did.
    pub own_use: Use,
    pub other_use: Use,
    /// The address of a C string in the image.
    pub statement: usize,
    pub address: usize,
    pub bytes: usize,
    /// The one that `address` is in or beside.
    pub local: Local,
    /// After the kernel's call of the checker.
    pub return_address: usize,
    /// The addresses of `threadIdx` and of dynamic shared memory, on the thread that ran the block.
    pub thread_index: usize,
    pub dynamic_shared: usize,
}

/// What one call of [`abi::RunBlocks`] is given, in [`abi::Launch::check`].
#[repr(C)]
pub struct Check {
    pub regions: *const Region,
    pub region_count: usize,
    pub variables: *const Variable,
    pub variable_count: usize,
    pub dynamic_bytes: usize,
    /// These three are the calling thread's for life, and start as zeros.
    pub checker: *mut u8,
    pub dynamic_cells: *mut u8,
    pub static_cells: *mut u8,
    /// The launch's [`GRID_BYTES`], and the process's [`OVERFLOWS`]. They start as zeros too.
    pub grid: *mut c_void,
    pub overflows: *mut u8,
    pub seed: u64,
    /// No warp or lane keeps its place in the shuffled order.
    pub moves_all: bool,
    /// The call is to try whether suspect reads matter, and runs no new blocks.
    pub runs_trials: bool,
    /// The checker sets it if the launch needs such a call at its end.
    pub needs_trials: bool,
    /// The place of the next block in the shuffled order.
    pub position: u64,
    /// Its linear index. The one after it is `step` on, modulo `blocks`.
    pub block: u64,
    pub step: u64,
    pub blocks: u64,
    /// The least position of a block that has had a finding, or all ones.
    pub failed_at: *const u64,
    pub arena: *const c_void,
    /// Gives zeros that last as long as the launch, or null.
    pub take: unsafe extern "C" fn(arena: *const c_void, bytes: usize) -> *mut c_void,
    pub allocate: extern "C" fn(bytes: usize) -> *mut c_void,
    pub release: extern "C" fn(start: *mut c_void) -> bool,
    pub is_allocated: extern "C" fn(start: usize, bytes: usize) -> bool,
    pub finding: Finding,
}

/// Where a checked image keeps what its kernels may use.
pub struct Layout {
    /// What kernels may only read, from the start of the loaded image.
    pub constants: Vec<Range<usize>>,
    /// What they may write too, and the name of each.
    pub globals: Vec<(Range<usize>, String)>,
    /// By offset.
    pub variables: Vec<Variable>,
    /// Those of the `variables`.
    pub names: Vec<String>,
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
                let variable = Variable {
                    offset: symbol.address().wrapping_sub(origin) as isize,
                    bytes: symbol.size() as usize,
                    is_shared: !name.starts_with("_ZGV") && name != "__tls_guard",
                };
                Some((variable, source_name(name).to_owned()))
            })
            .collect();
        variables.sort_by_key(|(variable, _)| variable.offset);
        let (variables, names) = variables.into_iter().unzip();
        let named = |it: Symbol<'_, '_>| {
            (range(it.address(), it.size()), source_name(it.name().unwrap_or_default()).into())
        };
        Some(Self {
            constants: constants.map(|it| range(it.address(), it.size())).collect(),
            globals: globals.map(named).collect(),
            variables,
            names,
        })
    }

    /// How many cells its static shared memory takes.
    pub fn cells(&self) -> usize {
        let ends = self.variables.first().zip(self.variables.last());
        let bytes = ends.map_or(0, |(first, last)| last.offset.abs_diff(first.offset) + last.bytes);
        // The widest access may start in the last cell.
        bytes / WORD_BYTES + 8
    }
}

/// Whether the thread-local variable `symbol` is the checker's.
fn is_built_in(symbol: &str) -> bool {
    matches!(symbol, "threadIdx" | "blockIdx" | "blockDim" | "gridDim")
        || ["_ZN9__polygpu", "_ZZN9__polygpu"].iter().any(|prefix| symbol.starts_with(prefix))
}

/// What the source calls a variable. A mangled `symbol` ends with that name, after its length.
fn source_name(symbol: &str) -> &str {
    // Variables of one name in a function are numbered, and a namespace has an end.
    let unnumbered = symbol.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('_');
    let forms = [Some(symbol), unnumbered, symbol.strip_suffix('E')].into_iter().flatten();
    let mut endings = forms.filter(|_| symbol.starts_with("_Z")).flat_map(|form| {
        form.char_indices().filter(|(_, c)| !c.is_ascii_digit()).map(|(at, _)| form.split_at(at))
    });
    let is_name = |(before, name): &(&str, &str)| {
        let rest = before.strip_suffix(&name.len().to_string());
        rest.is_some_and(|rest| !rest.ends_with(|c: char| c.is_ascii_digit()))
    };
    endings.find(is_name).map_or(symbol, |(_, name)| name)
}
