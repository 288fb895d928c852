//! Large buffers made of pages: equal pieces of physical memory, mapped into one range of addresses.
//!
//! Free memory that is scattered over many small gaps serves no large request. With pages it does:
//! the pages under the gaps are unmapped, and mapped again side by side. CUDA does that in about
//! 1.5 ms for each GiB, and waits for no kernel.
//!
//! A growth has three steps, so that the driver is called with no lock held. [`Pages::plan`] takes
//! all that it needs out of the free list, [`Growth::map`] calls the driver, and [`Pages::finish`] puts
//! everything back, as far as it got.

use std::sync::Arc;

use super::extent::{Class, Extent, Segment};
use super::free_list::{FreeList, Reuse};
use super::space::{Mapped, Range, Reach, Space};
use crate::Result;
use crate::backend::Address;
use crate::order::Pending;

/// Larger pages move faster, and waste more at the edges of each gap.
const MAX_PAGE_BYTES: usize = 32 << 20;
/// The range has this many times the device's memory, so that it has a hole for any request.
const ADDRESSES_PER_BYTE: usize = 4;

enum Page {
    Hole,
    /// A thread is mapping or unmapping it.
    Changing,
    Mapped(Arc<Mapped>),
}

pub(super) struct Pages {
    range: Arc<Range>,
    page_bytes: usize,
    table: Vec<Page>,
    /// How many buffers lie in each page.
    buffers: Vec<u32>,
    /// How many pages are mapped, and how many of those a buffer lies in.
    mapped: usize,
    used: usize,
}

/// The pages that one request needs mapped.
pub(super) struct Growth {
    range: Arc<Range>,
    page_bytes: usize,
    /// What the request gets, if all goes well.
    pub extent: Extent,
    /// The part of a hole that is to be filled.
    hole: Extent,
    /// The free memory on each side of the hole that is part of `extent`.
    flanks: [(Extent, Pending); 2],
    /// Free pages from elsewhere, which are moved before any is created.
    donors: Vec<Arc<Mapped>>,
    mapped: Vec<Arc<Mapped>>,
    /// The addresses that donors have left.
    vacated: Vec<Address>,
}

impl Pages {
    /// The size of a page on a device with `total` bytes.
    pub fn page_bytes(total: usize, granularity: usize) -> usize {
        (total / 256).next_power_of_two().min(MAX_PAGE_BYTES).next_multiple_of(granularity)
    }

    pub fn reserve(space: &Arc<Space>, total: usize, page_bytes: usize) -> Result<Self> {
        let count = total.div_ceil(page_bytes) * ADDRESSES_PER_BYTE;
        let range = space.reserve(count * page_bytes, page_bytes)?;
        let table = (0..count).map(|_| Page::Hole).collect();
        Ok(Self { range, page_bytes, table, buffers: vec![0; count], mapped: 0, used: 0 })
    }

    pub fn note_lent(&mut self, extent: Extent) {
        for page in self.index(extent.address)..=self.index(extent.end() - 1) {
            self.used += usize::from(self.buffers[page] == 0);
            self.buffers[page] += 1;
        }
    }

    /// A lent extent becomes two, which meet at `address`.
    pub fn note_divided(&mut self, address: Address) {
        let page = self.index(address);
        if page == self.index(address - 1) {
            self.buffers[page] += 1;
        }
    }

    pub fn note_returned(&mut self, extent: Extent) {
        for page in self.index(extent.address)..=self.index(extent.end() - 1) {
            self.buffers[page] -= 1;
            self.used -= usize::from(self.buffers[page] == 0);
        }
    }

    /// The memory of the pages that no buffer lies in.
    pub fn unused_bytes(&self) -> usize {
        (self.mapped - self.used) * self.page_bytes
    }

    /// The clean extent with a whole page in it whose size comes nearest to `wanted`.
    pub fn nearest_unused(&self, free: &FreeList, wanted: usize) -> Option<Extent> {
        let wanted = wanted.max(self.page_bytes);
        let mut nearest =
            free.clean(wanted..usize::MAX).chain(free.clean(self.page_bytes..wanted).rev());
        nearest.find(|&it| self.has(it.address) && self.whole_within(it).bytes > 0)
    }

    pub fn has(&self, address: Address) -> bool {
        address.wrapping_sub(self.range.address) < self.range.bytes as Address
    }

    fn index(&self, address: Address) -> usize {
        (address - self.range.address) as usize / self.page_bytes
    }

    fn extent(&self, pages: std::ops::Range<usize>) -> Extent {
        let Range { address: start, bytes, .. } = *self.range;
        let segment = Segment { start, host: 0, bytes, class: Class::Paged };
        let address = start + (pages.start * self.page_bytes) as Address;
        Extent { address, bytes: pages.len() * self.page_bytes, segment }
    }

    /// The unbroken run of pages around `address`, none of which is a hole.
    pub fn run_at(&self, address: Address) -> Extent {
        let (before, after) = self.table.split_at(self.index(address));
        let is_there = |page: &&Page| !matches!(page, Page::Hole);
        let start = before.len() - before.iter().rev().take_while(is_there).count();
        self.extent(start..before.len() + after.iter().take_while(is_there).count())
    }

    /// The whole pages within `extent`, which must be in the range.
    fn whole_within(&self, extent: Extent) -> Extent {
        let first = self.index(extent.address + self.page_bytes as Address - 1);
        self.extent(first..self.index(extent.end()).max(first))
    }

