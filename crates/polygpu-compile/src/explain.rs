//! Saying what a compiler's log does not: that a construct cannot be portable, that the source is
//! for the other dialect, or that nothing came of it.

use std::borrow::Cow;
use std::path::Path;

use super::includes::Includes;
use super::log::{self, Place};
use crate::job::{CompileJob, Dialect};
use crate::{Backend, Error, ErrorKind};

/// Something that source for nvcc may hold, and that does not compile everywhere.
struct Obstacle {
    /// The line of source has one of these, or the compiler's message one of `messages`.
    code: &'static [&'static str],
    messages: &'static [&'static str],
    /// Whether it stands in the way on NVIDIA's cards, or on the other devices.
    on_nvidia: Option<bool>,
    problem: &'static str,
    advice: &'static str,
}

const GUARD_IT: &str = "put it under `#if POLYGPU_CUDA`, with portable code after `#else`";
const TOOLKIT_HEADERS: &[&str] = &["mma.h", "cub/", "thrust/", "<cuda/", "cuda_pipeline", "curand"];

/// The first that fits a line counts.
const OBSTACLES: &[Obstacle] = &[
    Obstacle {
        code: &["mma.h", "wmma", "nvcuda", "mma.sync", "wgmma", "ldmatrix", "stmatrix"],
        messages: &[],
        on_nvidia: Some(false),
        problem: "matrix instructions exist only on NVIDIA's cards",
        advice: GUARD_IT,
    },
    Obstacle {
        code: &["asm(", "asm (", "asm volatile", "__asm"],
        messages: &["inline assembly", "in asm", "invalid instruction"],
        on_nvidia: Some(false),
        problem: "inline PTX runs only on NVIDIA's cards",
        advice: GUARD_IT,
    },
    Obstacle {
        code: &[
            "cudaTexture",
            "cudaSurface",
            "texture<",
            "tex1D",
            "tex2D",
            "tex3D",
            "texCubemap",
            "surf1D",
            "surf2D",
            "surf3D",
        ],
        messages: &[],
        on_nvidia: Some(false),
        problem: "CUDA's textures and surfaces exist only on NVIDIA's cards",
        advice: "read the data through a pointer, or put this under `#if POLYGPU_CUDA`",
    },
    Obstacle {
        code: &[
            "<<<",
            " main(",
            "cudaMalloc",
            "cudaFree",
            "cudaMemcpy",
            "cudaMemset",
            "cudaLaunch",
            "cudaGet",
            "cudaFuncSet",
            "cudaStream",
            "cudaEvent",
            "cudaDevice",
            "hipMalloc",
            "hipMemcpy",
            "hipLaunch",
            "<iostream>",
            "<vector>",
            "<string>",
            "<stdexcept>",
            "<memory>",
            "<chrono>",
            "torch/",
            "ATen/",
        ],
        messages: &["host function", "__host__ function"],
        on_nvidia: None,
        problem: "this is host code, and only device code is compiled",
        advice: "launch from Rust, and remove the host code or put it under `#if 0`",
    },
    Obstacle {
        code: TOOLKIT_HEADERS,
        messages: &[],
        on_nvidia: Some(true),
        problem: "this header is the CUDA toolkit's, and is not built in",
        advice: "add the toolkit's `include` to the include folders, and from CUDA 13 on also its \
                 `include/cccl`",
    },
    Obstacle {
        code: TOOLKIT_HEADERS,
        messages: &[],
        on_nvidia: Some(false),
        problem: "this library of NVIDIA's compiles only for its cards",
        advice: GUARD_IT,
    },
];

const OTHER_DIALECT: &str = "if the source was written for CUDA alone, compile it in \
                             `Dialect::Cuda` (`polygpu compile --dialect cuda`)";

/// One compilation's input.
pub(super) struct Input<'a> {
    pub backend: Backend,
    pub job: &'a CompileJob,
    pub includes: &'a Includes,
}

