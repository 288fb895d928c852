//! `[=] __device__ (…) {…}` in host code.
//!
//! The device half has no host functions, so each such lambda becomes a class ahead of its function.
//! The types of what it captures are that class's template arguments, so the name of a kernel's
//! instance carries them from one half to the other.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::code::{Code, Edits};
use super::declarations::{Declaration, Function, Kind, Outline, Parameter};
use super::detect::is_in;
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
            let classes = classes_of(&code, &outline, declaration, outer);
            let locals = Locals::of(&code, function, &lambda, &globals, &classes);
            let around = outer.with_members().into_iter().filter(|it| it.range.contains(&at));
            let templates = Vec::from_iter(around.filter_map(|it| it.template.clone()));
            replace(&mut edits, &lambda, &name, &locals, &templates, outer.range.start);
        }
    }
    Code::new(edits.finish())
}

/// The class that `function` is a member of, and then its bases. `outer` is the declaration around it.
fn classes_of<'o>(
    code: &Code<'_>,
    outline: &'o Outline,
    function: &Declaration,
    outer: &'o Declaration,
) -> Vec<&'o Declaration> {
    let is_class = |it: &&Declaration| matches!(it.kind, Kind::Class(_));
    let named_in = |range: Range<usize>| {
        let names = Vec::from_iter(code.outermost(range).map(|at| code.at(at)));
        let all = outline.declarations.iter().flat_map(Declaration::with_members).filter(is_class);
        all.filter(move |it| it.names.first().is_some_and(|&at| names.contains(&code.at(at))))
    };
    let mut around = outer.with_members().into_iter().filter(is_class);
    let own = around
        .rfind(|it| it.range.contains(&function.range.start))
        .or_else(|| named_in(Declaration::qualifiers(code, *function.names.last()?)).next());
    let (mut classes, mut done) = (Vec::from_iter(own), 0);
    while let Some(class) = classes.get(done) {
        let brace = code.outer(class.head.end..class.range.end).find(|&at| code.at(at) == "{");
        for base in named_in(class.head.end + 1..brace.unwrap_or_default()) {
            if classes.iter().all(|it| it.range != base.range) {
                classes.push(base);
            }
        }
        done += 1;
    }
    classes
}

/// What a lambda uses of its function, and of that function's class.
struct Locals {
    /// Each variable's name, and the expression that gives its value.
    captures: Vec<(String, String)>,
    /// The statements that declare types and constants, in order.
    statements: Vec<Range<usize>>,
    /// Where it names a member function, or the object as a whole.
    needs_object: Option<usize>,
}

impl Locals {
    fn of(
        code: &Code<'_>,
        function: &Function,
        lambda: &Lambda,
        globals: &HashSet<&str>,
        classes: &[&Declaration],
    ) -> Self {
        let text = code.after(lambda.start)..code.after(lambda.body);
        let mut used: HashSet<_> = code.words(text.clone()).collect();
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
        // The lambda gets a copy of each data member that it names.
        let this = Vec::from_iter(text.clone().filter(|&at| code.at(at) == "this"));
        let mut needs_object = this.iter().copied().find(|&at| code.at(at + 1) != "->");
        used.extend(this.iter().map(|&at| code.at(at + 2)));
        let is_lambdas_own = |name: &str| {
            let first = text.clone().find(|&at| code.at(at) == name);
            first.is_some_and(|at| {
                ends_type(code.before(at)) && matches!(code.at(at + 1), "=" | "," | ";" | ":")
            }) && this.iter().all(|&at| code.at(at + 2) != name)
        };
        let members = classes.iter().flat_map(|it| it.members().iter().rev());
        for (member, &at) in members.flat_map(|it| it.names.iter().map(move |at| (it, at))) {
            let name = code.at(at);
            let is_constant =
                member.is(code, "static") && member.is_constant(code) && code.at(at + 1) == "=";
            match member.kind {
                Kind::Function(_) => {
                    let is_call = |at: &usize| {
                        code.at(*at) == name
                            && code.at(at + 1) == "("
                            && (!matches!(code.before(*at), "." | "->" | "::")
                                || code.before(at - 1) == "this")
                    };
                    let is_constructor = classes.iter().any(|it| code.at(it.head.end) == name);
                    if used.contains(name) && !is_constructor && name != "operator" {
                        needs_object = needs_object.or(text.clone().find(is_call));
                    }
                }
                _ if !used.remove(name) || is_lambdas_own(name) => {}
                Kind::Variable if !is_constant => {
                    let object = if member.is(code, "static") { "" } else { "this->" };
                    captures.push((name.into(), format!("{object}{name}")));
                }
                // A copy of a class would be another type.
                Kind::Class(_) => {}
                _ => {
                    used.extend(code.words(member.range.clone()).filter(|&it| it != name));
                    statements.push(member.range.clone());
                }
            }
        }
        statements.reverse();
        statements.dedup();
        Self { captures, statements, needs_object }
    }
}

/// Whether a name that follows `word` is being declared.
fn ends_type(word: &str) -> bool {
    is_word(word) && !is_in("return else do case goto delete throw namespace", word)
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
            _ => ends_type(before),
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
    templates: &[Range<usize>],
    place: usize,
) {
    let code = edits.code;
    let (mut parameters, mut arguments, mut members) = (Vec::new(), Vec::new(), String::new());
    // Each capture is a base of its own, since only so can an array be initialised from another.
    let (mut bases, mut values) = (Vec::new(), Vec::new());
    edits.insert(place, "namespace {");
    for (index, (capture, value)) in locals.captures.iter().enumerate() {
        let (base, of_value) =
            (format!("{name}_{index}"), format!("::polygpu_host::Plain<decltype({value})>"));
        edits.insert(
            place,
            &format!(
                "template <class PolygpuCapture> struct {base} {{ PolygpuCapture {capture}; }};"
            ),
        );
        parameters.push(format!("class PolygpuCapture{index}"));
        bases.push(format!("{base}<PolygpuCapture{index}>"));
        members += &format!("using {base}<PolygpuCapture{index}>::{capture};");
        values.push(format!("::polygpu_host::captured<{base}<{of_value} > >({value})"));
        arguments.push(of_value);
    }
    for parameter in templates.iter().flat_map(|it| Parameter::list(code, it.clone())) {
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
    let bases = if bases.is_empty() { String::new() } else { format!(": {}", bases.join(", ")) };
    edits.insert(place, &format!("{} struct {name} {bases} {{", listed("template ", parameters)));
    for statement in &locals.statements {
        let is_constant =
            code.has(statement.clone(), "constexpr") && !code.has(statement.clone(), "static");
        edits.insert(place, if is_constant { "static" } else { "" });
        edits.insert_copy(place, statement.clone());
    }
    if let Some(at) = locals.needs_object {
        let problem = format!(
            "a __device__ lambda has only the data members of its class, and cannot use `{}`",
            code.at(at)
        );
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
    let values = values.join(", ");
    edits.replace(
        lambda.start..code.after(lambda.body),
        &format!("{name}{}{{{values}}}", listed("", arguments)),
    );
}
