//! The text that the compiler is given: built-ins, prelude, macros, then the user's source.

use crate::backend::CompileJob;
use crate::backend::host::abi;

/// Ends the part that is plain C++ already.
pub(super) const END_OF_BUILT_INS: &str = "struct __polygpu_end_of_built_ins;";

macro_rules! headers {
    ($($name:literal),*) => {
        concat!($("#line 1 \"<polygpu>/", $name, "\"\n", include_str!(concat!("../include/", $name))),*)
    };
}

pub(super) const BUILT_INS: &str = headers!(
    "language.h",
    "launch.h",
    "context.h",
    "scheduler.h",
    "sync.h",
    "memory.h",
    "math.h",
    "integer.h"
);

/// It follows the user's macros, which may include `NDEBUG`.
const ASSERT: &str = "#ifndef assert\n#ifdef NDEBUG\n#define assert(...) ((void)0)\n#else\n\
                      #define assert POLYGPU_ASSERT\n#endif\n#endif\n";

pub(super) fn assemble(job: &CompileJob) -> String {
    let settings = [
        ("HOST", 1),
        ("WARP_SIZE", job.warp_size as usize),
        ("ABI_VERSION", abi::VERSION as usize),
        ("RELOCATABLE", job.relocatable.into()),
        ("MAX_THREADS", abi::MAX_THREADS as usize),
        ("STACK_BYTES", abi::STACK_BYTES),
        ("STACK_STRIDE", abi::STACK_STRIDE),
        ("CLOCK_MONOTONIC", libc::CLOCK_MONOTONIC as usize),
    ];
    let settings: String = (settings.iter().chain(UCONTEXT))
        .map(|(name, value)| format!("#define POLYGPU_{name} {value}\n"))
        .collect();
    // The blank line keeps a final backslash from joining the next definition to this one.
    let defines: String =
        job.defines.iter().map(|(name, value)| format!("#define {name} {value}\n\n")).collect();
    let prelude = crate::backend::prelude::HOST;
    let CompileJob { name, source, .. } = job;
    let mut instances = super::object::pointers_to(&job.instances);
    if job.relocatable {
        instances += &super::object::marker(job.warp_size);
    }
    format!(
        "{settings}{BUILT_INS}{END_OF_BUILT_INS}\n#line 1 \"<polygpu>/prelude\"\n{prelude}\n\
         #line 1 \"<defines>\"\n{defines}{ASSERT}#line 1 \"{name}\"\n{source}\n\n{instances}"
    )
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
