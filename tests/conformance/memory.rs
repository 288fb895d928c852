//! Buffers, views, copies and fills.

use std::fmt::Debug;

use polygpu::{AsView, AsViewMut, Backend, ErrorKind, HostOptions, Pod, Runtime, Stream};

use crate::harness::*;

tests![
    bytes_survive_a_round_trip,
    an_upload_is_finished_with_its_source_on_return,
    zeros_are_zero_in_reused_memory,
    views_copy_exactly_their_range,
    views_split_and_cast,
    a_range_outside_a_buffer_is_refused,
    fill_writes_exactly_its_range_for_any_element,
    a_large_wide_fill_writes_exactly_its_range,
    empty_buffers_work,
    zero_sized_elements_work,
    a_length_mismatch_changes_nothing,
    an_overflowing_size_is_refused,
    out_of_memory_leaves_the_context_usable,
    dropped_buffers_give_their_memory_back,
];

fn bytes_survive_a_round_trip(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    for len in [1, 3, 4097, 64 << 10, (64 << 10) + 1, sized(5_000_011, 70_001)] {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
        let (buffer, mut copy) = (stream.upload(&bytes)?, stream.alloc(len)?);
        assert_eq!((buffer.len(), buffer.context()), (len, &fx.context));
        stream.copy(&buffer, &mut copy)?;
        let mut copied = vec![0; len];
        stream.download_into(&copy, &mut copied)?;
        assert!(stream.download(&buffer)? == bytes, "the upload of {len} bytes differs");
        assert!(copied == bytes, "the copy of {len} bytes differs");
    }
    Ok(())
}

fn an_upload_is_finished_with_its_source_on_return(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    for len in [16, sized(1 << 20, 20_000)] {
        let (from, mut buffer) = (stream.zeros(1)?, stream.alloc(len)?);
        let mut source = vec![7; len];
        kernels.slow_copy(&stream, &from, &mut buffer)?;
        stream.upload_into(&source, &mut buffer)?;
        std::hint::black_box(&mut source).fill(0);
        assert_same(&stream.download(&buffer)?, &vec![7; len]);
        std::hint::black_box(source);
    }
    Ok(())
}

fn zeros_are_zero_in_reused_memory(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    drop(stream.upload(&[u64::MAX; 100])?);
    fx.context.synchronize()?;
    assert_same(&stream.download(&stream.zeros::<u64>(100)?)?, &[0; 100]);
    Ok(())
}

fn views_copy_exactly_their_range(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (source, mut target) = (stream.upload(&[0u16, 1, 2, 3, 4, 5])?, stream.upload(&[9u16; 6])?);
    stream.copy(&source.slice(1..)?.slice(2..=3)?, &mut target.slice_mut(1..3)?)?;
    stream.upload_into(&[7], &mut target.slice_mut(2..)?.slice_mut(2..3)?)?;
    assert_eq!(stream.download(&target)?, [9, 3, 4, 9, 7, 9]);
    assert_eq!(stream.download(&source.slice(4..)?)?, [4, 5]);
    Ok(())
}

fn views_split_and_cast(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let mut buffer = stream.upload(&[1.0f32, 2.0, 0.0, 0.0])?;
    let (front, mut back) = buffer.as_view_mut().split_at(2)?;
    stream.copy(&front, &mut back)?;
    let bits = stream.download(&buffer.as_view().cast::<u32>()?)?;
    assert_eq!(bits, [1.0, 2.0, 1.0, 2.0].map(f32::to_bits));
    for misfit in [buffer.slice(..3)?, buffer.slice(1..3)?] {
        assert_error(misfit.cast::<u64>(), ErrorKind::InvalidArgument, &["u64"]);
    }
    Ok(())
}

fn a_range_outside_a_buffer_is_refused(fx: &Fixture) -> Outcome {
    let mut buffer = fx.stream()?.zeros::<u32>(6)?;
    for (start, end) in [(0, 7), (7, 7), (5, 2), (usize::MAX - 1, usize::MAX)] {
        assert_error(buffer.slice(start..end), ErrorKind::InvalidArgument, &["6 elements"]);
        assert_error(buffer.slice_mut(start..=end), ErrorKind::InvalidArgument, &["6 elements"]);
    }
    assert_error(buffer.slice(..2)?.slice(..3), ErrorKind::InvalidArgument, &["2 elements"]);
    assert!(buffer.slice(6..)?.is_empty());
    Ok(())
}

fn check_fill<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> Outcome {
    // The longest is past what one small upload holds.
    for len in [1, 37, sized(300_000, 70_000) / size_of::<T>()] {
        let mut buffer = stream.zeros::<T>(len + 2)?;
        stream.fill(&mut buffer.slice_mut(1..=len)?, value)?;
        let mut expected = vec![T::zeroed(); len + 2];
        expected[1..=len].fill(value);
        assert_same(&stream.download(&buffer)?, &expected);
    }
    Ok(())
}

fn fill_writes_exactly_its_range_for_any_element(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    check_fill(&stream, 0xa5u8)?;
    check_fill(&stream, 0x1234u16)?;
    check_fill(&stream, -1.5f32)?;
    check_fill(&stream, 0x0102_0304_0506_0708u64)?;
    check_fill(&stream, u64::MAX)?;
    check_fill(&stream, [1u8, 2, 3])?;
    check_fill(&stream, [7u8; 3])?;
    check_fill(&stream, [1u16, 2, 3, 4, 5])?;
    check_fill(&stream, [1.0f32, 2.0, 3.0])?;

    // Four-byte elements at an odd address.
    let mut bytes = stream.zeros::<u8>(10)?;
    stream.fill(&mut bytes.slice_mut(1..9)?.cast()?, [1u8, 2, 3, 4])?;
    assert_eq!(stream.download(&bytes)?, [0, 1, 2, 3, 4, 1, 2, 3, 4, 0]);
    Ok(())
}

