//! One candle program, `drop-in/bench`, as it is built on the drop-ins and on the real cudarc.
//!
//! `cargo xtask pack` and `cargo xtask bench` put both beside this program.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use polygpu::Backend;

use crate::measure::{Cost, Role, Row};
use crate::rig::Rig;

const PROGRAMS: [(Role, &str); 2] =
    [(Role::Polygpu, "candle-on-polygpu"), (Role::Cudarc, "candle-on-cudarc")];

/// A token, a pass or a step of the workload that the case is named for.
pub fn step(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    compare(rig, name, 3, |program| sample(Command::new(program).arg(&name["candle_".len()..])))
}

/// With polygpu's cache and the driver's both empty.
pub fn first_token_cold(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    compare(rig, name, 1, |program| {
        let caches = tempfile::tempdir()?;
        let variables =
            ["POLYGPU_CACHE_DIR", "CUDA_CACHE_PATH"].map(|it| (it, caches.path().join(it)));
        first_token(Command::new(program).envs(variables))
    })
}

/// The median leaves out the first run, which may fill the caches.
pub fn first_token_warm(rig: &Rig, name: &str) -> Result<Vec<Row>> {
    compare(rig, name, 3, |program| first_token(&mut Command::new(program)))
}

fn compare(
    rig: &Rig,
    name: &str,
    rounds: usize,
    run: impl Fn(&Path) -> Result<Cost>,
) -> Result<Vec<Row>> {
    let own = env::current_exe()?;
    let programs = PROGRAMS.map(|(role, file)| (role, own.with_file_name(file)));
    let backend = rig.context.device().backend();
    if backend == Backend::Host || !programs[0].1.is_file() {
        eprintln!("{name} is skipped: it needs a GPU, and {}", programs[0].1.display());
        return Ok(Vec::new());
    }
    let programs = programs.iter().filter(|(role, path)| {
        path.is_file() && (*role == Role::Polygpu || backend == Backend::Cuda)
    });
    let mut samples = Vec::from_iter(programs.clone().map(|it| (it.0, Vec::new())));
    for _ in 0..rounds {
        for ((_, program), (_, costs)) in programs.clone().zip(&mut samples) {
            costs.push(run(program)?);
        }
    }
    Ok(vec![Row::new(name, samples)])
}

fn sample(command: &mut Command) -> Result<Cost> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(Cost::plain(String::from_utf8(output.stdout)?.trim().parse()?))
}

/// From the start of the process until it has printed its token.
fn first_token(command: &mut Command) -> Result<Cost> {
    let start = Instant::now();
    let mut child = command.arg("first_token").stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
    let (read, time) = (output.read_line(&mut String::new()), start.elapsed());
    ensure!(child.wait()?.success() && read? > 0, "the program gave no token");
    Ok(Cost::plain(time.as_nanos() as f64))
}
