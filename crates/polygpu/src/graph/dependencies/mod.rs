//! Which earlier operations each operation of a capture follows. It makes no driver call.
//!
//! An operation follows:
//!
//! - those that it conflicts with, by the same rule as work on streams;
//! - the *barrier* of its branch: those that a fork, a wait or the user's own barrier has put all of
//!   that branch's later work behind;
//! - the one before it on its branch, unless the edges are inferred.
//!
//! An edge that others imply is left out, since a driver pays for each. For that, an operation
//! remembers which of those just before it are its ancestors, and how many from the start all are.
//! This takes constant time for an edge, and where it does not know, the edge stays.
//!
//! In a layer that records `norm`, `q`, `k`, `v` and `attend`, the three products read only what
//! `norm` wrote, so each follows `norm` alone. `attend` follows all three, and through them `norm`.
//!
//! A capture that is one chain does not start this engine, and on HIP every capture is one. An operation
//! that conflicts with more than 32 others over one buffer counts as writing all of it, so that later
//! ones follow it alone.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::uses::{Claim, Claims, RootId};
use crate::backend::NodeHandle;
use crate::order::{History, Span, Usage};

/// From a barrier of more operations than this, only the first one after it gets an edge to each. The
/// rest follow that one, so that two wide stages do not have an edge for every pair.
const WIDEST_BARRIER: usize = 8;

/// A use with more conflicts than this counts as a write of its whole allocation, for the same reason:
/// later uses then follow it alone. Many parts that were written apart and are then read as one, again
/// and again, would otherwise have an edge from each writer to each reader.
const MOST_CONFLICTS: usize = 32;

/// How the operations of one branch are ordered with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Each follows the one before.
    Chain,
    /// Only by their conflicts.
    Inferred,
}

/// Some of the operations before operation `of`.
#[derive(Clone, Copy)]
struct Ancestors {
    of: usize,
    /// Bit 0 is the operation just before it.
    recent: u128,
    /// All operations below this number.
    below: usize,
}

impl Ancestors {
    fn has(&self, operation: usize) -> bool {
        let distance = self.of.checked_sub(operation + 1).and_then(|it| u32::try_from(it).ok());
        operation < self.below
            || distance.and_then(|it| self.recent.checked_shr(it)).unwrap_or(0) & 1 == 1
    }

    /// Adds the operation whose ancestors these `other` are, and them too.
    fn add(&mut self, other: &Ancestors) {
        let distance = u32::try_from(self.of - other.of - 1).unwrap_or(u32::MAX);
        self.recent |= (other.recent << 1 | 1).checked_shl(distance).unwrap_or(0);
        self.below = self.below.max(other.below);
        while self.below < self.of && self.has(self.below) {
            self.below += 1;
        }
    }
}

struct Operation {
    /// Whatever follows these nodes follows the operation.
    nodes: SmallVec<[NodeHandle; 1]>,
    ancestors: Ancestors,
    branch: usize,
    /// The barrier that it is known to follow.
    barrier: BarrierId,
}

type BarrierId = usize;
type Operations = SmallVec<[usize; 4]>;

/// A set of operations, which can tell the ones that have joined it since some earlier time.
#[derive(Clone, Default)]
struct Leaves {
    by_arrival: BTreeMap<usize, usize>,
    arrival_of: FxHashMap<usize, usize>,
    /// How many have joined so far.
    arrivals: usize,
}

impl Leaves {
    fn insert(&mut self, operation: usize) {
        self.arrival_of.entry(operation).or_insert_with(|| {
            self.by_arrival.insert(self.arrivals, operation);
            self.arrivals += 1;
            self.arrivals - 1
        });
    }

    fn remove(&mut self, operation: &usize) {
        self.arrival_of.remove(operation).inspect(|arrival| _ = self.by_arrival.remove(arrival));
    }

    fn since(&self, arrivals: usize) -> impl Iterator<Item = &usize> {
        self.by_arrival.range(arrivals..).map(|(_, operation)| operation)
    }
}

