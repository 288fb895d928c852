//! The text that the compiler is given: built-ins, prelude, macros, then the user's source.

use crate::format::host::{abi, check};
use crate::job::CompileJob;
use crate::prelude;

/// Ends the part that is plain C++ already.
pub(super) const END_OF_BUILT_INS: &str = "struct __polygpu_end_of_built_ins;";

macro_rules! headers {
    ($($folder:literal / $name:literal),*) => {
        concat!($("#line 1 \"<polygpu>/", $name, "\"\n", include_str!(concat!($folder, "/", $name))),*)
    };
}

const LANGUAGE: &str = headers!(
    "include" / "keywords.h",
    "../prelude" / "vectors.h",
    "include" / "language.h",
    "include" / "launch.h",
    "include" / "lanes.h"
);
const SCHEDULER: &str =
    headers!("include" / "context.h", "include" / "fiber.h", "include" / "scheduler.h");
const CHECKED: &str = headers!("include" / "checked.h");
const FUNCTIONS: &str = headers!(
    "include" / "sync.h",
    "include" / "memory.h",
    "include" / "math.h",
    "../prelude" / "arithmetic.h",
    "include" / "casts.h",
    "include" / "integer.h"
);
const CHECKER: &str = headers!(
    "include" / "checker/abi.h",
    "include" / "checker/state.h",
    "include" / "checker/order.h",
    "include" / "checker/races.h",
    "include" / "checker/shadow.h",
    "include" / "checker/unwritten.h",
    "include" / "checker/hooks.h",
    "include" / "checker/threads.h",
    "include" / "checker/atomics.h",
    "include" / "checker/trials.h",
    "include" / "checker/entry.h"
);

/// All of the text that is the backend's own.
pub(super) const BUILT_INS: [&str; 5] = [LANGUAGE, SCHEDULER, CHECKED, FUNCTIONS, CHECKER];

fn macros(values: &[(&str, usize)]) -> String {
    values.iter().map(|(name, value)| format!("#define POLYGPU_{name} {value}\n")).collect()
}

/// The macros that the built-ins test, and `mode`, which says what the unit is.
fn settings(job: &CompileJob, mode: (&str, bool)) -> String {
    let settings = [
        ("HOST", 1),
        (mode.0, mode.1.into()),
        ("DEVICE_WARP_SIZE", job.wave_size as usize),
        ("ABI_VERSION", abi::VERSION as usize),
        ("RELOCATABLE", job.relocatable.into()),
        ("MAX_THREADS", abi::MAX_THREADS as usize),
        ("STACK_BYTES", abi::STACK_BYTES),
        ("STACK_STRIDE", abi::STACK_STRIDE),
        ("STACK_GUARD", abi::STACK_GUARD_BYTES),
        ("CLOCK_MONOTONIC", libc::CLOCK_MONOTONIC as usize),
    ];
    macros(&settings) + &macros(UCONTEXT) + &prelude::settings(job)
}

pub(super) fn assemble(job: &CompileJob, is_checked: bool) -> String {
    let (settings, text) = (settings(job, ("CHECKED", is_checked)), prelude::HOST.around(job));
    let instances = super::object::pointers_to(&job.instances);
    let markers = super::object::markers(job, &[LANGUAGE, SCHEDULER]);
    let waiting = if is_checked { CHECKED } else { SCHEDULER };
    format!(
        "{settings}{LANGUAGE}{waiting}{FUNCTIONS}{END_OF_BUILT_INS}\n{text}\n{instances}{markers}"
    )
}

/// The unit that is linked with a checked one.
pub(super) fn checker(job: &CompileJob) -> String {
    let sizes = [
        ("CHECKER_BYTES", check::CHECKER_BYTES),
        ("GRID_BYTES", check::GRID_BYTES),
        ("CELL_BYTES", check::CELL_BYTES),
        ("CHUNK_BYTES", check::CHUNK_BYTES),
        ("OVERFLOW_BYTES", check::OVERFLOW_BYTES),
        ("OVERFLOWS", check::OVERFLOWS),
    ];
    let settings = macros(&sizes) + &settings(job, ("CHECKER", true));
    [&settings, LANGUAGE, CHECKED, SCHEDULER, CHECKER].concat()
}

cfg_if::cfg_if! {
    if #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))] {
        const UCONTEXT: &[(&str, usize)] = &[];
    } else {
        /// The layout of `ucontext_t`, for CPUs that have no switch of their own in `context.h`.
        const UCONTEXT: &[(&str, usize)] = &[
            ("UCONTEXT_BYTES", size_of::<libc::ucontext_t>()),
            ("UCONTEXT_STACK", std::mem::offset_of!(libc::ucontext_t, uc_stack.ss_sp)),
            ("UCONTEXT_STACK_SIZE", std::mem::offset_of!(libc::ucontext_t, uc_stack.ss_size)),
        ];
    }
}
