//! Running this program again, under a timeout.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::NamedTempFile;
use wait_timeout::ChildExt;

use super::report::{Row, Status};

/// How it ended, and the JSON that it printed if it succeeded.
pub fn run(check: &str, arguments: &[&str], timeout: Duration) -> Result<(Row, Value)> {
    // Files, since a pipe would stay open as long as a stuck grandchild does.
    let file = || NamedTempFile::new().context("could not make a temporary file");
    let (output, errors, start) = (file()?, file()?, Instant::now());
    let mut child = Command::new(std::env::current_exe()?)
        .args(arguments)
        .env_remove("RUST_BACKTRACE")
        .stdin(Stdio::null())
        .stdout(output.reopen()?)
        .stderr(errors.reopen()?)
        .spawn()?;
    let ended = child.wait_timeout(timeout)?;
    if ended.is_none() {
        child.kill()?;
        // One that is stuck in the kernel's driver does not even die.
        child.wait_timeout(Duration::from_secs(5))?;
    }
    let said =
        String::from_utf8_lossy(&fs::read(errors)?).trim().trim_start_matches("error: ").to_owned();
    // A driver may print lines of its own.
    let printed = String::from_utf8_lossy(&fs::read(output)?).into_owned();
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
