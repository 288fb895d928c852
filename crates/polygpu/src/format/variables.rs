//! Whether an image's kernels can share state through variables of their own.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Image, ImageFormat};

/// Where cubins, AMD's code objects and the host's shared objects keep writable variables.
const SECTIONS: [&str; 4] = [".nv.global", ".nv.global.init", ".data", ".bss"];

/// The compilers' and polygpu's own: strings for `printf` and `assert`, tables of the maths
/// library, and markers.
const NOT_STATE: [&str; 7] =
    ["$str", "__unnamed_", "__cudart_", "__hip_cuid", "__polygpu", "__dso_handle", "completed."];

fn is_state(name: &str) -> bool {
    !NOT_STATE.iter().any(|part| name.contains(part))
}

impl Image {
    /// Whether it may have a variable that kernels write. Where it cannot tell, it says that it may.
    pub(crate) fn has_writable_variables(&self) -> bool {
        if self.format == ImageFormat::Ptx {
            let text = String::from_utf8_lossy(&self.bytes);
            let is_declaration =
                |line: &&str| line.split_whitespace().take(2).any(|it| it == ".global");
            return text.lines().filter(is_declaration).any(is_state);
        }
        let Ok(file) = object::File::parse(self.as_bytes()) else { return true };
        file.symbols().chain(file.dynamic_symbols()).any(|symbol| {
            let section =
                symbol.section_index().and_then(|index| file.section_by_index(index).ok());
            section.is_some_and(|it| it.name().is_ok_and(|name| SECTIONS.contains(&name)))
                && symbol.size() > 0
                && symbol.kind() != SymbolKind::Section
                && symbol.name().map_or(true, is_state)
        })
    }
}
