//! The live objects of one kind.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Done, Stop, forbid};

pub(super) struct Objects<T> {
    kind: &'static str,
    /// By handle, each with the context that owns it.
    pub live: BTreeMap<u64, (u64, T)>,
}

/// A handle that no library of the process has given out before.
pub(super) fn new_handle() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 40);
    NEXT.fetch_add(16, Relaxed)
}

impl<T> Objects<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, live: BTreeMap::new() }
    }

    pub fn kinds(&self) -> Vec<&'static str> {
        vec![self.kind; self.live.len()]
    }

    pub fn add(&mut self, owner: u64, object: T) -> u64 {
        let handle = new_handle();
        self.live.insert(handle, (owner, object));
        handle
    }

    /// A live object of any context.
    pub fn any(&mut self, handle: u64) -> Done<&mut (u64, T)> {
        let dead = || Stop::Violation(format!("a dead or unknown {}", self.kind));
        self.live.get_mut(&handle).ok_or_else(dead)
    }

    /// A live object of `context`.
    pub fn get(&mut self, handle: u64, context: u64) -> Done<&mut T> {
        let kind = self.kind;
        let (owner, object) = self.any(handle)?;
        forbid(*owner != context, &format!("the {kind}'s context or device is not current"))?;
        Ok(object)
    }

    pub fn remove(&mut self, handle: u64, context: u64) -> Done {
        self.get(handle, context)?;
        self.live.remove(&handle);
        Ok(())
    }
}
