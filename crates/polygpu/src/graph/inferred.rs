//! Edges from declared reads and writes. It makes no driver call.
//!
//! Each operation of the capture is a *step*. A step follows the steps that it conflicts with, by the
//! same rule as work on streams, and the *floor* of its lane: what a barrier, a fork or a wait has
//! put all of that lane's later work behind.
//!
//! An edge that others imply is left out, since a driver pays for each. For that, a step remembers
//! which of the steps just before it are its ancestors, and how many from the start all are. This
//! takes constant time for an edge, and where it does not know, the edge stays.
//!
//! In a layer that records `norm`, `q`, `k`, `v` and `attend`, the three products read only what
//! `norm` wrote, so each follows `norm` alone. `attend` follows all three, and through them `norm`.

use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;

use super::uses::{Claim, Key};
use crate::backend::NodeHandle;
use crate::order::{History, Span, Usage};

/// From a floor of more steps than this, only the first step after it gets an edge to each. The rest
/// follow that one, so that two wide stages do not have an edge for every pair.
const WIDEST_FLOOR: usize = 8;

/// Some of the steps before step `of`.
#[derive(Clone, Copy)]
struct Ancestors {
    of: usize,
    /// Bit 0 is the step just before it.
    recent: u128,
    /// All steps below this number.
    below: usize,
}

impl Ancestors {
    fn has(&self, step: usize) -> bool {
        let distance = self.of.checked_sub(step + 1).and_then(|it| u32::try_from(it).ok());
        step < self.below
            || distance.and_then(|it| self.recent.checked_shr(it)).unwrap_or(0) & 1 == 1
    }

    /// Adds the step whose ancestors these `other` are, and them too.
    fn add(&mut self, other: &Ancestors) {
        let distance = u32::try_from(self.of - other.of - 1).unwrap_or(u32::MAX);
        self.recent |= (other.recent << 1 | 1).checked_shl(distance).unwrap_or(0);
        self.below = self.below.max(other.below);
        while self.below < self.of && self.has(self.below) {
            self.below += 1;
        }
    }
}

struct Step {
    /// Whatever follows these nodes follows the step.
    nodes: SmallVec<[NodeHandle; 1]>,
    ancestors: Ancestors,
    /// The floor that it is known to follow.
    floor: FloorId,
}

type FloorId = usize;

#[derive(Clone, Default)]
struct Branch {
    floor: BTreeSet<usize>,
    floor_id: FloorId,
    /// Whatever follows these follows all of the lane's work, and its floor.
    tips: BTreeSet<usize>,
    latest: Option<usize>,
}

/// The next step, before the driver has been given it.
pub(super) struct Plan {
    lane: usize,
    follows: Vec<usize>,
    /// The step that the lane's stream is behind already.
    continued: Option<usize>,
    ancestors: Ancestors,
}

pub(super) struct Inferred {
    steps: Vec<Step>,
    /// Each step is a queue of its own, with one operation.
    histories: HashMap<Key, History<usize>>,
    branches: Vec<Branch>,
    floors: FloorId,
}

impl Inferred {
    pub fn new() -> Self {
        Self {
            steps: Vec::new(),
            histories: HashMap::new(),
            branches: vec![Branch::default()],
            floors: 0,
        }
    }

    /// Adds a lane that starts behind `parent`.
    pub fn fork(&mut self, parent: usize) {
        self.branches.push(Branch::default());
        self.wait_for(self.branches.len() - 1, parent);
    }

    /// Puts the later work of `lane` behind all that `other` has so far. The two may be the same.
    pub fn wait_for(&mut self, lane: usize, other: usize) {
        let tips = self.branches[other].tips.clone();
        self.floors += 1;
        let branch = &mut self.branches[lane];
        branch.floor_id = self.floors;
        if lane == other {
            branch.floor = tips;
        } else {
            branch.tips.extend(&tips);
            branch.floor.extend(tips);
        }
    }

    fn conflicts(&self, root: Key, span: Span, writes: bool) -> impl Iterator<Item = usize> {
        let history = self.histories.get(&root).into_iter();
        history.flat_map(move |history| history.conflicts(span, writes)).map(|(&step, _)| step)
    }

    /// A step that `continues` its lane also follows the lane's latest one, with no edge of ours.
    pub fn plan(&self, lane: usize, claims: &[Claim], continues: bool) -> Plan {
        let branch = &self.branches[lane];
        let continued = branch.latest.filter(|_| continues);
        let conflicts = |it: &Claim| self.conflicts(it.root, it.span, it.usage == Usage::Write);
        let mut follows: Vec<_> = claims.iter().flat_map(conflicts).chain(continued).collect();
        if !follows.iter().any(|&step| self.steps[step].floor == branch.floor_id) {
            follows.extend(&branch.floor);
        }
        // The latest first, since only a later step can imply an earlier one.
        follows.sort_unstable_by(|a, b| b.cmp(a));
        follows.dedup();
        let mut ancestors = Ancestors { of: self.steps.len(), recent: 0, below: 0 };
        follows.retain(|&step| {
            let is_implied = ancestors.has(step);
            ancestors.add(&self.steps[step].ancestors);
            !is_implied
        });
        Plan { lane, follows, continued, ancestors }
    }

    /// The nodes that the step has to follow.
    pub fn nodes_before(&self, plan: &Plan) -> Vec<NodeHandle> {
        self.nodes_of(plan.follows.iter().filter(|&&step| Some(step) != plan.continued))
    }

    /// Nodes that all the work of the capture comes before.
    pub fn last_nodes(&self) -> Vec<NodeHandle> {
        self.nodes_of(self.branches.iter().flat_map(|branch| &branch.tips))
    }

    fn nodes_of<'a>(&self, steps: impl Iterator<Item = &'a usize>) -> Vec<NodeHandle> {
        steps.flat_map(|&step| self.steps[step].nodes.iter().copied()).collect()
    }

    /// Enters the step, now that whatever follows `nodes` follows it.
    pub fn commit(&mut self, plan: Plan, claims: &[Claim], nodes: Vec<NodeHandle>) {
        let (step, branch) = (self.steps.len(), &mut self.branches[plan.lane]);
        plan.follows.iter().for_each(|earlier| _ = branch.tips.remove(earlier));
        branch.tips.insert(step);
        branch.latest = Some(step);
        if branch.floor.len() > WIDEST_FLOOR {
            self.floors += 1;
            (branch.floor, branch.floor_id) = ([step].into(), self.floors);
        }
        self.steps.push(Step {
            nodes: nodes.into(),
            ancestors: plan.ancestors,
            floor: branch.floor_id,
        });
        for claim in claims {
            let history = self.histories.entry(claim.root).or_default();
            history.enter_first(claim.span, claim.usage == Usage::Write, &step);
        }
    }

    /// Whether reusing this memory is unlikely to add an edge: the latest step is behind all its
    /// uses, without being one. The next step is most often that one's sibling or successor.
    pub fn is_long_past(&self, root: Key, span: Span) -> bool {
        let latest = self.steps.last().map(|step| step.ancestors);
        self.conflicts(root, span, true).all(|step| latest.is_some_and(|it| it.has(step)))
    }
}
