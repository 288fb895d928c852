//! The memory that a graph's nodes read and write.

use std::sync::Arc;

use litemap::{Entry, LiteMap};
use smallvec::SmallVec;

use crate::memory::Allocation;
use crate::order::Access;

/// Names an allocation for as long as something keeps it alive.
pub(super) type Key = usize;

pub(super) fn key(allocation: &Arc<Allocation>) -> Key {
    Arc::as_ptr(allocation).addr()
}

/// What one node uses, and whether it writes it.
pub(super) type Claims = SmallVec<[(Key, bool); 4]>;

pub(super) fn claims<'a>(accesses: impl Iterator<Item = Access<'a>>) -> Claims {
    accesses.map(|access| (key(access.allocation), access.writes)).collect()
}

/// Keeps each allocation alive while any node uses it.
#[derive(Clone, Default)]
pub(super) struct Uses(LiteMap<Key, Use>);

#[derive(Clone)]
struct Use {
    allocation: Arc<Allocation>,
    nodes: usize,
    writers: usize,
}

impl Uses {
    pub fn add<'a>(&mut self, accesses: impl Iterator<Item = Access<'a>>) {
        for Access { allocation, writes } in accesses {
            let new = || Use { allocation: allocation.clone(), nodes: 0, writers: 0 };
            let entry = self.0.entry(key(allocation)).or_insert_with(new);
            entry.nodes += 1;
            entry.writers += usize::from(writes);
        }
    }

    pub fn remove(&mut self, claims: &Claims) {
        for &(key, writes) in claims {
            if let Entry::Occupied(mut entry) = self.0.entry(key) {
                entry.get_mut().nodes -= 1;
                entry.get_mut().writers -= usize::from(writes);
                if entry.get().nodes == 0 {
                    entry.remove();
                }
            }
        }
    }

    pub fn has(&self, allocation: &Arc<Allocation>) -> bool {
        self.0.contains_key(&key(allocation))
    }

    /// What a replay claims.
    #[inline]
    pub fn accesses(&self) -> impl Iterator<Item = Access<'_>> + Clone {
        self.0
            .values()
            .map(|used| Access { allocation: &used.allocation, writes: used.writers > 0 })
    }
}
