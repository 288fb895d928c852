//! The cause of an error that can be cloned.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// A shared cause. It is no error itself, so that `source` gives the cause and not the `Arc`.
#[derive(Clone, Debug)]
pub struct Source(pub Arc<dyn std::error::Error + Send + Sync>);

impl std::ops::Deref for Source {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

// Only the cause's unknown type keeps the compiler from seeing these. It is never changed.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}
