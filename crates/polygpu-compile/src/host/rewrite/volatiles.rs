//! Finds the names that stand for `volatile` memory: variables, types and the functions that use them.
//!
//! It goes by names alone. One name too many costs a kernel some time, and changes no result.

use std::collections::HashSet;
use std::ops::Range;

use super::editor::Editor;
use super::syntax::{Declarator, Function, Kind, Outline};

pub(super) type Names<'a> = HashSet<&'a str>;

/// Those of the file, and of each function of an [`Outline`].
pub(super) struct Volatiles<'a> {
    global: Names<'a>,
    local: Vec<Names<'a>>,
}

/// The names that one function sees.
#[derive(Clone, Copy)]
pub(super) struct Scope<'s, 'a> {
    editor: &'s Editor<'a>,
    names: [&'s Names<'a>; 2],
}

impl<'a> Volatiles<'a> {
    pub fn find(editor: &Editor<'a>, outline: &Outline<'a>) -> Self {
        let local = vec![Names::new(); outline.functions.len()];
        let mut found = Self { global: Names::new(), local };
        // The functions that are given a pointer to such memory.
        let mut given = Names::new();
        loop {
            let count =
                |it: &Self| it.local.iter().chain([&it.global]).map(Names::len).sum::<usize>();
            let before = (count(&found), given.len());
            for (tokens, class) in &outline.declarations {
                let scope = Scope { editor, names: [&found.global; 2] };
                let names = scope.declared(tokens.clone(), |_| true);
                let holds_one = !names.is_empty() && !scope.is_alias(tokens.clone());
                found.global.extend(names.into_iter().chain(class.filter(|_| holds_one)));
            }
            for (index, function) in outline.functions.iter().enumerate() {
                let scope = found.scope(editor, index);
                let names = scope.of_function(function, given.contains(function.name));
                given.extend(scope.given_pointers(function.body.tokens.clone()));
                if scope.mentions(function.body.tokens.clone()) && is_called_by_name(function) {
                    found.global.insert(function.name);
                }
                found.local[index].extend(names);
            }
            if before == (count(&found), given.len()) {
                return found;
            }
        }
    }

    pub fn scope<'s>(&'s self, editor: &'s Editor<'a>, function: usize) -> Scope<'s, 'a> {
        Scope { editor, names: [&self.global, &self.local[function]] }
    }
}

/// An operator's is not.
fn is_called_by_name(function: &Function<'_>) -> bool {
    super::lex::is_word(function.name)
}

impl<'a> Scope<'_, 'a> {
    pub fn mentions(&self, mut tokens: Range<usize>) -> bool {
        tokens.any(|at| self.is_volatile(at))
    }

    fn is_volatile(&self, at: usize) -> bool {
        match self.editor.text(at) {
            "volatile" => !matches!(self.editor.text_before(at), "asm" | "__asm" | "__asm__"),
            text => self.names.iter().any(|names| names.contains(text)),
        }
    }

    fn has(&self, mut tokens: Range<usize>, words: &[&str]) -> bool {
        tokens.any(|at| words.contains(&self.editor.text(at)))
    }

    fn is_alias(&self, tokens: Range<usize>) -> bool {
        self.has(tokens, &["typedef", "using"])
    }

    /// The volatile names among those that `tokens` declare and that are `wanted`.
    fn declared(&self, tokens: Range<usize>, wanted: impl Fn(&Declarator) -> bool) -> Vec<&'a str> {
        let editor = self.editor;
        if !self.mentions(tokens.clone()) {
            return Vec::new();
        }
        if let Some(using) = editor.outer(tokens.clone()).find(|&at| editor.text(at) == "using") {
            return vec![editor.text(using + 1)];
        }
        let is_volatile = |it: &Declarator| {
            let is_deduced = self.has(it.specifiers.clone(), &["auto"]);
            // A function may be defined in another unit.
            let is_function = editor.text(it.initialiser.start) == "(";
            self.mentions(it.specifiers.clone())
                || (is_deduced || is_function) && self.mentions(it.initialiser.clone())
        };
        let declarators = editor.declarators(tokens).into_iter();
        declarators
            .filter(|it| wanted(it) && is_volatile(it))
            .map(|it| editor.text(it.name))
            .collect()
    }

    /// The volatile parameters and variables of `function`.
    fn of_function(&self, function: &Function<'a>, is_given_pointers: bool) -> Vec<&'a str> {
        let editor = self.editor;
        let takes_any = is_given_pointers && self.has(function.head.clone(), &["template"]);
        let parameters = editor.split(function.parameters.clone(), ",").into_iter();
        let mut names = Vec::from_iter(
            (parameters.flat_map(|tokens| editor.declarators(tokens)))
                .filter(|it| takes_any || self.mentions(it.specifiers.clone()))
                .map(|it| editor.text(it.name)),
        );
        // No other lane can reach a `volatile int` of the thread's own.
        let is_reachable = |it: &Declarator| {
            it.is_indirect
                || !self.has(it.specifiers.clone(), &["volatile"])
                || self.has(it.specifiers.clone(), &["__shared__", "static", "typedef"])
        };
        function.body.walk(&mut |statement| {
            let Range { start, end } = statement.tokens;
            match statement.kind {
                Kind::Plain => names.extend(self.declared(start..end - 1, is_reachable)),
                Kind::Loop { .. } if editor.text(start) == "for" => {
                    let first = editor.split(editor.inside(start + 1), ";").remove(0);
                    names.extend(self.declared(first, is_reachable));
                }
                _ => {}
            }
        });
        names
    }

    /// The functions that `tokens` call with an argument that may point to volatile memory.
    fn given_pointers(&self, tokens: Range<usize>) -> impl Iterator<Item = &'a str> {
        let editor = self.editor;
        let is_pointer = move |at: usize| {
            self.is_volatile(at) && (editor.text(at + 1) != "[" || editor.text_before(at) == "&")
        };
        let start = tokens.start;
        let calls =
            tokens.filter(move |&at| editor.text(at) == "(" && editor.inside(at).any(is_pointer));
        calls.filter_map(move |at| match editor.text_before(at) {
            ">" => (start..at).rfind(|&at| editor.text(at) == "<").map(|at| editor.text_before(at)),
            name => Some(name),
        })
    }
}
