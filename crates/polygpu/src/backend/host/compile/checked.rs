//! What checked mode adds to a compilation: the sanitizers, and the checker that they call.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::scratch::Scratch;
use super::{BUILD, LANGUAGE, tuning, unit};
use crate::backend::CompileJob;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// The thread sanitizer, since it reports each load and each store. The address sanitizer leaves
/// out a store to what has just been loaded.
pub(super) const INSTRUMENT: &[&str] = &[
    "-fsanitize=thread,alignment,integer-divide-by-zero",
    "-fno-builtin-memcpy",
    "-fno-builtin-memset",
    // For the source line of a finding. With DWARF 5, addr2line 2.40 names the wrong file.
    "-gdwarf-4",
    "-g1",
    "-fno-optimize-sibling-calls",
];

pub(super) const INSTRUMENT_WITH_GCC: &[&str] = &[
    // It would warn that its own library does not follow fences.
    "-Wno-tsan",
    // Beside the calls it gains nothing, and takes long.
    "-fno-unroll-loops",
    // The registers of the checker's `POLYGPU_PINNED`.
    #[cfg(target_arch = "x86_64")]
    "-ffixed-r14",
    #[cfg(target_arch = "x86_64")]
    "-ffixed-r15",
];

const SOURCE: &str = "../checker.cpp";
const OBJECT: &str = "../checker.o";
const SCRIPT: &str = "../checker.ld";

/// Drops the initialiser with which GCC, or clang, would start the sanitizer's library.
const NO_INITIALISER: &str =
    "SECTIONS { /DISCARD/ : { *(.init_array.00099 .init_array.0) } } INSERT AFTER .text;";

/// Whether GCC built it, the lanes that the source sees, and those of the device.
type Variant = (bool, u32, u32);

/// Writes the checker for `job`, and gives the linker's arguments for it.
pub(super) fn checker(scratch: &Scratch<'_>, job: &CompileJob) -> Result<[&'static str; 3]> {
    // It takes longer to compile than most kernels do, and is the same for all of them.
    static BUILT: Mutex<BTreeMap<Variant, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let variant = (scratch.toolchain.is_gcc, job.lanes(), job.warp_size);
    let mut built = lock(&BUILT);
    match built.get(&variant) {
        Some(object) => scratch.write(OBJECT, object)?,
        None => {
            scratch.write(SOURCE, unit::checker(job))?;
            let files = [SOURCE, "-o", OBJECT];
            let outcome = scratch.run(&[LANGUAGE, tuning(scratch.toolchain), BUILD, &files])?;
            if !outcome.succeeded {
                let message = "the C++ compiler could not build the checker of checked mode";
                return Err(Error::new(ErrorKind::Compile, message).with_log(outcome.log));
            }
            built.insert(variant, scratch.read(OBJECT)?);
        }
    }
    scratch.write(SCRIPT, NO_INITIALISER)?;
    Ok([OBJECT, "-T", SCRIPT])
}
