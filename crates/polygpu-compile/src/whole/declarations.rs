//! Dividing code into its declarations, and telling on which side each belongs.
//!
//! No types are known here. Outside function bodies that hardly matters, and bodies are not looked into.

use std::ops::Range;

use super::code::Code;
use crate::cpp::lex::is_word;

/// The device half's name for a namespace without one, since a driver looks variables up by name.
pub(super) const UNNAMED: &str = "polygpu_unnamed";

/// Scopes that are nested deeper are left as they are.
const MAX_DEPTH: usize = 100;

pub(super) struct Declaration {
    pub range: Range<usize>,
    /// The namespaces around it.
    pub scope: Vec<String>,
    /// The parameters of its last `template <…>`.
    pub template: Option<Range<usize>>,
    /// Its specifiers and type, after any `template <…>`.
    pub head: Range<usize>,
    /// The names that it declares.
    pub names: Vec<usize>,
    pub kind: Kind,
}

pub(super) enum Kind {
    Function(Function),
    /// A class with a body, and its members.
    Class(Vec<Declaration>),
    Variable,
    /// Another name for something, an enumeration, or a class without a body.
    Name,
    UsingNamespace,
    /// A `static_assert`, or assembly.
    Other,
}

pub(super) struct Function {
    /// Its own name, or the word `operator`.
    pub name: usize,
    /// The opening parenthesis.
    pub parameters: usize,
    /// The opening brace.
    pub body: Option<usize>,
    /// The colon ahead of a constructor's initialisers.
    pub initialisers: Option<usize>,
}

/// All that is declared in namespaces.
#[derive(Default)]
pub(super) struct Outline {
    pub declarations: Vec<Declaration>,
    /// The word `namespace` of each that has no name.
    pub unnamed: Vec<usize>,
    pub namespaces: Vec<String>,
}

impl Outline {
    pub fn of(code: &Code<'_>) -> Self {
        let mut outline = Self::default();
        outline.read(code, 0..code.tokens.len(), &[], 0);
        outline
    }

    fn read(&mut self, code: &Code<'_>, range: Range<usize>, scope: &[String], depth: usize) {
        let mut at = range.start;
        while at < range.end && depth < MAX_DEPTH {
            let keyword = at + usize::from(code.at(at) == "inline");
            let brace = match code.at(keyword) {
                "namespace" => {
                    code.outer(keyword..range.end).find(|&at| matches!(code.at(at), "{" | ";"))
                }
                "extern" if code.at(at + 1).starts_with('"') => Some(at + 2),
                _ => None,
            };
            if let Some(brace) = brace.filter(|&at| code.at(at) == "{") {
                let names = (keyword + 1..brace)
                    .filter(|&at| is_word(code.at(at)) && code.at(at) != "inline");
                let mut names: Vec<String> = names.map(|at| code.at(at).into()).collect();
                if brace == keyword + 1 {
                    self.unnamed.push(keyword);
                    names.push(UNNAMED.into());
                }
                self.namespaces.extend(names.clone());
                self.read(code, code.inside(brace), &[scope, &names].concat(), depth + 1);
                at = code.after(brace);
            } else if code.at(at) == ";" {
                at += 1;
            } else if matches!(code.at(at), "public" | "protected" | "private") {
                at += 2;
            } else {
                let declaration = Declaration::read(code, at..range.end, scope, depth);
                at = declaration.range.end;
                self.declarations.push(declaration);
            }
        }
    }

    /// Each function, also within classes, with the declaration in a namespace that holds it.
    pub fn functions(&self) -> Vec<(&Declaration, &Function, &Declaration)> {
        let all = self
            .declarations
            .iter()
            .flat_map(|outer| outer.with_members().into_iter().map(move |it| (it, outer)));
        all.filter_map(|(it, outer)| Some((it, it.function()?, outer))).collect()
    }
}

/// Whether the parentheses after `word` are not a function's parameters.
pub(super) fn takes_parentheses(word: &str) -> bool {
    matches!(
        word,
        "alignas"
            | "decltype"
            | "noexcept"
            | "throw"
            | "requires"
            | "sizeof"
            | "typeof"
            | "explicit"
            | "asm"
            | "__asm"
            | "__asm__"
            | "__attribute__"
            | "__declspec"
            | "__typeof__"
            | "__align__"
            | "__builtin_align__"
            | "__launch_bounds__"
            | "__maxnreg__"
            | "__cluster_dims__"
    )
}

impl Declaration {
    /// The one that `range` starts with, within a function.
    pub fn at(code: &Code<'_>, range: Range<usize>) -> Self {
        Self::read(code, range, &[], 0)
    }

