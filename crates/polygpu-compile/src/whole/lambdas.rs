//! `[=] __device__ (…) {…}` in host code.
//!
//! The device half has no host functions, so each such lambda becomes a class ahead of its function.
//! The types of what it captures are that class's template arguments, so the name of a kernel's
//! instance carries them from one half to the other.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::code::{Code, Edits};
use super::declarations::{Declaration, Function, Outline, Parameter};
use crate::cpp::lex::is_word;

struct Lambda {
    /// The opening bracket.
    start: usize,
    parameters: Option<usize>,
    /// From the `->` on.
    result: Range<usize>,
    body: usize,
    is_mutable: bool,
    runs_on_host: bool,
}

impl Lambda {
    fn at(code: &Code<'_>, start: usize) -> Option<Self> {
        let (mut at, mut parameters, mut marks) = (code.after(start), None, Vec::new());
        loop {
            match code.at(at) {
                mark @ ("__device__" | "__host__" | "mutable" | "noexcept" | "constexpr") => {
                    marks.push(mark)
                }
                "(" if parameters.is_none() => parameters = Some(at),
                _ => break,
            }
            at = code.after(at);
        }
        if !marks.contains(&"__device__") || !matches!(code.at(at), "->" | "{") {
            return None;
        }
        let body = code.outer(at..code.tokens.len()).find(|&at| code.at(at) == "{")?;
        let (is_mutable, runs_on_host) = (marks.contains(&"mutable"), marks.contains(&"__host__"));
        Some(Self { start, parameters, result: at..body, body, is_mutable, runs_on_host })
    }
}

