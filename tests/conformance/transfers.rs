//! Uploads and downloads of ordinary memory, by every route.

use std::fs;
use std::sync::LazyLock;

use polygpu::{Backend, Context, ErrorKind, Stream, TransferOptions};

use crate::harness::*;

tests![
    copies_are_exact_around_every_threshold,
    parallel_copies_are_exact_around_every_threshold,
    copies_are_exact_with_any_threads_and_staging,
    threads_copy_at_once,
    a_parallel_copy_is_ordered_on_both_sides,
    a_guards_slice_is_finished_with_on_return,
    a_kernel_always_sees_the_upload_before_it,
    copy_threads_start_on_first_need_and_obey_the_options,
    the_environment_sets_the_copy_threads,
    impossible_thread_counts_are_refused,
];

const KIB: usize = 1 << 10;
/// Bytes on each side of a copy that must stay as they are.
const MARGIN: usize = 4099;
const UNTOUCHED: u8 = 0xA5;

/// `len` random bytes, from a place that `seed` picks.
fn noise(seed: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; sized(34, 10) * MIB];
        fastrand::Rng::with_seed(50).fill(&mut bytes);
        bytes
    });
    &NOISE[seed % MIB..][..len]
}

/// Sets a context's transfer options, until it is dropped.
struct Options<'a>(&'a Context);

impl<'a> Options<'a> {
    fn set(fx: &'a Fixture, options: TransferOptions) -> Outcome<Self> {
        fx.context.set_transfer_options(&options)?;
        Ok(Self(&fx.context))
    }
}

impl Drop for Options<'_> {
    fn drop(&mut self) {
        // Only a dead context refuses, and the test has reported that.
        let _ = self.0.set_transfer_options(&TransferOptions::new());
    }
}

#[track_caller]
fn assert_framed(whole: &[u8], start: usize, inside: &[u8]) {
    assert_same(&whole[start..][..inside.len()], inside);
    for outside in [&whole[..start], &whole[start + inside.len()..]] {
        assert_same(outside, &vec![UNTOUCHED; outside.len()]);
    }
}

/// Copies `len` bytes up and down, at offsets on both sides that `seed` picks.
fn check_round_trip(stream: &Stream, len: usize, seed: usize) -> Outcome {
    let offsets = random(seed as u64, 3, |generator| generator.usize(1..MARGIN));
    let (data, on_device, on_host) = (noise(seed + offsets[0], len), offsets[1], offsets[2]);
    let mut buffer = stream.alloc::<u8>(len + 2 * MARGIN)?;
    stream.fill(&mut buffer, UNTOUCHED)?;
    stream.upload_into(data, &mut buffer.slice_mut(on_device..on_device + len)?)?;
    assert_framed(&stream.download(&buffer)?, on_device, data);
    let mut back = vec![UNTOUCHED; buffer.len()];
    stream
        .download_into(&buffer.slice(on_device..on_device + len)?, &mut back[on_host..][..len])?;
    assert_framed(&back, on_host, data);
    Ok(())
}

fn check_around(fx: &Fixture, thresholds: &[usize]) -> Outcome {
    let stream = fx.stream()?;
    let thresholds = thresholds.iter().filter(|&&bytes| bytes <= sized(usize::MAX, 2 * MIB));
    thresholds
        .flat_map(|&bytes| [bytes - 1, bytes, bytes + 1, bytes + 4097])
        .try_for_each(|len| check_round_trip(&stream, len, len))
}

/// Where the route changes, and where four threads' chunks double.
const LARGE: [usize; 6] = [2 * MIB, 2 * MIB + 512 * KIB, 8 * MIB, 12 * MIB, 16 * MIB, 32 * MIB];

fn copies_are_exact_around_every_threshold(fx: &Fixture) -> Outcome {
    check_around(fx, &[2, 8 * KIB, 64 * KIB, 256 * KIB, MIB, 2 * MIB, 32 * MIB])
}

fn parallel_copies_are_exact_around_every_threshold(fx: &Fixture) -> Outcome {
    let _options = Options::set(fx, TransferOptions::new().threads(4))?;
    check_around(fx, &LARGE)
}

fn copies_are_exact_with_any_threads_and_staging(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    for (threads, staging) in
        [(1, 64 * MIB), (2, 0), (2, MIB - 1), (2, MIB), (3, 5 * MIB + 1), (32, usize::MAX)]
    {
        let _options =
            Options::set(fx, TransferOptions::new().threads(threads).staging_bytes(staging))?;
        check_round_trip(&stream, sized(13, 2) * MIB + 12_345, threads)?;
    }
    Ok(())
}

fn threads_copy_at_once(fx: &Fixture) -> Outcome {
    let (_options, shared) = (Options::set(fx, TransferOptions::new().threads(3))?, fx.stream()?);
    on_threads(|id| {
        let (id, stream) = (id as usize, if id % 2 == 0 { shared.clone() } else { fx.stream()? });
        let largest = if id < 2 { sized(32, 2) * MIB } else { 3 * MIB };
        for len in [largest, 999, 100 * KIB, 2 * MIB, 300 * KIB] {
            check_round_trip(&stream, len + id, 7777 * id)?;
            if id == 2 {
                fx.context.trim()?;
            }
        }
        Ok(())
    })
}

