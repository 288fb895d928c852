//! nvcc's command line.

use crate::options::absolute;
use crate::whole::Language;
use crate::{Backend, CompileOptions, Error, Result};

/// What each flag with a value means here, and its spellings.
const WITH_VALUE: &[(&str, &str)] = &[
    ("define", "-D --define-macro"),
    ("undefine", "-U --undefine-macro"),
    ("folder", "-I --include-path -isystem --system-include"),
    ("include", "-include --pre-include"),
    ("library", "-l --library"),
    ("libraries", "-L --library-path"),
    ("optimise", "-O --optimize"),
    ("standard", "-std --std"),
    ("language", "-x --x"),
    ("host", "-Xcompiler --compiler-options"),
    ("linker", "-Xlinker --linker-options"),
    ("fuse", "-fmad --fmad"),
    ("stream", "-default-stream --default-stream"),
    ("--ftz", "-ftz --ftz"),
    ("--prec-div", "-prec-div --prec-div"),
    ("--prec-sqrt", "-prec-sqrt --prec-sqrt"),
    ("--maxrregcount", "-maxrregcount --maxrregcount"),
    ("--ptxas-options", "-Xptxas --ptxas-options"),
    // Kernels are compiled for the device that is there, and the rest only steers nvcc itself.
    (
        "",
        "-arch --gpu-architecture -code --gpu-code -gencode --generate-code -ccbin --compiler-bindir -t \
         --threads -split-compile --split-compile -cudart --cudart -rdc --relocatable-device-code \
         -Xcudafe -Xfatbin -Xnvlink -Werror --Werror -diag-suppress --diag-suppress -compress-mode \
         --compress-mode -m --machine -dopt --dopt -static-global-template-stub --static-global-template-stub",
    ),
];

const WITHOUT_EFFECT: &str = "-expt-relaxed-constexpr -expt-extended-lambda -extended-lambda -v -verbose -c \
    -compile -dc -device-c -lib -m64 -res-usage -resource-usage -allow-unsupported-compiler -restrict \
    -forward-unknown-to-host-compiler -Wno-deprecated-gpu-targets -Wno-deprecated-declarations -keep \
    -extra-device-vectorization -src-in-ptx -source-in-ptx -Wreorder -display-error-number";

/// The libraries that come with the toolkit. The runtime is polygpu's, and a call of another is reported
/// where it is compiled.
const TOOLKIT_LIBRARIES: [&str; 3] = ["cu", "nv", "nccl"];

/// nvcc's flags, by whom they concern.
#[derive(Clone, Debug, Default)]
pub(crate) struct NvccFlags {
    pub options: CompileOptions,
    /// For the C++ compiler.
    pub host: Vec<String>,
    pub linker: Vec<String>,
    /// The headers that go ahead of each source.
    pub includes: Vec<String>,
    /// That of all files, whatever their names.
    pub language: Option<Language>,
}

impl CompileOptions {
    /// Adds what nvcc's `flags` say of device code, such as `-DTILE=64`, `-I`, `dir` or `--use_fast_math`.
    ///
    /// Those that choose an architecture or concern only host code are passed over. One that is not known
    /// is an error.
    pub fn nvcc_flags(self, flags: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let parsed = NvccFlags::parse(self, flags)?;
        match parsed.includes.first() {
            None => Ok(parsed.options),
            Some(name) => Err(Error::unsupported("only a `build::Library` takes `-include`")
                .with_advice(format!("start the source with `#include \"{name}\"`"))),
        }
    }
}

impl NvccFlags {
    pub fn parse(
        options: CompileOptions,
        flags: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let (mut parsed, mut flags) = (Self { options, ..Self::default() }, flags.into_iter());
        while let Some(flag) = flags.next() {
            let flag = flag.as_ref().trim();
            if parsed
                .switch(flag.strip_prefix('-').filter(|it| it.starts_with('-')).unwrap_or(flag))
            {
                continue;
            }
            let spellings = WITH_VALUE
                .iter()
                .flat_map(|(meaning, all)| all.split_whitespace().map(move |it| (*meaning, it)));
            let found = spellings.filter_map(|(meaning, name)| {
                let rest = flag.strip_prefix(name)?;
                let joined = (name.len() == 2 || rest.is_empty()).then_some(rest);
                Some((name.len(), meaning, rest.strip_prefix(['=', ' ']).or(joined)?))
            });
            let (_, meaning, value) = found.max().ok_or_else(|| {
                Error::invalid(format!(
                    "`{flag}` is not one of the flags of nvcc that polygpu takes"
                ))
                .with_advice("pass a flag for the C++ compiler with `-Xcompiler`")
            })?;
            let next = if value.is_empty() { flags.next() } else { None };
            match next.as_ref().map_or(value, AsRef::as_ref) {
                "" => return Err(Error::invalid(format!("the flag `{flag}` needs a value"))),
                value => parsed.set(meaning, value)?,
            }
        }
        Ok(parsed)
    }

