//! Linking, which is hipRTC's work and not the runtime's.

use std::ptr::null_mut;

use polygpu_sys::hiprtc::*;

use super::compiler::Hiprtc;
use super::quirks::Quirks;
use crate::backend::vendor::{c_string, call};
use crate::backend::{Compiled, LinkInput, Loaded};
use crate::{Error, ErrorKind, Result};

/// The name by which hipRTC opens the runtime, to ask it for the device's architecture.
const UNVERSIONED: &str = "libamdhip64.so";

/// Gives a failure to link its real cause, if that is not the code but the installation.
///
/// This is asked afterwards, since only hipRTC's own attempt shows whether it finds the name.
pub(super) fn explain(error: Error, quirks: Quirks, hiprtc: &Loaded) -> Error {
    let is_suspect = quirks.linker_needs_unversioned_name && error.kind() == ErrorKind::Compile;
    // The first of its files lies in its own folder, where it looks too.
    let Some(beside) = hiprtc.files.first().map(|(file, _)| file.with_file_name(UNVERSIONED))
    else {
        return error;
    };
    if !is_suspect || beside.exists() || loader_knows_the_name() {
        return error;
    }
    let message = format!("hipRTC cannot link without {UNVERSIONED}, which was not found");
    Error::new(ErrorKind::Unavailable, message).with_advice(format!(
        "install HIP's development package, or make {} a symbolic link to the HIP runtime",
        beside.display()
    ))
}

/// Whether that name leads to a library that is loaded. It loads nothing.
fn loader_knows_the_name() -> bool {
    cfg_if::cfg_if! {
        if #[cfg(unix)] {
            use libloading::os::unix::{Library, RTLD_LAZY};
            // SAFETY: with this flag no initialiser runs, and the runtime has other holders.
            unsafe { Library::open(Some(UNVERSIONED), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
        } else {
            // There hipRTC uses the versioned name.
            true
        }
    }
}

impl Hiprtc {
    /// It links for the current device.
    pub fn link_bitcode(&self, units: &[LinkInput<'_>]) -> Result<Compiled> {
        let mut state = hiprtcLinkState::NULL;
        // SAFETY: there are no options, and the output is a local.
        unsafe { call!(self, hiprtcLinkCreate(0, null_mut(), null_mut(), &mut state)) }?;
        let linked = units.iter().enumerate().try_for_each(|(index, unit)| {
            // It makes a file of each name.
            let name = c_string(format!("unit{index}.bc"))?;
            let (kind, bytes) =
                (HIPRTC_JIT_INPUT_LLVM_BITCODE, unit.bytes.as_ptr().cast_mut().cast());
            // SAFETY: it only reads the bytes, which are that long.
            unsafe {
                call!(
                    self,
                    hiprtcLinkAddData(
                        state,
                        kind,
                        bytes,
                        unit.bytes.len(),
                        name.as_ptr(),
                        0,
                        null_mut(),
                        null_mut()
                    )
                )
            }
        });
        // SAFETY: the state owns the output, which is copied before it is destroyed.
        unsafe {
            let image = linked.and_then(|()| {
                let (mut start, mut len) = (null_mut(), 0);
                call!(self, hiprtcLinkComplete(state, &mut start, &mut len))?;
                Ok(crate::backend::vendor::bytes_at(start, len))
            });
            let _ = call!(self, hiprtcLinkDestroy(state));
            Ok(Compiled { image: image?, ..Compiled::default() })
        }
    }
}
