//! What checked mode adds to a compilation: the sanitizers, and the checker that they call.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use object::elf::{self, FileHeader64, SectionHeader64};
use object::{NativeEndian, pod};

use super::{BUILD, LANGUAGE, tuning, unit};
use crate::Result;
use crate::job::CompileJob;
use crate::scratch::Scratch;

/// The thread sanitizer, since it reports each load and each store. The address sanitizer leaves
/// out a store to what has just been loaded.
pub(super) const INSTRUMENT: &[&str] = &[
    "-fsanitize=thread,alignment,integer-divide-by-zero,signed-integer-overflow,return",
    "-fsanitize=object-size,shift-exponent,float-cast-overflow",
    // For the calls that led to a warp operation.
    "-fno-omit-frame-pointer",
    // For `leave_gaps`.
    "-fdata-sections",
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
    "-fsanitize=bounds",
    "--param=tsan-distinguish-volatile=1",
    // It would move a store to shared memory past the checker's calls.
    "-fno-ipa-reference",
    // These load what the source does not, which would look like a race.
    "-fno-tree-loop-im",
    "-fno-hoist-adjacent-loads",
    // A load that was moved, or two functions that became one, would give another line.
    "-fno-tree-pre",
    "-fno-code-hoisting",
    "-fno-ipa-icf",
    // The registers of the checker's `POLYGPU_PINNED`.
    #[cfg(target_arch = "x86_64")]
    "-ffixed-r14",
    #[cfg(target_arch = "x86_64")]
    "-ffixed-r15",
];

pub(super) const INSTRUMENT_WITH_CLANG: &[&str] = &[
    // The rest of its `bounds` ends the process.
    "-fsanitize=array-bounds",
    "-mllvm",
    "-tsan-distinguish-volatile",
    // It would load what the source does not, which would look like a race.
    "-mllvm",
    "-disable-licm-promotion",
    // Calls that became one would hide their branches and their lines.
    "-mllvm",
    "-simplifycfg-hoist-common=false",
    "-mllvm",
    "-simplifycfg-sink-common=false",
    "-mllvm",
    "-enable-tail-merge=false",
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
    let variant = (scratch.toolchain.is_gcc, job.lanes(), job.wave_size);
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    match built.get(&variant) {
        Some(object) => scratch.write(OBJECT, object)?,
        None => {
            scratch.write(SOURCE, unit::checker(job))?;
            let files = [SOURCE, "-o", OBJECT];
            let outcome = scratch.run(&[
                LANGUAGE,
                tuning(scratch.toolchain),
                &["-fno-unroll-loops"],
                BUILD,
                &files,
            ])?;
            outcome.or_fail("the C++ compiler could not build the checker of checked mode")?;
            built.insert(variant, scratch.read(OBJECT)?);
        }
    }
    scratch.write(SCRIPT, NO_INITIALISER)?;
    Ok([OBJECT, "-T", SCRIPT])
}

/// Lengthens each variable's section in the kernels' object, so that an access past the end of one
/// variable is in no other. A section with contents takes in the file's next bytes, which do no harm.
pub(super) fn leave_gaps(object: &mut [u8]) -> Option<()> {
    const GAP_BYTES: u64 = 128;
    let (endian, file_bytes) = (NativeEndian, object.len() as u64);
    let (header, _) = pod::from_bytes::<FileHeader64<NativeEndian>>(object).ok()?;
    let (start, count) = (header.e_shoff.get(endian) as usize, header.e_shnum.get(endian).into());
    let table = object.get_mut(start..)?;
    for section in pod::slice_from_bytes_mut::<SectionHeader64<NativeEndian>>(table, count).ok()?.0
    {
        let (kind, bytes) = (section.sh_type.get(endian), section.sh_size.get(endian));
        let has_room = kind == elf::SHT_NOBITS
            || kind == elf::SHT_PROGBITS
                && section.sh_offset.get(endian) + bytes + GAP_BYTES <= file_bytes;
        if has_room && bytes > 0 && section.sh_flags.get(endian) & u64::from(elf::SHF_WRITE) != 0 {
            section.sh_size.set(endian, bytes + GAP_BYTES);
        }
    }
    Some(())
}
