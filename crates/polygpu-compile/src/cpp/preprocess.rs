//! The preprocessor: conditions, includes and macros.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use super::expression::{Term, Value, evaluate};
use super::lex::{Lines, Span, Token, is_asm, is_word, parenthesized, string_value, text_at};
use super::macros::Macros;

/// Headers that include each other without guards are followed this deep, and this often.
const MAX_DEPTH: usize = 100;
const MAX_INCLUDES: usize = 100_000;

/// A source or a header.
#[derive(Clone, Copy, Debug)]
pub(crate) struct File<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// What an `#include` means.
pub(crate) enum Header<'a> {
    /// One of the user's, which is read.
    Own(File<'a>),
    /// Any other, with the macros that it is known to define.
    Library(Vec<&'static str>),
}

/// What the preprocessor needs to know of the compiler.
pub(crate) trait Environment<'a> {
    fn find(&self, name: &str, is_quoted: bool, from: File<'a>) -> Header<'a>;
    /// Whether a macro that no file has defined may be one of the compiler's.
    fn may_predefine(&self, name: &str) -> bool;
    /// What a condition is to take for a name whose value no file gives. `operand` is what follows
    /// it in parentheses.
    fn assume(&self, _name: &str, _operand: &[Token<'a>], _from: File<'a>) -> Value {
        None
    }
    /// Whether each `#pragma` and `#error` stays in the code, as `DIRECTIVE(pragma …)`.
    fn keeps_directives(&self) -> bool {
        false
    }
    /// What a library's macro stands for, if that is known.
    fn definition_of(&self, _name: &str) -> Option<&'static str> {
        None
    }
    /// A name that is the same by whichever path the file is included.
    fn identity(&self, file: File<'a>) -> String {
        file.name.into()
    }
}

/// What becomes of a macro that is defined in a branch which may not be live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubts {
    /// It stands for its last definition.
    Guess,
    /// It stays for the compiler to expand, unless it may be a part of inline assembly.
    Leave,
}

/// The `#include` that brought a file.
pub(crate) struct Inclusion {
    pub by: u32,
    /// The name, with its quotes or angle brackets, and where it or its macro stands.
    pub operand: String,
    pub span: Span,
}

/// See [`Environment::keeps_directives`].
pub(crate) const DIRECTIVE: &str = "__polygpu_directive";

#[derive(Default)]
pub(crate) struct Preprocessed<'a> {
    /// The code, with its macros expanded.
    pub tokens: Vec<Token<'a>>,
    /// A file is here once for each time that it is read.
    pub files: Vec<File<'a>>,
    /// For each of `files`.
    pub inclusions: Vec<Option<Inclusion>>,
    /// For the file and line of each `#line`, the name and number that it gives to the next line.
    renumbered: BTreeMap<(u32, u32), (String, u32)>,
    /// The name of each library header that is included, after the number of tokens before it.
    pub libraries: Vec<(usize, String)>,
    /// The macros that it defines.
    pub macros: HashSet<Cow<'a, str>>,
    /// Names that it may need although no token has them, such as those that `#if` reads.
    pub mentioned: HashSet<Cow<'a, str>>,
}

impl Preprocessed<'_> {
    /// `file:line`, as the compiler would write it.
    pub fn place(&self, token: &Token<'_>) -> String {
        let (name, line) = self.presumed(token.file, token.line);
        format!("{name}:{line}")
    }

    fn presumed(&self, file: u32, line: u32) -> (&str, u32) {
        match self.renumbered.range((file, 0)..(file, line)).next_back() {
            Some(((_, at), (name, first))) => (name, first.saturating_add(line - at - 1)),
            None => (self.files[file as usize].name, line),
        }
    }

    fn renumber(&mut self, operands: &[Token<'_>]) {
        let Some(Token { text, file, line, .. }) = operands.first() else { return };
        let Ok(first) = text.parse() else { return };
        let name = string_value(text_at(operands, 1));
        let name = name.unwrap_or_else(|| self.presumed(*file, *line).0.into());
        self.renumbered.insert((*file, *line), (name, first));
    }
}

