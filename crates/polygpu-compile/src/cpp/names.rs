//! Which names a source declares, and which it expects to be there.
//!
//! C++ cannot be parsed without knowing its types. So a name counts as declared only where nothing
//! else is possible, as after a type, and a doubtful one counts as used. That may cost a needless
//! header, and no more.

use std::collections::{HashMap, HashSet};

use super::lex::{Token, is_word, text_at};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It can stand beside other functions of its name.
    Function,
    /// A type, variable or kernel.
    Other,
}

#[derive(Debug, Default)]
pub(crate) struct Names<'a> {
    /// Those that are used where no type or variable of the source has that name, each with the
    /// index of its first such token.
    pub used: HashMap<&'a str, usize>,
    /// Those that are declared at file scope, or are brought there.
    pub global: HashMap<&'a str, Kind>,
    /// Those that are declared in any scope.
    pub declared: HashSet<&'a str>,
    pub used_from_std: HashSet<&'a str>,
    pub declared_in_std: HashMap<&'a str, Kind>,
}

impl<'a> Names<'a> {
    pub fn of(tokens: &'a [Token<'_>]) -> Self {
        let levels = vec![Level::new(Scope::Namespace(""))];
        let mut walk = Walk { tokens, levels, ..Walk::default() };
        (0..tokens.len()).for_each(|index| walk.step(index));
        walk.names
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope<'a> {
    /// The file's name is empty. An unnamed or inline namespace counts as the one around it.
    Namespace(&'a str),
    Class,
    Enumeration,
    Block,
    /// Parentheses or square brackets.
    Brackets,
}

/// How far a statement or parameter has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Start,
    /// A name that comes next is being declared.
    AfterType,
    /// A name that follows the next comma is being declared.
    AfterName,
    Expression,
}

#[derive(Default)]
struct Statement<'a> {
    phase: Phase,
    /// The last of `struct`, `using` and their like.
    introducer: &'a str,
    is_kernel: bool,
    /// The number of `<` that may be open.
    angles: usize,
    /// The names of its parameters.
    names: Vec<&'a str>,
}

struct Level<'a> {
    scope: Scope<'a>,
    statement: Statement<'a>,
    names: Vec<&'a str>,
}

impl<'a> Level<'a> {
    fn new(scope: Scope<'a>) -> Self {
        Self { scope, statement: Statement::default(), names: Vec::new() }
    }
}

#[derive(Default)]
struct Walk<'a> {
    tokens: &'a [Token<'a>],
    /// The open brackets. The first is the file, and stays.
    levels: Vec<Level<'a>>,
    /// How many declarations of each name are in scope.
    visible: HashMap<&'a str, usize>,
    /// What each named namespace declares.
    members: HashMap<&'a str, HashMap<&'a str, Kind>>,
    /// The namespaces that a `using namespace` outside any function has named.
    opened: HashSet<&'a str>,
    /// Those that one in a function has named, each with the number of levels around it.
    opened_locally: Vec<(usize, &'a str)>,
    names: Names<'a>,
}

