//! Another library's contexts, streams and memory.

use anyhow::Result;
use polygpu::{Argument, Context, ErrorKind, Runtime, interop};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, fail_each_call, scenarios};

use crate::jobs::*;
use crate::raw::Raw;

scenarios![
    the_threads_context_and_a_foreign_stream_are_borrowed_and_left_alive,
    a_call_from_under_a_streams_lock_is_refused,
    failing_each_call_of_a_hand_over_gives_an_error_and_leaks_nothing,
];

fn the_threads_context_and_a_foreign_stream_are_borrowed_and_left_alive() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        let (raw, runtime) = (Raw::open(spec.force()?.driver)?, Runtime::load(backend(spec))?);
        let [first, second] = both_contexts(spec)?;
        let (stream, values) = (second.stream()?, second.stream()?.zeros::<u8>(4)?);
        // SAFETY: the handles are live throughout, and no host address is passed.
        unsafe {
            let (context, theirs) = raw.on_device(1, || {
                let created =
                    raw.get(["cuStreamCreateWithPriority", "hipStreamCreateWithPriority"], &[1, 0]);
                (interop::borrow_context(&runtime, std::ptr::null_mut(), ()), created)
            });
            assert_eq!(context?, second);
            refused(interop::borrow_stream(&first, theirs as _, ()), ErrorKind::WrongContext, &[]);
            let borrowed = interop::borrow_stream(&second, theirs as _, ())?;
            let status = interop::enqueue(&borrowed, &[Argument::writes(&values)], |handle| {
                raw.call(
                    ["cuMemsetD8Async", "hipMemsetD8Async"],
                    &[values.device_ptr().address(), 7, 4, handle as u64],
                )
            })?;
            drop(borrowed);
            assert_eq!((status, stream.download(&values)?), (0, vec![7; 4]));
            interop::synchronize(&second)?;
            assert_eq!(
                raw.on_device(1, || raw
                    .call(["cuStreamDestroy_v2", "hipStreamDestroy"], &[theirs])),
                0
            );
        }
        Ok(())
    })
}

fn a_call_from_under_a_streams_lock_is_refused() -> Result<()> {
    each_with_stream(&VENDORS, |_, stream| {
        let queued = interop::enqueue_kernels(stream, &[], |_| stream.zeros::<u8>(1).map(drop));
        refused(queued, ErrorKind::InvalidState, &["enqueue_kernels"]);
        assert_eq!(stream.download(&stream.zeros::<u8>(1)?)?, [0]);
        Ok(())
    })
}

fn failing_each_call_of_a_hand_over_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let (ours, theirs) = (context.stream()?, context.stream()?);
        let values = ours.upload(&[1u32, 2])?;
        // SAFETY: all that is borrowed is live throughout.
        unsafe {
            interop::borrow_context(
                context.device().runtime(),
                interop::context_handle(&context)?,
                (),
            )?;
            interop::borrow_stream(&context, interop::stream_handle(&theirs)?, ())?;
            interop::enqueue(&ours, &[Argument::reads(&values)], |_| ())?;
            let borrowed = interop::borrow_memory(&ours, values.device_ptr(), 2, ())?;
            assert_eq!(theirs.download(&borrowed)?, [1, 2]);
        }
        Ok(interop::synchronize(&context)?)
    };
    each(&VENDORS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}
