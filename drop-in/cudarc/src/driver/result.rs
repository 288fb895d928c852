//! The error, and the calls that take a device's number.

use super::sys;

crate::errors::error_type!(DriverError(sys::CUresult) {
    NoDevice => CUDA_ERROR_NO_DEVICE,
    Unavailable | Forked => CUDA_ERROR_NOT_INITIALIZED,
    Unsupported => CUDA_ERROR_NOT_SUPPORTED,
    InvalidArgument | InvalidLaunch | SignatureMismatch => CUDA_ERROR_INVALID_VALUE,
    WrongContext => CUDA_ERROR_INVALID_CONTEXT,
    InvalidState => CUDA_ERROR_ILLEGAL_STATE,
    OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
    Compile => CUDA_ERROR_INVALID_PTX,
    InvalidImage => CUDA_ERROR_INVALID_IMAGE,
    NotFound => CUDA_ERROR_NOT_FOUND,
    DeviceFault => CUDA_ERROR_LAUNCH_FAILED,
    PermissionDenied => CUDA_ERROR_NOT_PERMITTED,
    Io => CUDA_ERROR_OPERATING_SYSTEM,
    TimedOut => CUDA_ERROR_TIMEOUT,
    _ => CUDA_ERROR_UNKNOWN,
});

/// Finds the GPU's driver. Nothing needs this first.
pub fn init() -> Result<(), DriverError> {
    runtime().map(drop)
}

pub(crate) fn runtime() -> Result<polygpu::Runtime, DriverError> {
    Ok(polygpu::Runtime::gpu().map_err(|error| match error.kind() {
        polygpu::ErrorKind::NoDevice => {
            error.with_advice("POLYGPU_BACKEND=host runs the kernels on the CPU")
        }
        _ => error,
    })?)
}

pub(crate) fn numbered(ordinal: usize) -> Result<polygpu::Device, DriverError> {
    runtime()?.device(ordinal).map_err(|error| {
        let code = sys::CUresult::CUDA_ERROR_INVALID_DEVICE;
        crate::errors::remember(&code, &error);
        DriverError(code)
    })
}

/// Questions about a device, which need no context.
pub mod device {
    use std::ffi::{c_char, c_int};

    use polygpu::Error;

    use super::{DriverError, numbered, runtime, sys};

    /// How many there are.
    pub fn get_count() -> Result<c_int, DriverError> {
        Ok(runtime()?.devices().len() as c_int)
    }

    /// The one with this number.
    pub fn get(ordinal: c_int) -> Result<sys::CUdevice, DriverError> {
        numbered(ordinal as usize).map(|_| ordinal)
    }

    /// Its product name.
    pub fn get_name(device: sys::CUdevice) -> Result<String, DriverError> {
        Ok(numbered(device as usize)?.name().into())
    }

    /// Its UUID, if it has one.
    pub fn get_uuid(device: sys::CUdevice) -> Result<sys::CUuuid, DriverError> {
        let device = numbered(device as usize)?;
        let uuid =
            device.uuid().ok_or_else(|| Error::unsupported(format!("{device} has no UUID")))?;
        Ok(sys::CUuuid { bytes: uuid.as_bytes().map(|it| it as c_char) })
    }

    /// The bytes of its memory.
    ///
    /// # Safety
    /// Any call is sound. It is `unsafe` because cudarc's is.
    pub unsafe fn total_mem(device: sys::CUdevice) -> Result<usize, DriverError> {
        Ok(numbered(device as usize)?.total_memory())
    }

    /// One of its limits or features, as C++ launchers are told it too.
    ///
    /// # Safety
    /// As for [`total_mem`].
    pub unsafe fn get_attribute(
        device: sys::CUdevice,
        attribute: sys::CUdevice_attribute,
    ) -> Result<i32, DriverError> {
        let value = polygpu_cudart::attribute(&numbered(device as usize)?, attribute as i32);
        let value =
            value.ok_or_else(|| Error::unsupported(format!("{attribute:?} is not known")))?;
        Ok(value.try_into().unwrap_or(i32::MAX))
    }
}
