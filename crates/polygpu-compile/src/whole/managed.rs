//! `__managed__` variables.
//!
//! The runtime gives each one managed memory. In the host half its name is a reference to that. The
//! device half has a pointer, which the runtime sets when it loads the module. In both the variable
//! that was declared gets another name, so a use that is missed here does not compile.

use super::code::Edits;
use super::declarations::{Declaration, Outline, Parameter};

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
    if variables.is_empty() {
        return;
    }
    for (declaration, function, outer) in outline.functions() {
        let Some(body) = function.body.filter(|&at| !edits.is_erased(at)) else { continue };
        let parameters = Parameter::list(code, code.inside(function.parameters));
        let members = outer.with_members().into_iter().skip(1).flat_map(|it| it.names.clone());
        let hidden = Vec::from_iter(
            parameters.iter().filter_map(|it| it.name.ok()).chain(members).map(|at| code.at(at)),
        );
        let mut references = Vec::new();
        for &(variable, at) in variables.iter().filter(|it| it.1 < declaration.range.start) {
            let name = code.at(at);
            for at in code
                .inside(body)
                .filter(|&at| code.at(at) == name && !matches!(code.before(at), "." | "->"))
            {
                if code.before(at) == "::" {
                    edits.replace(at..at + 1, &format!("polygpu_managed_{name}[0]"));
                } else if !hidden.contains(&name)
                    && !references.iter().any(|(known, _)| *known == name)
                {
                    references.push((name, variable.scope.join("::")));
                }
            }
        }
        // The body gets a scope of its own, in which a local may hide the reference.
        for (name, scope) in references {
            edits.insert(body, &format!("{{ auto& {name} = *{scope}::polygpu_managed_{name};"));
            edits.append(code.partner(body), "}");
        }
    }
}
