//! The libraries of NVIDIA and PyTorch. A file may include their headers, but host code cannot call them.

use std::collections::{BTreeSet, HashSet};

use super::code::Code;
use super::declarations::Outline;
use crate::cpp::preprocess::File;
use crate::{Error, ErrorKind, Result};

/// How each library's functions and types start, and its name.
const LIBRARIES: [(&str, &str); 9] = [
    ("cublas", "cuBLAS"),
    ("cudnn", "cuDNN"),
    ("cusparse", "cuSPARSE"),
    ("cusolver", "cuSOLVER"),
    ("cufft", "cuFFT"),
    ("curand", "cuRAND"),
    ("nccl", "NCCL"),
    ("nvrtc", "NVRTC"),
    ("nvml", "NVML"),
];
/// How the functions of the driver's API start.
const DRIVER: &str =
    "cuInit cuCtx cuDevice cuMem cuModule cuLaunch cuStream cuEvent cuFunc cuGet cuTensorMap";
/// How the runtime's names for textures, surfaces and their arrays start.
const TEXTURES: &str = "cudaCreateTexture cudaCreateSurface cudaBindTexture cudaMallocArray cudaMalloc3DArray \
                        cudaCreateChannelDesc cudaTextureObject_t cudaSurfaceObject_t cudaResourceDesc";
/// How the runtime's functions start that build or change a graph node by node, and those for IPC.
const GRAPH_NODES: &str = "cudaGraphCreate cudaGraphAdd cudaGraphExecUpdate cudaGraphExecKernelNode cudaGraphKernelNode cudaGraphClone";
const IPC: &str = "cudaIpc";
/// What `include/scans.h` has of thrust.
const SCANS: [&str; 7] = [
    "inclusive_scan",
    "exclusive_scan",
    "device_ptr",
    "device_pointer_cast",
    "raw_pointer_cast",
    "device",
    "cuda",
];
const PYTORCH: [&str; 4] = ["torch/", "ATen/", "c10/", "THC/"];

fn starts_with_any(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|start| word.starts_with(start))
}

/// The library that has a function or type of this name.
fn library_of(word: &str) -> Option<&'static str> {
    let has =
        |start: &str| word.strip_prefix(start).is_some_and(|it| it.starts_with(char::is_uppercase));
    let library = LIBRARIES.iter().find(|it| has(it.0)).map(|it| it.1);
    library.or_else(|| {
        (word.starts_with("cu") && starts_with_any(word, DRIVER)).then_some("the CUDA driver's API")
    })
}

/// Whether `name` is a header of NVIDIA's.
pub(super) fn is_nvidias_header(name: &str) -> bool {
    LIBRARIES.iter().any(|it| name.starts_with(it.0))
        || starts_with_any(
            name,
            "cub/ thrust/ cuda/ cuda_ cooperative_groups/ nvtx3/ nvToolsExt crt/ sm_",
        )
}

fn not_portable(file: &str, line: usize, problem: &str, advice: &str) -> Error {
    Error::new(ErrorKind::Compile, format!("{file}:{line}: {problem}")).with_advice(advice)
}

