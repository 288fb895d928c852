//! Linking with nvJitLink, which takes over from a driver that is older than the compiler.

use anyhow::{Context, Result, ensure};
use polygpu::{Backend, CompileOptions, ErrorKind, Unit};
use polygpu_compile::Compiler;

use super::Build;
use crate::check::Check;
use crate::vendor::{NVJITLINK, NVRTC};

pub fn check() -> Check {
    let part = Build { compiler: &NVRTC[2], target: "sm_90a" }.part(links);
    super::check(
        "nvjitlink_links_the_newest_units",
        [part.env("POLYGPU_NVJITLINK_LIB", NVJITLINK.path())],
    )
}

fn links(build: Build) -> Result<String> {
    let unit = |text, target: &str| Unit::compile(text, &target.parse()?, &CompileOptions::new());
    let user =
        "__device__ int answer(); extern \"C\" __global__ void get(int* out) { *out = answer(); }";
    let library = "__device__ int answer() { return 42; }";
    let options = ["-maxrregcount=32", "-O0", "-lineinfo"].map(String::from);
    let link =
        |units: &[Unit]| Compiler::of(Backend::Cuda)?.link_for_nvidia(units, "sm_90", &options);
    for target in ["sm_90", "compute_80"] {
        let image = link(&[unit(user, build.target)?, unit(library, target)?])?;
        ensure!(image.kernels().iter().map(|it| it.name()).eq(["get"]));
    }
    let error = link(&[unit(user, build.target)?]).err().context("half of it linked")?;
    ensure!(error.kind() == ErrorKind::Compile && error.to_string().contains("answer"), "{error}");
    Ok(String::new())
}
