//! Tensors in and out through [DLPack](https://dmlc.github.io/dlpack), without a copy.
//!
//! The host backend's memory is DLPack's CPU. Python's side is a capsule around the pointer, and
//! `examples/pytorch` shows it.
//!
//! ```
//! use polygpu::interop::dlpack::{self, Abi};
//!
//! let stream = polygpu::Context::gpu_or_host()?.stream()?;
//! let managed = dlpack::export(&stream, &stream.upload(&[1.0f32; 6])?, &[2, 3], Abi::Versioned)?;
//! // SAFETY: the tensor is new, and ready on this stream.
//! let tensor = unsafe { dlpack::import::<f32>(&stream, managed, Abi::Versioned)? };
//! assert_eq!((tensor.shape(), stream.download(&tensor)?), (&[2, 3][..], vec![1.0; 6]));
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! # Memory
//!
//! | DLPack's device | Exported for | Imported by |
//! |---|---|---|
//! | `kDLCUDA`, `kDLROCM` | Device memory, and managed memory on AMD | A stream of that device |
//! | `kDLCUDAHost`, `kDLROCMHost` | Pinned and registered memory | Any device of that vendor, and the host backend |
//! | `kDLCUDAManaged` | Managed memory on NVIDIA | Any NVIDIA device |
//! | `kDLCPU` | All memory of the host backend; pinned and managed memory with `Layout::on_cpu` | The host backend, and a GPU whose driver has pinned it |
//!
//! # Layout
//!
//! An import keeps its strides, and its view runs from the first element to the last, gaps included. A
//! negative stride is refused, unless its axis has one element. A tensor has at most 64 axes. A
//! read-only import gives no writable buffer.

mod data_type;
mod export;
mod import;
mod layout;

pub use data_type::{DataType, Element};
pub use export::export;
pub use import::{data_type, import};
pub use layout::{Layout, ToLayout};

use bytemuck::Pod;
use dlpack_ffi::{DLDevice, DLDeviceType};

use crate::backend::MemoryKind;
use crate::memory::{AsView, Buffer, View};
use crate::{Backend, Error, ErrorKind, Rejected, Result};

/// Which of DLPack's two structs a pointer is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Abi {
    /// `DLManagedTensor`, in a capsule named `dltensor`.
    Legacy,
    /// `DLManagedTensorVersioned` of version 1, in a capsule named `dltensor_versioned`.
    Versioned,
}

/// An imported tensor. Its [view](AsView) runs from its first element to its last, gaps included.
pub struct Tensor<T> {
    buffer: Buffer<T>,
    layout: Layout,
}

impl<T: Pod> Tensor<T> {
    /// The size of each axis, the outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.layout.strides
    }

    /// What its producer says that the elements are. `T` may only be their bits.
    pub fn data_type(&self) -> DataType {
        self.layout.data_type
    }

    /// Whether its producer forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.layout.is_read_only
    }

    /// All of the above. [`export()`] takes it, to pass the tensor on as it came.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether it is in row-major order, without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape().iter().zip(self.strides()).zip(layout::packed(self.shape()));
        self.buffer.is_empty()
            || axes.all(|((&size, &stride), packed)| size == 1 || stride == packed)
    }

    /// Its memory, for writing too. It is refused if the producer marked it read-only.
    pub fn into_buffer(self) -> Result<Buffer<T>, Rejected<Self>> {
        if self.is_read_only() {
            return Err(Rejected::new(
                Error::new(ErrorKind::PermissionDenied, "the tensor is read-only"),
                self,
            ));
        }
        Ok(self.buffer)
    }
}

impl<T: Pod> AsView for Tensor<T> {
    type Element = T;

    fn as_view(&self) -> View<'_, T> {
        self.buffer.as_view()
    }
}

impl<T: Pod> std::fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensor({:?} by {:?} in {:?})", self.shape(), self.strides(), self.buffer)
    }
}

/// Where DLPack says this kind of a device's memory is. What the host reaches too is on no device.
fn device_of(backend: Backend, ordinal: usize, kind: MemoryKind) -> DLDevice {
    let own = ordinal as i32;
    let (device_type, device_id) = match (backend, kind) {
        (Backend::Cuda, MemoryKind::Device) => (DLDeviceType::kDLCUDA, own),
        (Backend::Cuda, MemoryKind::Pinned) => (DLDeviceType::kDLCUDAHost, 0),
        (Backend::Cuda, MemoryKind::Managed) => (DLDeviceType::kDLCUDAManaged, 0),
        (Backend::Rocm, MemoryKind::Pinned) => (DLDeviceType::kDLROCMHost, 0),
        (Backend::Rocm, _) => (DLDeviceType::kDLROCM, own),
        _ => (DLDeviceType::kDLCPU, 0),
    };
    DLDevice { device_type, device_id }
}
