//! Loading code that was compiled ahead of time.

use std::path::Path;

use super::Module;
use super::submodules::Submodules;
use crate::{Bundle, Context, ErrorKind, Image, JitOptions, Result};

impl Context {
    /// Loads PTX, a cubin or an AMD code object, or the best image for the device from a fatbin or
    /// a [`Bundle`]. It needs no compiler.
    ///
    /// It also takes an object file, archive or shared library from nvcc or hipcc, and runs none of
    /// the code for the CPU in that. The module has the kernels of all its [parts](crate::BundlePart).
    ///
    /// It unpacks only the images for the device, where `Bundle::open` unpacks all.
    ///
    /// # Safety
    /// The bytes are a trusted compiler's output. Their structure is checked, so that an empty,
    /// cut or other vendor's file is an error; but a driver believes the code and attributes
    /// within, and the host backend loads them into this process.
    pub unsafe fn load(&self, bytes: &[u8]) -> Result<Module> {
        let bundle = Bundle::from_bytes_for(bytes, &self.device().target())?;
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.load_bundle(&bundle, &JitOptions::new()) }
    }

    /// [`load`](Self::load), from a file.
    ///
    /// # Safety
    /// As for `load`.
    pub unsafe fn load_file(&self, path: impl AsRef<Path>) -> Result<Module> {
        let bundle = Bundle::open_for(path.as_ref(), &self.device().target())?;
        // SAFETY: the caller vouches for the file.
        let loaded = unsafe { self.load_bundle(&bundle, &JitOptions::new()) };
        loaded.map_err(|error| error.context(path.as_ref().display()))
    }

    /// Loads the [best image](Bundle::suited_to) for the device, with options in case that is PTX.
    ///
    /// If the driver refuses an image, the next best is tried, and the [log](Module::log) says so.
    /// Where several parts have code for the device, each is loaded by the first look-up of one of
    /// its kernels or variables, and that call reports a refusal.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn load_bundle(&self, bundle: &Bundle, jit: &JitOptions) -> Result<Module> {
        self.native().check()?;
        jit.validate()?;
        let suited = bundle.suited_to(&self.device().target());
        match &suited.map_err(|error| error.context(self.device()))?[..] {
            // SAFETY: the caller vouches for the bundle.
            [(_, images)] => unsafe { self.load_best(images, jit) },
            several => {
                let without_code = bundle.parts().len() - several.len();
                // SAFETY: as above.
                Ok(Module::of_parts(self, unsafe { Submodules::new(several, without_code, jit) }))
            }
        }
    }

    /// Loads the first of `images` that the driver takes. There is at least one.
    ///
    /// # Safety
    /// Their code is trusted.
    pub(super) unsafe fn load_best(&self, images: &[&Image], jit: &JitOptions) -> Result<Module> {
        let (device, mut notes, mut refusal) = (self.device(), String::new(), None);
        for image in images {
            // SAFETY: the caller vouches for the images.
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
        Err(refusal.expect("an image was tried"))
    }
}
