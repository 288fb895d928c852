//! The device half of a file.
//!
//! It starts from the kernels and the device's variables, and takes each declaration whose name one
//! that is taken mentions. So whatever only the host needs falls away, of whichever library it is.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::code::{Code, Edits, print, words_of};
use super::declarations::{Declaration, Kind, Outline, UNNAMED};
use super::{HostHalf, Sources, lambdas, launches, managed, vendors};
use crate::cpp::preprocess::Doubts;
use crate::includes::Includes;
use crate::job::{CompileJob, Compiled, Input};
use crate::survey::{SWITCHES, Survey};
use crate::{Backend, Error, ErrorKind, Result, include};

/// The name of the text that the compiler gets. Its lines are marked with their own files.
const NAME: &str = "<device half>";

/// The headers and the names in `std` that only a host has.
const HOST_HEADERS: &str = "iostream iomanip fstream sstream ostream istream string string_view vector list deque \
    queue stack map set unordered_map unordered_set memory chrono thread mutex atomic future random regex \
    stdexcept exception filesystem optional variant ctime time.h sys/time.h unistd.h";
const HOST_TYPES: &str = "cout cerr endl function shared_ptr unique_ptr mt19937 runtime_error ofstream ifstream \
    stringstream ostringstream";
/// Calls that only host code makes, besides those of the runtime.
const HOST_CALLS: &str = "main fprintf exit getenv atoi atof rand time";
/// What device code may call of the runtime.
const DEVICE_CALLS: &str = "cudaGridDependencySynchronize cudaTriggerProgrammaticLaunchCompletion";

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

/// A job for the kernels of a file that has host code.
pub(crate) struct DeviceHalf {
    pub job: CompileJob,
    backend: Backend,
    sources: Arc<Sources>,
    /// The instances as they were asked for, in the order of the job's.
    instances: Vec<String>,
    log: String,
}

impl DeviceHalf {
    /// `None` if the source has no host code.
    pub fn of(input: Input<'_>) -> Result<Option<Self>> {
        let Input { backend, job, includes } = input;
        let sources = match &job.embedded {
            Some(sources) => sources.clone(),
            None if has_host_code(input) => Arc::new(Sources::new(job, includes)),
            None => return Ok(None),
        };
        let macros = Sources::macros(&Survey::new(input).predefined);
        let preprocessed = sources.preprocess(&macros);
        vendors::refuse_pytorch(&preprocessed.libraries, &preprocessed.files)?;
        let files =
            Vec::from_iter(preprocessed.files.iter().map(|it| it.name.replace(['\\', '"'], "/")));
        let files = Vec::from_iter(files.iter().map(String::as_str));
        let code = lambdas::lift(Code::new(preprocessed.tokens));
        let split = Split::new(&code, job);
        vendors::refuse_calls(&code, &split.outline, &files)?;

        let (mut instances, mut log) = (job.instances.clone(), String::new());
        if job.embedded.is_none() && split.launches_templates() {
            match HostHalf::instances(&sources, &job.defines, includes) {
                Ok(found) => {
                    instances.extend(found.into_iter().filter(|it| !job.instances.contains(it)))
                }
                Err(error) if error.kind() == ErrorKind::Unavailable && !instances.is_empty() => {
                    log = format!(
                        "{}: warning: it has only the instances that were named: {}\n",
                        job.name,
                        error.summary()
                    );
                }
                Err(error) => return Err(error),
            }
        }
        let tokens = split.device_code(&instances).finish();
        let words: HashSet<_> = tokens.iter().map(|it| &*it.text).collect();
        let switches = preprocessed.macros.iter().filter(|name| {
            (*name == "NDEBUG" || SWITCHES.iter().any(|it| name.starts_with(it)))
                && !job.defines.iter().any(|it| it.0 == **name)
        });
        let mut defines = Vec::from_iter(switches.map(|name| (name.to_string(), "1".to_owned())));
        defines.sort();
        defines
            .extend(job.defines.iter().cloned().chain([("POLYGPU_WHOLE_FILE".into(), "1".into())]));

        let mut source = String::new();
        for (_, name) in preprocessed.libraries.iter().filter(|it| is_needed(&it.1, &words)) {
            let place = preprocessed.files.iter().zip(&files).find_map(|(file, shown)| {
                Some((
                    file.text.lines().position(|it| it.contains("include") && it.contains(name))?
                        + 1,
                    shown,
                ))
            });
            source.extend(place.map(|(line, file)| format!("#line {line} \"{file}\"\n")));
            source += &format!("#include <{name}>\n");
        }
        source +=
            if words.contains("std") { "#include <type_traits>\n#include <utility>\n" } else { "" };
        // Every function here says where it runs. Under that pragma, a kernel could not be declared twice.
        let pragma = |what| match backend {
            Backend::Rocm => format!("#pragma clang force_cuda_host_device {what}\n"),
            _ => String::new(),
        };
        source += &[pragma("end"), print(&tokens, &files, "#line"), pragma("begin")].concat();
        // hipRTC takes no cast for a name, so that goes into the source.
        let mut names = instances.clone();
        for (index, name) in
            names.iter_mut().enumerate().filter(|it| it.1.starts_with("static_cast"))
        {
            source += &format!("constexpr auto* polygpu_overload_{index} = {name};\n");
            *name = format!("*polygpu_overload_{index}");
        }
        let job = CompileJob {
            source,
            name: NAME.into(),
            defines,
            headers: Vec::new(),
            instances: names,
            embedded: None,
            ..job.clone()
        };
        Ok(Some(Self { job, backend, sources: sources.clone(), instances, log }))
    }