/// Reads `files`, one after the other.
pub(crate) fn preprocess<'a>(
    files: impl IntoIterator<Item = File<'a>>,
    environment: &dyn Environment<'a>,
    doubts: Doubts,
) -> Preprocessed<'a> {
    let mut reader = Reader { environment, doubts, state: State::default() };
    files.into_iter().for_each(|file| reader.read(file, None, 0, Truth::Yes));
    reader.state.output
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    No,
    Maybe,
    Yes,
}

impl Truth {
    fn of(value: Value) -> Self {
        value.map_or(Self::Maybe, |it| if it == 0 { Self::No } else { Self::Yes })
    }

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

/// An open `#if`.
struct Conditional {
    /// Whether the compiler reads the current branch.
    is_live: Truth,
    /// Whether it gets as far as the next one.
    goes_on: Truth,
}

#[derive(Default)]
struct State<'a> {
    output: Preprocessed<'a>,
    /// Code whose macros are not expanded yet.
    unexpanded: Vec<Token<'a>>,
    macros: Macros<'a>,
    /// Macros that were last defined or undefined in a branch that may not be live.
    doubtful: HashSet<Cow<'a, str>>,
    /// The macros of library headers. They are defined, with unknown values.
    of_libraries: HashSet<&'static str>,
    /// The files that say `#pragma once`.
    read_once: HashSet<String>,
}

impl State<'_> {
    fn flush(&mut self) {
        let tokens = std::mem::take(&mut self.unexpanded);
        self.output.tokens.append(&mut self.macros.expand(tokens));
    }
}

struct Reader<'e, 'a> {
    environment: &'e dyn Environment<'a>,
    doubts: Doubts,
    state: State<'a>,
}

