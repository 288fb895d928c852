//! Shared buffers and IPC handles.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use polygpu::share::{SharedBuffer, SharedDescriptor, SharedOptions};
use polygpu::vmm::{Location, Protection, Transport};
use polygpu::{Context, ErrorKind, Runtime, Stream};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Fabric, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    each_release_imports_an_fd_by_its_own_convention,
    fabric_that_is_not_permitted_falls_back_and_says_so_unless_it_is_required,
    permitted_fabric_travels_as_plain_bytes_while_the_exporter_lives,
    another_device_imports_the_memory,
    a_descriptor_from_the_other_vendor_is_refused_before_the_driver,
    a_foreign_fd_is_refused_and_changes_nothing,
    an_import_of_the_wrong_size_cannot_be_mapped,
    ipc_handles_share_memory_and_order_in_another_process,
    failing_each_call_of_sharing_gives_an_error_and_leaks_nothing,
];

fn filled(stream: &Stream) -> Result<SharedBuffer<u32>> {
    let mut shared = stream.context().alloc_shared(LEN, &SharedOptions::new())?;
    stream.upload_into(&numbers(LEN), &mut shared)?;
    stream.synchronize()?;
    Ok(shared)
}

fn expect_filled(stream: &Stream, descriptor: &SharedDescriptor) -> Result<()> {
    let imported = stream.context().import_shared::<u32>(descriptor)?;
    assert_eq!(stream.download(&imported)?, numbers(LEN));
    Ok(())
}

/// Imports memory, through a socket, that its exporter has given back.
fn share_by_fd(stream: &Stream) -> Result<()> {
    let (descriptor, (near, far)) = (filled(stream)?.export()?, UnixStream::pair()?);
    // SAFETY: it only reads a flag.
    let flags = unsafe { libc::fcntl(descriptor.fd().unwrap().as_raw_fd(), libc::F_GETFD) };
    assert_eq!(flags, libc::FD_CLOEXEC);
    descriptor.send(&near)?;
    drop(descriptor);
    stream.context().trim()?;
    expect_filled(stream, &SharedDescriptor::receive(&far)?)
}

fn each_release_imports_an_fd_by_its_own_convention() -> Result<()> {
    each_with_stream(&[&DRIVERS[..], &[Spec::hip(7, 1)]].concat(), |driver, stream| {
        share_by_fd(stream)?;
        assert_eq!(count(&driver.calls(), "Import"), 1);
        Ok(())
    })
}

fn fabric_that_is_not_permitted_falls_back_and_says_so_unless_it_is_required() -> Result<()> {
    let absent = Spec { fabric: Fabric::Absent, ..VENDORS[0] };
    each_with_stream(&[&DRIVERS[..], &[absent]].concat(), |driver, stream| {
        let spec = driver.spec();
        let (kind, word) = match (spec.version, spec.fabric) {
            ((13, 0), Fabric::Reported) => (ErrorKind::PermissionDenied, "imex"),
            _ => (ErrorKind::Unsupported, "fabric"),
        };
        let shared = filled(stream)?;
        assert_eq!(shared.transport(), Transport::Fd);
        refused::<()>(Err(shared.fallback_reason().unwrap().clone()), kind, &[word]);
        let required = SharedOptions::new().transport(Transport::Fabric);
        refused(stream.context().alloc_shared::<u8>(1, &required), kind, &[word]);
        Ok(())
    })
}

fn permitted_fabric_travels_as_plain_bytes_while_the_exporter_lives() -> Result<()> {
    each_with_stream(&[Spec { fabric: Fabric::Permitted, ..VENDORS[0] }], |_, stream| {
        let shared = filled(stream)?;
        assert!(shared.transport() == Transport::Fabric && shared.fallback_reason().is_none());
        let descriptor = SharedDescriptor::from_bytes(&shared.export()?.to_bytes())?;
        expect_filled(stream, &descriptor)?;
        drop(shared);
        stream.context().trim()?;
        let late = stream.context().import_shared::<u32>(&descriptor);
        refused(late, ErrorKind::InvalidArgument, &["could not import"]);
        Ok(())
    })
}

