//! What it costs to find out that a vendor is absent.

use anyhow::{Context as _, Result};
use polygpu::{Backend, ErrorKind, Runtime};

use crate::measure::{Race, Role, Row, in_child, time_as_child};
use crate::rig::Rig;

/// A process probes once, so each sample is a process of its own.
pub fn absent(_: &Rig, name: &str) -> Result<Vec<Row>> {
    let is_absent = |&&backend: &&Backend| {
        Runtime::load(backend).is_err_and(|error| error.kind() == ErrorKind::NoDevice)
    };
    let Some(backend) = Backend::ALL.iter().find(is_absent) else {
        println!("{name}: skipped, since no vendor is absent");
        return Ok(Vec::new());
    };
    let mut race = Race::default();
    race.add(Role::Polygpu, || in_child(|child| child.args(["--probe", backend.name()])));
    Ok(vec![race.run(name, 21)?])
}

/// The child's side.
pub fn sample(backend: Backend) -> Result<()> {
    time_as_child(|| Runtime::load(backend).err().map(drop).context("the backend is present"))
}
