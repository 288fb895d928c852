//! The tensors that users have: of every type, layout and kind of memory.

use std::ffi::c_void;
use std::ptr::NonNull;

use dlpack_ffi::{DLDeviceType, DLManagedTensorVersioned};
use polygpu::interop::dlpack::{self, Abi, DataType, Element, Layout, Tensor};
use polygpu::{AsView, Backend, Capabilities, ErrorKind, F8E4M3, F8E5M2, Stream};

use crate::harness::*;

tests![
    bools_and_small_floats_come_as_bytes_and_keep_their_type,
    our_fp8_types_have_dlpacks_codes,
    any_type_comes_as_an_array_of_its_size,
    a_strided_tensor_goes_out_and_comes_back,
    a_layout_outside_its_memory_is_refused,
    a_stride_that_is_never_taken_may_be_negative,
    our_own_pinned_registered_and_managed_memory_come_back,
    a_tensor_of_the_cpu_is_taken_only_if_it_is_pinned,
    a_read_only_tensor_stays_read_only,
];

const ABI: Abi = Abi::Versioned;
const INVALID: ErrorKind = ErrorKind::InvalidArgument;

/// The struct of a tensor that has been exported, and not deleted.
fn fields<'a>(managed: NonNull<c_void>) -> &'a mut DLManagedTensorVersioned {
    // SAFETY: the tests use each such reference at once.
    unsafe { managed.cast().as_mut() }
}

fn take<T: Element>(stream: &Stream, managed: NonNull<c_void>) -> polygpu::Result<Tensor<T>> {
    // SAFETY: the tests import only what they have exported on this stream.
    unsafe { dlpack::import(stream, managed, ABI) }
}

fn bools_and_small_floats_come_as_bytes_and_keep_their_type(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let bytes = stream.upload(&[1u8, 0, 1])?;
    for (data_type, code, name) in [
        (DataType::BOOL, 6, "bool"),
        (DataType::F8_E4M3FN, 10, "float8_e4m3fn"),
        (DataType::F8_E5M2FNUZ, 13, "float8_e5m2fnuz"),
        (DataType::F4_E2M1FN_X2, 17, "float4_e2m1fn_x2"),
    ] {
        let managed = dlpack::export(&stream, &bytes, &Layout::new(data_type, &[3]), ABI)?;
        assert_eq!(fields(managed).dl_tensor.dtype.code, code);
        // SAFETY: it is new, and ready on this stream.
        let tensor = unsafe {
            assert_eq!(dlpack::data_type(managed, ABI)?, data_type);
            assert_error(dlpack::import::<i8>(&stream, managed, ABI), INVALID, &[name]);
            dlpack::import::<u8>(&stream, managed, ABI)?
        };
        assert_eq!((tensor.data_type(), stream.download(&tensor)?), (data_type, vec![1, 0, 1]));
    }
    let signed = dlpack::export(&stream, &bytes.as_view().cast::<i8>()?, &[3], ABI)?;
    // SAFETY: as above.
    assert_error(unsafe { dlpack::import::<u8>(&stream, signed, ABI) }, INVALID, &["int8"]);
    Ok(take::<i8>(&stream, signed).map(drop)?)
}

fn our_fp8_types_have_dlpacks_codes(fx: &Fixture) -> Outcome {
    assert_eq!(DataType::of::<F8E5M2>(), DataType::new(12, 8, 1));
    let stream = fx.stream()?;
    let managed = dlpack::export(&stream, &stream.zeros::<F8E4M3>(4)?, &[4], ABI)?;
    assert_eq!((fields(managed).dl_tensor.dtype.code, fields(managed).version.minor), (10, 1));
    // SAFETY: it is new, and ready on this stream.
    unsafe {
        assert_error(dlpack::import::<F8E5M2>(&stream, managed, ABI), INVALID, &["e4m3fn"]);
        assert_eq!(dlpack::import::<F8E4M3>(&stream, managed, ABI)?.shape(), [4]);
    }
    Ok(())
}

fn any_type_comes_as_an_array_of_its_size(fx: &Fixture) -> Outcome {
    let (stream, complex) = (fx.stream()?, DataType::new(5, 64, 1));
    let values = stream.upload(&[[1f32, -1.0], [2.0, -2.0]])?;
    let managed = dlpack::export(&stream, &values, &Layout::new(complex, &[2]), ABI)?;
    assert_error(take::<f32>(&stream, managed), INVALID, &["complex64", "f32"]);
    assert_error(take::<[f32; 1]>(&stream, managed), INVALID, &["complex64"]);
    assert_eq!(stream.download(&take::<[f32; 2]>(&stream, managed)?)?, [[1.0, -1.0], [2.0, -2.0]]);
    Ok(())
}

fn a_strided_tensor_goes_out_and_comes_back(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let matrix = stream.upload(&(0..12).collect::<Vec<u32>>())?;
    // Of three rows of four: from the second element on, a transposed block, a column and a repeat.
    for (shape, strides, last) in [([2, 3], [1, 4], 10), ([3, 1], [4, 1], 9), ([5, 2], [0, 1], 2)] {
        let layout = Layout::new(DataType::of::<u32>(), &shape).strides(&strides);
        let managed = dlpack::export(&stream, &matrix.slice(1..)?, &layout, ABI)?;
        // SAFETY: it has two strides.
        let stated = unsafe { fields(managed).dl_tensor.strides.cast::<[i64; 2]>().read() };
        assert_eq!(stated, strides.map(|stride| stride as i64));
        let tensor = take::<u32>(&stream, managed)?;
        assert_eq!((tensor.layout(), tensor.is_contiguous()), (&layout, false));
        assert_eq!(stream.download(&tensor)?, (1..=last).collect::<Vec<_>>());
    }
    Ok(())
}

