//! The shared libraries, which forward every call to the model.

use std::ffi::{CStr, c_char, c_void};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::model::{self, Args};
use crate::{Spec, Standin, scenario};

/// Links the library for `spec`, unless a scenario of this run has done so.
pub(crate) fn build(spec: &Spec) -> Result<PathBuf> {
    let forwards: String =
        model::exports(spec).iter().map(|symbol| format!("FORWARD({symbol})\n")).collect();
    let key = (&forwards, spec.soname(), spec.missing_dependency);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
    let library = scenario::cache().join(format!("{hash:x}.so"));
    if !library.exists() {
        let folder = tempfile::tempdir_in(scenario::cache())?;
        let dependency = spec.missing_dependency.map(|name| link(folder.path(), name, "", None));
        let source = format!("{}{forwards}", include_str!("shim.c"));
        let linked = link(folder.path(), &spec.soname(), &source, dependency.transpose()?)?;
        fs::rename(linked, &library)?;
    }
    Ok(library)
}

fn link(folder: &Path, soname: &str, source: &str, needs: Option<PathBuf>) -> Result<PathBuf> {
    let (input, output) = (folder.join("shim.c"), folder.join(soname));
    fs::write(&input, source)?;
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", &format!("-Wl,--no-as-needed,-soname,{soname}"), "-o"])
        .args([&output, &input])
        .args(needs)
        .status()
        .context("could not run cc")?;
    ensure!(status.success(), "cc: {status}");
    Ok(output)
}

/// Tells the libraries that this process opens from now on where the model is.
pub(crate) fn publish_entry() {
    scenario::set_variable("POLYGPU_STANDIN_ENTRY", (entry as *const () as usize).to_string());
}

/// # Safety
/// Only `FORWARD` calls it, for a caller that keeps to the vendor's signature of `symbol`.
unsafe extern "C" fn entry(
    library: *const c_void,
    symbol: *const c_char,
    arguments: &[u64; 32],
) -> u64 {
    // SAFETY: `library` is in a mapped file, so `dladdr` names that. The caller owes the rest.
    let (file, symbol, arguments) = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr(library, &mut info), 0);
        (CStr::from_ptr(info.dli_fname), CStr::from_ptr(symbol), Args::new(*arguments))
    };
    let standin = Standin::at(Path::new(&*file.to_string_lossy()));
    standin.run_hook(&symbol.to_string_lossy());
    let (status, is_numbering) = {
        let mut state = standin.state();
        (state.call(&symbol.to_string_lossy(), &arguments), state.is_numbering_here())
    };
    // The model runs one call at a time. This gives another thread's the chance to overlap.
    if is_numbering {
        std::thread::sleep(std::time::Duration::from_micros(50));
        standin.state().finish_numbering();
    }
    while standin.state().is_held_in_join() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    status
}