fn a_parallel_copy_is_ordered_on_both_sides(fx: &Fixture) -> Outcome {
    let _options = Options::set(fx, TransferOptions::new().threads(2))?;
    let (kernels, slow, quick) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (old, new) = (noise(1, sized(13, 3) * MIB), noise(2, sized(13, 3) * MIB));
    let (mut buffer, mut saved) = (quick.upload(old)?, quick.zeros(old.len())?);
    kernels.delay(&slow)?;
    slow.copy(&buffer, &mut saved)?;
    quick.upload_into(new, &mut buffer)?;
    assert_same(&quick.download(&saved)?, old);
    kernels.delay(&slow)?;
    slow.copy(&buffer, &mut saved)?;
    assert_same(&quick.download(&saved)?, new);
    Ok(())
}

/// A driver reads and writes pinned memory later than ordinary memory, without being asked to.
fn a_guards_slice_is_finished_with_on_return(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?.hurried(4), fx.stream()?);
    for len in [5, 8 * KIB, 8 * KIB + 1, 64 * KIB, 64 * KIB + 1, 256 * KIB + 1, 2 * MIB + 1] {
        let (mut pinned, mut buffer) = (fx.context.alloc_pinned(len + 3)?, stream.zeros(len)?);
        let (data, slice) = (noise(len, len), &mut pinned.write()?[3..]);
        slice.copy_from_slice(data);
        kernels.delay(&stream)?;
        stream.upload_into(slice, &mut buffer)?;
        slice.copy_from_slice(noise(0, len));
        kernels.delay(&stream)?;
        stream.download_into(&buffer, slice)?;
        assert_same(slice, data);
    }
    Ok(())
}

fn a_kernel_always_sees_the_upload_before_it(fx: &Fixture) -> Outcome {
    const LEN: usize = 32;
    let (kernels, streams) = (fx.basic()?, [fx.stream()?, fx.stream()?]);
    let mut input = streams[0].zeros(LEN)?;
    let (mut sum, mut next) = (streams[0].zeros(LEN)?, streams[0].zeros(LEN)?);
    let values = words(51, sized(10_000, 50));
    for (round, &value) in values.iter().enumerate() {
        streams[round / 2 % 2].upload_into(&[value; LEN], &mut input)?;
        kernels.add(&streams[round % 2], &input, &sum, &mut next)?;
        std::mem::swap(&mut sum, &mut next);
    }
    let total = values.into_iter().fold(0, u32::wrapping_add);
    assert_same(&streams[0].download(&sum)?, &[total; LEN]);
    Ok(())
}

/// Waits until the process has `count` copy threads. A thread names itself after it starts.
#[track_caller]
fn expect_helpers(count: usize) {
    eventually(&format!("there are {count} copy threads"), || {
        let tasks = fs::read_dir("/proc/self/task").expect("Linux lists threads").flatten();
        let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
        names.filter(|name| name.trim() == "polygpu-copy").count() == count
    });
}

fn copy_threads_start_on_first_need_and_obey_the_options(fx: &Fixture) -> Outcome {
    let ended = fx.in_child(&[("POLYGPU_COPY_THREADS", ""), ("POLYGPU_STAGING_BYTES", "")], || {
        let stream = fx.stream()?;
        let expect_after =
            |len, helpers| check_round_trip(&stream, len, 0).map(|()| expect_helpers(helpers));
        expect_after(MIB, 0)?;
        let cores = std::thread::available_parallelism()?.get().min(16);
        expect_after(9 * MIB, if fx.backend == Backend::Host { 0 } else { cores - 1 })?;
        for (threads, staging, helpers) in
            [(4, 64 * MIB, 3), (1, 64 * MIB, 0), (8, 3 * MIB / 2, 2), (8, MIB - 1, 0)]
        {
            fx.context.set_transfer_options(
                &TransferOptions::new().threads(threads).staging_bytes(staging),
            )?;
            expect_after(MIB, 0)?;
            expect_after(4 * MIB, helpers)?;
            fx.context.trim()?;
            expect_helpers(0);
            expect_after(4 * MIB, helpers)?;
        }
        Ok(())
    });
    ended?.outcome()
}

fn the_environment_sets_the_copy_threads(fx: &Fixture) -> Outcome {
    let variables = [("POLYGPU_COPY_THREADS", "7"), ("POLYGPU_STAGING_BYTES", "2621440")];
    let body = || check_round_trip(&fx.stream()?, 4 * MIB, 0).map(|()| expect_helpers(4));
    fx.in_child(&variables, body)?.outcome()
}

fn impossible_thread_counts_are_refused(fx: &Fixture) -> Outcome {
    for count in [0, 257] {
        let refused = fx.context.set_transfer_options(&TransferOptions::new().threads(count));
        assert_error(refused, ErrorKind::InvalidArgument, &["1 to 256"]);
    }
    check_round_trip(&fx.stream()?, 2 * MIB, 0)
}
