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

use std::any::type_name;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use dlpack_ffi::*;

use crate::backend::{Number, address, dlpack_device, pointer};
use crate::memory::Access;
use crate::memory::Allocation;
use crate::{
    AsView, Buffer, DevicePtr, Error, ErrorKind, MemoryKind, Pod, Rejected, Result, Stream,
    TensorElement, View,
};

const MAX_AXES: usize = 64;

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
    shape: Vec<usize>,
    strides: Vec<usize>,
    is_read_only: bool,
}

impl<T: Pod> Tensor<T> {
    /// The size of each axis, the outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Whether it is in row-major order, without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).zip(packed(&self.shape));
        self.buffer.is_empty()
            || axes.all(|((&size, &stride), packed)| size == 1 || stride == packed)
    }

    /// Its memory, for writing too. It is refused if the producer marked it read-only.
    pub fn into_buffer(self) -> Result<Buffer<T>, Rejected<Self>> {
        if self.is_read_only {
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
        write!(f, "Tensor({:?} by {:?} in {:?})", self.shape, self.strides, self.buffer)
    }
}

fn packed(shape: &[usize]) -> Vec<usize> {
    let product =
        |sizes: &[usize]| sizes.iter().fold(1, |all: usize, &size| all.saturating_mul(size));
    (1..=shape.len()).map(|axis| product(&shape[axis..])).collect()
}

fn data_type<T: TensorElement>() -> DLDataType {
    let code = match T::NUMBER {
        Number::Signed => DLDataTypeCode::kDLInt,
        Number::Unsigned => DLDataTypeCode::kDLUInt,
        Number::Float => DLDataTypeCode::kDLFloat,
        Number::BrainFloat => DLDataTypeCode::kDLBfloat,
    };
    DLDataType { code: code.0 as u8, bits: 8 * size_of::<T>() as u8, lanes: 1 }
}

/// All that an exported tensor points to. It starts with the struct that the consumer gets.
#[repr(C)]
struct Exported<M> {
    managed: M,
    loan: Loan,
}

struct Loan {
    /// The shape, and then the strides.
    axes: Vec<i64>,
    allocation: Arc<Allocation>,
    consumer: Stream,
}

impl Loan {
    fn claim(&self) -> Result<u64> {
        self.consumer.timeline()?;
        self.consumer.submit([Access::new(&self.allocation, true)], |_, _| Ok(()))
    }
}

/// # Safety
/// `managed` is what `export` returned, and is not used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: it is the start of that box.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported<M>>()) };
    // Whoever gets the memory next comes after the consumer's work. A failure means a dead context.
    let _ = exported.loan.claim();
}

/// Lends `memory` out as a row-major tensor, which keeps it alive until its deleter is called.
///
/// The tensor is ready on `consumer`, the stream that its receiver will use, and the memory is reused
/// only after that stream's work. If the CPU can reach it, this waits until it is ready. To use the
/// memory here again while it is lent out, first [`enqueue`](super::enqueue) a write of it on `consumer`.
/// Do not shrink it or put it to sleep while the receiver uses it.
pub fn export<T: TensorElement>(
    consumer: &Stream,
    memory: &impl AsView<Element = T>,
    shape: &[usize],
    abi: Abi,
) -> Result<NonNull<c_void>> {
    let view = memory.as_view();
    let len = shape.iter().try_fold(1, |all: usize, &size| all.checked_mul(size));
    let axes: Result<Vec<i64>, _> =
        shape.iter().copied().chain(packed(shape)).map(i64::try_from).collect();
    let Some(axes) = axes.ok().filter(|_| len == Some(view.len()) && shape.len() <= MAX_AXES)
    else {
        return Err(Error::invalid(format!(
            "the shape {shape:?} is not one of {} elements and at most {MAX_AXES} axes",
            view.len()
        )));
    };
    let region = view.region(true);
    let mut loan =
        Loan { axes, allocation: region.access.allocation.clone(), consumer: consumer.clone() };
    let (device, kind) = (view.context().device(), loan.allocation.kind);
    loan.claim()?;
    if device.info().is_cpu || kind != MemoryKind::Device {
        consumer.synchronize()?;
    } else {
        super::stream_handle(consumer)?;
    }
    let axes = loan.axes.as_mut_ptr();
    let dl_tensor = DLTensor {
        data: pointer(if view.is_empty() { 0 } else { region.place().address() }),
        device: dlpack_device(device.backend(), device.ordinal(), kind),
        ndim: shape.len() as i32,
        dtype: data_type::<T>(),
        shape: axes,
        strides: axes.wrapping_add(shape.len()),
        byte_offset: 0,
    };
    fn leak<M>(managed: M, loan: Loan) -> NonNull<c_void> {
        NonNull::from(Box::leak(Box::new(Exported { managed, loan }))).cast()
    }
    let (manager_ctx, version) = (std::ptr::null_mut(), DLPackVersion { major: 1, minor: 0 });
    Ok(match abi {
        Abi::Legacy => {
            leak(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) }, loan)
        }
        Abi::Versioned => leak(
            DLManagedTensorVersioned {
                version,
                manager_ctx,
                deleter: Some(delete),
                flags: 0,
                dl_tensor,
            },
            loan,
        ),
    })
}

