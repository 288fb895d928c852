//! What the formats that hold several images have in common: fields, limits and compression.

use std::borrow::Cow;
use std::io::Read;

use ruzstd::decoding::StreamingDecoder;

use super::{Bundle, damaged};
use crate::{Error, ErrorKind, Result};

/// One entry of a file, not yet unpacked.
pub(super) struct Entry<'a> {
    /// What the file calls it. It ends in the target's name, if it has one.
    pub id: String,
    pub stored: &'a [u8],
    pub packing: Packing,
}

/// How an entry is stored. A number is its size when unpacked.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    Plain,
    Lz4(u64),
    Zstd(u64),
    /// It is not an image that can be loaded, for this reason.
    Unreadable(&'static str),
}

impl<'a> Entry<'a> {
    /// The size of its contents.
    pub fn len(&self) -> u64 {
        match self.packing {
            Packing::Plain => self.stored.len() as u64,
            Packing::Lz4(len) | Packing::Zstd(len) => len,
            Packing::Unreadable(_) => 0,
        }
    }

    pub fn unpack(&self) -> Result<Cow<'a, [u8]>> {
        let (len, mut bytes) = (check_size(self.len())?, Vec::new());
        match self.packing {
            Packing::Plain => return Ok(self.stored.into()),
            Packing::Unreadable(reason) => return Err(Error::unsupported(reason)),
            Packing::Lz4(_) => {
                // No block grows by more, so a false size takes no memory.
                bytes = vec![0; len.min(self.stored.len().saturating_mul(255))];
                let unpacked = lz4_flex::block::decompress_into(self.stored, &mut bytes);
                bytes.truncate(unpacked.map_err(damaged)?);
            }
            Packing::Zstd(_) => {
                let window = Bundle::MAX_BYTES as u64;
                let decoder = StreamingDecoder::new_with_max_window_size(self.stored, window);
                let mut limited = decoder.map_err(damaged)?.take(len as u64 + 1);
                limited.read_to_end(&mut bytes).map_err(damaged)?;
            }
        }
        if bytes.len() != len {
            return Err(damaged(format_args!(
                "it does not unpack to the {len} bytes that it states"
            )));
        }
        Ok(bytes.into())
    }
}

/// Reads little-endian fields in a row.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(len).ok().and_then(|len| self.0.split_off(..len));
        taken.ok_or_else(|| damaged("a header or an entry runs past the end"))
    }

    /// An unsigned number of `width` bytes.
    pub fn number(&mut self, width: u64) -> Result<u64> {
        Ok(self.bytes(width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

pub(super) fn check_size(bytes: u64) -> Result<usize> {
    within(bytes, Bundle::MAX_BYTES, "bytes, packed or unpacked")
}

pub(super) fn check_count(entries: u64) -> Result<usize> {
    within(entries, Bundle::MAX_ENTRIES, "entries")
}

fn within(number: u64, limit: usize, unit: &str) -> Result<usize> {
    usize::try_from(number).ok().filter(|&number| number <= limit).ok_or_else(|| {
        Error::new(ErrorKind::InvalidImage, format!("the file is over the limit of {limit} {unit}"))
    })
}
