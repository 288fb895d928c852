//! Telling the inputs of the linkers apart, and checking that one is whole.

use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{EM_AMDGPU, EM_CUDA};
use object::read::archive::ArchiveFile;

use super::container::{Fields, check_file_size};
use super::{BITCODE_MAGIC, Image, ImageFormat, damaged, elf, fatbin};
use crate::UnitFormat;
use crate::{Error, ErrorKind, Result};

/// The format of `bytes`. PTX is cleaned in place.
pub(crate) fn read(bytes: &mut Vec<u8>) -> Result<UnitFormat> {
    let refuse = |what: &str| {
        Err(Error::new(ErrorKind::InvalidImage, format!("it cannot be linked: {what}"))
            .with_advice(
                "make it with `Unit::compile`, `nvcc -rdc=true` or `clang -fgpu-rdc -emit-llvm`",
            ))
    };
    check_file_size(bytes.len() as u64)?;
    if let Some(blocks) = bytes.strip_prefix(BITCODE_MAGIC) {
        return check_bitcode(blocks).map(|()| UnitFormat::Bitcode);
    }
    if bytes.starts_with(fatbin::MAGIC) {
        // The driver's linker would read only the first.
        return match bytes[fatbin::entries(bytes)?.1..].iter().all(|&byte| byte == 0) {
            true => Ok(UnitFormat::Fatbin),
            false => refuse("more follows its first fatbin, and a unit is one"),
        };
    }
    if bytes.starts_with(&object::archive::MAGIC) {
        for member in ArchiveFile::parse(&**bytes).map_err(damaged)?.members() {
            elf::parse(member.and_then(|member| member.data(&**bytes)).map_err(damaged)?)?;
        }
        return Ok(UnitFormat::NvccLibrary);
    }
    match elf::machine(bytes)? {
        Some(EM_AMDGPU) => refuse("it is AMD's machine code, and not bitcode"),
        None | Some(EM_CUDA) => {
            let image = Image::from_bytes(bytes)?;
            *bytes = Arc::unwrap_or_clone(image.bytes);
            Ok(if image.format == ImageFormat::Ptx { UnitFormat::Ptx } else { UnitFormat::Cubin })
        }
        Some(_) if elf::parse(bytes)?.1.section_by_name(LE, b"__nv_relfatbin").is_some() => {
            Ok(UnitFormat::NvccObject)
        }
        Some(_) => match super::read_host_object(bytes) {
            Some(warp_size) => Ok(UnitFormat::HostObject(warp_size)),
            None => refuse("it has no relocatable device code that this build knows"),
        },
    }
}

/// Each top-level block has a word of identification, and then its length in words.
fn check_bitcode(blocks: &[u8]) -> Result<()> {
    let mut fields = Fields(blocks);
    loop {
        let (_, words) = (fields.number(4)?, fields.number(4)?);
        fields.bytes(words * 4)?;
        if fields.0.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
    }
}
