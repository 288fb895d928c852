//! Telling whether a source has host code. One that has none goes to its compiler as it is.

use std::collections::HashSet;

use super::code::Code;
use super::declarations::Outline;
use super::launches;
use crate::Backend;
use crate::cpp::preprocess::Doubts;
use crate::job::Input;
use crate::survey::Survey;

/// The headers and the names in `std` that only a host has.
pub(super) const HOST_HEADERS: &str = "iostream iomanip fstream sstream ostream istream string string_view vector list deque \
    queue stack map set unordered_map unordered_set memory chrono thread mutex atomic future random regex \
    stdexcept exception filesystem optional variant ctime time.h sys/time.h unistd.h";
pub(super) const HOST_TYPES: &str = "cout cerr endl function shared_ptr unique_ptr mt19937 runtime_error ofstream ifstream \
    stringstream ostringstream";
/// Calls that only host code makes, besides those of the runtime.
pub(super) const HOST_CALLS: &str = "main fprintf exit getenv atoi atof rand time";
/// What device code may call of the runtime.
const DEVICE_CALLS: &str = "cudaGridDependencySynchronize cudaTriggerProgrammaticLaunchCompletion";

pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

/// Whether the compiler of device code would meet something that only a host has.
pub(super) fn has_host_code(input: Input<'_>) -> bool {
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
