//! Ordering between streams, and releasing after last use. It knows no `Context` and no `Buffer`.
//!
//! # Words
//!
//! - A **timeline** is a stream whose operations are numbered from 1.
//! - A **fence** is an event on a timeline. It fires once all lower numbers have finished.
//! - Two uses of the same bytes **conflict** if either writes.
//! - A **tracker** holds the latest uses of one allocation, and its leases.
//! - A **lease** reserves bytes for work that does not go through a timeline's lock, such as a copy
//!   that the CPU makes.
//! - A **taint** marks memory, a stream or an event that depends on work which may fail.
//! - A resource is **retired** when its user has dropped it, and **released** when the driver or
//!   its owner has it back.
//!
//! # Invariants
//!
//! 1. An operation is entered in a tracker only when its stream is already behind every
//!    conflicting use there, and no conflicting lease is out.
//! 2. A lease is granted only when no conflicting one is out. Its holder gets behind the earlier
//!    conflicting uses before it touches the memory.
//! 3. A resource is released only after its last use has finished, or its context has died and stopped.
//! 4. No wait for the device runs under a lock, and no code of the user's but a [`locked_callback`].
//!
//! # An example
//!
//! Stream A fills a buffer as its operation 7, so the tracker says "written by A at 7". Stream B is
//! to read it as its operation 3. B finds the conflict, lets go of its lock, has A record a fence,
//! and queues a wait for that fence. Then it tries again as operation 4, and the tracker gains
//! "read by B at 4". B's next read finds its own entry, and needs no driver call but its own.
//!
//! # Locks
//!
//! They are taken in this order: a timeline's queue, then a tracker, a timeline's taints or the set of
//! streams, and then one of the leaves (a cause, a timeline's fences, the spare events, the launch log,
//! the pause, the retired list). A thread that only asks about a timeline never waits for its queue.

mod deadline;
mod failure;
mod fair_lock;
mod history;
mod launch_log;
mod lease;
mod native;
mod pause;
mod pending;
mod recurring;
mod retired;
mod spans;
mod spare_streams;
mod streams;
mod timeline;
mod tracker;
mod turns;

pub(crate) use deadline::{Deadline, pause_after};
pub(crate) use failure::{Cause, CauseKind, Fallible, Taints};
pub(crate) use history::History;
pub(crate) use launch_log::Label;
pub(crate) use lease::{DetachedLease, Lease, Purpose};
pub(crate) use native::{ContextId, Native, OnDrop, PooledEvent, locked_callback};
pub(crate) use pending::{HostWork, Pending, Point, Progress};
pub(crate) use recurring::{Recurring, UseSet};
pub(crate) use retired::{Release, Retired, RetiredList};
pub(crate) use spans::Span;
pub(crate) use streams::{Busy, StreamSet};
pub(crate) use timeline::{Fence, Timeline};
pub(crate) use tracker::{Effect, Tracker, Usage, Use};
