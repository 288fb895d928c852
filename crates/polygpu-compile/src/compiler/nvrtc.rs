//! NVRTC.

use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::ptr::null;

use polygpu_base::vendor::search::{Search, require_symbols, require_version};
use polygpu_base::vendor::{Table, count, text_at};
use polygpu_base::{call, get};
use polygpu_sys::nvrtc::*;
use polygpu_sys::search::Library;

use super::{Compile, Compiler, Identity, rtc};
use crate::format::ptx_uses_variables;
use crate::job::{CompileJob, Compiled};
use crate::{Backend, Error, ErrorKind, Result, Version, prelude};

const OLDEST: Version = Version::new(12, 0);

/// NVRTC looks for includes beside this name, so a bare one would mean the working directory.
const PROGRAM: &CStr = c"/<polygpu>/polygpu.cu";

struct Nvrtc {
    functions: Functions,
    version: Version,
    /// The compute capabilities that it knows, as 90 for 9.0.
    architectures: Vec<c_int>,
    /// It compiles for a driver at hand, which can finish PTX. Otherwise the user names the target.
    has_driver: bool,
    files: Vec<PathBuf>,
}

impl Table for Nvrtc {
    type Status = nvrtcResult;
    const ABI: polygpu_sys::Abi = ABI;
    const PRODUCT: &str = "NVRTC";

    fn error(&self, call: &'static str, status: nvrtcResult) -> Error {
        rtc::error(call, status.0, status.name())
    }
}

impl Compiler {
    /// An NVRTC whose output a `driver` of this version can load, or any if there is none to suit.
    pub fn nvrtc(driver: Option<Version>) -> Self {
        let describe = move || Identity {
            settings: [LIBRARY.settings(), vec![format!("{:?}", driver.map(|it| it.major)).into()]]
                .concat(),
            prelude: prelude::CUDA.texts(),
            include_dirs: Vec::new(),
        };
        Self::new(Backend::Cuda, describe, move || open(driver))
    }
}

/// Where to get an NVRTC for a driver of this major version.
fn packages(major: u32) -> String {
    let wheel = if major <= 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
    format!(
        "NVRTC is in the CUDA toolkit, and alone in the package `cuda-nvrtc-{major}-*` of NVIDIA's \
         repository or `cuda-nvrtc` of conda-forge; in an active virtual environment, run \
         `pip install {wheel}`; POLYGPU_NVRTC_LIB names a copy elsewhere"
    )
}

fn open(driver: Option<Version>) -> Result<Box<dyn Compile>> {
    let install = &packages(driver.map_or(12, |driver| driver.major));
    let search = Search { wanted: &LIBRARY, title: "NVRTC", companion: None, install };
    let adopt = |library: &Library, reported: &mut Option<Version>| {
        let mut nvrtc = Nvrtc {
            functions: Functions::load(library),
            version: Version::new(0, 0),
            architectures: Vec::new(),
            has_driver: driver.is_some(),
            files: Vec::new(),
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { call!(&nvrtc, nvrtcVersion(&mut major, &mut minor)) }?;
        nvrtc.version = *reported.insert(Version::new(count(major), count(minor)));
        require_version("NVRTC", nvrtc.version, OLDEST, || true)?;
        if let Some(driver) = driver.filter(|driver| driver.major < nvrtc.version.major) {
            let message =
                format!("a CUDA {driver} driver cannot load the output of NVRTC {}", nvrtc.version);
            return Err(Error::new(ErrorKind::Unavailable, message)
                .with_advice(format!("install NVRTC {}, or upgrade the driver", driver.major)));
        }
        require_symbols(nvrtc.functions.missing())?;
        // SAFETY: the list is as long as the library said.
        unsafe {
            nvrtc.architectures =
                vec![0; count(get!(&nvrtc, nvrtcGetNumSupportedArchs())?) as usize];
            call!(&nvrtc, nvrtcGetSupportedArchs(nvrtc.architectures.as_mut_ptr()))?;
        }
        // NVRTC opens its built-ins by bare name, and some wheels' copies do not look beside
        // themselves. If this fails, so will compiling, with a clear status.
        let builtins =
            library.path().with_file_name(format!("libnvrtc-builtins.so.{}", nvrtc.version));
        // SAFETY: it is part of the library that was just trusted.
        std::mem::forget(unsafe { Library::open_file(&builtins) });
        nvrtc.files.push(builtins);
        Ok(nvrtc)
    };
    let (mut nvrtc, files) = search.tool(adopt)?;
    nvrtc.files.extend(files);
    Ok(Box::new(nvrtc))
}

impl Nvrtc {
    /// The value for `--gpu-architecture`. A device newer than this NVRTC gets PTX.
    fn target(&self, architecture: &str) -> Result<String> {
        let number = architecture.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        match self.architectures.iter().filter(|&&known| known <= number).max() {
            // Code for a device at hand need run on no other.
            Some(&known)
                if known == number && self.has_driver && has_own_features(architecture) =>
            {
                Ok(format!("{architecture}a"))
            }
            Some(&known) if known == number => Ok(architecture.into()),
            Some(older) if self.has_driver => Ok(format!("compute_{older}")),
            Some(older) => Err(Error::unsupported(format!(
                "NVRTC {} does not know {architecture}",
                self.version
            ))
            .with_advice(format!("install a newer NVRTC, or compile to PTX for compute_{older}"))),
            None => Err(Error::unsupported(format!(
                "NVRTC {} cannot compile for {architecture}",
                self.version
            ))
            .with_advice(
                "NVRTC 13 starts at sm_75 and NVRTC 12 at sm_50; POLYGPU_NVRTC_LIB picks one",
            )),
        }
    }
}

impl Compile for Nvrtc {
    fn version_macros(&self) -> String {
        let Version { major, minor, .. } = self.version;
        format!(
            "#define __CUDACC_VER_MAJOR__ {major}\n#define __CUDACC_VER_MINOR__ {minor}\n\
             #define CUDART_VERSION {}\n",
            major * 1000 + minor * 10
        )
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }

    fn compile(&self, job: &CompileJob) -> Result<Compiled> {
        let target = self.target(&job.architecture)?;
        self.compile_for(job, &target).map_err(|error| {
            let refusal = format!("not supported on .target '{target}'");
            if !has_own_features(&target) || !error.log().is_some_and(|it| it.contains(&refusal)) {
                return error;
            }
            error.with_advice(format!(
                "instructions such as `wgmma` that belong to one architecture need the target {target}a"
            ))
        })
    }
}

/// Whether there is a target of this name and an `a`, with instructions that later cards lack.
pub(super) fn has_own_features(target: &str) -> bool {
    target.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok()) >= Some(90)
}