/// `code`, with a class in the place of each lambda.
pub(super) fn lift(code: Code<'_>) -> Code<'_> {
    let is_lambda = |at| code.at(at) == "[" && Lambda::at(&code, at).is_some();
    if !(0..code.tokens.len()).any(is_lambda) {
        return code;
    }
    let (outline, mut edits) = (Outline::of(&code), Edits::new(&code));
    let globals =
        outline.declarations.iter().flat_map(|it| &it.names).map(|&at| code.at(at)).collect();
    let mut counts = HashMap::<&str, usize>::new();
    for (declaration, function, outer) in outline.functions() {
        let Some(body) = function.body.filter(|_| declaration.is_host_function(&code)) else {
            continue;
        };
        for at in code.inside(body).filter(|&at| code.at(at) == "[") {
            let Some(lambda) = Lambda::at(&code, at).filter(|_| !edits.is_erased(at)) else {
                continue;
            };
            let count = counts.entry(code.at(function.name)).or_default();
            *count += 1;
            let name = format!("polygpu_lambda_{}_{count}", code.at(function.name));
            let locals = Locals::of(&code, function, &lambda, &globals);
            replace(&mut edits, &lambda, &name, &locals, declaration, outer.range.start);
        }
    }
    Code::new(edits.finish())
}

/// What a lambda uses of its function.
struct Locals {
    /// Each variable's name, and the expression that gives its value.
    captures: Vec<(String, String)>,
    /// The statements that declare types and constants, in order.
    statements: Vec<Range<usize>>,
}

impl Locals {
    fn of(code: &Code<'_>, function: &Function, lambda: &Lambda, globals: &HashSet<&str>) -> Self {
        let mut used: HashSet<_> =
            code.words(code.after(lambda.start)..code.after(lambda.body)).collect();
        let names = |open: usize| {
            Parameter::list(code, code.inside(open)).into_iter().filter_map(|it| it.name.ok())
        };
        lambda.parameters.into_iter().flat_map(names).for_each(|at| _ = used.remove(code.at(at)));
        let (mut captures, mut statements) = (Vec::new(), Vec::new());
        for item in code.items(code.inside(lambda.start)) {
            if code.at(item.start + 1) == "=" && used.remove(code.at(item.start)) {
                captures.push((code.at(item.start).into(), code.text(item.start + 2..item.end)));
            }
        }
        let declared = names(function.parameters).map(|at| (at, at)).chain(in_scope(
            code,
            function,
            lambda.start,
            globals,
        ));
        for (at, start) in Vec::from_iter(declared).into_iter().rev() {
            if !used.remove(code.at(at)) {
                continue;
            }
            let end = code.outer(at..lambda.start).find(|&at| code.at(at) == ";").unwrap_or(at) + 1;
            if ["using", "typedef", "constexpr"].iter().any(|it| code.has(start..at, it)) {
                used.extend(code.words(start..end).filter(|&it| it != code.at(at)));
                statements.push(start..end);
            } else {
                captures.push((code.at(at).into(), code.at(at).into()));
            }
        }
        statements.reverse();
        statements.dedup();
        Self { captures, statements }
    }
}

/// The names that `function` declares and that are in scope at `end`, each with its statement's start.
fn in_scope(
    code: &Code<'_>,
    function: &Function,
    end: usize,
    globals: &HashSet<&str>,
) -> Vec<(usize, usize)> {
    let (mut found, mut at) = (Vec::new(), function.body.unwrap_or(end));
    let (mut statement, mut is_in_value) = (at, false);
    while at < end {
        let (before, text, next) = (code.before(at), code.at(at), code.at(at + 1));
        let close = code.partner(at);
        // A loop's variables last through its body, and so do the parameters of a lambda around this one.
        let body_end = || code.outer(close + 1..end).find(|&at| matches!(code.at(at), "{" | ";"));
        let is_heading = text == "("
            && (matches!(before, "for" | "]")
                || matches!(before, "if" | "while" | "switch") && code.has(code.inside(at), "="))
            && body_end().is_none_or(|at| code.partner(at) > end);
        let is_entered = close > end || is_heading;
        if text == ";" || is_entered || text == "{" && !is_in_value {
            (statement, is_in_value) = (if is_entered { at + 1 } else { code.after(at) }, false);
        }
        is_in_value = text == "=" || is_in_value && text != ",";
        let follows_type = match before {
            "*" | "&" | "&&" | "," | ">" | ">>" => {
                let starts_with_type = is_word(code.at(statement))
                    && (is_word(code.at(statement + 1)) || code.at(statement + 1) == "*");
                next == "="
                    || !globals.contains(text)
                    || starts_with_type
                        && matches!(next, "," | ";")
                        && code.at(statement) != "return"
            }
            _ => {
                is_word(before)
                    && !matches!(
                        before,
                        "return"
                            | "else"
                            | "do"
                            | "case"
                            | "goto"
                            | "delete"
                            | "throw"
                            | "namespace"
                    )
            }
        };
        if is_word(text)
            && follows_type
            && !is_in_value
            && matches!(next, "=" | "," | ";" | "(" | ")" | "{" | "[" | ":")
        {
            found.push((at, statement));
        }
        at = if is_entered {
            at + 1
        } else {
            code.after_angles(at).filter(|&it| it < end).unwrap_or_else(|| code.after(at))
        };
    }
    found
}

/// Puts the lambda's class ahead of the token `place`, and an object of it where the lambda is.
fn replace(
    edits: &mut Edits<'_, '_>,
    lambda: &Lambda,
    name: &str,
    locals: &Locals,
    function: &Declaration,
    place: usize,
) {
    let code = edits.code;
    let (mut parameters, mut arguments, mut members) = (Vec::new(), Vec::new(), String::new());
    for (index, (name, value)) in locals.captures.iter().enumerate() {
        parameters.push(format!("class PolygpuCapture{index}"));
        arguments.push(format!("::polygpu_host::Plain<decltype({value})>"));
        members += &format!("PolygpuCapture{index} {name};");
    }
    for parameter in Parameter::list(code, function.template.clone().unwrap_or_default()) {
        if let Ok(name) = parameter.name {
            parameters.push(code.text(parameter.range));
            arguments.push(format!(
                "{} {}",
                code.at(name),
                if parameter.is_pack { "..." } else { "" }
            ));
        }
    }
    let listed = |start: &str, list: Vec<String>| match list.is_empty() {
        true => String::new(),
        false => format!("{start}<{} >", list.join(", ")),
    };
    edits.insert(
        place,
        &format!("namespace {{ {} struct {name} {{", listed("template ", parameters)),
    );
    for statement in &locals.statements {
        let is_constant =
            code.has(statement.clone(), "constexpr") && !code.has(statement.clone(), "static");
        edits.insert(place, if is_constant { "static" } else { "" });
        edits.insert_copy(place, statement.clone());
    }
    // Here a member's name would mean a global of that name.
    if code.has(code.inside(lambda.start), "this") {
        let problem = "a __device__ lambda cannot capture `this`: copy the members to locals";
        edits.insert(lambda.start, &format!("[] {{ static_assert(false, \"{problem}\"); }}(),"));
    }
    let sides = if lambda.runs_on_host { "__host__ __device__" } else { "__device__" };
    let (mut generic, mut list) = (Vec::new(), String::new());
    for at in lambda.parameters.map_or(0..0, |open| code.inside(open)) {
        if code.at(at) == "auto" {
            list += &format!(" PolygpuAuto{}", generic.len());
            generic.push(format!("class PolygpuAuto{}", generic.len()));
        } else {
            list += &format!(" {}", code.at(at));
        }
    }
    let constness = if lambda.is_mutable { "" } else { "const" };
    edits.insert(
        place,
        &format!(
            "{members} {} {sides} auto operator()({list}) {constness}",
            listed("template ", generic)
        ),
    );
    edits.insert_copy(place, lambda.result.start..code.after(lambda.body));
    edits.insert(place, "}; }");
    let values = Vec::from_iter(locals.captures.iter().map(|it| it.1.as_str())).join(", ");
    edits.replace(
        lambda.start..code.after(lambda.body),
        &format!("{name}{}{{{values}}}", listed("", arguments)),
    );
}
