//! NVIDIA's machine code: an ELF file with a `.nv.info.NAME` section for each kernel.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{EM_CUDA, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{SectionHeader, Sym};

use super::{damaged, elf};
use crate::Result;
use crate::backend::KernelInfo;

/// In a symbol's `st_other`: it is a kernel.
const ENTRY: u8 = 0x10;
/// An attribute of this format has a length and a payload. The others are 4 bytes in all.
const FORMAT_SIZED: u8 = 4;
/// One parameter: an index, an ordinal, an offset, and a word with the size in its top 14 bits.
const PARAMETER: u8 = 0x17;
/// The same, for kernels with over 4 KiB of parameters. The size is the word's low 16 bits.
const LARGE_PARAMETER: u8 = 0x45;

pub(crate) fn kernels(image: &[u8]) -> Result<Vec<KernelInfo>> {
    let sections = elf::parse(image, EM_CUDA, "a cubin")?;
    let infos: HashMap<_, _> = sections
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
            let info = infos.get(name).ok_or_else(|| damaged("a kernel has no attributes"))?;
            let argument_sizes = argument_sizes(info.data(LE, image).map_err(damaged)?)?;
            Ok(KernelInfo { name: String::from_utf8_lossy(name).into_owned(), argument_sizes })
        })
        .collect()
}

fn argument_sizes(mut attributes: &[u8]) -> Result<Vec<usize>> {
    let mut parameters = Vec::new();
    while let Some((&[format, attribute, low, high], rest)) = attributes.split_first_chunk() {
        let length =
            if format == FORMAT_SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let (payload, rest) = rest
            .split_at_checked(length)
            .ok_or_else(|| damaged("a kernel attribute runs past its section"))?;
        if let (PARAMETER | LARGE_PARAMETER, &[_, _, _, _, o0, o1, _, _, w0, w1, w2, w3]) =
            (attribute, payload)
        {
            let word = u32::from_le_bytes([w0, w1, w2, w3]);
            let size = if attribute == PARAMETER { word >> 18 } else { word & 0xffff };
            parameters.push((usize::from(u16::from_le_bytes([o0, o1])), size as usize));
        }
        attributes = rest;
    }
    parameters.sort_unstable();
    if parameters.iter().enumerate().any(|(index, &(ordinal, _))| index != ordinal) {
        return Err(damaged("a kernel's parameters are not numbered in a row"));
    }
    Ok(parameters.into_iter().map(|(_, size)| size).collect())
}
