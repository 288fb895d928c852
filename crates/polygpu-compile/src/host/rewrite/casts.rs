//! Sends casts to integers through `Cast` of `casts.h`, so that a float which does not fit saturates.
//!
//! `Cast<T>` is `T` itself for any other type, so a cast too many does no harm. A conversion with no
//! cast cannot be seen here, and checked mode reports it.

use std::collections::HashSet;
use std::ops::Range;

use super::editor::Editor;
use super::lex::is_word;
use super::syntax::{Function, Outline};

const INTEGERS: [&str; 8] =
    ["char", "short", "int", "long", "signed", "unsigned", "size_t", "ptrdiff_t"];

/// The words that may follow parentheses which are no cast.
const NO_OPERANDS: &str = "const volatile mutable constexpr noexcept throw override final try \
                           __restrict__ __attribute__ __attribute asm __asm __asm__ \
                           and or xor bitand bitor not_eq and_eq or_eq xor_eq";

pub(super) fn saturate_casts<'a>(editor: &mut Editor<'a>, outline: &Outline<'a>) {
    let integers = editor.integer_names();
    let mut insertions = Vec::new();
    for function in &outline.functions {
        let parameters = editor.type_parameters(function);
        let is_type =
            |at| integers.contains(editor.text(at)) || parameters.contains(editor.text(at));
        for open in function.body.tokens.clone().filter(|&at| editor.text(at) == "(") {
            let end = editor.after(open);
            let through = |to: Range<usize>| format!("(::__polygpu::Cast<{} >)", editor.copy(to));
            if editor.is_c_style_cast(open, is_type) {
                insertions.push((end, through(editor.inside(open))));
            } else if let Some(to) = editor.type_of_call_like_cast(open, is_type) {
                insertions.extend([(open, format!("({}", through(to))), (end, ")".into())]);
            }
        }
    }
    insertions.into_iter().for_each(|(at, text)| editor.insert_before(at, &text));
}

impl<'a> Editor<'a> {
    /// The keywords, and the aliases that are made of them outside any function or class.
    fn integer_names(&self) -> HashSet<&'a str> {
        let mut names = HashSet::from(INTEGERS);
        for at in self.outer(self.all()).filter(|&at| matches!(self.text(at), "typedef" | "using"))
        {
            let Some(end) = self.find(at, &[";"]) else { break };
            let (name, meaning) = match self.text(at) {
                "using" => (at + 1, at + 3..end),
                _ => (end - 1, at + 1..end - 1),
            };
            let is_integer = meaning.clone().all(|at| names.contains(self.text(at)));
            if is_integer && !meaning.is_empty() && self.text_before(at) != ">" {
                names.insert(self.text(name));
            }
        }
        names
    }

    fn type_parameters(&self, function: &Function<'a>) -> HashSet<&'a str> {
        let is_one = |&at: &usize| {
            matches!(self.text_before(at), "class" | "typename")
                && matches!(self.text_before(at - 1), "<" | ",")
                && matches!(self.text(at + 1), "," | ">" | "=")
        };
        function.head.clone().filter(is_one).map(|at| self.text(at)).collect()
    }

    /// Whether an expression can start at `at`, so that it is no part of a call or a declaration.
    fn may_start_operand(&self, at: usize) -> bool {
        let before = self.text_before(at);
        !is_word(before) || matches!(before, "return" | "else" | "case")
    }

    /// Whether the parentheses at `open` are those of `(T)x`.
    fn is_c_style_cast(&self, open: usize, is_type: impl Fn(usize) -> bool) -> bool {
        let (inside, next) = (self.inside(open), self.after(open));
        let is_declared =
            self.text(inside.start) == "decltype" && self.after(inside.start + 1) == inside.end;
        let is_in_a_type = |at| is_type(at) || self.text(at) == "const";
        let is_known = is_declared || !inside.is_empty() && inside.clone().all(is_in_a_type);
        let is_name = inside.len() == 1 && is_word(self.text(inside.start));
        let is_cast = match self.text(next) {
            "(" | "*" | "+" | "." => is_known,
            "-" => is_known && self.text(next + 1) != ">",
            text if is_word(text) => {
                (is_known || is_name) && !NO_OPERANDS.split_whitespace().any(|word| word == text)
            }
            text => (is_known || is_name) && text.starts_with(|c: char| c.is_ascii_digit()),
        };
        is_cast && self.text(inside.start) != "void" && self.may_start_operand(open)
    }

    /// The tokens of `T`, if the parentheses at `open` are those of `T(x)` or `static_cast<T>(x)`.
    fn type_of_call_like_cast(
        &self,
        open: usize,
        is_type: impl Fn(usize) -> bool,
    ) -> Option<Range<usize>> {
        let operand = self.inside(open);
        if operand.is_empty() || self.outer(operand.clone()).any(|at| self.text(at) == ",") {
            return None;
        }
        if self.text_before(open) == ">" {
            let is_plain = |at: usize| is_word(self.text(at)) || self.text(at) == ":";
            let angle = (0..open - 1).rfind(|&at| !is_plain(at))?;
            let is_cast = (self.text_before(angle), self.text(angle)) == ("static_cast", "<");
            return (is_cast && self.text(angle + 1) != "void").then_some(angle + 1..open - 1);
        }
        // Elsewhere it may be a declaration, or the type of a function.
        let name = open - 1;
        let follows_operator = match self.text_before(name) {
            "=" => self.text(name.wrapping_sub(3)) != "using",
            "(" | "," => !matches!(self.text(operand.start), "*" | "&"),
            ">" => self.text_before(name - 1) != "-",
            before => {
                matches!(before, "return" | "[" | "+" | "-" | "*" | "/" | "%" | "?" | "|" | "^")
            }
        };
        let is_expression = !is_type(operand.start) || self.text(operand.start + 1) == "(";
        let around = (self.text_before(name), self.text(self.after(open)));
        let is_whole = !matches!(around, (_, "(" | "[") | (",", ">"));
        let is_pack = operand.clone().any(|at| (self.text(at), self.text(at + 1)) == (".", "."));
        (is_type(name) && follows_operator && is_expression && is_whole && !is_pack)
            .then_some(name..open)
    }
}
