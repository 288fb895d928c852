//! The memory that a capture's own allocations take, and its reuse within the capture.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use crate::memory::Allocation;
use crate::order::Span;
use crate::process;
use crate::sync::lock;

/// How many spares an allocation looks at, so that a capture takes time in proportion to its nodes.
const SEARCH_DEPTH: usize = 64;

/// A temporary's memory, and its size.
pub(super) type Temporary = (Arc<Allocation>, usize);
type Inbox = Mutex<Vec<Temporary>>;

/// The temporaries that the user has dropped.
#[derive(Default)]
pub(super) struct Spares {
    /// A drop may come from any thread, and must not need the capture's lock.
    inbox: Arc<Inbox>,
    /// The most recently dropped is last.
    by_size: BTreeMap<usize, VecDeque<Arc<Allocation>>>,
}

/// Tells the capture, if that is still under way, when a temporary and all its parts are gone.
struct Lender(Weak<Inbox>, Temporary);

impl Drop for Lender {
    fn drop(&mut self) {
        if let Some(inbox) = self.0.upgrade().filter(|_| process::is_live()) {
            lock(&inbox).push(self.1.clone());
        }
    }
}

impl Spares {
    /// The user's handle on `temporary`.
    pub fn lend(&self, temporary: Temporary) -> Arc<Allocation> {
        let root = temporary.0.clone();
        root.lend(Span::WHOLE, Some(Arc::new(Lender(Arc::downgrade(&self.inbox), temporary))))
    }

    /// The smallest of about `bytes` that `suits`.
    pub fn take(
        &mut self,
        bytes: usize,
        suits: impl Fn(&Arc<Allocation>) -> bool,
    ) -> Option<Temporary> {
        for (root, size) in lock(&self.inbox).drain(..) {
            self.by_size.entry(size).or_default().push_back(root);
        }
        let near = self.by_size.range(bytes..=bytes.saturating_mul(2));
        let (size, index, _) = near
            .flat_map(|(&size, all)| {
                all.iter().enumerate().rev().map(move |(at, it)| (size, at, it))
            })
            .take(SEARCH_DEPTH)
            .find(|(_, _, root)| suits(root))?;
        let all = self.by_size.get_mut(&size)?;
        let root = all.remove(index)?;
        if all.is_empty() {
            self.by_size.remove(&size);
        }
        Some((root, size))
    }
}