impl<'a> Reader<'_, 'a> {
    fn read(&mut self, file: File<'a>, by: Option<Inclusion>, depth: usize, is_included: Truth) {
        let Preprocessed { files, inclusions, .. } = &mut self.state.output;
        if depth > MAX_DEPTH
            || files.len() > MAX_INCLUDES
            || self.state.read_once.contains(&self.environment.identity(file))
        {
            return;
        }
        let mut lines = Lines::of(file.text, files.len() as u32).peekable();
        files.push(file);
        inclusions.push(by);
        let mut open = Vec::<Conditional>::new();
        while let Some(mut line) = lines.next() {
            let is_live = open.last().map_or(is_included, |it| it.is_live);
            if text_at(&line, 0) != "#" {
                if is_live != Truth::No {
                    self.state.unexpanded.append(&mut line);
                }
                continue;
            }
            let (directive, rest) = (text_at(&line, 1), line.get(2..).unwrap_or_default());
            match directive {
                "if" | "ifdef" | "ifndef" | "elif" | "else" => {
                    let earlier = directive.starts_with("el").then(|| open.pop()).flatten();
                    let is_reached = earlier.map_or(is_live, |it| it.goes_on);
                    let holds = match is_reached {
                        Truth::No => Truth::No,
                        _ => self.condition(directive, rest, lines.peek(), file),
                    };
                    let [is_live, goes_on] = [holds, holds.not()].map(|it| it.min(is_reached));
                    open.push(Conditional { is_live, goes_on });
                }
                "endif" => _ = open.pop(),
                _ if is_live == Truth::No => {}
                "define" | "undef" => self.change_macro(directive, rest, is_live),
                "include" => self.include(rest, file, depth, is_live),
                "pragma" if text_at(rest, 0) == "once" => {
                    self.state.read_once.insert(self.environment.identity(file));
                }
                "pragma" | "error" if self.environment.keeps_directives() => {
                    let mark = |text: &'a str| Token { text: text.into(), ..line[0].clone() };
                    let words = line[1..].iter().map(|it| Token {
                        is_spent: directive == "error" || it == "unroll",
                        ..it.clone()
                    });
                    let code = &mut self.state.unexpanded;
                    code.extend([mark(DIRECTIVE), mark("(")].into_iter().chain(words));
                    code.push(mark(")"));
                }
                "line" => self.state.output.renumber(rest),
                // A preprocessor writes the number directly after the `#`.
                _ => self.state.output.renumber(&line[1..]),
            }
        }
        self.state.flush();
    }

    fn condition(
        &mut self,
        directive: &str,
        rest: &[Token<'a>],
        next: Option<&Vec<Token<'a>>>,
        file: File<'a>,
    ) -> Truth {
        let name = text_at(rest, 0);
        let is_guard = next.is_some_and(|it| (text_at(it, 1), text_at(it, 2)) == ("define", name));
        match directive {
            "else" => Truth::Yes,
            "ifdef" => Truth::of(self.is_defined(name)),
            // Guards often look like the compiler's own macros.
            "ifndef" if is_guard && self.state.macros.has(name) => Truth::No,
            "ifndef" if is_guard && self.is_defined(name).is_none() => Truth::Yes,
            "ifndef" => Truth::of(self.is_defined(name)).not(),
            _ => Truth::of(self.value_of(rest, file)),
        }
    }

    fn is_defined(&self, name: &str) -> Value {
        let State { macros, doubtful, of_libraries, .. } = &self.state;
        let is_defined = macros.has(name) || of_libraries.contains(name);
        let is_unknown = !is_defined && self.environment.may_predefine(name);
        (!is_unknown && !doubtful.contains(name)).then_some(is_defined.into())
    }

    fn value_of(&mut self, condition: &[Token<'a>], file: File<'a>) -> Value {
        let mut tokens = condition.to_vec();
        let mut is_operand = false;
        for token in tokens.iter_mut().filter(|it| is_word(&it.text)) {
            // Neither the operand of `defined` nor a doubtful macro is expanded.
            token.is_spent = is_operand || self.state.doubtful.contains(&token.text);
            is_operand = &*token == "defined";
        }
        let tokens = self.state.macros.expand(tokens);
        let (mut terms, mut rest) = (Vec::new(), &tokens[..]);
        while let Some(token) = rest.split_off_first() {
            if !is_word(&token.text) {
                terms.push(Term::of(&token.text));
                continue;
            }
            let (operand, length) = match text_at(rest, 0) {
                "(" => (text_at(rest, 1), parenthesized(rest).len() + 2),
                next => (next, usize::from(token == "defined")),
            };
            let within = if length > 1 { parenthesized(rest) } else { &[] };
            rest = rest.get(length..).unwrap_or_default();
            terms.push(Term::Value(match &*token.text {
                "defined" => self.is_defined(operand),
                "true" => Some(1),
                name => {
                    self.state.output.mentioned.insert(token.text.clone());
                    let zero = self.is_defined(name).filter(|&it| it == 0 && length == 0);
                    zero.or_else(|| self.environment.assume(name, within, file))
                }
            }));
        }
        evaluate(&terms)
    }

    fn change_macro(&mut self, directive: &str, rest: &[Token<'a>], is_live: Truth) {
        let Some((Token { text: name, .. }, rest)) = rest.split_first() else { return };
        let state = &mut self.state;
        state.flush();
        let is_plain = |it: &Token<'_>| {
            !it.text.ends_with('"') && !is_asm(&it.text) && !state.macros.has(&it.text)
        };
        let is_left = (self.doubts, is_live) == (Doubts::Leave, Truth::Maybe)
            && rest.first().is_some_and(|it| it.follows_space)
            && rest.iter().all(is_plain);
        if directive == "define" && !is_left {
            state.macros.define(name.clone(), rest);
            state.output.macros.insert(name.clone());
        } else {
            state.macros.undefine(name);
            state.of_libraries.remove(&**name);
        }
        if is_live == Truth::Yes {
            state.doubtful.remove(name);
        } else {
            // The other branch's definition may replace this one here, and not in the compiler.
            state.doubtful.insert(name.clone());
            state.output.mentioned.extend(rest.iter().map(|it| it.text.clone()));
        }
    }

    fn include(&mut self, operand: &[Token<'a>], from: File<'a>, depth: usize, is_live: Truth) {
        self.state.flush();
        let Some((by, span)) = operand.first().map(|it| it.file).zip(Span::of(operand)) else {
            return;
        };
        let is_computed = is_word(text_at(operand, 0));
        let operand =
            if is_computed { self.state.macros.expand(operand.into()) } else { operand.into() };
        let spelt: String = operand.iter().map(|it| &*it.text).collect();
        let Some(name) = spelt.split(['"', '<', '>']).nth(1) else { return };
        match self.environment.find(name, spelt.starts_with('"'), from) {
            Header::Own(file) => {
                self.read(file, Some(Inclusion { by, operand: spelt, span }), depth + 1, is_live);
            }
            Header::Library(macros) => {
                for &name in macros.iter().filter(|_| is_live == Truth::Yes) {
                    let value = self.environment.definition_of(name);
                    if let Some(value) = value.filter(|_| !self.state.macros.has(name)) {
                        let body = Lines::of(value, by).next().unwrap_or_default();
                        self.state.macros.define(name.into(), &body);
                    }
                }
                self.state.of_libraries.extend(macros);
                let output = &mut self.state.output;
                output.libraries.push((output.tokens.len(), name.into()));
            }
        }
    }
}

/// For tests: `a.h` defines `A`, and names with two underscores may be the compiler's.
#[cfg(any(test, fuzzing))]
pub(crate) fn preprocess_alone(text: &str) -> Preprocessed<'_> {
    struct Plain;
    impl<'a> Environment<'a> for Plain {
        fn find(&self, name: &str, _: bool, _: File<'a>) -> Header<'a> {
            let own =
                File { name: "a.h", text: "#pragma once\n#include \"a.h\"\n#define A 1\nin_a" };
            if name == own.name { Header::Own(own) } else { Header::Library(vec!["NAN"]) }
        }
        fn may_predefine(&self, name: &str) -> bool {
            name.starts_with("__")
        }
    }
    preprocess([File { name: "", text }], &Plain, Doubts::Guess)
}

#[cfg(test)]
mod tests {
    use super::preprocess_alone;

    fn code(text: &str) -> String {
        Vec::from_iter(preprocess_alone(text).tokens.iter().map(|it| &*it.text)).join(" ")
    }

    #[test]
    fn macros_expand_as_in_a_compiler() {
        let cases = [
            ("#define f(x) x f\nf(1)(2) f", "1 f ( 2 ) f"),
            ("#define J(a, b, c) a##b##c\n#define xz 1\nJ(x,,z) J(,,) J(xz,y,)", "1 xzy"),
            (
                "#define S(x) #x\n#define T(x) S(x)\n#define N 4\nS(N + \"a\") T(N)",
                r#""N + \"a\"" "4""#,
            ),
            (
                "#define P(f, ...) p(f, ##__VA_ARGS__)\nP(a) P(a, (b, c), d)",
                "p ( a ) p ( a , ( b , c ) , d )",
            ),
            ("#define O(...) a __VA_OPT__(, __VA_ARGS__)\nO() O(b)", "a a , b"),
            ("#define G g\n#define g(x) -x \\\n /* a\n*/ 1e-3\nG(\n2) // b \\\nc", "- 2 1e-3"),
            ("#define E (x)\nE\n#undef E\nE R\"(\n#if 0)\"", "( x ) E R\"(\n#if 0)\""),
        ];
        for (text, expected) in cases {
            assert_eq!(code(text), expected, "{text}");
        }
    }

    #[test]
    fn both_branches_are_read_only_where_the_condition_is_unknown() {
        let cases = [
            (
                "#define H \"a.h\"\n#include H\n#if A && !defined(B) + B\na\n#else\nb\n#endif",
                "in_a a",
            ),
            ("#if 0\n#if 1\na\n#endif\n#elif __X > 1\nb\n#elif 1\nc\n#else\nd\n#endif", "b c"),
            ("#ifdef __X\n#define Y 0\n#endif\n#if Y\na\n#else\nb\n#endif", "a b"),
            ("#if __has_include(<a>) || 1\na\n#else\nb\n#endif", "a"),
            ("#include <math.h>\n#ifndef NAN\n#define NAN 0\n#endif\nNAN", "NAN"),
            ("#ifndef __G\n#define __G\n#define Y 0\n#endif\n#if Y\na\n#endif", ""),
        ];
        for (text, expected) in cases {
            assert_eq!(code(text), expected, "{text}");
        }
    }
}
