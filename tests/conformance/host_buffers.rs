//! Pinned, registered and managed memory, its guards, and pointer queries.

use std::mem::forget;
use std::sync::Arc;

use polygpu::{Aliased, Capabilities, ErrorKind, HostBuffer, HostWrite, Launch, MemoryKind};

use crate::harness::*;

tests![
    pinned_buffers_start_zeroed_and_work_everywhere,
    registered_buffers_work_everywhere,
    managed_buffers_work_everywhere,
    a_pinned_copy_does_not_wait_for_its_stream,
    writing_a_pinned_source_waits_for_its_upload,
    a_registered_owner_comes_back_with_the_results,
    the_last_part_gives_the_registered_owner_back,
    a_dropped_registration_keeps_its_owner_until_the_work_ends,
    a_failed_registration_gives_the_owner_back,
    a_read_guard_refuses_writers_until_it_goes,
    forgotten_guards_go_on_refusing,
    pointer_queries_name_the_kind_and_range,
];

const LEN: usize = 1001;

/// Uses `host` on each side of each kind of copy and of a kernel.
fn check_everywhere(fx: &Fixture, mut host: HostBuffer<u32>) -> Outcome {
    let (kernels, stream, len) = (fx.basic()?.hurried(4), fx.stream()?, host.len());
    let data = words(60, len);
    let plus = |n: u32| data.iter().map(|word| word.wrapping_add(n)).collect::<Vec<_>>();
    let (mut device, mut pinned) = (stream.alloc(len)?, fx.context.alloc_pinned(len)?);
    host.write()?.copy_from_slice(&data);
    kernels.delay(&stream)?;
    stream.copy(&host, &mut device)?;
    kernels.increment(&stream, &mut device)?;
    stream.copy(&device, &mut host)?;
    kernels.increment(&stream, &mut host)?;
    assert_same(&host.read()?, &plus(2));

    kernels.delay(&stream)?;
    stream.fill(&mut host.slice_mut(1..3)?, 7)?;
    stream.copy(&host.slice(1..4)?, &mut pinned.slice_mut(..3)?)?;
    assert_same(&pinned.read()?[..4], &[7, 7, data[3].wrapping_add(2), 0]);

    kernels.delay(&stream)?;
    stream.copy(&device, &mut host)?;
    stream.upload_into(&data, &mut host)?;
    assert_same(&fx.stream()?.download(&host)?, &data);
    Ok(())
}

fn pinned_buffers_start_zeroed_and_work_everywhere(fx: &Fixture) -> Outcome {
    assert!(fx.context.alloc_pinned::<u32>(0)?.write()?.is_empty());
    // From 2 MiB on, the pages come from elsewhere.
    for len in [LEN, LEN, (1 << 19) + 1] {
        let pinned = fx.context.alloc_pinned(len)?;
        assert_eq!(pinned.kind(), MemoryKind::Pinned);
        assert_same(&pinned.read()?, &vec![0; len]);
        check_everywhere(fx, pinned)?;
        fx.context.trim()?;
    }
    Ok(())
}

fn registered_buffers_work_everywhere(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    assert!(fx.context.register(Vec::<u32>::new())?.read()?.is_empty());
    check_everywhere(fx, fx.context.register(vec![0; LEN])?)?;
    check_everywhere(fx, fx.context.register([0; LEN])?)
}

fn managed_buffers_work_everywhere(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::MANAGED_MEMORY)?;
    let managed = fx.context.alloc_managed(LEN)?;
    assert_eq!(managed.kind(), MemoryKind::Managed);
    check_everywhere(fx, managed)
}