impl<'a> Walk<'a> {
    fn at(&self, index: usize, offset: isize) -> &'a str {
        text_at(self.tokens, index.wrapping_add_signed(offset))
    }

    fn level(&mut self) -> &mut Level<'a> {
        self.levels.last_mut().expect("the file's level stays")
    }

    fn step(&mut self, index: usize) {
        let [before, text, next] = [-1, 0, 1].map(|offset| self.at(index, offset));
        let is_inline = self.at(index, -3) == "inline";
        let pointer = (next == "*" && self.at(index, 3) == ")").then(|| self.at(index, 2));
        let Level { scope, statement, .. } = self.level();
        let is_outer = matches!(scope, Scope::Namespace(_));
        match text {
            "(" | "[" => {
                let is_aside =
                    is_attribute(before) || before == "decltype" || (text, next) == ("[", "[");
                // As in `typedef void (*name)()`.
                let declares = is_outer && !is_aside && statement.phase == Phase::AfterType;
                if !is_aside && statement.phase != Phase::AfterName {
                    statement.phase = Phase::Expression;
                }
                if !is_aside {
                    statement.introducer = "";
                }
                if let Some(name) = pointer.filter(|name| declares && is_word(name)) {
                    self.declare(name, Kind::Other);
                }
                self.levels.push(Level::new(Scope::Brackets));
            }
            "{" => {
                let inner = match statement.introducer {
                    "namespace" if before == "namespace" || is_inline => *scope,
                    "namespace" => Scope::Namespace(before),
                    "struct" | "class" | "union" => Scope::Class,
                    "enum" => Scope::Enumeration,
                    _ if is_outer && before.starts_with('"') => *scope,
                    _ => Scope::Block,
                };
                self.levels.push(Level::new(inner));
            }
            ")" | "]" | "}" => self.close(),
            ";" => self.end_statement(),
            "<" if is_word(before) => statement.angles += 1,
            ">" | ">>" if statement.angles > 0 => {
                statement.angles = statement.angles.saturating_sub(text.len());
                statement.introducer =
                    if statement.phase == Phase::Start { "" } else { statement.introducer };
                // In a function, `a < b && c > d` is as likely.
                if !is_outer && statement.phase == Phase::AfterType {
                    statement.phase = Phase::Expression;
                }
            }
            _ if is_word(text) => self.word(index),
            _ if statement.angles > 0 => {}
            "," => {
                let continues = statement.phase == Phase::AfterName && *scope != Scope::Brackets;
                statement.phase = if continues { Phase::AfterType } else { Phase::Start };
            }
            "::" => {}
            "*" | "&" if is_outer || is_fundamental(before) => {}
            _ if before == "extern" || statement.phase == Phase::AfterName => {}
            _ => statement.phase = Phase::Expression,
        }
    }

    fn word(&mut self, index: usize) {
        let [earlier, before, text, next] = [-2, -1, 0, 1].map(|offset| self.at(index, offset));
        let Level { scope, statement, .. } = self.level();
        let (scope, phase, is_nested) = (*scope, statement.phase, statement.angles > 0);
        statement.is_kernel |= text == "__global__";
        match text {
            "struct" | "class" if statement.introducer == "enum" => return,
            "struct" | "class" | "union" | "enum" | "namespace" | "using" => {
                return statement.introducer = text;
            }
            "return" | "case" | "goto" | "new" | "delete" | "sizeof" | "throw" | "operator"
            | "else" | "do" | "and" | "or" | "not" => {
                return statement.phase =
                    if phase == Phase::AfterName { phase } else { Phase::Expression };
            }
            _ if is_specifier(text) || is_attribute(text) => return,
            _ => {}
        }
        let is_member = before == "." || before == "->" && earlier != ")";
        let is_qualified =
            before == "::" && (is_word(earlier) || earlier == ">") && !is_keyword(earlier);
        let introducer = statement.introducer;
        let is_declared = !is_nested
            && !is_member
            && match (introducer, phase) {
                ("using", _) if is_qualified => {
                    next == ";" && (earlier != "std" || scope == Scope::Namespace("std"))
                }
                _ if before == "::" || is_fundamental(text) || text == "decltype" => false,
                ("", Phase::Start) => scope == Scope::Enumeration,
                ("namespace", Phase::Start) if earlier == "using" => false,
                (_, Phase::Start) => matches!(next, "{" | ":" | ";" | "=" | "final"),
                (_, Phase::AfterType) => {
                    matches!(next, "(" | ")" | "[" | "{" | "=" | "," | ";" | ":")
                }
                _ => false,
            };
        let is_function = next == "(" && !statement.is_kernel && scope != Scope::Block;
        if !is_nested && phase == Phase::Start {
            statement.phase = Phase::AfterType;
        } else if is_declared {
            statement.phase = Phase::AfterName;
        }
        if is_declared {
            return self.declare(text, if is_function { Kind::Function } else { Kind::Other });
        }
        let follows_type = is_fundamental(before) || matches!(before, "class" | "typename");
        // A template's parameter.
        if is_nested && follows_type && !is_keyword(text) && matches!(next, "," | ">" | "=") {
            self.names.declared.insert(text);
        }
        if introducer == "namespace" && next == ";" {
            self.open(text);
        }
        if is_qualified && earlier == "std" && self.at(index, -4) != "cuda" {
            self.names.used_from_std.insert(text);
        }
        if !is_member && !is_qualified && self.visible.get(text).is_none_or(|&count| count == 0) {
            let mut opened = self.opened_locally.iter();
            let member = opened.find_map(|(_, space)| self.members.get(space)?.get(text)).copied();
            if let Some(kind) = member {
                self.declare_globally(text, kind);
            }
            if member != Some(Kind::Other) {
                self.names.used.entry(text).or_insert(index);
            }
        }
    }

    /// `using namespace`. One in a function brings only those members to file scope that it uses.
    fn open(&mut self, space: &'a str) {
        if self.level().scope == Scope::Block {
            return self.opened_locally.push((self.levels.len(), space));
        }
        self.opened.insert(space);
        let members = self.members.remove(space).unwrap_or_default();
        members.into_iter().for_each(|(name, kind)| self.declare_globally(name, kind));
    }

    fn declare(&mut self, name: &'a str, kind: Kind) {
        self.names.declared.insert(name);
        // An enumerator belongs to the scope around its enumeration.
        let outside = usize::from(self.level().scope == Scope::Enumeration);
        let index = self.levels.len() - 1 - outside;
        match self.levels[index].scope {
            Scope::Namespace("std") => _ = self.names.declared_in_std.insert(name, kind),
            Scope::Namespace(space) if space.is_empty() || self.opened.contains(space) => {
                return self.declare_globally(name, kind);
            }
            Scope::Namespace(space) => {
                self.members.entry(space).or_default().entry(name).or_insert(kind);
            }
            _ => {}
        }
        if kind == Kind::Other {
            self.levels[index].names.push(name);
            *self.visible.entry(name).or_default() += 1;
        }
    }

    fn declare_globally(&mut self, name: &'a str, kind: Kind) {
        if kind == Kind::Other {
            self.names.global.insert(name, kind);
            *self.visible.entry(name).or_default() += 1;
        } else {
            self.names.global.entry(name).or_insert(kind);
        }
    }

    fn close(&mut self) {
        if self.levels.len() == 1 {
            return;
        }
        self.end_statement();
        while self.opened_locally.pop_if(|(depth, _)| *depth == self.levels.len()).is_some() {}
        let Level { scope, mut names, .. } = self.levels.pop().expect("there are several");
        let outer = &mut self.level().statement;
        match scope {
            // Parameters last until the end of the body that follows them.
            Scope::Brackets => return outer.names.append(&mut names),
            Scope::Class | Scope::Enumeration => {
                (outer.phase, outer.introducer) = (Phase::AfterType, "")
            }
            Scope::Block | Scope::Namespace(_) => self.end_statement(),
        }
        self.forget(names);
    }

    fn end_statement(&mut self) {
        let ended = std::mem::take(&mut self.level().statement);
        self.forget(ended.names);
    }

    fn forget(&mut self, names: Vec<&'a str>) {
        for name in names {
            self.visible.entry(name).and_modify(|count| *count -= 1);
        }
    }
}

