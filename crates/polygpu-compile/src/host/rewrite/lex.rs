//! Splits preprocessed C++ into tokens, as far as rewriting needs.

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

pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| is_word_char(c) && !c.is_ascii_digit())
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii()
}

fn gap_length(source: &str) -> usize {
    let mut rest = source.trim_ascii_start();
    while rest.starts_with('#') {
        rest = rest.split_once('\n').map_or("", |(_, rest)| rest).trim_ascii_start();
    }
    source.len() - rest.len()
}

fn token_length(source: &str) -> usize {
    let length_while = |accept: fn(char) -> bool| source.find(|c| !accept(c));
    let length = match source.chars().next() {
        None => None,
        Some(quote @ ('"' | '\'')) => quoted_length(source, quote),
        // An apostrophe in a number separates digits.
        Some('0'..='9') => length_while(|c| is_word_char(c) || matches!(c, '.' | '\'')),
        Some(c) if is_word_char(c) => length_while(is_word_char).and_then(|length| {
            let (word, rest) = source.split_at(length);
            let raw = matches!(word, "R" | "LR" | "uR" | "UR" | "u8R") && rest.starts_with('"');
            if raw { Some(length + raw_length(rest)?) } else { Some(length) }
        }),
        Some(_) => Some(1),
    };
    length.unwrap_or(source.len())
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
