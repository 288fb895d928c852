//! A best-fit free list that knows which streams may still be using what. It makes no driver call.
//!
//! The heaps, the temporaries of graphs and the small buffers of sleeping pools all use it.
//!
//! A free extent is *clean* if all its uses are known to have finished, and *busy* otherwise. Any
//! stream may have a clean extent. A stream may also have a busy one that only its own work uses,
//! since its later work runs after that anyway.
//!
//! # Invariants
//!
//! 1. Free extents do not overlap.
//! 2. Adjoining clean extents of one segment are merged.
//! 3. A busy extent is merged with nothing. Merged with a clean one, it would take that from the
//!    other streams. Merged with later ones of a stream that is never idle, it would never be clean.
//!    A stream can still be given a run of several extents, if it may have each.
//! 4. Only [`FreeList::search`] looks at every extent. It is for when memory has run out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use smallvec::SmallVec;

use super::Extent;
use crate::backend::Address;
use crate::order::{Pending, Progress};

/// How many candidates a request looks at, so that its time does not grow with the list.
const SEARCH_DEPTH: usize = 64;

/// Sizes and addresses of free extents.
type BySize = BTreeSet<(usize, Address)>;

struct Free {
    extent: Extent,
    /// Empty if it is clean.
    pending: Pending,
}

/// The extents that wait for one stream.
struct Busy {
    stream: Progress,
    /// By the number of the operation that each waits for.
    by_number: BTreeSet<(u64, Address)>,
    /// Those that wait for no other stream.
    by_size: BySize,
}

/// Which extents a request accepts.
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
pub(crate) struct FreeList {
    by_address: BTreeMap<Address, Free>,
    /// The indexes by size leave out what is too short for any buffer that its segment serves.
    clean: BySize,
    clean_bytes: usize,
    /// The clean extents that are a whole segment.
    clean_segments: BySize,
    /// By the stream's id.
    busy: BTreeMap<usize, Busy>,
}

/// Adding and removing.
impl FreeList {
    /// Adds memory that is free once `pending` have finished.
    pub fn insert(&mut self, mut extent: Extent, mut pending: Pending) {
        if extent.bytes == 0 {
            return;
        }
        pending.forget_finished();
        if pending.points().is_empty() {
            extent = self.merge_with_neighbours(extent);
            self.clean_bytes += extent.bytes;
            if extent.is_whole_segment() {
                self.clean_segments.insert((extent.bytes, extent.address));
            }
        }
        for point in pending.points() {
            let busy = self.busy.entry(point.stream.id()).or_insert_with(|| Busy {
                stream: point.stream.clone(),
                by_number: BTreeSet::new(),
                by_size: BTreeSet::new(),
            });
            busy.by_number.insert((point.number, extent.address));
        }
        if extent.bytes >= extent.segment.smallest_buffer()
            && let Some(by_size) = self.index_by_size(&pending)
        {
            by_size.insert((extent.bytes, extent.address));
        }
        self.by_address.insert(extent.address, Free { extent, pending });
    }

    /// Takes out the clean extents on each side of `extent`, and gives it with those added.
    fn merge_with_neighbours(&mut self, mut extent: Extent) -> Extent {
        let clean = |free: Option<&Free>| {
            free.filter(|it| it.pending.points().is_empty()).map(|it| it.extent)
        };
        for neighbour in [clean(self.before(&extent)), clean(self.after(&extent))] {
            let Some(neighbour) = neighbour else { continue };
            self.remove(neighbour.address);
            extent.address = extent.address.min(neighbour.address);
            extent.bytes += neighbour.bytes;
        }
        extent
    }

    fn remove(&mut self, address: Address) -> Free {
        let free = self.by_address.remove(&address).expect("every index names a free extent");
        let size = (free.extent.bytes, address);
        if free.pending.points().is_empty() {
            self.clean_bytes -= free.extent.bytes;
            if free.extent.is_whole_segment() {
                self.clean_segments.remove(&size);
            }
        }
        for point in free.pending.points() {
            let busy = self.busy.get_mut(&point.stream.id()).expect("it is listed there");
            busy.by_number.remove(&(point.number, address));
        }
        if let Some(by_size) = self.index_by_size(&free.pending) {
            by_size.remove(&size);
        }
        free
    }

    /// Where an extent with these uses is listed by its size.
    fn index_by_size(&mut self, pending: &Pending) -> Option<&mut BySize> {
        match pending.points() {
            [] => Some(&mut self.clean),
            [only] => self.busy.get_mut(&only.stream.id()).map(|busy| &mut busy.by_size),
            _ => None,
        }
    }

    /// Takes out `extent`, all of which must be free, and gives its unfinished uses.
    pub fn carve(&mut self, extent: Extent) -> Pending {
        let (mut uses, mut rest) = (Pending::default(), SmallVec::<[_; 2]>::new());
        let mut next = extent.address;
        while next < extent.end() {
            let address = self.around(next).expect("all of it is free").address;
            let Free { extent: found, pending } = self.remove(address);
            if found.address < extent.address {
                rest.push((found.between(found.address, extent.address), pending.clone()));
            }
            if found.end() > extent.end() {
                rest.push((found.between(extent.end(), found.end()), pending.clone()));
            }
            next = found.end();
            uses.merge(pending);
        }
        rest.into_iter().for_each(|(extent, pending)| self.insert(extent, pending));
        uses
    }

