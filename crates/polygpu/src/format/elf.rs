//! An ELF file whose tables and contents all lie within its bytes.

use object::LittleEndian as LE;
use object::elf::{EM_CUDA, FileHeader64, SHT_DYNSYM, SHT_SYMTAB, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rel, Rela, SectionHeader, SectionTable};

use super::damaged;
use crate::Result;

pub(super) type Header = FileHeader64<LE>;
pub(super) type Sections<'a> = SectionTable<'a, Header>;

/// Names and sections may share bytes. Together they may count this many times the file's size,
/// which keeps the time to read it in proportion.
const MAX_SHARING: usize = 16;

/// `None` if it is not an ELF file.
pub(super) fn machine(image: &[u8]) -> Result<Option<u16>> {
    if !image.starts_with(&object::elf::ELFMAG) {
        return Ok(None);
    }
    Ok(Some(Header::parse(image).map_err(damaged)?.e_machine(LE)))
}

/// Checks that `image` is whole. The drivers' load calls take no length, and believe what the
/// tables say.
pub(super) fn parse(image: &[u8]) -> Result<(&Header, Sections<'_>)> {
    let header = Header::parse(image).map_err(damaged)?;
    header.endian().map_err(damaged)?;
    for segment in header.program_headers(LE, image).map_err(damaged)? {
        segment.data(LE, image).map_err(|()| damaged("a segment lies outside it"))?;
    }
    let mut budget = image.len().saturating_mul(MAX_SHARING);
    let mut count = |bytes: &[u8]| -> Result<()> {
        budget = budget.checked_sub(bytes.len()).ok_or_else(|| damaged("its tables overlap"))?;
        Ok(())
    };
    let sections = header.sections(LE, image).map_err(damaged)?;
    if sections.is_empty() {
        return Err(damaged("it has no sections"));
    }
    // NVRTC 12.0 gives sections a wrong link to a cubin's symbol table, so drivers do not follow it.
    let cubin_symbols = (header.e_machine(LE) == EM_CUDA)
        .then(|| sections.iter().position(|it| it.sh_type(LE) == SHT_SYMTAB).unwrap_or(0) as u32);
    for (index, section) in sections.enumerate() {
        let link = cubin_symbols.unwrap_or(section.sh_link(LE));
        let name = sections.section_name(LE, section).map_err(damaged)?;
        count(name)?;
        // A cubin gives these a size, but no bytes, under section types of its own.
        let is_virtual = [&b".nv.shared"[..], b".nv.local", b".nv.merc.nv.shared"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || matches!(name, b".nv.global" | b".nv.merc.nv.global");
        if !is_virtual || section.sh_type(LE) < object::elf::SHT_LOPROC {
            count(section.data(LE, image).map_err(damaged)?)?;
        }
        if link as usize >= sections.len() {
            return Err(damaged("a section links to one that is not there"));
        }
        if matches!(section.sh_type(LE), SHT_SYMTAB | SHT_DYNSYM) {
            // Opening a table goes through all the section headers.
            count(object::bytes_of_slice(sections.iter().as_slice()))?;
            let symbols = sections.symbol_table_by_index(LE, image, index).map_err(damaged)?;
            for (index, symbol) in symbols.enumerate() {
                count(symbols.symbol_name(LE, symbol).map_err(damaged)?)?;
                let home = symbols.symbol_section(LE, symbol, index).map_err(damaged)?;
                home.map(|home| sections.section(home)).transpose().map_err(damaged)?;
            }
        }
        check_relocations(image, header, &sections, section, link)?;
    }
    Ok((header, sections))
}

/// Each names a symbol that is there, and in a cubin a place within the section that it patches.
fn check_relocations(
    image: &[u8],
    header: &Header,
    sections: &Sections<'_>,
    section: &SectionHeader64<LE>,
    symbol_table: u32,
) -> Result<()> {
    let short = section.rel(LE, image).map_err(damaged)?.map_or(&[][..], |(all, _)| all);
    let long = section.rela(LE, image).map_err(damaged)?.map_or(&[][..], |(all, _)| all);
    let mut all = (short.iter().map(|it| (it.r_sym(LE), it.r_offset(LE))))
        .chain(long.iter().map(|it| (Rela::r_sym(it, LE, false), it.r_offset(LE))));
    let size = |index: u32| sections.iter().nth(index as usize).map_or(0, |it| it.sh_size(LE));
    let symbols = size(symbol_table) / size_of::<object::elf::Sym64<LE>>() as u64;
    let end = if header.e_machine(LE) == EM_CUDA { size(section.sh_info(LE)) } else { u64::MAX };
    if all.any(|(symbol, offset)| u64::from(symbol) >= symbols.max(1) || offset > end) {
        return Err(damaged("a relocation points outside its tables"));
    }
    Ok(())
}
