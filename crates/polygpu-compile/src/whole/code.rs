//! Preprocessed code, changes to it, and its text.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::cpp::lex::{Lines, Token, is_word, partners, text_at};

/// Tokens with their brackets paired. A directive, which is one token that starts with `#`, is kept
/// aside, so that it can stand anywhere.
pub(super) struct Code<'a> {
    pub tokens: Vec<Token<'a>>,
    partners: Vec<usize>,
    /// Each after the index of the token that follows it.
    directives: Vec<(usize, Token<'a>)>,
}

fn is_directive(token: &Token<'_>) -> bool {
    token.text.starts_with('#')
}

/// A token with this text, at the place of `other`.
pub(super) fn token_like<'a>(other: &Token<'a>, text: String) -> Token<'a> {
    let mut token = other.clone();
    (token.text, token.follows_space) = (text.into(), true);
    token
}

/// The words of `text`, which may be any C++.
pub(super) fn words_of(text: &str) -> impl Iterator<Item = String> {
    Lines::of(text, 0).flatten().map(|it| it.text.into_owned()).filter(|it| is_word(it))
}

impl<'a> Code<'a> {
    pub fn new(all: Vec<Token<'a>>) -> Self {
        let (mut tokens, mut directives) = (Vec::with_capacity(all.len()), Vec::new());
        for token in all {
            match is_directive(&token) {
                true => directives.push((tokens.len(), token)),
                false => tokens.push(token),
            }
        }
        Self { partners: partners(&tokens), tokens, directives }
    }

    /// The text of a token, or nothing beyond the end.
    pub fn at(&self, index: usize) -> &str {
        text_at(&self.tokens, index)
    }

    pub fn before(&self, index: usize) -> &str {
        self.at(index.wrapping_sub(1))
    }

    /// The bracket that pairs with this one. Any other token is its own partner.
    pub fn partner(&self, index: usize) -> usize {
        self.partners.get(index).copied().unwrap_or(index)
    }

    /// The index after a token, or after the brackets that it opens.
    pub fn after(&self, index: usize) -> usize {
        self.partner(index).max(index) + 1
    }

    /// What is within the brackets that open at `index`.
    pub fn inside(&self, index: usize) -> Range<usize> {
        index + 1..self.partner(index).max(index + 1)
    }

    /// The tokens of `range` that are in none of its brackets, and those that open one.
    pub fn outer(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&at| Some(self.after(at)))
            .take_while(move |&at| at < range.end)
    }

    /// [`outer`](Self::outer), which also passes over the arguments of templates.
    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let next = |&at: &usize| Some(self.after_angles(at).unwrap_or_else(|| self.after(at)));
        std::iter::successors(Some(range.start), next).take_while(move |&at| at < range.end)
    }

    pub fn has(&self, mut range: Range<usize>, text: &str) -> bool {
        range.any(|at| self.at(at) == text)
    }

    /// The names in `range`, but for those of members.
    pub fn words(&self, range: Range<usize>) -> impl Iterator<Item = &str> {
        let is_member =
            |at| self.before(at) == "." || self.before(at) == "->" && self.before(at - 1) != ")";
        range.filter(move |&at| is_word(self.at(at)) && !is_member(at)).map(|at| self.at(at))
    }

    /// The tokens of `range` on one line.
    pub fn text(&self, range: Range<usize>) -> String {
        Vec::from_iter(range.map(|at| self.at(at))).join(" ")
    }

    /// The items of a list with commas.
    pub fn items(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let commas = self.outermost(range.clone()).filter(|&at| self.at(at) == ",");
        let mut start = range.start;
        let items =
            commas.chain([range.end]).map(|end| std::mem::replace(&mut start, end + 1)..end);
        items.filter(|item| !item.is_empty()).collect()
    }

    /// The index after the `>` that closes a template's `<` at `index`.
    ///
    /// Which `<` within is a comparison cannot be known. If taking none for one leaves the list open,
    /// those between spaces are.
    pub fn after_angles(&self, index: usize) -> Option<usize> {
        if self.at(index) != "<" || !is_word(self.before(index)) || self.before(index) == "operator"
        {
            return None;
        }
        let is_spaced = |at: usize| {
            (at..at + 2).all(|at| self.tokens.get(at).is_some_and(|it| it.follows_space))
        };
        [false, true].into_iter().find_map(|minds_spaces| {
            let mut depth = 1;
            for at in self.outer(index + 1..self.tokens.len()).take(MAX_ARGUMENT_TOKENS) {
                match self.at(at) {
                    "<" if self.before(at) == "template" => depth += 1,
                    "<" if is_word(self.before(at)) && !(minds_spaces && is_spaced(at)) => {
                        depth += 1
                    }
                    closing @ (">" | ">>") if depth <= closing.len() => return Some(at + 1),
                    closing @ (">" | ">>") => depth -= closing.len(),
                    "{" if self.before(at) == ")" => return None,
                    ";" | ")" | "]" | "}" => return None,
                    _ => {}
                }
            }
            None
        })
    }

    /// The `<` that pairs with the `>` at `index`.
    pub fn opening_angle(&self, index: usize) -> Option<usize> {
        let (mut at, mut depth) = (index, 0);
        loop {
            match self.at(at) {
                closing @ (">" | ">>") => depth += closing.len(),
                "<" if is_word(self.before(at)) && depth == 1 => return Some(at),
                "<" if is_word(self.before(at)) => depth = depth.checked_sub(1)?,
                ";" | "{" | "(" => return None,
                _ => {}
            }
            at = self.partner(at).min(at).checked_sub(1)?;
        }
    }
}

