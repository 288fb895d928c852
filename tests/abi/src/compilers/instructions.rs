//! The instructions that AMD's compiler emits. No test can run them where there is no card, and an
//! emulator's division and roots are more exact than a card's.

use std::io::Write;
use std::process::Command;

use anyhow::{Result, ensure};
use polygpu::CompileOptions;

use super::{Build, each};
use crate::check::Check;
use crate::vendor::disassembler;

pub fn checks() -> [Check; 3] {
    let builds = || ["gfx942", "gfx1201"].map(Build::amd).into_iter();
    [
        each("the_rn_functions_round_once_whatever_the_options", builds(), rounds_once),
        each("plain_arithmetic_follows_the_options", builds(), follows_the_options),
        each("small_floats_use_the_hardware", builds(), uses_the_hardware),
    ]
}

/// The opcodes of a kernel that has this `body`, with `f`, `d`, `h`, `b` and `e` pointing to floats,
/// doubles, pairs of 16-bit floats and 8-bit floats.
fn opcodes(build: Build, body: &str, options: &CompileOptions) -> Result<Vec<String>> {
    let text = format!(
        "#include <cuda_fp8.h>
         __global__ void k(float* f, double* d, half2* h, nv_bfloat162* b, __nv_fp8_e4m3* e) {{ {body}; }}"
    );
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(build.compile_with(&text, options)?.as_bytes())?;
    let listing = xtask::shell::output(Command::new(disassembler()).arg("-d").arg(file.path()))?;
    let opcodes = listing.lines().filter_map(|line| line.strip_prefix('\t')?.split(' ').next());
    Ok(opcodes.take_while(|&it| it != "s_endpgm").map(String::from).collect())
}

/// The code for `body` has an opcode with each of `wanted` in it, and none with one of `unwanted`.
fn expect(
    build: Build,
    options: &CompileOptions,
    (body, wanted, unwanted): (&str, &[&str], &[&str]),
) -> Result<()> {
    let opcodes = opcodes(build, body, options)?;
    let has = |part: &&str| opcodes.iter().any(|it| it.contains(part));
    ensure!(
        wanted.iter().all(has) && !unwanted.iter().any(has),
        "{body} with {options:?} is {opcodes:?}"
    );
    Ok(())
}

fn rounds_once(build: Build) -> Result<()> {
    let cases: [(_, &[_], &[_]); 6] = [
        (
            "*f = __fadd_rn(__fmul_rn(f[1], f[2]), f[3]), *d = __dsub_rn(__dmul_rn(d[1], d[2]), d[3])",
            &["mul_f32", "mul_f64"],
            &["fma"],
        ),
        (
            "*f = __fmul_rn(f[1], f[2]) + f[3], *d = __dadd_rn(d[1] * d[2], d[3])",
            &["mul_f32", "mul_f64"],
            &["fma"],
        ),
        ("*h = __hadd2_rn(__hmul2_rn(h[1], h[2]), h[3])", &["pk_mul_f16"], &["fma"]),
        ("*f = __fdiv_rn(f[1], f[2])", &["div_fixup"], &[]),
        // The root instruction is off by up to a unit, and a fused product finds the remainder.
        ("*f = __fsqrt_rn(f[1])", &["fma"], &[]),
        ("*f = __frsqrt_rn(f[1])", &["div_fixup_f64"], &["rsq_f32"]),
    ];
    let options = [false, true].map(|is_fast| CompileOptions::new().fast_math(is_fast));
    options
        .iter()
        .try_for_each(|options| cases.into_iter().try_for_each(|it| expect(build, options, it)))
}

fn follows_the_options(build: Build) -> Result<()> {
    let (plain, sum) = (CompileOptions::new(), "*f = f[1] * f[2] + f[3], *h = h[1] * h[2] + h[3]");
    expect(build, &plain, (sum, &["fma"], &["mul_f"]))?;
    expect(
        build,
        &plain.clone().fused_multiply_add(false),
        (sum, &["mul_f32", "mul_f16"], &["fma"]),
    )?;
    expect(build, &plain, ("*f = f[1] / f[2]", &["div_fixup_f32"], &[]))?;
    let fast = "*f = f[1] / f[2], f[3] = (f[4] + f[5]) - f[5], *d = d[1] / d[2]";
    expect(
        build,
        &plain.fast_math(true),
        (fast, &["rcp_f32", "_sub", "div_fixup_f64"], &["div_fixup_f32"]),
    )
}

fn uses_the_hardware(build: Build) -> Result<()> {
    let plain = CompileOptions::new();
    let atomics = "atomicAdd(h, h[1]), atomicAdd(b, b[1])";
    expect(build, &plain, (atomics, &["atomic_pk_add_f16", "atomic_pk_add_bf16"], &["cmpswap"]))?;
    expect(build, &plain, ("*b = __hfma2(b[1], b[2], b[3])", &["fma"], &["f64", "branch"]))?;
    let widens: &[_] = if build.target == "gfx1201" { &["cvt_f32_fp8"] } else { &["cvt_f32_f16"] };
    expect(build, &plain, ("*f = (float)*e", widens, &[]))
}
