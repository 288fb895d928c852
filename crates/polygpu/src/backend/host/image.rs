//! What a compiled image says of itself, read without running any of it.

use object::{Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::abi;
use crate::{Error, ErrorKind, Result};

pub(super) struct Image {
    pub warp_size: u32,
    /// Where the [`abi::Module`] is, from the start of the loaded image.
    pub module_offset: usize,
    /// By name.
    pub kernels: Vec<ImageKernel>,
    /// Whether loading or unloading would run code.
    pub has_initialisers: bool,
}

pub(super) struct ImageKernel {
    pub name: String,
    /// Where the [`abi::Kernel`] is, from the start of the loaded image.
    pub offset: usize,
    /// Counts what the kernel's own body declares.
    pub static_shared_bytes: usize,
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidImage, format!("the host backend cannot load the image: {reason}"))
}

impl Image {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let file = object::File::parse(bytes).map_err(invalid)?;
        // The loader would map past the end of a truncated file, and die of it.
        file.segments().try_for_each(|segment| segment.data().map(drop)).map_err(invalid)?;
        let module = (file.symbol_by_name(abi::MODULE_SYMBOL))
            .filter(|_| file.kind() == ObjectKind::Dynamic)
            .ok_or_else(|| invalid("it was not compiled for this backend, or has been stripped"))?;
        let word = |offset: usize| {
            let section = file.section_by_index(module.section_index()?).ok()?;
            let bytes =
                section.data_range(module.address().checked_add(offset as u64)?, 4).ok()??;
            Some(u32::from_ne_bytes(bytes.try_into().ok()?))
        };
        let (Some(abi::VERSION), Some(warp_size)) = (
            word(std::mem::offset_of!(abi::Module, abi_version)),
            word(std::mem::offset_of!(abi::Module, warp_size)),
        ) else {
            return Err(invalid("another version of polygpu compiled it")
                .with_advice("compile the source again"));
        };
        let has_initialisers = file.sections().any(|section| {
            let prefixes = [".init", ".fini", ".ctors", ".dtors"];
            let name = section.name().unwrap_or_default();
            section.size() > 0 && prefixes.iter().any(|prefix| name.starts_with(prefix))
        });
        let module_offset = module.address() as usize;
        Ok(Self { warp_size, module_offset, kernels: kernels(&file), has_initialisers })
    }
}

/// The C++ ABI names a function's static variable `_ZZ<function>E<length><variable>`, and the
/// function itself `_Z<function>`.
fn kernels(file: &object::File<'_>) -> Vec<ImageKernel> {
    let suffix = format!("E{}{}", abi::KERNEL_VARIABLE.len(), abi::KERNEL_VARIABLE);
    let thread_locals: Vec<_> = (file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Tls))
        .filter_map(|symbol| Some((symbol.name().ok()?, symbol.size() as usize)))
        // The references to dynamic shared memory have guards, and take none themselves.
        .filter(|(name, _)| {
            name.strip_prefix("_Z")
                .is_some_and(|name| file.symbol_by_name(&format!("_ZGV{name}")).is_none())
        })
        .collect();
    let mut kernels: Vec<_> = (file.symbols())
        .filter_map(|symbol| {
            let function = symbol.name().ok()?.strip_prefix("_ZZ")?.strip_suffix(&suffix)?;
            // The body is a function within the kernel, so its variables nest once more.
            let within = format!("_ZZZ{function}E");
            let shared = thread_locals.iter().filter(|(name, _)| name.starts_with(&within));
            Some(ImageKernel {
                name: c_name(function).map_or_else(|| format!("_Z{function}"), String::from),
                offset: symbol.address() as usize,
                static_shared_bytes: shared.fold(0, |sum, (_, size)| size.saturating_add(sum)),
            })
        })
        .collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    kernels
}

/// An `extern "C"` function is encoded as a length and a name, with no parameter types after it.
fn c_name(function: &str) -> Option<&str> {
    let (length, name) = function.split_at(function.find(|c: char| !c.is_ascii_digit())?);
    (length.parse() == Ok(name.len())).then_some(name)
}
