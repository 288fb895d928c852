//! AMD's code objects: an ELF file whose kernels are described by a MessagePack note.

use object::LittleEndian as LE;
use object::elf::EM_AMDGPU;
use object::read::elf::SectionHeader;
use rmpv::ValueRef;

use super::{damaged, elf};
use crate::Result;
use crate::backend::KernelInfo;

const NT_AMDGPU_METADATA: u32 = 32;
/// Real metadata is five levels deep, and the reader counts a few for each.
const MAX_DEPTH: usize = 32;

pub(crate) fn kernels(image: &[u8]) -> Result<Vec<KernelInfo>> {
    let mut kernels = None::<Vec<_>>;
    for section in elf::parse(image, EM_AMDGPU, "an AMD code object")?.iter() {
        let Some(mut notes) = section.notes(LE, image).map_err(damaged)? else { continue };
        while let Some(note) = notes.next().map_err(damaged)? {
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let metadata =
                    rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), MAX_DEPTH)
                        .map_err(damaged)?;
                let described: Option<Vec<_>> =
                    list(&metadata, "amdhsa.kernels").iter().map(signature).collect();
                kernels
                    .get_or_insert_default()
                    .extend(described.ok_or_else(|| damaged("a kernel's metadata is incomplete"))?);
            }
        }
    }
    kernels.ok_or_else(|| damaged("it has no metadata"))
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
