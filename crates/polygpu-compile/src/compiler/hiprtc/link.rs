//! Linking, which is hipRTC's work and not the runtime's.

use std::ptr::null_mut;

use polygpu_base::call;
use polygpu_base::vendor::{bytes_at, c_string};
use polygpu_sys::hiprtc::*;

use super::Hiprtc;
use crate::job::Compiled;
use crate::{Result, Unit};

impl Hiprtc {
    /// It links for the current device.
    pub fn link_bitcode(&self, units: &[Unit]) -> Result<Compiled> {
        let mut state = hiprtcLinkState::NULL;
        // SAFETY: there are no options, and the output is a local.
        unsafe { call!(self, hiprtcLinkCreate(0, null_mut(), null_mut(), &mut state)) }?;
        let linked = units.iter().enumerate().try_for_each(|(index, unit)| {
            // It makes a file of each name.
            let name = c_string(format!("unit{index}.bc"))?;
            let (kind, bytes) =
                (HIPRTC_JIT_INPUT_LLVM_BITCODE, unit.as_bytes().as_ptr().cast_mut().cast());
            // SAFETY: it only reads the bytes, which are that long.
            unsafe {
                call!(
                    self,
                    hiprtcLinkAddData(
                        state,
                        kind,
                        bytes,
                        unit.as_bytes().len(),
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
                Ok(bytes_at(start, len))
            });
            let _ = call!(self, hiprtcLinkDestroy(state));
            Ok(Compiled { image: image?, ..Compiled::default() })
        }
    }
}
