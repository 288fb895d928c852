//! Work outside a stream's lock: large copies, the host's copies, and other libraries' calls.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use polygpu::{
    Aliased, Argument, AsViewMut, Backend, Buffer, Capabilities, ErrorKind, Launch, StateReason,
    Stream, interop,
};

use crate::harness::*;

tests![
    a_large_download_beside_a_writer_is_never_torn,
    a_large_upload_beside_a_reader_is_never_torn,
    threads_copy_into_two_halves_of_a_host_buffer,
    a_waiting_download_holds_up_no_writer,
    a_writer_waits_for_another_librarys_call,
    no_new_reader_gets_ahead_of_a_writer_that_waits,
    a_pool_falls_asleep_beside_readers_that_never_pause,
    a_refusal_has_a_typed_reason,
    on_the_cpu_foreign_work_runs_after_what_it_depends_on,
    on_the_cpu_foreign_work_is_replayed_or_refused,
    a_panic_in_queued_cpu_work_is_a_fault,
];

/// Two handles on one variable, which is large enough for a parallel copy either way.
fn aliases(fx: &Fixture) -> Outcome<[Buffer<u32>; 2]> {
    let module =
        fx.context.compile(&format!("__device__ unsigned table[{}];", sized(4, 1) * MIB))?;
    Ok([module.global("table")?, module.global("table")?])
}

/// Runs `beside` over and over, with a rising count, while `check` runs so many `times`.
pub fn race(
    times: usize,
    mut beside: impl FnMut(u32) -> Outcome + Send,
    mut check: impl FnMut() -> Outcome,
) -> Outcome {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let other =
            scope.spawn(|| (1..).take_while(|_| !is_over.load(SeqCst)).try_for_each(&mut beside));
        let checked = (0..times).try_for_each(|_| check());
        is_over.store(true, SeqCst);
        checked.and(other.join().expect("the other thread panicked"))
    })
}

pub fn expect_even(values: &[u32]) -> Outcome {
    let is_even = values.iter().step_by(509).chain(values.last()).all(|&value| value == values[0]);
    if is_even { Ok(()) } else { Err(Stop::Failed("the data is torn".into())) }
}

fn a_large_download_beside_a_writer_is_never_torn(fx: &Fixture) -> Outcome {
    let ([read, mut written], reader, writer) = (aliases(fx)?, fx.stream()?, fx.stream()?);
    let write = |count: u32| {
        writer.fill(&mut written, (count & 0xff) * 0x0101_0101)?;
        Ok(writer.synchronize()?)
    };
    race(sized(40, 4), write, || expect_even(&reader.download(&read)?))
}

fn a_large_upload_beside_a_reader_is_never_torn(fx: &Fixture) -> Outcome {
    let ([read, mut written], reader, writer) = (aliases(fx)?, fx.stream()?, fx.stream()?);
    let values = [vec![1; read.len()], vec![2; read.len()]];
    let write = |count: u32| Ok(writer.upload_into(&values[count as usize % 2], &mut written)?);
    race(sized(40, 4), write, || {
        let mut snapshot = reader.alloc(read.len())?;
        reader.copy(&read, &mut snapshot)?;
        expect_even(&reader.download(&snapshot)?)
    })
}

