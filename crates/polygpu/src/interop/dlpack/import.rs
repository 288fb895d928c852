//! Taking over another library's tensor.

use std::any::type_name;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use dlpack_ffi::*;

use super::layout::MAX_AXES;
use super::{Abi, DataType, Element, Layout, Tensor, device_of};
use crate::backend::{Address, MemoryKind, address};
use crate::interop::borrow;
use crate::memory::Borrowed;
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Backend, Error, ErrorKind, Result};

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

/// Takes a tensor over, and calls its deleter after its last use here. It has to be of a type that
/// `T` [holds](Element), where the stream's device can reach it, and without negative strides.
/// Pinned and managed memory are taken too.
///
/// After a failure, the tensor is still the caller's.
///
/// # Safety
/// `managed` points to a valid tensor of that ABI, which nobody else will delete. It is ready once
/// `stream` has done the work queued so far, and is used as
/// [`borrow_memory`](crate::interop::borrow_memory) asks.
pub unsafe fn import<T: Element>(
    stream: &Stream,
    managed: NonNull<c_void>,
    abi: Abi,
) -> Result<Tensor<T>> {
    // SAFETY: the tensor is valid.
    let (tensor, flags) = unsafe { read(managed, abi) }?;
    let data_type = DataType::from_raw(tensor.dtype);
    if !(T::holds(data_type) && data_type.has_size_of::<T>()) {
        let problem = format!("its elements are {data_type}, not `{}`", type_name::<T>());
        return Err(refuse(problem)
            .with_advice("an array of the same size, such as `[u16; 1]`, takes any type"));
    }
    let is_read_only = flags & u64::from(DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    // SAFETY: as above.
    let layout = unsafe { layout(&tensor) }?.read_only(is_read_only);
    let (len, start) = (layout.span().zip(address(tensor.data).checked_add(tensor.byte_offset)))
        .ok_or_else(|| refuse("its size overflows"))?;
    let context = stream.context();
    let kind = kind(context, tensor.device, (len > 0).then_some(start))?;
    let is_called_cpu = tensor.device.device_type == DLDeviceType::kDLCPU;
    let layout = layout.on_cpu(is_called_cpu && kind != MemoryKind::Device);
    let address = match kind {
        MemoryKind::Pinned if len > 0 => {
            context.native().call(|driver| driver.pinned_on_device(start))?
        }
        _ => start,
    };
    let owner = Arc::new(OnceLock::new());
    let memory = Borrowed { kind, address, host: start, is_read_only };
    // SAFETY: the tensor describes that memory, and keeps it alive.
    let buffer = unsafe { borrow(stream, memory, len, Box::new(owner.clone())) }?;
    owner.get_or_init(|| Imported(managed, abi));
    Ok(Tensor { buffer, layout })
}

/// The type of a tensor's elements, by which to choose how to import it. It stays the caller's.
///
/// # Safety
/// `managed` points to a valid tensor of that ABI.
pub unsafe fn data_type(managed: NonNull<c_void>, abi: Abi) -> Result<DataType> {
    // SAFETY: as the caller promises.
    unsafe { read(managed, abi) }.map(|(tensor, _)| DataType::from_raw(tensor.dtype))
}

fn refuse(problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot import the tensor: {problem}"))
}

/// The tensor and its flags.
///
/// # Safety
/// `managed` points to a valid tensor of that ABI.
unsafe fn read(managed: NonNull<c_void>, abi: Abi) -> Result<(DLTensor, u64)> {
    // SAFETY: it is that struct. Of another major version, only the version is read.
    unsafe {
        match abi {
            Abi::Legacy => Ok((managed.cast::<DLManagedTensor>().read().dl_tensor, 0)),
            Abi::Versioned => match managed.cast::<DLPackVersion>().read().major {
                1 => {
                    let DLManagedTensorVersioned { dl_tensor, flags, .. } = managed.cast().read();
                    Ok((dl_tensor, flags))
                }
                major => Err(Error::unsupported(format!("the tensor is of DLPack {major}, not 1"))),
            },
        }
    }
}

/// # Safety
/// Each of the tensor's two lists is null, or has a number for each axis.
unsafe fn layout(tensor: &DLTensor) -> Result<Layout> {
    let rank = usize::try_from(tensor.ndim)
        .ok()
        .filter(|&rank| rank <= MAX_AXES && (rank == 0 || !tensor.shape.is_null()));
    let rank = rank.ok_or_else(|| refuse(format!("it has no shape of 0 to {MAX_AXES} axes")))?;
    // SAFETY: as the caller promises.
    let list = |start: *mut i64| (0..rank).map(move |axis| unsafe { start.add(axis).read() });
    let shape = list(tensor.shape).map(usize::try_from).collect::<Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| refuse("a size is negative"))?;
    let layout = Layout::new(DataType::from_raw(tensor.dtype), &shape);
    if tensor.strides.is_null() {
        return Ok(layout);
    }
    // A stride that is never taken may be anything.
    let strides = list(tensor.strides).zip(&shape).map(|(stride, &size)| {
        usize::try_from(stride).ok().or((size == 1 || shape.contains(&0)).then_some(0))
    });
    let strides: Vec<_> = strides.collect::<Option<_>>().ok_or_else(|| {
        refuse("a stride is negative").with_advice("have its producer make a contiguous copy")
    })?;
    Ok(layout.strides(&strides))
}

/// What kind of memory a tensor on `found` is to `context`, if its device can reach it at all.
/// An empty tensor has no `start`.
fn kind(context: &Context, found: DLDevice, start: Option<Address>) -> Result<MemoryKind> {
    let (device, DLDevice { device_type, device_id }) = (context.device(), found);
    let own = |kind| device_of(device.backend(), device.ordinal(), kind);
    let is_pinned = [DLDeviceType::kDLCUDAHost, DLDeviceType::kDLROCMHost].contains(&device_type);
    let kind = match own(MemoryKind::Device) {
        own if own.device_type == device_type => {
            (own.device_id == device_id).then_some(MemoryKind::Device)
        }
        // To the CPU, what a GPU's driver has pinned is ordinary memory.
        _ if device.backend() == Backend::Host => is_pinned.then_some(MemoryKind::Device),
        // PyTorch calls a pinned tensor the CPU's, so only the driver can tell.
        _ if device_type == DLDeviceType::kDLCPU => match start {
            Some(start) => {
                context.native().call(|driver| driver.pointer_info(start))?.map(|it| it.kind)
            }
            None => None,
        },
        _ => [MemoryKind::Pinned, MemoryKind::Managed]
            .into_iter()
            .find(|&kind| own(kind).device_type == device_type),
    };
    kind.ok_or_else(|| {
        let message = format!(
            "the tensor is on device {device_id} of DLPack's type {}, not on {device}",
            device_type.0
        );
        Error::new(ErrorKind::WrongContext, message)
            .with_advice("have its producer move it to that device, or pin it")
    })
}