impl Nvrtc {
    fn compile_for(&self, job: &CompileJob, target: &str) -> Result<Compiled> {
        let options = [
            (true, "-DPOLYGPU_CUDA=1"),
            (true, &format!("--gpu-architecture={target}")),
            // nvcc lets device code call a `constexpr` function that has no annotation.
            (true, "--device-as-default-execution-space"),
            (job.fast_math, "--use_fast_math"),
            (!job.fused_multiply_add, "--fmad=false"),
            (job.line_info, "--generate-line-info"),
            (job.relocatable, "--relocatable-device-code=true"),
        ];
        let text = prelude::settings(job) + &prelude::CUDA.around(job);
        rtc::compile(job, text, rtc::chosen(&options), |source, headers, names| {
            // SAFETY: all are C strings, and there are as many names as headers.
            let handle = unsafe {
                get!(
                    self,
                    nvrtcCreateProgram(
                        source.as_ptr(),
                        PROGRAM.as_ptr(),
                        headers.count(),
                        headers.as_ptr(),
                        names.as_ptr()
                    )
                )
            }?;
            Ok(Program { nvrtc: self, handle, is_for_ptx: target.starts_with("compute_") })
        })
    }
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: nvrtcProgram,
    is_for_ptx: bool,
}

impl rtc::Program for Program<'_> {
    fn instantiate(&self, expression: &CStr) -> Result<()> {
        // SAFETY: the program is live.
        unsafe { call!(self.nvrtc, nvrtcAddNameExpression(self.handle, expression.as_ptr())) }
    }

    fn symbol(&self, expression: &CStr) -> Result<Option<String>> {
        let mut symbol = null();
        // SAFETY: the program is live, and owns the C string that it gives.
        unsafe {
            call!(self.nvrtc, nvrtcGetLoweredName(self.handle, expression.as_ptr(), &mut symbol))?;
            Ok(text_at(symbol))
        }
    }

    fn compile(&self, options: &rtc::Strings) -> Result<()> {
        // SAFETY: the program is live, and the options are C strings.
        unsafe {
            call!(self.nvrtc, nvrtcCompileProgram(self.handle, options.count(), options.as_ptr()))
        }
    }

    fn log(&self) -> Result<Vec<u8>> {
        // SAFETY: the program is live.
        unsafe { rtc::output!(self.nvrtc, self.handle, nvrtcGetProgramLogSize, nvrtcGetProgramLog) }
    }

    fn image(&self) -> Result<Vec<u8>> {
        if self.is_for_ptx {
            return self.ptx();
        }
        // SAFETY: the program is live.
        unsafe { rtc::output!(self.nvrtc, self.handle, nvrtcGetCUBINSize, nvrtcGetCUBIN) }
    }

    /// NVRTC makes a variable of every constant at file scope, used or not. Only PTX shows which.
    fn is_stateless(&self) -> Result<bool> {
        let ptx = self.ptx()?;
        Ok(ptx.len() > 1 && !ptx_uses_variables(&ptx))
    }
}

impl Program<'_> {
    fn ptx(&self) -> Result<Vec<u8>> {
        // SAFETY: the program is live.
        unsafe { rtc::output!(self.nvrtc, self.handle, nvrtcGetPTXSize, nvrtcGetPTX) }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and not used again.
        let _ = unsafe { call!(self.nvrtc, nvrtcDestroyProgram(&mut self.handle)) };
    }
}
