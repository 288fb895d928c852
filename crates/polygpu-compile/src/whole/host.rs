//! The host half of a file: preprocess, rewrite, compile.

use std::collections::{BTreeMap, HashSet};

use super::code::{Code, Edits, print, token_like};
use super::declarations::{Declaration, Function, Outline};
use super::sources::is_for_libraries;
use super::stubs::{self, Stub};
use super::{Language, Sources, dependent, headers, lambdas, launches, managed, vendors};
use crate::cpp::lex::{Lines, Token};
use crate::includes::Includes;
use crate::scratch::Scratch;
use crate::toolchain::{Outcome, Toolchain};
use crate::{Error, ErrorKind, Result};

const COMMON: &[&str] = &["-fPIC", "-fdiagnostics-color=never"];
const CPP: &[&str] = &["-std=gnu++17", "-Wno-narrowing", "-Wno-attributes"];
/// Older C defines its variables in headers.
const C: &[&str] = &["-x", "c", "-std=gnu17", "-fcommon"];
const OWN_HEADERS: &str = "../headers";
const UNIT: &str = "../unit.cpp";
const REWRITTEN: &str = "../rewritten.ii";
const OBJECT: &str = "../unit.o";

/// The keywords that `include/language.h` leaves for this module.
const KEYWORDS: [&str; 6] =
    ["__global__", "__device__", "__host__", "__constant__", "__managed__", "__shared__"];

/// The C++ compiler for host code.
pub(crate) fn compiler() -> Result<Toolchain> {
    if !cfg!(target_os = "linux") {
        return Err(Error::new(ErrorKind::Unavailable, "host code is compiled only on Linux"));
    }
    Toolchain::find("a file's host code")
}

pub(crate) struct HostHalf {
    pub object: Vec<u8>,
    /// The name of each kernel, by what its stub hands the runtime.
    pub kernels: BTreeMap<String, String>,
    /// The kernels have variables in common, so they belong in one module.
    pub shares_variables: bool,
    pub log: String,
}

impl HostHalf {
    /// The instances of templates that a file's host code launches.
    pub(super) fn instances(
        sources: &Sources,
        defines: &[(String, String)],
        includes: &Includes,
    ) -> Result<Vec<String>> {
        let toolchain = compiler().map_err(|error| {
            let advice = error.advice().map_or_else(String::new, |it| format!("{it}, or "));
            error.with_advice(advice + "name the templates' instances with `instantiate`")
        })?;
        let half = Self::compile(
            &toolchain,
            Language::Cuda,
            sources,
            defines,
            includes,
            "polygpu_file",
            &["-w".into()],
        )?;
        Ok(half.kernels.into_values().filter(|it| it.ends_with(['>', ')'])).collect())
    }

    /// The object refers to the file's [data](super::EmbeddedFile) as `symbol`. `flags` are the C++ compiler's.
    pub fn compile(
        toolchain: &Toolchain,
        language: Language,
        sources: &Sources,
        defines: &[(String, String)],
        includes: &Includes,
        symbol: &str,
        flags: &[String],
    ) -> Result<Self> {
        let scratch = Scratch::new(toolchain)?;
        headers::write(&scratch, includes)?;
        for (name, text) in sources.headers.iter().filter(|it| !it.0.starts_with('/')) {
            scratch.write(&format!("{OWN_HEADERS}/{name}"), text)?;
        }
        scratch.write(UNIT, unit(language, sources, defines, symbol))?;

        let (name, is_c) = (&sources.name, language == Language::C);
        let flags = flags.iter().map(String::as_str);
        let flags = Vec::from_iter(
            flags.filter(|it| !(is_c && it.starts_with("-std=") && it.contains("++"))),
        );
        let run = |step: &[&str]| {
            let Outcome { succeeded, output, log } =
                scratch.run(&[COMMON, if is_c { C } else { CPP }, &flags, step])?;
            let failed = || {
                Error::new(ErrorKind::Compile, format!("could not compile the host code of {name}"))
            };
            if succeeded { Ok((output, log)) } else { Err(failed().with_log(log)) }
        };
        let mut preprocess = vec!["-E", UNIT, "-I", OWN_HEADERS, "-isystem", headers::FOLDER];
        preprocess.extend(sources.folders.iter().flat_map(|folder| ["-I", folder]));
        let (output, warnings) = run(&preprocess).map_err(|error| {
            let macros = Sources::macros("");
            let code = sources.preprocess(&macros);
            vendors::refuse_pytorch(&code.libraries, &code.files).err().unwrap_or(error)
        })?;
        let preprocessed = String::from_utf8_lossy(&output);
        let (text, stubs, shares_variables) = if is_c {
            let (tokens, files) = lex(&preprocessed);
            let code = Code::new(tokens);
            vendors::refuse_calls(&code, &Outline::of(&code), &files)?;
            (output, Vec::new(), false)
        } else {
            let (text, stubs, shares_variables) = rewrite(&preprocessed)?;
            (text.into_bytes(), stubs, shares_variables)
        };
        scratch.write(REWRITTEN, text)?;
        let kind = if is_c { "cpp-output" } else { "c++-cpp-output" };
        let (_, log) = run(&["-c", "-fno-lto", "-x", kind, REWRITTEN, "-o", OBJECT])?;
        let object = scratch.read(OBJECT)?;
        Ok(Self {
            kernels: stubs::instances(&object, &stubs),
            object,
            shares_variables,
            log: warnings + &log,
        })
    }
}

