//! Ranges of an allocation's bytes, and a value for each.

use std::collections::BTreeMap;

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
    /// Empty as long as the allocation has only been used whole.
    rest: BTreeMap<usize, T>,
}

impl<T: Clone> SpanMap<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self { first: value, rest: BTreeMap::new() }
    }

    /// The value of all bytes, if they have the same.
    #[inline]
    pub fn only(&mut self) -> Option<&mut T> {
        self.rest.is_empty().then_some(&mut self.first)
    }

    fn at(&self, offset: usize) -> &T {
        self.rest.range(..=offset).next_back().map_or(&self.first, |(_, value)| value)
    }

    /// The values of the bytes in `span`.
    pub fn within(&self, span: Span) -> impl Iterator<Item = &T> {
        let later = self.rest.range(span.start + 1..span.end).map(|(_, value)| value);
        std::iter::once(self.at(span.start)).chain(later)
    }

    /// The same, to change. No byte outside `span` shares any of them.
    pub fn within_mut(&mut self, span: Span) -> impl Iterator<Item = &mut T> {
        for edge in [span.start, span.end] {
            if edge != 0 && edge != Span::WHOLE.end && !self.rest.contains_key(&edge) {
                self.rest.insert(edge, self.at(edge).clone());
            }
        }
        let first = (span.start == 0).then_some(&mut self.first);
        first.into_iter().chain(self.rest.range_mut(span.start..span.end).map(|(_, value)| value))
    }

    /// Removes the edges within and around `span` that have the same value on both sides.
    pub fn coalesce(&mut self, span: Span, is_same: impl Fn(&T, &T) -> bool) {
        let (mut before, mut needless) = (self.at(span.start.saturating_sub(1)), Vec::new());
        for (&edge, value) in self.rest.range(span.start..=span.end) {
            if is_same(before, value) {
                needless.push(edge);
            }
            before = value;
        }
        needless.iter().for_each(|edge| _ = self.rest.remove(edge));
    }

    /// Lets the value of the first byte of `span` stand for all of it.
    pub fn unify(&mut self, span: Span) {
        while let Some((&edge, _)) = self.rest.range(span.start + 1..span.end).next() {
            self.rest.remove(&edge);
        }
    }
}