    /// The outcome of its job, in the terms of the user's files.
    pub fn finish(&self, outcome: Result<Compiled>) -> Result<Compiled> {
        let mut compiled = outcome.map_err(|error| self.explain(error))?;
        for (symbol, instance) in compiled.symbols.iter_mut().zip(&self.instances) {
            symbol.0 = instance.clone();
        }
        compiled.log = self.log.clone() + &self.with_places(&compiled.log);
        Ok(compiled)
    }

    fn explain(&self, error: Error) -> Error {
        let mut placed = Error::new(error.kind(), self.with_places(&error.summary()));
        placed = error.advice().into_iter().fold(placed, Error::with_advice);
        placed =
            error.log().map(|it| self.with_places(it)).into_iter().fold(placed, Error::with_log);
        let Sources { name, text, headers, .. } = &*self.sources;
        let job = CompileJob {
            name: name.clone(),
            source: text.clone(),
            headers: headers.clone().into_iter().collect(),
            ..self.job.clone()
        };
        Input { backend: self.backend, job: &job, includes: &Includes::default() }.explain(placed)
    }

    /// `message`, with the user's file and line for each line of the job's text that it names.
    fn with_places(&self, message: &str) -> String {
        let mut pieces = message.split(NAME);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece
                .strip_prefix(':')
                .unwrap_or(piece)
                .trim_start_matches(|it: char| it.is_ascii_digit());
            let line = piece[..piece.len() - rest.len()].trim_start_matches(':').parse().ok();
            text += &match line.and_then(|line| self.place_of(line)) {
                Some(place) => place + rest,
                None => self.sources.name.clone() + piece,
            };
        }
        text
    }

    fn place_of(&self, line: usize) -> Option<String> {
        let lines = self.job.source.lines().take(line.checked_sub(1)?).enumerate();
        let (index, marker) =
            lines.filter_map(|(index, it)| Some((index, it.strip_prefix("#line ")?))).last()?;
        let (first, file) = marker.split_once(' ')?;
        Some(format!(
            "{}:{}",
            file.trim_matches('"'),
            first.parse::<usize>().ok()? + line - index - 2
        ))
    }
}

