//! Automatic ordering between streams, and freeing after last use.
//!
//! Each stream has a [`Timeline`] that numbers its operations. Each allocation has a [`Tracker`]
//! that remembers, for every stream, the numbers of its last use and its last write there. An
//! operation first waits for whatever conflicts on other streams, then enters its own number.
//!
//! Locks are taken in this order: one timeline's queue, one tracker, then the leaves (marks,
//! spare events, the retired list). No thread holds two queues, or two trackers.

mod native;
mod pending;
mod retired;
mod streams;
mod timeline;
mod tracker;

pub(crate) use native::{Native, OnDrop, PooledEvent};
pub(crate) use pending::Pending;
pub(crate) use retired::RetiredList;
pub(crate) use streams::StreamSet;
pub(crate) use timeline::{Mark, Timeline};
pub(crate) use tracker::{Access, Hold, Tracker};
