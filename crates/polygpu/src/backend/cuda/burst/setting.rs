//! Whether bursts are on.

use crate::Result;
use crate::env::{self, Variable};

/// So many streams of a context have bursts at one time. Each takes a thread and a set of chains.
const MOST_SENDERS: usize = 2;

/// Nsight Systems, Nsight Compute and compute-sanitizer each set some of these. They would blame a
/// graph on another thread for a launch, outside the range that it was made in.
const SIGNS_OF_A_TOOL: [&str; 5] = [
    "CUDA_INJECTION64_PATH",
    "NVTX_INJECTION64_PATH",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
    "NV_NSIGHT_INJECTION_PORT_BASE",
    "NV_SANITIZER_INJECTION_PORT_BASE",
];

#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub senders: usize,
    /// The user wants bursts even under a tool, and with no core to spare.
    pub is_forced: bool,
}

impl Setting {
    /// `None` if they are off.
    pub fn read() -> Result<Option<Self>> {
        let spare_cores = || std::thread::available_parallelism().map_or(0, |it| it.get() - 1);
        let (senders, is_forced) = match env::BURSTS.switch()? {
            Some(true) => (MOST_SENDERS, true),
            None if !is_observed() => (spare_cores().min(MOST_SENDERS), false),
            _ => return Ok(None),
        };
        Ok((senders > 0).then_some(Self { senders, is_forced }))
    }
}

/// Whether somebody expects to see each launch reach the driver within its own call.
fn is_observed() -> bool {
    let value = |name| Variable::foreign(name).get();
    SIGNS_OF_A_TOOL.into_iter().any(|name| value(name).is_some())
        || value("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0")
        || is_traced()
}

/// A debugger stops the sending thread too, and cuda-gdb sets no variable.
fn is_traced() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|id| id.trim() != "0")
}