    /// The one that `range` starts with.
    fn read(code: &Code<'_>, range: Range<usize>, scope: &[String], depth: usize) -> Self {
        let (mut at, mut template) = (range.start, None);
        while let Some(end) = code.after_angles(at + 1).filter(|_| code.at(at) == "template") {
            (template, at) = (Some(at + 2..end - 1), end);
        }
        let start = at;
        let (mut names, mut word, mut keyword) = (Vec::new(), None, "");
        let (mut function, mut members) = (None::<Function>, None);
        // The last token may be followed by a name; an initialiser or base classes are being read.
        let (mut is_in_value, mut is_in_bases, mut has_body) = (false, false, false);
        while at < range.end {
            let (text, mut next) =
                (code.at(at), code.after_angles(at).unwrap_or_else(|| code.after(at)));
            let is_type = matches!(keyword, "struct" | "class" | "union" | "enum") && !has_body;
            match (text, &mut function) {
                (";", _) => {
                    names.extend(word.filter(|_| function.is_none()));
                    at += 1;
                    break;
                }
                (_, _) if is_in_value => is_in_value = text != ",",
                ("(", _) if takes_parentheses(code.before(at)) => {}
                ("[", _) if code.at(at + 1) == "[" => {}
                (":", Some(function)) => function.initialisers = function.initialisers.or(Some(at)),
                ("{", Some(function))
                    if function.initialisers.is_none()
                        || matches!(code.before(at), ")" | "}" | "...") =>
                {
                    function.body = Some(at);
                    at = next;
                    while code.at(at) == "catch" {
                        at = code.after(code.after(at + 1));
                    }
                    break;
                }
                (_, Some(_)) => {}
                ("{", _) if is_type => {
                    names.extend(word.take());
                    (has_body, is_in_bases) = (true, false);
                    if keyword == "enum" {
                        names.extend(code.items(code.inside(at)).into_iter().map(|it| it.start));
                    } else {
                        let mut inner = Outline::default();
                        inner.read(code, code.inside(at), scope, depth + 1);
                        members = Some(inner.declarations);
                    }
                }
                _ if is_in_bases => {}
                (":", _) if is_type => is_in_bases = true,
                ("operator", _) if keyword != "using" => {
                    let open = (at + 2..range.end).find(|&at| code.at(at) == "(").unwrap_or(at);
                    function = Some(Function {
                        name: at,
                        parameters: open,
                        body: None,
                        initialisers: None,
                    });
                    next = code.after(open);
                }
                // A pointer to a function or an array.
                ("(", _) if matches!(code.at(at + 1), "*" | "&") => {
                    let inner =
                        code.outer(code.inside(at)).filter(|&at| is_word(code.at(at))).last();
                    names.extend(inner);
                    word = None;
                }
                ("(", _) => {
                    let first = code.at(at + 1);
                    let is_list = is_word(first) || matches!(first, ")" | "::" | "..." | "[");
                    function = word.filter(|_| is_list && keyword != "typedef").map(|name| {
                        Function { name, parameters: at, body: None, initialisers: None }
                    });
                    names.extend(word.take().filter(|_| function.is_none()));
                }
                ("=" | "," | "[" | "{" | ":", _) => {
                    names.extend(word.take());
                    is_in_value = text == "=";
                }
                ("struct" | "class", _) if keyword == "enum" => {}
                ("struct" | "class" | "union" | "enum" | "typedef" | "using" | "namespace", _) => {
                    keyword = text;
                }
                _ if is_word(text) && text != "final" && !takes_parentheses(text) => {
                    word = Some(at)
                }
                _ => {}
            }
            at = next;
        }
        let end = at.min(range.end);
        names.extend(function.as_ref().map(|it| it.name));
        let head = start..names.first().copied().unwrap_or(end);
        let is_bare_type = matches!(keyword, "struct" | "class" | "union")
            && head.len() <= 2
            && code.before(head.end) == keyword;
        let kind = match (code.at(start), function, members) {
            ("static_assert" | "asm" | "__asm__", ..) => Kind::Other,
            ("using", ..) if keyword == "namespace" => Kind::UsingNamespace,
            (_, Some(function), _) => Kind::Function(function),
            (_, _, Some(members)) => Kind::Class(members),
            ("using" | "namespace" | "concept", ..) => Kind::Name,
            _ if code.has(head.clone(), "typedef") || is_bare_type => Kind::Name,
            _ if keyword == "enum" && (has_body || is_in_bases) => Kind::Name,
            _ => Kind::Variable,
        };
        Self { range: range.start..end, scope: scope.into(), template, head, names, kind }
    }

    pub fn function(&self) -> Option<&Function> {
        if let Kind::Function(function) = &self.kind { Some(function) } else { None }
    }

    pub fn members(&self) -> &[Self] {
        if let Kind::Class(members) = &self.kind { members } else { &[] }
    }