fn threads_copy_into_two_halves_of_a_host_buffer(fx: &Fixture) -> Outcome {
    let (mut both, pinned) =
        (fx.context.alloc_pinned::<u8>(2 * MIB)?, fx.context.alloc_pinned(MIB)?);
    let (first, second) = both.as_view_mut().split_at(MIB)?;
    thread::scope(|scope| {
        let threads = [(first, 1), (second, 2)].map(|(mut half, value)| {
            let (pinned, data) = (&pinned, vec![value; MIB]);
            scope.spawn(move || -> Outcome {
                let stream = fx.stream()?;
                for _ in 0..sized(200, 10) {
                    stream.copy(pinned, &mut half)?;
                    stream.upload_into(&data, &mut half)?;
                    assert_same(&stream.download(&half)?, &data);
                }
                Ok(())
            })
        });
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

fn a_waiting_download_holds_up_no_writer(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let ([read, mut written], writer) = (aliases(fx)?, fx.stream()?);
        let parked = Parked::new(&fx.context)?;
        thread::scope(|scope| {
            let download = scope.spawn(|| parked.stream.download(&read));
            thread::sleep(std::time::Duration::from_millis(50));
            // This thread is the one that lets the download's stream go on.
            writer.fill(&mut written, 3)?;
            parked.release()?;
            expect_even(&download.join().expect("the download panicked")?)
        })
    })
}

fn a_writer_waits_for_another_librarys_call(fx: &Fixture) -> Outcome {
    let (theirs, ours) = (fx.stream()?, fx.stream()?);
    let ([read, mut written], inside, has_left) =
        (aliases(fx)?, Barrier::new(2), AtomicBool::new(false));
    thread::scope(|scope| {
        let call = scope.spawn(|| {
            interop::enqueue(&theirs, &[Argument::reads(&read)], |_| {
                inside.wait();
                thread::sleep(std::time::Duration::from_millis(50));
                has_left.store(true, SeqCst);
            })
        });
        inside.wait();
        ours.fill(&mut written, 1)?;
        assert!(has_left.load(SeqCst), "the fill was queued in the middle of the call");
        Ok(call.join().expect("the call panicked")?)
    })
}

fn no_new_reader_gets_ahead_of_a_writer_that_waits(fx: &Fixture) -> Outcome {
    let (pinned, (leave, may_leave)) = (fx.context.alloc_pinned::<u32>(1)?, mpsc::channel::<()>());
    let (reader, writer, uses) = (fx.stream()?, fx.stream()?, [Argument::reads(&pinned)]);
    let (increment, inside) =
        (fx.module(BASIC)?.kernel::<(Aliased<u32>, u32)>("increment")?, Barrier::new(2));
    let (reader, uses, inside) = (&reader, &uses, &inside);
    thread::scope(|scope| {
        scope.spawn(move || interop::enqueue(reader, uses, |_| (inside.wait(), may_leave.recv())));
        inside.wait();
        let write = scope.spawn(|| {
            loop {
                // SAFETY: the buffer has one element.
                match unsafe { writer.launch(&increment, Launch::new(1, 1), (&pinned, 1)) } {
                    // It came while the guard below was out.
                    Err(error) if error.state_reason() == Some(StateReason::HostIsReading) => {}
                    outcome => break outcome,
                }
            }
        });
        eventually("readers wait", || pinned.try_read().is_ok_and(|guard| guard.is_none()));
        drop(leave);
        assert_eq!(pinned.read()?[0], 1);
        Ok(write.join().expect("a launch does not panic")?)
    })
}

fn a_pool_falls_asleep_beside_readers_that_never_pause(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::VIRTUAL_MEMORY)?;
    let pool = fx.context.sleeping_pool()?;
    let weights = pool.alloc::<u8>("weights", 8 * MIB)?;
    let reads = AtomicUsize::new(0);
    on_threads(|id| {
        if id == 0 {
            eventually("they are reading", || reads.load(SeqCst) > 8);
            return Ok(pool.sleep(&[])?);
        }
        let (stream, mut copy) = (fx.stream()?, vec![0; weights.len()]);
        let refusal = loop {
            match stream.download_into(&weights, &mut copy) {
                Ok(()) => reads.fetch_add(1, SeqCst),
                Err(error) => break error,
            };
        };
        assert_eq!(refusal.state_reason(), Some(StateReason::Asleep), "{refusal}");
        Ok(())
    })
}

