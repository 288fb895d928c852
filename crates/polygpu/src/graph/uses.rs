//! The memory that a graph's nodes read and write.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use smallvec::SmallVec;

use super::temporaries::Lender;
use crate::memory::{Access, Allocation, Hold, ResourceHold};
use crate::order::{Span, Usage, Use};

/// Names an allocation that is no part, for as long as something keeps it alive.
pub(super) type Key = usize;

pub(super) fn key(root: &Arc<Allocation>) -> Key {
    Arc::as_ptr(root).addr()
}

/// One use of one node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Claim {
    pub root: Key,
    pub span: Span,
    pub usage: Usage,
}

pub(super) type Claims = SmallVec<[Claim; 4]>;

impl From<Access<'_>> for Claim {
    fn from(access: Access<'_>) -> Self {
        let (root, span) = access.allocation.root();
        Self { root: key(root), span, usage: access.usage }
    }
}

pub(super) fn claims<'a>(accesses: impl Iterator<Item = Access<'a>>) -> Claims {
    accesses.map(Claim::from).collect()
}

/// Keeps each allocation alive while any node uses it.
#[derive(Clone, Default)]
pub(super) struct Uses(BTreeMap<(Key, Span), Used>);

#[derive(Clone)]
struct Used {
    root: Arc<Allocation>,
    /// Keeps a sleeping pool from giving these bytes to another buffer.
    _hold: Option<Hold>,
    /// How many nodes have each [`Usage`] of it.
    nodes: [usize; 3],
}

impl Uses {
    pub fn add<'a>(&mut self, accesses: impl Iterator<Item = Access<'a>>) {
        for access in accesses {
            let (root, span) = access.allocation.root();
            // A capture's temporaries are meant to be reused once the user has dropped them.
            let hold = access.allocation.lender().filter(|hold| !hold.is::<Lender>());
            let new = || Used { root: root.clone(), _hold: hold.cloned(), nodes: [0; 3] };
            self.0.entry((key(root), span)).or_insert_with(new).nodes[access.usage as usize] += 1;
        }
    }

    pub fn remove(&mut self, claims: &Claims) {
        for claim in claims {
            if let Entry::Occupied(mut entry) = self.0.entry((claim.root, claim.span)) {
                entry.get_mut().nodes[claim.usage as usize] -= 1;
                if entry.get().nodes == [0; 3] {
                    entry.remove();
                }
            }
        }
    }

    /// The objects of other libraries among them.
    pub fn resources(&self) -> Vec<ResourceHold> {
        self.0.values().filter_map(|used| used.root.kept()).collect()
    }

    /// What a replay uses.
    #[inline]
    pub fn tracked(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        self.0.iter().flat_map(|(&(_, span), used)| {
            let has = |usage: &Usage| used.nodes[*usage as usize] > 0;
            let ordered = [Usage::Write, Usage::Read].into_iter().find(has);
            let usages = ordered.into_iter().chain(Some(Usage::Keep).filter(has));
            usages.map(move |usage| Use { tracker: used.root.tracker(), span, usage })
        })
    }
}
