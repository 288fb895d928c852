//! The memory that a graph's nodes read and write.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Result;
use crate::memory::{Access, Allocation, Hold, InputFlag, ResourceHold, Results, Temporary};
use crate::order::{Effect, Span, Usage, Use, UseSet};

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

/// Which of a launch's accesses replace all of their buffer.
#[derive(Clone)]
pub(super) struct Overwrites(Vec<usize>);

impl Overwrites {
    pub fn of<'a>(accesses: impl Iterator<Item = Access<'a>>) -> Self {
        let replacing = accesses.enumerate().filter(|(_, it)| it.effect == Effect::Replaces);
        Self(replacing.map(|(index, _)| index).collect())
    }

    /// Whether the same ones of `accesses` do.
    #[inline]
    pub fn hold_for<'a>(&self, accesses: impl Iterator<Item = Access<'a>> + Clone) -> bool {
        let effect = |index| accesses.clone().nth(index).map(|it| it.effect);
        self.0.iter().all(|&index| effect(index) == Some(Effect::Replaces))
    }
}

/// Keeps each allocation alive while any node uses it.
#[derive(Clone)]
pub(super) struct Uses {
    roots: FxHashMap<RootId, Root>,
    /// How many ranges of them are in use.
    spans: usize,
    /// The results of other graphs among them, which a replay may find overwritten, and whether it
    /// writes each.
    others_results: BTreeMap<(RootId, Span), (Hold, bool)>,
    own_results: Arc<Results>,
}

#[derive(Clone)]
struct Root {
    allocation: Arc<Allocation>,
    /// Apart from the parts, since most buffers have none, and then cost no allocation.
    whole: Used,
    parts: BTreeMap<Span, Used>,
}

#[derive(Clone, Default)]
struct Used {
    /// Keeps a sleeping pool or a graph pool from giving these bytes to another buffer.
    hold: Option<Hold>,
    /// How many nodes have each [`Usage`] of it.
    nodes: [usize; 3],
    /// What a replay does to the contents, which the first node decides.
    effect: Option<Effect>,
    /// If these bytes are one of the graph's own buffers. A recycled one is never an input.
    own: Option<Option<InputFlag>>,
}

impl Used {
    fn note_effect(&mut self, effect: Effect) {
        self.effect = Some(match (self.effect, effect) {
            (None | Some(Effect::None), Effect::None) => Effect::None,
            (None, Effect::Replaces) | (Some(Effect::Replaces), _) => Effect::Replaces,
            _ => Effect::Updates,
        });
    }

    /// What a replay that has this `usage` of these bytes does to them.
    fn effect_of(&self, usage: Usage) -> Effect {
        match &self.own {
            // Nothing is expected of what a temporary held before the replay. That goes for a part
            // which is only read too, since the replay has written it through the whole.
            Some(input) if !input.as_ref().is_some_and(InputFlag::is_set) => Effect::Replaces,
            _ if usage == Usage::Read => Effect::None,
            _ => self.effect.unwrap_or(Effect::None),
        }
    }

    fn is_unused(&self) -> bool {
        self.nodes == [0; 3]
    }
}

impl Root {
    fn used(&mut self, span: Span) -> &mut Used {
        if span == Span::WHOLE { &mut self.whole } else { self.parts.entry(span).or_default() }
    }

    fn find(&mut self, span: Span) -> Option<&mut Used> {
        if span == Span::WHOLE { Some(&mut self.whole) } else { self.parts.get_mut(&span) }
    }

    fn tracked(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        let spans = std::iter::once((&Span::WHOLE, &self.whole)).chain(&self.parts);
        spans.flat_map(move |(&span, used)| {
            let has = |usage: &Usage| used.nodes[*usage as usize] > 0;
            let ordered = [Usage::Write, Usage::Read].into_iter().find(has);
            let usages = ordered.into_iter().chain(Some(Usage::Keep).filter(has));
            usages.map(move |usage| {
                let effect = used.effect_of(usage);
                Use { effect, ..Use::new(self.allocation.tracker(), span, usage) }
            })
        })
    }
}

impl Uses {
    pub fn new(own_results: Arc<Results>) -> Self {
        Self { roots: FxHashMap::default(), spans: 0, others_results: BTreeMap::new(), own_results }
    }

