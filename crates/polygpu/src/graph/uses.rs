//! The memory that a graph's nodes read and write.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::Result;
use crate::memory::{Access, Allocation, Hold, ResourceHold, Results, Temporary};
use crate::order::{Span, Usage, Use, UseSet};

/// Names an allocation that is no part, for as long as something keeps it alive.
pub(super) type RootId = usize;

pub(super) fn root_id(root: &Arc<Allocation>) -> RootId {
    Arc::as_ptr(root).addr()
}

/// One use of one node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Claim {
    pub root: RootId,
    pub span: Span,
    pub usage: Usage,
}

pub(super) type Claims = SmallVec<[Claim; 4]>;

impl From<Access<'_>> for Claim {
    fn from(access: Access<'_>) -> Self {
        let (root, span) = access.allocation.root();
        Self { root: root_id(root), span, usage: access.usage }
    }
}

pub(super) fn claims<'a>(accesses: impl Iterator<Item = Access<'a>>) -> Claims {
    accesses.map(Claim::from).collect()
}

/// Keeps each allocation alive while any node uses it.
#[derive(Clone)]
pub(super) struct Uses {
    all: BTreeMap<(RootId, Span), Used>,
    /// The results of other graphs among them, which a replay may find overwritten.
    others_results: BTreeMap<(RootId, Span), Hold>,
    own_results: Arc<Results>,
}

#[derive(Clone)]
struct Used {
    root: Arc<Allocation>,
    /// Keeps a sleeping pool or a graph pool from giving these bytes to another buffer.
    hold: Option<Hold>,
    /// How many nodes have each [`Usage`] of it.
    nodes: [usize; 3],
}

impl Uses {
    pub fn new(own_results: Arc<Results>) -> Self {
        Self { all: BTreeMap::new(), others_results: BTreeMap::new(), own_results }
    }

    pub fn add<'a>(&mut self, accesses: impl Iterator<Item = Access<'a>>) {
        for access in accesses {
            let (root, span) = access.allocation.root();
            let new = || Used { root: root.clone(), hold: None, nodes: [0; 3] };
            let used = self.all.entry((root_id(root), span)).or_insert_with(new);
            used.nodes[access.usage as usize] += 1;
            let Some(hold) = access.allocation.lender() else { continue };
            match access.allocation.temporary() {
                // A capture's own temporaries are meant to be reused once the user has dropped them.
                Some(own) if own.is_of(&self.own_results) => own.note_use(access.usage),
                other => {
                    used.hold.get_or_insert_with(|| hold.clone());
                    if other.is_some_and(Temporary::is_recycled) {
                        self.others_results.insert((root_id(root), span), hold.clone());
                    }
                }
            }
        }
    }

    pub fn remove(&mut self, claims: &Claims) {
        for claim in claims {
            if let Entry::Occupied(mut entry) = self.all.entry((claim.root, claim.span)) {
                entry.get_mut().nodes[claim.usage as usize] -= 1;
                if entry.get().nodes == [0; 3] {
                    self.others_results.remove(entry.key());
                    entry.remove();
                }
            }
        }
    }

    /// The objects of other libraries among them.
    pub fn resources(&self) -> Vec<ResourceHold> {
        self.all.values().filter_map(|used| used.root.kept()).collect()
    }

    /// Fails if the result of another graph among them has been overwritten.
    #[inline]
    pub fn expect_results(&self) -> Result<()> {
        let results = self.others_results.values().filter_map(|hold| hold.downcast_ref());
        results.into_iter().try_for_each(Temporary::expect_result)
    }
}

fn tracked<'a>(
    (&(root, span), used): (&(RootId, Span), &'a Used),
) -> impl Iterator<Item = (RootId, Use<'a>)> + Clone + use<'a> {
    let has = |usage: &Usage| used.nodes[*usage as usize] > 0;
    let ordered = [Usage::Write, Usage::Read].into_iter().find(has);
    let usages = ordered.into_iter().chain(Some(Usage::Keep).filter(has));
    usages.map(move |usage| (root, Use { tracker: used.root.tracker(), span, usage }))
}

/// What a replay uses.
impl UseSet for Uses {
    fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    fn all(&self) -> impl Iterator<Item = (RootId, Use<'_>)> + Clone {
        self.all.iter().flat_map(tracked)
    }

    fn of(&self, root: RootId) -> impl Iterator<Item = Use<'_>> + Clone {
        let spans = self.all.range((root, Span { start: 0, end: 0 })..);
        spans.take_while(move |it| it.0.0 == root).flat_map(tracked).map(|(_, usage)| usage)
    }
}