fn a_layout_outside_its_memory_is_refused(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (values, of) =
        (stream.zeros::<u32>(6)?, |shape: &[_]| Layout::new(DataType::of::<u32>(), shape));
    for (layout, mention) in [
        (of(&[2, 3]).strides(&[4, 1]), "within 6"),
        (of(&[3, 3]).strides(&[usize::MAX / 2 + 1, 1]), "within 6"),
        (of(&[1]).strides(&[usize::MAX]), "within 6"),
        (of(&[2, 3]).strides(&[1]), "2 strides"),
        (of(&[1; 65]), "65 axes"),
        (Layout::new(DataType::BF16, &[6]), "bfloat16"),
    ] {
        assert_error(dlpack::export(&stream, &values, &layout, ABI), INVALID, &[mention]);
    }
    Ok(())
}

fn a_stride_that_is_never_taken_may_be_negative(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let managed = dlpack::export(&stream, &stream.upload(&[4, 5])?, &[1, 2], ABI)?;
    // SAFETY: it has two strides.
    unsafe { fields(managed).dl_tensor.strides.write(-2) };
    assert_eq!(stream.download(&take::<i32>(&stream, managed)?)?, [4, 5]);
    Ok(())
}

/// `memory` holds 1, 2 and 3. It comes back as the same kind, for kernels and for copies.
fn check_round_trip(fx: &Fixture, memory: &impl AsView<Element = u32>) -> Outcome {
    let stream = fx.stream()?;
    let managed = dlpack::export(&stream, memory, &[3], ABI)?;
    let place =
        |managed| (fields(managed).dl_tensor.device.device_type, fields(managed).dl_tensor.data);
    let (first, tensor) = (place(managed), take::<u32>(&stream, managed)?);
    let again = dlpack::export(&stream, &tensor, &[3], ABI)?;
    assert_eq!(place(again), first);
    drop(tensor);
    let mut buffer = take::<u32>(&stream, again)?.into_buffer()?;
    assert_eq!(buffer.device_ptr(), memory.as_view().device_ptr());
    fx.basic()?.increment(&stream, &mut buffer)?;
    assert_eq!(stream.download(&buffer)?, [2, 3, 4]);
    Ok(())
}

fn our_own_pinned_registered_and_managed_memory_come_back(fx: &Fixture) -> Outcome {
    let (stream, mut pinned) = (fx.stream()?, fx.context.alloc_pinned(3)?);
    stream.upload_into(&[1, 2, 3], &mut pinned)?;
    check_round_trip(fx, &pinned)?;
    let empty = dlpack::export(&stream, &pinned.slice(..0)?, &[0, 2], ABI)?;
    assert_eq!(take::<u32>(&stream, empty)?.shape(), [0, 2]);

    fx.require(Capabilities::HOST_REGISTRATION | Capabilities::MANAGED_MEMORY)?;
    check_round_trip(fx, &fx.context.register(vec![0, 1, 2, 3])?.slice(1..)?)?;
    let mut managed = fx.context.alloc_managed(3)?;
    stream.upload_into(&[1, 2, 3], &mut managed)?;
    check_round_trip(fx, &managed)
}

fn a_tensor_of_the_cpu_is_taken_only_if_it_is_pinned(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Host, "the host backend reaches all memory")?;
    let (stream, mut pinned) = (fx.stream()?, fx.context.alloc_pinned(2)?);
    stream.upload_into(&[7u32, 8], &mut pinned)?;
    let (layout, mut ordinary) = (Layout::new(DataType::of::<u32>(), &[2]).on_cpu(true), [0u32; 2]);
    let on_device = dlpack::export(&stream, &stream.zeros::<u32>(2)?, &layout, ABI);
    assert_error(on_device, INVALID, &["device memory"]);
    let managed = dlpack::export(&stream, &pinned, &layout, ABI)?;
    assert_eq!(fields(managed).dl_tensor.device.device_type, DLDeviceType::kDLCPU);
    let start =
        std::mem::replace(&mut fields(managed).dl_tensor.data, ordinary.as_mut_ptr().cast());
    assert_error(take::<u32>(&stream, managed), ErrorKind::WrongContext, &["pin it"]);
    fields(managed).dl_tensor.data = start;
    let tensor = take::<u32>(&stream, managed)?;
    assert_eq!((tensor.layout(), stream.download(&tensor)?), (&layout, vec![7, 8]));
    Ok(())
}

fn a_read_only_tensor_stays_read_only(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let layout = Layout::new(DataType::of::<u32>(), &[4]).read_only(true);
    let tensor =
        take::<u32>(&stream, dlpack::export(&stream, &stream.zeros::<u32>(4)?, &layout, ABI)?)?;
    // A view of it knows too.
    let half = tensor.as_view().slice(2..)?;
    let again = dlpack::export(&stream, &half, &[2], ABI)?;
    assert_eq!(fields(again).flags, 1);
    assert!(take::<u32>(&stream, again)?.is_read_only());
    let legacy = dlpack::export(&stream, &half, &[2], Abi::Legacy);
    assert_error(legacy, ErrorKind::PermissionDenied, &["read-only", "Abi::Versioned"]);
    Ok(())
}
