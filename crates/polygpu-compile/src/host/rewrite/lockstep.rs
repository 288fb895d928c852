//! Runs a warp's lanes in lockstep through the statements that use `volatile` memory.
//!
//! Older CUDA code exchanges values between lanes that way, with no `__syncwarp()`. A GPU runs each
//! access for all lanes before the next. Here a lane runs until it has to wait, so it is made to wait
//! at a `step`:
//!
//! - before such a statement, and after the last of several;
//! - between the loads of an assignment and its store;
//! - before each round of a loop that holds such a statement.
//!
//! A step has a place, and the lanes at the earliest place go first. Places follow the source, except
//! that a loop's step is at the loop's end, and that a function comes before those that call it.
//! Other statements, and so other kernels, are left as they are.

use std::collections::HashMap;
use std::ops::Range;

use super::editor::Editor;
use super::syntax::{Kind, Outline, Statement};
use super::volatiles::{Scope, Volatiles};

/// Functions that call each other more deeply than this, as in a recursion, are in no order.
const MAX_CALL_DEPTH: usize = 16;

pub(super) fn insert_steps<'a>(editor: &mut Editor<'a>, outline: &Outline<'a>) {
    if !editor.all().any(|at| editor.text(at) == "volatile" && editor.is_users(at)) {
        return;
    }
    let (volatiles, heights) = (Volatiles::find(editor, outline), heights(editor, outline));
    let mut insertions = Vec::new();
    for (index, function) in outline.functions.iter().enumerate() {
        let (scope, height) = (volatiles.scope(editor, index), heights[function.name]);
        Steps { editor, scope, height, insertions: &mut insertions }.add(&function.body, true);
    }
    insertions.into_iter().for_each(|(at, text)| editor.insert_before(at, &text));
}

/// For each function, a number that is greater than those of the functions that it calls.
fn heights<'a>(editor: &Editor<'a>, outline: &Outline<'a>) -> HashMap<&'a str, usize> {
    let mut heights: HashMap<_, _> = outline.functions.iter().map(|it| (it.name, 0)).collect();
    for _ in 0..MAX_CALL_DEPTH {
        let before = heights.clone();
        for function in &outline.functions {
            let names = function.body.tokens.clone().map(|at| editor.text(at));
            let called = names.filter(|&name| name != function.name && super::lex::is_word(name));
            let height = called.filter_map(|name| Some(heights.get(name)? + 1)).max();
            heights.insert(function.name, heights[function.name].max(height.unwrap_or(0)));
        }
        if heights == before {
            break;
        }
    }
    heights
}

/// Collects the steps of one function.
struct Steps<'s, 'a> {
    editor: &'s Editor<'a>,
    scope: Scope<'s, 'a>,
    height: usize,
    /// Each text, and the token that it goes before.
    insertions: &'s mut Vec<(usize, String)>,
}

impl Steps<'_, '_> {
    /// A step for the token `at`. One that `ends_loop` comes just before that token's own.
    fn step(&self, at: usize, ends_loop: bool) -> String {
        let place = (self.height as u64) << 32 | (2 * at as u64 - u64::from(ends_loop));
        format!("::__polygpu::step({place}ull)")
    }

    fn step_before(&mut self, at: usize) {
        self.insertions.push((at, format!("{};", self.step(at, false))));
    }

    /// A statement `is_listed` if others may stand beside it.
    fn add(&mut self, statement: &Statement, is_listed: bool) {
        let Range { start, end } = statement.tokens;
        if !self.scope.mentions(start..end) {
            return;
        }
        self.insertions.extend((!is_listed).then(|| (start, "{".into())));
        if statement.kind != Kind::Block {
            self.step_before(start);
        }
        match &statement.kind {
            Kind::Plain => self.before_stores(start..end - 1),
            Kind::Loop { condition } => self.each_round(statement, condition.clone()),
            Kind::Block | Kind::Branch => {}
        }
        let mut follows_one = false;
        for child in &statement.children {
            let is_one = self.scope.mentions(child.tokens.clone());
            if follows_one && !is_one && statement.kind == Kind::Block {
                self.step_before(child.tokens.start);
            }
            self.add(child, matches!(statement.kind, Kind::Block | Kind::Plain));
            follows_one = is_one;
        }
        self.insertions.extend((!is_listed).then(|| (end, "}".into())));
    }

    fn each_round(&mut self, statement: &Statement, condition: Option<Range<usize>>) {
        let step = self.step(statement.tokens.end, true);
        let body = statement.children[0].tokens.start;
        match condition {
            Some(condition) if condition.is_empty() => {
                self.insertions.push((condition.start, format!("{step}, true")));
            }
            Some(condition) if !self.declares(condition.clone()) => {
                self.insertions.push((condition.start, format!("{step}, ")));
            }
            _ => self.insertions.push((body, format!(" if ({step}, false) {{}} else "))),
        }
    }

    /// `a < b` and `a && b` look like declarations, but a condition's has a `=`.
    fn declares(&self, condition: Range<usize>) -> bool {
        self.editor.declarators(condition).iter().any(|it| self.is_assignment(it.initialiser.start))
    }

    /// Turns `target = value` into `(step, target) = value`. C++17 evaluates the value first.
    fn before_stores(&mut self, expression: Range<usize>) {
        let editor = self.editor;
        if !editor.declarators(expression.clone()).is_empty()
            || editor.text(expression.start) == "using"
        {
            return;
        }
        let (mut start, mut angles) = (expression.start, 0);
        for at in editor.outer(expression) {
            match editor.text(at) {
                "=" if self.is_assignment(at) => {
                    let is_operator = |&at: &usize| "+-*/%&|^<>".contains(editor.text(at));
                    let end = (start..at).rfind(|at| !is_operator(at)).map_or(start, |at| at + 1);
                    if self.scope.mentions(start..end) {
                        self.insertions.push((start, format!(" ({}, ", self.step(at, false))));
                        self.insertions.push((end, ")".into()));
                    }
                    (start, angles) = (at + 1, 0);
                }
                "<" => angles += 1,
                ">" if angles > 0 && editor.text_before(at) != "-" => angles -= 1,
                "," if angles > 0 => {}
                "," | "?" | "return" => (start, angles) = (at + 1, 0),
                ":" if editor.is_lone_colon(at) => start = at + 1,
                _ => {}
            }
        }
    }

    /// Whether the token is the `=` of an assignment, and no part of a comparison.
    fn is_assignment(&self, at: usize) -> bool {
        let text = |offset| self.editor.text(at.wrapping_add_signed(offset));
        let is_comparison = match text(-1) {
            "=" | "!" => true,
            angle @ ("<" | ">") => text(-2) != angle,
            _ => text(1) == "=",
        };
        text(0) == "=" && !is_comparison
    }
}