fn another_device_imports_the_memory() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        spec.force()?;
        let [first, second] = both_contexts(spec)?;
        expect_filled(&second.stream()?, &filled(&first.stream()?)?.export()?)
    })
}

fn a_descriptor_from_the_other_vendor_is_refused_before_the_driver() -> Result<()> {
    let drivers = [VENDORS[0].force()?.driver, VENDORS[1].force()?.driver];
    let open = |spec| Runtime::load(backend(spec))?.device(0)?.primary_context();
    let contexts = [open(VENDORS[0])?, open(VENDORS[1])?];
    for (from, to) in [(0, 1), (1, 0)] {
        let descriptor = filled(&contexts[from].stream()?)?.export()?;
        let (ipc, name) = (contexts[from].alloc_ipc::<u8>(1)?, descriptor.backend().to_string());
        let ((), calls) = drivers[to].calls_during(|| {
            let imported = contexts[to].import_shared::<u32>(&descriptor);
            refused(imported, ErrorKind::InvalidArgument, &[&name]);
            // SAFETY: the handle is unaltered, and its buffer is live.
            let opened = unsafe { contexts[to].open_ipc::<u8>(ipc.handle()) };
            refused(opened, ErrorKind::InvalidArgument, &[&name]);
        });
        assert_eq!(calls, [""; 0]);
    }
    Ok(())
}

fn a_foreign_fd_is_refused_and_changes_nothing() -> Result<()> {
    each_with_stream(&DRIVERS, |driver, stream| {
        let descriptor = filled(stream)?.export()?;
        stream.context().trim()?;
        let (live, large) = (driver.live_objects(), tempfile::tempfile()?);
        large.set_len(PAGE as u64)?;
        let foreign: [OwnedFd; 4] = [
            large.into(),
            tempfile::tempfile()?.into(),
            File::open("/dev/null")?.into(),
            UnixStream::pair()?.0.into(),
        ];
        for fd in foreign {
            let forged = SharedDescriptor::from_bytes_and_fd(&descriptor.to_bytes(), fd)?;
            let imported = stream.context().import_shared::<u32>(&forged);
            refused(imported, ErrorKind::InvalidArgument, &["could not import"]);
        }
        assert_eq!(driver.live_objects(), live);
        expect_filled(stream, &descriptor)
    })
}

fn an_import_of_the_wrong_size_cannot_be_mapped() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, range) = (stream.context(), stream.context().reserve(3 * PAGE)?);
        let memory = context.alloc_physical(2 * PAGE, Location::Device, Some(Transport::Fd))?;
        let map = |pages: usize| {
            let imported =
                context.import_physical(&memory.export()?, pages * PAGE, Location::Device)?;
            // SAFETY: nothing uses it.
            unsafe { range.map(0, &imported, Protection::ReadWrite) }
        };
        assert_eq!([1, 3, 2].map(|pages| map(pages).is_ok()), [false, false, true]);
        Ok(())
    })
}

/// Reads, on a second stream and by its handle, a buffer that `stream` has yet to fill.
fn share_by_ipc(driver: &Standin, stream: &Stream) -> Result<()> {
    let (context, second) = (stream.context(), stream.context().stream()?);
    let (mut buffer, event) = (context.alloc_ipc::<u32>(LEN)?, context.ipc_event()?);
    stream.fill(&mut buffer, 7)?;
    event.record(stream)?;
    driver.become_another_process();
    // SAFETY: the handles are unaltered, and what is opened is given back first.
    let (opened, arrival) = unsafe {
        (context.open_ipc::<u32>(buffer.handle())?, context.open_ipc_event(event.handle())?)
    };
    arrival.wait_on(&second)?;
    assert_eq!(second.download(&opened)?, [7; LEN]);
    drop((opened, arrival));
    Ok(context.trim()?)
}

fn ipc_handles_share_memory_and_order_in_another_process() -> Result<()> {
    each_with_stream(&DRIVERS, share_by_ipc)
}

fn failing_each_call_of_sharing_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&VENDORS, |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || {
            let context = Context::gpu()?;
            let stream = context.stream()?;
            share_by_fd(&stream).and_then(|()| share_by_ipc(Standin::driver(), &stream))
        })
    })
}
