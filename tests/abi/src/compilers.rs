//! Compiling with the real NVRTC and hipRTC, and reading what they produce.

mod dialects;
mod instructions;
mod linking;
mod options;
mod projects;
mod whole_files;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use polygpu::{CompileOptions, Dialect, Error, ErrorKind, Image, Target};

use crate::check::{Check, Part};
use crate::sources::{self, Source};
use crate::vendor::{HIPRTC, NVRTC, Release};

const NVIDIA: [&str; 3] = ["sm_80", "sm_90", "compute_80"];
const AMD_64_LANES: [&str; 2] = ["gfx90a", "gfx942"];
const AMD_32_LANES: [&str; 2] = ["gfx1100", "gfx1201"];

/// The argument sizes of each kernel of a file, worked out from C++'s layout rules.
type Known = &'static [(&'static str, &'static [usize])];

const SIGNATURES: Known = &[
    ("nothing", &[]),
    ("only_hidden", &[]),
    ("with_hidden", &[8]),
    ("scalars", &[1, 8, 2, 4, 1, 8, 1, 2, 8]),
    ("vectors", &[3, 8, 12, 16]),
    ("structs", &[3, 24, 1, 32, 10]),
    ("near_4_kib", &[4000, 8]),
    ("calls_helper", &[8, 4]),
];
const LARGE: Known = &[
    ("one_large", &[1, 20001, 8]),
    ("two_pages", &[4096, 4096, 2, 8]),
    ("small_beside_them", &[4, 8]),
];

/// One compiler, and one target of it.
#[derive(Clone, Copy)]
struct Build {
    compiler: &'static Release,
    target: &'static str,
}

impl Build {
    fn all() -> impl Iterator<Item = Self> {
        let nvidia =
            NVRTC.iter().flat_map(|compiler| NVIDIA.map(|target| Self { compiler, target }));
        nvidia.chain(AMD_64_LANES.into_iter().chain(AMD_32_LANES).map(Self::amd))
    }

    fn amd(target: &'static str) -> Self {
        Self { compiler: &HIPRTC, target }
    }

    fn is_amd(self) -> bool {
        self.compiler.module == "hiprtc"
    }

    /// Runs `body` in a process that loads this compiler.
    fn part(self, body: impl Fn(Self) -> Result<String> + Send + 'static) -> Part {
        let variable = if self.is_amd() { "POLYGPU_HIPRTC_LIB" } else { "POLYGPU_NVRTC_LIB" };
        Part::new(format!("{} for {}", self.compiler.name(), self.target), move || body(self))
            .env(variable, self.compiler.path())
    }

    /// Each compiler, for one target.
    fn each_compiler() -> impl Iterator<Item = Self> {
        Self::all().filter(|build| matches!(build.target, "sm_90" | "gfx942"))
    }

    fn compile(self, text: &str) -> polygpu::Result<Image> {
        self.compile_with(text, &CompileOptions::new().name("user.cu"))
    }

    fn compile_with(self, text: &str, options: &CompileOptions) -> polygpu::Result<Image> {
        Image::compile(text, &self.target.parse::<Target>()?, options)
    }

    fn refusal(self, text: &str, kind: ErrorKind) -> Result<Error> {
        let error = self.compile(text).err().context("it compiled")?;
        ensure!(error.kind() == kind, "expected {kind:?}, not {:?}: {error}", error.kind());
        Ok(error)
    }

    fn signatures(self, text: &str, options: &CompileOptions) -> Result<String> {
        let image = self.compile_with(text, options)?;
        ensure!(!image.kernels().is_empty(), "no kernel was found in the image");
        Ok(listing(image.kernels().iter().map(|kernel| (kernel.name(), kernel.argument_sizes()))))
    }
}

fn listing<'a>(kernels: impl Iterator<Item = (&'a str, &'a [usize])>) -> String {
    format!("{:?}", kernels.collect::<BTreeMap<_, _>>())
}