fn a_pinned_copy_does_not_wait_for_its_stream(fx: &Fixture) -> Outcome {
    require(sized(true, false), "a sanitizer may make every launch wait")?;
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let (mut pinned, mut device) =
        (fx.context.alloc_pinned::<u8>(1 << 20)?, stream.alloc(1 << 20)?);
    // This thread may be held up for as long as the kernel runs, but not every time.
    for _ in 0..10 {
        kernels.delay(&stream)?;
        let delay = stream.record()?;
        stream.copy(&pinned, &mut device)?;
        stream.copy(&device, &mut pinned)?;
        if !delay.is_done()? {
            return Ok(stream.synchronize()?);
        }
    }
    Err(Stop::Failed("the copies always outlasted the kernel before them".into()))
}

fn writing_a_pinned_source_waits_for_its_upload(fx: &Fixture) -> Outcome {
    let (kernels, stream, data) = (fx.basic()?, fx.stream()?, words(61, LEN));
    let (mut pinned, mut device) = (fx.context.alloc_pinned(LEN)?, stream.zeros(LEN)?);
    pinned.write()?.copy_from_slice(&data);
    kernels.delay(&stream)?;
    stream.copy(&pinned, &mut device)?;
    pinned.write()?.fill(0);
    assert_same(&stream.download(&device)?, &data);
    Ok(())
}

fn a_registered_owner_comes_back_with_the_results(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    let (kernels, stream, data) = (fx.basic()?, fx.stream()?, words(62, LEN));
    let owner = vec![0u32; LEN];
    let start = owner.as_ptr();
    let registered = fx.context.register(owner)?;
    let mistaken = registered.into_owner::<Box<[u32]>>().expect_err("it is a vector");
    assert_eq!(mistaken.error().kind(), ErrorKind::InvalidArgument);
    let mut registered = mistaken.into_inner();
    kernels.slow_copy(&stream, &stream.upload(&data)?, &mut registered)?;
    let owner: Vec<u32> = registered.into_owner()?;
    assert_same(&owner, &data);
    assert_eq!(owner.as_ptr(), start);
    assert_eq!(fx.context.pointer_info(start.addr() as u64)?, None);
    assert!(fx.context.alloc_pinned::<u32>(1)?.into_owner::<Vec<u32>>().is_err());
    Ok(())
}

fn the_last_part_gives_the_registered_owner_back(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    let (kernels, stream, data) = (fx.basic()?, fx.stream()?, words(63, LEN));
    let (first, second) = fx.context.register(data.clone())?.split_at(LEN / 2)?;
    let early = first.into_owner::<Vec<u32>>().expect_err("there is another part");
    assert_eq!(early.error().state_reason(), Some(polygpu::StateReason::StillShared));
    assert_same(&early.into_inner().join(second)?.into_owner::<Vec<u32>>()?, &data);

    let (first, mut second) = fx.context.register(vec![0u32; 2 * LEN])?.split_at(LEN)?;
    kernels.slow_copy(&stream, &stream.upload(&data)?, &mut second)?;
    drop(second);
    assert_same(&first.into_owner::<Vec<u32>>()?[LEN..], &data);
    Ok(())
}