    /// Itself, and the members of its classes at any depth.
    pub fn with_members(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.members().iter().flat_map(Self::with_members)).collect()
    }

    /// Whether `word` is among its specifiers.
    pub fn is(&self, code: &Code<'_>, word: &str) -> bool {
        code.outer(self.head.clone()).any(|at| code.at(at) == word)
    }

    pub fn is_kernel(&self, code: &Code<'_>) -> bool {
        self.function().is_some() && self.is(code, "__global__")
    }

    /// Whether it is a function that device code cannot call.
    pub fn is_host_function(&self, code: &Code<'_>) -> bool {
        let is_implicit = matches!(code.at(self.range.end.wrapping_sub(2)), "default" | "delete");
        let marks = ["__global__", "__device__", "constexpr", "consteval"];
        self.function().is_some() && !is_implicit && !marks.iter().any(|it| self.is(code, it))
    }

    /// Whether it is a variable in the device's global or constant memory.
    pub fn is_device_variable(&self, code: &Code<'_>) -> bool {
        let marks = ["__device__", "__constant__", "__managed__"];
        self.function().is_none()
            && marks.iter().any(|it| self.is(code, it))
            && !self.is(code, "__shared__")
    }

    /// Whether the variable itself is constant, and not only what it points to.
    pub fn is_constant(&self, code: &Code<'_>) -> bool {
        let last = code
            .outermost(self.head.clone())
            .filter(|&at| matches!(code.at(at), "const" | "*"))
            .last();
        self.is(code, "constexpr") || last.is_some_and(|at| code.at(at) == "const")
    }

    /// Whether it is a `template` line that only instantiates.
    pub fn is_instantiation(&self, code: &Code<'_>) -> bool {
        self.template.is_none() && self.is(code, "template")
    }

    /// The names of the variables that it defines, without that of a class that it defines too.
    pub fn variables(&self, code: &Code<'_>) -> impl Iterator<Item = usize> {
        let is_type = |at| matches!(code.before(at), "struct" | "class" | "union");
        let is_defined = !self.is(code, "extern") || code.has(self.range.clone(), "=");
        self.names
            .iter()
            .copied()
            .filter(move |&at| is_defined && self.template.is_none() && !is_type(at))
    }

    /// Where the qualified name starts that ends at `name`.
    pub fn qualifiers(code: &Code<'_>, mut name: usize) -> Range<usize> {
        let end = name - usize::from(code.before(name) == "~");
        name = end;
        while code.before(name) == "::" && name >= 2 {
            let last = code.opening_angle(name - 2).filter(|_| code.at(name - 2).starts_with('>'));
            let outer = last.map_or(name - 2, |open| open - 1);
            if !is_word(code.at(outer)) || code.at(outer) == "void" {
                break;
            }
            name = outer;
        }
        name..end
    }

    /// The name at `name`, with all of its namespaces. One that has no name is left out, unless `unnamed`.
    pub fn path(&self, code: &Code<'_>, name: usize, unnamed: bool) -> String {
        let scope = self.scope.iter().map(String::as_str).filter(|&it| unnamed || it != UNNAMED);
        Vec::from_iter(scope.chain(code.words(Self::qualifiers(code, name).start..name + 1)))
            .join("::")
    }
}

/// One parameter of a function or a template.
pub(super) struct Parameter {
    /// Without its default.
    pub range: Range<usize>,
    /// Its name, or else the token ahead of which one would stand.
    pub name: Result<usize, usize>,
    pub is_pack: bool,
}

impl Parameter {
    pub fn list(code: &Code<'_>, range: Range<usize>) -> Vec<Self> {
        let items = code.items(range).into_iter().filter(|it| code.text(it.clone()) != "void");
        items.map(|item| Self::read(code, item)).collect()
    }

    fn read(code: &Code<'_>, item: Range<usize>) -> Self {
        let default = code.outermost(item.clone()).find(|&at| code.at(at) == "=");
        let range = item.start..default.unwrap_or(item.end);
        let is_pack = code.outermost(range.clone()).any(|at| code.at(at) == "...");
        let (mut has_type, mut rest) = (false, code.outermost(range.clone()));
        let name = loop {
            let Some(at) = rest.next() else { break Err(range.end) };
            match code.at(at) {
                "(" if takes_parentheses(code.before(at)) => {
                    has_type |= code.before(at) == "decltype"
                }
                "(" if matches!(code.at(at + 1), "*" | "&") => {
                    let close = code.partner(at);
                    let is_named = is_word(code.before(close)) && !is_qualifier(code.before(close));
                    break if is_named { Ok(close - 1) } else { Err(close) };
                }
                "[" if code.at(at + 1) == "[" => {}
                "(" | "[" => break Err(at),
                "class" | "typename" => {
                    // As in `typename T::size n`, it may also start a type.
                    has_type = !matches!(code.at(at + 2), "::" | "<" | "*" | "&")
                        && code.at(at + 1) != "::"
                }
                "void" | "bool" | "char" | "short" | "int" | "long" | "float" | "double"
                | "signed" | "unsigned" | "auto" => has_type = true,
                word if !is_word(word) || is_qualifier(word) || takes_parentheses(word) => {}
                _ if has_type && code.before(at) != "::" => break Ok(at),
                _ => has_type = true,
            }
        };
        Self { range, name, is_pack }
    }
}

fn is_qualifier(word: &str) -> bool {
    matches!(
        word,
        "const"
            | "volatile"
            | "struct"
            | "union"
            | "enum"
            | "register"
            | "template"
            | "__restrict"
            | "__restrict__"
            | "__grid_constant__"
    )
}
