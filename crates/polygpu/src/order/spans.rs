//! Ranges of an allocation's bytes, and a value for each.

use std::collections::btree_map::{BTreeMap, Range};
use std::ops::RangeBounds;

/// The bytes from `start` up to `end`, counted from the start of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// All of an allocation, whatever its size.
    pub const WHOLE: Self = Self { start: 0, end: usize::MAX };

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

/// A value for every byte. Each value holds from its offset up to the next one's.
///
/// No method takes an empty span.
#[derive(Default)]
pub(super) struct SpanMap<T> {
    first: T,
    /// `None` as long as the allocation has only been used whole. Even an empty map is slow to drop.
    rest: Option<BTreeMap<usize, T>>,
}

impl<T: Clone> SpanMap<T> {
    #[inline]
    pub const fn new(value: T) -> Self {
        Self { first: value, rest: None }
    }

    /// The value of all bytes, if they have the same.
    #[inline]
    pub fn only(&mut self) -> Option<&mut T> {
        self.rest.as_ref().is_none_or(BTreeMap::is_empty).then_some(&mut self.first)
    }

    /// The edges in `offsets`, each with the value that starts there.
    fn edges(&self, offsets: impl RangeBounds<usize>) -> Range<'_, usize, T> {
        self.rest.as_ref().map(|rest| rest.range(offsets)).unwrap_or_default()
    }

    fn remove_edge(&mut self, edge: usize) {
        self.rest.as_mut().and_then(|rest| rest.remove(&edge));
    }

    fn at(&self, offset: usize) -> &T {
        self.edges(..=offset).next_back().map_or(&self.first, |(_, value)| value)
    }

    /// The values of the bytes in `span`.
    pub fn within(&self, span: Span) -> impl Iterator<Item = &T> {
        let later = self.edges(span.start + 1..span.end).map(|(_, value)| value);
        std::iter::once(self.at(span.start)).chain(later)
    }

    /// The same, to change. No byte outside `span` shares any of them.
    pub fn within_mut(&mut self, span: Span) -> impl Iterator<Item = &mut T> {
        for edge in [span.start, span.end] {
            if edge != 0 && edge != Span::WHOLE.end && self.edges(edge..=edge).next().is_none() {
                let value = self.at(edge).clone();
                self.rest.get_or_insert_default().insert(edge, value);
            }
        }
        let first = (span.start == 0).then_some(&mut self.first);
        let later = self.rest.as_mut().map(|rest| rest.range_mut(span.start..span.end));
        first.into_iter().chain(later.unwrap_or_default().map(|(_, value)| value))
    }

    /// Removes the edges within and around `span` that have the same value on both sides.
    pub fn coalesce(&mut self, span: Span, is_same: impl Fn(&T, &T) -> bool) {
        let (mut before, mut needless) = (self.at(span.start.saturating_sub(1)), Vec::new());
        for (&edge, value) in self.edges(span.start..=span.end) {
            if is_same(before, value) {
                needless.push(edge);
            }
            before = value;
        }
        needless.into_iter().for_each(|edge| self.remove_edge(edge));
    }

    /// Lets the value of the first byte of `span` stand for all of it.
    pub fn unify(&mut self, span: Span) {
        while let Some((&edge, _)) = self.edges(span.start + 1..span.end).next() {
            self.remove_edge(edge);
        }
    }
}