/// Wipes its elements when it is dropped, and counts as a holder of the `Arc` until then.
pub struct Wiped(pub Vec<u32>, #[expect(dead_code, reason = "only counted")] pub Arc<()>);

impl AsMut<[u32]> for Wiped {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl Drop for Wiped {
    fn drop(&mut self) {
        std::hint::black_box(&mut self.0).fill(0);
    }
}

fn a_dropped_registration_keeps_its_owner_until_the_work_ends(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    let (kernels, stream, data, alive) = (fx.basic()?, fx.stream()?, words(63, LEN), Arc::new(()));
    let mut device = stream.zeros(LEN)?;
    let registered = fx.context.register(Wiped(data.clone(), alive.clone()))?;
    kernels.slow_copy(&stream, &registered, &mut device)?;
    drop(registered);
    fx.context.trim()?;
    assert_eq!(Arc::strong_count(&alive), 1, "the owner was never dropped");
    assert_same(&stream.download(&device)?, &data);
    Ok(())
}

/// An owner of memory that is pinned already.
struct Guarded(HostWrite<'static, u32>);

impl AsMut<[u32]> for Guarded {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

fn a_failed_registration_gives_the_owner_back(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_REGISTRATION)?;
    // An owner must be `'static`, so the buffer lives as long as a child process.
    let ended = fx.in_child(&[], || {
        let data = words(64, LEN);
        let pinned = Box::leak(Box::new(fx.context.register(data.clone())?));
        let Err(rejected) = fx.context.register(Guarded(pinned.write()?)) else {
            return require(false, "this driver pins the same memory twice");
        };
        assert!(rejected.to_string().contains("could not pin"), "{rejected}");
        assert_same(&rejected.into_inner().0, &data);
        fx.check_usable()
    });
    ended?.outcome()
}

fn a_read_guard_refuses_writers_until_it_goes(fx: &Fixture) -> Outcome {
    let (stream, pinned) = (fx.stream()?, fx.context.alloc_pinned::<u32>(4)?);
    let kernel = fx.module(BASIC)?.kernel::<(Aliased<u32>, u32)>("increment")?;
    // SAFETY: the buffer has four elements.
    let increment = || unsafe { stream.launch(&kernel, Launch::linear(4), (&pinned, 4)) };
    let mut device = stream.upload(&[9; 4])?;
    for guard in [pinned.read()?, pinned.read()?] {
        assert_error(increment(), ErrorKind::InvalidState, &["the host is reading"]);
        stream.copy(&pinned, &mut device)?;
        assert_same(&stream.download(&device)?, &guard);
    }
    increment()?;
    assert_same(&pinned.read()?, &[1; 4]);
    Ok(())
}

fn forgotten_guards_go_on_refusing(fx: &Fixture) -> Outcome {
    let (stream, mut pinned) = (fx.stream()?, fx.context.alloc_pinned::<u32>(4)?);
    let mut device = stream.upload(&[9; 4])?;
    forget(pinned.read()?);
    let refusals = [
        stream.copy(&device, &mut pinned),
        stream.fill(&mut pinned, 1),
        stream.upload_into(&[1; 4], &mut pinned),
        pinned.write().map(drop),
    ];
    for refusal in refusals {
        assert_error(refusal, ErrorKind::InvalidState, &["the host is reading"]);
    }
    assert_same(&pinned.read()?, &[0; 4]);

    let mut pinned = fx.context.alloc_pinned::<u32>(4)?;
    forget(pinned.write()?);
    for refusal in [
        stream.copy(&pinned, &mut device),
        stream.download(&pinned).map(drop),
        pinned.read().map(drop),
    ] {
        assert_error(refusal, ErrorKind::InvalidState, &["the host is writing"]);
    }
    assert_same(&stream.download(&device)?, &[9; 4]);
    Ok(())
}

fn pointer_queries_name_the_kind_and_range(fx: &Fixture) -> Outcome {
    let check = |start: u64, kind| -> Outcome {
        let last = start + LEN as u64 - 1;
        for address in [start, last] {
            let known = fx.context.pointer_info(address)?.expect("the driver knows the address");
            assert_eq!((known.kind, known.device), (kind, fx.device().ordinal()));
            assert!(known.range.contains(&start) && known.range.contains(&last), "{known:?}");
        }
        Ok(())
    };
    let ordinary = 0u8;
    for address in [0, (&raw const ordinary).addr() as u64] {
        assert_eq!(fx.context.pointer_info(address)?, None);
    }
    let (device, pinned) = (fx.stream()?.alloc::<u8>(LEN)?, fx.context.alloc_pinned::<u8>(LEN)?);
    check(device.device_ptr().address(), MemoryKind::Device)?;
    check(pinned.device_ptr().address(), MemoryKind::Pinned)?;
    if fx.device().capabilities().contains(Capabilities::MANAGED_MEMORY) {
        let managed = fx.context.alloc_managed::<u8>(LEN)?;
        check(managed.device_ptr().address(), MemoryKind::Managed)?;
    }
    fx.check_usable()
}
