//! A file with its headers, in memory, and preprocessing it for a device.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::code::token_like;
use crate::compiler::Identity;
use crate::cpp::expression::Value;
use crate::cpp::lex::{Token, parenthesized, text_at};
use crate::cpp::preprocess::{
    DIRECTIVE, Doubts, Environment, File, Header, Preprocessed, preprocess,
};
use crate::include;
use crate::includes::Includes;
use crate::job::CompileJob;
use crate::survey::{Owner, without_dots};
use crate::{CompileOptions, Result};

/// The release of nvcc and of the runtime that a whole file is told it has.
pub(super) const TOOLKIT: [(&str, &str); 5] = [
    ("__NVCC__", "1"),
    ("__CUDACC_VER_MAJOR__", "12"),
    ("__CUDACC_VER_MINOR__", "8"),
    ("CUDART_VERSION", "12080"),
    ("CUDA_VERSION", "12080"),
];

/// What nvcc's pass for the device has from the system and from its own keywords.
const AS_NVCC: &str = "__linux__=1 __unix__=1 __GNUC__=12 __LP64__=1 __CUDACC_EXTENDED_LAMBDA__=1 \
    __CUDACC_RELAXED_CONSTEXPR__=1 __host__ __device__ __global__ __shared__ __constant__ __managed__ \
    __forceinline__ __align__ __launch_bounds__ __has_include POLYGPU_FULL_MASK";