fn a_refusal_has_a_typed_reason(fx: &Fixture) -> Outcome {
    let reason = |outcome| assert_error(outcome, ErrorKind::InvalidState, &[]).state_reason();
    let (stream, mut pinned) = (fx.stream()?, fx.context.alloc_pinned::<u32>(4)?);
    let guard = pinned.read()?;
    let written = interop::enqueue(&stream, &[Argument::writes(&pinned)], drop);
    assert_eq!(reason(written), Some(StateReason::HostIsReading));
    drop(guard);
    std::mem::forget(pinned.write()?);
    assert_eq!(reason(stream.fill(&mut pinned, 1)), Some(StateReason::HostIsWriting));
    let (_, escaped) = fx.context.capture(|capture| {
        assert_eq!(reason(capture.synchronize()), Some(StateReason::Capturing));
        Ok(Stream::clone(capture))
    })?;
    assert_eq!(reason(escaped.zeros::<u8>(1).map(drop)), Some(StateReason::CaptureEnded));
    assert_eq!(pinned.slice(..9).unwrap_err().state_reason(), None);
    fx.page()?;
    let pool = fx.context.sleeping_pool()?;
    let mut asleep = pool.alloc::<u32>("cache", 4)?;
    pool.sleep(&[])?;
    assert_eq!(reason(stream.fill(&mut asleep, 1)), Some(StateReason::Asleep));
    Ok(())
}

/// The first word of a host buffer, for another library to work on.
fn word(buffer: &Buffer<u32>) -> &'static AtomicU32 {
    // SAFETY: on the CPU it is an ordinary address, and each test keeps it until the work has run.
    unsafe { AtomicU32::from_ptr(buffer.device_ptr().address() as *mut u32) }
}

fn on_the_cpu_foreign_work_runs_after_what_it_depends_on(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "a GPU's libraries queue their work themselves")?;
    let (kernels, stream, slow) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (source, mut value) = (slow.upload(&[5u32])?, slow.zeros(1)?);
    kernels.slow_copy(&slow, &source, &mut value)?;
    let word = word(&value);
    assert_eq!(interop::enqueue(&stream, &[Argument::reads(&value)], |_| word.load(SeqCst))?, 5);

    kernels.slow_copy(&slow, &slow.upload(&[20u32])?, &mut value)?;
    let add = move || _ = word.fetch_add(1, SeqCst);
    interop::enqueue_on_cpu(&stream, &[Argument::writes(&value)], add)?;
    assert_eq!(slow.download(&value)?, [21]);
    Ok(())
}

fn on_the_cpu_foreign_work_is_replayed_or_refused(fx: &Fixture) -> Outcome {
    let (stream, owned) = (fx.stream()?, Arc::new(()));
    if fx.backend != Backend::Host {
        assert_error(interop::enqueue_on_cpu(&stream, &[], || ()), ErrorKind::Unsupported, &[]);
        return Ok(());
    }
    let value = stream.zeros::<u32>(1)?;
    let (uses, word, held) = ([Argument::writes(&value)], word(&value), owned.clone());
    let lost = fx.context.capture(|capture| interop::enqueue(capture, &uses, drop));
    assert_error(lost, ErrorKind::Unsupported, &["enqueue_on_cpu"]);

    let add = move || _ = word.fetch_add(Arc::strong_count(&held) as u32, SeqCst);
    let (graph, ()) = fx.context.capture(|capture| interop::enqueue_on_cpu(capture, &uses, add))?;
    let executable = graph.instantiate()?;
    // SAFETY: the graph has no launch.
    (0..3).try_for_each(|_| unsafe { stream.replay(&executable) })?;
    drop((graph, executable));
    assert_eq!(stream.download(&value)?, [6]);
    fx.context.synchronize()?;
    assert_eq!(Arc::strong_count(&owned), 1);
    Ok(())
}

fn a_panic_in_queued_cpu_work_is_a_fault(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the CPU runs Rust code")?;
    fx.isolated(|| {
        let stream = fx.other_context()?.stream()?;
        interop::enqueue_on_cpu(&stream, &[], || panic!("on purpose"))?;
        assert_error(stream.synchronize(), ErrorKind::DeviceFault, &["panicked"]);
        fx.check_usable()
    })
}
