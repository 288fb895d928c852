//! An ELF file whose tables and contents all lie within its bytes.

use object::LittleEndian as LE;
use object::elf::{
    EM_AMDGPU, EM_CUDA, FileHeader64, SHT_DYNSYM, SHT_LOPROC, SHT_SYMTAB, SectionHeader64,
};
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

pub(super) fn header(image: &[u8]) -> Result<&Header> {
    let header = Header::parse(image).map_err(damaged)?;
    header.endian().map(|_| header).map_err(damaged)
}

/// Where the later of the two tables ends.
fn tables_end(header: &Header) -> Option<usize> {
    let end = |start: u64, count: u16, each: u16| {
        usize::try_from(start).ok()?.checked_add(usize::from(count) * usize::from(each))
    };
    let segments = end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE))?;
    Some(segments.max(end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE))?))
}

/// The length of the ELF file that `bytes` start with, as its tables tell it.
pub(super) fn len(bytes: &[u8]) -> Option<usize> {
    let header = header(bytes).ok()?;
    let sections = header.section_headers(LE, bytes).ok()?;
    let table = (header.e_shoff(LE), size_of_val(sections) as u64);
    let stored = sections.iter().filter(|section| !has_no_bytes(header, section));
    let ranges = stored.filter_map(|section| section.file_range(LE)).chain([table]);
    let end = ranges.map(|(start, len)| start.saturating_add(len)).max()?;
    Some(usize::try_from(end).ok()?.max(tables_end(header)?).max(size_of::<Header>()))
}

/// Puts back the final zeros of a GPU's image that was handled as a C string, as CuPy's are.
///
/// Such an image ends in a table whose last field is a small number in eight bytes, so the last
/// seven are known.
pub(super) fn restore_final_zeros(image: &mut Vec<u8>) {
    let header = header(image).ok().filter(|it| matches!(it.e_machine(LE), EM_CUDA | EM_AMDGPU));
    let end = header.and_then(tables_end).unwrap_or(0);
    if (1..size_of::<u64>()).contains(&end.saturating_sub(image.len())) {
        image.resize(end, 0);
    }
}

/// A cubin gives its kinds of memory sections with a size, but no bytes, under types of its own.
fn has_no_bytes(header: &Header, section: &SectionHeader64<LE>) -> bool {
    const GLOBAL: u32 = SHT_LOPROC + 0x07;
    const LOCAL: u32 = SHT_LOPROC + 0x09;
    const SHARED: u32 = SHT_LOPROC + 0x0a;
    const RESERVED_SHARED: u32 = SHT_LOPROC + 0x15;
    header.e_machine(LE) == EM_CUDA
        && matches!(section.sh_type(LE), GLOBAL | LOCAL | SHARED | RESERVED_SHARED)
}

/// The names of a file's sections. A comparison looks only as far as it must, however long they are.
pub(super) struct Names<'a>(&'a [u8]);

impl<'a> Names<'a> {
    pub fn of_sections(file: &'a [u8]) -> Result<Self> {
        let header = header(file)?;
        let sections = header.section_headers(LE, file).map_err(damaged)?;
        let table = header.shstrndx(LE, file).ok().and_then(|index| sections.get(index as usize));
        table.map_or(Ok(&[][..]), |table| table.data(LE, file)).map(Self).map_err(damaged)
    }

    fn from(&self, section: &SectionHeader64<LE>) -> &'a [u8] {
        self.0.get(section.sh_name(LE) as usize..).unwrap_or_default()
    }

    pub fn is(&self, section: &SectionHeader64<LE>, name: &str) -> bool {
        matches!(self.from(section).strip_prefix(name.as_bytes()), Some([0, ..]))
    }

    /// The printable text that follows `prefix` in the name, as much as a message has room for.
    pub fn after(&self, section: &SectionHeader64<LE>, prefix: &[u8]) -> Option<String> {
        let rest = self.from(section).strip_prefix(prefix)?.iter().take(255);
        Some(
            rest.take_while(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect(),
        )
    }
}

/// Checks that `image` is whole. The drivers' load calls take no length, and believe what the
/// tables say.
pub(super) fn parse(image: &[u8]) -> Result<(&Header, Sections<'_>)> {
    let header = header(image)?;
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
        // The names serve for a type that a later toolkit may add.
        let is_memory = [&b".nv.shared"[..], b".nv.local", b".nv.merc.nv.shared"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || matches!(name, b".nv.global" | b".nv.merc.nv.global");
        if !(has_no_bytes(header, section) || is_memory && section.sh_type(LE) >= SHT_LOPROC) {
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
