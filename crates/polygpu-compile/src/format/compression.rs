//! Unpacking what nvcc and hipcc have compressed.

#[cfg(feature = "compression")]
use std::io::{self, Read};

#[cfg(feature = "compression")]
use super::{Bundle, damaged};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Compression {
    Lz4,
    Zlib,
    Zstd,
}

impl Compression {
    /// What `stored` starts with, which should unpack to `len` bytes, and how much of `stored` that took.
    #[cfg(feature = "compression")]
    pub fn unpack(self, stored: &[u8], len: usize) -> Result<(Vec<u8>, usize)> {
        use ruzstd::decoding::StreamingDecoder;

        let mut rest = stored;
        let bytes = match self {
            Self::Lz4 => {
                // No block grows by more than this.
                let mut bytes = vec![0; len.min(rest.len().saturating_mul(255))];
                let unpacked = lz4_flex::block::decompress_into(rest, &mut bytes);
                bytes.truncate(unpacked.map_err(damaged)?);
                rest = &[];
                bytes
            }
            Self::Zlib => read_up_to(flate2::bufread::ZlibDecoder::new(&mut rest), len)?,
            Self::Zstd => {
                let window = Bundle::MAX_BYTES as u64;
                let decoder = StreamingDecoder::new_with_max_window_size(&mut rest, window);
                read_up_to(decoder.map_err(damaged)?, len)?
            }
        };
        Ok((bytes, stored.len() - rest.len()))
    }

    #[cfg(not(feature = "compression"))]
    pub fn unpack(self, _: &[u8], _: usize) -> Result<(Vec<u8>, usize)> {
        Err(Error::unsupported(format!(
            "it is compressed with {self:?}, and this build lacks the `compression` feature"
        )))
    }
}

/// It reads one byte more than `len` if there is one, so that the caller can tell.
#[cfg(feature = "compression")]
fn read_up_to(decoder: impl Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match decoder.take(len as u64 + 1).read_to_end(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
            return Err(Error::io("unpack the image", error));
        }
        outcome => outcome.map_err(damaged)?,
    };
    bytes.shrink_to_fit();
    Ok(bytes)
}
