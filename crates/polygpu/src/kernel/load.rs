//! Loading code that was compiled ahead of time.

use std::path::Path;

use super::Module;
use crate::{Bundle, Context, ErrorKind, JitOptions, Result};

impl Context {
    /// Loads PTX, a cubin or an AMD code object, or the best image for the device from a fatbin or
    /// a [`Bundle`]. It needs no compiler.
    ///
    /// # Safety
    /// The bytes are a trusted compiler's output. Their structure is checked, so that an empty,
    /// cut or other vendor's file is an error; but a driver believes the code and attributes
    /// within, and the host backend loads them into this process.
    pub unsafe fn load(&self, bytes: &[u8]) -> Result<Module> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.load_bundle(&Bundle::from_bytes(bytes)?, &JitOptions::new()) }
    }

    /// [`load`](Self::load), from a file.
    ///
    /// # Safety
    /// As for `load`.
    pub unsafe fn load_file(&self, path: impl AsRef<Path>) -> Result<Module> {
        let bundle = Bundle::open(&path)?;
        // SAFETY: the caller vouches for the file.
        let loaded = unsafe { self.load_bundle(&bundle, &JitOptions::new()) };
        loaded.map_err(|error| error.context(path.as_ref().display()))
    }

    /// Loads the [best image](Bundle::select) for the device, with options in case that is PTX.
    ///
    /// If the driver refuses an image, the next best is tried, and the [log](Module::log) says so.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn load_bundle(&self, bundle: &Bundle, jit: &JitOptions) -> Result<Module> {
        self.native().check()?;
        jit.validate()?;
        let (device, mut notes, mut refusal) = (self.device(), String::new(), None);
        for image in bundle.suited_to(device) {
            // SAFETY: the caller vouches for the bundle.
            let error = match unsafe { Module::load_image(self, image, jit, &notes) } {
                Err(error) if error.kind() == ErrorKind::InvalidImage => error,
                outcome => return outcome,
            };
            let (target, driver) = (image.target(), device.driver_version());
            let format = match image.ptx_version() {
                Some(version) => format!("PTX {version}"),
                None => image.format().to_string(),
            };
            let error = error.context(format!(
                "{device} with driver {driver} refused the {format} for {target}"
            ));
            let log = format!("{notes}{}", error.log().unwrap_or_default());
            notes = format!("{notes}{}\n", error.summary());
            refusal = Some(error.with_log(log));
        }
        Err(refusal.unwrap_or_else(|| bundle.nothing_for(device)))
    }
}
