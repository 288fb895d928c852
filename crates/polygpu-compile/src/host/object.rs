//! Reading the compiler's object files.

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

use crate::format::host::marker_symbol;
use crate::job::CompileJob;

const SECTION: &str = ".polygpu.instance";

/// C++ that points to each expression from a section of its own. That instantiates it, and
/// leaves a relocation which names its symbol.
pub(super) fn pointers_to(expressions: &[String]) -> String {
    let pointers = expressions.iter().enumerate().map(|(index, expression)| {
        format!(
            "#line 1 \"<instantiation>\"\n__attribute__((used, section(\"{SECTION}.{index}\"))) \
             static auto* const __polygpu_instance_{index} = {expression};\n"
        )
    });
    pointers.collect()
}

/// The symbol of expression number `index` of [`pointers_to`].
pub(super) fn instance(object: &[u8], index: usize) -> Option<String> {
    let file = object::File::parse(object).ok()?;
    let (_, pointer) = file.section_by_name(&format!("{SECTION}.{index}"))?.relocations().next()?;
    let RelocationTarget::Symbol(target) = pointer.target() else { return None };
    let mut symbol = file.symbol_by_index(target).ok()?;
    // What is local to the unit is given as a place in a section.
    if symbol.kind() == SymbolKind::Section {
        let place = (symbol.section(), pointer.addend() as u64);
        symbol = (file.symbols().filter(|symbol| symbol.size() > 0))
            .find(|symbol| (symbol.section(), symbol.address()) == place)?;
    }
    symbol.name().ok().map(String::from)
}

/// In a unit whose warps are narrower than its device's. A block has one scheduler, so such a unit
/// links only with its like.
const NARROWED: &str = "__polygpu_narrowed_warps";

/// C++ that marks an object as one for the linker.
pub(super) fn markers(job: &CompileJob) -> String {
    let narrowed = (job.lanes() != job.warp_size).then(|| NARROWED.into());
    let symbols = [marker_symbol(job.warp_size)].into_iter().chain(narrowed);
    symbols.map(|name| format!("extern \"C\" {{ __attribute__((weak)) char {name}; }}\n")).collect()
}

pub(super) fn has_narrowed_warps(object: &[u8]) -> bool {
    object::File::parse(object).is_ok_and(|file| file.symbol_by_name(NARROWED).is_some())
}
