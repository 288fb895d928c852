//! Saying what a compiler's log does not: that a construct cannot be portable, or that nothing came
//! of the source.

use std::path::Path;

use super::log::{self, Diagnostic};
use crate::job::Input;
use crate::{Backend, Error, ErrorKind, ptx};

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
const TOOLKIT_HEADERS: &[&str] = &["cub/", "thrust/", "<cuda/", "curand", "cutlass/", "cute/"];

/// The first that fits a line counts.
const OBSTACLES: &[Obstacle] = &[
    Obstacle {
        code: &["cub::Device", "cub/device/", "thrust::", "thrust/"],
        messages: &[],
        on_nvidia: Some(false),
        problem: "device-wide CUB and thrust are NVIDIA's libraries, and run only on its cards",
        advice: "write a kernel with the block-wide primitives, or put this under `#if POLYGPU_CUDA`",
    },
    Obstacle {
        code: &["cub::", "cub/"],
        messages: &[],
        on_nvidia: Some(false),
        problem: "of CUB, only reductions, scans, loads and stores of a warp or a block are built in",
        advice: GUARD_IT,
    },
    Obstacle {
        code: &["cublas", "cudnn", "cufft", "cusparse", "cusolver", "curandCreate", "nccl"],
        messages: &[],
        on_nvidia: None,
        problem: "NVIDIA's libraries cannot be called from C++ here",
        advice: "call polygpu-blas or polygpu-collective from Rust, or write a kernel",
    },
    Obstacle {
        code: &["rocblas", "hipblas", "miopen", "rocfft", "hipfft", "rocsparse", "hipsparse"],
        messages: &[],
        on_nvidia: None,
        problem: "AMD's libraries cannot be called from C++ here",
        advice: "call polygpu-blas or polygpu-collective from Rust, or write a kernel",
    },
    Obstacle {
        code: &["__cluster_dims__", "cuda::ptx", "<cuda/ptx>", "cuTensorMap", "map_shared_rank"],
        messages: &[],
        on_nvidia: Some(false),
        problem: "clusters and tensor maps exist only on NVIDIA's Hopper and later cards",
        advice: GUARD_IT,
    },
    Obstacle {
        code: &["wmma::experimental", "experimental::precision", "bmma_sync"],
        messages: &[],
        on_nvidia: None,
        problem: "the built-in <mma.h> has no fragments of less than a byte",
        advice: "use `mma.sync` in inline PTX",
    },
    Obstacle {
        code: &["asm(", "asm (", "asm volatile", "__asm"],
        messages: &["inline assembly", "in asm", "invalid instruction"],
        on_nvidia: Some(false),
        problem: "this inline assembly is not translated, and is not this device's own",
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
            "cudaMalloc",
            "cudaMemcpy",
            "cudaLaunch",
            "cudaStreamCreate",
            "cudaDeviceSync",
        ],
        messages: &[],
        on_nvidia: None,
        problem: "device code cannot launch kernels or call the runtime",
        advice: "do that from host code",
    },
    Obstacle {
        code: &["hipMalloc", "hipMemcpy", "hipLaunch"],
        messages: &[],
        on_nvidia: None,
        problem: "host code can call CUDA's runtime, and not HIP's",
        advice: "use CUDA's names, or launch from Rust",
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

impl Input<'_> {
    /// `error`, with its cause and advice if they can be told.
    pub fn explain(&self, error: Error) -> Error {
        let Some(log) = error.log().filter(|_| error.kind() == ErrorKind::Compile) else {
            return error;
        };
        let [open, close] = ptx::REFUSAL;
        if let Some((problem, _)) = log.split_once(open).and_then(|it| it.1.split_once(close)) {
            let problem = problem.to_owned();
            return error.with_advice(GUARD_IT).context(problem);
        }
        let Some((obstacle, Diagnostic { file, line, .. })) = log::diagnostics(log)
            .find_map(|diagnostic| Some((self.obstacle_at(&diagnostic)?, diagnostic)))
        else {
            return error;
        };
        let problem = format!("{file}:{line}: {}", obstacle.problem);
        let advice = Vec::from_iter(error.advice().into_iter().chain([obstacle.advice])).join("; ");
        error.with_advice(advice).context(problem)
    }

    /// The warning for an image without a kernel.
    pub fn no_kernel(&self) -> String {
        format!(
            "{}: warning: the source yields no kernel: a kernel is a `__global__` function outside \
             any false `#if`, and a template has to be instantiated\n",
            self.job.name
        )
    }

    fn obstacle_at(&self, diagnostic: &Diagnostic<'_>) -> Option<&'static Obstacle> {
        let text = self.text_of(diagnostic.file)?;
        let code = text.lines().nth(diagnostic.line.checked_sub(1)?)?;
        let code = code.split("//").next().unwrap_or(code);
        OBSTACLES.iter().find(|obstacle| {
            obstacle.on_nvidia.is_none_or(|nvidia| nvidia == (self.backend == Backend::Cuda))
                && (obstacle.code.iter().any(|words| has_at_a_words_start(code, words))
                    || obstacle.messages.iter().any(|words| diagnostic.message.contains(words)))
        })
    }

    /// The user's file that a log calls `name`.
    fn text_of(&self, name: &str) -> Option<&str> {
        let path = Path::new(name);
        let in_memory = self.job.headers.iter().find(|(header, _)| path.ends_with(header));
        match in_memory {
            _ if name == self.job.name => Some(&self.job.source),
            Some((_, text)) => Some(text),
            None => self.includes.own_files().find(|(file, _)| *file == path).map(|(_, text)| text),
        }
    }
}

/// Whether `code` has `words`, other than as the tail of a longer name.
fn has_at_a_words_start(code: &str, words: &str) -> bool {
    let is_joined =
        |at| code[..at].ends_with(char::is_alphanumeric) && words.starts_with(char::is_alphabetic);
    code.match_indices(words).any(|(at, _)| !is_joined(at))
}
