//! AMD's code objects: an ELF file whose kernels are described by a MessagePack note.

use object::LittleEndian as LE;
use object::read::elf::{FileHeader, SectionHeader};
use rmpv::ValueRef;

use super::{Target, amdgpu_target, damaged, elf};
use crate::KernelInfo;
use crate::{Backend, Error, Result};

const NT_AMD_HSA_METADATA: u32 = 10;
const NT_AMDGPU_METADATA: u32 = 32;
/// Real metadata is five levels deep, and the reader counts a few for each.
const MAX_DEPTH: usize = 32;

pub(super) fn read(image: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    let (header, sections) = elf::parse(image)?;
    let (mut noted_target, mut kernels) = (None, Vec::new());
    for section in sections.iter() {
        let Some(mut notes) = section.notes(LE, image).map_err(damaged)? else { continue };
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == b"AMD" && note.n_type(LE) == NT_AMD_HSA_METADATA {
                return Err(Error::unsupported(
                    "the code object has version 2, which HIP 6 and later do not load",
                ));
            }
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let metadata =
                    rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), MAX_DEPTH)
                        .map_err(damaged)?;
                noted_target = noted_target.or_else(|| target_of(&metadata));
                let described: Option<Vec<_>> =
                    list(&metadata, "amdhsa.kernels").iter().map(signature).collect();
                kernels.extend(described.ok_or_else(|| {
                    damaged("a kernel has no name, or one of its arguments no size")
                })?);
            }
        }
    }
    // The note is optional, and serves for a processor that is newer than our table.
    let flags = header.e_flags(LE);
    let target = amdgpu_target::from_flags(flags, header.e_ident().abi_version).or(noted_target);
    let target = target.ok_or_else(|| {
        Error::unsupported(format!(
            "the code object is for the unknown processor {:#x}",
            flags as u8
        ))
    })?;
    Ok((target, kernels))
}

/// The end of `amdgcn-amd-amdhsa--gfx942:xnack-`.
fn target_of(metadata: &ValueRef<'_>) -> Option<Target> {
    let id = text(field(metadata, "amdhsa.target")?)?;
    id[id.find("gfx")?..].parse().ok().filter(|it: &Target| it.backend() == Backend::Rocm)
}

fn signature(kernel: &ValueRef<'_>) -> Option<KernelInfo> {
    // The runtime supplies the hidden arguments itself.
    let is_hidden = |argument| {
        field(argument, ".value_kind")
            .and_then(text)
            .is_some_and(|kind| kind.starts_with("hidden_"))
    };
    let explicit = list(kernel, ".args").iter().filter(|&argument| !is_hidden(argument));
    let from_symbol = || text(field(kernel, ".symbol")?)?.strip_suffix(".kd");
    Some(KernelInfo {
        name: field(kernel, ".name").and_then(text).or_else(from_symbol)?.into(),
        argument_sizes: explicit
            .map(|argument| size(field(argument, ".size")?))
            .collect::<Option<_>>()?,
    })
}

/// HIP reads every scalar as text, so it takes a number in quotes too.
fn size(value: &ValueRef<'_>) -> Option<usize> {
    value.as_u64().or_else(|| text(value)?.parse().ok())?.try_into().ok()
}

fn field<'v, 'a>(map: &'v ValueRef<'a>, key: &str) -> Option<&'v ValueRef<'a>> {
    let ValueRef::Map(entries) = map else { return None };
    entries.iter().find(|(name, _)| text(name) == Some(key)).map(|(_, value)| value)
}

fn list<'v, 'a>(map: &'v ValueRef<'a>, key: &str) -> &'v [ValueRef<'a>] {
    match field(map, key) {
        Some(ValueRef::Array(items)) => items,
        _ => &[],
    }
}

fn text<'v>(value: &'v ValueRef<'_>) -> Option<&'v str> {
    let ValueRef::String(text) = value else { return None };
    text.as_str()
}
