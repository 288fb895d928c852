//! AMD's code objects: an ELF file whose kernels are described by a MessagePack note.

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use rmpv::ValueRef;

use super::{Target, damaged, elf};
use crate::KernelInfo;
use crate::{Backend, Error, Result};

const NT_AMDGPU_METADATA: u32 = 32;
/// Real metadata is five levels deep, and the reader counts a few for each.
const MAX_DEPTH: usize = 32;

pub(super) fn read(image: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    let (mut target, mut kernels) = (None, Vec::new());
    for section in elf::parse(image)?.1.iter() {
        let Some(mut notes) = section.notes(LE, image).map_err(damaged)? else { continue };
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let metadata =
                    rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), MAX_DEPTH)
                        .map_err(damaged)?;
                target = Some(target_of(&metadata)?);
                let described: Option<Vec<_>> =
                    list(&metadata, "amdhsa.kernels").iter().map(signature).collect();
                kernels
                    .extend(described.ok_or_else(|| damaged("a kernel's metadata is incomplete"))?);
            }
        }
    }
    Ok((target.ok_or_else(|| damaged("it has no metadata"))?, kernels))
}

/// The end of `amdgcn-amd-amdhsa--gfx942:xnack-`.
fn target_of(metadata: &ValueRef<'_>) -> Result<Target> {
    let id = field(metadata, "amdhsa.target").and_then(text);
    let target = id.and_then(|id| id[id.find("gfx")?..].parse::<Target>().ok());
    target.filter(|target| target.backend() == Backend::Rocm).ok_or_else(|| {
        Error::unsupported("the code object names no known target, as those before version 4 do")
    })
}

fn signature(kernel: &ValueRef<'_>) -> Option<KernelInfo> {
    // The runtime supplies the hidden arguments itself.
    let is_hidden = |argument| {
        field(argument, ".value_kind")
            .and_then(text)
            .is_some_and(|kind| kind.starts_with("hidden_"))
    };
    let explicit = list(kernel, ".args").iter().filter(|&argument| !is_hidden(argument));
    Some(KernelInfo {
        name: text(field(kernel, ".name")?)?.into(),
        argument_sizes: explicit
            .map(|argument| field(argument, ".size")?.as_u64()?.try_into().ok())
            .collect::<Option<_>>()?,
    })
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
