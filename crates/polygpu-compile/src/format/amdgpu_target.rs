//! The target that an AMD code object states in its ELF flags. HIP goes by these, not by the notes.
//!
//! The numbers are LLVM's: <https://llvm.org/docs/AMDGPUUsage.html#header>.

use super::Target;

#[rustfmt::skip]
const PROCESSORS: &[(u8, &str)] = &[
    (0x2a, "803"), (0x2c, "900"), (0x2d, "902"), (0x2e, "904"), (0x2f, "906"), (0x30, "908"),
    (0x31, "909"), (0x32, "90c"), (0x33, "1010"), (0x34, "1011"), (0x35, "1012"), (0x36, "1030"),
    (0x37, "1031"), (0x38, "1032"), (0x39, "1033"), (0x3d, "1035"), (0x3e, "1034"), (0x3f, "90a"),
    (0x40, "940"), (0x41, "1100"), (0x42, "1013"), (0x43, "1150"), (0x44, "1103"), (0x45, "1036"),
    (0x46, "1101"), (0x47, "1102"), (0x48, "1200"), (0x49, "1250"), (0x4a, "1151"), (0x4b, "941"),
    (0x4c, "942"), (0x4e, "1201"), (0x4f, "950"), (0x51, "9-generic"), (0x52, "10-1-generic"),
    (0x53, "10-3-generic"), (0x54, "11-generic"), (0x55, "1152"), (0x58, "1153"),
    (0x59, "12-generic"), (0x5a, "1251"), (0x5b, "12-5-generic"), (0x5f, "9-4-generic"),
];

/// The header's ABI version for code objects of version 3.
const VERSION_3: u8 = 1;

/// `None` for a processor that is not in the table.
pub(super) fn from_flags(flags: u32, abi_version: u8) -> Option<Target> {
    let (_, processor) = PROCESSORS.iter().find(|(number, _)| *number == flags as u8)?;
    let (sramecc, xnack) = if abi_version == VERSION_3 {
        // One bit each. A clear one does not tell "off" from "the processor has no such feature".
        let setting = |bit: u32| (flags & bit != 0).then_some('+');
        (setting(0x200), setting(0x100))
    } else {
        // Two bits each: not supported, any, off and on.
        let setting =
            |shift: u32| [None, None, Some('-'), Some('+')][(flags >> shift & 3) as usize];
        (setting(10), setting(8))
    };
    let feature =
        |name, sign: Option<char>| sign.map_or(String::new(), |it| format!(":{name}{it}"));
    format!("gfx{processor}{}{}", feature("sramecc", sramecc), feature("xnack", xnack)).parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_give_the_processor_and_its_features() {
        for (flags, abi_version, name) in [
            (0x54c, 3, "gfx942"),
            (0xe3f, 2, "gfx90a:sramecc+:xnack-"),
            (0x74f, 4, "gfx950:xnack+"),
            (0x0100_0054, 4, "gfx11-generic"),
            (0x330, 1, "gfx908:sramecc+:xnack+"),
        ] {
            assert_eq!(super::from_flags(flags, abi_version).unwrap().name(), name);
        }
        assert_eq!(super::from_flags(0xfe, 4), None);
    }
}
