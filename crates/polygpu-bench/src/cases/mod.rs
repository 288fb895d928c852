//! The cases, one module a subject.

mod launch;
pub mod probe;

use anyhow::Result;

use crate::measure::Row;
use crate::rig::Rig;

/// Takes the case's own name.
type Case = fn(&Rig, &str) -> Result<Vec<Row>>;

pub const ALL: &[(&str, Case)] = &[
    ("launch", launch::one_thread),
    ("launch_threads", launch::eight_threads),
    ("probe_absent", probe::absent),
];
