//! A source as tokens, each of which can be replaced or added to without moving any line.

use std::borrow::Cow;
use std::ops::Range;

use super::lex::{self, Token};
use crate::format::host::is_built_in_file;

pub(super) struct Editor<'a> {
    tokens: Vec<Token<'a>>,
    /// See [`after`](Self::after).
    ends: Vec<usize>,
    /// Whether each token is in a file of the user's.
    is_users: Vec<bool>,
    /// What to write for each token, and what to write after that.
    output: Vec<(Cow<'a, str>, String)>,
}

impl<'a> Editor<'a> {
    pub fn new(source: &'a str) -> Self {
        let tokens = lex::tokens(source);
        let (mut ends, mut open) = (Vec::from_iter(1..=tokens.len()), Vec::new());
        for (at, token) in tokens.iter().enumerate() {
            match token.text {
                "(" | "[" | "{" => open.push(at),
                ")" | "]" | "}" => open.pop().into_iter().for_each(|start| ends[start] = at + 1),
                _ => {}
            }
        }
        open.into_iter().for_each(|start| ends[start] = tokens.len());
        let is_users = tokens.iter().scan(true, |is_users, token| {
            *is_users = token.new_file().map_or(*is_users, |file| !is_built_in_file(file));
            Some(*is_users)
        });
        let is_users = is_users.collect();
        let output = tokens.iter().map(|token| (token.text.into(), String::new())).collect();
        Self { tokens, ends, is_users, output }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.tokens.len()
    }

    /// Empty outside the source, so also for the token before the first.
    pub fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    pub fn text_before(&self, at: usize) -> &'a str {
        self.text(at.wrapping_sub(1))
    }

    pub fn is_users(&self, at: usize) -> bool {
        self.is_users.get(at).is_some_and(|&it| it)
    }

    /// Where the token at `start` ends, or the whole group if it opens one.
    pub fn after(&self, start: usize) -> usize {
        self.ends.get(start).copied().unwrap_or(self.tokens.len())
    }

    /// What is between the brackets of the group that opens at `start`.
    pub fn inside(&self, start: usize) -> Range<usize> {
        start + 1..self.after(start) - 1
    }

    /// The tokens of `range` that are in no inner group.
    pub fn outer(&self, range: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(range.start), |&at| Some(self.after(at)))
            .take_while(move |&at| at < range.end && !self.text(at).is_empty())
    }

    /// The first of those, from `start` to the end of the source, that is one of `texts`.
    pub fn find(&self, start: usize, texts: &[&str]) -> Option<usize> {
        self.outer(start..usize::MAX).find(|&at| texts.contains(&self.text(at)))
    }

    /// The parts of `range` between its outer `separator`s.
    pub fn split(&self, range: Range<usize>, separator: &str) -> Vec<Range<usize>> {
        let separators = self.outer(range.clone()).filter(|&at| self.text(at) == separator);
        let starts = [range.start].into_iter().chain(separators.clone().map(|at| at + 1));
        starts.zip(separators.chain([range.end])).map(|(start, end)| start..end).collect()
    }

    /// The start of the declaration that holds `at`.
    pub fn declaration_start(&self, at: usize) -> usize {
        (0..at).rfind(|&at| matches!(self.text(at), ";" | "{" | "}")).map_or(0, |at| at + 1)
    }

    /// Whether the parentheses after this word belong to it, and not to a declarator.
    pub fn is_annotation(&self, at: usize) -> bool {
        matches!(
            self.text(at),
            "__attribute__" | "__attribute" | "__launch_bounds__" | "alignas" | "noexcept"
        )
    }

    /// The tokens of `range`, on one line.
    pub fn copy(&self, range: Range<usize>) -> String {
        let space = |token: &Token<'_>| if token.gap.is_empty() { "" } else { " " };
        let tokens = self.tokens.get(range).unwrap_or_default();
        tokens.iter().flat_map(|token| [space(token), token.text]).collect()
    }

    pub fn is_unchanged(&self, at: usize) -> bool {
        self.output[at].0 == self.text(at)
    }

    pub fn replace(&mut self, at: usize, text: impl Into<Cow<'a, str>>) {
        self.output[at].0 = text.into();
    }

    /// Blanks tokens out, which keeps the columns of those that follow. What has been added between
    /// them goes too.
    pub fn erase(&mut self, range: Range<usize>) {
        range.clone().skip(1).for_each(|at| self.output[at - 1].1.clear());
        for at in range {
            self.replace(at, " ".repeat(self.text(at).len()));
        }
    }

    pub fn prepend(&mut self, at: usize, text: &str) {
        self.output[at].0.to_mut().insert_str(0, text);
    }

    /// Adds `text` after the token before `at`, and after what has been added there. So it does not
    /// come between a `#pragma` and its loop.
    pub fn insert_before(&mut self, at: usize, text: &str) {
        self.output[at - 1].1 += text;
    }

    pub fn finish(self) -> String {
        // Unrolling is only a hint, and compilers differ in the forms of it that they take.
        let unrolls = |line: &str| {
            let mut words = line.split(|c: char| c.is_ascii_whitespace() || c == '(');
            words.next() == Some("#pragma") && matches!(words.next(), Some("unroll" | "nounroll"))
        };
        let mut text = String::new();
        for (token, (output, added)) in self.tokens.iter().zip(&self.output) {
            let lines = token.gap.split_inclusive('\n');
            text.extend(lines.map(|line| if unrolls(line.trim_start()) { "\n" } else { line }));
            text.extend([&**output, added]);
        }
        text
    }
}