/// Whether the compiler of device code would meet something that only a host has.
fn has_host_code(input: Input<'_>) -> bool {
    let is_runtimes = |word: &str| {
        word.strip_prefix("cuda").is_some_and(|it| it.starts_with(char::is_uppercase))
            && !is_in(DEVICE_CALLS, word)
    };
    let is_hosts = |name: &str| {
        is_in(HOST_HEADERS, name)
            || ["thrust/", "torch/", "ATen/", "c10/"].iter().any(|it| name.starts_with(it))
    };
    // Most sources have none of these, and are not read any further.
    let may_have = |text: &str| {
        let is_call = |word: &str| {
            memchr::memmem::find_iter(text.as_bytes(), word).any(|at| {
                let rest = text[at + word.len()..]
                    .trim_start_matches(|it: char| word == "cuda" && it.is_alphanumeric());
                rest.trim_start().starts_with('(')
                    && !text[..at].ends_with(|it: char| it.is_alphanumeric() || it == '_')
            })
        };
        text.contains("<<<")
            || text.contains("cub::Device")
            || text.contains("<< <")
            || ["cuda", "main", "fprintf", "exit"].into_iter().any(is_call)
    };
    if !input.texts().any(may_have) && !input.includes.names.iter().any(|it| is_hosts(it)) {
        return false;
    }
    let survey = Survey::new(input);
    let preprocessed = survey.code(Doubts::Guess);
    let code = Code::new(preprocessed.tokens);
    let outline = Outline::of(&code);
    let own: HashSet<_> =
        outline.declarations.iter().flat_map(|it| &it.names).map(|&at| code.at(at)).collect();
    let is_call = |at: usize| {
        let word = code.at(at);
        code.at(at + 1) == "("
            && (is_runtimes(word) || matches!(word, "fprintf" | "exit"))
            && !own.contains(word)
    };
    let mut functions = outline.functions().into_iter().filter(|it| it.0.is_host_function(&code));
    // On NVIDIA the toolkit's thrust also has what device code uses.
    preprocessed.libraries.iter().any(|it| {
        is_hosts(&it.1) && !(input.backend == Backend::Cuda && it.1.starts_with("thrust/"))
    }) || functions.any(|(declaration, function, _)| {
        let is_cubs = |at: usize| code.at(at) == "cub" && code.at(at + 2).starts_with("Device");
        code.at(function.name) == "main"
            || declaration.range.clone().any(is_cubs)
            || declaration.range.clone().any(|at| is_call(at) || launches::is_launch(&code, at))
    })
}

/// Whether device code with these `words` is to include a header that is not the user's.
fn is_needed(header: &str, words: &HashSet<&str>) -> bool {
    let starts = |start: &str| words.iter().any(|it| it.starts_with(start));
    match header.split(['/', '.']).next().unwrap_or_default() {
        "mma" => words.contains("nvcuda"),
        "cub" => words.contains("cub"),
        _ if include::public().any(|it| it.0 == header) => true,
        space @ ("thrust" | "cuda" | "cooperative_groups") => words.contains(space),
        "curand_kernel" => starts("curand"),
        _ => false,
    }
}

/// The choice of what the device gets.
struct Split<'c, 'a> {
    code: &'c Code<'a>,
    outline: Outline,
    job: &'c CompileJob,
    /// The names that host functions and variables mention.
    on_host: HashSet<&'c str>,
    /// The functions that only the host has.
    host_functions: HashSet<&'c str>,
    /// All that the file declares in its namespaces, but for what it takes from others.
    own: HashSet<&'c str>,
    /// It names things of `std` without that.
    uses_std: bool,
}

impl<'c, 'a> Split<'c, 'a> {
    fn new(code: &'c Code<'a>, job: &'c CompileJob) -> Self {
        let outline = Outline::of(code);
        let all = || outline.declarations.iter().flat_map(Declaration::with_members);
        let is_hosts = |it: &&Declaration| {
            it.is_host_function(code)
                || matches!(it.kind, Kind::Variable) && !it.is_device_variable(code)
        };
        let on_host = all().filter(is_hosts).flat_map(|it| code.words(it.range.clone())).collect();
        let names = |is_hosts: bool| -> HashSet<_> {
            let functions =
                outline.declarations.iter().filter(|it| it.is_host_function(code) == is_hosts);
            functions.flat_map(|it| &it.names).map(|&at| code.at(at)).collect()
        };
        let host_functions = &names(true) - &names(false);
        let (usings, others): (Vec<_>, Vec<_>) = outline
            .declarations
            .iter()
            .partition(|it| code.at(it.range.start) == "using" && !code.has(it.range.clone(), "="));
        let own = others.iter().flat_map(|it| &it.names).map(|&at| code.at(at)).collect();
        let uses_std = usings.iter().any(|it| code.has(it.range.clone(), "std"));
        Self { code, outline, job, on_host, host_functions, own, uses_std }
    }

