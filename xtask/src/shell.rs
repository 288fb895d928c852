//! Running other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the workspace.
pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Cargo's target folder, wherever it was told to put that.
pub fn target() -> PathBuf {
    // This program is `TARGET/PROFILE/NAME`.
    let found = env::current_exe().ok().and_then(|exe| exe.ancestors().nth(2).map(Path::to_owned));
    found.unwrap_or_else(|| root().join("target"))
}

/// Cargo in the root of the workspace, with the space-separated `arguments`.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(arguments.split_whitespace());
    command
}

/// Prints `command` and runs it. A failing status is an error.
pub fn run(command: &mut Command) -> Result<()> {
    eprintln!("$ {}", describe(command));
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// As [`run`], for a command that runs beside others: its output is printed in one piece at its end.
pub fn run_aside(command: &mut Command) -> Result<()> {
    let text = describe(command);
    let output = command.output().with_context(|| format!("could not start `{text}`"))?;
    eprint!("\n$ {text}\n{}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()));
    ensure!(output.status.success(), "`{text}` failed ({})", output.status);
    Ok(())
}

/// Runs `command` and returns its standard output. A failing status is an error.
pub fn output(command: &mut Command) -> Result<String> {
    let text = describe(command);
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("could not start `{text}`"))?;
    ensure!(output.status.success(), "`{text}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The checked-out commit, with `-dirty` after local edits, or `unknown` outside a repository.
pub fn commit() -> String {
    let mut git = Command::new("git");
    git.current_dir(root()).args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]);
    output(&mut git).map_or_else(|_| "unknown".into(), |hash| hash.trim().into())
}

fn describe(command: &Command) -> String {
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some(format!("{}={}", name.display(), value?.display())));
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    variables.chain(words.map(|word| word.display().to_string())).collect::<Vec<_>>().join(" ")
}