impl Input<'_> {
    /// `error`, with its cause and advice if they can be told.
    pub fn explain(&self, error: Error) -> Error {
        let Some(log) = error.log().filter(|_| error.kind() == ErrorKind::Compile) else {
            return error;
        };
        let found = log::places(log).find_map(|place| {
            let obstacle = self.obstacle_at(&place)?;
            Some((format!("{}:{}: {}", place.file, place.line, obstacle.problem), obstacle.advice))
        });
        let advice = [
            error.advice(),
            found.as_ref().map(|(_, advice)| *advice),
            self.suggests_cuda(log).then_some(OTHER_DIALECT),
        ];
        let advice = advice.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let error = if advice.is_empty() { error } else { error.with_advice(advice) };
        match found {
            Some((problem, _)) => error.context(problem),
            None => error,
        }
    }

    /// The warning for an image without a kernel.
    pub fn no_kernel(&self) -> String {
        let cause = if self.lacks_cuda_arch() {
            format!("it tests `__CUDA_ARCH__`, which is undefined here; {OTHER_DIALECT}")
        } else {
            "a kernel is a `__global__` function outside any false `#if`, and a template has to be \
             instantiated"
                .into()
        };
        format!("{}: warning: the source yields no kernel: {cause}\n", self.job.name)
    }

    fn obstacle_at(&self, place: &Place<'_>) -> Option<&'static Obstacle> {
        let text = self.text_of(place.file)?;
        let code = text.lines().nth(place.line.checked_sub(1)?)?;
        let code = code.split("//").next().unwrap_or(code);
        OBSTACLES.iter().find(|obstacle| {
            obstacle.on_nvidia.is_none_or(|nvidia| nvidia == (self.backend == Backend::Cuda))
                && (obstacle.code.iter().any(|words| has_at_a_words_start(code, words))
                    || obstacle.messages.iter().any(|words| place.message.contains(words)))
        })
    }

    /// The user's file that a log calls `name`.
    fn text_of(&self, name: &str) -> Option<Cow<'_, str>> {
        let path = Path::new(name);
        let in_memory = self.job.headers.iter().find(|(header, _)| path.ends_with(header));
        match in_memory {
            _ if name == self.job.name => Some(self.job.source.as_str().into()),
            Some((_, text)) => Some(text.into()),
            None => self.includes.own_files().find(|(file, _)| *file == path).map(|(_, text)| text),
        }
    }

    /// Whether the source tests a macro that only the other dialect has on this backend.
    fn lacks_cuda_arch(&self) -> bool {
        let in_memory = self.job.headers.iter().map(|(_, text)| text).chain([&self.job.source]);
        let mut texts =
            in_memory.map(Cow::from).chain(self.includes.own_files().map(|(_, text)| text));
        self.job.dialect == Dialect::Portable
            && self.backend != Backend::Cuda
            && texts.any(|text| text.contains("__CUDA_ARCH__") || text.contains("__CUDACC__"))
    }

    /// Whether the errors look like those of CUDA source in the portable dialect.
    fn suggests_cuda(&self, log: &str) -> bool {
        let has_any = |words: &[&str]| words.iter().any(|word| log.contains(word));
        let clashes = has_any(&["redefinition", "redeclar", "conflicting", "already", "ambig"])
            && has_any(&["<polygpu>/", "hiprtc_runtime.h"]);
        self.lacks_cuda_arch()
            || self.job.dialect == Dialect::Portable
                && (clashes || has_any(&["64 lanes", "-default-device", "warpSize"]))
    }
}

/// Whether `code` has `words`, other than as the tail of a longer name.
fn has_at_a_words_start(code: &str, words: &str) -> bool {
    let is_joined =
        |at| code[..at].ends_with(char::is_alphanumeric) && words.starts_with(char::is_alphabetic);
    code.match_indices(words).any(|(at, _)| !is_joined(at))
}
