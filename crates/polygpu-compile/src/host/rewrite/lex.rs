//! Splits preprocessed C++ into tokens, as far as rewriting needs.

pub(super) use crate::cpp::lex::is_word;
use crate::cpp::lex::token_length;

/// A token, and the white space and directives before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub gap: &'a str,
    pub text: &'a str,
}

impl<'a> Token<'a> {
    /// The file that it is in, if the preprocessor has named one since the token before.
    pub fn new_file(&self) -> Option<&'a str> {
        let mut markers = self.gap.lines().filter_map(|line| line.strip_prefix("# "));
        markers.next_back()?.split('"').nth(1)
    }
}

/// The tokens of `source`. The last has no text, and holds the final gap.
pub(super) fn tokens(mut source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    loop {
        let (gap, rest) = source.split_at(gap_length(source));
        let (text, rest) = rest.split_at(token_length(rest));
        tokens.push(Token { gap, text });
        if text.is_empty() {
            return tokens;
        }
        source = rest;
    }
}

fn gap_length(source: &str) -> usize {
    let mut rest = source.trim_ascii_start();
    while rest.starts_with('#') {
        rest = rest.split_once('\n').map_or("", |(_, rest)| rest).trim_ascii_start();
    }
    source.len() - rest.len()
}
