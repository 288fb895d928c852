//! The keyword `template` ahead of a member of a dependent type. nvcc does without it, and the other
//! compilers do not.

use std::collections::HashSet;

use super::code::Edits;
use super::declarations::Outline;

/// Puts the keyword ahead of each call of a member that is a template wherever the file declares it.
/// Where the type is not dependent, it is still allowed.
pub(super) fn mark_templates(edits: &mut Edits<'_, '_>, outline: &Outline) {
    let code = edits.code;
    let members = outline.declarations.iter().flat_map(|it| it.with_members().into_iter().skip(1));
    let names = |are_templates: bool| -> HashSet<_> {
        let chosen = members.clone().filter(|it| it.template.is_some() == are_templates);
        chosen.flat_map(|it| &it.names).map(|&at| code.at(at)).collect()
    };
    let templates = &names(true) - &names(false);
    for body in outline.functions().into_iter().filter_map(|it| it.1.body) {
        for at in code.inside(body).filter(|&at| templates.contains(code.at(at))) {
            let is_call = code.after_angles(at + 1).is_some_and(|end| code.at(end) == "(");
            let is_member = match code.before(at) {
                "::" => matches!(code.before(at - 1), ">" | ">>"),
                before => matches!(before, "." | "->"),
            };
            if is_member && is_call && !edits.is_erased(at) {
                edits.insert(at, "template");
            }
        }
    }
}
