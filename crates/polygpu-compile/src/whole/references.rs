//! Variables of a namespace that device code has to reach through a pointer.

use super::code::Edits;
use super::declarations::{Declaration, Outline, Parameter};

/// A variable that has been given another name, so that a use which is missed here does not compile.
pub(super) struct Indirect<'o> {
    pub declaration: &'o Declaration,
    pub name: usize,
    /// An expression for the variable, which starts with a name of the same namespace.
    pub substitute: String,
}

/// Makes the names of `variables` mean their substitutes, in each function that follows them.
pub(super) fn redirect(edits: &mut Edits<'_, '_>, outline: &Outline, variables: &[Indirect<'_>]) {
    if variables.is_empty() {
        return;
    }
    let code = edits.code;
    for (declaration, function, outer) in outline.functions() {
        let Some(body) = function.body.filter(|&at| !edits.is_erased(at)) else { continue };
        let parameters = Parameter::list(code, code.inside(function.parameters));
        let members = outer.with_members().into_iter().skip(1).flat_map(|it| it.names.clone());
        let mut hidden = Vec::from_iter(
            parameters.iter().filter_map(|it| it.name.ok()).chain(members).map(|at| code.at(at)),
        );
        for variable in variables.iter().filter(|it| it.name < declaration.range.start) {
            let (name, substitute) = (code.at(variable.name), &variable.substitute);
            for at in code
                .inside(body)
                .filter(|&at| code.at(at) == name && !matches!(code.before(at), "." | "->"))
            {
                if code.before(at) == "::" {
                    edits.replace(at..at + 1, substitute);
                } else if !hidden.contains(&name) {
                    hidden.push(name);
                    // The body gets a scope of its own, in which a local may hide the reference.
                    let scope = variable.declaration.scope.join("::");
                    edits.insert(body, &format!("{{ auto& {name} = {scope}::{substitute};"));
                    edits.append(code.partner(body), "}");
                }
            }
        }
    }
}
