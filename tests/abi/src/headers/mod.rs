//! The declarations of `polygpu-sys`, against the vendors' headers.

mod claims;

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use polygpu_sys::Abi;

use self::claims::complaint;
use crate::check::Check;
use crate::vendor::{HEADERS, Release};

/// Spoils one row of the tables, and returns the complaint that must follow.
type Mistake = fn(&mut Abi) -> String;

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for release in &HEADERS {
        let name = |what: &str| format!("headers::{}::{what}", release.name());
        checks.push(
            Check::new(name("agree_with_every_declaration"), || {
                compile(&release.abi, release)?.map_or(Ok(()), |errors| bail!(errors))
            })
            .skip_for(release.absence()),
        );

        let mut mistakes: Vec<(&str, Mistake)> = vec![("argument_type", wrong_argument)];
        if !release.abi.constants.is_empty() {
            mistakes.push(("constant", wrong_constant));
        }
        if !release.abi.records.is_empty() {
            mistakes.push(("field_offset", wrong_offset));
        }
        if release.abi.functions.iter().any(|row| row.name != row.symbol) {
            mistakes.push(("symbol", wrong_symbol));
        }
        for (what, mistake) in mistakes {
            checks.push(
                Check::new(name(&format!("refuse_a_wrong_{what}")), move || {
                    let mut abi = release.abi;
                    let complaint = mistake(&mut abi);
                    let errors = compile(&abi, release)?.context("the mistake went unnoticed")?;
                    ensure!(errors.contains(&complaint), "expected `{complaint}` in:\n{errors}");
                    Ok(())
                })
                .skip_for(release.absence()),
            );
        }
    }
    checks
}

/// The C compiler's errors, if it has any.
fn compile(abi: &Abi, release: &Release) -> Result<Option<String>> {
    let file = tempfile::NamedTempFile::with_suffix(".c")?;
    fs::write(&file, claims::unit(abi, release))?;
    let mut cc = Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()));
    cc.args(["-std=gnu11", "-fsyntax-only", "-w", "-I"]).arg(release.path()).arg(file.path());
    cc.args(release.dependencies().iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]));
    let output = cc.output().context("could not start the C compiler; install one, or set CC")?;
    // Without the quoted source lines, which hold the complaints of true claims too.
    let log = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = log.lines().filter(|line| !line.starts_with(' ')).collect();
    Ok((!output.status.success()).then(|| errors.join("\n")))
}

/// Puts a changed copy in the place of `rows`.
fn edit<T: Copy, R>(rows: &mut &'static [T], change: impl FnOnce(&mut [T]) -> R) -> R {
    let copy = rows.to_vec().leak();
    let result = change(copy);
    *rows = copy;
    result
}

fn wrong_constant(abi: &mut Abi) -> String {
    edit(&mut abi.constants, |constants| {
        constants[0].value += 1;
        complaint("value", constants[0].name)
    })
}

fn wrong_offset(abi: &mut Abi) -> String {
    edit(&mut abi.records, |records| {
        edit(&mut records[0].fields, |fields| fields[0].offset += 4);
        complaint("offset", &format!("{}.{}", records[0].name, records[0].fields[0].name))
    })
}

fn wrong_argument(abi: &mut Abi) -> String {
    edit(&mut abi.functions, |functions| {
        edit(&mut functions[0].parameters, |parameters| parameters[0] = "*mut c_ushort");
        complaint("signature", functions[0].name)
    })
}

/// Takes an old entry point for its successor, as `cuMemAlloc` for `cuMemAlloc_v2`.
fn wrong_symbol(abi: &mut Abi) -> String {
    edit(&mut abi.functions, |functions| {
        let renamed = ["cuMemAlloc", "hipGetDeviceProperties", "cublasCreate"];
        let rows = functions.iter_mut().filter(|row| renamed.contains(&row.name));
        rows.map(|row| {
            row.symbol = row.name;
            // A wrong symbol or a wrong signature, as the header has the name for a macro or not.
            format!(" of {};", row.name)
        })
        .collect()
    })
}
