//! What HIP 7 does after a kernel's fault.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use polygpu::{Context, ErrorKind, Launch, Stream};
use polygpu_standin::scenario::{each, limit_core_files, skip};
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;

scenarios![
    a_fault_is_a_fault_on_every_device_whatever_its_status,
    host_memory_is_not_given_back_after_a_fault,
    the_owner_of_registered_memory_is_not_dropped_after_a_fault,
    a_fault_aborts_the_process_where_core_files_are_allowed,
];

fn launch_trap(stream: &Stream) -> polygpu::Result<()> {
    launch_bare(stream, &stream.context().compile(SOURCE)?.kernel("trap")?, Launch::linear(1))
}

fn a_fault_is_a_fault_on_every_device_whatever_its_status() -> Result<()> {
    let with = |fault_status| Spec { fault_status, ..Spec::hip(7, 2).with_two_gpus() };
    each(&[719, 701, 999, 1, 218].map(with), |spec| {
        spec.force()?;
        let [first, second] = both_contexts(spec)?;
        let (stream, mut bystander) = (first.stream()?, Saxpy::new(&second)?);
        launch_trap(&stream)?;
        for outcome in [stream.synchronize(), bystander.launch(), second.stream().map(drop)] {
            let error = refused(outcome, ErrorKind::DeviceFault, &[]);
            assert_eq!(error.native_code(), Some(spec.fault_status));
        }
        Ok(())
    })
}

/// Another queue may still be writing it.
fn host_memory_is_not_given_back_after_a_fault() -> Result<()> {
    each(&[Spec::hip(7, 0), Spec::hip(7, 14)], |spec| {
        let (driver, context) = (Spec { fault_status: 1, ..spec }.force()?.driver, Context::gpu()?);
        let (stream, other) = (context.stream()?, context.stream()?);
        let mut targets = [context.alloc_pinned(LEN)?, context.register(numbers(LEN))?];
        let source = other.upload(&numbers(LEN))?;
        targets.iter_mut().try_for_each(|target| other.copy(&source, target))?;
        launch_trap(&stream)?;
        refused(stream.synchronize(), ErrorKind::DeviceFault, &[]);
        let ((), calls) = driver.calls_during(|| drop((targets, source, stream, other, context)));
        assert_eq!([count(&calls, "HostFree"), count(&calls, "HostUnregister")], [0, 0]);
        Ok(())
    })
}

/// It is still pinned, and another queue may still be writing it.
fn the_owner_of_registered_memory_is_not_dropped_after_a_fault() -> Result<()> {
    static IS_DROPPED: AtomicBool = AtomicBool::new(false);
    struct Owner(Vec<u32>);
    impl AsMut<[u32]> for Owner {
        fn as_mut(&mut self) -> &mut [u32] {
            &mut self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            IS_DROPPED.store(true, Relaxed);
        }
    }
    each(&[Spec::hip(7, 2)], |spec| {
        spec.force()?;
        let context = Context::gpu()?;
        let (stream, other) = (context.stream()?, context.stream()?);
        let mut target = context.register(Owner(numbers(LEN))).map_err(|it| it.error().clone())?;
        other.copy(&other.upload(&numbers(LEN))?, &mut target)?;
        launch_trap(&stream)?;
        refused(stream.synchronize(), ErrorKind::DeviceFault, &[]);
        drop((target, stream, other, context));
        assert!(!IS_DROPPED.load(Relaxed));
        Ok(())
    })
}

/// polygpu leaves the limit alone, and its documentation says so.
fn a_fault_aborts_the_process_where_core_files_are_allowed() -> Result<()> {
    if let Err(error) = limit_core_files(1) {
        skip(format_args!("core files cannot be allowed: {error}"));
    }
    each_with_stream(&[Spec::hip(7, 2)], |driver, stream| {
        launch_trap(stream)?;
        let found = driver.violations_during(|| drop(stream.synchronize()));
        assert!(found.concat().contains("core files"), "{found:?}");
        Ok(())
    })
}