    /// Whether only the C++ compiler can tell which kernels there are.
    fn launches_templates(&self) -> bool {
        let kernels = self
            .outline
            .declarations
            .iter()
            .filter(|it| it.is_kernel(self.code) && it.template.is_some());
        kernels.flat_map(|it| &it.names).any(|&at| self.on_host.contains(self.code.at(at)))
    }

    /// Whether a device could have it at all.
    fn is_possible(&self, declaration: &Declaration) -> bool {
        let code = self.code;
        let needs_host = |mut range: std::ops::Range<usize>| {
            range.any(|at| match (code.before(at), code.at(at), code.at(at + 1)) {
                (_, word, "(") if self.host_functions.contains(word) || is_in(HOST_CALLS, word) => {
                    true
                }
                (_, word, _) if !is_in(HOST_HEADERS, word) && !is_in(HOST_TYPES, word) => false,
                ("::", ..) => code.before(at - 1) == "std" && code.at(at.wrapping_sub(4)) != "cuda",
                // After a type, it is the name of something else.
                (before, word, _) => {
                    self.uses_std
                        && !self.own.contains(word)
                        && (matches!(before, "<" | "const" | "static" | "typedef" | "=")
                            || at == declaration.head.start)
                }
            })
        };
        let range = declaration.range.clone();
        match &declaration.kind {
            Kind::Function(_) => !declaration.is_host_function(code),
            Kind::Variable
                if declaration.is_device_variable(code) || declaration.is(code, "__shared__") =>
            {
                true
            }
            Kind::Variable => {
                (declaration.is_constant(code) || declaration.is_instantiation(code))
                    && !needs_host(range)
            }
            Kind::Class(_) => !needs_host(
                range.start
                    ..code
                        .outer(range.clone())
                        .find(|&at| code.at(at) == "{")
                        .unwrap_or(range.start),
            ),
            Kind::Name => !needs_host(range),
            Kind::UsingNamespace => code.words(range.start + 2..range.end).all(|word| {
                is_in("std nvcuda wmma cooperative_groups", word)
                    || self.outline.namespaces.iter().any(|it| it == word)
                    || self.is_alias(word)
            }),
            Kind::Other => false,
        }
    }

    fn is_alias(&self, word: &str) -> bool {
        let mut aliases = self
            .outline
            .declarations
            .iter()
            .filter(|it| self.code.at(it.range.start) == "namespace");
        aliases.any(|it| self.code.at(it.range.start + 1) == word && self.is_possible(it))
    }

    /// Whether it is taken although nothing names it.
    fn is_root(&self, declaration: &Declaration) -> bool {
        let code = self.code;
        match &declaration.kind {
            _ if declaration.is_kernel(code) => self.job.embedded.is_none(),
            Kind::Function(function) => {
                let is_free = self.owner(declaration).is_none();
                is_free
                    && (self.job.relocatable
                        || matches!(code.at(function.name), "operator" | "begin" | "end" | "get"))
            }
            Kind::UsingNamespace => true,
            _ => declaration.is_device_variable(code),
        }
    }