/// Whether it may stand before a type, or between a type and the name that is declared.
fn is_specifier(word: &str) -> bool {
    const WORDS: &str = "const volatile static extern inline constexpr typedef typename template \
                         mutable register friend explicit virtual final";
    let is_cudas = word.len() > 4 && word.starts_with("__") && word.ends_with("__");
    is_cudas || word == "__restrict" || WORDS.split_whitespace().any(|it| it == word)
}

/// Whether the parentheses after it leave a declaration where it was.
fn is_attribute(word: &str) -> bool {
    matches!(word, "alignas" | "__align__" | "__attribute__" | "__launch_bounds__" | "__maxnreg__")
}

fn is_fundamental(word: &str) -> bool {
    const WORDS: &str = "void bool char short int long float double signed unsigned auto";
    WORDS.split(' ').any(|it| it == word)
}

/// Whether `::` after it means file scope.
fn is_keyword(word: &str) -> bool {
    is_specifier(word) || is_fundamental(word) || matches!(word, "return" | "using" | "else")
}

#[cfg(test)]
mod tests {
    use super::super::preprocess::preprocess_alone;
    use super::*;

    /// Whether `text` expects `half` to be there, and what it declares by that name at file scope.
    fn half_in(text: &str) -> (bool, Option<Kind>) {
        let code = preprocess_alone(text);
        let names = Names::of(&code.tokens);
        (names.used.contains_key("half"), names.global.get("half").copied())
    }

