//! clang's offload bundle. Users store these, so what is written here must stay readable.

use super::compression::Compression;
use super::container::{Entry, Fields, Packing, check_count, check_file_size};
use super::{Target, damaged};
use crate::{Backend, Error, Result};

pub(super) const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// clang's tools expect one such entry, and a GPU's runtime ignores what is in it.
pub(super) const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";

const ALIGNMENT: usize = 256;
/// Between bundles that lie end to end, as clang's tools expect them.
pub(super) const BUNDLE_ALIGNMENT: usize = 4096;
/// Entries may share bytes. Together they may count this many times the bundle's size.
const MAX_SHARING: usize = 16;
const MAX_ID_BYTES: u64 = 1024;

/// `KIND-TRIPLE-TARGET`. The bundler has no kind for CUDA, so all are HIP's.
pub(super) fn id(target: &Target) -> String {
    match target.backend() {
        Backend::Cuda => format!("hip-nvptx64-nvidia-cuda--{target}"),
        Backend::Rocm => format!("hipv4-amdgcn-amd-amdhsa--{target}"),
        _ => {
            format!("hip-{}-unknown-linux--warp{}", target.architecture(), target.wave_size())
        }
    }
}

/// The entries of the bundle that `file` starts with, and its length.
pub(super) fn entries(file: &[u8]) -> Result<(Vec<Entry<'_>>, usize)> {
    let mut table = Fields(file.strip_prefix(MAGIC).ok_or_else(|| damaged("it is no bundle"))?);
    let (mut entries, mut end, mut total) = (Vec::new(), 0, 0);
    for _ in 0..check_count(table.number(8)?)? {
        let (offset, len, id_len) = (table.number(8)?, table.number(8)?, table.number(8)?);
        let id = table.bytes(id_len)?;
        if id_len > MAX_ID_BYTES || !id.iter().all(u8::is_ascii_graphic) {
            return Err(damaged("an entry's name is not one"));
        }
        let mut contents = Fields(file);
        let stored = contents.bytes(offset).and_then(|_| contents.bytes(len))?;
        (end, total) = (end.max(file.len() - contents.0.len()), stored.len().saturating_add(total));
        entries.push(Entry::plain(String::from_utf8_lossy(id).into(), stored));
    }
    let end = end.max(file.len() - table.0.len());
    if total / MAX_SHARING > end {
        return Err(damaged("its entries overlap"));
    }
    Ok((entries, end))
}

/// The compressed bundle that `file` starts with, as one entry, and its length.
pub(super) fn compressed(file: &[u8]) -> Result<(Entry<'_>, usize)> {
    let mut fields = Fields(file);
    let (_magic, version, method) = (fields.number(4)?, fields.number(2)?, fields.number(2)?);
    let (own_len, len) = match version {
        1 => (None, fields.number(4)?),
        2 => (Some(fields.number(4)?), fields.number(4)?),
        3 => (Some(fields.number(8)?), fields.number(8)?),
        _ => return Err(unreadable(format!("in version {version} of the format, after 3"))),
    };
    let packing = match method {
        0 => Packing::Compressed(Compression::Zlib, len),
        1 => Packing::Compressed(Compression::Zstd, len),
        _ => return Err(unreadable(format!("by the unknown method {method}"))),
    };
    let _hash = fields.number(8)?;
    let header_len = file.len() - fields.0.len();
    let stored_len = match own_len {
        Some(own_len) => own_len.wrapping_sub(header_len as u64),
        // Only unpacking it tells where it ends.
        None => Entry { id: String::new(), stored: fields.0, packing }.unpack_front()?.1 as u64,
    };
    let stored = fields.bytes(stored_len)?;
    Ok((Entry { id: String::new(), stored, packing }, header_len + stored.len()))
}

fn unreadable(how: String) -> Error {
    Error::unsupported(format!("the bundle is compressed {how}"))
        .with_advice("build it without `--offload-compress`")
}

pub(super) fn write(entries: &[(String, &[u8])]) -> Result<Vec<u8>> {
    check_count(entries.len() as u64)?;
    let mut file = [MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let mut end = file.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    for (id, bytes) in entries {
        let offset = end.next_multiple_of(ALIGNMENT);
        end = check_file_size(offset as u64 + bytes.len() as u64)?;
        file.extend([offset, bytes.len(), id.len()].map(|it| (it as u64).to_le_bytes()).concat());
        file.extend(id.as_bytes());
    }
    for (_, bytes) in entries {
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file.extend(*bytes);
    }
    Ok(file)
}
