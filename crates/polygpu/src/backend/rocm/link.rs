//! Linking, which is hipRTC's work and not the runtime's.

use std::ptr::null_mut;

use polygpu_sys::hiprtc::*;

use super::compiler::Hiprtc;
use crate::Result;
use crate::backend::vendor::{c_string, call};
use crate::backend::{Compiled, LinkInput};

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
            Ok(Compiled { image: image?, log: String::new(), symbols: Vec::new() })
        }
    }
}
