//! The parallel route of uploads and downloads, and what happens without it.

use anyhow::Result;
use polygpu::{Context, ErrorKind, Stream, TransferOptions};
use polygpu_standin::scenario::{each, set_variable};
use polygpu_standin::{DRIVERS, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    a_large_copy_goes_in_chunks_and_trim_gives_its_staging_back,
    a_short_download_is_right_at_every_size,
    the_driver_copies_when_pinning_fails,
    the_driver_copies_when_the_pinning_symbols_are_missing,
    a_chunk_that_fails_is_an_error_and_the_next_copy_is_right,
    failing_each_call_of_a_large_copy_gives_an_error_or_the_right_result,
];

/// In elements: just past the size at which the parallel route starts.
const LARGE: usize = (3 << 20) + 77;
const PINNING: &[&str] =
    &["cuMemHostAlloc", "cuMemHostRegister_v2", "hipHostMalloc", "hipHostRegister"];

fn stream_with(options: TransferOptions) -> Result<Stream> {
    let context = Context::gpu()?;
    context.set_transfer_options(&options)?;
    Ok(context.stream()?)
}

/// Uploads `values` and downloads them, at an odd offset and behind another stream's fill.
fn round_trip(stream: &Stream, values: &[u32]) -> polygpu::Result<()> {
    let other = stream.context().stream()?;
    let mut buffer = other.zeros::<u32>(values.len() + 2)?;
    stream.upload_into(values, &mut buffer.slice_mut(1..=values.len())?)?;
    other.fill(&mut buffer.slice_mut(..1)?, 7)?;
    let back = stream.download(&buffer)?;
    assert!(back[1..=values.len()] == *values, "the elements differ");
    assert_eq!((back[0], back[values.len() + 1]), (7, 0));
    Ok(())
}

/// The driver's copies in each direction, for one round trip.
fn copies(driver: &Standin, stream: &Stream, len: usize) -> Result<[usize; 2]> {
    let (outcome, calls) = driver.calls_during(|| round_trip(stream, &numbers(len)));
    Ok(outcome.map(|()| ["HtoD", "DtoH"].map(|direction| count(&calls, direction)))?)
}

fn a_large_copy_goes_in_chunks_and_trim_gives_its_staging_back() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        // Little staging memory is allocated by the driver, and much is registered.
        for staging_bytes in [2 << 20, 64 << 20] {
            let options = TransferOptions::new().threads(4).staging_bytes(staging_bytes);
            let stream = stream_with(options)?;
            for len in [LARGE, 2 * LARGE] {
                // No chunk is over 2 MiB.
                let least = len * 4 / (2 << 20);
                assert!(copies(driver, &stream, len)?.iter().all(|&chunks| chunks >= least));
            }
            stream.context().trim()?;
            assert!(!driver.live_objects().contains(&"allocation"));
        }
        Ok(())
    })
}

fn a_short_download_is_right_at_every_size() -> Result<()> {
    each(&VENDORS, |spec| {
        let driver = spec.force()?.driver;
        // These give slots of 256 KiB and of 2 MiB.
        for (staging_bytes, most) in [(4 << 20, 4 << 20), (64 << 20, 32 << 20)] {
            let stream =
                stream_with(TransferOptions::new().threads(8).staging_bytes(staging_bytes))?;
            let values = numbers(most / 4 + 1);
            let buffer = stream.upload(&values)?;
            for bytes in [2 << 20, (2 << 20) + 4, (3 << 20) - 4, most, most + 4] {
                let (found, calls) =
                    driver.calls_during(|| stream.download(&buffer.slice(..bytes / 4)?));
                assert!(found? == values[..bytes / 4], "{bytes} bytes differ");
                let copies = calls.iter().rposition(|it| it.contains("DtoH")).unwrap();
                let is_queued_at_once = count(&calls[..copies], "EventSynchronize") == 0;
                assert!(is_queued_at_once || bytes > most, "{calls:?}");
            }
        }
        Ok(())
    })
}

fn expect_direct_copies(driver: &Standin) -> Result<()> {
    let stream = stream_with(TransferOptions::new().threads(4))?;
    for len in [LEN, LARGE] {
        assert_eq!(copies(driver, &stream, len)?, [1, 1]);
    }
    Ok(())
}

fn the_driver_copies_when_pinning_fails() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        driver.fail_every(PINNING, 2);
        expect_direct_copies(driver)
    })
}

fn the_driver_copies_when_the_pinning_symbols_are_missing() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = Spec { without: PINNING, ..spec }.force()?.driver;
        refused(Context::gpu()?.alloc_pinned::<u8>(1), ErrorKind::Unsupported, &["Host"]);
        expect_direct_copies(driver)
    })
}

fn a_chunk_that_fails_is_an_error_and_the_next_copy_is_right() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let (stream, values) = (stream_with(TransferOptions::new().threads(4))?, numbers(LARGE));
        driver.fail_every(&["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"], 999);
        assert!(round_trip(&stream, &values).unwrap_err().to_string().contains("DtoHAsync"));
        driver.fail_every(&[], 0);
        Ok(round_trip(&stream, &values)?)
    })
}

fn failing_each_call_of_a_large_copy_gives_an_error_or_the_right_result() -> Result<()> {
    // No thread can start with such a stack. The caller then copies every chunk, in a fixed order.
    set_variable("RUST_MIN_STACK", (1u64 << 60).to_string());
    let values = numbers(LARGE);
    let job = || {
        let stream = stream_with(TransferOptions::new().threads(2))?;
        stream.context().compile(SOURCE)?;
        round_trip(&stream, &values)?;
        // This download fits in the staging memory whole.
        Ok(round_trip(&stream, &values[..1 << 19])?)
    };
    // What it takes to choose the route, to set up a thread's staging, and to use pages.
    let fallbacks = [
        ["cuPointerGetAttributes", "hipPointerGetAttributes"],
        ["cuMemGetAllocationGranularity", "cuMemAddressReserve"],
        ["cuEventCreate", "hipEventCreateWithFlags"],
        ["cuMemHostRegister_v2", "hipHostRegister"],
        ["cuMemHostGetDevicePointer_v2", "hipHostGetDevicePointer"],
    ];
    each(&VENDORS, |spec| fail_each_call(spec, fallbacks.as_flattened(), job))
}
