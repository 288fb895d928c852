//! What an image of the host backend says of itself, read without running any of it.

#![allow(missing_docs, reason = "it is for polygpu's host backend alone")]

pub mod abi;
pub mod check;

use std::collections::{HashMap, HashSet};
use std::mem::offset_of;

use object::elf::{DT_FINI, DT_FINI_ARRAY, DT_INIT, DT_INIT_ARRAY, STT_GNU_IFUNC};
use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SymbolFlags,
    SymbolKind,
};

use crate::KernelInfo;
use crate::{Error, ErrorKind, Result, Target};

pub const ARCHITECTURE: &str = std::env::consts::ARCH;

/// A GPU takes 32 KiB of arguments at most.
const MAX_ARGUMENTS: usize = 32 << 10;

pub struct Image {
    pub warp_size: u32,
    /// Where the [`abi::Module`] is, from the start of the loaded image.
    pub module_offset: usize,
    /// By name.
    pub kernels: Vec<ImageKernel>,
    pub variables: Vec<Variable>,
    /// Whether loading or unloading would run code.
    pub has_initialisers: bool,
    /// It runs only if [`has_fma`].
    pub needs_fma: bool,
}

pub struct ImageKernel {
    pub name: String,
    /// Where the [`abi::Kernel`] is, from the start of the loaded image.
    pub offset: usize,
    pub argument_sizes: Vec<usize>,
    /// Counts what the kernel's own body declares.
    pub static_shared_bytes: usize,
}

/// A writable variable of the user's.
pub struct Variable {
    pub name: String,
    /// From the start of the loaded image.
    pub offset: usize,
    pub bytes: usize,
}

pub(crate) fn read(bytes: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    let image = Image::parse(bytes)?;
    let kernels = (image.kernels.into_iter())
        .map(|ImageKernel { name, argument_sizes, .. }| KernelInfo { name, argument_sizes });
    Ok((Target::host(image.warp_size), kernels.collect()))
}

/// The symbol that marks an object as one for the linker.
pub(crate) fn marker_symbol(version: u32, warp_size: u32) -> String {
    format!("__polygpu_unit_{version}_{warp_size}")
}

/// What an object's [`marker_symbol`] says, if it has one of a known version.
pub(crate) fn object_warp_size(object: &[u8]) -> Option<u32> {
    let file = object::File::parse(object).ok()?;
    let has = |version, lanes| file.symbol_by_name(&marker_symbol(version, lanes)).is_some();
    [32, 64].into_iter().find(|&lanes| abi::VERSIONS.into_iter().any(|version| has(version, lanes)))
}

/// The symbol of code that has x86-64's fused multiply-add, which its oldest CPUs lack.
pub(crate) const FMA_MARKER: &str = "__polygpu_needs_fma";

/// Whether this CPU can run such code.
pub fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// Whether `path`, as the compiler gives it, is one of polygpu's own headers.
pub fn is_built_in_file(path: &str) -> bool {
    path.starts_with("<polygpu>") || path.starts_with("../headers/polygpu/")
}

/// Whether `symbol` is the built-ins' own. Some have a kernel's name around them, and a kernel's own
/// static variable has the name of a built-in class around it.
pub(crate) fn is_built_in_symbol(symbol: &str) -> bool {
    let prefixes = ["__polygpu", "_ZN9__polygpu", "_ZZN9__polygpu"];
    prefixes.iter().any(|prefix| symbol.starts_with(prefix))
        || symbol.ends_with(abi::KERNEL_VARIABLE)
}

/// An image that is whole, but not for this build. A bundle passes over such an entry.
fn foreign(reason: impl std::fmt::Display) -> Error {
    invalid(reason).with_kind(ErrorKind::Unsupported)
}

pub fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidImage, format!("the host backend cannot load the image: {reason}"))
}

impl Image {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = object::File::parse(bytes).map_err(invalid)?;
        // The loader would map past the end of a truncated file, and die of it.
        file.segments().try_for_each(|segment| segment.data().map(drop)).map_err(invalid)?;
        let module = (file.symbol_by_name(abi::MODULE_SYMBOL))
            .filter(|_| file.kind() == ObjectKind::Dynamic)
            .ok_or_else(|| {
                Error::unsupported(
                    "it has no code for a GPU, and was not compiled for the host backend or has \
                     been stripped",
                )
            })?;
        if !is_native(file.architecture()) {
            return Err(foreign(format!(
                "it is for {:?}, not {ARCHITECTURE}",
                file.architecture()
            )));
        }
        let contents = Contents::new(&file);
        let word = |offset| contents.word(module.address() as usize, offset);
        let (Some(1..=abi::VERSION), Some(warp_size @ (32 | 64))) =
            (word(offset_of!(abi::Module, abi_version)), word(offset_of!(abi::Module, warp_size)))
        else {
            return Err(foreign("another version of polygpu compiled it")
                .with_advice("compile the source again"));
        };
        let has_initialisers = runs_code_on_loading(&file);
        let module_offset = module.address() as usize;
        let kernels = kernels(&contents).ok_or_else(|| invalid("a kernel's record is damaged"))?;
        Ok(Self {
            warp_size,
            module_offset,
            kernels,
            variables: variables(&file),
            has_initialisers,
            needs_fma: file.symbol_by_name(FMA_MARKER).is_some(),
        })
    }
}

