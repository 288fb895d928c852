//! The launches of a capture: what [`Graph::nodes`](super::Graph::nodes) tells of them.
//!
//! Asking the driver for each launch's node would add much to a capture's time. In a chain only the
//! last of a run of launches is asked about, and the others are found from that, if anybody looks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::backend::{NodeHandle, NodeInfo};
use crate::kernel::{Argument, Function};

/// Which node a launch is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    /// The launch failed, or did not make exactly one node.
    Unknown,
    At(NodeHandle),
    /// It is the end of the chain so far.
    Last,
    /// It is what the node of the next launch follows.
    BeforeNext,
}

impl Position {
    /// Of a launch that has left its stream with this frontier.
    pub fn of(frontier: &[NodeHandle]) -> Self {
        if let [node] = frontier { Self::At(*node) } else { Self::Unknown }
    }
}

/// It keeps their modules alive.
#[derive(Default)]
pub(super) struct Launches {
    all: Vec<(Arc<Function>, Position)>,
    /// The bytes of all their arguments, end to end.
    arguments: Vec<u8>,
}

impl Launches {
    /// Gives its number. If the launch before it is the [last](Position::Last), this follows that.
    pub fn push(
        &mut self,
        function: &Arc<Function>,
        arguments: &[Argument<'_>],
        position: Position,
    ) -> usize {
        if let Some(last) = self.last() {
            *last = Position::BeforeNext;
        }
        arguments.iter().for_each(|argument| self.arguments.extend_from_slice(argument.as_bytes()));
        self.all.push((function.clone(), position));
        self.all.len() - 1
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The position of the latest launch, if that is only known to be the [last](Position::Last).
    pub fn last(&mut self) -> Option<&mut Position> {
        self.all.last_mut().map(|(_, position)| position).filter(|it| **it == Position::Last)
    }

    /// Their kernels in order, with none twice in a row.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.all.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)).map(|run| &*run[0].0)
    }

    /// The kernel and the arguments of each launch, by the address of its node among `nodes`.
    pub fn by_node(&self, nodes: &[NodeInfo]) -> FxHashMap<usize, (&Function, Vec<Vec<u8>>)> {
        let before: FxHashMap<_, _> =
            nodes.iter().map(|node| (node.handle.0, Position::of(&node.dependencies))).collect();
        let (mut found, mut bytes) = (FxHashMap::default(), &self.arguments[..]);
        let mut before_next = Position::Unknown;
        for (function, position) in self.all.iter().rev() {
            let sizes = &function.argument_sizes;
            let mut own = bytes
                .split_off(bytes.len().saturating_sub(sizes.iter().sum())..)
                .unwrap_or_default();
            let position = if *position == Position::BeforeNext { before_next } else { *position };
            before_next = Position::Unknown;
            if let Position::At(node) = position {
                let arguments =
                    sizes.iter().filter_map(|&size| own.split_off(..size)).map(Vec::from);
                found.insert(node.0.addr(), (&**function, arguments.collect()));
                before_next = before.get(&node.0).copied().unwrap_or(Position::Unknown);
            }
        }
        found
    }
}
