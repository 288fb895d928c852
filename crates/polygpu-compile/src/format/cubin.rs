//! NVIDIA's machine code: an ELF file with a `.nv.info.NAME` section for each kernel.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::elf::{self, Header, Sections};
use super::{Target, damaged};
use crate::KernelInfo;
use crate::Result;

/// In a symbol's `st_other`: it is a kernel.
const ENTRY: u8 = 0x10;
/// An attribute of this format has a length and a payload. The others are 4 bytes in all.
const FORMAT_SIZED: u8 = 4;
/// One parameter: an index, an ordinal, an offset, and a word with the size in its top 14 bits.
const PARAMETER: u8 = 0x17;
/// The same, for kernels with over 4 KiB of parameters. The size is the word's low 16 bits.
const LARGE_PARAMETER: u8 = 0x45;
/// In `.nv.compat`, from CUDA 13: whether the code is for its one architecture, as `sm_90a` is.
const IS_SPECIFIC: u8 = 9;

pub(super) fn read(image: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    let (header, sections) = elf::parse(image)?;
    Ok((target(image, header, &sections)?, kernels(image, &sections)?))
}

/// A cubin does not record the `f` of `sm_100f`: it is the same as one for `sm_100`.
fn target(image: &[u8], header: &Header, sections: &Sections<'_>) -> Result<Target> {
    let flags = header.e_flags(LE);
    let (number, mut is_specific) = match header.e_ident().abi_version {
        ..=7 => (flags & 0xff, flags & 0x800 != 0),
        _ => (flags >> 8 & 0xff, flags & 8 != 0),
    };
    if let Some((_, section)) = sections.section_by_name(LE, b".nv.compat") {
        is_specific |= (attributes(section.data(LE, image).map_err(damaged)?)?.iter())
            .any(|attribute| matches!(attribute, (IS_SPECIFIC, [1, ..])));
    }
    let name = format!("sm_{number}{}", if is_specific { "a" } else { "" });
    name.parse().map_err(|_| damaged("it names no architecture"))
}

fn kernels(image: &[u8], sections: &Sections<'_>) -> Result<Vec<KernelInfo>> {
    let mut infos: HashMap<_, _> = sections
        .iter()
        .filter_map(|section| {
            Some((sections.section_name(LE, section).ok()?.strip_prefix(b".nv.info.")?, section))
        })
        .collect();
    let symbols = sections.symbols(LE, image, SHT_SYMTAB).map_err(damaged)?;
    let entries = symbols
        .iter()
        .filter(|symbol| symbol.st_type() == STT_FUNC && symbol.st_other() & ENTRY != 0);
    entries
        .filter(|symbol| !symbol.is_undefined(LE))
        .map(|symbol| {
            let name = symbols.symbol_name(LE, symbol).map_err(damaged)?;
            // Without attributes, the driver knows of no parameters either.
            let info = infos.remove(name).map_or(Ok(&[][..]), |info| info.data(LE, image));
            let argument_sizes = argument_sizes(info.map_err(damaged)?)?;
            Ok(KernelInfo { name: String::from_utf8_lossy(name).into_owned(), argument_sizes })
        })
        .collect()
}

/// The number and the value of each attribute in a section.
fn attributes(mut section: &[u8]) -> Result<Vec<(u8, &[u8])>> {
    let mut attributes = Vec::new();
    while let Some((head @ &[format, attribute, low, high], rest)) = section.split_first_chunk() {
        let value;
        (value, section) = match format {
            FORMAT_SIZED => (rest.split_at_checked(u16::from_le_bytes([low, high]).into()))
                .ok_or_else(|| damaged("an attribute runs past its section"))?,
            _ => (&head[2..], rest),
        };
        attributes.push((attribute, value));
    }
    Ok(attributes)
}

fn argument_sizes(section: &[u8]) -> Result<Vec<usize>> {
    let mut parameters = Vec::new();
    for (attribute, payload) in attributes(section)? {
        if let (PARAMETER | LARGE_PARAMETER, &[_, _, _, _, o0, o1, _, _, w0, w1, w2, w3]) =
            (attribute, payload)
        {
            let word = u32::from_le_bytes([w0, w1, w2, w3]);
            let size = if attribute == PARAMETER { word >> 18 } else { word & 0xffff };
            parameters.push((usize::from(u16::from_le_bytes([o0, o1])), size as usize));
        }
    }
    parameters.sort();
    if parameters.iter().enumerate().any(|(index, &(ordinal, _))| index != ordinal) {
        return Err(damaged("a kernel's parameters are not numbered in a row"));
    }
    Ok(parameters.into_iter().map(|(_, size)| size).collect())
}
