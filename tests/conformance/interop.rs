//! Handing contexts, streams and memory over. Here the other library is polygpu too, with work that
//! the side under test cannot see.

use std::ptr::null_mut;
use std::sync::Arc;

use dlpack_ffi::{DLDeviceType, DLManagedTensorVersioned};
use polygpu::interop::{self, dlpack};
use polygpu::{Argument, AsView, Backend, DevicePtr, ErrorKind, Stream};

use crate::harness::*;

tests![
    foreign_work_is_ordered_on_both_sides,
    foreign_work_is_captured,
    borrowed_memory_waits_for_its_stream_and_its_owner_outlives_its_uses,
    a_borrowed_stream_is_not_destroyed,
    the_default_stream_can_be_borrowed,
    a_borrowed_context_is_not_destroyed,
    impossible_memory_is_refused,
    an_address_leads_to_the_live_buffer_that_holds_it,
    work_on_raw_addresses_is_ordered_with_their_buffers,
    a_tensor_crosses_dlpack_in_order_and_without_a_copy,
    an_unsuitable_tensor_is_refused_and_stays_the_callers,
];

/// The same native stream, as another library would have it.
fn alias(stream: &Stream, owner: impl Send + Sync + 'static) -> Outcome<Stream> {
    // SAFETY: each test keeps `stream` until the alias has finished.
    Ok(unsafe { interop::borrow_stream(stream.context(), interop::stream_handle(stream)?, owner) }?)
}

fn foreign_work_is_ordered_on_both_sides(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (basic, stream, other) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (foreign, source) = (alias(&stream, ())?, other.upload(&[1, 2, 3])?);
    let (mut input, output) = (other.zeros(3)?, other.zeros(3)?);
    basic.delay(&other)?;
    basic.slow_copy(&other, &source, &mut input)?;
    let uses = &[Argument::reads(&input), Argument::writes(&output)];
    // SAFETY: both have three elements, and are declared.
    interop::enqueue(&stream, uses, |_| unsafe {
        basic.hidden_slow_copy(&foreign, input.device_ptr(), output.device_ptr(), 3)
    })??;
    other.fill(&mut input, 9)?;
    assert_eq!(other.download(&output)?, [1, 2, 3]);
    drop(foreign);
    Ok(interop::synchronize(&fx.context)?)
}

fn foreign_work_is_captured(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (basic, stream) = (fx.basic()?, fx.stream()?);
    let (input, output) = (stream.upload(&[1, 2, 3])?, stream.zeros(3)?);
    let (graph, ()) = fx.context.capture(|capture| {
        let uses = &[Argument::reads(&input), Argument::writes(&output)];
        // SAFETY: both have three elements, and are declared.
        interop::enqueue(capture, uses, |_| unsafe {
            basic.hidden_slow_copy(capture, input.device_ptr(), output.device_ptr(), 3)
        })?
    })?;
    drop(input);
    let _reused = stream.upload(&[7, 7, 7])?;
    // SAFETY: as above.
    unsafe { stream.replay(&graph.instantiate()?)? };
    assert_eq!(fx.stream()?.download(&output)?, [1, 2, 3]);
    Ok(())
}

