//! NVML, which numbers the GPUs by bus. One runs at the clocks that were set, and has no thermometer.

use super::{Args, Done, Row, State, Stop, require};

pub(super) const FIRST_BUS: u64 = 3;
const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const MEMORY_CLOCK: i32 = 2;
const MAX_MHZ: [u32; 2] = [1980, 2619];

pub(super) const CALLS: &[Row] = &[
    ("nvmlInit_v2 nvmlShutdown", |_, _| Ok(())),
    ("nvmlDeviceGetCount_v2", |s, a| a.put(0, s.spec.gpus.len() as u32)),
    ("nvmlDeviceGetHandleByIndex_v2", |_, a| a.put(1, FIRST_BUS + a.int(0) as u64)),
    ("nvmlDeviceGetHandleByPciBusId_v2", |_, a| {
        let bus =
            a.text(a.word(0))?.split(':').nth(1).and_then(|bus| u64::from_str_radix(bus, 16).ok());
        a.put(1, bus.ok_or(Stop::Status(INVALID_ARGUMENT))?)
    }),
    // The address is the last field of `nvmlPciInfo_t`.
    ("nvmlDeviceGetPciInfo_v3", |_, a| {
        a.write(a.word(1) + 36, format!("00000000:{:02X}:00.0\0", a.word(0)).as_bytes())
    }),
    ("nvmlDeviceGetClockInfo nvmlDeviceGetApplicationsClock", |s, a| put_clock(a, *clocks(s, a))),
    ("nvmlDeviceGetMaxClockInfo", |_, a| put_clock(a, MAX_MHZ)),
    ("nvmlDeviceSetApplicationsClocks", |s, a| {
        let wanted = [a.int(2) as u32, a.int(1) as u32];
        require(wanted[0] <= MAX_MHZ[0] && wanted[1] <= MAX_MHZ[1], INVALID_ARGUMENT)?;
        *clocks(s, a) = wanted;
        Ok(())
    }),
    ("nvmlDeviceSetGpuLockedClocks", |s, a| lock(s, a, 0, a.int(2) as u32)),
    ("nvmlDeviceSetMemoryLockedClocks", |s, a| lock(s, a, 1, a.int(2) as u32)),
    ("nvmlDeviceResetGpuLockedClocks", |s, a| lock(s, a, 0, initial(a)[0])),
    ("nvmlDeviceResetMemoryLockedClocks", |s, a| lock(s, a, 1, initial(a)[1])),
    ("nvmlDeviceGetPowerUsage", |_, a| a.put(1, 71_500u32)),
    ("nvmlDeviceGetTemperature", |_, _| Err(Stop::Status(NOT_SUPPORTED))),
];

/// The core's is 100 times the bus.
fn initial(args: &Args) -> [u32; 2] {
    [100 * args.word(0) as u32, 1593]
}

fn clocks<'a>(state: &'a mut State, args: &Args) -> &'a mut [u32; 2] {
    state.clocks.entry(args.word(0)).or_insert(initial(args))
}

/// Unlike an application clock, one that is too high is no error.
fn lock(state: &mut State, args: &Args, clock: usize, mhz: u32) -> Done {
    clocks(state, args)[clock] = mhz.min(MAX_MHZ[clock]);
    Ok(())
}

fn put_clock(args: &Args, clocks: [u32; 2]) -> Done {
    args.put(2, clocks[usize::from(args.int(1) == MEMORY_CLOCK)])
}
