//! Work that may wait for the host never gets between a result and its reader.

use std::pin::pin;
use std::sync::Mutex;
use std::sync::mpsc;

use polygpu::{Argument, Backend, DevicePtr, Dynamic, In, Kernel, Launch, Stream, interop};

use crate::harness::*;

tests![
    a_kernel_that_waits_for_a_signal,
    a_kernel_that_finds_its_signal_in_a_table,
    a_kernel_that_waits_for_a_host_buffer,
    a_kernel_that_waits_for_an_unordered_buffer,
    a_graph_that_waits,
    a_function_that_waits_on_the_cpu,
    an_async_download_waits_for_no_later_work_of_its_stream,
];

const UNTIL: &str = include_str!("../kernels/parked.cu");

/// Has `block` queue work behind a result, reads that result in every way, and only then calls `release`.
fn check(
    fx: &Fixture,
    block: impl FnOnce(&Stream) -> polygpu::Result<()>,
    release: impl FnOnce(&Stream) -> polygpu::Result<()>,
) -> Outcome {
    let (writer, reader) = (fx.stream()?, fx.stream()?);
    let (mut result, mut pinned) = (writer.alloc::<u32>(4)?, fx.context.alloc_pinned::<u32>(4)?);
    writer.fill(&mut result, 5)?;
    writer.fill(&mut pinned, 6)?;
    block(&writer)?;
    assert_eq!(reader.download(&result)?, [5; 4]);
    assert_eq!(pollster::block_on(reader.download_async(&result))?, [5; 4]);
    assert_eq!(*pinned.read()?, [6; 4]);
    assert!(!writer.is_idle()?, "the work did not wait");
    release(&reader)?;
    Ok(writer.synchronize()?)
}

/// Runs `body` in a process of its own, with a kernel that waits for the word at its argument.
fn with_kernel(fx: &Fixture, body: impl FnOnce(&Kernel<Dynamic>) -> Outcome) -> Outcome {
    require_overlap()?;
    fx.require_undeclared_use()?;
    fx.isolated(|| body(&fx.module(UNTIL)?.kernel("until")?))
}

fn wait_on(stream: &Stream, until: &Kernel<Dynamic>, flag: Argument<'_>) -> polygpu::Result<()> {
    // SAFETY: the kernel only reads the word, which each test keeps until it has ended.
    unsafe { stream.launch(until, Launch::new(1, 1), &[flag]) }
}

fn a_kernel_that_waits_for_a_signal(fx: &Fixture) -> Outcome {
    with_kernel(fx, |until| {
        let (open, flag) = (fx.context.signals::<u32>(1)?, fx.context.signals::<u32>(1)?);
        open.store(0, 1)?;
        // The first ends at once, and leaves the second with no fence of its own.
        let block = |stream: &Stream| {
            wait_on(stream, until, Argument::value(open.device_ptr()))?;
            wait_on(stream, until, Argument::value(flag.device_ptr()))
        };
        check(fx, block, |_| flag.store(0, 1))
    })
}

fn a_kernel_that_finds_its_signal_in_a_table(fx: &Fixture) -> Outcome {
    const SOURCE: &str = r#"
extern "C" __global__ void until(const volatile unsigned* const* table) { while (**table == 0) {} }"#;
    with_kernel(fx, |_| {
        let until = fx.module(SOURCE)?.kernel::<(In<DevicePtr<u32>>,)>("until")?;
        let flag = fx.context.signals::<u32>(1)?;
        let table = fx.stream()?.upload(&[flag.device_ptr()])?;
        fx.context.synchronize()?;
        // SAFETY: the table has the address of a word, which the kernel only reads.
        check(
            fx,
            |it| unsafe { it.launch(&until, Launch::new(1, 1), (&table,)) },
            |_| flag.store(0, 1),
        )
    })
}

fn a_kernel_that_waits_for_a_host_buffer(fx: &Fixture) -> Outcome {
    with_kernel(fx, |until| {
        let mut flag = fx.context.alloc_pinned::<u32>(1)?;
        let address = Argument::value(flag.device_ptr());
        check(fx, |it| wait_on(it, until, address), |_| flag.write().map(|mut it| it[0] = 1))
    })
}

fn a_kernel_that_waits_for_an_unordered_buffer(fx: &Fixture) -> Outcome {
    with_kernel(fx, |until| {
        let flag = Mutex::new(fx.stream()?.zeros::<u32>(1)?);
        let flag = || flag.lock().expect("no holder panics");
        fx.context.synchronize()?;
        let block = |stream: &Stream| wait_on(stream, until, Argument::unordered(&*flag()));
        check(fx, block, |stream| stream.upload_into(&[1], &mut *flag()))
    })
}

fn a_graph_that_waits(fx: &Fixture) -> Outcome {
    with_kernel(fx, |until| {
        let mut flag = fx.context.alloc_pinned::<u32>(1)?;
        let address = Argument::value(flag.device_ptr());
        let graph = fx.context.capture(|it| wait_on(it, until, address))?.0.instantiate()?;
        // SAFETY: the kernel only reads the word.
        check(fx, |it| unsafe { it.replay(&graph) }, |_| flag.write().map(|mut it| it[0] = 1))
    })
}

fn a_function_that_waits_on_the_cpu(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the CPU runs Rust code")?;
    fx.isolated(|| {
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let wait = move || _ = released.lock().map(|it| it.recv());
        let hang_up = |_: &Stream| {
            drop(release);
            Ok(())
        };
        check(fx, |it| interop::enqueue_on_cpu(it, &[], wait), hang_up)
    })
}

fn an_async_download_waits_for_no_later_work_of_its_stream(fx: &Fixture) -> Outcome {
    with_kernel(fx, |until| {
        for len in [4, sized(20 * MIB, MIB)] {
            let (stream, flag) = (fx.stream()?, fx.context.signals::<u32>(1)?);
            let result = stream.zeros::<u32>(len)?;
            // The threads and the stream of large copies start here, while the device is idle.
            stream.download(&result)?;
            let mut download = pin!(stream.download_async(&result));
            let early = poll_once(download.as_mut());
            wait_on(&stream, until, Argument::value(flag.device_ptr()))?;
            assert!(early.unwrap_or_else(|| pollster::block_on(download))? == vec![0; len]);
            flag.store(0, 1)?;
            stream.synchronize()?;
        }
        Ok(())
    })
}
