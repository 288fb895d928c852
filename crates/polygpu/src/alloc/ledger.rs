//! The free memory of a heap: who may have which part, and at once. It makes no driver call.
//!
//! Free memory is a set of pieces. A piece is *clean* if all its uses are known to have finished,
//! and *busy* otherwise. Any stream may have a clean piece. A stream may also have a busy piece
//! that only its own work uses, since its later work runs after that anyway.
//!
//! # Invariants
//!
//! 1. Pieces do not overlap, and none spans two homes.
//! 2. Adjoining clean pieces of one home are merged.
//! 3. A busy piece is merged with nothing. Merged with a clean one, it would take that from the
//!    other streams. Merged with later ones of a stream that is never idle, it would never be clean.
//!    A stream can still be given a run of several pieces, if it may have each.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::Address;
use crate::order::{Pending, Point, Progress};

/// The segment, or the range of pages, that an extent is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    /// Where kernels reach its start.
    pub start: Address,
    /// Where the host does, if it is pinned.
    pub host: Address,
    pub class: Class,
}

/// Small extents have homes of their own, so that one which lives long pins no large home.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Small,
    Large,
    /// A segment for one buffer, which is never reused.
    Exact,
}

/// A range of device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub address: Address,
    pub bytes: usize,
    pub(super) home: Home,
}

impl Extent {
    pub(super) fn end(&self) -> Address {
        self.address + self.bytes as Address
    }

    /// Whether `next` starts where this ends, in the same home.
    pub fn adjoins(&self, next: &Self) -> bool {
        self.home == next.home && self.end() == next.address
    }

    /// Where the host reaches its start, if it is pinned.
    pub fn host_address(&self) -> Address {
        self.address - self.home.start + self.home.host
    }

    /// The addresses from `start` up to `end`, in the same home.
    pub(super) fn between(&self, start: Address, end: Address) -> Self {
        Self { address: start, bytes: (end - start) as usize, home: self.home }
    }
}

struct Piece {
    extent: Extent,
    /// Empty if it is clean. Otherwise it is listed under the stream of the first.
    pending: Pending,
}

/// The busy pieces that wait for one stream.
struct Backlog {
    stream: Progress,
    by_number: BTreeSet<(u64, Address)>,
    /// Those that wait for no other.
    by_size: BTreeSet<(usize, Address)>,
    /// The rest.
    shared: BTreeSet<Address>,
}

/// Which pieces a request accepts.
#[derive(Clone, Copy)]
pub(crate) enum Reuse<'a> {
    /// Only clean ones, since the host is to touch them.
    Clean,
    /// Those that put this stream behind no other.
    By(&'a Progress),
    /// Any.
    Anyhow,
}