    /// Takes the last whole pages of the clean `extent` out of the free list, up to `most` bytes
    /// rounded up. They count as changing until they are [vacated](Self::vacate) or put back.
    pub fn withdraw(
        &mut self,
        free: &mut FreeList,
        extent: Extent,
        most: usize,
    ) -> Vec<Arc<Mapped>> {
        let whole = self.whole_within(extent);
        let end = self.index(whole.end());
        let pages = end - whole.bytes.min(most).div_ceil(self.page_bytes)..end;
        free.carve(self.extent(pages.clone()));
        self.mapped -= pages.len();
        let take = |page: &mut Page| match std::mem::replace(page, Page::Changing) {
            Page::Mapped(mapped) => mapped,
            Page::Hole | Page::Changing => unreachable!("the free list has only mapped pages"),
        };
        self.table[pages].iter_mut().map(take).collect()
    }

    /// The page at `address` has been unmapped.
    pub fn vacate(&mut self, address: Address) {
        let index = self.index(address);
        self.table[index] = Page::Hole;
    }

    /// Makes a page that is mapped, and that no work uses, free memory.
    pub fn put_back(&mut self, free: &mut FreeList, mapped: Arc<Mapped>) {
        let index = self.index(mapped.address);
        free.insert(self.extent(index..index + 1), Pending::default());
        self.table[index] = Page::Mapped(mapped);
        self.mapped += 1;
    }

    /// The place for `bytes` that needs the fewest pages mapped, and the part of a hole in it.
    fn place(&self, free: &FreeList, bytes: usize, reuse: Reuse<'_>) -> Option<(Extent, Extent)> {
        let mut next = 0;
        let is_hole = |page: &Page| matches!(page, Page::Hole);
        let runs = self.table.chunk_by(|a, b| is_hole(a) == is_hole(b)).filter_map(|run| {
            next += run.len();
            is_hole(&run[0]).then(|| self.extent(next - run.len()..next))
        });
        let places = runs.filter_map(|hole| {
            let left = free.widen(Extent { bytes: 0, ..hole }, bytes, reuse);
            let missing = bytes.checked_sub(left.bytes).filter(|&missing| missing > 0)?;
            let filled = missing.next_multiple_of(self.page_bytes).min(hole.bytes);
            let beyond = missing.saturating_sub(filled);
            let right = free.widen(hole.between(hole.end(), hole.end()), beyond, reuse);
            (right.bytes >= beyond)
                .then_some((Extent { bytes, ..left }, Extent { bytes: filled, ..hole }))
        });
        places.min_by_key(|(_, hole)| hole.bytes)
    }

    /// Takes what a request of `bytes` needs out of the free list. Up to `allowance` bytes of new pages
    /// are preferred to moving free ones. `None` if no hole is large enough.
    pub fn plan(
        &mut self,
        free: &mut FreeList,
        bytes: usize,
        reuse: Reuse<'_>,
        allowance: usize,
    ) -> Option<Growth> {
        let (extent, hole) = self.place(free, bytes, reuse)?;
        let pages = self.index(hole.address)..self.index(hole.end());
        self.table[pages].fill_with(|| Page::Changing);
        let flanks = [(extent.address, hole.address), (hole.end(), extent.end().max(hole.end()))]
            .map(|(start, end)| extent.between(start, end))
            .map(|flank| (flank, free.carve(flank)));

        // The smallest gaps are the least likely to be of use where they are.
        let (mut donors, wanted) = (Vec::new(), hole.bytes.saturating_sub(allowance));
        let gaps = free.clean(self.page_bytes..usize::MAX).filter(|gap| self.has(gap.address));
        for gap in gaps.collect::<Vec<_>>() {
            let missing = wanted.saturating_sub(donors.len() * self.page_bytes);
            donors.extend(self.withdraw(free, gap, missing));
        }
        let (range, page_bytes) = (self.range.clone(), self.page_bytes);
        let (mapped, vacated) = Default::default();
        Some(Growth { range, page_bytes, extent, hole, flanks, donors, mapped, vacated })
    }

    /// Puts all that `growth` has into the free list. Gives the bytes that the heap gained and lost.
    pub fn finish(&mut self, free: &mut FreeList, growth: Growth) -> (usize, usize) {
        let Growth { hole, flanks, donors, mapped, vacated, page_bytes, .. } = growth;
        let change = (mapped.len() * page_bytes, vacated.len() * page_bytes);
        let planned = (hole.address..hole.end()).step_by(page_bytes);
        planned.chain(vacated).for_each(|address| self.vacate(address));
        mapped.into_iter().chain(donors).for_each(|page| self.put_back(free, page));
        flanks.into_iter().for_each(|(extent, pending)| free.insert(extent, pending));
        change
    }
}

impl Growth {
    /// How much it has to take from the driver.
    pub fn new_bytes(&self) -> usize {
        self.hole.bytes - self.donors.len() * self.page_bytes
    }

    /// Fills the hole.
    pub fn map(&mut self) -> Result<()> {
        for address in (self.hole.address..self.hole.end()).step_by(self.page_bytes) {
            let offset = (address - self.range.address) as usize;
            let mapped = match self.donors.last().cloned() {
                None => self.range.map_new(offset, self.page_bytes),
                Some(donor) => {
                    // SAFETY: the page was clean, and has been in no free list since.
                    unsafe { donor.unmap() }?;
                    self.donors.pop();
                    self.vacated.push(donor.address);
                    self.range.map(offset, donor.physical.clone(), Reach::LikeABuffer)
                }
            };
            self.mapped.push(mapped?);
        }
        Ok(())
    }
}