fn borrowed_memory_waits_for_its_stream_and_its_owner_outlives_its_uses(fx: &Fixture) -> Outcome {
    let (basic, theirs, ours) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (source, mut memory, mut copy) =
        (theirs.upload(&[1, 2, 3])?, theirs.zeros(3)?, ours.zeros(3)?);
    basic.delay(&theirs)?;
    basic.slow_copy(&theirs, &source, &mut memory)?;
    let owner = Arc::new(memory);
    // SAFETY: the owner is the memory, and nothing else uses it from here on.
    let borrowed = unsafe {
        interop::borrow_memory(&alias(&theirs, ())?, owner.device_ptr(), 3, owner.clone())
    }?;
    basic.slow_copy(&ours, &borrowed, &mut copy)?;
    drop(borrowed);
    assert!(Arc::strong_count(&owner) == 2 || ours.is_idle()?);
    assert_eq!(ours.download(&copy)?, [1, 2, 3]);
    fx.context.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

fn a_borrowed_stream_is_not_destroyed(fx: &Fixture) -> Outcome {
    let (basic, stream, owner) = (fx.basic()?, fx.stream()?, Arc::new(()));
    basic.delay(&alias(&stream, owner.clone())?)?;
    fx.context.synchronize()?;
    assert_eq!(Arc::strong_count(&owner), 1);
    basic.check(&stream)
}

fn the_default_stream_can_be_borrowed(fx: &Fixture) -> Outcome {
    // SAFETY: a default stream lives as long as its context.
    let borrow = |handle: usize| unsafe { interop::borrow_stream(&fx.context, handle as _, ()) };
    assert_error(borrow(2), ErrorKind::InvalidArgument, &["default stream"]);
    require(fx.backend != Backend::Host, "the host backend has no default stream")?;
    fx.basic()?.check(&borrow(0)?)
}

fn a_borrowed_context_is_not_destroyed(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Cuda, "only CUDA has handles for contexts")?;
    let (theirs, runtime) = (fx.other_context()?, fx.device().runtime());
    // SAFETY: both contexts outlive what is borrowed.
    let borrow = |handle| unsafe { interop::borrow_context(runtime, handle, ()) };
    assert_eq!(borrow(interop::context_handle(&fx.context)?)?, fx.context);
    let stream = theirs.stream()?;
    let ours = interop::enqueue(&stream, &[], |_| borrow(null_mut()))??;
    assert_eq!(interop::context_handle(&ours)?, interop::context_handle(&theirs)?);
    Basic::new(&ours.compile(BASIC)?)?.check(&ours.stream()?)?;
    drop(ours);
    // SAFETY: the stream is live.
    let misplaced =
        unsafe { interop::borrow_stream(&fx.context, interop::stream_handle(&stream)?, ()) };
    assert_error(misplaced, ErrorKind::WrongContext, &[]);
    assert_eq!(stream.download(&stream.upload(&[7])?)?, [7]);
    Ok(())
}

fn impossible_memory_is_refused(fx: &Fixture) -> Outcome {
    for (address, len) in [(0, 1), (258, 1), (u64::MAX - 3, 2), (256, usize::MAX)] {
        // SAFETY: each is refused before it is used.
        let outcome = unsafe {
            interop::borrow_memory(&fx.stream()?, DevicePtr::<u32>::new(address), len, ())
        };
        assert_error(outcome, ErrorKind::InvalidArgument, &["u32"]);
    }
    Ok(())
}

fn a_tensor_crosses_dlpack_in_order_and_without_a_copy(fx: &Fixture) -> Outcome {
    let (basic, producer, consumer) = (fx.basic()?, fx.stream()?, fx.stream()?);
    for abi in [dlpack::Abi::Legacy, dlpack::Abi::Versioned] {
        let (source, mut values) = (producer.upload(&[1, 2, 3, 4, 5, 6, 7])?, producer.zeros(7)?);
        basic.slow_copy(&producer, &source, &mut values)?;
        let start = values.slice(1..)?.device_ptr();
        let managed = dlpack::export(&consumer, &values.slice(1..)?, &[3, 2], abi)?;
        drop(values);
        let _reused = producer.zeros::<u32>(7)?;
        // SAFETY: the tensor is ready on that stream.
        let tensor = unsafe { dlpack::import::<u32>(&consumer, managed, abi) }?;
        assert_eq!(
            (tensor.shape(), tensor.strides(), tensor.is_contiguous()),
            (&[3, 2][..], &[2, 1][..], true)
        );
        assert_eq!(
            (tensor.as_view().device_ptr(), fx.stream()?.download(&tensor)?),
            (start, vec![2, 3, 4, 5, 6, 7])
        );
        let used = fx.context.memory_cache_stats()?.used_bytes;
        drop(tensor);
        assert!(fx.context.memory_cache_stats()?.used_bytes < used, "the deleter was not called");
    }
    Ok(())
}

