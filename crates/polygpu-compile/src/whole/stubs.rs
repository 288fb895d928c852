//! What stands for a kernel in the host half, and reading back which of those were compiled.

use std::collections::{BTreeMap, HashMap};

use super::code::Edits;
use super::declarations::{Declaration, Function, Outline, Parameter};

/// The function of `include/stubs.h` whose own name spells out a kernel's number and types.
const RECORD: &[u8] = b"polygpu_record()";

/// One definition of a kernel.
pub(super) struct Stub {
    /// With its namespaces, and the arguments of a specialisation.
    name: String,
    is_template: bool,
    /// The name alone does not tell it from another.
    needs_type: bool,
}

/// Gives each kernel a body that launches it.
pub(super) fn rewrite(edits: &mut Edits<'_, '_>, outline: &Outline) -> Vec<Stub> {
    let code = edits.code;
    let is_special = |it: &Declaration| it.template.as_ref().is_some_and(|it| it.is_empty());
    let kernels = outline.declarations.iter().filter(|it| it.is_kernel(code));
    let kernels = Vec::from_iter(
        kernels.filter_map(|it| Some((it, it.function().filter(|it| it.body.is_some())?))),
    );
    // A device function may have a kernel's name too.
    let mut counts = HashMap::<_, usize>::new();
    for it in outline.declarations.iter().filter(|it| !is_special(it) && !it.is_host_function(code))
    {
        if let Some(function) = it.function().filter(|it| it.body.is_some()) {
            *counts.entry(code.at(function.name)).or_default() += 1;
        }
    }
    // GCC would keep this in the type of a template's parameter, and then find no function of that type.
    for function in outline
        .declarations
        .iter()
        .filter(|it| it.is_kernel(code))
        .filter_map(Declaration::function)
    {
        for at in code.inside(function.parameters) {
            if matches!(code.at(at), "__restrict__" | "__restrict") && code.at(at + 1) != "*" {
                edits.erase(at..at + 1);
            }
        }
    }
    let mut stubs = Vec::new();
    for (declaration, function) in kernels {
        let given = code.text(function.name + 1..function.parameters);
        let name = declaration.path(code, function.name, false) + &given;
        let is_template = declaration.template.is_some() && !is_special(declaration);
        write_body(edits, declaration, function, &name, stubs.len());
        let is_deduced = is_special(declaration) && given.is_empty();
        let needs_type = is_deduced || counts.get(code.at(function.name)) > Some(&1);
        stubs.push(Stub { name, is_template, needs_type });
    }
    stubs
}

fn write_body(
    edits: &mut Edits<'_, '_>,
    declaration: &Declaration,
    function: &Function,
    name: &str,
    index: usize,
) {
    let code = edits.code;
    let mut name_of = |parameter: &Parameter| match parameter.name {
        Ok(at) => code.at(at).to_owned(),
        Err(at) => {
            edits.insert(at, &format!("polygpu_{at}"));
            format!("polygpu_{at}")
        }
    };
    let dots = |parameter: &Parameter| if parameter.is_pack { "..." } else { "" };
    let (mut arguments, mut described, mut values, mut types) = (vec![], vec![], vec![], vec![]);
    for parameter in Parameter::list(code, declaration.template.clone().unwrap_or_default()) {
        let (name, dots, start) = (name_of(&parameter), dots(&parameter), parameter.range.start);
        described.push(match code.at(start) {
            "template" => format!("::polygpu_template<{name}>{dots}"),
            "class" | "typename" if parameter.range.len() <= 2 + usize::from(parameter.is_pack) => {
                format!("{name}{dots}")
            }
            _ => format!("::polygpu_value<{name}>{dots}"),
        });
        arguments.push(name + dots);
    }
    for parameter in Parameter::list(code, code.inside(function.parameters)) {
        let (name, dots) = (name_of(&parameter), dots(&parameter));
        types.push(format!("decltype({name}){dots}"));
        values.push(name + dots);
    }
    let arguments =
        if arguments.is_empty() { String::new() } else { format!("<{} >", arguments.join(",")) };
    let [described, values, types] = [described, values, types].map(|it| it.join(","));
    let body = format!(
        "{{ ::polygpu_host::Kernel<void (*)({types}), &::{name}{arguments}, {index}, \
         ::polygpu_list<{described} > >::launch({values}); }}"
    );
    let open = function.body.unwrap_or(declaration.range.end);
    edits.replace(open..declaration.range.end, &body);
}

/// The name of each kernel that `object` has a stub for, by the text that the stub hands the runtime.
pub(super) fn instances(object: &[u8], stubs: &[Stub]) -> BTreeMap<String, String> {
    let records = memchr::memmem::find_iter(object, RECORD).filter_map(|at| {
        let text = &object[at..at + memchr::memchr(0, &object[at..])?];
        let record = str::from_utf8(text).ok()?.split_once(" = ")?.1.strip_suffix(']')?;
        Some((record.to_owned(), expression(record, stubs)?))
    });
    records.collect()
}

/// `record` is `polygpu_list<polygpu_value<INDEX>, polygpu_list<ARGUMENTS>, POINTER>`.
fn expression(record: &str, stubs: &[Stub]) -> Option<String> {
    let record = record.replace("{anonymous}::", "").replace("(anonymous namespace)::", "");
    let [index, arguments, pointer] = items(inside(&record, "polygpu_list")?)[..] else {
        return None;
    };
    let stub = stubs.get(inside(index, "polygpu_value")?.parse::<usize>().ok()?)?;
    let arguments = items(inside(arguments, "polygpu_list")?).into_iter();
    let bare = arguments
        .map(|it| inside(it, "polygpu_value").or(inside(it, "polygpu_template")).unwrap_or(it));
    let name = match stub.is_template {
        true => format!("{}<{}>", stub.name, Vec::from_iter(bare).join(", ")),
        false => stub.name.clone(),
    };
    Some(if stub.needs_type { format!("static_cast<{pointer}>(&{name})") } else { name })
}

/// The arguments of `template`, if `text` is an instance of it.
fn inside<'t>(text: &'t str, template: &str) -> Option<&'t str> {
    Some(text.trim().strip_prefix(template)?.strip_prefix('<')?.strip_suffix('>')?.trim())
}

fn items(list: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let is_separator = |it: char| {
        is_quoted ^= it == '\'';
        if !is_quoted {
            depth += i32::from("<([{".contains(it)) - i32::from(">)]}".contains(it));
        }
        it == ',' && depth == 0 && !is_quoted
    };
    list.split(is_separator).map(str::trim).filter(|it| !it.is_empty()).collect()
}
