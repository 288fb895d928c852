//! The suite's sources for the dialects and the built-in headers, with the real compilers.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use polygpu::{CompileOptions, Dialect, ErrorKind, SourceFile};

use super::{Build, check, each};
use crate::check::Check;
use crate::vendor::{CUPY, NVRTC, TOOLKITS};

const BOTH: &[Dialect] = &[Dialect::Portable, Dialect::Cuda];
const CUDA: &[Dialect] = &[Dialect::Cuda];

const SOURCES: [(&str, &[Dialect]); 16] = [
    ("dialect/headers.cu", BOTH),
    ("dialect/no_includes.cu", BOTH),
    ("dialect/shuffles.cu", BOTH),
    ("dialect/hip.cu", BOTH),
    ("dialect/own_names.cu", CUDA),
    ("dialect/rarer_headers.cu", CUDA),
    ("dialect/switches.cu", CUDA),
    ("dialect/cuda_only.cu", CUDA),
    ("dialect/habits.cu", CUDA),
    ("intrinsics/half.cu", CUDA),
    ("intrinsics/bfloat16.cu", CUDA),
    ("intrinsics/float8.cu", CUDA),
    ("intrinsics/microscaling.cu", CUDA),
    ("intrinsics/integers.cu", CUDA),
    ("intrinsics/rounding.cu", CUDA),
    ("intrinsics/threads.cu", CUDA),
];

fn suite_path(name: &str) -> PathBuf {
    xtask::shell::root().join("tests").join(name)
}

fn named() -> CompileOptions {
    CompileOptions::new().name("user.cu")
}

/// A target for each branch that the headers take, and each compiler at least once.
fn branches() -> impl Iterator<Item = Build> {
    let nvidia = [(0, "sm_90"), (1, "sm_61"), (1, "sm_75"), (2, "sm_80"), (2, "sm_90")];
    let nvidia = nvidia.map(|(index, target)| Build { compiler: &NVRTC[index], target });
    nvidia.into_iter().chain(["gfx942", "gfx1100"].map(Build::amd))
}

pub fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, dialects) in SOURCES {
        // Warp matches start at sm_70, and atomics of vectors with NVRTC 12.1.
        let is_too_old = |build: &Build| {
            name == "intrinsics/threads.cu"
                && (build.target == "sm_61" || build.compiler.name() == "nvrtc-12.0")
        };
        let compiles = move |build| compiles_cleanly(build, name, dialects, &CompileOptions::new());
        let parts = branches().filter(|build| !is_too_old(build)).map(|build| build.part(compiles));
        checks.push(check(&format!("built_in_headers::{name}"), parts));
    }
    let with_toolkit = TOOLKITS.iter().flat_map(|toolkit| {
        let options = toolkit.folders().fold(CompileOptions::new(), CompileOptions::include_dir);
        let nvidia = Build { compiler: toolkit.nvrtc, target: "sm_90" };
        // The same folders do no harm to another vendor's target.
        let amd =
            (toolkit.nvrtc.version.0 == 13).then(|| (Build::amd("gfx942"), "dialect/headers.cu"));
        [(nvidia, "dialect/toolkit.cu")].into_iter().chain(amd).map(move |(build, name)| {
            let options = options.clone();
            build.part(move |build| compiles_cleanly(build, name, BOTH, &options))
        })
    });
    let hopper = Build::each_compiler().filter(|build| !build.is_amd());
    let no_scratch = each(
        "a_missing_temporary_folder_is_named",
        [Build::amd("gfx942")].into_iter(),
        names_tmpdir,
    );
    checks.extend([
        check("the_toolkits_libraries_compile", with_toolkit),
        each("what_cannot_be_portable_is_named", Build::each_compiler(), names_the_obstacle),
        each("an_instruction_of_one_architecture_names_its_target", hopper, names_sm_90a),
        each(
            "warp_operations_that_cannot_meet_are_refused",
            [Build::amd("gfx1100")].into_iter(),
            refuses_branches,
        ),
        check(
            "cupys_copy_of_cccl_compiles",
            [Build { compiler: &NVRTC[1], target: "compute_90" }.part(compiles_cupys_cccl)],
        ),
        each(
            "the_hardwares_own_instructions_are_used",
            [Build { compiler: &NVRTC[2], target: "compute_90" }].into_iter(),
            uses_ptx,
        ),
        no_scratch,
    ]);
    checks
}

