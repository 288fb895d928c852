//! The `asm` statements of a source.

use std::ops::Range;

use crate::cpp::edit::spelt;
use crate::cpp::lex::{Token, is_asm, is_word, partners, string_value, text_at};

/// What a statement does, apart from the C++ that its operands stand for.
#[derive(Debug, Default, Hash, PartialEq, Eq)]
pub(super) struct Assembly {
    /// `None` if it is not string literals, or the statement is malformed.
    pub text: Option<String>,
    /// One for each operand, such as `=r`.
    pub constraints: Vec<String>,
    pub clobbers_memory: bool,
}

pub(super) struct Statement {
    /// From `asm` to its closing parenthesis.
    pub tokens: Range<usize>,
    pub assembly: Assembly,
    /// The operands, between commas.
    pub arguments: String,
}

impl Statement {
    /// Those that may be PTX.
    pub fn all_in(tokens: &[Token<'_>]) -> Vec<Self> {
        let starts = Vec::from_iter((0..tokens.len()).filter(|&at| is_asm(text_at(tokens, at))));
        let partners = if starts.is_empty() { Vec::new() } else { partners(tokens) };
        let mut found = Vec::<Self>::new();
        for start in starts {
            if found.last().is_none_or(|last| last.tokens.end <= start) {
                found.extend(Self::at(start, tokens, &partners));
            }
        }
        found
    }

    fn at(start: usize, tokens: &[Token<'_>], partners: &[usize]) -> Option<Self> {
        let open = (start + 1..start + 5).find(|&at| !is_word(text_at(tokens, at)))?;
        let close = *partners.get(open).filter(|&&it| &tokens[open] == "(" && it > open)?;
        if tokens[start..=close].iter().any(|it| it.file != tokens[start].file) {
            return None;
        }
        // The text, the outputs, the inputs and the clobbers, each a list.
        let (mut sections, mut from, mut at) = (vec![Vec::new()], open + 1, open + 1);
        while at <= close {
            let text = text_at(tokens, at);
            if at == close || matches!(text, "," | ":" | "::") {
                sections.last_mut()?.extend((from < at).then(|| &tokens[from..at]));
                sections.extend(text.matches(':').map(|_| Vec::new()));
                from = at + 1;
            }
            at = partners[at].max(at) + 1;
        }
        let section = |index| sections.get(index).into_iter().flatten().copied();
        let (mut constraints, mut arguments) = (Vec::new(), Vec::new());
        for operand in section(1).chain(section(2)) {
            let (constraint, argument) =
                operand.split_at(operand.iter().position(|it| it == "(").unwrap_or(0));
            constraints.push(joined(constraint).unwrap_or_default());
            arguments.push(spelt(argument));
        }
        let assembly = Assembly {
            text: section(0).next().and_then(joined),
            constraints,
            clobbers_memory: section(3).any(|it| joined(it).as_deref() == Some("memory")),
        };
        // `void f() asm("name")` gives a symbol its name.
        let before = text_at(tokens, start.wrapping_sub(1));
        let is_name = sections.len() == 1
            && open == start + 1
            && !matches!(before, ";" | "{" | "}")
            && assembly.text.as_ref().is_some_and(|it| !it.contains([';', ' ', '{', '}']));
        let statement = Self { tokens: start..close + 1, assembly, arguments: arguments.join(",") };
        (!is_name && !statement.assembly.needs_no_translation()).then_some(statement)
    }
}

fn joined(literals: &[Token<'_>]) -> Option<String> {
    literals.iter().map(|it| string_value(&it.text)).collect()
}

impl Assembly {
    /// It is AMD's own assembly, or a mere barrier to the compiler.
    fn needs_no_translation(&self) -> bool {
        const FAMILIES: [&str; 9] =
            ["v_", "s_", "ds_", "buffer_", "tbuffer_", "global_", "flat_", "scratch_", "image_"];
        let has = |kinds: &[char]| self.constraints.iter().any(|it| it.contains(kinds));
        let text = self.text.as_deref().unwrap_or("?").trim();
        let is_amds = |line: &str| {
            let first = line.split_whitespace().find(|word| !word.ends_with(':'));
            first.is_some_and(|word| FAMILIES.iter().any(|it| word.starts_with(it)))
        };
        has(&['v', 's'])
            || !has(&['f', 'd', 'h', 'l']) && (text.starts_with(';') || text.lines().any(is_amds))
            || text.is_empty() && !has(&['r', 'f', 'd', 'h', 'l'])
    }
}
