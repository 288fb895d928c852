//! The device half of a file.

use std::collections::HashSet;
use std::sync::Arc;

use super::code::{Code, print};
use super::detect::has_host_code;
use super::sources::is_for_libraries;
use super::split::Split;
use super::{HostHalf, Sources, lambdas, spill, vendors};
use crate::includes::Includes;
use crate::job::{CompileJob, Compiled, Input};
use crate::survey::{SWITCHES, Survey};
use crate::{Backend, Error, ErrorKind, Result, include};

/// The name of the text that the compiler gets. Its lines are marked with their own files.
const NAME: &str = "<device half>";

/// A job for the kernels of a file that has host code.
pub(crate) struct DeviceHalf {
    pub job: CompileJob,
    backend: Backend,
    sources: Arc<Sources>,
    /// The instances as they were asked for, in the order of the job's.
    instances: Vec<String>,
    /// What only another file could define: each name, and the place of its declaration.
    undefined: Vec<(String, String)>,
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
        let mut tokens = split.device_code(&instances).finish();
        let mut names = instances.clone();
        if job.defines.iter().any(|it| it.0 == spill::MACRO) {
            tokens = spill::rewrite(tokens);
            names = names.iter().map(|it| spill::instance(it)).collect();
        }
        let words: HashSet<_> = tokens.iter().map(|it| &*it.text).collect();
        let switches = preprocessed.macros.iter().filter(|name| {
            (*name == "NDEBUG" || SWITCHES.iter().any(|it| name.starts_with(it)))
                && !job.defines.iter().any(|it| it.0 == **name)
        });
        let mut defines = Vec::from_iter(switches.map(|name| (name.to_string(), "1".to_owned())));
        defines.sort();
        // The source's own use of the macros is over, and only the libraries' headers still read some.
        let given = job.defines.iter().filter(|it| is_for_libraries(&it.0) || it.0 == spill::MACRO);
        defines.extend(given.cloned().chain([("POLYGPU_WHOLE_FILE".into(), "1".into())]));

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
        let placed = |at: usize| {
            let token = &code.tokens[at];
            (token.text.to_string(), format!("{}:{}", files[token.file as usize], token.line))
        };
        let undefined = split.undefined().into_iter().map(placed).collect();
        Ok(Some(Self { job, backend, sources: sources.clone(), instances, undefined, log }))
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
        if let Some((name, place)) = error.log().and_then(|log| self.unresolved_in(log)) {
            let message = format!(
                "{place}: `{name}` is not defined in this file, and device code cannot use another's (`-rdc`)"
            );
            return Error::new(ErrorKind::Compile, message)
                .with_advice("move the definition to a header, or include the file that has it");
        }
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

    /// One of `undefined` that `log` says is missing, by its plain or its mangled name.
    fn unresolved_in(&self, log: &str) -> Option<&(String, String)> {
        let is_about_a_missing_name = |line: &&str| {
            ["undefined", "undeclared", "not declared", "Unresolved extern"]
                .iter()
                .any(|it| line.contains(it))
        };
        let words = log
            .lines()
            .filter(is_about_a_missing_name)
            .flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_'));
        words.rev().find_map(|word| {
            let is_meant = |name: &str| {
                word == name
                    || word.starts_with("_Z") && word.contains(&format!("{}{name}", name.len()))
            };
            self.undefined.iter().find(|it| is_meant(&it.0))
        })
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

/// Whether device code with these `words` is to include a header that is not the user's.
fn is_needed(header: &str, words: &HashSet<&str>) -> bool {
    let starts = |start: &str| words.iter().any(|it| it.starts_with(start));
    match header.split(['/', '.']).next().unwrap_or_default() {
        "mma" => words.contains("nvcuda"),
        "cub" => words.contains("cub") && !header.starts_with("cub/device/"),
        _ if include::public().any(|it| it.0 == header) => true,
        space @ ("thrust" | "cuda" | "cooperative_groups") => words.contains(space),
        "curand_kernel" => starts("curand"),
        _ => false,
    }
}
