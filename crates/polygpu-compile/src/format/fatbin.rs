//! nvcc's file of several images. NVIDIA does not document it; the layout is that of its output.

use super::compression::Compression;
use super::container::{Entry, Fields, Packing, check_count};
use super::damaged;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();

const HEADER_BYTES: u64 = 16;

const PTX: u64 = 1;
const CUBIN: u64 = 2;

const LZ4: u64 = 1 << 13;
const ZSTD: u64 = 1 << 15;
const ARCHITECTURE_SPECIFIC: u64 = 1 << 20;
const FAMILY_SPECIFIC: u64 = 1 << 21;

/// The entries of the fatbin that `file` starts with, and its length.
pub(super) fn entries(file: &[u8]) -> Result<(Vec<Entry<'_>>, usize)> {
    let (mut header, mut rest) = (Fields(file), Fields(file));
    let [_magic, version, header_len, len] = [4, 2, 2, 8].map(|width| header.number(width));
    let (version, len) = (version?, len?);
    if version != 1 {
        return Err(Error::unsupported(format!("the fatbin has version {version}, not 1")));
    }
    rest.bytes(header_len?.max(HEADER_BYTES))?;
    let (mut body, mut entries) = (Fields(rest.bytes(len)?), Vec::new());
    while !body.0.is_empty() {
        entries.push(entry(&mut body)?);
        check_count(entries.len() as u64)?;
    }
    Ok((entries, file.len() - rest.0.len()))
}

fn entry<'a>(body: &mut Fields<'a>) -> Result<Entry<'a>> {
    let start = body.0;
    let field = |at: usize, width| Fields(start.get(at..).unwrap_or_default()).number(width);
    let (kind, header_len, len, packed_len) =
        (field(0, 2)?, field(4, 4)?, field(8, 8)?, field(16, 4)?);
    let (number, flags, unpacked_len) = (field(28, 4)?, field(40, 8)?, field(56, 8)?);
    if header_len < 64 {
        return Err(damaged("an entry's header is too short"));
    }
    body.bytes(header_len)?;
    let padded = body.bytes(len)?;
    let packing = match kind {
        PTX | CUBIN if flags & ZSTD != 0 => Packing::Compressed(Compression::Zstd, unpacked_len),
        PTX | CUBIN if flags & LZ4 != 0 => Packing::Compressed(Compression::Lz4, unpacked_len),
        PTX | CUBIN if packed_len == 0 => Packing::Plain,
        PTX | CUBIN => Packing::Unreadable("its compression is unknown"),
        _ => Packing::Unreadable("it is input for a linker"),
    };
    let prefix = match kind {
        PTX => "compute",
        CUBIN => "sm",
        _ => "lto",
    };
    let suffixes = [(ARCHITECTURE_SPECIFIC, "a"), (FAMILY_SPECIFIC, "f")];
    let suffix = suffixes.iter().find(|(flag, _)| flags & flag != 0).map_or("", |found| found.1);
    let stored = if packed_len == 0 { padded } else { Fields(padded).bytes(packed_len)? };
    Ok(Entry { id: format!("{prefix}_{number}{suffix}"), stored, packing })
}