    /// The class of a member that is defined outside it.
    fn owner(&self, declaration: &Declaration) -> Option<&'c str> {
        let qualifiers = Declaration::qualifiers(self.code, *declaration.names.first()?);
        let words = self.code.outermost(qualifiers).map(|at| self.code.at(at));
        let is_namespace =
            |word: &str| self.outline.namespaces.iter().any(|it| it == word) || word == "std";
        words
            .filter(|it| crate::cpp::lex::is_word(it) && !is_namespace(it))
            .last()
            .filter(|_| !matches!(declaration.kind, Kind::Name))
    }

    /// The parts of a class that only the host has.
    fn host_members<'d>(&self, declaration: &'d Declaration) -> Vec<&'d Declaration> {
        let is_hosts = |it: &&Declaration| match it.kind {
            Kind::Variable => it.is(self.code, "static") && !self.is_possible(it),
            Kind::Class(_) => false,
            _ => !self.is_possible(it),
        };
        declaration.with_members().into_iter().skip(1).filter(is_hosts).collect()
    }

    fn device_code(&self, instances: &[String]) -> Edits<'c, 'a> {
        let (code, mut edits) = (self.code, Edits::new(self.code));
        let all = &self.outline.declarations;
        let (mut by_name, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (index, it) in all.iter().enumerate().filter(|it| self.is_possible(it.1)) {
            if it.is_instantiation(code) && (self.job.embedded.is_some() || !it.is_kernel(code)) {
                continue;
            }
            pending.extend(self.is_root(it).then_some(index));
            let names = self.owner(it).map_or_else(
                || it.names.iter().map(|&at| code.at(at)).collect(),
                |owner| vec![owner],
            );
            names.into_iter().for_each(|name| by_name.entry(name).or_default().push(index));
        }
        let named = instances.iter().flat_map(|it| words_of(it));
        pending.extend(named.filter_map(|word| by_name.remove(&*word)).flatten());
        let mut is_taken = vec![false; all.len()];
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut is_taken[index], true) {
                continue;
            }
            self.host_members(&all[index]).into_iter().for_each(|it| edits.erase(it.range.clone()));
            for at in all[index].range.clone().filter(|&at| !edits.is_erased(at)) {
                // A kernel's name in device code is that of a local or a member.
                if let Some(list) =
                    code.words(at..at + 1).next().and_then(|word| by_name.get_mut(word))
                {
                    pending.extend(list.extract_if(.., |it| !all[*it].is_kernel(code)));
                }
            }
        }
        for (declaration, is_taken) in all.iter().zip(is_taken) {
            match is_taken {
                true => self.adapt(&mut edits, declaration),
                false => edits.erase(declaration.range.clone()),
            }
        }
        if !self.job.relocatable {
            for &at in &self.outline.unnamed {
                edits.replace(
                    at - usize::from(code.before(at) == "inline")..at + 1,
                    &format!("inline namespace {UNNAMED}"),
                );
            }
        }
        if self.job.embedded.is_some() {
            managed::on_device(&mut edits, &self.outline);
        }
        edits
    }

    /// Makes a declaration fit for a compiler of device code, and for a driver that finds it by name.
    fn adapt(&self, edits: &mut Edits<'_, '_>, declaration: &Declaration) {
        let (code, head) = (self.code, declaration.head.clone());
        for it in declaration.with_members().into_iter().filter(|it| !it.is(code, "__device__")) {
            edits.erase_each(it.head.clone(), "__host__");
        }
        if let Some(at) = head.clone().find(|&at| code.at(at) == "__managed__") {
            edits.replace(
                at..at + 1,
                if declaration.is(code, "__device__") { "" } else { "__device__" },
            );
        }
        let is_variable = declaration.is_device_variable(code)
            && declaration.template.is_none()
            && !declaration.is(code, "constexpr");
        let is_named = declaration.names.iter().any(|&at| self.on_host.contains(code.at(at)));
        let is_constant = is_variable && declaration.is_constant(code);
        if self.job.relocatable
            || !(declaration.is_kernel(code) || is_variable && (is_named || !is_constant))
        {
            return;
        }
        edits.erase_each(head.clone(), "static");
        // Not every backend finds a constant. An array can do without, and a number may be a size.
        let last = head.clone().rfind(|&at| code.at(at) == "const").filter(|_| is_constant);
        match last {
            Some(at) if code.at(head.end + 1) == "[" => edits.erase(at..at + 1),
            Some(_) if !declaration.is(code, "extern") => edits.insert(head.start, "extern"),
            _ => {}
        }
    }
}