/// Whether a macro of this name may be meant for the toolkit's or the system's headers.
pub(super) fn is_for_libraries(name: &str) -> bool {
    ["_", "CUDA_", "CUB_", "CCCL_", "HIP_", "NDEBUG"].iter().any(|start| name.starts_with(start))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sources {
    /// The file's name in messages.
    pub name: String,
    pub text: String,
    /// Each header that it may include, by its real path, or by its name if it never was a file.
    pub headers: BTreeMap<String, String>,
    /// The real path for each by which a header is reached, which may lead through links.
    pub paths: BTreeMap<String, String>,
    /// The include folders, but for the vendors'.
    pub folders: Vec<String>,
}

impl Sources {
    /// Reads the headers of `text`, for a program to carry. It also gives the options that are left for
    /// where that runs, and a job of which only what all targets have in common is of use.
    pub fn gather(
        text: &str,
        mut options: CompileOptions,
    ) -> Result<(CompileOptions, CompileJob, Includes, Self)> {
        let job = options.job(text, &"sm_90".parse()?)?;
        let includes = Includes::of(
            &job,
            &Identity { settings: vec![], prelude: vec![], include_dirs: vec![] },
        );
        let sources = Self::new(&job, &includes);
        options.include_dirs.retain(|folder| Owner::of(folder) != Owner::User);
        Ok((options, job, includes, sources))
    }

    pub fn new(job: &CompileJob, includes: &Includes) -> Self {
        let (own, vendors): (Vec<_>, Vec<_>) =
            includes.folders.iter().partition(|it| Owner::of(it) == Owner::User);
        // The innermost folder that has a file tells whose it is.
        let is_own = |path: &Path| {
            let depth = |folders: &[&PathBuf]| {
                folders
                    .iter()
                    .filter(|it| path.starts_with(it))
                    .map(|it| it.components().count())
                    .max()
            };
            let is_system =
                path.starts_with("/usr/include") || path.starts_with("/usr/local/include");
            depth(&own)
                .map_or(!is_system && depth(&vendors).is_none(), |own| Some(own) > depth(&vendors))
        };
        let plain = |path: &Path| without_dots(path).to_string_lossy().into_owned();
        let (mut headers, mut paths) = (BTreeMap::from_iter(job.headers.clone()), BTreeMap::new());
        for (path, text) in includes.files.iter().filter(|it| is_own(it.0)) {
            let folder = path.parent().and_then(|it| it.canonicalize().ok());
            let real = plain(
                &folder
                    .zip(path.file_name())
                    .map_or(path.clone(), |(folder, name)| folder.join(name)),
            );
            headers.insert(real.clone(), text.clone());
            paths.insert(plain(path), real);
        }
        let folders = own.iter().map(|it| plain(it)).collect();
        Self { name: job.name.clone(), text: job.source.clone(), headers, paths, folders }
    }

    /// The macros that its pass for a device has, besides `predefined`.
    pub fn macros(predefined: &str) -> String {
        let named = AS_NVCC.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, it)));
        let lines = named
            .chain(TOOLKIT)
            .map(|(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n"));
        let machine = format!("#define __{}__ 1\n", std::env::consts::ARCH);
        format!(
            "{predefined}#undef __CUDACC_RTC__\n#undef POLYGPU_FULL_MASK\n{machine}{}",
            String::from_iter(lines)
        )
    }

    /// The code, with each `#pragma` and `#error` as one token.
    pub(super) fn preprocess<'a>(&'a self, macros: &'a str) -> Preprocessed<'a> {
        let files =
            [File { name: "<defines>", text: macros }, File { name: &self.name, text: &self.text }];
        let mut code = preprocess(files, &self, Doubts::Guess);
        let (all, mut at) = (std::mem::take(&mut code.tokens), 0);
        while let Some(token) = all.get(at) {
            let is_directive =
                matches!(&*token.text, DIRECTIVE | "_Pragma") && text_at(&all, at + 1) == "(";
            let words = if is_directive { parenthesized(&all[at + 1..]) } else { &[] };
            let text = || Vec::from_iter(words.iter().map(|it| &*it.text)).join(" ");
            code.tokens.push(match &*token.text {
                _ if !is_directive => token.clone(),
                DIRECTIVE => token_like(token, format!("#{}", text())),
                _ => token_like(
                    token,
                    format!("#pragma {}", text().trim_matches('"').replace("\\\"", "\"")),
                ),
            });
            at += if is_directive { words.len() + 3 } else { 1 };
        }
        code
    }

    fn header(&self, name: &str, is_quoted: bool, from: File<'_>) -> Option<File<'_>> {
        let get = |path: &Path| {
            let path = without_dots(path).to_string_lossy().into_owned();
            self.headers.get_key_value(self.paths.get(&path).unwrap_or(&path))
        };
        let beside = Path::new(from.name).parent().filter(|_| is_quoted);
        let found = (get(name.as_ref()))
            .or_else(|| get(&beside?.join(name)))
            .or_else(|| self.folders.iter().find_map(|folder| get(&Path::new(folder).join(name))));
        found.map(|(name, text)| File { name, text })
    }
}

/// The compiler never sees these conditions, so each is decided here.
impl<'a> Environment<'a> for &'a Sources {
    fn find(&self, name: &str, is_quoted: bool, from: File<'a>) -> Header<'a> {
        let library =
            || Header::Library(include::macros_in(&include::reached_from([name])).collect());
        self.header(name, is_quoted, from).map_or_else(library, Header::Own)
    }

    fn may_predefine(&self, _: &str) -> bool {
        false
    }

    fn assume(&self, name: &str, operand: &[Token<'a>], from: File<'a>) -> Value {
        let spelt: String = operand.iter().map(|it| &*it.text).collect();
        let header = spelt.trim_matches(['"', '<', '>']);
        Some(match name {
            "__has_include" => {
                let is_built_in = include::public().any(|it| it.0 == header);
                (is_built_in || self.header(header, spelt.starts_with('"'), from).is_some()).into()
            }
            "CHAR_BIT" => 8,
            "INT_MAX" | "INT32_MAX" => i32::MAX.into(),
            "UINT_MAX" | "UINT32_MAX" => u32::MAX.into(),
            "LONG_MAX" | "LLONG_MAX" | "INT64_MAX" | "INTPTR_MAX" => i64::MAX.into(),
            "ULONG_MAX" | "ULLONG_MAX" | "UINT64_MAX" | "UINTPTR_MAX" | "SIZE_MAX" => {
                u64::MAX.into()
            }
            _ => 0,
        })
    }

    fn keeps_directives(&self) -> bool {
        true
    }
}