    /// Takes a flag that has no value, if it is one.
    fn switch(&mut self, flag: &str) -> bool {
        match flag {
            "-use_fast_math" | "-use-fast-math" => self.options.fast_math = true,
            "-lineinfo" | "-generate-line-info" | "-G" | "-device-debug" => {
                self.options.line_info = true
            }
            "-g" | "-debug" => self.host.push("-g".into()),
            "-w" | "-disable-warnings" => self.host.push("-w".into()),
            _ => return flag.is_empty() || WITHOUT_EFFECT.split_whitespace().any(|it| it == flag),
        }
        true
    }

    fn set(&mut self, meaning: &str, value: &str) -> Result<()> {
        let (options, list) =
            (&mut self.options, value.split([',', ' ']).filter(|it| !it.is_empty()));
        let wrong = |choices: &str| Err(Error::invalid(format!("`{value}` is not {choices}")));
        match (meaning, value) {
            ("", _) | ("stream", "legacy" | "null") => {}
            ("define", _) => {
                let (name, value) = value.split_once('=').unwrap_or((value, "1"));
                options.defines.retain(|it| it.0 != name);
                options.defines.push((name.into(), value.into()));
            }
            ("undefine", _) => options.defines.retain(|it| it.0 != value),
            ("folder", _) => options.include_dirs.extend(value.split(',').map(Into::into)),
            ("include", _) => self.includes.push(value.into()),
            ("library", _) => {
                let others = list.filter(|name| {
                    !TOOLKIT_LIBRARIES.iter().any(|it| name.starts_with(it)) || *name == "curl"
                });
                self.linker.extend(others.map(|name| format!("-l{name}")));
            }
            ("libraries", _) => self.linker.push(format!("-L{}", absolute(value.as_ref())?)),
            ("linker", _) => self.linker.extend(list.map(|it| format!("-Wl,{it}"))),
            ("optimise", _) => self.host.push(format!("-O{value}")),
            ("host", _) => self.host.extend(list.map(|it| it.trim_matches(['"', '\'']).into())),
            ("standard", "c++11" | "c++14" | "c++17") => {}
            ("standard", "c++20") => {
                self.host.push("-std=gnu++20".into());
                options.flags.extend(Backend::ALL.iter().map(|&it| (it, "-std=c++20".into())));
            }
            ("standard", _) => return wrong("c++11, c++14, c++17 or c++20"),
            ("language", "cu") => self.language = Some(Language::Cuda),
            ("language", "c++") => self.language = Some(Language::Cpp),
            ("language", "c") => self.language = Some(Language::C),
            ("language", _) => return wrong("c, c++ or cu"),
            ("fuse", "true" | "false") => options.fused_multiply_add = value == "true",
            ("fuse", _) => return wrong("true or false"),
            ("stream", "per-thread") => {
                return self.set("define", "CUDA_API_PER_THREAD_DEFAULT_STREAM");
            }
            ("stream", _) => return wrong("legacy or per-thread"),
            (flag, _) => options.flags.push((Backend::Cuda, format!("{flag}={value}"))),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<NvccFlags> {
        NvccFlags::parse(CompileOptions::new(), line.split(' '))
    }

    #[test]
    fn a_value_may_follow_its_flag_in_three_ways() {
        let parsed = parse(
            "-DA -D B=x=2 --define-macro=C -UA -Ione -I two -O3 -lineinfo -lm -lcudart -maxrregcount 64 \
             --compiler-options -fPIC,-Wall -gencode arch=compute_80,code=sm_80 --use_fast_math --fmad=false",
        )
        .unwrap();
        let options = (CompileOptions::new()
            .define("B", "x=2")
            .define("C", 1)
            .include_dir("one")
            .include_dir("two"))
        .line_info(true)
        .fast_math(true)
        .fused_multiply_add(false)
        .flag(Backend::Cuda, "--maxrregcount=64");
        assert_eq!(parsed.options, options);
        assert_eq!(
            (parsed.host.join(" "), parsed.linker.join(" ")),
            ("-O3 -fPIC -Wall".into(), "-lm".into())
        );
    }

    #[test]
    fn a_wrong_flag_is_named() {
        for (line, named) in
            [("-O3 --fast", "--fast"), ("-I", "-I"), ("--fmad=2", "`2`"), ("-std=c++3", "c++3")]
        {
            assert!(parse(line).unwrap_err().to_string().contains(named), "{line}");
        }
    }
}
