//! Dynamic shared memory that the device does not have.
//!
//! Launchers that were written for NVIDIA's cards ask for more than AMD's 64 KiB, and AMD's cards report
//! no access beyond what a block has. How much a kernel really uses cannot be known. So for such a launch
//! it is compiled again, with its `extern __shared__` arrays in global memory. Two more parameters come
//! first: where that memory starts, and how many bytes of it each block has.

use std::collections::HashSet;

use super::code::{Code, Edits};
use super::declarations::{Declaration, Outline};
use super::references::{self, Indirect};
use crate::cpp::lex::Token;

/// The macro that asks for it. `include/intrinsics.h` then has the functions that are called here.
pub(super) const MACRO: &str = "POLYGPU_SPILLS_SHARED";

const PARAMETERS: &str = "char* polygpu_spill_area, unsigned polygpu_spill_bytes";

/// The name of an `instance` afterwards. That of an overload has its parameters' types.
pub(super) fn instance(instance: &str) -> String {
    match instance.strip_prefix("static_cast<void (*)(") {
        Some(rest) => {
            let comma = if rest.starts_with(')') { "" } else { ", " };
            format!("static_cast<void (*)(char*, unsigned{comma}{rest}")
        }
        None => instance.into(),
    }
}

/// `tokens` are a device half.
pub(super) fn rewrite(tokens: Vec<Token<'_>>) -> Vec<Token<'_>> {
    let code = Code::new(tokens);
    let (outline, mut edits) = (Outline::of(&code), Edits::new(&code));
    for (declaration, function, _) in outline.functions() {
        if declaration.is_kernel(&code) {
            let list = code.inside(function.parameters);
            match &*code.text(list.clone()) {
                "" | "void" => edits.replace(list, PARAMETERS),
                _ => edits.insert(list.start, &format!("{PARAMETERS},")),
            }
            if let Some(body) = function.body {
                edits.insert(
                    body,
                    "{ polygpu_spill_begin(polygpu_spill_area, polygpu_spill_bytes);",
                );
                edits.append(code.partner(body), "}");
            }
        }
        function.body.into_iter().for_each(|body| move_local_arrays(&mut edits, body));
    }
    move_global_arrays(&mut edits, &outline);
    edits.finish()
}

fn is_dynamic(code: &Code<'_>, declaration: &Declaration) -> bool {
    declaration.is(code, "extern") && declaration.is(code, "__shared__")
}

/// Gives the array at `name` another name, and returns an expression for the array that takes its place.
fn retire(edits: &mut Edits<'_, '_>, name: usize) -> String {
    edits.replace(name..name + 1, &format!("polygpu_retired_{name}"));
    format!("polygpu_spilled(polygpu_retired_{name})")
}

fn move_global_arrays(edits: &mut Edits<'_, '_>, outline: &Outline) {
    let (code, mut arrays, mut known) = (edits.code, Vec::new(), HashSet::new());
    for declaration in outline.declarations.iter().filter(|it| is_dynamic(code, it)) {
        for &name in &declaration.names {
            let (array, function) =
                (retire(edits, name), format!("polygpu_spilled_{}()", code.at(name)));
            // An `extern` declaration may be repeated.
            if known.insert(declaration.path(code, name, true)) {
                let text = format!("__device__ inline auto& {function} {{ return {array}; }}");
                edits.append(declaration.range.end - 1, &text);
                arrays.push(Indirect { declaration, name, substitute: function });
            }
        }
    }
    references::redirect(edits, outline, &arrays);
}

/// Those of the block that opens at `brace`, at any depth.
fn move_local_arrays(edits: &mut Edits<'_, '_>, brace: usize) {
    let (code, mut blocks, mut start) = (edits.code, vec![HashSet::new()], brace + 1);
    for at in code.inside(brace) {
        match code.at(at) {
            "{" => blocks.push(HashSet::new()),
            "}" => _ = blocks.pop(),
            ";" => {}
            "__shared__" => {
                let declaration = Declaration::at(code, start..code.partner(brace));
                for &name in declaration.names.iter().filter(|_| is_dynamic(code, &declaration)) {
                    let (array, name) = (retire(edits, name), code.at(name));
                    if blocks.last_mut().is_some_and(|known| known.insert(name)) {
                        let text = format!("auto& {name} = {array};");
                        edits.append(declaration.range.end - 1, &text);
                    }
                }
                continue;
            }
            _ => continue,
        }
        start = at + 1;
    }
}
