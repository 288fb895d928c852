//! Running this program again, under a timeout.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use polygpu_base::child::{Child, Ended};
use polygpu_base::env::Variable;
use serde_json::Value;

use super::report::{Row, Status};

/// How it ended, and the JSON that it printed if it succeeded. It gets those of the `settings` that
/// the environment lacks.
pub fn run(
    check: &str,
    arguments: &[&str],
    settings: &[(&'static str, &str)],
    timeout: Duration,
) -> Result<(Row, Value)> {
    let (mut command, start) = (Command::new(std::env::current_exe()?), Instant::now());
    command.args(arguments).env_remove("RUST_BACKTRACE").stdin(Stdio::null());
    command
        .envs(settings.iter().copied().filter(|(name, _)| Variable::foreign(name).get().is_none()));
    let child = Child::spawn(command).context("could not start a process")?;
    let Ended { status: ended, stdout: printed, stderr } = child.wait(timeout)?;
    let said = stderr.trim().trim_start_matches("error: ").to_owned();
    // A driver may print lines of its own.
    let first_value =
        |(at, _)| serde_json::Deserializer::from_str(&printed[at..]).into_iter().next()?.ok();
    let answer: Option<Value> = printed.match_indices('{').find_map(first_value);
    let (status, detail) = match ended {
        None => (Status::TimedOut, format!("no end after {timeout:?}\n{said}")),
        Some(ended) if ended.success() && answer.is_some() => (Status::Passed, String::new()),
        Some(ended) if ended.code() == Some(1) => (Status::Failed, said),
        Some(ended) => (Status::Crashed, format!("{ended}\n{said}")),
    };
    let (check, detail, seconds) =
        (check.into(), detail.trim().into(), start.elapsed().as_secs_f64());
    let row = Row { device: None, check, status, detail, seconds, figures: Default::default() };
    Ok((row, answer.filter(|_| status == Status::Passed).unwrap_or_default()))
}
