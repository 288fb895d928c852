//! `__managed__` variables.
//!
//! The runtime gives each one managed memory. In the host half its name is a reference to that. The
//! device half has a pointer, which the runtime sets when it loads the module. In both the variable
//! that was declared gets another name, so a use that is missed here does not compile.

use super::code::Edits;
use super::declarations::{Declaration, Outline};
use super::references::{self, Indirect};

/// Renames each managed variable, and declares what `companion` makes of its declaration and name.
fn rename<'o>(
    edits: &mut Edits<'_, '_>,
    outline: &'o Outline,
    companion: impl Fn(&Declaration, usize) -> String,
) -> Vec<(&'o Declaration, usize)> {
    let code = edits.code;
    let managed = outline.declarations.iter().filter(|it| it.is(code, "__managed__"));
    let variables =
        Vec::from_iter(managed.flat_map(|it| it.variables(code).map(move |name| (it, name))));
    for &(declaration, name) in &variables {
        edits.replace(name..name + 1, &format!("polygpu_initial_{}", code.at(name)));
        edits.append(declaration.range.end - 1, &companion(declaration, name));
    }
    variables
}

pub(super) fn on_host(edits: &mut Edits<'_, '_>, outline: &Outline) {
    let code = edits.code;
    rename(edits, outline, |declaration, at| {
        let (name, path) = (code.at(at), declaration.path(code, at, true));
        let pointer = format!("{}polygpu_managed_{name}", &path[..path.len() - name.len()]);
        let linkage = if declaration.is(code, "static") { "static" } else { "" };
        format!(
            "{linkage} auto& {name} = ::polygpu_host::managed(polygpu_initial_{name}, \"{pointer}\");"
        )
    });
}

pub(super) fn on_device(edits: &mut Edits<'_, '_>, outline: &Outline) {
    let code = edits.code;
    let variables = rename(edits, outline, |_, at| {
        format!("__device__ decltype(polygpu_initial_{0})* polygpu_managed_{0};", code.at(at))
    });
    let indirect = |(declaration, name)| Indirect {
        declaration,
        name,
        substitute: format!("polygpu_managed_{}[0]", code.at(name)),
    };
    references::redirect(edits, outline, &Vec::from_iter(variables.into_iter().map(indirect)));
}
