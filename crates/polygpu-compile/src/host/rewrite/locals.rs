//! Tells the checker of a thread's arrays, and of its variables that start with no value.
//!
//! The checker poisons those that have no value, and names them in a finding. Since it is given
//! their addresses, they stay in memory, where the compiler instruments each read.

use std::ops::Range;

use super::editor::Editor;
use super::syntax::{Declarator, Kind, Outline, Statement};

/// What is declared with one of these is no variable of the thread's, or cannot be unwritten.
const OTHER_STORAGE: [&str; 7] =
    ["static", "extern", "typedef", "constexpr", "thread_local", "__shared__", "friend"];

pub(super) fn declare_to_checker<'a>(editor: &mut Editor<'a>, outline: &Outline<'a>) {
    let mut calls = Vec::new();
    for function in &outline.functions {
        function.body.walk(&mut |block| {
            let statements = if block.kind == Kind::Block { &block.children[..] } else { &[] };
            for (index, statement) in statements.iter().enumerate() {
                let call = editor.calls_after(statement, &statements[index + 1..]);
                calls.push((statement.tokens.end, call));
            }
        });
    }
    calls.into_iter().for_each(|(at, call)| editor.insert_before(at, &call));
}

impl Editor<'_> {
    /// Those for what `statement` declares. The `rest` of its block follows it.
    fn calls_after(&self, statement: &Statement, rest: &[Statement]) -> String {
        let tokens = statement.tokens.start..statement.tokens.end - 1;
        let is_other = self.outer(tokens.clone()).any(|at| OTHER_STORAGE.contains(&self.text(at)));
        if statement.kind != Kind::Plain || is_other {
            return String::new();
        }
        let call = |Declarator { name: at, initialiser, .. }: Declarator| {
            let (name, is_array) = (self.text(at), self.text(at + 1) == "[");
            // A later initialiser of the same declaration may write to it.
            let is_unwritten = initialiser.is_empty() && !self.names(at + 1..tokens.end, name);
            let is_wanted = if is_array {
                name != "auto"
                    && (is_unwritten || matches!(self.text(initialiser.start), "=" | "{"))
            } else {
                is_unwritten && !self.is_assigned_first(name, rest)
            };
            is_wanted.then(|| {
                format!(
                    " ::__polygpu::declared((const volatile void*)__builtin_addressof({name}), \
                     sizeof({name}), \"{name}\", \
                     {is_unwritten} && __is_trivially_constructible(decltype({name})));"
                )
            })
        };
        self.declarators(tokens.clone()).into_iter().filter_map(call).collect()
    }

    fn names(&self, mut tokens: Range<usize>, name: &str) -> bool {
        tokens.any(|at| self.text(at) == name)
    }

    /// Whether the first of `statements` to use `name` gives it a value, as `for (i = 0; …)` does.
    /// Such a variable can stay in a register.
    fn is_assigned_first(&self, name: &str, statements: &[Statement]) -> bool {
        statements.iter().find(|it| self.names(it.tokens.clone(), name)).is_none_or(|first| {
            let start = first.tokens.start;
            let start = if self.text(start) == "for" { start + 2 } else { start };
            let end = self.find(start, &[";"]).unwrap_or(start);
            (self.text(start), self.text(start + 1)) == (name, "=")
                && !self.names(start + 1..end, name)
        })
    }
}
