//! The functions, statements and declarations of a source, as far as its tokens show them.
//!
//! It knows no types and reports no error. What it does not recognise is a plain statement.

use std::ops::Range;

use super::editor::Editor;
use super::lex::is_word;

/// What is nested more deeply is not looked into.
const MAX_DEPTH: usize = 200;

/// What the user's files hold outside any function.
#[derive(Default)]
pub(super) struct Outline<'a> {
    pub functions: Vec<Function<'a>>,
    /// The tokens of each declaration, and the name of the class that it is in.
    pub declarations: Vec<(Range<usize>, Option<&'a str>)>,
}

pub(super) struct Function<'a> {
    pub name: &'a str,
    /// All that comes before the body.
    pub head: Range<usize>,
    pub parameters: Range<usize>,
    pub body: Statement,
}

pub(super) struct Statement {
    pub tokens: Range<usize>,
    pub kind: Kind,
    /// The statements directly within it. A plain one has the bodies of its lambdas.
    pub children: Vec<Statement>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Kind {
    /// A declaration, an expression or a jump.
    Plain,
    Block,
    /// `if` or `switch`.
    Branch,
    /// A `for` over a range has no condition.
    Loop {
        condition: Option<Range<usize>>,
    },
}

impl Statement {
    /// Calls `visit` with itself, and then with each statement that it holds.
    pub fn walk(&self, visit: &mut impl FnMut(&Statement)) {
        visit(self);
        self.children.iter().for_each(|child| child.walk(visit));
    }
}

/// One name that a declaration declares.
pub(super) struct Declarator {
    pub name: usize,
    /// What comes before the declaration's first name.
    pub specifiers: Range<usize>,
    /// It has a `*` or a `&`.
    pub is_indirect: bool,
    /// Empty if it has none.
    pub initialiser: Range<usize>,
}

impl<'a> Editor<'a> {
    pub(super) fn outline(&self) -> Outline<'a> {
        let mut outline = Outline::default();
        self.scope(self.all(), None, 0, &mut outline);
        outline
    }

    /// Adds what a file, a namespace or the class `owner` holds.
    fn scope(
        &self,
        tokens: Range<usize>,
        owner: Option<&'a str>,
        depth: usize,
        outline: &mut Outline<'a>,
    ) {
        let mut start = tokens.start;
        for at in self.outer(tokens).filter(|_| depth < MAX_DEPTH) {
            match self.text(at) {
                ";" if self.is_users(at) => outline.declarations.push((start..at, owner)),
                "{" if self.opens_function(start, at) => {
                    outline.functions.extend(self.function(start..at, depth));
                }
                "{" => {
                    let is_class = |&at: &usize| matches!(self.text(at), "struct" | "class");
                    let class = self.outer(start..at).filter(is_class).last();
                    self.scope(
                        self.inside(at),
                        class.map(|at| self.text(at + 1)),
                        depth + 1,
                        outline,
                    );
                }
                ":" if matches!(self.text_before(at), "public" | "protected" | "private") => {}
                ";" => {}
                _ => continue,
            }
            start = self.after(at);
        }
    }

    /// Whether the brace at `open`, in what begins at `start`, is that of a function or a lambda.
    fn opens_function(&self, start: usize, open: usize) -> bool {
        let is_trailing = |at: usize| {
            matches!(self.text(at), "const" | "volatile" | "mutable" | "override" | "final" | "&")
                || self.is_annotation(at)
                || self.text(at) == "(" && self.is_annotation(at.wrapping_sub(1))
        };
        let head = Vec::from_iter(self.outer(start..open).filter(|&at| !is_trailing(at)));
        let texts = Vec::from_iter(head.iter().map(|&at| self.text(at)));
        texts.last() == Some(&"(")
            || texts.ends_with(&["=", "["])
            || texts.windows(3).any(|it| it == ["(", "-", ">"])
    }