fn an_unsuitable_tensor_is_refused_and_stays_the_callers(fx: &Fixture) -> Outcome {
    let (stream, abi) = (fx.stream()?, dlpack::Abi::Versioned);
    let values = stream.upload(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    assert_error(
        dlpack::export(&stream, &values, &[2, 2], abi),
        ErrorKind::InvalidArgument,
        &["[2, 2]"],
    );
    let managed = dlpack::export(&stream, &values, &[2, 3], abi)?;
    let fields = managed.cast::<DLManagedTensorVersioned>();
    // SAFETY: the tensor is ours, and whatever an edit makes invalid is refused.
    let import = |edit: fn(&mut DLManagedTensorVersioned), mut axes: [i64; 4]| unsafe {
        let (original, mut edited) = (fields.read(), fields.read());
        (edited.dl_tensor.shape, edited.dl_tensor.strides) =
            (axes.as_mut_ptr(), axes.as_mut_ptr().add(2));
        edit(&mut edited);
        fields.write(edited);
        dlpack::import::<f32>(&stream, managed, abi).inspect_err(|_| fields.write(original))
    };
    let (whole, invalid) = ([2, 3, 3, 1], ErrorKind::InvalidArgument);
    assert_error(import(|it| it.version.major = 2, whole), ErrorKind::Unsupported, &["DLPack 2"]);
    assert_error(
        import(|it| it.dl_tensor.device.device_type = DLDeviceType::kDLMetal, whole),
        ErrorKind::WrongContext,
        &["type 8"],
    );
    assert_error(import(|it| it.dl_tensor.dtype.bits = 16, whole), invalid, &["f32"]);
    assert_error(import(|it| it.dl_tensor.ndim = -1, whole), invalid, &["axes"]);
    assert_error(import(|it| it.dl_tensor.byte_offset = 1, whole), invalid, &["cannot be at"]);
    assert_error(import(|_| (), [2, 3, -3, 1]), invalid, &["negative"]);
    assert_error(import(|_| (), [i64::MAX, 3, 3, 1]), invalid, &["overflows"]);

    let columns = import(|it| (it.flags, it.dl_tensor.byte_offset) = (1, 4), [2, 2, 3, 1])?;
    assert_eq!(
        (columns.is_contiguous(), stream.download(&columns)?),
        (false, vec![2.0, 3.0, 4.0, 5.0, 6.0])
    );
    assert_error(
        columns.into_buffer().map_err(Into::into),
        ErrorKind::PermissionDenied,
        &["read-only"],
    );
    Ok(())
}

fn an_address_leads_to_the_live_buffer_that_holds_it(fx: &Fixture) -> Outcome {
    let (stream, mut addresses) = (fx.stream()?, interop::AddressMap::new());
    let whole = stream.upload(&[1u8, 2, 3, 4])?;
    let start = whole.device_ptr().address();
    let rest_from = |addresses: &interop::AddressMap, address| {
        addresses.find(address).map(|rest| stream.download(&rest).expect("it is readable"))
    };
    addresses.insert(&whole);
    addresses.insert(&stream.alloc::<u8>(0)?);
    assert_eq!(rest_from(&addresses, start + 1), Some(vec![2, 3, 4]));
    for outside in [0, start - 1, start + 4, u64::MAX] {
        assert_eq!(rest_from(&addresses, outside), None);
    }
    let (front, back) = whole.split_at(2)?;
    addresses.insert(&back);
    addresses.insert(&front);
    assert_eq!(rest_from(&addresses, start + 1), Some(vec![2]));
    drop(front);
    assert_eq!(rest_from(&addresses, start + 1), None);
    assert_eq!(rest_from(&addresses, start + 2), Some(vec![3, 4]));
    Ok(())
}

fn work_on_raw_addresses_is_ordered_with_their_buffers(fx: &Fixture) -> Outcome {
    let (kernels, ours, theirs) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (source, target) = (ours.upload(&[7u32; 4])?, ours.zeros::<u32>(6)?);
    let mut addresses = interop::AddressMap::new();
    [&source, &target].into_iter().for_each(|buffer| addresses.insert(buffer));
    let [from, to] = [source.device_ptr().address(), target.device_ptr().address() + 8]
        .map(|address| addresses.find(address).expect("it was entered"));
    // SAFETY: the memory is writable, and the two buffers differ.
    let mut written = unsafe { to.as_view().cast()?.assume_mut() };
    kernels.slow_copy(&theirs, &from.as_view().cast()?, &mut written)?;
    assert_eq!(ours.download(&target)?, [0, 0, 7, 7, 7, 7]);
    Ok(())
}
