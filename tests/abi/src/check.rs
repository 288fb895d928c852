//! Running checks. Vendor code may crash or hang, so each part runs in a process of its own.

use std::env;
use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Completion, Trial};
use polygpu_base::child::Child;

/// Names the one part that a child runs.
const CHILD: &str = "POLYGPU_ABI_PART";
const TIMEOUT: Duration = Duration::from_secs(600);

/// It passes if all its parts succeed, with the same answer.
pub struct Check {
    name: String,
    parts: Vec<Part>,
    skipped: Option<String>,
}

/// The work of one process.
pub struct Part {
    label: String,
    variables: Vec<(&'static str, OsString)>,
    body: Box<dyn Fn() -> Result<String> + Send>,
}

impl Part {
    pub fn new(label: String, body: impl Fn() -> Result<String> + Send + 'static) -> Self {
        Self { label, variables: Vec::new(), body: Box::new(body) }
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn id(&self, check: &str) -> String {
        format!("{check} {}", self.label)
    }

    fn answer_in_child(&self, check: &str) -> Result<String> {
        let mut command = Command::new(env::current_exe()?);
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("POLYGPU_") {
                command.env_remove(name);
            }
        }
        command.env("POLYGPU_CACHE_BYTES", "0");
        command.env(CHILD, self.id(check)).envs(self.variables.iter().cloned());
        let ended = Child::spawn(command)?.wait(TIMEOUT)?;
        let status = ended.status.with_context(|| format!("no answer in {TIMEOUT:?}"))?;
        ensure!(status.success(), "{status}\n{}", ended.stderr);
        Ok(ended.stdout)
    }
}

impl Check {
    pub fn agreeing(name: String, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { name, parts: parts.into_iter().collect(), skipped: None }
    }

    /// A check of one part.
    pub fn new(name: String, body: impl Fn() -> Result<()> + Send + 'static) -> Self {
        Self::agreeing(name, [Part::new("child".into(), move || body().map(|()| String::new()))])
    }

    /// Sets a variable for every part.
    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        let value = value.into();
        self.parts = self.parts.into_iter().map(|part| part.env(name, &value)).collect();
        self
    }

    pub fn skip_for(mut self, reason: Option<String>) -> Self {
        self.skipped = self.skipped.or(reason);
        self
    }

    fn run(&self) -> Result<()> {
        let answers = self.parts.iter().map(|part| {
            Ok((&part.label, part.answer_in_child(&self.name).context(part.label.clone())?))
        });
        let answers = answers.collect::<Result<Vec<_>>>()?;
        let (first, expected) = answers.first().context("it has no parts")?;
        for (other, answer) in &answers {
            ensure!(answer == expected, "{first} says\n{expected}\nbut {other} says\n{answer}");
        }
        Ok(())
    }

    fn trial(self) -> Trial {
        Trial::ignorable_test(self.name.clone(), move || match &self.skipped {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => self
                .run()
                .map(|()| Completion::Completed)
                .map_err(|error| format!("{error:#}").into()),
        })
    }
}

/// Runs `prepare`, and then the checks that the command line selects. A child runs just its part.
pub fn main(checks: Vec<Check>, prepare: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
    if let Ok(id) = env::var(CHILD) {
        let part = checks
            .iter()
            .find_map(|check| check.parts.iter().find(|part| part.id(&check.name) == id));
        print!("{}", (part.with_context(|| format!("there is no part `{id}`"))?.body)()?);
        return Ok(ExitCode::SUCCESS);
    }
    let arguments = Arguments::from_args();
    prepare()?;
    let trials = checks.into_iter().map(Check::trial).collect();
    let conclusion = libtest_mimic::run(&arguments, trials);
    let selected = conclusion.num_passed + conclusion.num_failed + conclusion.num_ignored;
    ensure!(selected > 0 || arguments.list, "no check has such a name");
    Ok(conclusion.exit_code())
}
