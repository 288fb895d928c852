//! Our bundles beside clang-offload-bundler's.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use polygpu::{Bundle, CompileOptions};
use xtask::shell;

use crate::check::Check;
use crate::vendor::{HIPRTC, NVRTC, bundler};

const SOURCE: &str = include_str!("../../images/kernels.cu");
const TARGETS: [&str; 4] = ["sm_90", "compute_80", "gfx942:xnack-", "host"];

pub fn checks() -> Vec<Check> {
    let check = Check::new("bundles::clang_reads_ours_and_we_read_clangs".into(), both_ways);
    vec![check.env("POLYGPU_NVRTC_LIB", NVRTC[2].path()).env("POLYGPU_HIPRTC_LIB", HIPRTC.path())]
}

fn clang(folder: &Path, arguments: &str) -> Result<String> {
    shell::output(
        Command::new(bundler())
            .current_dir(folder)
            .arg("--type=o")
            .args(arguments.split_whitespace()),
    )
}

fn both_ways() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let targets = TARGETS.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?;
    let ours = Bundle::compile(SOURCE, &targets, &CompileOptions::new())?;
    ours.save(folder.join("ours"))?;

    let listing = clang(folder, "--list --input=ours")?;
    ensure!(listing.lines().count() == TARGETS.len() + 1, "{listing}");
    let (mut ids, mut inputs) =
        (String::from("host-x86_64-unknown-linux-gnu-"), String::from("--input=/dev/null"));
    for image in ours.parts().flat_map(|part| part.images()) {
        let target = image.target().to_string();
        let found = listing.lines().find(|id| id.ends_with(&target.replace("host", "warp32")));
        let id = found.ok_or_else(|| anyhow::anyhow!("{target} is not in {listing}"))?;
        clang(folder, &format!("--unbundle --input=ours --targets={id} --output={target}"))?;
        ensure!(fs::read(folder.join(&target))? == image.as_bytes(), "{target} came out changed");
        ids += &format!(",{id}");
        inputs += &format!(" --input={target}");
    }

    for options in ["", "--bundle-align=4096", "--compress"] {
        clang(folder, &format!("--targets={ids} {inputs} --output=theirs {options}"))?;
        let theirs = Bundle::open(folder.join("theirs"))?;
        ensure!(theirs.to_bytes()? == ours.to_bytes()?, "with `{options}` we read {theirs:?}");
    }
    Ok(())
}
