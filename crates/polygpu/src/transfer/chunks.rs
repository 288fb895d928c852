//! Cutting a job into chunks that each fit a staging slot, and handing them to any thread.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::DataFile;
use crate::backend::{Address, Place};

/// The side of a copy that no device can reach.
#[derive(Clone, Copy)]
pub(super) enum HostSide<'a> {
    Memory(Address),
    File(&'a DataFile, u64),
}

/// One unbroken copy.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub host: HostSide<'a>,
    pub device: Place,
    pub bytes: usize,
    /// It starts this many bytes after the end of the piece before, and those bytes are nobody's.
    /// One copy can then serve both.
    pub gap: Option<usize>,
}

impl Piece<'_> {
    /// A copy of its own, to or from ordinary memory at `host`.
    pub fn of_memory(host: Address, device: Place, bytes: usize) -> Self {
        Self { host: HostSide::Memory(host), device, bytes, gap: None }
    }

    fn slice(self, offset: usize, bytes: usize) -> Self {
        let host = match self.host {
            HostSide::Memory(start) => HostSide::Memory(start + offset as Address),
            HostSide::File(file, start) => HostSide::File(file, start + offset as u64),
        };
        Self {
            host,
            device: self.device.offset(offset),
            bytes,
            gap: self.gap.filter(|_| offset == 0),
        }
    }
}

/// A chunk is a slice of one large piece, or several small ones.
pub(super) struct Chunks<'a> {
    pieces: Vec<Piece<'a>>,
    /// Where each chunk starts in `pieces`, and then where the last ends.
    edges: Vec<usize>,
    taken: AtomicUsize,
    done_bytes: AtomicU64,
    pub total_bytes: usize,
}

/// Each piece can be a call of the driver's, so a thread takes only so many at a time.
const MAX_PIECES: usize = 64;

impl<'a> Chunks<'a> {
    pub fn new(whole: &[Piece<'a>], size: usize) -> Self {
        let (mut pieces, mut edges, mut room) = (Vec::new(), Vec::new(), 0);
        for piece in whole {
            // Slices end on multiples of `size`, so that no two threads fault in the same huge page.
            let skew = match piece.host {
                HostSide::Memory(start) if piece.bytes > size => start as usize % size,
                _ => 0,
            };
            let mut offset = 0;
            while offset < piece.bytes {
                let bytes = (size - (offset + skew) % size).min(piece.bytes - offset);
                let mut slice = piece.slice(offset, bytes);
                let is_full = edges.last().is_some_and(|&it| pieces.len() - it == MAX_PIECES);
                if is_full || slice.gap.unwrap_or(0) + bytes > room {
                    edges.push(pieces.len());
                    (room, slice.gap) = (size, None);
                }
                pieces.push(slice);
                (offset, room) = (offset + bytes, room - slice.gap.unwrap_or(0) - bytes);
            }
        }
        edges.push(pieces.len());
        let total_bytes = whole.iter().map(|piece| piece.bytes).sum();
        Self {
            pieces,
            edges,
            total_bytes,
            taken: AtomicUsize::new(0),
            done_bytes: AtomicU64::new(0),
        }
    }

    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    pub fn next(&self) -> Option<&[Piece<'a>]> {
        let index = self.taken.fetch_add(1, Relaxed);
        self.edges.get(index..index + 2).map(|edges| &self.pieces[edges[0]..edges[1]])
    }

    /// Whether all have been handed out.
    pub fn are_taken(&self) -> bool {
        self.taken.load(Relaxed) >= self.count()
    }

    pub fn cancel(&self) {
        self.taken.fetch_max(self.count(), Relaxed);
    }

    pub fn note_done(&self, chunk: &[Piece<'_>]) {
        self.done_bytes.fetch_add(chunk.iter().map(|piece| piece.bytes as u64).sum(), Relaxed);
    }

    pub fn done_bytes(&self) -> u64 {
        self.done_bytes.load(Relaxed)
    }
}