fn check(name: &str, parts: impl IntoIterator<Item = Part>) -> Check {
    Check::agreeing(format!("compilers::{name}"), parts)
}

/// `assertion` holds for each of `builds`.
fn each(
    name: &str,
    builds: impl Iterator<Item = Build>,
    assertion: fn(Build) -> Result<()>,
) -> Check {
    let body = move |build| assertion(build).map(|()| String::new());
    check(name, builds.map(|build| build.part(body)))
}

fn known_sizes(
    name: &str,
    builds: impl Iterator<Item = Build>,
    text: &'static str,
    known: Known,
) -> Check {
    let truth = Part::new("the table".into(), || Ok(listing(known.iter().copied())));
    let parts =
        builds.map(|build| build.part(move |build| build.signatures(text, &CompileOptions::new())));
    check(name, [truth].into_iter().chain(parts))
}

fn same_everywhere(source: Source) -> Check {
    let source = Arc::new(source);
    let parts = Build::all().map(|build| {
        let source = source.clone();
        build.part(move |build| build.signatures(&source.text, &source.options()))
    });
    check(&format!("every_target_agrees_on::{}", source.name), parts)
}

pub fn checks() -> Result<Vec<Check>> {
    // NVRTC takes over 4 KiB of parameters from 12.1 on.
    let large = Build::all().filter(|build| build.is_amd() || build.compiler.version >= (12, 1));
    let unknown = (NVRTC.iter())
        .flat_map(|compiler| ["sm_10", "sm_81", "sm_999"].map(|target| Build { compiler, target }))
        .chain(["gfx9999", "gfx950"].map(Build::amd));
    let signatures = include_str!("../kernels/signatures.cu");
    let mut checks = vec![
        known_sizes("argument_sizes_are_the_known_ones", Build::all(), signatures, SIGNATURES),
        known_sizes("also_over_4_kib", large, include_str!("../kernels/large.cu"), LARGE),
        each("an_unknown_target_is_an_error", unknown, refuses_its_target),
        each("an_error_has_the_users_line", Build::all(), names_the_line),
        each("a_32_bit_mask_is_refused_only_on_warps_of_64", Build::all(), minds_the_mask),
    ];
    checks.extend(options::CHECKS.map(|(name, holds)| each(name, Build::each_compiler(), holds)));
    checks.extend(dialects::checks());
    checks.extend(instructions::checks());
    checks.push(linking::check());
    checks.extend(projects::checks());
    checks.extend(whole_files::checks());
    checks.extend(sources::all()?.into_iter().map(same_everywhere));
    Ok(checks)
}

fn refuses_its_target(build: Build) -> Result<()> {
    let error = build.refusal("__global__ void k() {}", ErrorKind::Unsupported)?;
    ensure!(error.to_string().contains(build.target), "it does not name the target: {error}");
    Ok(())
}

fn names_the_line(build: Build) -> Result<()> {
    let text = "\n__global__ void k(int* out) {\n    *out = undeclared;\n}";
    let error = build.refusal(text, ErrorKind::Compile)?.to_string();
    let place = if build.is_amd() { "user.cu:3:" } else { "user.cu(3)" };
    ensure!(error.contains(place) && error.contains("undeclared"), "no `{place}` in: {error}");
    Ok(())
}

fn minds_the_mask(build: Build) -> Result<()> {
    let text = "__global__ void k(int* x) { *x = __shfl_down_sync(0xffffffff, *x, 1); }";
    ensure!(build.compile(text)?.warp_size() == 32);
    let portable = build.compile_with(text, &CompileOptions::new().dialect(Dialect::Portable));
    if !AMD_64_LANES.contains(&build.target) {
        return Ok(portable.map(drop)?);
    }
    let error = portable.err().context("it compiled")?.to_string();
    ensure!(error.contains("write POLYGPU_FULL_MASK for 0xffffffff"), "no advice in: {error}");
    Ok(())
}