/// A `<` that stays open for longer is a comparison. It keeps a long list of those from taking
/// quadratic time.
const MAX_ARGUMENT_TOKENS: usize = 4096;

/// Changes to [`Code`], by the indices of its tokens.
pub(super) struct Edits<'c, 'a> {
    pub code: &'c Code<'a>,
    is_erased: Vec<bool>,
    /// The directives directly ahead of this token are erased.
    is_within_erased: Vec<bool>,
    before: BTreeMap<usize, Vec<Token<'a>>>,
    after: BTreeMap<usize, Vec<Token<'a>>>,
}

impl<'c, 'a> Edits<'c, 'a> {
    pub fn new(code: &'c Code<'a>) -> Self {
        let none = vec![false; code.tokens.len() + 1];
        let (before, after) = Default::default();
        Self { code, is_erased: none.clone(), is_within_erased: none, before, after }
    }

    pub fn is_erased(&self, index: usize) -> bool {
        self.is_erased[index]
    }

    pub fn erase(&mut self, range: Range<usize>) {
        for at in range.start..range.end.min(self.code.tokens.len()) {
            self.is_erased[at] = true;
            self.is_within_erased[at] |= at > range.start;
        }
    }

    /// Erases each token of `range` that is `text`.
    pub fn erase_each(&mut self, range: Range<usize>, text: &str) {
        let code = self.code;
        range.filter(|&at| code.at(at) == text).for_each(|at| self.erase(at..at + 1));
    }

    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.insert(range.start, text);
        self.erase(range);
    }

    /// Puts `text` ahead of a token, after what has been put there already.
    pub fn insert(&mut self, index: usize, text: &str) {
        let tokens = self.lex(index, text);
        self.before.entry(index).or_default().extend(tokens);
    }

    /// The same with a copy of `range`, which keeps its lines and directives.
    pub fn insert_copy(&mut self, index: usize, range: Range<usize>) {
        let (code, copy) = (self.code, self.before.entry(index).or_default());
        let first = code.directives.partition_point(|it| it.0 <= range.start);
        let mut directives = code.directives[first..].iter().peekable();
        for at in range {
            copy.extend(
                std::iter::from_fn(|| directives.next_if(|it| it.0 == at)).map(|it| it.1.clone()),
            );
            copy.extend(code.tokens.get(at).cloned());
        }
    }

    /// Puts `text` behind a token.
    pub fn append(&mut self, index: usize, text: &str) {
        let tokens = self.lex(index, text);
        self.after.entry(index).or_default().extend(tokens);
    }

    fn lex(&self, index: usize, text: &str) -> Vec<Token<'a>> {
        let Some(place) = self.code.tokens.get(index) else { return Vec::new() };
        Lines::of(text, 0).flatten().map(|it| token_like(place, it.text.into_owned())).collect()
    }

    pub fn finish(mut self) -> Vec<Token<'a>> {
        let (mut output, mut directives) = (Vec::new(), self.code.directives.iter().peekable());
        for at in 0..=self.code.tokens.len() {
            while let Some((_, directive)) = directives.next_if(|it| it.0 == at) {
                output.extend((!self.is_within_erased[at]).then(|| directive.clone()));
            }
            output.extend(self.before.remove(&at).into_iter().flatten());
            output.extend(self.code.tokens.get(at).filter(|_| !self.is_erased[at]).cloned());
            output.extend(self.after.remove(&at).into_iter().flatten());
        }
        output
    }
}

/// Writes `tokens` on their own lines. `marker` starts a directive that sets the line, and `files` has
/// each name as a C string's contents.
pub(super) fn print(tokens: &[Token<'_>], files: &[&str], marker: &str) -> String {
    let (mut text, mut place, mut depth, mut previous) = (String::new(), None, 0usize, "");
    for token in tokens {
        match place {
            Some((file, line))
                if file == token.file
                    && (line..line + 8).contains(&token.line)
                    && !is_directive(token) =>
            {
                text.extend((line..token.line).map(|_| '\n'));
                place = Some((file, token.line));
            }
            // These may be the arguments of a macro such as `assert`, where no directive may stand.
            Some(_) if depth > 0 && marker == "#line" && !is_directive(token) => {}
            _ => {
                text += &format!("\n{marker} {} \"{}\"\n", token.line, files[token.file as usize]);
                place = Some((token.file, token.line));
            }
        }
        // A literal's prefix or suffix, `.*`, `->*` and `<=>` are several tokens here.
        let is_quoted = |text: &str| text.ends_with(['"', '\'']);
        let is_joined = is_quoted(previous) && token.text.starts_with('_')
            || is_quoted(previous) && matches!(&*token.text, "s" | "sv")
            || matches!(previous, "L" | "u" | "U" | "u8") && is_quoted(&token.text)
            || matches!((previous, &*token.text), ("." | "->", "*") | ("<=", ">"));
        if !is_directive(token) && (token.follows_space || !is_joined) {
            text.push(' ');
        }
        text += &token.text;
        previous = &token.text;
        depth = (depth + usize::from(previous == "(")).saturating_sub(usize::from(previous == ")"));
        place = place.filter(|_| !token.text.contains('\n') && !is_directive(token));
    }
    text + "\n"
}
