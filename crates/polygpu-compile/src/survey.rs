//! A source as its compiler will see it, as far as that can be known beforehand.

use std::path::{Component, Path, PathBuf};

use crate::cpp::expression::Value;
use crate::cpp::lex::Token;
use crate::cpp::preprocess::{Doubts, Environment, File, Header, Preprocessed, preprocess};
use crate::job::Input;
use crate::{Backend, Dialect, include};

/// Whose headers an include folder has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    User,
    Nvidia,
    Amd,
}

impl Owner {
    pub fn of(folder: &Path) -> Self {
        let nvidias = ["driver_types.h", "cuda/std/version", "cub/version.cuh", "thrust/version.h"];
        if nvidias.iter().any(|file| folder.join(file).is_file()) {
            Self::Nvidia
        } else if folder.join("hip/hip_version.h").is_file() {
            Self::Amd
        } else {
            Self::User
        }
    }
}

/// The text that stands for the compiler's command line.
pub(crate) struct Survey<'a> {
    input: Input<'a>,
    /// The user's include folders.
    pub folders: Vec<(&'a Path, Owner)>,
    /// The macros that the compiler, the prelude and the options define.
    pub predefined: String,
    instances: String,
}

impl<'a> Survey<'a> {
    pub fn new(input: Input<'a>) -> Self {
        let folders = input.includes.folders.iter().map(|it| (it.as_path(), Owner::of(it)));
        let instances = input.job.instances.iter().map(|it| format!("sizeof({it});\n")).collect();
        Self { input, folders: folders.collect(), predefined: predefined(input), instances }
    }

    /// The source, and after it the templates to instantiate.
    pub fn code(&self, doubts: Doubts) -> Preprocessed<'_> {
        let job = self.input.job;
        let files = [("", &self.predefined), (&job.name, &job.source), ("", &self.instances)];
        preprocess(files.map(|(name, text)| File { name, text }), self, doubts)
    }

    /// Whether a macro that nothing here defines may be the compiler's or a library's.
    pub fn may_predefine(&self, name: &str) -> bool {
        let has_prefix = |list: &[&str]| list.iter().any(|prefix| name.starts_with(prefix));
        let Input { backend, job, .. } = self.input;
        if has_prefix(&SWITCHES) || has_prefix(&OF_OTHER_COMPILERS) {
            false
        } else if has_prefix(&OF_WINDOWS) {
            cfg!(windows)
        } else if has_prefix(&["__clang", "__GNU", "__SSE", "__AVX", "__ARM_NEON"]) {
            backend != Backend::Cuda
        } else if has_prefix(&["__HIP"]) {
            (backend, job.dialect) == (Backend::Rocm, Dialect::Portable)
        } else if has_prefix(&["__CUDA", "__NV", "CUDART_VERSION"]) {
            backend == Backend::Cuda
        } else if has_prefix(&["__AMD", "__gfx", "__GFX", "HIP_"]) {
            backend == Backend::Rocm
        } else {
            has_prefix(&["_", "CUB_", "CCCL_", "THRUST_", "POLYGPU_CHECKED"])
        }
    }

    fn on_disk(&self, path: &Path) -> Option<File<'a>> {
        let (path, text) = self.input.includes.files.get_key_value(path)?;
        Some(File { name: path.to_str()?, text })
    }

    fn in_memory(&self, path: &Path) -> Option<File<'a>> {
        let mut headers = self.input.job.headers.iter();
        headers.find(|(name, _)| Path::new(name) == path).map(|(name, text)| File { name, text })
    }
}

/// How the macros start by which a source switches a part of the vendors' headers off.
pub(crate) const SWITCHES: [&str; 4] = ["CUDA_NO_", "__CUDA_NO_", "HIP_NO_", "__HIP_NO_"];

/// How the macros start by which portable headers know other compilers and systems. Under them,
/// they often declare names such as `uint32_t` or `half`.
const OF_OTHER_COMPILERS: [&str; 18] = [
    "__ANDROID",
    "__APPLE",
    "__BORLAND",
    "__CYGWIN",
    "__EMSCRIPTEN",
    "__FreeBSD",
    "__INTEL",
    "__MACH__",
    "__METAL",
    "__MINGW",
    "__MUSA",
    "__NVCC__",
    "__NetBSD",
    "__OBJC",
    "__OPENCL_VERSION",
    "__OpenBSD",
    "__SYCL",
    "_OPENMP",
];
const OF_WINDOWS: [&str; 4] = ["_MSC_", "_MSVC_", "_WIN", "__WIN"];

