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

use std::collections::{BTreeMap, BTreeSet, HashMap};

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

/// A set of steps, which can tell the ones that have joined it since some earlier time.
#[derive(Clone, Default)]
struct Tips {
    by_arrival: BTreeMap<usize, usize>,
    arrival_of: HashMap<usize, usize>,
    /// How many have joined so far.
    arrivals: usize,
}

impl Tips {
    fn insert(&mut self, step: usize) {
        self.arrival_of.entry(step).or_insert_with(|| {
            self.by_arrival.insert(self.arrivals, step);
            self.arrivals += 1;
            self.arrivals - 1
        });
    }

    fn remove(&mut self, step: &usize) {
        self.arrival_of.remove(step).inspect(|arrival| _ = self.by_arrival.remove(arrival));
    }

    fn since(&self, arrivals: usize) -> impl Iterator<Item = &usize> {
        self.by_arrival.range(arrivals..).map(|(_, step)| step)
    }
}

#[derive(Clone, Default)]
struct Branch {
    floor: BTreeSet<usize>,
    floor_id: FloorId,
    /// Whatever follows these follows all of the lane's work, and its floor.
    tips: Tips,
    /// For each lane that it has waited for, how many tips had joined that by then. The floor is
    /// behind those for good, so a wait takes time only for what is new.
    waited: HashMap<usize, usize>,
    latest: Option<usize>,
}

/// The next step, before the driver has been given it.
pub(super) struct Plan {
    lane: usize,
    follows: Vec<usize>,
    /// The steps that it has to follow, and does through others.
    implied: Vec<usize>,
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
        let arrivals = self.branches[other].tips.arrivals;
        let known = self.branches[lane].waited.insert(other, arrivals).unwrap_or(0);
        let new: Vec<_> = self.branches[other].tips.since(known).copied().collect();
        self.floors += 1;
        let branch = &mut self.branches[lane];
        branch.floor_id = self.floors;
        if lane == other && new.len() == branch.tips.by_arrival.len() {
            // The tips are behind the old floor.
            branch.floor.clear();
        }
        new.iter().for_each(|&step| branch.tips.insert(step));
        branch.floor.extend(new);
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
        let (implied, follows) = follows.into_iter().partition(|&step| {
            let is_implied = ancestors.has(step);
            ancestors.add(&self.steps[step].ancestors);
            is_implied
        });
        Plan { lane, follows, implied, continued, ancestors }
    }

    /// The nodes that the step has to follow.
    pub fn nodes_before(&self, plan: &Plan) -> Vec<NodeHandle> {
        self.nodes_of(plan.follows.iter().filter(|&&step| Some(step) != plan.continued))
    }

    /// Nodes that all the work of the capture comes before.
    pub fn last_nodes(&self) -> Vec<NodeHandle> {
        self.nodes_of(self.branches.iter().flat_map(|branch| branch.tips.since(0)))
    }

    fn nodes_of<'a>(&self, steps: impl Iterator<Item = &'a usize>) -> Vec<NodeHandle> {
        steps.flat_map(|&step| self.steps[step].nodes.iter().copied()).collect()
    }

    /// Enters the step, now that whatever follows `nodes` follows it.
    pub fn commit(&mut self, plan: Plan, claims: &[Claim], nodes: Vec<NodeHandle>) {
        let (step, branch) = (self.steps.len(), &mut self.branches[plan.lane]);
        plan.follows.iter().chain(&plan.implied).for_each(|earlier| branch.tips.remove(earlier));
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Records a step that writes one allocation and may read another. It gives the steps that it
    /// has an edge to, and how many it had to look at.
    fn step(all: &mut Inferred, lane: usize, writes: Key, reads: Key) -> (Vec<usize>, usize) {
        let claims = [(reads, Usage::Read), (writes, Usage::Write)].map(|(root, usage)| Claim {
            root,
            span: Span::WHOLE,
            usage,
        });
        let plan = all.plan(lane, &claims, false);
        let found = (plan.follows.clone(), plan.follows.len() + plan.implied.len());
        all.commit(plan, &claims, Vec::new());
        found
    }

    #[test]
    fn a_step_after_a_wait_looks_at_few_others_however_long_the_capture() {
        let (constant, x, y) = (0, 1, 2);
        for shape in ["one way", "both ways", "barriers"] {
            let mut all = Inferred::new();
            all.fork(0);
            for page in 3..500 {
                let first = step(&mut all, 0, if shape == "one way" { page } else { x }, constant);
                all.wait_for(1, if shape == "barriers" { 1 } else { 0 });
                let second = match shape {
                    "one way" => step(&mut all, 1, y, page),
                    _ => step(&mut all, 1, page, x),
                };
                if shape == "both ways" {
                    all.wait_for(0, 1);
                }
                assert!(first.1.max(second.1) <= 2 * WIDEST_FLOOR, "{shape}, at {page}");
            }
        }
    }

    #[test]
    fn a_step_follows_all_that_its_lane_has_waited_for() {
        for seed in 0..300 {
            let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Inferred::new());
            // Sets of steps: each step's ancestors, and each lane's floor and whole past.
            let (mut ancestors, mut floors, mut pasts) = (Vec::<u128>::new(), vec![0], vec![0]);
            while ancestors.len() < 128 {
                let [lane, other] = [(); 2].map(|()| rng.usize(..floors.len()));
                match rng.u8(..40) {
                    0 => {
                        all.fork(other);
                        floors.push(pasts[other]);
                        pasts.push(pasts[other]);
                    }
                    1..16 => {
                        all.wait_for(lane, other);
                        floors[lane] |= pasts[other];
                        pasts[lane] |= pasts[other];
                    }
                    _ => {
                        let (follows, _) = step(&mut all, lane, rng.usize(..30), rng.usize(..30));
                        let behind =
                            follows.iter().fold(0, |set, &it| set | ancestors[it] | 1 << it);
                        assert_eq!(floors[lane] & !behind, 0, "seed {seed}");
                        pasts[lane] |= 1 << ancestors.len();
                        ancestors.push(behind);
                    }
                }
            }
            let tips = all.branches.iter().flat_map(|branch| branch.tips.since(0));
            assert_eq!(tips.fold(0, |set, &it| set | ancestors[it] | 1 << it), u128::MAX);
        }
    }
}