/// Fails if one of the `libraries` that `files` include is PyTorch's.
pub(super) fn refuse_pytorch(libraries: &[(usize, String)], files: &[File<'_>]) -> Result<()> {
    let Some((_, name)) =
        libraries.iter().find(|it| PYTORCH.iter().any(|start| it.1.starts_with(start)))
    else {
        return Ok(());
    };
    let place = files.iter().find_map(|file| {
        Some((file.name, file.text.lines().position(|it| it.contains(name))? + 1))
    });
    let (file, line) = place.unwrap_or_default();
    let problem = format!("<{name}> is one of PyTorch's headers, which are not portable");
    Err(not_portable(
        file,
        line,
        &problem,
        "move the bindings to another file, and give the launchers plain pointers",
    ))
}

/// Fails if host code that is sure to be compiled uses what is not portable.
pub(super) fn refuse_calls(code: &Code<'_>, outline: &Outline, files: &[&str]) -> Result<()> {
    let own = own_names(code, outline);
    for (declaration, _, outer) in
        outline.functions().into_iter().filter(|it| it.0.is_host_function(code))
    {
        // The C++ compiler knows whether these are used, and reports a call of a library then.
        let may_be_unused = declaration.range != outer.range
            || declaration.template.is_some()
            || ["static", "inline", "__forceinline__"].iter().any(|it| declaration.is(code, it));
        for at in declaration.range.clone().filter(|&at| !own.contains(code.at(at))) {
            let (word, next) = (code.at(at), code.at(at + 1));
            let (problem, advice) = match library_of(word) {
                Some(library)
                    if next == "(" && !may_be_unused || word.starts_with("curandState") =>
                {
                    (
                        problem_with(word, library),
                        "call polygpu-blas or polygpu-collective from Rust, or write a kernel",
                    )
                }
                _ if word == "thrust" && next == "::" && !SCANS.contains(&code.at(at + 2)) => (
                    format!(
                        "thrust::{} is not portable, like all of thrust but its prefix sums",
                        code.at(at + 2)
                    ),
                    "use the runtime's memory and a kernel",
                ),
                _ if word == "cub" && code.at(at + 2).starts_with("Device") => (
                    format!(
                        "cub::{} is not portable, like all of device-wide CUB",
                        code.at(at + 2)
                    ),
                    "write a kernel",
                ),
                _ if word.starts_with("cuda") && starts_with_any(word, TEXTURES) => (
                    "textures and surfaces are not portable".into(),
                    "read the data through a pointer",
                ),
                _ if word.starts_with("cuda") && starts_with_any(word, GRAPH_NODES) => (
                    format!(
                        "`{word}` is not supported, since a graph's nodes have no handles here"
                    ),
                    "capture a stream's work with `cudaStreamBeginCapture`",
                ),
                _ if word.starts_with(IPC) => (
                    format!("`{word}` is not supported, like all of the runtime's IPC"),
                    "share the memory from Rust",
                ),
                _ => continue,
            };
            let token = &code.tokens[at];
            return Err(not_portable(
                files[token.file as usize],
                token.line as usize,
                &problem,
                advice,
            ));
        }
    }
    Ok(())
}

fn problem_with(word: &str, library: &str) -> String {
    format!("`{word}` belongs to {library}, which is not portable when it is called from C++")
}

fn own_names<'c>(code: &'c Code<'_>, outline: &Outline) -> HashSet<&'c str> {
    let all = outline.declarations.iter().flat_map(|it| it.with_members());
    all.flat_map(|it| &it.names).map(|&at| code.at(at)).collect()
}

/// Declarations of the libraries' names that `code` mentions. With them, helpers that nothing calls
/// compile, such as a check of a `cublasStatus_t`. A call that is compiled is an error at its line.
pub(super) fn declarations(code: &Code<'_>, outline: &Outline) -> String {
    let (own, mut lines, mut constants) =
        (own_names(code, outline), BTreeSet::new(), BTreeSet::new());
    for at in (0..code.tokens.len()).filter(|&at| !own.contains(code.at(at))) {
        let word = code.at(at);
        let is_constant = LIBRARIES.iter().any(|(start, _)| {
            word.split_once('_').is_some_and(|it| it.0 != "NCCL" && it.0 == start.to_uppercase())
        });
        match library_of(word) {
            Some(library) if code.at(at + 1) == "(" && !word.ends_with("_t") => {
                let problem = problem_with(word, library);
                lines.insert(format!(
                    "__attribute__((error(\"{problem}\"))) polygpu_anything {word}(...);\n"
                ));
            }
            Some(_)
                if word.ends_with("_t")
                    || matches!(word, "cufftHandle" | "cufftResult" | "nvrtcResult") =>
            {
                lines.insert(format!("typedef long {word};\n"));
            }
            _ if is_constant || word == "ncclSuccess" => {
                constants.insert((!word.to_lowercase().ends_with("success"), word));
            }
            _ => {}
        }
    }
    let constants = constants
        .iter()
        .enumerate()
        .map(|(value, (_, name))| format!("constexpr long {name} = {value};\n"));
    let anything = "struct polygpu_anything { template <class T> operator T() const; operator long() const; };\n";
    [anything.into()].into_iter().chain(lines).chain(constants).collect()
}