#[derive(Clone, Default)]
struct Branch {
    barrier: BTreeSet<usize>,
    barrier_id: BarrierId,
    /// Whatever follows these follows all of the branch's work, and its barrier.
    leaves: Leaves,
    /// For each branch that it has waited for, how many leaves had joined that by then. The barrier is
    /// behind those for good, so a wait takes time only for what is new.
    waited: FxHashMap<usize, usize>,
    latest: Option<usize>,
    /// In a chain: for each other branch, the latest operation that this one is known to be behind.
    behind: FxHashMap<usize, usize>,
}

impl Branch {
    fn note_behind(&mut self, other: usize, operation: usize) {
        let known = self.behind.entry(other).or_insert(operation);
        *known = operation.max(*known);
    }
}

/// The next operation, before the driver has been given it.
pub(super) struct Plan {
    branch: usize,
    claims: Claims,
    follows: Operations,
    /// The operations that it has to follow, and does through others.
    implied: Operations,
    /// The operation that the branch's stream is behind already.
    continued: Option<usize>,
    ancestors: Ancestors,
}

pub(super) struct Dependencies {
    order: Order,
    operations: Vec<Operation>,
    /// A chain is a queue, named by its branch, in which operation `n` has the number `n + 1`.
    /// With inferred edges, each operation is a queue of its own.
    histories: FxHashMap<RootId, History<usize>>,
    branches: Vec<Branch>,
    barriers: BarrierId,
}

