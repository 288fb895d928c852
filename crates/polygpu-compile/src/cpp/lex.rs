//! Splits C++ into tokens.

use std::borrow::Cow;

/// A word, literal or operator.
#[derive(Clone, Debug)]
pub(crate) struct Token<'a> {
    pub text: Cow<'a, str>,
    /// An index into [`Preprocessed::files`](super::preprocess::Preprocessed::files).
    pub file: u32,
    /// For a token that a macro has made, the line on which the macro is used.
    pub line: u32,
    /// Its bytes in that file. For a token that a macro has made, those of the macro's whole use.
    pub span: Span,
    pub follows_space: bool,
    /// It named a macro while that was being expanded, so it never expands.
    pub(super) is_spent: bool,
}

/// A range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// From the first byte of either to the last.
    pub fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn of(tokens: &[Token<'_>]) -> Option<Self> {
        tokens.iter().map(|token| token.span).reduce(Self::join)
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl PartialEq<str> for Token<'_> {
    fn eq(&self, text: &str) -> bool {
        self.text == text
    }
}

/// The text of token number `index`, or nothing beyond either end.
pub(crate) fn text_at<'a>(tokens: &'a [Token<'_>], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| &token.text)
}

/// What is within the parentheses that `tokens` start with.
pub(crate) fn parenthesized<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(token == "(") - i32::from(token == ")");
        depth <= 0
    });
    tokens.get(1..end.unwrap_or(tokens.len())).unwrap_or_default()
}

/// For each bracket, the index of the one that pairs with it. Any other token has its own index.
pub(crate) fn partners(tokens: &[Token<'_>]) -> Vec<usize> {
    let (mut partners, mut open) = (Vec::from_iter(0..tokens.len()), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match &*token.text {
            "(" | "[" | "{" => open.push(index),
            ")" | "]" | "}" => partners.swap(open.pop().unwrap_or(index), index),
            _ => {}
        }
    }
    partners
}

/// The lines of a file that have tokens, without comments. A final backslash continues a line.
pub(crate) struct Lines<'a> {
    rest: &'a str,
    file: u32,
    line: u32,
    offset: u32,
}

impl<'a> Lines<'a> {
    pub fn of(text: &'a str, file: u32) -> Self {
        Self { rest: text, file, line: 1, offset: 0 }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count() as u32;
        self.offset = self.offset.saturating_add(length as u32);
        self.rest = rest;
        taken
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Vec<Token<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut tokens, mut follows_space) = (Vec::new(), true);
        while !self.rest.is_empty() && (tokens.is_empty() || !self.rest.starts_with('\n')) {
            let (gap, file, line) = (gap_length(self.rest), self.file, self.line);
            if gap > 0 {
                self.take(gap);
            } else {
                let length = operator_length(self.rest).unwrap_or_else(|| token_length(self.rest));
                let (start, text) = (self.offset, self.take(length).into());
                let span = Span { start, end: self.offset };
                tokens.push(Token { text, file, line, span, follows_space, is_spent: false });
            }
            follows_space = gap > 0;
        }
        (!tokens.is_empty()).then_some(tokens)
    }
}

/// The length of the blank or comment that `source` starts with.
fn gap_length(source: &str) -> usize {
    let end = match source.as_bytes() {
        [b'\\', b'\n', ..] => Some(2),
        [b'/', b'*', ..] => source[2..].find("*/").map(|at| at + 4),
        [b'/', b'/', ..] => {
            let mut ends = source.match_indices('\n').map(|(at, _)| at);
            ends.find(|&at| !source[..at].ends_with('\\'))
        }
        [first, ..] if first.is_ascii_whitespace() => Some(1),
        _ => Some(0),
    };
    end.unwrap_or(source.len())
}

/// The length of the operator of several characters that `source` starts with.
fn operator_length(source: &str) -> Option<usize> {
    match source.as_bytes() {
        [b'.', b'.', b'.', ..] | [b'<', b'<', b'=', ..] | [b'>', b'>', b'=', ..] => Some(3),
        [first, second, ..] if first == second && b"#:<>&|+-".contains(first) => Some(2),
        [first, b'=', ..] if b"=!<>+-*/%&|^".contains(first) => Some(2),
        [b'-', b'>', ..] => Some(2),
        _ => None,
    }
}

/// Whether a token is a name or a keyword.
pub(crate) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| is_word_char(c) && !c.is_ascii_digit()) && !text.ends_with('"')
}

/// Whether a token starts inline assembly.
pub(crate) fn is_asm(text: &str) -> bool {
    matches!(text, "asm" | "__asm" | "__asm__")
}

/// What a string literal stands for. Of the escapes, it knows those of one character.
pub(crate) fn string_value(literal: &str) -> Option<String> {
    if let Some(raw) = literal.strip_prefix("R\"") {
        return Some(raw.get(raw.find('(')? + 1..raw.rfind(')')?)?.into());
    }
    let mut chars = literal.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            None => value.push(c),
            Some('\n') => {}
            Some('n') => value.push('\n'),
            Some('t' | 'r' | 'f' | 'v') => value.push(' '),
            Some(other) => value.push(other),
        }
    }
    Some(value)
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

/// The length of the word, literal or single character that `source` starts with.
pub(crate) fn token_length(source: &str) -> usize {
    let length = match source.as_bytes() {
        [] => None,
        [quote @ (b'"' | b'\''), ..] => quoted_length(source, char::from(*quote)),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number_length(source),
        _ if source.starts_with(is_word_char) => {
            source.find(|c| !is_word_char(c)).and_then(|length| {
                let (word, rest) = source.split_at(length);
                let raw = matches!(word, "R" | "LR" | "uR" | "UR" | "u8R") && rest.starts_with('"');
                if raw { Some(length + raw_length(rest)?) } else { Some(length) }
            })
        }
        _ => Some(1),
    };
    length.unwrap_or(source.len())
}

/// An apostrophe in a number separates digits, and an exponent may have a sign.
fn number_length(source: &str) -> Option<usize> {
    let continues = |&(at, c): &(usize, char)| match c {
        '+' | '-' => source[..at].ends_with(['e', 'E', 'p', 'P']),
        _ => is_word_char(c) || matches!(c, '.' | '\''),
    };
    source.char_indices().find(|it| !continues(it)).map(|(at, _)| at)
}

/// An unterminated literal ends with its line, and is left for the compiler to report.
fn quoted_length(source: &str, quote: char) -> Option<usize> {
    let mut chars = source.char_indices().skip(1);
    loop {
        match chars.next()? {
            (_, '\\') => drop(chars.next()),
            (at, '\n') => return Some(at),
            (at, c) if c == quote => return Some(at + 1),
            _ => {}
        }
    }
}

fn raw_length(source: &str) -> Option<usize> {
    let end = format!("){}\"", &source[1..source.find('(')?]);
    Some(source.find(&end)? + end.len())
}
