//! The stand-ins' own checks can fail. These scenarios misuse them directly.

use anyhow::Result;
use polygpu::{Context, Launch};
use polygpu_standin::scenario::{each, fork, isolated};
use polygpu_standin::{Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;
use crate::raw::Raw;

scenarios![
    misuse_is_a_violation,
    a_violation_or_a_leak_fails_a_scenario,
    a_missing_wait_reads_stale_memory,
    pinned_memory_is_read_only_when_the_stream_gets_there,
    an_unread_hip_error_is_kept_as_each_release_keeps_it,
    a_trap_before_hip_7_is_a_violation,
    the_sweep_notices_a_lost_error_and_a_leak,
];

const ALLOCATE: [&str; 2] = ["cuMemAlloc_v2", "hipMalloc"];
const FREE: [&str; 2] = ["cuMemFree_v2", "hipFree"];
const CREATE: [&str; 2] = ["cuStreamCreateWithPriority", "hipStreamCreateWithPriority"];
const DESTROY: [&str; 2] = ["cuStreamDestroy_v2", "hipStreamDestroy"];
const FILL: [&str; 2] = ["cuMemsetD8Async", "hipMemsetD8Async"];

/// Runs `body` on device 0 with a stream, which has yet to fill 8 bytes with ones.
fn with_queued_fill(body: impl Fn(&Standin, &Raw, u64, u64)) -> Result<()> {
    each(&VENDORS.map(Spec::with_two_gpus), |spec| {
        let driver = spec.install("first")?;
        let raw = Raw::open(driver)?;
        // SAFETY: no argument is a host address.
        raw.on_device(0, || unsafe {
            if spec.is_hip_in(..) {
                // The fill may still be queued at exit.
                raw.call(["", "hsa_init"], &[]);
            }
            let (stream, memory) = (raw.get(CREATE, &[1, 0]), raw.get(ALLOCATE, &[8]));
            assert_eq!(raw.call(FILL, &[memory, 1, 8, stream]), 0);
            body(driver, &raw, stream, memory);
            assert_eq!([raw.call(DESTROY, &[stream]), raw.call(FREE, &[memory])], [0, 0]);
        });
        Ok(())
    })
}

fn misuse_is_a_violation() -> Result<()> {
    with_queued_fill(|driver, raw, stream, memory| {
        let violates = |symbols, arguments: &[u64], what: &str| {
            // SAFETY: no argument is a host address, but for a null one that is refused.
            let found = driver.violations_during(|| _ = unsafe { raw.call(symbols, arguments) });
            assert!(matches!(&found[..], [only] if only.contains(what)), "{what}: {found:?}");
        };
        violates(FREE, &[memory], "queued work still uses it");
        violates(FREE, &[memory + 1], "dead or unknown allocation");
        violates(DESTROY, &[memory], "dead or unknown stream");
        violates(FILL, &[memory, 1, 9, stream], "outside every live allocation");
        violates(ALLOCATE, &[0, 0], "0 bytes");
        violates(["cuMemAlloc", "hipGetDeviceProperties"], &[], "old entry point");
        violates(["cuDeviceGetCount", "hipGetDeviceCount"], &[0], "null pointer");
        raw.on_device(1, || violates(FILL, &[memory, 1, 8, stream], "is not current"));
        let in_child = || {
            violates(FILL, &[memory, 1, 8, stream], "forked child");
            Ok(())
        };
        fork(in_child).unwrap();
    })
}

fn a_violation_or_a_leak_fails_a_scenario() -> Result<()> {
    for spec in VENDORS {
        let passes = |frees: usize| {
            let body = || {
                let raw = Raw::open(spec.install("first")?)?;
                // SAFETY: no argument is a host address.
                raw.on_device(0, || unsafe {
                    let memory = raw.get(ALLOCATE, &[8]);
                    (0..frees).for_each(|_| _ = raw.call(FREE, &[memory]));
                });
                Ok(())
            };
            isolated(body).is_ok()
        };
        assert_eq!([0, 1, 2].map(passes), [false, true, false]);
    }
    Ok(())
}

fn a_missing_wait_reads_stale_memory() -> Result<()> {
    // SAFETY: the only host address is the output of `get`, which has 8 bytes.
    with_queued_fill(|_, raw, first, memory| unsafe {
        let second = raw.get(CREATE, &[1, 0]);
        let event = raw.get(["cuEventCreate", "hipEventCreateWithFlags"], &[2]);
        let read = || raw.get(["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"], &[memory, 8, second]);
        raw.call(["cuEventRecord", "hipEventRecord"], &[event, first]);
        assert_eq!(read().to_le_bytes(), [0xcd; 8]);
        raw.call(["cuStreamWaitEvent", "hipStreamWaitEvent"], &[second, event, 0]);
        assert_eq!(read().to_le_bytes(), [1; 8]);
        raw.call(["cuEventDestroy_v2", "hipEventDestroy"], &[event]);
        raw.call(DESTROY, &[second]);
    })
}

fn pinned_memory_is_read_only_when_the_stream_gets_there() -> Result<()> {
    // SAFETY: the host addresses are the output of `get` and the pinned block, of 8 bytes each.
    with_queued_fill(|driver, raw, stream, memory| unsafe {
        let pinned = raw.get(["cuMemHostAlloc", "hipHostMalloc"], &[8, 3]);
        raw.call(["cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"], &[memory, pinned, 8, stream]);
        (pinned as *mut u64).write(7);
        let free = || _ = raw.call(["cuMemFreeHost", "hipHostFree"], &[pinned]);
        assert!(driver.violations_during(free).concat().contains("queued work still uses it"));
        let read = ["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"];
        assert_eq!(raw.get(read, &[memory, 8, stream]), 7);
        free();
    })
}

fn an_unread_hip_error_is_kept_as_each_release_keeps_it() -> Result<()> {
    each(&[Spec::hip(6, 4), Spec::hip(7, 2)], |spec| {
        let driver = spec.install("first")?;
        let raw = Raw::open(driver)?;
        // SAFETY: no argument is a host address.
        let call = |symbol, argument| unsafe { raw.call(["", symbol], &[argument]) };
        assert_eq!(call("hipSetDevice", 9), 101);
        assert!(driver.audit().is_err());
        assert_eq!(call("hipSetDevice", 0), 0);
        assert_eq!(call("hipGetLastError", 0), if spec.version < (7, 0) { 0 } else { 101 });
        Ok(())
    })
}

fn a_trap_before_hip_7_is_a_violation() -> Result<()> {
    let driver = Spec::hip(6, 4).force()?.driver;
    let stream = Context::gpu()?.stream()?;
    launch_bare(&stream, &stream.context().compile(SOURCE)?.kernel("trap")?, Launch::linear(1))?;
    let found = driver.violations_during(|| drop(stream.synchronize()));
    assert!(found.concat().contains("aborts the process"), "{found:?}");
    Ok(())
}

fn the_sweep_notices_a_lost_error_and_a_leak() -> Result<()> {
    let passes = |on_failure: fn(Context, polygpu::Error) -> Result<()>| {
        let job = || {
            let context = Context::gpu()?;
            context.compile(SOURCE).map(drop).or_else(|error| on_failure(context, error))
        };
        isolated(|| fail_each_call(VENDORS[0], &[], job)).is_ok()
    };
    assert!(passes(|_, error| Err(error.into())));
    assert!(!passes(|_, _| Ok(())));
    assert!(!passes(|context, error| {
        std::mem::forget(context);
        Err(error.into())
    }));
    Ok(())
}
