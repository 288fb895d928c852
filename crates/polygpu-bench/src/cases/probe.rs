//! What it costs to find out that a vendor is absent.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use polygpu::{Backend, ErrorKind, Runtime};

use crate::measure::{Cost, Race, Role, Row, time};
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
    race.add(Role::Polygpu, || {
        let output =
            Command::new(std::env::current_exe()?).args(["--probe", backend.name()]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout)?;
        let (wall, cpu) = text.trim().split_once(' ').context("the child printed no times")?;
        Ok(Cost { wall_ns: wall.parse()?, cpu_ns: cpu.parse()? })
    });
    Ok(vec![race.run(name, 21)?])
}

/// The child's side.
pub fn sample(backend: Backend) -> Result<()> {
    let cost =
        time(1, || Runtime::load(backend).err().map(drop).context("the backend is present"))?;
    println!("{} {}", cost.wall_ns, cost.cpu_ns);
    Ok(())
}