    fn function(&self, head: Range<usize>, depth: usize) -> Option<Function<'a>> {
        let is_list = |&at: &usize| self.text(at) == "(" && !self.is_annotation(at.wrapping_sub(1));
        let list = self
            .outer(head.clone())
            .filter(is_list)
            .find(|&at| self.text_before(at) != "operator")?;
        let body = self.statement(head.end..self.after(head.end), depth)?;
        let (name, parameters) = (self.text_before(list), self.inside(list));
        self.is_users(head.end).then_some(Function { name, head, parameters, body })
    }

    /// The first statement of `within`, without its labels. `None` if that is not a whole one.
    fn statement(&self, within: Range<usize>, depth: usize) -> Option<Statement> {
        let start = self.skip_labels(within.clone()).filter(|_| depth < MAX_DEPTH)?;
        let from = |start: usize| self.statement(start..within.end, depth + 1);
        let parentheses =
            |at: usize| (self.text(at) == "(").then(|| (self.inside(at), self.after(at)));
        let (mut children, mut end) = (Vec::new(), None);
        let kind = match self.text(start) {
            "{" => {
                let mut rest = self.inside(start);
                while let Some(child) = self.statement(rest.clone(), depth + 1) {
                    rest.start = child.tokens.end;
                    children.push(child);
                }
                end = Some(self.after(start));
                Kind::Block
            }
            keyword @ ("if" | "switch") => {
                let is_constant = self.text(start + 1) == "constexpr";
                children.push(from(parentheses(start + 1 + usize::from(is_constant))?.1)?);
                let next = children[0].tokens.end;
                if (keyword, self.text(next)) == ("if", "else") {
                    children.push(from(next + 1)?);
                }
                Kind::Branch
            }
            keyword @ ("for" | "while") => {
                let (header, body) = parentheses(start + 1)?;
                children.push(from(body)?);
                let condition =
                    self.split(header, ";").into_iter().nth(usize::from(keyword == "for"));
                Kind::Loop { condition }
            }
            "do" => {
                children.push(from(start + 1)?);
                let (condition, semicolon) = parentheses(children[0].tokens.end + 1)?;
                end = Some(semicolon + 1).filter(|&end| end <= within.end);
                Kind::Loop { condition: end.and(Some(condition)) }
            }
            _ => {
                let semicolon = self.outer(start..within.end).find(|&at| self.text(at) == ";")?;
                self.lambdas(start..semicolon, depth + 1, &mut children);
                end = Some(semicolon + 1);
                Kind::Plain
            }
        };
        let end = end.or(children.last().map(|child| child.tokens.end))?;
        Some(Statement { tokens: start..end, kind, children })
    }

    fn skip_labels(&self, mut within: Range<usize>) -> Option<usize> {
        while !within.is_empty() {
            let start = within.start;
            within.start = match self.text(start) {
                "case" => self.outer(within.clone()).find(|&at| self.is_lone_colon(at))? + 1,
                text if is_word(text) && self.is_lone_colon(start + 1) => start + 2,
                _ => return Some(start),
            };
        }
        None
    }

    /// A colon that is no half of `::`.
    pub(super) fn is_lone_colon(&self, at: usize) -> bool {
        self.text(at) == ":" && self.text_before(at) != ":" && self.text(at + 1) != ":"
    }

    /// Adds the bodies of the lambdas, and of local classes' functions, that are within `tokens`.
    fn lambdas(&self, tokens: Range<usize>, depth: usize, bodies: &mut Vec<Statement>) {
        for at in self.outer(tokens.clone()).filter(|_| depth < MAX_DEPTH) {
            let start = || {
                (tokens.start..at)
                    .rfind(|&at| self.text(at) == "}")
                    .map_or(tokens.start, |at| at + 1)
            };
            match self.text(at) {
                "{" if self.opens_function(start(), at) => {
                    bodies.extend(self.statement(at..self.after(at), depth));
                }
                "(" | "[" | "{" => self.lambdas(self.inside(at), depth + 1, bodies),
                _ => {}
            }
        }
    }

    /// What `tokens` declare, which is nothing if they are an expression. They lack the semicolon.
    pub(super) fn declarators(&self, tokens: Range<usize>) -> Vec<Declarator> {
        let Some(first) = self.first_declared(tokens.clone()) else { return Vec::new() };
        let specifiers = tokens.start..first;
        let mut declarators = Vec::new();
        for part in self.split(first..tokens.end, ",") {
            let Some(name) = part.clone().find(|&at| !matches!(self.text(at), "*" | "&")) else {
                break;
            };
            let extents_end = self.outer(name + 1..part.end).find(|&at| self.text(at) != "[");
            let initialiser = extents_end.unwrap_or(part.end)..part.end;
            let before = if name == first { specifiers.clone() } else { part.start..name };
            let is_indirect = before.into_iter().any(|at| matches!(self.text(at), "*" | "&"));
            // The comma after a `<` may be that of template arguments.
            let is_last = self.outer(initialiser.clone()).any(|at| self.text(at) == "<");
            declarators.push(Declarator {
                name,
                specifiers: specifiers.clone(),
                is_indirect,
                initialiser,
            });
            if is_last {
                break;
            }
        }
        declarators.retain(|it| is_word(self.text(it.name)));
        declarators
    }

    /// The name that follows a type at the start of `tokens`.
    fn first_declared(&self, tokens: Range<usize>) -> Option<usize> {
        const NO_TYPES: [&str; 11] = [
            "return",
            "goto",
            "delete",
            "new",
            "throw",
            "using",
            "namespace",
            "struct",
            "class",
            "union",
            "enum",
        ];
        let (mut angles, mut words) = (0, Vec::new());
        for at in self.outer(tokens) {
            match self.text(at) {
                "<" => angles += 1,
                ">" if angles > 0 => angles -= 1,
                _ if angles > 0 || self.is_annotation(at) => {}
                "(" if self.is_annotation(at.wrapping_sub(1))
                    || self.text_before(at) == "decltype" => {}
                ":" => {}
                "*" | "&" if !words.is_empty() => {}
                text if is_word(text) => words.push(at),
                "[" | "(" | "{" | "=" | "," => break,
                _ => return None,
            }
        }
        let (&name, types) = words.split_last().filter(|_| angles == 0)?;
        let follows_type = !NO_TYPES.contains(&self.text(*types.last()?))
            && !matches!(self.text(types[0]), "return" | "using");
        (follows_type && self.text_before(name) != ":").then_some(name)
    }
}