/// The file's text, behind its macros and what nvcc includes for it.
fn unit(
    language: Language,
    sources: &Sources,
    defines: &[(String, String)],
    symbol: &str,
) -> String {
    let own = defines.iter().map(|(name, value)| (&**name, &**value));
    // The user's macros follow the runtime's header, so that one named `T` or `N` cannot break it.
    let (early, late): (Vec<_>, Vec<_>) =
        own.filter(|it| it.0 != "__CUDA_ARCH__").partition(|it| is_for_libraries(it.0));
    let define = |(name, value): (&str, &str)| {
        let word = name.split_once('(').map_or(name, |it| it.0);
        format!("#undef {word}\n#define {name} {value}\n\n")
    };
    let early = String::from_iter(early.into_iter().chain([("POLYGPU_FILE", symbol)]).map(define));
    let late = String::from_iter(late.into_iter().map(define));
    let runtime = match language {
        Language::Cuda => "#undef __CUDACC__\n#define __CUDACC__ 1\n#include <cuda_runtime.h>\n",
        Language::Cpp | Language::C => "",
    };
    format!("{early}{runtime}{late}#line 1 \"{}\"\n{}\n", sources.name, sources.text)
}

/// Plain C++ for the preprocessor's `output`, its kernels, and whether they share variables.
pub(super) fn rewrite(output: &str) -> Result<(String, Vec<Stub>, bool)> {
    let (tokens, files) = lex(output);
    let code = lambdas::lift(Code::new(tokens));
    let (outline, mut edits) = (Outline::of(&code), Edits::new(&code));
    vendors::refuse_calls(&code, &outline, &files)?;
    let stubs = stubs::rewrite(&mut edits, &outline);
    let has_statics = remove_device_functions(&mut edits, &outline);
    let has_variables = register_variables(&mut edits, &outline);
    managed::on_host(&mut edits, &outline);
    launches::rewrite(&mut edits);
    dependent::mark_templates(&mut edits, &outline);
    for at in 0..code.tokens.len() {
        if KEYWORDS.contains(&code.at(at))
            || code.at(at) == "__noinline__" && code.before(at) != "("
        {
            edits.erase(at..at + 1);
        }
    }
    let text = vendors::declarations(&code, &outline) + &print(&edits.finish(), &files, "#");
    Ok((text, stubs, has_statics || has_variables))
}

/// The user's tokens, and the names of their files. All that one `#include` of a system header brings
/// is a single directive.
fn lex(output: &str) -> (Vec<Token<'_>>, Vec<&str>) {
    let (mut tokens, mut files) = (Vec::new(), vec![""]);
    let blank = Lines::of("#", 0).flatten().next().expect("that is a token");
    // The system header that is being passed over, and how many files are open since it began.
    let (mut header, mut depth) = (String::new(), 0);
    let mut starts = output
        .match_indices("\n# ")
        .map(|it| it.0 + 1)
        .filter(|&at| marker(&output[at..]).is_some());
    let mut start = 0;
    while start < output.len() {
        let piece = &output[start..starts.next().unwrap_or(output.len())];
        start += piece.len();
        let Some((line, file, flags, text)) = marker(piece) else { continue };
        let has = |flag| flags.split(' ').any(|it| it == flag);
        if depth == 0 && has("1") && has("3") {
            (header, depth) = (format!("# {line} \"{file}\" 3\n{text}"), 1);
            continue;
        }
        if depth > 0 {
            depth = depth + usize::from(has("1")) - usize::from(has("2"));
            if depth > 0 {
                header += piece;
                continue;
            }
            tokens
                .push(token_like(&blank, header.replace("__device__", "").replace("__host__", "")));
        }
        let index = files.iter().rposition(|it| *it == file).unwrap_or_else(|| {
            files.push(file);
            files.len() - 1
        });
        for mut words in Lines::of(text, index as u32) {
            words.iter_mut().for_each(|it| it.line = it.line.saturating_add(line) - 1);
            if &words[0] != "#" {
                tokens.append(&mut words);
            } else if words.get(2).is_some_and(|it| it != "unroll" && !it.text.starts_with("nv_")) {
                let spaced = words
                    .iter()
                    .map(|it| [if it.follows_space { " " } else { "" }, &it.text].concat());
                tokens.push(token_like(&words[0], String::from_iter(spaced).trim_start().into()));
            }
        }
    }
    (tokens, files)
}

