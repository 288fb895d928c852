//! The text of one `asm` statement, as declarations, labels and instructions.

use super::Refusal;

pub(super) type Tokens<'a> = &'a [&'a str];

pub(super) enum Item<'a> {
    Open,
    Close,
    Label(&'a str),
    /// The names that a `.reg` declares, with their type.
    Registers(&'a str, Vec<String>),
    Instruction(Instruction<'a>),
}

pub(super) struct Instruction<'a> {
    /// What follows an `@`.
    pub guard: Tokens<'a>,
    /// The name and each modifier, without their dots.
    pub opcode: Vec<&'a str>,
    pub operands: Vec<Tokens<'a>>,
}

/// `name<count>` may declare this many.
const MAX_REGISTERS: usize = 1024;

/// `text` as the assembler would get it, but with its operands still as `%0`.
pub(super) fn unescape(text: &str) -> String {
    text.replace("%=", "").replace("%%", "%")
}

/// Names, numbers, `.modifiers` and punctuation, without comments.
pub(super) fn tokens(mut text: &str) -> Vec<&str> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let until = |is_in: &dyn Fn(usize, char) -> bool| {
            text.char_indices().skip(1).find(|&(at, c)| !is_in(at, c)).map(|it| it.0)
        };
        let length = match first {
            '/' if text.starts_with("//") => text.find('\n'),
            '/' if text.starts_with("/*") => text[2..].find("*/").map(|at| at + 4),
            '.' => until(&|_, c| is_in_name(c) || c == ':'),
            '0'..='9' => until(&|at, c| match c {
                '+' | '-' => text[..at].ends_with(['e', 'E']) && text[..at].contains('.'),
                _ => is_in_name(c) || c == '.',
            }),
            '<' | '>' if text[1..].starts_with(first) => Some(2),
            _ if first == '%' || is_in_name(first) => until(&|_, c| is_in_name(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        if !first.is_whitespace() && !token.starts_with("//") && !token.starts_with("/*") {
            tokens.push(token);
        }
        text = rest;
    }
    tokens
}

pub(super) fn items(mut tokens: Tokens<'_>) -> Result<Vec<Item<'_>>, Refusal> {
    let mut items = Vec::new();
    loop {
        let (item, rest) = match tokens {
            [] => return Ok(items),
            [";", rest @ ..] => (None, rest),
            ["{", rest @ ..] => (Some(Item::Open), rest),
            ["}", rest @ ..] => (Some(Item::Close), rest),
            [name, ":", rest @ ..] => (Some(Item::Label(name)), rest),
            _ => {
                let end = tokens.iter().position(|it| *it == ";").unwrap_or(tokens.len());
                (line(&tokens[..end])?, &tokens[end..])
            }
        };
        items.extend(item);
        tokens = rest;
    }
}

/// What stands before a semicolon.
fn line(tokens: Tokens<'_>) -> Result<Option<Item<'_>>, Refusal> {
    let unknown = || format!("the inline PTX `{}` is not translated", shown(tokens));
    let (guard, rest) = match tokens {
        [".pragma", ..] => return Ok(None),
        [".reg", kind, names @ ..] => {
            let names: Option<Vec<_>> = names.split(|it| *it == ",").map(register_names).collect();
            let (kind, names) = kind.strip_prefix('.').zip(names).ok_or_else(unknown)?;
            return Ok(Some(Item::Registers(kind, names.concat())));
        }
        ["@", "!", _, ..] => (&tokens[1..3], &tokens[3..]),
        ["@", _, ..] => (&tokens[1..2], &tokens[2..]),
        _ => (&[][..], tokens),
    };
    let (name, rest) =
        rest.split_first().filter(|it| !it.0.starts_with('.')).ok_or_else(unknown)?;
    let modifiers = rest.iter().map_while(|it| it.strip_prefix('.'));
    let opcode = Vec::from_iter([*name].into_iter().chain(modifiers));
    let operands = split(&rest[opcode.len() - 1..], ",");
    Ok(Some(Item::Instruction(Instruction { guard, opcode, operands })))
}

fn register_names(tokens: Tokens<'_>) -> Option<Vec<String>> {
    match tokens {
        [name] => Some(vec![(*name).into()]),
        [name, "<", count, ">"] => {
            let count = count.parse().ok().filter(|&it| it <= MAX_REGISTERS)?;
            Some((0..count).map(|index| format!("{name}{index}")).collect())
        }
        _ => None,
    }
}

/// What lies between the separators that are outside all brackets.
pub(super) fn split<'a>(tokens: Tokens<'a>, separator: &str) -> Vec<Tokens<'a>> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += i32::from(matches!(*token, "{" | "[" | "("));
        depth -= i32::from(matches!(*token, "}" | "]" | ")"));
        depth == 0 && *token == separator
    });
    parts.filter(|_| !tokens.is_empty()).collect()
}

/// What a list in braces has, or else the operand itself.
pub(super) fn elements(operand: Tokens<'_>) -> Vec<Tokens<'_>> {
    match operand {
        ["{", inside @ .., "}"] => split(inside, ","),
        _ => vec![operand],
    }
}

/// The first of `tokens`, for a message.
pub(super) fn shown(tokens: Tokens<'_>) -> String {
    tokens[..tokens.len().min(12)].join(" ")
}
