//! The driver's function table, and what its status codes mean.

use polygpu_sys::cuda::*;

use crate::backend::vendor::{Table, text_at};
use crate::{Error, ErrorKind};

pub(super) struct Api {
    pub functions: Functions,
}

impl Table for Api {
    type Status = CUresult;
    const ABI: polygpu_sys::Abi = ABI;
    const PRODUCT: &str = "CUDA";

    #[cold]
    fn error(&self, call: &'static str, status: CUresult) -> Error {
        let ask = |function: Option<
            unsafe extern "C" fn(CUresult, *mut *const std::ffi::c_char) -> CUresult,
        >| {
            let mut text = std::ptr::null();
            // SAFETY: it stores a static string, or nothing: the stub fails this call too.
            unsafe {
                function?(status, &mut text);
                text_at(text)
            }
        };
        let name = ask(self.functions.cuGetErrorName).or(status.name().map(Into::into));
        let message = match status {
            CUDA_ERROR_STUB_LIBRARY => Some("it is the toolkit's stub, not a driver".into()),
            CUDA_ERROR_NO_DEVICE => Some("no device".into()),
            CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => Some("driver/library version mismatch".into()),
            _ => ask(self.functions.cuGetErrorString),
        };
        let error = Error::new(kind(status), message.unwrap_or_else(|| "the driver failed".into()));
        let error =
            error.with_native(call, status.0, name.unwrap_or_else(|| "an unknown status".into()));
        match advice(status) {
            Some(advice) => error.with_advice(advice),
            None => error,
        }
    }
}

fn kind(status: CUresult) -> ErrorKind {
    match status {
        CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY => ErrorKind::NoDevice,
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED | CUDA_ERROR_STREAM_CAPTURE_INVALIDATED => {
            ErrorKind::InvalidState
        }
        CUDA_ERROR_NOT_FOUND => ErrorKind::NotFound,
        CUDA_ERROR_NOT_PERMITTED => ErrorKind::PermissionDenied,
        CUDA_ERROR_NOT_SUPPORTED
        | CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
        | CUDA_ERROR_UNSUPPORTED_LIMIT => ErrorKind::Unsupported,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
        | CUDA_ERROR_INVALID_CLUSTER_SIZE => ErrorKind::InvalidLaunch,
        CUDA_ERROR_INVALID_IMAGE
        | CUDA_ERROR_INVALID_PTX
        | CUDA_ERROR_INVALID_SOURCE
        | CUDA_ERROR_NO_BINARY_FOR_GPU
        | CUDA_ERROR_UNSUPPORTED_PTX_VERSION => ErrorKind::InvalidImage,
        CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
        | CUDA_ERROR_DEVICE_UNAVAILABLE
        | CUDA_ERROR_JIT_COMPILER_NOT_FOUND
        | CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
        | CUDA_ERROR_SYSTEM_NOT_READY => ErrorKind::Unavailable,
        CUDA_ERROR_ASSERT
        | CUDA_ERROR_CONTAINED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_EXTERNAL_DEVICE
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUDA_ERROR_TENSOR_MEMORY_LEAK => ErrorKind::DeviceFault,
        _ => ErrorKind::Driver,
    }
}

fn advice(status: CUresult) -> Option<&'static str> {
    Some(match status {
        CUDA_ERROR_STUB_LIBRARY => {
            "the stub is only for linking; take its folder out of LD_LIBRARY_PATH"
        }
        CUDA_ERROR_NO_DEVICE => {
            "if there is an NVIDIA GPU, check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        }
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            "the kernel module and libcuda are of different releases; reboot after a driver upgrade"
        }
        CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "this GPU cannot use the forward-compatibility libcuda; take its `compat` folder out of the loader's path"
        }
        CUDA_ERROR_NOT_PERMITTED => {
            "fabric handles need access to a channel in /dev/nvidia-caps-imex-channels"
        }
        CUDA_ERROR_SYSTEM_NOT_READY => "on a machine with NVSwitch, start nvidia-fabricmanager",
        CUDA_ERROR_DEVICE_UNAVAILABLE => "another process may hold the device in exclusive mode",
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => {
            "use a smaller block, or give the kernel `__launch_bounds__`"
        }
        CUDA_ERROR_MPS_CLIENT_TERMINATED => {
            "the MPS server has ended this client, and the process must be restarted"
        }
        CUDA_ERROR_EXTERNAL_DEVICE => {
            "a device outside CUDA, whose signal a stream waited for, has failed, and the process must be restarted"
        }
        CUDA_ERROR_HARDWARE_STACK_ERROR | CUDA_ERROR_ILLEGAL_ADDRESS => {
            "a kernel queued earlier faulted, and the process must be restarted; compute-sanitizer shows where, \
             and a kernel that recurses may need a larger `KernelLimit::Stack`"
        }
        CUDA_ERROR_INVALID_CLUSTER_SIZE => {
            "use a smaller cluster, or less shared memory; a kernel with `__cluster_dims__()` needs `Launch::cluster`"
        }
        _ if kind(status) == ErrorKind::DeviceFault => {
            "a kernel queued earlier faulted, and the process must be restarted; compute-sanitizer shows where"
        }
        _ => return None,
    })
}
