//! nvJitLink, for units that are newer than the driver's linker.

use std::ffi::CStr;

use polygpu_base::call;
use polygpu_base::vendor::search::{Search, require_symbols};
use polygpu_base::vendor::{Table, c_string};
use polygpu_sys::nvjitlink::*;

use super::nvrtc::has_own_features;
use super::{Compiler, rtc};
use crate::{Error, ErrorKind, Image, Result, Unit, UnitFormat};

const INSTALL: &str = "install an nvJitLink that is as new as the compiler, as by `pip install \
                       nvidia-nvjitlink`, or `nvidia-nvjitlink-cu12` for CUDA 12; \
                       POLYGPU_NVJITLINK_LIB names a copy elsewhere";

struct Linker {
    functions: Functions,
}

impl Table for Linker {
    type Status = nvJitLinkResult;
    const ABI: polygpu_sys::Abi = ABI;
    const PRODUCT: &str = "nvJitLink";

    fn error(&self, call: &'static str, status: nvJitLinkResult) -> Error {
        let name = status.name().unwrap_or("an unknown status");
        let error = Error::new(ErrorKind::Compile, "the code did not link");
        let error = error.with_native(call, status.0, name.into());
        if status != NVJITLINK_ERROR_INVALID_INPUT {
            return error;
        }
        error.with_advice(format!("the unit is for another device, or else too new: {INSTALL}"))
    }
}

impl Compiler {
    /// Makes one image of `units` for an `architecture` such as `sm_90`, with the nvJitLink that lies
    /// beside this NVRTC, or else another. `options` are nvJitLink's.
    pub fn link_for_nvidia(
        &self,
        units: &[Unit],
        architecture: &str,
        options: &[String],
    ) -> Result<Image> {
        // A cached unit has not loaded NVRTC, and stored ones need none.
        let files = self.load().map(|_| self.files()).unwrap_or_default();
        let companion = files.first().map(AsRef::as_ref);
        let search = Search { wanted: &LIBRARY, title: "nvJitLink", companion, install: INSTALL };
        let (linker, _) = search.tool(|library, _| {
            let functions = Functions::load(library);
            require_symbols(functions.missing())?;
            Ok(Linker { functions })
        })?;
        let suffix = if has_own_features(architecture) { "a" } else { "" };
        let target = format!("-arch={architecture}{suffix}");
        let options = rtc::Strings::new(options.iter().chain([&target]))?;
        let mut job = Job { linker: &linker, handle: nvJitLinkHandle::NULL };
        let (count, list) = (options.count() as u32, options.as_ptr().cast_mut());
        // SAFETY: the options are that many C strings, which it only reads.
        let created = unsafe { call!(&linker, nvJitLinkCreate(&mut job.handle, count, list)) };
        let image = created.and_then(|()| job.link(units));
        let log = job.log().unwrap_or_default();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Image::linked(image.map_err(|error| error.with_log(&*log))?, &log, units)
    }
}

/// Its handle is null if it could not be made, which every call refuses.
struct Job<'a> {
    linker: &'a Linker,
    handle: nvJitLinkHandle,
}

impl Job<'_> {
    fn link(&self, units: &[Unit]) -> Result<Vec<u8>> {
        for unit in units {
            let kind = match unit.format() {
                UnitFormat::Ptx => NVJITLINK_INPUT_PTX,
                UnitFormat::Fatbin => NVJITLINK_INPUT_FATBIN,
                UnitFormat::NvccObject => NVJITLINK_INPUT_OBJECT,
                UnitFormat::NvccLibrary => NVJITLINK_INPUT_LIBRARY,
                _ => NVJITLINK_INPUT_CUBIN,
            };
            let (terminated, name) = ([unit.as_bytes(), &[0]].concat(), c_string(unit.name())?);
            let (start, len) = (terminated.as_ptr().cast(), unit.as_bytes().len());
            // SAFETY: the data is that long, and the linker keeps a copy.
            unsafe {
                call!(self.linker, nvJitLinkAddData(self.handle, kind, start, len, name.as_ptr()))
            }
            .map_err(|error| error.context(unit.name()))?;
        }
        // SAFETY: the handle is live.
        unsafe {
            call!(self.linker, nvJitLinkComplete(self.handle))?;
            rtc::output!(
                self.linker,
                self.handle,
                nvJitLinkGetLinkedCubinSize,
                nvJitLinkGetLinkedCubin
            )
        }
    }

    fn log(&self) -> Result<Vec<u8>> {
        // SAFETY: the handle is live or null.
        unsafe {
            rtc::output!(self.linker, self.handle, nvJitLinkGetErrorLogSize, nvJitLinkGetErrorLog)
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live or null, and not used again.
        let _ = unsafe { call!(self.linker, nvJitLinkDestroy(&mut self.handle)) };
    }
}