impl Dependencies {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            operations: Vec::new(),
            histories: FxHashMap::default(),
            branches: vec![Branch::default()],
            barriers: 0,
        }
    }

    /// Adds a branch that starts behind `parent`.
    pub fn fork(&mut self, parent: usize) {
        self.branches.push(Branch::default());
        self.wait_for(self.branches.len() - 1, parent);
    }

    /// Puts the later work of `branch` behind all that `other` has so far. The two may be the same.
    pub fn wait_for(&mut self, branch: usize, other: usize) {
        let arrivals = self.branches[other].leaves.arrivals;
        let known = self.branches[branch].waited.insert(other, arrivals).unwrap_or(0);
        let new: Vec<_> = self.branches[other].leaves.since(known).copied().collect();
        self.barriers += 1;
        let waiter = &mut self.branches[branch];
        waiter.barrier_id = self.barriers;
        if branch == other && new.len() == waiter.leaves.by_arrival.len() {
            // The leaves are behind the old barrier.
            waiter.barrier.clear();
        }
        for operation in new {
            waiter.leaves.insert(operation);
            waiter.barrier.insert(operation);
            waiter.note_behind(self.operations[operation].branch, operation);
        }
    }

    fn conflicts(&self, claim: Claim) -> impl Iterator<Item = usize> {
        let history = self.histories.get(&claim.root).into_iter();
        let conflicts =
            history.flat_map(move |it| it.conflicts(claim.span, claim.usage == Usage::Write));
        conflicts.map(|(&queue, number)| match self.order {
            Order::Chain => number as usize - 1,
            Order::Inferred => queue,
        })
    }

    /// Whether `branch` is a chain whose next operation follows `operation` whatever it uses.
    fn is_behind(&self, branch: usize, operation: usize) -> bool {
        let other = self.operations[operation].branch;
        let known = || self.branches[branch].behind.get(&other);
        self.order == Order::Chain
            && (other == branch || known().is_some_and(|&it| it >= operation))
    }

    /// An operation that `continues` its branch also follows the branch's latest one, with no edge
    /// of ours. Every operation of a chain does.
    pub fn plan(&self, branch: usize, mut claims: Claims, continues: bool) -> Plan {
        let Branch { barrier, barrier_id, latest, .. } = &self.branches[branch];
        let continued = latest.filter(|_| continues);
        let mut follows = Operations::new();
        for claim in &mut claims {
            let before = follows.len();
            follows.extend(self.conflicts(*claim));
            // A chain has one edge from each other branch at most, and gains none that the user did not ask for.
            if self.order == Order::Inferred && follows.len() - before > MOST_CONFLICTS {
                *claim = Claim { span: Span::WHOLE, usage: Usage::Write, ..*claim };
                follows.extend(self.conflicts(*claim));
            }
        }
        follows.retain(|operation| !self.is_behind(branch, *operation));
        follows.extend(continued);
        if !follows.iter().any(|&operation| self.operations[operation].barrier == *barrier_id) {
            follows.extend(barrier.iter().copied());
        }
        // The latest first, since only a later operation can imply an earlier one.
        follows.sort_unstable_by(|a, b| b.cmp(a));
        follows.dedup();
        let mut ancestors = Ancestors { of: self.operations.len(), recent: 0, below: 0 };
        let mut branches_followed = FxHashSet::default();
        let (implied, follows) = follows.into_iter().partition(|&operation| {
            let Operation { ancestors: its_ancestors, branch, .. } = &self.operations[operation];
            let is_in_followed_chain =
                self.order == Order::Chain && !branches_followed.insert(branch);
            let is_implied = is_in_followed_chain || ancestors.has(operation);
            ancestors.add(its_ancestors);
            is_implied
        });
        Plan { branch, claims, follows, implied, continued, ancestors }
    }

    /// The nodes that the operation has to follow.
    pub fn nodes_before(&self, plan: &Plan) -> Vec<NodeHandle> {
        self.nodes_of(plan.follows.iter().filter(|&&operation| Some(operation) != plan.continued))
    }

    /// Whether the operation has to follow the latest one of its branch, and no other.
    pub fn follows_only_latest(&self, plan: &Plan) -> bool {
        self.branches[plan.branch].latest.is_some_and(|latest| plan.follows[..] == [latest])
    }

    /// The nodes of the operation that was entered last.
    pub fn latest_nodes(&self) -> &[NodeHandle] {
        self.operations.last().map_or(&[], |operation| &operation.nodes)
    }

    /// Nodes that all the work of the capture comes before.
    pub fn last_nodes(&self) -> Vec<NodeHandle> {
        self.nodes_of(self.branches.iter().flat_map(|branch| branch.leaves.since(0)))
    }

    fn nodes_of<'a>(&self, operations: impl Iterator<Item = &'a usize>) -> Vec<NodeHandle> {
        operations.flat_map(|&operation| self.operations[operation].nodes.iter().copied()).collect()
    }

    /// Enters the operation, now that whatever follows `nodes` follows it.
    pub fn commit(&mut self, plan: Plan, nodes: Vec<NodeHandle>) {
        let (operation, branch) = (self.operations.len(), &mut self.branches[plan.branch]);
        for earlier in plan.follows.iter().chain(&plan.implied) {
            branch.leaves.remove(earlier);
            if self.order == Order::Chain {
                branch.note_behind(self.operations[*earlier].branch, *earlier);
            }
        }
        branch.leaves.insert(operation);
        branch.latest = Some(operation);
        if self.order == Order::Chain {
            // The rest of the chain follows it through this operation.
            branch.barrier.clear();
        } else if branch.barrier.len() > WIDEST_BARRIER {
            self.barriers += 1;
            (branch.barrier, branch.barrier_id) = ([operation].into(), self.barriers);
        }
        self.operations.push(Operation {
            nodes: SmallVec::from_slice(&nodes),
            ancestors: plan.ancestors,
            branch: plan.branch,
            barrier: branch.barrier_id,
        });
        for Claim { root, span, usage } in plan.claims {
            let (history, writes) =
                (self.histories.entry(root).or_default(), usage == Usage::Write);
            match self.order {
                Order::Chain => {
                    history.enter(span, writes, (&plan.branch, operation as u64 + 1), |_, _| false)
                }
                Order::Inferred => history.enter_first(span, writes, &operation),
            }
        }
    }

    /// Whether `branch` can reuse this memory with no new edge. With inferred edges that is a guess:
    /// the latest operation is behind all its uses, without being one. The next operation is most
    /// often that one's sibling or successor.
    pub fn is_past(&self, branch: usize, root: RootId, span: Span) -> bool {
        let latest = self.operations.last().map(|operation| operation.ancestors);
        self.conflicts(Claim { root, span, usage: Usage::Write }).all(|operation| {
            match self.order {
                Order::Chain => self.is_behind(branch, operation),
                Order::Inferred => latest.is_some_and(|it| it.has(operation)),
            }
        })
    }
}

#[cfg(test)]
mod tests;
