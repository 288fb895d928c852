//! Whether an image's kernels can share state through variables of their own.

use std::collections::HashSet;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Image, ImageFormat};

/// Where cubins, AMD's code objects and the host's shared objects keep writable variables.
const SECTIONS: [&str; 4] = [".nv.global", ".nv.global.init", ".data", ".bss"];

/// The compilers' and polygpu's own: strings for `printf` and `assert`, tables of the maths
/// library, and markers.
const NOT_STATE: [&str; 6] =
    ["$str", "__unnamed_", "__cudart_", "__hip_cuid", "__dso_handle", "completed."];

fn is_state(name: &str) -> bool {
    #[cfg(all(feature = "host", target_os = "linux"))]
    if super::host::is_built_in_symbol(name) {
        return false;
    }
    !NOT_STATE.iter().any(|part| name.contains(part))
}

/// Whether PTX declares a global variable, and names it again.
pub(crate) fn ptx_uses_variables(ptx: &[u8]) -> bool {
    let (text, mut declared) = (String::from_utf8_lossy(ptx), HashSet::new());
    let is_in_a_name = |it: char| it.is_alphanumeric() || "_$%.".contains(it);
    text.lines().any(|line| {
        let words = line.split(|it| !is_in_a_name(it)).filter(|word| !word.is_empty());
        if words.clone().any(|word| declared.contains(word)) {
            return true;
        }
        // A parameter can be marked `.ptr .global`, but starts with `.param`.
        let mut directives = words.clone().take_while(|word| word.starts_with('.'));
        if directives.any(|word| word == ".global") && !line.contains(".param") {
            let is_name = |word: &&str| !word.starts_with(|it: char| it == '.' || it.is_numeric());
            declared.extend(words.filter(is_name).filter(|name| is_state(name)));
        }
        false
    })
}

impl Image {
    /// Whether it may have a variable that kernels write. Where it cannot tell, it says that it may.
    pub fn has_writable_variables(&self) -> bool {
        if self.is_stateless {
            return false;
        }
        if self.format == ImageFormat::Ptx {
            return ptx_uses_variables(&self.bytes);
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

#[cfg(test)]
mod tests {
    use super::ptx_uses_variables;

    #[test]
    fn only_a_variable_that_ptx_names_again_counts() {
        let uses = |body: &str| {
            let start = ".visible .global .align 4 .u32 step = 1;\n.global .b8 table[8];\n";
            ptx_uses_variables(format!("{start}{body}").as_bytes())
        };
        assert!(!uses(".param .u64 .ptr .global .align 1 to\nld.param.u64 %rd1, [to];"));
        assert!(!uses("ld.global.u32 %r1, [steps];"));
        assert!(uses("atom.global.add.u32 %r1, [step], 1;"));
        assert!(uses("st.global.u8 [table+4], %rs1;"));
        assert!(uses(".const .u64 address = generic(table);"));
    }
}