    /// Makes clean what is known to have finished.
    pub fn settle(&mut self) {
        let finished = |busy: &Busy| {
            busy.by_number.first().filter(|it| busy.stream.has_finished(it.0)).map(|it| it.1)
        };
        while let Some(address) = self.busy.values().find_map(finished) {
            let Free { extent, pending } = self.remove(address);
            self.insert(extent, pending);
        }
        self.busy.retain(|_, busy| !busy.by_number.is_empty());
    }
}

/// Finding room.
impl FreeList {
    /// Takes out `bytes`, where they fit best, with their unfinished uses. It passes over the free
    /// extents whose segment does not `suit`.
    pub fn take(
        &mut self,
        bytes: usize,
        reuse: Reuse<'_>,
        suit: impl Fn(&Extent) -> bool,
    ) -> Option<(Extent, Pending)> {
        self.settle();
        let own = match reuse {
            Reuse::By(stream) => self.busy.get(&stream.id()),
            Reuse::Clean | Reuse::Anyhow => None,
        };
        let best = |by_size: &BySize| {
            self.sized(by_size, bytes..usize::MAX).take(SEARCH_DEPTH).find(&suit)
        };
        // A stream's own extents come first, which leaves the clean ones to the others.
        let single = own.and_then(|own| best(&own.by_size)).or_else(|| best(&self.clean));
        let found = single.or_else(|| {
            let largest = own?.by_size.iter().rev().take(SEARCH_DEPTH).map(|it| it.1);
            let latest = own?.by_number.iter().rev().take(SEARCH_DEPTH).map(|it| it.1);
            let seeds = largest.chain(latest).map(|address| &self.by_address[&address]);
            self.run_around(seeds, bytes, reuse, &suit)
        });
        let extent = found?.first(bytes);
        Some((extent, self.carve(extent)))
    }

    /// Like [`take`](Self::take), but it misses no room, and then takes the first that it finds.
    pub(super) fn search(
        &mut self,
        bytes: usize,
        reuse: Reuse<'_>,
        suit: impl Fn(&Extent) -> bool,
    ) -> Option<(Extent, Pending)> {
        self.take(bytes, reuse, &suit).or_else(|| {
            let run = self.run_around(self.by_address.values(), bytes, reuse, &suit)?;
            Some((run.first(bytes), self.carve(run.first(bytes))))
        })
    }

    /// The first run of at least `bytes` that has one of `seeds` in it.
    fn run_around<'a>(
        &self,
        seeds: impl Iterator<Item = &'a Free>,
        bytes: usize,
        reuse: Reuse<'_>,
        suit: impl Fn(&Extent) -> bool,
    ) -> Option<Extent> {
        // The end of each run that was too short, by its start, so that none is walked twice.
        let mut tried = BTreeMap::new();
        seeds.filter(|seed| reuse.accepts(&seed.pending) && suit(&seed.extent)).find_map(|seed| {
            let address = seed.extent.address;
            if tried.range(..=address).next_back().is_some_and(|(_, &end)| address < end) {
                return None;
            }
            let run = self.widen(seed.extent, bytes, reuse);
            tried.insert(run.address, run.end());
            (run.bytes >= bytes).then_some(run)
        })
    }

    /// `extent` with the free ones on both sides that `reuse` accepts, until it has `enough` bytes.
    pub(super) fn widen(&self, mut extent: Extent, enough: usize, reuse: Reuse<'_>) -> Extent {
        let accepted = |free: &&Free| reuse.accepts(&free.pending);
        while extent.bytes < enough
            && let Some(next) =
                self.before(&extent).filter(accepted).or(self.after(&extent).filter(accepted))
        {
            extent.address = extent.address.min(next.extent.address);
            extent.bytes += next.extent.bytes;
        }
        extent
    }

    fn before(&self, extent: &Extent) -> Option<&Free> {
        let (_, free) = self.by_address.range(..extent.address).next_back()?;
        free.extent.adjoins(extent).then_some(free)
    }

    fn after(&self, extent: &Extent) -> Option<&Free> {
        self.by_address.get(&extent.end()).filter(|free| extent.adjoins(&free.extent))
    }
}

/// Looking in.
impl FreeList {
    /// The free extent that has `address` in it.
    pub fn around(&self, address: Address) -> Option<Extent> {
        let (_, free) = self.by_address.range(..=address).next_back()?;
        (address < free.extent.end()).then_some(free.extent)
    }

    /// The free extents that start within `range`, the lowest first.
    pub fn within(&self, range: Extent) -> impl Iterator<Item = Extent> {
        self.by_address.range(range.address..range.end()).map(|(_, free)| free.extent)
    }

    /// The clean extents with a size in `sizes`, the smallest first.
    pub fn clean(&self, sizes: Range<usize>) -> impl DoubleEndedIterator<Item = Extent> {
        self.sized(&self.clean, sizes)
    }

    /// Those of them that are a whole segment.
    pub(super) fn clean_segments(
        &self,
        sizes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Extent> {
        self.sized(&self.clean_segments, sizes)
    }

    fn sized(
        &self,
        index: &BySize,
        sizes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Extent> {
        let within = index.range((sizes.start, 0)..(sizes.end.max(sizes.start), 0));
        within.map(|(_, address)| self.by_address[address].extent)
    }

    pub fn clean_bytes(&self) -> usize {
        self.clean_bytes
    }

    /// The uses that busy extents wait for.
    pub fn awaited(&self) -> Pending {
        let mut pending = Pending::default();
        for busy in self.busy.values() {
            if let Some(&(number, _)) = busy.by_number.last() {
                pending.add(busy.stream.clone(), number);
            }
        }
        pending
    }
}