    #[test]
    fn a_use_is_found_wherever_it_stands() {
        for text in [
            "__global__ void k(const half* x);",
            "MACRO half f(); ",
            "void f() { static __shared__ half x[2]; }",
            "void f() { return a * half; }",
            "void f() { g(a * half, b); }",
            "void f() { if (a < b && c > half) {} }",
            "float x = f<int, half, int>(), y = (float)half;",
            "float x[] = {a * half, b & half};",
            "typedef half real; ",
            "using real = ::half;",
            "template <class T = half> struct A;",
            "template <> struct Traits<half> {};",
            "auto f() -> half;",
            "void f(int half) { half++; } void g(half);",
            "void f() { for (int half = 0;;) {} half x; }",
            "struct A { int half; }; A a = {sizeof(half)};",
            "namespace a { struct half; } half x;",
            "namespace a { struct half; } void f() { using namespace a; } half x;",
            "decltype(half()) x;",
        ] {
            assert_eq!(half_in(text), (true, None), "{text}");
        }
    }

    #[test]
    fn a_local_name_or_a_member_is_no_use() {
        for text in [
            "void f(unsigned half) { g(half); }",
            "void f(float* half) { g(half); }",
            "void f() { int const n = g(1, 2), half = n / 2; { x[half] = half * 2; } }",
            "void f() { for (int half = 1; half < 9; half *= 2) g(half); }",
            "void f() { a.half = b->half + c::half; }",
            "// half\nconst char* text = \"half\";\n#if 0\nhalf x;\n#endif",
        ] {
            assert_eq!(half_in(text), (false, None), "{text}");
        }
    }

    #[test]
    fn a_declaration_at_file_scope_is_found() {
        for text in [
            "struct __align__(2) half { short x; }; half h;",
            "template <class T, int N> class half; half<int, 2> h;",
            "typedef struct { short x; } half; half h;",
            "typedef unsigned short *pointer, half; half h;",
            "using half = short; half h;",
            "using other::half; half h;",
            "constexpr float one = 1, half = one / 2; float x = half;",
            "enum Size : int { whole = 2, half }; int x = half;",
            "namespace { Box<int> half; } int x = half;",
            "namespace a { struct half; } using namespace a; half h;",
            "namespace a {} using namespace a; namespace a { struct half; } half h;",
            "namespace a { inline namespace b { struct half; } } using namespace a; half h;",
            "namespace a { struct half; } void f() { using namespace a; half h; }",
            "inline namespace a { struct half; } half h;",
            "typedef decltype(f(1)) half; half h;",
            "typedef float (*half)(float); half h;",
            "[[maybe_unused]] const float half = 0.5; float x = half;",
            "extern \"C\" { __global__ void __launch_bounds__(32) half(int*) {} }",
        ] {
            assert_eq!(half_in(text), (false, Some(Kind::Other)), "{text}");
        }
        assert_eq!(half_in("int half(int); int x = half(1);"), (true, Some(Kind::Function)));
    }
}
