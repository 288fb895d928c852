//! Checks against the vendors' real headers, libraries and compilers. None needs a GPU.
//!
//! `cargo xtask abi` needs Linux on x86-64, a C compiler, pip, unzip and micromamba. It fetches the
//! packages pinned in `tests/abi/src/vendor.rs` into `target/vendor`, once. Vendor code runs in
//! child processes, with a timeout.
//!
//! | Filter | Against | What must hold |
//! |---|---|---|
//! | `headers` | CUDA and NVRTC 12.0 and 13.5; HIP 6.1 and 7.1; hipRTC 6.1; comgr of ROCm 6.3; cuBLAS 12.0 and 13.3; rocBLAS 5.5; NCCL 2.18; RCCL at level 2.13; NVTX 3; ROCTx 5.7 | Every symbol, signature, constant, size and field in `polygpu-sys` matches. A copy of the tables with a wrong constant, field offset, argument type or symbol is refused. |
//! | `libraries` | NVIDIA's stub driver 12.0 and 13.2; NVRTC 12.0, 12.9 and 13.5; HIP, hipRTC and comgr 6.3.3; ROCTx 5.7 | Every symbol of that version resolves. Probing says "stub" or "no device", with the path and HIP's version, and `gpu_or_host` falls back. A check that needs the GPU absent is skipped where there is one. |
//! | `bundles` | clang-offload-bundler 21 | It lists and unbundles our file, and we read its output, also aligned and compressed. |
//! | `files` | nvcc 13.0; clang 21, which is what hipcc runs; NVIDIA's nvJPEG and cuobjdump; AMD's aiter; bitsandbytes | Objects, archives and libraries, with each kind of compression, list every kernel. nvJPEG has the cubins and kernels that cuobjdump finds. aiter's 2,501 code objects, and libraries from hipcc 6.2 to 7.1, have the kernels of their symbol tables. |
//! | `compilers` | Each NVRTC for `sm_80`, `sm_90` and `compute_80`; hipRTC 6.3.3 for `gfx90a`, `gfx942`, `gfx1100` and `gfx1201` | Every kernel of the suite, benchmarks and examples compiles, with the same names and argument sizes on all targets. Kernels of known sizes are read correctly. An unknown target, a mistake in the source and a 32-bit mask on 64 lanes each give their error. |
//! | `projects` | candle-kernels 0.11.1 and dfdx 0.13.0 | Their kernel files compile unmodified for `sm_90`, `gfx942`, `gfx1100` and the CPU, with the kernels that NVRTC gives with the toolkit's headers. |
//! | `whole_files` | candle-kernels' 16 files with host code, and the 40 of mistral.rs 0.8.1 | Each builds as a library, with all of its kernels for the same four targets. The one that calls device-wide CUB is refused. Only a seeded sample runs unless `POLYGPU_TEST_ALL_FILES=1`, which takes hours. |
//!
//! New table rows, `.cu` files and raw strings with `__global__` in an example are picked up by
//! themselves. A row is left out only for a release older than its first version. Parameters that HIP
//! made `const` in 7.0 are listed in `LATER_CONST`. `crates/polygpu-sys/tests/required-calls.txt` lists
//! the calls that the tables must declare.
//!
//! rocBLAS, RCCL and ROCTx come from Debian, through apt, and their checks are skipped without it.
//!
//! Not covered: HIP 6.0's headers, HIP 7's `hiprtc.h` and libraries, RCCL's `ncclCommInitRankConfig`,
//! which is newer than Debian's header, and running any kernel.

mod bundles;
mod check;
mod compilers;
mod files;
mod headers;
mod libraries;
mod sources;
mod vendor;

use std::process::ExitCode;

use anyhow::Result;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    if !xtask::package::AVAILABLE {
        eprintln!("skipped: the vendors' packages are for Linux on x86-64");
        return Ok(ExitCode::SUCCESS);
    }
    let checks = [
        headers::checks(),
        libraries::checks(),
        bundles::checks(),
        files::checks(),
        compilers::checks()?,
    ];
    check::main(checks.into_iter().flatten().collect(), vendor::fetch)
}