/// The line, file and flags of the `# 1 "file" 3` that `piece` starts with, and the text after it.
fn marker(piece: &str) -> Option<(u32, &str, &str, &str)> {
    let (first, text) = piece.strip_prefix("# ")?.split_once('\n')?;
    let (line, rest) = first.split_once(" \"")?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some((line.parse().ok()?, file, flags, text))
}

/// Takes away the functions that only a device runs, or their bodies where host code names them.
/// It tells whether one has a static variable.
fn remove_device_functions(edits: &mut Edits<'_, '_>, outline: &Outline) -> bool {
    let code = edits.code;
    let is_devices = |it: &Declaration| {
        it.is(code, "__device__") && !it.is(code, "__host__") && !it.is(code, "constexpr")
    };
    let functions = Vec::from_iter(outline.functions().into_iter().filter(|it| is_devices(it.0)));
    // A body that is plain C++ stays if the host may ask for its type.
    let stays = |declaration: &Declaration, body: usize| {
        let is_cudas =
            |word: &str| word.starts_with("__") || word.starts_with("atomic") || word == "asm";
        let is_deduced =
            declaration.is(code, "auto") && !code.has(declaration.head.end..body, "->");
        let calls = |at: usize| {
            code.at(at + 1) == "("
                && crate::cpp::lex::is_word(code.at(at))
                && code.at(at) != "return"
        };
        is_deduced
            && !code
                .inside(body)
                .any(|at| is_cudas(code.at(at)) || calls(at) || code.at(at) == "::")
    };
    let mut has_statics = false;
    let mut is_hosts = Vec::from_iter((0..code.tokens.len()).map(|at| !edits.is_erased(at)));
    for &(declaration, function, _) in &functions {
        is_hosts[declaration.range.clone()].fill(false);
        has_statics |= function.body.into_iter().flat_map(|it| code.inside(it)).any(|at| {
            let is_harmless =
                |at: usize| matches!(code.at(at), "const" | "constexpr" | "__shared__");
            code.at(at) == "static" && !(at - 1..at + 3).any(is_harmless)
        });
    }
    let named: HashSet<_> =
        (0..is_hosts.len()).filter(|&at| is_hosts[at]).map(|at| code.at(at)).collect();
    for (declaration, function, outer) in functions {
        let Function { name, body, initialisers, .. } = *function;
        let (range, is_member) = (declaration.range.clone(), declaration.range != outer.range);
        let is_qualified = !Declaration::qualifiers(code, name).is_empty();
        let is_named = named.contains(code.at(name)) && code.at(name) != "operator";
        match body {
            _ if !is_member && (!is_named || is_qualified) => edits.erase(range),
            Some(body) if !stays(declaration, body) => {
                let is_bodiless = initialisers.is_some()
                    || declaration.is(code, "auto") && !code.has(name..body, "->");
                let is_constructor = is_member
                    && outer.with_members().iter().any(|it| {
                        it.function().is_none()
                            && it.names.first().is_some_and(|&at| code.at(at) == code.at(name))
                    });
                let text = if is_bodiless {
                    ";"
                } else if is_constructor {
                    "{}"
                } else {
                    "{ __builtin_trap(); }"
                };
                edits.replace(initialisers.unwrap_or(body)..range.end, text);
            }
            _ => {}
        }
        // A header may define it for several files.
        let mark = declaration
            .head
            .clone()
            .find(|&at| code.at(at) == "__device__" && code.before(at) != "*");
        if let Some(at) = mark
            .filter(|&at| !edits.is_erased(at) && body.is_some() && !declaration.is(code, "inline"))
        {
            edits.insert(at, "inline");
        }
    }
    has_statics
}

/// Tells the runtime of each variable of the device's, for which the host keeps one of the same type.
/// It tells whether there is one that can change, or that host code names.
fn register_variables(edits: &mut Edits<'_, '_>, outline: &Outline) -> bool {
    let (code, mut has_any) = (edits.code, false);
    let mut counts = BTreeMap::<_, usize>::new();
    for at in (0..code.tokens.len()).filter(|&at| !edits.is_erased(at)) {
        *counts.entry(code.at(at)).or_default() += 1;
    }
    for declaration in &outline.declarations {
        if declaration.function().is_none() && declaration.is(code, "__shared__") {
            edits.erase(declaration.range.clone());
        }
        if !declaration.is_device_variable(code) || declaration.is(code, "constexpr") {
            continue;
        }
        let is_fixed = declaration.is_constant(code) || declaration.is(code, "__constant__");
        has_any |= !is_fixed;
        for at in declaration.variables(code).filter(|_| !declaration.is(code, "__managed__")) {
            let (name, path) = (code.at(at), declaration.path(code, at, true));
            if !is_fixed || counts.get(name) > Some(&1) {
                has_any = true;
                let text = format!(
                    "static const bool polygpu_variable_{at} = ::polygpu_host::variable({name}, \"{path}\");"
                );
                edits.append(declaration.range.end - 1, &text);
            }
        }
    }
    has_any
}
