//! An ELF file whose tables and contents all lie within its bytes.

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

use super::{damaged, is_elf};
use crate::{Error, ErrorKind, Result};

pub(super) type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

/// Checks that `image` is a whole `format`, for `machine`. The drivers' load calls take no
/// length, and believe what the headers say.
pub(super) fn parse<'a>(image: &'a [u8], machine: u16, format: &str) -> Result<Sections<'a>> {
    let other = || Error::new(ErrorKind::InvalidImage, format!("the image is not {format}"));
    if !is_elf(image) {
        return Err(other());
    }
    let header = FileHeader64::<LE>::parse(image).map_err(damaged)?;
    if header.e_machine(LE) != machine {
        return Err(other());
    }
    for segment in header.program_headers(LE, image).map_err(damaged)? {
        segment.data(LE, image).map_err(|()| damaged("a segment lies outside it"))?;
    }
    let sections = header.sections(LE, image).map_err(damaged)?;
    for section in sections.iter() {
        let name = sections.section_name(LE, section).map_err(damaged)?;
        // A cubin gives these a size, but no bytes, under section types of its own.
        let is_virtual = [&b".nv.shared"[..], b".nv.local", b".nv.merc.nv.shared"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || name == b".nv.global";
        if !is_virtual {
            section.data(LE, image).map_err(damaged)?;
        }
    }
    Ok(sections)
}