impl<'a> Environment<'a> for Survey<'a> {
    fn find(&self, name: &str, is_quoted: bool, from: File<'a>) -> Header<'a> {
        let beside = Path::new(from.name).parent().filter(|_| is_quoted);
        let own = self.folders.iter().filter(|(_, owner)| *owner == Owner::User);
        let found = (self.in_memory(name.as_ref()))
            .or_else(|| self.in_memory(&without_dots(&beside?.join(name))))
            .or_else(|| self.on_disk(&beside?.canonicalize().ok()?.join(name)))
            .or_else(|| own.into_iter().find_map(|(folder, _)| self.on_disk(&folder.join(name))))
            .or_else(|| self.on_disk(name.as_ref()));
        found.map_or_else(
            || Header::Library(include::macros_in(&include::reached_from([name])).collect()),
            Header::Own,
        )
    }

    fn may_predefine(&self, name: &str) -> bool {
        self.may_predefine(name)
    }

    fn assume(&self, name: &str, operand: &[Token<'a>], from: File<'a>) -> Value {
        let spelt: String = operand.iter().map(|it| &*it.text).collect();
        let header = spelt.split(['"', '<', '>']).nth(1).filter(|_| name == "__has_include")?;
        let is_own = matches!(self.find(header, spelt.starts_with('"'), from), Header::Own(_));
        // Any other may be the system's or a vendor's.
        (is_own || include::public().any(|it| it.0 == header)).then_some(1)
    }

    fn definition_of(&self, name: &str) -> Option<&'static str> {
        (name == "CUDA_VERSION" && self.input.backend != Backend::Cuda).then_some("CUDART_VERSION")
    }

    fn identity(&self, file: File<'a>) -> String {
        let path = Some(Path::new(file.name)).filter(|it| it.is_absolute());
        let real = path.and_then(|it| it.canonicalize().ok());
        real.map_or_else(|| file.name.into(), |it| it.to_string_lossy().into())
    }
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain
}

fn predefined(Input { backend, job, .. }: Input<'_>) -> String {
    let number = job.architecture.trim_matches(|c: char| !c.is_ascii_digit());
    let particular = match (backend, job.dialect) {
        (Backend::Cuda, _) => format!("POLYGPU_CUDA=1 __CUDA_ARCH__={number}0"),
        (Backend::Rocm, Dialect::Portable) => format!("POLYGPU_ROCM=1 {OFF_NVIDIA} {HIP}"),
        (Backend::Rocm, _) => format!("POLYGPU_ROCM=1 {OFF_NVIDIA}"),
        _ => format!("POLYGPU_HOST=1 {OFF_NVIDIA}"),
    };
    let (warp, wave) = (job.lanes(), job.wave_size);
    let mask = if warp == 64 { "~0ull" } else { "~0u" };
    let sizes =
        format!("POLYGPU_WARP_SIZE={warp} POLYGPU_WAVE_SIZE={wave} POLYGPU_FULL_MASK={mask}");
    let settings = [EVERYWHERE, &particular, &sizes].into_iter().flat_map(str::split_whitespace);
    let flags = job
        .flags
        .iter()
        .filter_map(|it| it.strip_prefix("-D").or(it.strip_prefix("--define-macro=")));
    let pairs = settings.chain(flags).map(|it| it.split_once('=').unwrap_or((it, "1")));
    let given = job.defines.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    pairs.chain(given).map(|(name, value)| format!("#define {name} {value}\n\n")).collect()
}

const EVERYWHERE: &str =
    "__cplusplus=201703 __CUDACC__ __CUDACC_RTC__ assert=assert __has_include=__has_include";
const OFF_NVIDIA: &str = "__CUDA_ARCH__=900 CUDART_VERSION=12080 __CUDACC_VER_MAJOR__=12 \
                          __CUDACC_VER_MINOR__=8 __CUDACC_VER_BUILD__=0";
const HIP: &str = "__HIP__ __HIPCC__ __HIPCC_RTC__ __HIP_DEVICE_COMPILE__ __HIP_PLATFORM_AMD__";
