//! The runtime's function table, and what its status codes mean.

use std::ffi::{c_char, c_int};

use polygpu_sys::hip::*;

use super::quirks::Quirks;
use crate::backend::vendor::{Table, text_at};
use crate::{Error, ErrorKind};

pub(super) struct Api {
    pub functions: Functions,
    /// None until the runtime has started, since a failure to start is sticky too, and no fault.
    pub quirks: Quirks,
}

impl Api {
    /// HIP keeps a failure, and before 7.0 a "not ready" too, for the thread's next
    /// `hipGetLastError`, where another library would take it for its own.
    pub fn clear_last_error(&self) {
        if let Some(get_last_error) = self.functions.hipGetLastError {
            // SAFETY: it takes nothing, and may be called at any time.
            unsafe { get_last_error() };
        }
    }

    /// Whether a fault has killed the runtime. The status of the call that failed cannot tell, but
    /// nothing else makes it fail to name the thread's device.
    fn has_faulted(&self) -> bool {
        // SAFETY: the output is a local.
        let fails = |get_device: unsafe extern "C" fn(*mut c_int) -> hipError_t| unsafe {
            get_device(&mut 0) != hipSuccess
        };
        self.quirks.faults_are_sticky && self.functions.hipGetDevice.is_some_and(fails)
    }
}

impl Table for Api {
    type Status = hipError_t;
    const ABI: polygpu_sys::Abi = ABI;
    const PRODUCT: &str = "HIP";

    #[cold]
    fn error(&self, call: &'static str, status: hipError_t) -> Error {
        // SAFETY: both return a static string.
        let ask = |function: Option<unsafe extern "C" fn(hipError_t) -> *const c_char>| unsafe {
            text_at(function?(status))
        };
        let name = ask(self.functions.hipGetErrorName).or(status.name().map(Into::into));
        let message = match status {
            hipErrorNoDevice => Some("no device".into()),
            hipErrorInsufficientDriver => Some("driver/library version mismatch".into()),
            _ => ask(self.functions.hipGetErrorString),
        };
        let kind = if self.has_faulted() { ErrorKind::DeviceFault } else { kind(call, status) };
        self.clear_last_error();
        let error = Error::new(kind, message.unwrap_or_else(|| "the runtime failed".into()));
        let error =
            error.with_native(call, status.0, name.unwrap_or_else(|| "an unknown status".into()));
        match (status, kind) {
            (hipErrorNoDevice, _) => error
                .with_advice("if there is an AMD GPU, check `rocminfo` and HIP_VISIBLE_DEVICES"),
            (hipErrorInsufficientDriver, _) => {
                error.with_advice("install the amdgpu kernel driver that this ROCm release needs")
            }
            (_, ErrorKind::DeviceFault) => error
                .with_advice("a kernel queued earlier faulted, and the process must be restarted"),
            _ => error,
        }
    }
}

fn kind(call: &str, status: hipError_t) -> ErrorKind {
    match status {
        hipErrorOutOfMemory => ErrorKind::OutOfMemory,
        hipErrorNoDevice => ErrorKind::NoDevice,
        hipErrorInsufficientDriver => ErrorKind::Unavailable,
        hipErrorStreamCaptureUnsupported | hipErrorStreamCaptureInvalidated => {
            ErrorKind::InvalidState
        }
        hipErrorNotFound => ErrorKind::NotFound,
        hipErrorNotSupported | hipErrorPeerAccessUnsupported => ErrorKind::Unsupported,
        hipErrorInvalidImage | hipErrorInvalidKernelFile | hipErrorNoBinaryForGpu => {
            ErrorKind::InvalidImage
        }
        hipErrorCooperativeLaunchTooLarge
        | hipErrorInvalidConfiguration
        | hipErrorLaunchOutOfResources => ErrorKind::InvalidLaunch,
        // From a launch this also means exceeded launch bounds, which harm nothing.
        hipErrorLaunchFailure if call.contains("Launch") => ErrorKind::InvalidLaunch,
        hipErrorAssert
        | hipErrorECCNotCorrectable
        | hipErrorIllegalAddress
        | hipErrorLaunchFailure
        | hipErrorLaunchTimeOut => ErrorKind::DeviceFault,
        _ => ErrorKind::Driver,
    }
}
