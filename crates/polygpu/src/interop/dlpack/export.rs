//! Lending our memory to another library.

use std::any::type_name;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use dlpack_ffi::*;

use super::layout::MAX_AXES;
use super::{Abi, Layout, ToLayout, device_of};
use crate::backend::{MemoryKind, Owner, pointer};
use crate::interop::{lend, stream_handle};
use crate::memory::{Access, Allocation, AsView};
use crate::stream::Stream;
use crate::{Backend, Error, ErrorKind, Result};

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
    is_read_only: bool,
    consumer: Stream,
    _no_bursts: Option<Owner>,
}

impl Loan {
    fn claim(&self) -> Result<u64> {
        self.consumer.timeline()?;
        let access = Access::new(&self.allocation, !self.is_read_only);
        // A graph's result may be lent once for all its replays, whatever it holds now.
        self.consumer.context().admit([access])?;
        self.consumer.submit_admitted([access.tracked()].into_iter(), |_, _| Ok(()))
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

/// Lends `memory` out as a tensor, which keeps it alive until its deleter is called.
///
/// `layout` is a shape, for a row-major tensor of all of `memory`. Or it is a [`Layout`], with any
/// strides and any type of the size of `T`: the tensor then starts where `memory` does, and lies within it.
///
/// The tensor is ready on `consumer`, the stream that its receiver will use, and the memory is reused
/// only after that stream's work. If the CPU can reach it, this waits until it is ready. To use the
/// memory here again while it is lent out, first [`enqueue`](crate::interop::enqueue) a write of it on
/// `consumer`. Do not shrink it or put it to sleep while the receiver uses it.
///
/// Memory that was imported as read-only goes out so marked. The legacy struct has no such mark, so
/// there it is `PermissionDenied`.
///
/// ```
/// use polygpu::interop::dlpack::{self, Abi};
///
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let matrix = stream.zeros::<f32>(6)?;
/// // The library that takes this pointer calls its deleter.
/// let managed = dlpack::export(&stream, &matrix, &[2, 3], Abi::Versioned)?;
/// # Ok::<(), polygpu::Error>(())
/// ```
pub fn export<T: Pod>(
    consumer: &Stream,
    memory: &impl AsView<Element = T>,
    layout: &(impl ToLayout<T> + ?Sized),
    abi: Abi,
) -> Result<NonNull<c_void>> {
    let view = memory.as_view();
    let layout = layout.to_layout(view.len())?;
    let axes = axes::<T>(&layout, view.len())
        .map_err(|problem| Error::invalid(format!("cannot export the tensor: {problem}")))?;
    let region = view.region(true);
    let allocation = region.access.allocation.clone();
    let is_read_only = layout.is_read_only || allocation.is_read_only();
    if is_read_only && abi == Abi::Legacy {
        let message = "the tensor is read-only, which DLPack's legacy struct cannot say";
        return Err(Error::new(ErrorKind::PermissionDenied, message)
            .with_advice("export it with `Abi::Versioned`, or export a copy"));
    }
    let (device, kind) = (view.context().device(), allocation.kind);
    let cpu_reaches_it = device.info().is_cpu || kind != MemoryKind::Device;
    if layout.is_on_cpu && !cpu_reaches_it {
        return Err(Error::invalid("cannot export device memory as a tensor of the CPU"));
    }
    let backend = if layout.is_on_cpu { Backend::Host } else { device.backend() };
    let _no_bursts = lend(view.context(), None)?;
    let mut loan = Loan { axes, allocation, is_read_only, consumer: consumer.clone(), _no_bursts };
    loan.claim()?;
    if cpu_reaches_it {
        consumer.synchronize()?;
    } else {
        stream_handle(consumer)?;
    }
    let (axes, rank) = (loan.axes.as_mut_ptr(), layout.shape.len());
    let dl_tensor = DLTensor {
        data: pointer(if layout.shape.contains(&0) { 0 } else { region.place().address() }),
        device: device_of(backend, device.ordinal(), kind),
        ndim: rank as i32,
        dtype: layout.data_type.to_raw(),
        shape: axes,
        strides: axes.wrapping_add(rank),
        byte_offset: 0,
    };
    fn leak<M>(managed: M, loan: Loan) -> NonNull<c_void> {
        NonNull::from(Box::leak(Box::new(Exported { managed, loan }))).cast()
    }
    let manager_ctx = std::ptr::null_mut();
    Ok(match abi {
        Abi::Legacy => {
            leak(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) }, loan)
        }
        Abi::Versioned => leak(
            DLManagedTensorVersioned {
                version: DLPackVersion { major: 1, minor: layout.data_type.minor_version() },
                manager_ctx,
                deleter: Some(delete),
                flags: if is_read_only { DLPACK_FLAG_BITMASK_READ_ONLY.into() } else { 0 },
                dl_tensor,
            },
            loan,
        ),
    })
}

/// The shape and then the strides, if they describe `T`s within `len` of them.
fn axes<T>(layout: &Layout, len: usize) -> Result<Vec<i64>, String> {
    let Layout { data_type, shape, strides, .. } = layout;
    if !data_type.has_size_of::<T>() {
        return Err(format!("a {data_type} is not of the size of `{}`", type_name::<T>()));
    }
    if shape.len() > MAX_AXES {
        return Err(format!("it has {} axes, and may have {MAX_AXES}", shape.len()));
    }
    if strides.len() != shape.len() {
        return Err(format!("the shape {shape:?} needs {} strides", shape.len()));
    }
    let axes = shape.iter().chain(strides).map(|&number| i64::try_from(number).ok());
    let within = layout.span().filter(|&span| span <= len).and_then(|_| axes.collect());
    within.ok_or_else(|| format!("{shape:?} by {strides:?} does not lie within {len} elements"))
}