fn compiles_cleanly(
    build: Build,
    name: &str,
    dialects: &[Dialect],
    options: &CompileOptions,
) -> Result<String> {
    let file = SourceFile::read(suite_path(name))?;
    // Without its folder where it needs none, as when a program has it in a string.
    let options =
        if name.starts_with("intrinsics") { file.options(options) } else { options.clone() };
    for &dialect in dialects {
        let image = build.compile_with(file.text(), &options.clone().dialect(dialect))?;
        ensure!(
            !image.kernels().is_empty() && !image.log().contains("polygpu/"),
            "{}",
            image.log()
        );
    }
    Ok(String::new())
}

fn names_the_obstacle(build: Build) -> Result<()> {
    for path in fs::read_dir(suite_path("dialect/refused"))? {
        let path = path?;
        let (text, is_host_code) = (
            fs::read_to_string(path.path())?,
            path.file_name().to_string_lossy().starts_with("host_"),
        );
        let (before, after) = text.split_once("// error: ").context("no line is marked")?;
        let cause = match after.lines().next().unwrap_or_default() {
            cause if build.is_amd() || is_host_code => cause,
            "device-wide CUB" => "the CUDA toolkit's",
            cause @ "NVIDIA's libraries" => cause,
            _ => {
                Build { target: "sm_90a", ..build }.compile_with(&text, &named())?;
                continue;
            }
        };
        let summary = build.compile_with(&text, &named()).err().context("it compiled")?.summary();
        let place = format!("user.cu:{}: ", before.lines().count());
        ensure!(
            summary.starts_with(&place) && summary.contains(cause),
            "not {place}{cause}: {summary}"
        );
    }
    Ok(())
}

fn names_sm_90a(build: Build) -> Result<()> {
    let text = r#"__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }"#;
    let error = build.refusal(text, ErrorKind::Compile)?;
    ensure!(error.advice().is_some_and(|advice| advice.contains("sm_90a")), "{error}");
    Ok(Build { target: "sm_90a", ..build }.compile(text).map(drop)?)
}

fn refuses_branches(build: Build) -> Result<()> {
    for path in fs::read_dir(suite_path("dialect/branches"))? {
        let error = build.refusal(&fs::read_to_string(path?.path())?, ErrorKind::Compile)?;
        ensure!(error.summary().starts_with("user.cu:6: "), "{error}");
    }
    Ok(())
}

/// It comes without the toolkit, so it meets the built-in `<cuda_fp16.h>`.
fn compiles_cupys_cccl(build: Build) -> Result<String> {
    let folders = ["cub", "thrust", "libcudacxx"];
    let folders = folders.map(|it| CUPY.path(&format!("cupy/_core/include/cupy/_cccl/{it}")));
    let text = "#include <cuda_fp16.h>
        #include <cub/block/block_reduce.cuh>
        __global__ void k(float* x, const half* y) {
            __shared__ cub::BlockReduce<float, 64>::TempStorage space;
            *x = cub::BlockReduce<float, 64>(space).Sum(__half2float(y[threadIdx.x]));
        }";
    let image = build
        .compile_with(text, &folders.into_iter().fold(named(), CompileOptions::include_dir))?;
    ensure!(image.kernels().len() == 1);
    Ok(String::new())
}

fn uses_ptx(build: Build) -> Result<()> {
    let text = "#include <cuda_fp8.h>
        __global__ void k(half2* h, nv_bfloat162* b, __nv_fp8_e4m3* e, float f) {
            atomicAdd(h, __hfma2(h[1], h[2], h[3])), b[0] = b[1] * b[2], *e = __nv_fp8_e4m3(f);
        }";
    let ptx = String::from_utf8(build.compile_with(text, &named())?.as_bytes().into())?;
    for instruction in ["fma.rn.f16x2", "atom.add.noftz.f16x2", "mul.bf16x2", "satfinite.e4m3x2"] {
        ensure!(ptx.contains(instruction), "there is no {instruction} in:\n{ptx}");
    }
    Ok(())
}

fn names_tmpdir(build: Build) -> Result<()> {
    // SAFETY: this process runs one part, on its only thread.
    unsafe { std::env::set_var("TMPDIR", "/no/such/folder") };
    let error = build.refusal("__global__ void k() {}", ErrorKind::Io)?.to_string();
    ensure!(error.contains("/no/such/folder") && error.contains("TMPDIR"), "{error}");
    Ok(())
}
