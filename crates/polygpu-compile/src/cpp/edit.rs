//! Replacing tokens of preprocessed code, by editing the files that they came from.
//!
//! Tokens that a macro has made are replaced where the macro is used: that one use is written out.
//! The rest of each file stays as it is, and every line keeps its number.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::lex::{Lines, Span, Token, is_word, text_at};
use super::preprocess::{File, Preprocessed};

/// A file with new text.
#[derive(Debug)]
pub(crate) struct Edited {
    /// An index into [`Preprocessed::files`].
    pub file: usize,
    /// If it is a copy that stands beside the file, what its name has after the file's.
    pub suffix: String,
    pub text: String,
}

type Edits = Vec<(Span, String)>;

/// `replacements` are in order and apart, each within one file. `identity` tells files apart.
///
/// A header that is included several times, with other macros, may need other edits each time. The
/// later includes are then pointed at copies.
pub(crate) fn replace<'a>(
    code: &Preprocessed<'a>,
    replacements: &[(Range<usize>, String)],
    identity: &dyn Fn(File<'a>) -> String,
) -> Vec<Edited> {
    let mut edits = edits_by_file(&code.tokens, replacements);
    // A read that an include guard has cut short does not count.
    let mut has_code: HashSet<_> = code.tokens.iter().map(|token| token.file).collect();
    for (index, inclusion) in code.inclusions.iter().enumerate().rev() {
        let parent = inclusion.as_ref().filter(|_| has_code.contains(&(index as u32)));
        has_code.extend(parent.map(|it| it.by));
    }
    let mut reads = HashMap::<_, Vec<_>>::new();
    for index in (0..code.files.len()).filter(|&it| has_code.contains(&(it as u32))) {
        reads.entry(identity(code.files[index])).or_default().push(index);
    }
    let first_reads: BTreeMap<_, _> =
        reads.values().flat_map(|all| all.iter().map(|&index| (index, all[0]))).collect();

    let mut edited = Vec::new();
    // A header comes after the file that includes it, to which it may add an edit.
    for (&index, &first) in first_reads.iter().rev() {
        let own = edits.get(&index).cloned().unwrap_or_default();
        let is_copy = index != first && own != edits.get(&first).cloned().unwrap_or_default();
        let File { name, text } = code.files[index];
        if let Some(inclusion) = code.inclusions[index].as_ref().filter(|_| is_copy) {
            let (suffix, mut operand) = (format!(".polygpu{index}"), inclusion.operand.clone());
            operand.insert_str(operand.rfind(['"', '>']).unwrap_or(0), &suffix);
            edits.entry(inclusion.by as usize).or_default().push((inclusion.span, operand));
            let text = format!("#line 1 {name:?}\n{}", apply(text, own));
            edited.push(Edited { file: index, suffix, text });
        } else if index == first && !own.is_empty() {
            edited.push(Edited { file: index, suffix: String::new(), text: apply(text, own) });
        }
    }
    edited
}

fn edits_by_file(
    tokens: &[Token<'_>],
    mut replacements: &[(Range<usize>, String)],
) -> HashMap<usize, Edits> {
    let mut edits = HashMap::<_, Edits>::new();
    while let Some((Range { start, .. }, _)) = replacements.first() {
        let Token { file, mut span, .. } = tokens[*start];
        let overlaps = |token: &Token<'_>, span: Span| {
            token.file == file && token.span.start < span.end && span.start < token.span.end
        };
        let mut at = *start;
        while at > 0 && overlaps(&tokens[at - 1], span) {
            at -= 1;
            span = span.join(tokens[at].span);
        }
        let mut text = String::new();
        while tokens.get(at).is_some_and(|token| overlaps(token, span)) {
            let (end, new) = match replacements.first().filter(|it| it.0.start == at) {
                Some((range, new)) => {
                    replacements = &replacements[1..];
                    (range.end, format!(" {new}"))
                }
                None => (at + 1, spelt_at(tokens, at)),
            };
            span = Span::of(&tokens[at..end]).map_or(span, |it| it.join(span));
            (at, text) = (end, text + &new);
        }
        // Only a file too long for its spans leaves this one behind.
        if replacements.first().is_some_and(|it| it.0.start == *start) {
            break;
        }
        edits.entry(file as usize).or_default().push((span, text + " "));
    }
    edits
}

/// `tokens` as one line of source.
pub(crate) fn spelt(tokens: &[Token<'_>]) -> String {
    (0..tokens.len()).map(|at| spelt_at(tokens, at)).collect()
}

/// A token after a space, unless it is the rest of one that the lexer splits.
fn spelt_at(tokens: &[Token<'_>], at: usize) -> String {
    let (before, Token { text, follows_space, .. }) =
        (text_at(tokens, at.wrapping_sub(1)), &tokens[at]);
    let is_literal = |text: &str| text.ends_with(['"', '\'']);
    let is_rest = matches!((before, &**text), ("<<", "<") | (">>", ">") | ("->" | ".", "*"))
        || is_word(before) && is_literal(text)
        || is_literal(before) && text.starts_with('_');
    [if is_rest && !follows_space { "" } else { " " }, text].concat()
}

fn apply(text: &str, mut edits: Edits) -> String {
    edits.sort_by_key(|(span, _)| span.start);
    let (mut output, mut done) = (String::new(), 0);
    for (span, new) in edits {
        let Some((kept, old)) = text.get(done..span.start as usize).zip(text.get(span.range()))
        else {
            continue;
        };
        output.extend([kept, &new, &directives_of(old)]);
        done = span.end as usize;
    }
    output + &text[done..]
}

/// The line ends of `text`, and the directives among its lines, such as an `#if` between operands.
fn directives_of(text: &str) -> String {
    let line_ends = |part: &str| "\n".repeat(part.matches('\n').count());
    let (mut output, mut done) = (String::new(), 0);
    let directives = Lines::of(text, 0).skip(1).filter(|line| text_at(line, 0) == "#");
    for span in directives.filter_map(|line| Span::of(&line)) {
        output.extend([&line_ends(&text[done..span.start as usize]), &text[span.range()]]);
        done = span.end as usize;
    }
    output + &line_ends(&text[done..])
}

#[cfg(test)]
mod tests {
    use super::super::preprocess::preprocess_alone;

    /// `text` with `new` for each `old ( … )`.
    fn edited(text: &str) -> String {
        let code = preprocess_alone(text);
        let partners = super::super::lex::partners(&code.tokens);
        let olds = (0..code.tokens.len()).filter(|&at| &code.tokens[at] == "old");
        let replacements = Vec::from_iter(olds.map(|at| (at..partners[at + 1] + 1, "new".into())));
        super::replace(&code, &replacements, &|file| file.name.into()).remove(0).text
    }

    #[test]
    fn only_the_use_of_a_macro_is_written_out() {
        let macros = "#define N 4\n#define TWO(x) a[N]; old(x); old(x)\n#define OLD old\n";
        let text = edited(&format!("{macros}N TWO(\n1); OLD(N) N"));
        assert_eq!(text, format!("{macros}N  a [ 4 ] ; new ; new \n;  new  N"));
    }

    #[test]
    fn directives_among_the_tokens_stay() {
        let text = edited("#if 1\nold(a /*\n#b */\n#else\nold(c\n#endif\n); d");
        assert_eq!(text, "#if 1\n new \n\n#else\n\n#endif\n; d");
    }
}