    pub fn add<'a>(&mut self, accesses: impl Iterator<Item = Access<'a>>) {
        for access in accesses {
            let (root, span) = access.allocation.root();
            let new = || Root {
                allocation: root.clone(),
                whole: Used::default(),
                parts: BTreeMap::new(),
            };
            let used = self.roots.entry(root_id(root)).or_insert_with(new).used(span);
            let temporary = access.allocation.temporary();
            let own = temporary.filter(|it| it.is_of(&self.own_results));
            if used.is_unused() {
                self.spans += 1;
                used.own = own.map(|it| it.input_flag().cloned());
            }
            used.nodes[access.usage as usize] += 1;
            used.note_effect(access.effect);
            let Some(hold) = access.allocation.lender() else { continue };
            match (own, temporary) {
                // A capture's own temporaries are meant to be reused once the user has dropped them.
                (Some(own), _) => own.note_use(access),
                (None, other) => {
                    other.inspect(|it| it.note_outside_use(access.effect));
                    used.hold.get_or_insert_with(|| hold.clone());
                    if other.is_some_and(Temporary::is_recycled) {
                        let writes = used.effect != Some(Effect::None);
                        self.others_results.insert((root_id(root), span), (hold.clone(), writes));
                    }
                }
            }
        }
    }

    /// Fails if a copy or a fill would put something in another graph's result, which would lose it.
    pub fn admit<'a>(&self, mut accesses: impl Iterator<Item = Access<'a>>) -> Result<()> {
        accesses.try_for_each(|access| {
            let others = access.allocation.temporary().filter(|it| !it.is_of(&self.own_results));
            others.map_or(Ok(()), |it| it.expect_no_input(access.effect))
        })
    }

    pub fn remove(&mut self, claims: &Claims) {
        for claim in claims {
            let Some(root) = self.roots.get_mut(&claim.root) else { continue };
            let used = root.used(claim.span);
            used.nodes[claim.usage as usize] -= 1;
            if used.is_unused() {
                *used = Used::default();
                self.spans -= 1;
                self.others_results.remove(&(claim.root, claim.span));
                root.parts.remove(&claim.span);
                if root.whole.is_unused() && root.parts.is_empty() {
                    self.roots.remove(&claim.root);
                }
            }
        }
    }

    /// After an update, it is not known which node uses these first.
    pub fn forget_first_uses<'a>(&mut self, claims: impl Iterator<Item = &'a Claim>) {
        for claim in claims {
            if let Some(used) = self.roots.get_mut(&claim.root).and_then(|it| it.find(claim.span))
                && used.effect == Some(Effect::Replaces)
            {
                used.effect = Some(Effect::Updates);
            }
        }
    }

    /// The objects of other libraries among them.
    pub fn resources(&self) -> Vec<ResourceHold> {
        self.roots.values().filter_map(|root| root.allocation.kept()).collect()
    }

    /// Fails if the result of another graph among them has been overwritten, or if a replay would
    /// overwrite what was meant for it.
    #[inline]
    pub fn expect_results(&self) -> Result<()> {
        for (hold, writes) in self.others_results.values() {
            hold.downcast_ref::<Temporary>().map_or(Ok(()), |it| it.admit_as_result(*writes))?;
        }
        self.own_results.expect_no_state()
    }
}

/// What a replay uses. Executables share their graph's [`Uses`] until they are updated.
#[derive(Clone, Copy)]
pub(super) struct ReplayUses<'a> {
    pub turn: Access<'a>,
    pub nodes: &'a Uses,
}

impl UseSet for ReplayUses<'_> {
    fn len(&self) -> usize {
        self.nodes.spans
    }

    #[inline]
    fn all(&self) -> impl Iterator<Item = (RootId, Use<'_>)> + Clone {
        let roots = self.nodes.roots.iter();
        let nodes = roots.flat_map(|(&id, root)| root.tracked().map(move |usage| (id, usage)));
        std::iter::once((root_id(self.turn.allocation), self.turn.tracked())).chain(nodes)
    }

    fn of(&self, root: RootId) -> impl Iterator<Item = Use<'_>> + Clone {
        let turn = (root == root_id(self.turn.allocation)).then(|| self.turn.tracked());
        turn.into_iter().chain(self.nodes.roots.get(&root).into_iter().flat_map(Root::tracked))
    }
}
