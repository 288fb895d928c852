//! What is ordered and kept alive like a buffer, without being memory.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::allocation::Backing;
use super::{Access, Allocation};
use crate::backend::{Address, MemoryKind, Owner};
use crate::order::{Pending, Release, Retired, Span, Tracker};
use crate::runtime::Context;

/// Stands for an object that queued work uses, such as a graph's executable or a library's handle.
/// Clones share it.
///
/// Work declares it beside its buffers. Exclusive uses are ordered as writes are, and the object is
/// dropped after the last use has finished and the last graph that has one has gone.
#[derive(Clone)]
pub(crate) struct Token(Arc<Allocation>);

/// A token, as long as something else keeps it alive.
pub(crate) struct WeakToken(Weak<Allocation>);

fn retiring(cost: Release, object: impl Any + Send) -> Backing {
    Backing::Retired(cost, Box::new(Retired::new(Pending::default(), 0, object).into()))
}

impl Token {
    fn with(context: &Context, backing: Backing, has_contents: bool) -> Self {
        let mut new =
            Allocation::new(context, MemoryKind::Device, (0, 0), backing, Pending::default());
        Arc::get_mut(&mut new).expect("it is new").tracker.set_has_contents(has_contents);
        Self(new)
    }

    /// One that only orders work.
    pub fn new(context: &Context) -> Self {
        Self::with(context, Backing::Empty, false)
    }

    /// One for an object of a driver's or a library's, whose drop has this `cost`.
    pub fn of_object(context: &Context, cost: Release, object: impl Any + Send) -> Self {
        Self::with(context, retiring(cost, object), false)
    }

    /// The same for a module. Its [variables](Self::variable) can hold results of failed work.
    pub fn of_module(context: &Context, cost: Release, module: impl Any + Send) -> Self {
        Self::with(context, retiring(cost, module), true)
    }

    /// One for something of the user's, which is dropped where the user's code may run.
    pub fn of_owner(context: &Context, owner: Owner) -> Self {
        Self::with(context, Backing::Borrowed { owner, is_read_only: false }, false)
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub fn tracker(&self) -> &Tracker {
        &self.0.tracker
    }

    /// A use that may overlap others of its kind.
    #[inline]
    pub fn shared(&self) -> Access<'_> {
        Access::new(&self.0, false)
    }

    /// A use that is ordered with all others.
    #[inline]
    pub fn exclusive(&self) -> Access<'_> {
        Access::new(&self.0, true)
    }

    /// A module's variable, as a part of this token that has the variable's addresses for its span.
    pub fn variable(&self, address: Address, bytes: usize) -> Arc<Allocation> {
        let span = Span { start: address as usize, end: address as usize + bytes };
        // A hold of its own keeps it from being joined to the variable beside it.
        let mut variable = self.0.lend(span, Some(Arc::new(())));
        Arc::get_mut(&mut variable).expect("it is new").is_variable = true;
        variable
    }

    pub fn downgrade(&self) -> WeakToken {
        WeakToken(Arc::downgrade(&self.0))
    }

    /// Itself, if nothing else has it.
    pub fn into_last(self) -> Option<impl Send + 'static> {
        Arc::into_inner(self.0)
    }
}

impl WeakToken {
    pub fn upgrade(&self) -> Option<Token> {
        self.0.upgrade().map(Token)
    }
}
