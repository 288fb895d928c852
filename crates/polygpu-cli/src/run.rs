//! `polygpu run`: builds a CUDA program as a shared library, and calls its `main` in this process,
//! which has the runtime.

use std::ffi::{CString, OsString, c_char, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{mem, process, ptr};

use anyhow::{Context as _, Result};
use polygpu::build::Library;
use polygpu::{Context, ErrorKind};

#[derive(clap::Args)]
pub struct Options {
    /// The files of CUDA, C++ or C, of which one has `main`
    #[arg(required = true, value_name = "FILE")]
    sources: Vec<PathBuf>,
    /// Define a macro, as 1 if it has no value
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Look for headers here, after each source's own folder
    #[arg(short = 'I', long, value_name = "FOLDER")]
    include: Vec<PathBuf>,
    /// Any other flag that nvcc takes, such as --use_fast_math or -Xcompiler=-fopenmp
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    nvcc: Vec<String>,
    /// The program's own arguments
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<OsString>,
}

type Main = unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;

static CONTEXT: OnceLock<Context> = OnceLock::new();

/// It returns only if the program could not be started.
pub fn run(options: &Options) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("polygpu-").tempdir()?;
    let path = folder.path().join("program.so");
    let library =
        options.include.iter().fold(Library::new().files(&options.sources), Library::include_dir);
    let defines = options.define.iter().map(|it| format!("-D{it}"));
    library.flags(["-O2"]).flags(defines).flags(&options.nvcc).write_shared(&path)?;

    let context = Context::gpu_or_host()?;
    CONTEXT.get_or_init(|| context);
    let name = options.sources[0].with_extension("").into_os_string();
    let arguments = [&name].into_iter().chain(&options.arguments);
    let arguments = arguments.map(|it| Ok(CString::new(it.as_encoded_bytes())?.into_raw()));
    let mut arguments = arguments.chain([Ok(ptr::null_mut())]).collect::<Result<Vec<_>>>()?;
    // SAFETY: running the user's program is what this command is for, and `main` has that type or
    // takes fewer parameters.
    let status = unsafe {
        // Handlers run last in, first out: this one after the program's own, and before the drivers'.
        libc::atexit(finish);
        let program = libloading::Library::new(&path).context("the program did not link")?;
        let main = *program.get::<Main>(b"main").ok().context("none of the files has a `main`")?;
        mem::forget(program);
        drop(folder);
        main(arguments.len() as c_int - 1, arguments.as_mut_ptr(), as_a_c_program())
    };
    process::exit(status)
}

/// Undoes what Rust's start-up has changed, and gives the environment.
fn as_a_c_program() -> *mut *mut c_char {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            static environ: *mut *mut c_char;
        }
        // SAFETY: that is the signal's first handler, and no other thread changes the environment.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            environ
        }
    }
    #[cfg(not(target_os = "linux"))]
    ptr::null_mut()
}

/// A kernel that did not compile fails the program even if that never looks at an error. In checked
/// mode, so does a kernel's bug.
extern "C" fn finish() {
    let checked = CONTEXT.get().filter(|it| it.is_checked());
    let unseen = checked
        .and_then(|it| it.synchronize().err())
        .filter(|it| it.kind() == ErrorKind::DeviceFault);
    let seen = polygpu_cudart::first_fault()
        .filter(|it| checked.is_some() || it.kind() == ErrorKind::Compile);
    match (seen, unseen) {
        (None, None) => return,
        (None, Some(fault)) => eprintln!("polygpu: {fault}"),
        // The runtime has printed it.
        (Some(_), _) => {}
    }
    // SAFETY: `exit` must not be called again from its own handler, so this does the rest of its work.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(1)
    }
}
