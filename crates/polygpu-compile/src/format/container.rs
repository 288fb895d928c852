//! What the formats that hold several images have in common: entries, fields and limits.

use std::borrow::Cow;

use super::compression::Compression;
use super::{Bundle, Image, damaged};
use crate::{Error, ErrorKind, Result};

/// One entry of a file, not yet unpacked.
pub(super) struct Entry<'a> {
    /// What the file calls it. It ends in the target's name, if it has one.
    pub id: String,
    pub stored: &'a [u8],
    pub packing: Packing,
}

/// How an entry is stored.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    Plain,
    /// The number is its size when unpacked.
    Compressed(Compression, u64),
    /// It is not an image that can be loaded, for this reason.
    Unreadable(&'static str),
}

impl<'a> Entry<'a> {
    pub fn plain(id: String, stored: &'a [u8]) -> Self {
        Self { id, stored, packing: Packing::Plain }
    }

    pub fn unreadable(id: String, reason: &'static str) -> Self {
        Self { id, stored: &[], packing: Packing::Unreadable(reason) }
    }

    /// The size of its contents.
    pub fn len(&self) -> u64 {
        match self.packing {
            Packing::Plain => self.stored.len() as u64,
            Packing::Compressed(_, len) => len,
            Packing::Unreadable(_) => 0,
        }
    }

    pub fn unpack(&self) -> Result<Cow<'a, [u8]>> {
        self.unpack_front().map(|(bytes, _)| bytes)
    }

    /// Its contents, and how many of the stored bytes they took. A false size takes no memory.
    pub fn unpack_front(&self) -> Result<(Cow<'a, [u8]>, usize)> {
        let len = check_file_size(self.len())?;
        let (bytes, taken) = match self.packing {
            Packing::Plain => return Ok((self.stored.into(), len)),
            Packing::Unreadable(reason) => return Err(Error::unsupported(reason)),
            Packing::Compressed(method, _) => method.unpack(self.stored, len)?,
        };
        if bytes.len() != len {
            return Err(damaged(format_args!(
                "it does not unpack to the {len} bytes that it states"
            )));
        }
        Ok((bytes.into(), taken))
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

/// What the entries of one file have come to so far.
#[derive(Default)]
pub(super) struct Budget {
    bytes: u64,
    entries: u64,
}

impl Budget {
    /// Counts one container. Even an empty one counts, since it takes time and memory too.
    pub fn spend_on(&mut self, entries: &[Entry<'_>]) -> Result<()> {
        self.bytes = entries.iter().map(Entry::len).fold(self.bytes, u64::saturating_add);
        self.entries += entries.len().max(1) as u64;
        check_count(self.entries).and(check_file_size(self.bytes)).map(drop)
    }

    /// Counts what was in a compressed container, in place of that container.
    pub fn exchange(&mut self, whole: &Entry<'_>, entries: &[Entry<'_>]) -> Result<()> {
        (self.bytes, self.entries) = (self.bytes - whole.len(), self.entries - 1);
        self.spend_on(entries)
    }
}

pub(super) fn check_file_size(bytes: u64) -> Result<usize> {
    within("file", bytes, Bundle::MAX_BYTES, "bytes, packed or unpacked")
}

pub(super) fn check_image_size(bytes: u64) -> Result<usize> {
    within("image", bytes, Image::MAX_BYTES, "bytes")
}

pub(super) fn check_count(entries: u64) -> Result<usize> {
    within("file", entries, Bundle::MAX_ENTRIES, "entries")
}

fn within(what: &str, number: u64, limit: usize, unit: &str) -> Result<usize> {
    usize::try_from(number).ok().filter(|&number| number <= limit).ok_or_else(|| {
        let message = format!("the {what} is over the limit of {limit} {unit}");
        Error::new(ErrorKind::InvalidImage, message)
    })
}