/// Whether the loader would call something when it loads or unloads `file`.
fn runs_code_on_loading(file: &object::File<'_>) -> bool {
    // Each entry is a tag and a value, of the size of a pointer.
    let dynamic = file.section_by_name(".dynamic").and_then(|section| section.data().ok());
    let entries = dynamic.unwrap_or_default().chunks_exact(2 * size_of::<usize>());
    let calls = [DT_INIT, DT_FINI, DT_INIT_ARRAY, DT_FINI_ARRAY].map(|tag| tag as usize);
    entries.map(bytemuck::pod_read_unaligned::<[usize; 2]>).any(|[tag, _]| calls.contains(&tag))
        || file.sections().any(|section| {
            let prefixes = [".init", ".fini", ".ctors", ".dtors"];
            let name = section.name().unwrap_or_default();
            section.size() > 0 && prefixes.iter().any(|prefix| name.starts_with(prefix))
        })
        // The loader calls the resolver of an indirect function.
        || file.symbols().any(|symbol| {
            matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == STT_GNU_IFUNC)
        })
}

/// On any other CPU, the system's loader is left to tell.
fn is_native(architecture: Architecture) -> bool {
    match ARCHITECTURE {
        "x86_64" => architecture == Architecture::X86_64,
        "aarch64" => architecture == Architecture::Aarch64,
        _ => true,
    }
}

/// The image as it would be if loaded at address 0.
struct Contents<'a> {
    file: &'a object::File<'a>,
    /// By where each is stored. Some linkers leave them out of the bytes.
    pointers: HashMap<usize, usize>,
}

impl<'a> Contents<'a> {
    fn new(file: &'a object::File<'a>) -> Self {
        let pointers = (file.dynamic_relocations().into_iter().flatten())
            .filter(|(_, relocation)| !relocation.has_implicit_addend())
            .map(|(at, relocation)| (at as usize, relocation.addend() as usize));
        Self { file, pointers: pointers.collect() }
    }

    fn bytes(&self, start: usize, offset: usize, len: usize) -> Option<&'a [u8]> {
        let at = start.checked_add(offset)? as u64;
        self.file.segments().find_map(|segment| segment.data_range(at, len as u64).ok()?)
    }

    fn word(&self, start: usize, offset: usize) -> Option<u32> {
        self.bytes(start, offset, size_of::<u32>()).map(bytemuck::pod_read_unaligned)
    }

    fn pointer(&self, start: usize, offset: usize) -> Option<usize> {
        let stored = self.bytes(start, offset, size_of::<usize>())?;
        let relocated = self.pointers.get(&(start + offset)).copied();
        Some(relocated.unwrap_or_else(|| bytemuck::pod_read_unaligned(stored)))
    }

    /// Those of the [`abi::Kernel`] at `kernel`.
    fn argument_sizes(&self, kernel: usize) -> Option<Vec<usize>> {
        self.bytes(kernel, 0, size_of::<abi::Kernel>())?;
        let count = self.word(kernel, offset_of!(abi::Kernel, argument_count))? as usize;
        let list = self.pointer(kernel, offset_of!(abi::Kernel, argument_sizes))?;
        let len = (count <= MAX_ARGUMENTS).then(|| count * size_of::<usize>())?;
        let sizes = self.bytes(list, 0, len)?.chunks_exact(size_of::<usize>());
        Some(sizes.map(bytemuck::pod_read_unaligned).collect())
    }
}

/// Constants are left out, since a write to one would end the process.
fn variables(file: &object::File<'_>) -> Vec<Variable> {
    let symbols = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data);
    symbols
        .filter_map(|symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let end =
                symbol.address().checked_sub(section.address())?.checked_add(symbol.size())?;
            let name = symbol.name().ok()?;
            let is_wanted = matches!(section.name().ok()?, ".data" | ".bss")
                && end <= section.size()
                && !is_built_in_symbol(name)
                && name != "__dso_handle";
            let (offset, bytes) = (symbol.address() as usize, symbol.size() as usize);
            is_wanted.then(|| Variable { name: name.into(), offset, bytes })
        })
        .collect()
}

/// The C++ ABI names a function's static variable `_ZZ<function>E<length><variable>`, and the
/// function itself `_Z<function>`.
fn kernels(contents: &Contents<'_>) -> Option<Vec<ImageKernel>> {
    let file = contents.file;
    let guarded: HashSet<_> =
        file.symbols().filter_map(|symbol| symbol.name().ok()?.strip_prefix("_ZGV")).collect();
    let suffix = format!("E{}{}", abi::KERNEL_VARIABLE.len(), abi::KERNEL_VARIABLE);
    let thread_locals: Vec<_> = (file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Tls))
        .filter_map(|symbol| Some((symbol.name().ok()?, symbol.size() as usize)))
        // The references to dynamic shared memory have guards, and take none themselves.
        .filter(|(name, _)| name.strip_prefix("_Z").is_some_and(|name| !guarded.contains(name)))
        .collect();
    let mut kernels: Vec<_> = (file.symbols())
        .filter_map(|symbol| {
            let function = symbol.name().ok()?.strip_prefix("_ZZ")?.strip_suffix(&suffix)?;
            Some((function, symbol.address() as usize))
        })
        .map(|(function, offset)| {
            // The body is a function within the kernel, so its variables nest once more.
            let within = format!("_ZZZ{function}E");
            let shared = thread_locals.iter().filter(|(name, _)| name.starts_with(&within));
            Some(ImageKernel {
                name: c_name(function).map_or_else(|| format!("_Z{function}"), String::from),
                offset,
                argument_sizes: contents.argument_sizes(offset)?,
                static_shared_bytes: shared.fold(0, |sum, (_, size)| size.saturating_add(sum)),
            })
        })
        .collect::<Option<_>>()?;
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Some(kernels)
}

/// An `extern "C"` function is encoded as a length and a name, with no parameter types after it.
fn c_name(function: &str) -> Option<&str> {
    let (length, name) = function.split_at(function.find(|c: char| !c.is_ascii_digit())?);
    (length.parse() == Ok(name.len())).then_some(name)
}
