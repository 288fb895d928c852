//! The conflict rule: a read comes after the last write, and a write after every use.
//!
//! Streams and captures both keep one [`History`] for each allocation. They differ only in `Q`,
//! the name of a queue whose numbered operations run in order.
//!
//! A write is entered only once its queue is behind all earlier uses, so it stands for them, and
//! they are forgotten. What is left for any byte is the last write, followed by the last read of
//! each queue since. It follows that a queue which has an entry is behind the last write, except in a
//! span that has been [compacted](History::compact).

use smallvec::SmallVec;

use super::spans::{Span, SpanMap};

#[derive(Clone)]
struct Entry<Q> {
    queue: Q,
    last_use: u64,
    /// 0 if this queue has only read.
    last_write: u64,
}

impl<Q> Entry<Q> {
    #[inline(always)]
    fn renew(&mut self, writes: bool, number: u64) {
        self.last_use = number;
        if writes {
            self.last_write = number;
        }
    }
}

/// The uses of bytes that all have the same past. Writers come first.
#[derive(Clone)]
struct Uses<Q>(SmallVec<[Entry<Q>; 2]>);

impl<Q: Clone + PartialEq> Uses<Q> {
    #[inline(always)]
    fn enter_again(&mut self, writes: bool, queue: &Q, number: u64) -> bool {
        let entries = &mut self.0[..];
        if let [own] = entries
            && own.queue == *queue
        {
            own.renew(writes, number);
            return true;
        }
        self.enter_among_others(writes, queue, number)
    }

    #[inline]
    fn enter_among_others(&mut self, writes: bool, queue: &Q, number: u64) -> bool {
        let entries = &mut self.0[..];
        if writes && entries.len() > 1 {
            return false;
        }
        let Some(own) = entries.iter_mut().rfind(|entry| entry.queue == *queue) else {
            let is_first = entries.is_empty();
            if is_first {
                self.push(writes, queue, number);
            }
            return is_first;
        };
        own.renew(writes, number);
        true
    }

    #[inline]
    fn conflicts(&self, writes: bool) -> impl Iterator<Item = (&Q, u64)> {
        let number = move |entry: &Entry<Q>| if writes { entry.last_use } else { entry.last_write };
        self.0.iter().map(move |entry| (&entry.queue, number(entry))).take_while(|it| it.1 > 0)
    }

    #[inline(always)]
    fn push(&mut self, writes: bool, queue: &Q, number: u64) {
        let last_write = if writes { number } else { 0 };
        self.0.push(Entry { queue: queue.clone(), last_use: number, last_write });
    }
}

/// A span that is used as one keeps no more different pasts than this.
const MAX_PASTS: usize = 16;

/// The uses of one allocation that a later use may have to follow.
pub(crate) struct History<Q>(SpanMap<Uses<Q>>);

impl<Q: Clone + PartialEq> Default for History<Q> {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl<Q: Clone + PartialEq> History<Q> {
    pub const fn new() -> Self {
        Self(SpanMap::new(Uses(SmallVec::new_const())))
    }

    /// Enters, in a new history, the operations that may still be writing its memory.
    #[inline]
    pub fn inherit(&mut self, earlier: impl IntoIterator<Item = (Q, u64)>) {
        let Uses(entries) = self.0.only().expect("a new history is in one piece");
        for (queue, number) in earlier {
            entries.push(Entry { queue, last_use: number, last_write: number });
        }
    }

    /// The operations that a read or a write of `span` has to follow.
    pub fn conflicts(&self, span: Span, writes: bool) -> impl Iterator<Item = (&Q, u64)> {
        let all = (!span.is_empty()).then(|| self.0.within(span)).into_iter().flatten();
        all.flat_map(move |uses| uses.conflicts(writes))
    }

    /// Calls `visit` for each of the [conflicts](Self::conflicts), of which there are then only few.
    #[inline]
    pub fn visit_conflicts(&mut self, span: Span, writes: bool, mut visit: impl FnMut(&Q, u64)) {
        if span.is_empty() {
            return;
        }
        if let Some(uses) = self.0.only() {
            return uses.conflicts(writes).for_each(|(queue, number)| visit(queue, number));
        }
        // Its queues need not be behind each other's writes. The last byte keeps a past of its
        // own, so that `enter_again` is never taken in by that.
        self.compact(Span { end: span.end.min(Span::WHOLE.end - 1), ..span });
        self.conflicts(span, writes).for_each(|(queue, number)| visit(queue, number));
    }

    /// Gives all of `span` one past, the latest of each queue, if it has many. That is what parts
    /// leave that have been joined, and each read would have to go through them all.
    fn compact(&mut self, span: Span) {
        if self.0.within(span).nth(MAX_PASTS).is_none() {
            return;
        }
        let mut latest = SmallVec::<[Entry<Q>; 2]>::new();
        for entry in self.0.within(span).flat_map(|uses| &uses.0) {
            match latest.iter_mut().find(|known| known.queue == entry.queue) {
                Some(known) => {
                    known.last_use = known.last_use.max(entry.last_use);
                    known.last_write = known.last_write.max(entry.last_write);
                }
                None => latest.push(entry.clone()),
            }
        }
        latest.sort_by_key(|entry| entry.last_write == 0);
        self.0.within_mut(span).take(1).for_each(|first| first.0 = std::mem::take(&mut latest));
        self.0.unify(span);
    }

    /// Enters a use of the whole, if `queue` is known to be behind all that it conflicts with.
    #[inline(always)]
    pub fn enter_again(&mut self, writes: bool, queue: &Q, number: u64) -> bool {
        self.0.only().is_some_and(|uses| uses.enter_again(writes, queue, number))
    }

    /// Enters a use, whose queue must be behind all its [conflicts](Self::conflicts).
    /// Uses that are `over` may be forgotten.
    pub fn enter(
        &mut self,
        span: Span,
        writes: bool,
        (queue, number): (&Q, u64),
        over: impl Fn(&Q, u64) -> bool,
    ) {
        self.change(span, writes, |uses| {
            if !uses.enter_again(writes, queue, number) {
                uses.0.retain(|entry| !writes && !over(&entry.queue, entry.last_use));
                uses.push(writes, queue, number);
            }
        });
    }

    /// [`enter`](Self::enter), for the first and only operation of `queue`. It takes constant time
    /// however many queues have read.
    pub fn enter_first(&mut self, span: Span, writes: bool, queue: &Q) {
        self.change(span, writes, |uses| {
            if writes {
                uses.0.clear();
            }
            uses.0.push(Entry { queue: queue.clone(), last_use: 1, last_write: writes.into() });
        });
    }

    fn change(&mut self, span: Span, writes: bool, mut change: impl FnMut(&mut Uses<Q>)) {
        if let Some(uses) = self.0.only().filter(|_| span == Span::WHOLE) {
            change(uses);
        } else if !span.is_empty() {
            self.0.within_mut(span).for_each(change);
            if writes {
                self.0.unify(span);
            }
        }
    }

    /// Hands every use that it knows to `take`, and forgets it.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(Q, u64)) {
        let mut empty = |uses: &mut Uses<Q>| {
            while let Some(entry) = uses.0.pop() {
                take(entry.queue, entry.last_use);
            }
        };
        match self.0.only() {
            Some(uses) => empty(uses),
            None => self.0.within_mut(Span::WHOLE).for_each(empty),
        }
    }
}
