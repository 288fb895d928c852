//! The text that the compiler is given: built-ins, prelude, macros, then the user's source.

use crate::backend::host::abi;
use crate::backend::{CompileJob, prelude};

/// Ends the part that is plain C++ already.
pub(super) const END_OF_BUILT_INS: &str = "struct __polygpu_end_of_built_ins;";

macro_rules! headers {
    ($($folder:literal / $name:literal),*) => {
        concat!($("#line 1 \"<polygpu>/", $name, "\"\n", include_str!(concat!($folder, "/", $name))),*)
    };
}

pub(super) const BUILT_INS: &str = headers!(
    "../include" / "keywords.h",
    "../../prelude" / "vectors.h",
    "../include" / "language.h",
    "../include" / "launch.h",
    "../include" / "context.h",
    "../include" / "lanes.h",
    "../include" / "fiber.h",
    "../include" / "scheduler.h",
    "../include" / "linked_scheduler.h",
    "../include" / "sync.h",
    "../include" / "memory.h",
    "../include" / "math.h",
    "../../prelude" / "arithmetic.h",
    "../include" / "integer.h"
);

pub(super) fn assemble(job: &CompileJob) -> String {
    let settings = [
        ("HOST", 1),
        ("DEVICE_WARP_SIZE", job.warp_size as usize),
        ("ABI_VERSION", abi::VERSION as usize),
        ("RELOCATABLE", job.relocatable.into()),
        ("MAX_THREADS", abi::MAX_THREADS as usize),
        ("STACK_BYTES", abi::STACK_BYTES),
        ("STACK_STRIDE", abi::STACK_STRIDE),
        ("STACK_GUARD", abi::STACK_GUARD_BYTES),
        ("CLOCK_MONOTONIC", libc::CLOCK_MONOTONIC as usize),
    ];
    let settings: String = (settings.iter().chain(UCONTEXT))
        .map(|(name, value)| format!("#define POLYGPU_{name} {value}\n"))
        .collect();
    let (shared, text) = (prelude::settings(job), prelude::HOST.around(job));
    let mut instances = super::object::pointers_to(&job.instances);
    if job.relocatable {
        instances += &super::object::markers(job);
    }
    format!("{settings}{shared}{BUILT_INS}{END_OF_BUILT_INS}\n{text}\n{instances}")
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