/// Calls a tensor's deleter when dropped.
struct Imported(NonNull<c_void>, Abi);

// SAFETY: DLPack has deleters work from any thread, and nothing else is done with the pointer.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        let (legacy, versioned) = (
            self.0.as_ptr().cast::<DLManagedTensor>(),
            self.0.as_ptr().cast::<DLManagedTensorVersioned>(),
        );
        // SAFETY: the tensor is ours, and is the struct that its ABI says.
        unsafe {
            match self.1 {
                _ if !crate::process::is_live() => None,
                Abi::Legacy => (*legacy).deleter.map(|delete| delete(legacy)),
                Abi::Versioned => (*versioned).deleter.map(|delete| delete(versioned)),
            }
        };
    }
}

/// Takes a tensor over, and calls its deleter after its last use here. It has to be of `T`, in
/// the memory of the stream's device, and without negative strides.
///
/// After a failure, the tensor is still the caller's.
///
/// # Safety
/// `managed` points to a valid tensor of that ABI, which nobody else will delete. It is ready once
/// `stream` has done the work queued so far, and is used as [`borrow_memory`](super::borrow_memory) asks.
pub unsafe fn import<T: TensorElement>(
    stream: &Stream,
    managed: NonNull<c_void>,
    abi: Abi,
) -> Result<Tensor<T>> {
    let refuse = |problem: String| Error::invalid(format!("cannot import the tensor: {problem}"));
    // SAFETY: it is that struct. Of another major version, only the version is read.
    let (tensor, flags) = unsafe {
        match abi {
            Abi::Legacy => (managed.cast::<DLManagedTensor>().read().dl_tensor, 0),
            Abi::Versioned => match managed.cast::<DLPackVersion>().read().major {
                1 => {
                    let DLManagedTensorVersioned { dl_tensor, flags, .. } = managed.cast().read();
                    (dl_tensor, flags)
                }
                major => {
                    return Err(Error::unsupported(format!(
                        "the tensor is of DLPack {major}, not 1"
                    )));
                }
            },
        }
    };
    let device = stream.context().device();
    let (DLDevice { device_type, device_id }, own) =
        (tensor.device, dlpack_device(device.backend(), device.ordinal(), MemoryKind::Device));
    if (device_type, device_id) != (own.device_type, own.device_id) {
        let message = format!(
            "the tensor is on device {device_id} of DLPack's type {}, not on {device}",
            device_type.0
        );
        return Err(Error::new(ErrorKind::WrongContext, message));
    }
    let [found, wanted] = [tensor.dtype, data_type::<T>()].map(|it| (it.code, it.bits, it.lanes));
    if found != wanted {
        return Err(refuse(format!(
            "its (code, bits, lanes) are {found:?}, and those of `{}` are {wanted:?}",
            type_name::<T>()
        )));
    }
    let rank = usize::try_from(tensor.ndim)
        .ok()
        .filter(|&rank| rank <= MAX_AXES && (rank == 0 || !tensor.shape.is_null()));
    let rank = rank.ok_or_else(|| refuse(format!("it has no shape of 0 to {MAX_AXES} axes")))?;
    let list = |start: *mut i64| {
        // SAFETY: both lists have a number for each axis.
        let numbers = (0..rank).map(|axis| usize::try_from(unsafe { start.add(axis).read() }));
        numbers
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| refuse("a size or a stride is negative".into()))
    };
    let shape = list(tensor.shape)?;
    let strides = if tensor.strides.is_null() { packed(&shape) } else { list(tensor.strides)? };
    let mut axes = shape.iter().zip(&strides);
    let len = match shape.contains(&0) {
        true => Some(0),
        false => axes.try_fold(1, |len: usize, (size, &stride)| {
            len.checked_add((size - 1).checked_mul(stride)?)
        }),
    };
    let (len, start) = len
        .zip(address(tensor.data).checked_add(tensor.byte_offset))
        .ok_or_else(|| refuse("its size overflows".into()))?;
    let owner = Arc::new(OnceLock::new());
    // SAFETY: the tensor describes that memory, and keeps it alive.
    let buffer =
        unsafe { super::borrow_memory(stream, DevicePtr::new(start), len, owner.clone()) }?;
    owner.get_or_init(|| Imported(managed, abi));
    Ok(Tensor {
        buffer,
        shape,
        strides,
        is_read_only: flags & u64::from(DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
    })
}
