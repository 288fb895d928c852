//! hipRTC.

mod hidden;
mod link;

use std::ffi::CStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::OnceLock;

use polygpu_base::env::Variable;
use polygpu_base::vendor::search::{Search, open_error, require_symbols};
use polygpu_base::vendor::{Table, text_at};
use polygpu_base::{call, get};
use polygpu_sys::comgr;
use polygpu_sys::hiprtc::*;
use polygpu_sys::search::Library;

use self::hidden::Hidden;
use super::{Compile, Compiler, Identity, rtc, system_include_dirs};
use crate::job::{CompileJob, Compiled};
use crate::{Backend, Error, ErrorKind, Result, Unit, prelude};

/// hipRTC makes a file of this name, so the user's, which may be a path, is only in `#line`.
const PROGRAM: &CStr = c"polygpu.cu";

pub(super) struct Hiprtc {
    pub functions: Functions,
    pub path: PathBuf,
    files: Vec<PathBuf>,
    /// The processors that it knows, if that can be found out.
    processors: OnceLock<Option<Vec<String>>>,
}

impl Table for Hiprtc {
    type Status = hiprtcResult;
    const ABI: polygpu_sys::Abi = ABI;
    const PRODUCT: &str = "hipRTC";

    fn error(&self, call: &'static str, status: hiprtcResult) -> Error {
        rtc::error(call, status.0, status.name())
    }
}

impl Compiler {
    /// hipRTC, which is looked for first of all beside the `runtime` library.
    pub fn hiprtc(runtime: Option<PathBuf>) -> Self {
        let beside = runtime.clone().unwrap_or_default();
        let describe = move || {
            let options = ["HIPRTC_COMPILE_OPTIONS_APPEND", "AMD_OCL_BUILD_OPTIONS_APPEND"];
            let options = options.map(|name| Variable::foreign(name).get().unwrap_or_default());
            let comgr = comgr::LIBRARY.settings();
            Identity {
                settings: [&LIBRARY.settings(), &comgr, &options[..], &[beside.clone().into()]]
                    .concat(),
                prelude: prelude::ROCM.texts(),
                include_dirs: system_include_dirs(),
            }
        };
        Self::new(Backend::Rocm, describe, move || open(runtime.as_deref()))
    }
}

fn open(runtime: Option<&Path>) -> Result<Box<dyn Compile>> {
    let install = "hipRTC is in the package `hip-runtime-amd` of AMD's repository or of conda-forge, \
                   and in Debian's `libhiprtc6` or `libhiprtc7`; ROCM_PATH or POLYGPU_HIPRTC_LIB \
                   names a copy elsewhere";
    let search = Search { wanted: &LIBRARY, title: "hipRTC", companion: runtime, install };
    let adopt = |library: &Library, _: &mut _| {
        let (functions, path) = (Functions::load(library), library.path().to_owned());
        require_symbols(functions.missing())?;
        require_sound_comgr(&path)?;
        let files = comgr::LIBRARY.names.iter().map(|name| path.with_file_name(name)).collect();
        Ok(Hiprtc { functions, path, files, processors: OnceLock::new() })
    };
    let (mut hiprtc, files) = search.tool(adopt)?;
    hiprtc.files.extend(files);
    Ok(Box::new(hiprtc))
}

/// When its comgr does not load, hipRTC 6.4 and 7.2 crash on creating a program. Which one it
/// will pick is known only where exactly one lies beside it.
fn require_sound_comgr(hiprtc: &Path) -> Result<()> {
    let beside = comgr::LIBRARY.names.iter().map(|name| hiprtc.with_file_name(name));
    let found: Vec<_> = beside.filter(|path| path.is_absolute() && path.exists()).collect();
    let [path] = &found[..] else { return Ok(()) };
    // SAFETY: it is the vendor's library, which hipRTC is about to load anyway.
    let opened = unsafe { Library::open_file(path) }.map(std::mem::forget);
    opened.map_err(|error| open_error(error).context(format_args!("comgr at {}", path.display())))
}

/// The processors of the comgr that `hiprtc` has loaded, or that lies beside it.
fn known_processors(hiprtc: &Path) -> Option<Vec<String>> {
    let search =
        Search { wanted: &comgr::LIBRARY, title: "comgr", companion: Some(hiprtc), install: "" };
    let adopt = |library: &Library, _: &mut _| {
        let functions = comgr::Functions::load(library);
        require_symbols(functions.missing()).map(|()| functions)
    };
    let (functions, _) = search.tool(adopt).ok()?;
    let (mut count, name_of) = (0, functions.amd_comgr_get_isa_name?);
    // SAFETY: the outputs are locals, and stay 0 and null on failure; the names are static.
    let names = unsafe {
        functions.amd_comgr_get_isa_count?(&mut count);
        (0..count).map(move |index| {
            let mut name = null();
            name_of(index, &mut name);
            text_at(name)
        })
    };
    // A list with a gap would refuse a target that is known.
    let names: Vec<_> = names.collect::<Option<_>>()?;
    let processors: Vec<_> =
        names.iter().filter_map(|name| Some(name.split_once("--")?.1.to_owned())).collect();
    (!processors.is_empty()).then_some(processors)
}