fn a_large_wide_fill_writes_exactly_its_range(fx: &Fixture) -> Outcome {
    fn check<T: Pod>(stream: &Stream, value: T, offset: usize, bytes: usize) -> Outcome {
        let expected = bytemuck::bytes_of(&value).repeat(bytes.div_ceil(size_of::<T>()));
        let (mut buffer, end) = (stream.zeros::<u8>(expected.len() + 64)?, offset + expected.len());
        stream.synchronize()?;
        stream.fill(&mut buffer.slice_mut(offset..end)?.cast()?, value)?;
        let found = stream.download(&buffer)?;
        assert!(found[offset..end] == expected, "the fill from byte {offset} on is wrong");
        assert!(found[..offset].iter().chain(&found[end..]).all(|&byte| byte == 0));
        Ok(())
    }
    // On NVIDIA these first fills have a kernel loaded, which the later ones use.
    fx.isolated(|| {
        let stream = fx.stream()?;
        let mut buffer = stream.alloc(sized(8 * MIB, 1))?;
        for _ in 0..4 {
            stream.fill(&mut buffer, 0.1f64).and_then(|()| stream.synchronize())?;
        }
        check(&stream, 0.1f64, 0, sized(64, 1) * MIB)?;
        check(&stream, 0.1f64, 8, 300_008)?;
        check(&stream, [1f32, 2.0, 3.0], 4, 300_001)?;
        check(&stream, [1u8, 2, 3], 15, 300_000)?;
        check(&stream, std::array::from_fn::<u8, 17, _>(|it| it as u8 + 1), 1, 300_000)?;
        check(&stream, std::array::from_fn::<u16, 1024, _>(|it| it as u16 + 1), 2, 300_000)
    })
}

fn check_no_bytes<T: Pod + PartialEq + Debug>(fx: &Fixture, elements: &[T]) -> Outcome {
    let stream = fx.stream()?;
    let (uploaded, mut zeroed) = (stream.upload(elements)?, stream.zeros::<T>(elements.len())?);
    stream.copy(&uploaded, &mut zeroed)?;
    stream.fill(&mut zeroed, T::zeroed())?;
    stream.upload_into(elements, &mut zeroed)?;
    stream.download_into(&zeroed, &mut elements.to_vec())?;
    assert_eq!(stream.download(&zeroed.slice(..)?)?, elements);
    assert_eq!(uploaded.is_empty(), elements.is_empty());
    Ok(stream.synchronize()?)
}

fn empty_buffers_work(fx: &Fixture) -> Outcome {
    check_no_bytes::<f32>(fx, &[])
}

fn zero_sized_elements_work(fx: &Fixture) -> Outcome {
    check_no_bytes(fx, &[(); 5])
}

fn a_length_mismatch_changes_nothing(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (mut short, mut long) = (stream.upload(&[1u8; 13])?, stream.upload(&[2u8; 17])?);
    let mut host = [3; 17];
    let attempts = [
        stream.copy(&short, &mut long),
        stream.copy(&long, &mut short),
        stream.upload_into(&host, &mut short),
        stream.upload_into(&host[..13], &mut long),
        stream.download_into(&short, &mut host),
        stream.download_into(&long, &mut host[..13]),
    ];
    for attempt in attempts {
        assert_error(attempt, ErrorKind::InvalidArgument, &["13", "17"]);
    }
    assert_eq!(host, [3; 17]);
    assert_eq!(stream.download(&short)?, [1; 13]);
    assert_eq!(stream.download(&long)?, [2; 17]);
    Ok(())
}

fn an_overflowing_size_is_refused(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    // The first wraps round to eight bytes.
    for len in [usize::MAX / 8 + 2, usize::MAX / 8, usize::MAX] {
        assert_error(stream.alloc::<u64>(len), ErrorKind::InvalidArgument, &["overflows"]);
        assert_error(stream.zeros::<u64>(len), ErrorKind::InvalidArgument, &["overflows"]);
    }
    fx.check_usable()
}

fn out_of_memory_leaves_the_context_usable(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let kept = stream.upload(&[5u32; 4])?;
    for bytes in [4 * fx.device().total_memory(), isize::MAX as usize] {
        assert_error(stream.alloc::<u8>(bytes), ErrorKind::OutOfMemory, &[&bytes.to_string()]);
    }
    assert_eq!(stream.download(&kept)?, [5; 4]);
    fx.check_usable()
}

fn dropped_buffers_give_their_memory_back(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "a GPU's free memory depends on other processes")?;
    let runtime = Runtime::host(&HostOptions::new().memory_bytes(1 << 20))?;
    let context = runtime.device(0)?.primary_context()?;
    let (stream, free) = (context.stream()?, context.free_memory()?);
    for _ in 0..20 {
        let _most = stream.zeros::<u8>(700_000)?;
        assert_error(stream.alloc::<u8>(700_000), ErrorKind::OutOfMemory, &[]);
    }
    context.synchronize()?;
    assert_eq!(context.free_memory()?, free);
    Ok(())
}
