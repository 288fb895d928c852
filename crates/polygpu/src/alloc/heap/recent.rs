//! Extents that were dropped a moment ago, by size class. They are lent again as they are, so the
//! temporaries of a loop are never merged and split.
//!
//! A request gets the lowest address that serves it, whichever was dropped last. A loop therefore
//! gets the same addresses in every round, which spares a graph of its launches any update.

use crate::alloc::{ALIGNMENT, Extent, Reuse};
use crate::order::Pending;

/// There are 2³ size classes from one power of two to the next.
const CLASS_BITS: u32 = 3;
/// The most that a buffer's extent is longer than the buffer.
const MAX_PADDING: usize = 256 << 10;
/// With more extents, merging them all would make one call slow.
const MAX_EXTENTS: usize = 1024;
/// How many extents a request looks at.
const SEARCH_DEPTH: usize = 64;

#[derive(Default)]
pub(super) struct Recent {
    classes: Vec<SizeClass>,
    len: usize,
    requests: u64,
}

#[derive(Default)]
struct SizeClass {
    /// The lowest address comes last.
    extents: Vec<(Extent, Pending)>,
    /// The size of the buffer that was dropped last, or 0.
    last_dropped: usize,
    last_request: u64,
}

/// The index of the size class of `bytes`, and how many bytes wide that class is.
#[inline]
fn classify(bytes: usize) -> (usize, usize) {
    let units = (bytes - 1) / ALIGNMENT;
    let shift = (units | 1 << CLASS_BITS).ilog2() - CLASS_BITS;
    (((shift as usize) << CLASS_BITS) + (units >> shift), ALIGNMENT << shift)
}

#[inline(always)]
fn suits((extent, pending): &(Extent, Pending), bytes: usize, reuse: Reuse<'_>) -> bool {
    extent.bytes.wrapping_sub(bytes) < MAX_PADDING && reuse.accepts(pending)
}

/// Moves the last of `extents` that suits a request to the end, if there is one.
#[inline(never)]
fn move_suitable_to_end(
    extents: &mut [(Extent, Pending)],
    bytes: usize,
    reuse: Reuse<'_>,
) -> Option<()> {
    let first = extents.len().saturating_sub(SEARCH_DEPTH);
    let index = first + extents[first..].iter().rposition(|it| suits(it, bytes, reuse))?;
    extents[index..].rotate_left(1);
    Some(())
}

/// Moves the last of `extents` to its place among the others.
#[inline(never)]
fn sort_last(extents: &mut [(Extent, Pending)]) {
    let Some(((last, _), others)) = extents.split_last() else { return };
    let index = others.partition_point(|(other, _)| other.address > last.address);
    extents[index..].rotate_right(1);
}

impl Recent {
    /// An extent of `bytes` or a little more.
    #[inline(always)]
    pub fn take(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<(Extent, Pending)> {
        let class = self.classes.get_mut(classify(bytes).0)?;
        self.requests += 1;
        class.last_request = self.requests;
        if !suits(class.extents.last()?, bytes, reuse) {
            move_suitable_to_end(&mut class.extents, bytes, reuse)?;
        }
        self.len -= 1;
        class.extents.pop()
    }

    /// Adds the extent of a buffer of `bytes`.
    #[inline(always)]
    pub fn put(&mut self, extent: Extent, bytes: usize, pending: Pending) {
        let index = classify(extent.bytes).0;
        if index >= self.classes.len() {
            self.add_classes(index + 1);
        }
        let SizeClass { extents, last_dropped, .. } = &mut self.classes[index];
        let is_lowest = extents.last().is_none_or(|last| extent.address < last.0.address);
        extents.push((extent, pending));
        if !is_lowest {
            sort_last(extents);
        }
        *last_dropped = bytes;
        self.len += 1;
    }

    #[cold]
    fn add_classes(&mut self, count: usize) {
        self.classes.resize_with(count, SizeClass::default);
    }

    /// How long to make a new extent for `bytes`. If a slightly smaller buffer has been dropped, this
    /// may be a temporary that grows from round to round, so it gets room to do that in place.
    pub fn size_with_room(&self, bytes: usize) -> usize {
        let (index, width) = classify(bytes);
        let mut nearby = self.classes.iter().take(index + 1).skip(index.saturating_sub(1));
        let has_grown = nearby.any(|class| (1..bytes).contains(&class.last_dropped));
        if has_grown { bytes.next_multiple_of(width.min(MAX_PADDING)) } else { bytes }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len >= MAX_EXTENTS
    }

    /// Takes out up to `most` extents of the size class that has not been asked for the longest.
    pub fn evict(&mut self, most: usize) -> impl Iterator<Item = (Extent, Pending)> {
        let filled = self.classes.iter_mut().filter(|class| !class.extents.is_empty());
        let stalest = filled.min_by_key(|class| class.last_request).map(|it| &mut it.extents);
        let count = stalest.as_ref().map_or(0, |extents| extents.len().min(most));
        self.len -= count;
        stalest.into_iter().flat_map(move |extents| extents.drain(..count))
    }

    /// Takes out all extents.
    pub fn drain(&mut self) -> impl Iterator<Item = (Extent, Pending)> {
        let len = std::mem::take(&mut self.len);
        self.classes.iter_mut().flat_map(|class| class.extents.drain(..)).take(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_adjoin_and_are_at_most_an_eighth_wide() {
        let mut end = 0;
        for index in 0..300 {
            let (_, width) = classify(end + 1);
            assert_eq!([classify(end + 1), classify(end + width)], [(index, width); 2]);
            assert!(width <= ALIGNMENT.max(end / 8) && end % width == 0);
            end += width;
        }
    }
}
