//! Other projects' files with host code, unmodified. Each builds as a library, and gives the same
//! kernels for every target.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use polygpu::build::Library;
use polygpu::{CompileOptions, Image, SourceFile};
use xtask::package::{CANDLE, MISTRAL_ATTENTION, MISTRAL_QUANT, Package};

use super::Build;
use crate::check::{Check, Part};
use crate::vendor::TOOLKITS;

/// Each package's folder of kernels, and the files in it that have host code.
const FILES: [(&Package, &str, &str); 3] = [
    (
        &CANDLE,
        "src",
        "mmvq_gguf moe/moe_align moe/moe_gguf moe/moe_wmma moe/moe_wmma_gguf mmq_gguf/mmq_quantize \
         mmq_gguf/mmq_instance_q4_0 mmq_gguf/mmq_instance_q4_1 mmq_gguf/mmq_instance_q5_0 \
         mmq_gguf/mmq_instance_q5_1 mmq_gguf/mmq_instance_q8_0 mmq_gguf/mmq_instance_q2_k \
         mmq_gguf/mmq_instance_q3_k mmq_gguf/mmq_instance_q4_k mmq_gguf/mmq_instance_q5_k \
         mmq_gguf/mmq_instance_q6_k",
    ),
    (
        &MISTRAL_QUANT,
        "kernels",
        "afq/afq afq/afq_gemm bitsandbytes/dequant blockwise_fp8/blockwise_fp8 \
         blockwise_fp8/blockwise_fp8_dummy blockwise_fp8/blockwise_fp8_gemm \
         blockwise_fp8/blockwise_fp8_gemm_dummy gemv/gemv gptq/q_gemm hqq/hqq hqq/hqq_bitpack \
         indexed_moe/indexed_moe marlin/dummy_marlin_kernel marlin/marlin_matmul_awq_bf16 \
         marlin/marlin_matmul_awq_f16 marlin/marlin_matmul_bf16 marlin/marlin_matmul_f16 \
         marlin/marlin_repack mxfp4/mxfp4_gemm mxfp4/mxfp4_gemm_wmma ops/ops rotary/rotary \
         scalar_fp8/scalar_fp8 scalar_fp8/scalar_fp8_dummy vector_fp8/vector_fp8 vector_fp8/vector_fp8_dummy",
    ),
    (
        &MISTRAL_ATTENTION,
        "src/cuda",
        "concat_and_cache_mla_kernel copy_blocks_kernel flash_attn_sinks flashinfer_mla_decode \
         gather_kv_cache_kernel gather_mla_cache_kernel pagedattention_v1_bf16 pagedattention_v1_f16 \
         pagedattention_v1_f32 pagedattention_v2_bf16 pagedattention_v2_f16 pagedattention_v2_f32 \
         reshape_and_cache_kernel update_kvscales",
    ),
];

/// It calls device-wide CUB.
const REFUSED: &str = "ops/ops";
/// The sample leaves these out. The first two take up to minutes for each target, and `cargo xtask candle`
/// runs a kernel of each. The last have no kernels.
const PASSED_OVER: [&str; 3] = ["mmq_instance", "marlin_matmul", "dummy"];
const SAMPLE: usize = 6;
const SEED: u64 = 1;
const FLAGS: [&str; 4] = ["-std=c++17", "--use_fast_math", "-DENABLE_FP8", "-w"];

pub fn checks() -> Vec<Check> {
    let files = FILES.iter().flat_map(|(package, folder, names)| {
        names
            .split_whitespace()
            .map(move |name| (name, package.path(&format!("{folder}/{name}.cu"))))
    });
    let quick = files
        .clone()
        .map(|it| it.0)
        .filter(|name| *name != REFUSED && !PASSED_OVER.iter().any(|it| name.contains(it)));
    let sample = fastrand::Rng::with_seed(SEED).choose_multiple(quick, SAMPLE);
    let takes_all = std::env::var_os("POLYGPU_TEST_ALL_FILES").is_some();
    let check = |(name, path): (&str, PathBuf)| {
        let title = format!("whole_files::{}", name.replace('/', "::"));
        if name == REFUSED {
            return Check::new(title, move || is_refused(&path));
        }
        let is_taken = takes_all || sample.contains(&name);
        let reason = "it is not in the sample; POLYGPU_TEST_ALL_FILES=1 takes every file";
        same_kernels(title, path).skip_for((!is_taken).then(|| reason.into()))
    };
    files.map(check).collect()
}

fn build_library(path: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Library::new().file(path).flags(FLAGS).write(folder.path().join("library.a"))?;
    Ok(())
}

fn is_refused(path: &Path) -> Result<()> {
    let error = build_library(path).err().context("it was built")?.to_string();
    ensure!(error.contains("ops.cu:68: cub::DeviceReduce is not portable"), "{error}");
    Ok(())
}

/// How many kernels it has for `target`, and the names of the instances among them.
fn kernels(path: &Path, target: &str) -> Result<String> {
    let (file, options) = (SourceFile::read(path)?, CompileOptions::new().nvcc_flags(FLAGS)?);
    let image = Image::compile(file.text(), &target.parse()?, &file.options(&options))?;
    let count = image.kernels().len();
    ensure!(count > 0 || path.to_string_lossy().contains("dummy"), "it has no kernel");
    Ok(format!("{count} kernels: {:?}", Vec::from_iter(image.symbols().map(|it| it.0))))
}

fn same_kernels(title: String, path: PathBuf) -> Check {
    let builds = [
        Build { compiler: TOOLKITS[1].nvrtc, target: "sm_90" },
        Build::amd("gfx942"),
        Build::amd("gfx1100"),
    ];
    let gpus = builds.map(|build| {
        let path = path.clone();
        build.part(move |build| kernels(&path, build.target))
    });
    let host = Part::new("host".into(), move || {
        build_library(&path).and_then(|()| kernels(&path, "host"))
    });
    Check::agreeing(title, gpus.into_iter().chain([host]))
}
