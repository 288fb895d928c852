//! `kernel<<<…>>>(…)`, as plain C++.

use std::ops::Range;

use super::code::{Code, Edits};
use crate::cpp::lex::is_word;

/// Whether the token at `at` starts a `<<<`. Formatters may put a space into that.
pub(super) fn is_launch(code: &Code<'_>, at: usize) -> bool {
    (code.at(at), code.at(at + 1)) == ("<<", "<") && code.before(at) != "operator"
}

/// Makes each launch a call of the kernel's stub, during which an object holds its configuration. So
/// the compiler chooses among overloads and deduces templates, as for any call.
pub(super) fn rewrite(edits: &mut Edits<'_, '_>) {
    let code = edits.code;
    for at in (0..code.tokens.len()).filter(|&at| is_launch(code, at)) {
        let Some((start, (configuration, spare, arguments))) =
            callee(code, at).zip(configuration(code, at)).filter(|_| !edits.is_erased(at))
        else {
            continue;
        };
        edits.insert(start, "(::polygpu_host::Configuration(");
        edits.insert_copy(start, configuration);
        edits.insert(start, &format!("{}),", "> ".repeat(spare)));
        edits.erase(at..arguments);
        edits.append(code.partner(arguments), ")");
    }
}

/// What is within the `<<<` at `open`, how many `>` of its last token belong to that, and where the
/// arguments start.
fn configuration(code: &Code<'_>, open: usize) -> Option<(Range<usize>, usize, usize)> {
    let statement = code.outer(open + 2..code.tokens.len()).take_while(|&at| code.at(at) != ";");
    statement.filter(|&at| code.at(at) == "(").find_map(|arguments| {
        let closing =
            (open + 2..arguments).rev().take_while(|&at| matches!(code.at(at), ">" | ">>"));
        let (end, count) =
            closing.fold((arguments, 0), |(_, count), at| (at, count + code.at(at).len()));
        Some((open + 2..end, count.checked_sub(3)?, arguments))
    })
}

/// Where the expression starts that ends ahead of `end`.
fn callee(code: &Code<'_>, end: usize) -> Option<usize> {
    let is_name = |text: &str| {
        is_word(text)
            && !matches!(text, "if" | "else" | "for" | "while" | "do" | "return" | "constexpr")
    };
    let is_operand = |at: usize| match code.at(at) {
        ")" => is_name(code.before(code.partner(at))),
        text => is_name(text) || matches!(text, ">" | ">>" | "]"),
    };
    let mut at = end;
    loop {
        at = at.checked_sub(1)?;
        match code.at(at) {
            ">" | ">>" => at = code.opening_angle(at)?,
            ")" | "]" => {
                at = code.partner(at).min(at);
                if code.at(at) == "(" && !is_operand(at.checked_sub(1)?) {
                    return Some(at);
                }
            }
            _ => {
                at -= usize::from(code.before(at) == "template");
                match code.before(at) {
                    "::" if !is_operand(at.checked_sub(2)?) => return Some(at - 1),
                    "::" | "." | "->" => at -= 1,
                    _ => return Some(at),
                }
            }
        }
    }
}