impl Hiprtc {
    /// Given a target that it does not know, 6.3 segfaults, and 7.2 fails with an empty log.
    fn require_target(&self, architecture: &str) -> Result<()> {
        let processor = architecture.split(':').next().unwrap_or_default();
        match self.processors.get_or_init(|| known_processors(&self.path)) {
            Some(known) if !known.iter().any(|name| name == processor) => Err(Error::unsupported(
                format!("hipRTC at {} does not know {processor}", self.path.display()),
            )
            .with_advice(format!("install a newer ROCm; this one knows {}", known.join(", ")))),
            _ => Ok(()),
        }
    }
}

impl Compile for Hiprtc {
    fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }

    fn link(&self, units: &[Unit]) -> Result<Compiled> {
        self.link_bitcode(units)
    }

    fn compile(&self, job: &CompileJob) -> Result<Compiled> {
        // Before 7.0 the `*_sync` warp operations are declared only on request.
        let options = [
            (true, "-DPOLYGPU_ROCM=1"),
            (true, "-DHIP_ENABLE_WARP_SYNC_BUILTINS"),
            (true, &format!("--offload-arch={}", job.architecture)),
            // These three are nvcc's fast maths. clang's own would also reorder sums.
            (job.fast_math, "-fgpu-approx-transcendentals"),
            (job.fast_math, "-fno-hip-fp32-correctly-rounded-divide-sqrt"),
            (job.fast_math, "-fgpu-flush-denormals-to-zero"),
            (!job.fused_multiply_add, "-ffp-contract=off"),
            (job.line_info, "-gline-tables-only"),
            (job.relocatable, "-fgpu-rdc"),
        ];
        let hidden = Hidden::from(job);
        let text = hidden.undefines() + &prelude::settings(job) + &prelude::ROCM.around(job);
        let options = rtc::chosen(&options).chain(hidden.options());
        let compiled = rtc::compile(job, text, options, |source, headers, names| {
            // SAFETY: all are C strings, and there are as many names as headers.
            let handle = unsafe {
                get!(
                    self,
                    hiprtcCreateProgram(
                        source.as_ptr(),
                        PROGRAM.as_ptr(),
                        headers.count(),
                        headers.as_ptr(),
                        names.as_ptr()
                    )
                )
            }?;
            let program = Program { hiprtc: self, handle, bitcode: job.relocatable };
            // Creating the first program is what makes hipRTC load its comgr.
            self.require_target(&job.architecture).map(|()| program)
        });
        compiled.map_err(|error| match error.log() {
            None if error.kind() == ErrorKind::Compile => scratch_failure().unwrap_or(error),
            _ => error,
        })
    }
}

/// hipRTC works in a temporary folder, and fails with an empty log if it cannot write there.
fn scratch_failure() -> Option<Error> {
    // LLVM's own order.
    let named = ["TMPDIR", "TMP", "TEMP", "TEMPDIR"].map(Variable::foreign);
    let folder = named.into_iter().find_map(Variable::path).unwrap_or_else(std::env::temp_dir);
    let written = tempfile::tempfile_in(&folder).and_then(|mut file| file.write_all(&[0; 1 << 20]));
    let action = format!("write to {}, where hipRTC keeps its temporary files", folder.display());
    Some(Error::io(action, written.err()?).with_advice("set TMPDIR to a folder with room in it"))
}

struct Program<'a> {
    hiprtc: &'a Hiprtc,
    handle: hiprtcProgram,
    bitcode: bool,
}

impl rtc::Program for Program<'_> {
    fn instantiate(&self, expression: &CStr) -> Result<()> {
        // SAFETY: the program is live.
        unsafe { call!(self.hiprtc, hiprtcAddNameExpression(self.handle, expression.as_ptr())) }
    }

    fn symbol(&self, expression: &CStr) -> Result<Option<String>> {
        let mut symbol = null();
        // SAFETY: the program is live, and owns the C string that it gives.
        unsafe {
            call!(
                self.hiprtc,
                hiprtcGetLoweredName(self.handle, expression.as_ptr(), &mut symbol)
            )?;
            Ok(text_at(symbol))
        }
    }

    fn compile(&self, options: &rtc::Strings) -> Result<()> {
        // SAFETY: the program is live, and the options are C strings.
        unsafe {
            call!(self.hiprtc, hiprtcCompileProgram(self.handle, options.count(), options.as_ptr()))
        }
    }

    fn log(&self) -> Result<Vec<u8>> {
        // SAFETY: the program is live.
        unsafe {
            rtc::output!(self.hiprtc, self.handle, hiprtcGetProgramLogSize, hiprtcGetProgramLog)
        }
    }

    fn image(&self) -> Result<Vec<u8>> {
        // SAFETY: the program is live.
        unsafe {
            if self.bitcode {
                rtc::output!(self.hiprtc, self.handle, hiprtcGetBitcodeSize, hiprtcGetBitcode)
            } else {
                rtc::output!(self.hiprtc, self.handle, hiprtcGetCodeSize, hiprtcGetCode)
            }
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and not used again.
        let _ = unsafe { call!(self.hiprtc, hiprtcDestroyProgram(&mut self.handle)) };
    }
}
