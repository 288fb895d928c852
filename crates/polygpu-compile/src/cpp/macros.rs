//! Macros, and their expansion.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::lex::{Span, Token, parenthesized, text_at};

/// Expansion can be exponential, so it stops after making this many tokens.
const MAX_TOKENS: usize = 1 << 23;
/// Arguments that are nested deeper than this are left as they are.
const MAX_NESTING: usize = 100;

struct Macro<'a> {
    /// `None` if it takes no parentheses.
    parameters: Option<Vec<Cow<'a, str>>>,
    /// The last parameter takes all of the remaining arguments.
    is_variadic: bool,
    body: Vec<Token<'a>>,
}

/// What is left to read, the next item last.
enum Pending<'a> {
    Token(Token<'a>),
    EndOfMacro(Cow<'a, str>),
}

#[derive(Default)]
pub(super) struct Macros<'a> {
    defined: HashMap<Cow<'a, str>, Rc<Macro<'a>>>,
    /// Those that are being expanded, and so do not expand again.
    active: HashSet<Cow<'a, str>>,
    tokens_made: usize,
    nesting: usize,
}

impl<'a> Macros<'a> {
    /// `rest` is what follows the name in a `#define`.
    pub fn define(&mut self, name: Cow<'a, str>, rest: &[Token<'a>]) {
        let has_list = rest.first().is_some_and(|it| it == "(" && !it.follows_space);
        let end = rest.iter().position(|it| it == ")").filter(|_| has_list);
        let (list, body) = end.map_or((&[][..], rest), |end| (&rest[1..end], &rest[end + 1..]));
        let name_of = |it: &[Token<'a>]| {
            it.first().map(|it| if it == "..." { "__VA_ARGS__".into() } else { it.text.clone() })
        };
        let parameters = end.map(|_| list.split(|it| it == ",").filter_map(name_of).collect());
        let is_variadic = list.last().is_some_and(|it| it == "...");
        self.defined.insert(name, Rc::new(Macro { parameters, is_variadic, body: body.into() }));
    }

    pub fn undefine(&mut self, name: &str) {
        self.defined.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    pub fn expand(&mut self, tokens: Vec<Token<'a>>) -> Vec<Token<'a>> {
        let mut output = Vec::with_capacity(tokens.len());
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Pending::Token).collect();
        while let Some(token) = self.next(&mut pending) {
            // Sources paste it to names, to make those unique.
            if &token == "__LINE__" {
                output.push(Token { text: token.line.to_string().into(), ..token });
                continue;
            }
            let may_expand = !token.is_spent && self.tokens_made < MAX_TOKENS;
            let found = self.defined.get(&token.text).filter(|_| may_expand).cloned();
            let Some(found) = found.filter(|it| it.parameters.is_none() || opens(&pending)) else {
                output.push(token);
                continue;
            };
            let mut span = token.span;
            let arguments = self.arguments(&found, &mut pending, &mut span);
            let mut replacement = self.substitute(&found, &found.body, &arguments, &token);
            if let Some(first) = replacement.first_mut() {
                first.follows_space = token.follows_space;
            }
            replacement.iter_mut().for_each(|made| made.span = span);
            self.tokens_made += replacement.len() + 1;
            self.active.insert(token.text.clone());
            pending.push(Pending::EndOfMacro(token.text));
            pending.extend(replacement.into_iter().rev().map(Pending::Token));
        }
        output
    }

    fn next(&mut self, pending: &mut Vec<Pending<'a>>) -> Option<Token<'a>> {
        loop {
            match pending.pop()? {
                Pending::EndOfMacro(name) => _ = self.active.remove(&name),
                Pending::Token(token) => {
                    let is_spent = token.is_spent || self.active.contains(&token.text);
                    return Some(Token { is_spent, ..token });
                }
            }
        }
    }

    /// Takes a call's parentheses from `pending`, if the macro has any. `span` grows to hold them.
    fn arguments(
        &mut self,
        of: &Macro<'a>,
        pending: &mut Vec<Pending<'a>>,
        span: &mut Span,
    ) -> Vec<Vec<Token<'a>>> {
        let Some(parameters) = &of.parameters else { return Vec::new() };
        let (mut arguments, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
        self.next(pending);
        while let Some(token) = self.next(pending) {
            *span = span.join(token.span);
            if depth == 0 && &token == ")" {
                break;
            }
            depth += i32::from(&token == "(") - i32::from(&token == ")");
            let takes_the_rest = of.is_variadic && arguments.len() + 1 == parameters.len();
            if &token == "," && depth == 0 && !takes_the_rest {
                arguments.push(std::mem::take(&mut current));
            } else {
                current.push(token);
            }
        }
        arguments.push(current);
        arguments.resize(parameters.len(), Vec::new());
        arguments
    }

    /// `body`, with `arguments` for its parameters, at the place of the macro's `name`.
    fn substitute(
        &mut self,
        of: &Macro<'a>,
        body: &[Token<'a>],
        arguments: &[Vec<Token<'a>>],
        name: &Token<'a>,
    ) -> Vec<Token<'a>> {
        let argument = |index| {
            let parameters = of.parameters.as_deref()?;
            Some(&arguments[parameters.iter().position(|it| it == text_at(body, index))?])
        };
        let (mut output, mut index) = (Vec::<Token<'a>>::new(), 0);
        // Where the left side of a `##` starts in the output. It may be empty.
        let mut operand = 0;
        while index < body.len() && output.len() < MAX_TOKENS {
            let is_pasted = text_at(body, index) == "##";
            index += usize::from(is_pasted);
            let Some(token) = body.get(index) else { break };
            let placed = Token { file: name.file, line: name.line, ..token.clone() };
            let mut piece = match (argument(index), argument(index + 1)) {
                (Some(raw), _) if is_pasted || text_at(body, index + 1) == "##" => raw.clone(),
                (Some(raw), _) => self.expand_argument(raw.clone()),
                (_, Some(raw)) if token == "#" => {
                    index += 1;
                    vec![Token { text: quoted(raw).into(), ..placed }]
                }
                _ if token == "__VA_OPT__" && of.is_variadic && self.nesting < MAX_NESTING => {
                    let inside = parenthesized(&body[index + 1..]);
                    index += inside.len() + 2;
                    let is_wanted = arguments.last().is_some_and(|it| !it.is_empty());
                    let inside = if is_wanted { inside } else { &[] };
                    self.nested(|this| this.substitute(of, inside, arguments, name))
                }
                _ => vec![placed],
            };
            if let Some(first) = piece.first_mut() {
                first.follows_space = token.follows_space;
            }
            if !is_pasted {
                operand = output.len();
            } else if let Some(left) = output[operand..].last_mut() {
                match piece.first() {
                    // `, ## __VA_ARGS__` drops the comma if there are none.
                    None if &*left == "," => _ = output.pop(),
                    Some(_) if &*left != "," => {
                        left.text = [&*left.text, &piece.remove(0).text].concat().into();
                        left.is_spent = false;
                    }
                    _ => {}
                }
            }
            output.append(&mut piece);
            index += 1;
        }
        output
    }

    fn expand_argument(&mut self, tokens: Vec<Token<'a>>) -> Vec<Token<'a>> {
        if self.nesting < MAX_NESTING { self.nested(|this| this.expand(tokens)) } else { tokens }
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.nesting += 1;
        let result = work(self);
        self.nesting -= 1;
        result
    }
}

/// Whether the next token opens a parenthesis.
fn opens(pending: &[Pending<'_>]) -> bool {
    let next = pending.iter().rev().find(|it| matches!(it, Pending::Token(_)));
    matches!(next, Some(Pending::Token(token)) if token == "(")
}

/// The string literal that `#` makes of an argument.
fn quoted(tokens: &[Token<'_>]) -> String {
    let spaced =
        |token: &Token<'_>| [if token.follows_space { " " } else { "" }, &token.text].concat();
    let text: String = tokens.iter().map(spaced).collect();
    format!("\"{}\"", text.trim_start().replace('\\', "\\\\").replace('"', "\\\""))
}