impl Reuse<'_> {
    #[inline]
    pub(super) fn accepts(self, pending: &Pending) -> bool {
        match self {
            Self::Clean => pending.is_only_on(None),
            Self::By(stream) => pending.is_only_on(Some(stream)),
            Self::Anyhow => true,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pieces: BTreeMap<Address, Piece>,
    clean: BTreeSet<(usize, Address)>,
    /// By the stream's id.
    busy: BTreeMap<usize, Backlog>,
}

impl Ledger {
    /// Adds memory that is free once `pending` have finished.
    pub fn insert(&mut self, mut extent: Extent, mut pending: Pending) {
        if extent.bytes == 0 {
            return;
        }
        pending.forget_finished();
        let address = extent.address;
        if let [Point { stream, number }, others @ ..] = pending.points() {
            let backlog = self.busy.entry(stream.id()).or_insert_with(|| Backlog {
                stream: stream.clone(),
                by_number: BTreeSet::new(),
                by_size: BTreeSet::new(),
                shared: BTreeSet::new(),
            });
            backlog.by_number.insert((*number, address));
            if others.is_empty() {
                backlog.by_size.insert((extent.bytes, address));
            } else {
                backlog.shared.insert(address);
            }
        } else {
            let clean = |piece: Option<&Piece>| {
                piece.filter(|it| it.pending.points().is_empty()).map(|it| it.extent)
            };
            for neighbour in [clean(self.before(&extent)), clean(self.after(&extent))] {
                let Some(neighbour) = neighbour else { continue };
                self.remove(neighbour.address);
                extent.address = extent.address.min(neighbour.address);
                extent.bytes += neighbour.bytes;
            }
            self.clean.insert((extent.bytes, extent.address));
        }
        self.pieces.insert(extent.address, Piece { extent, pending });
    }

    fn remove(&mut self, address: Address) -> Piece {
        let piece = self.pieces.remove(&address).expect("every index names a piece");
        let by_size = (piece.extent.bytes, address);
        match piece.pending.points().first() {
            None => _ = self.clean.remove(&by_size),
            Some(point) => {
                let backlog = self.busy.get_mut(&point.stream.id()).expect("it is listed there");
                backlog.by_number.remove(&(point.number, address));
                backlog.by_size.remove(&by_size);
                backlog.shared.remove(&address);
            }
        }
        piece
    }

    fn before(&self, extent: &Extent) -> Option<&Piece> {
        let (_, piece) = self.pieces.range(..extent.address).next_back()?;
        (piece.extent.end() == extent.address && piece.extent.home == extent.home).then_some(piece)
    }

    fn after(&self, extent: &Extent) -> Option<&Piece> {
        self.pieces.get(&extent.end()).filter(|piece| piece.extent.home == extent.home)
    }

    /// Makes clean what is known to have finished.
    pub fn settle(&mut self) {
        let finished = |backlog: &Backlog| {
            backlog.by_number.first().filter(|it| backlog.stream.has_finished(it.0)).map(|it| it.1)
        };
        while let Some(address) = self.busy.values().find_map(finished) {
            let Piece { extent, pending } = self.remove(address);
            self.insert(extent, pending);
        }
        self.busy.retain(|_, backlog| !backlog.by_number.is_empty());
    }

    /// The uses that busy pieces wait for.
    pub fn awaited(&self) -> Pending {
        let mut pending = Pending::default();
        for backlog in self.busy.values() {
            if let Some(&(number, _)) = backlog.by_number.last() {
                pending.add(backlog.stream.clone(), number);
            }
            backlog.shared.iter().for_each(|it| pending.merge(self.pieces[it].pending.clone()));
        }
        pending
    }

    /// Takes out `bytes`, where they fit best, with their unfinished uses.
    pub fn take(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<(Extent, Pending)> {
        self.settle();
        let own = match reuse {
            Reuse::By(stream) => self.busy.get(&stream.id()),
            Reuse::Clean | Reuse::Anyhow => None,
        };
        // A stream's own pieces come first, which leaves the clean ones to the others.
        let smallest =
            |sizes: &BTreeSet<(usize, Address)>| sizes.range((bytes, 0)..).next().copied();
        let fitting = own.and_then(|own| smallest(&own.by_size)).or_else(|| smallest(&self.clean));
        let found = match (fitting, reuse) {
            (Some((_, address)), _) => Some(self.pieces[&address].extent),
            (None, Reuse::Anyhow) => self.run_around(self.pieces.keys().copied(), bytes, reuse),
            (None, _) => {
                let shared =
                    own?.shared.iter().filter(|it| reuse.accepts(&self.pieces[it].pending));
                let seeds = own?.by_size.iter().rev().map(|it| it.1).chain(shared.copied());
                self.run_around(seeds, bytes, reuse)
            }
        };
        let extent = Extent { bytes, ..found? };
        Some((extent, self.carve(extent)))
    }

    /// The first run of at least `bytes` that has one of the pieces at `seeds` in it.
    fn run_around(
        &self,
        mut seeds: impl Iterator<Item = Address>,
        bytes: usize,
        reuse: Reuse<'_>,
    ) -> Option<Extent> {
        // The end of each run that was too short, by its start, so that none is walked twice.
        let mut tried = BTreeMap::new();
        seeds.find_map(|seed| {
            if tried.range(..=seed).next_back().is_some_and(|(_, &end)| seed < end) {
                return None;
            }
            let run = self.widen(self.pieces[&seed].extent, bytes, reuse);
            tried.insert(run.address, run.end());
            (run.bytes >= bytes).then_some(run)
        })
    }

    /// `extent` with the pieces on both sides that `reuse` accepts, until it has `enough` bytes.
    pub fn widen(&self, mut extent: Extent, enough: usize, reuse: Reuse<'_>) -> Extent {
        let accepted = |piece: &&Piece| reuse.accepts(&piece.pending);
        while extent.bytes < enough
            && let Some(next) =
                self.before(&extent).filter(accepted).or(self.after(&extent).filter(accepted))
        {
            extent.address = extent.address.min(next.extent.address);
            extent.bytes += next.extent.bytes;
        }
        extent
    }

    /// Takes out `extent`, all of which must be free, and gives its unfinished uses.
    pub fn carve(&mut self, extent: Extent) -> Pending {
        let (mut uses, mut rest) = (Pending::default(), smallvec::SmallVec::<[_; 2]>::new());
        let mut next = extent.address;
        while next < extent.end() {
            let (&address, _) = self.pieces.range(..=next).next_back().expect("it is free");
            let Piece { extent: found, pending } = self.remove(address);
            if found.address < extent.address {
                rest.push((found.between(found.address, extent.address), pending.clone()));
            }
            if found.end() > extent.end() {
                rest.push((found.between(extent.end(), found.end()), pending.clone()));
            }
            assert!(found.end() > next, "the extent has a gap");
            next = found.end();
            uses.merge(pending);
        }
        rest.into_iter().for_each(|(extent, pending)| self.insert(extent, pending));
        uses
    }

    /// The clean pieces with a size in `sizes`, the smallest first.
    pub fn clean(&self, sizes: std::ops::Range<usize>) -> impl DoubleEndedIterator<Item = Extent> {
        let within = self.clean.range((sizes.start, 0)..(sizes.end.max(sizes.start), 0));
        within.map(|(_, address)| self.pieces[address].extent)
    }

    /// Every unbroken run of free memory, clean or busy.
    pub fn runs(&self) -> impl Iterator<Item = Extent> {
        let mut pieces = self.pieces.values().map(|piece| piece.extent).peekable();
        std::iter::from_fn(move || {
            let mut run = pieces.next()?;
            while let Some(next) =
                pieces.next_if(|it| it.address == run.end() && it.home == run.home)
            {
                run.bytes += next.bytes;
            }
            Some(run)
        })
    }
}
