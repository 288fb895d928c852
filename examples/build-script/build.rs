//! Compiles the kernels for NVIDIA, AMD and the CPU, with whichever compilers are installed.

use polygpu_compile::CompileOptions;
use polygpu_compile::build::{Kernels, MissingCompiler};

fn main() {
    // A developer's machine may lack a vendor's compiler, but what is shipped needs every target.
    let is_release = std::env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let options = CompileOptions::new().include_dir("kernels/include");
    Kernels::new()
        .options(options.clone())
        .file("kernels/sum.cu")
        .file_with("kernels/scale.cu", options.instantiate("scale<float>"))
        .targets(["sm_90", "compute_80", "gfx942", "gfx1100", "host"])
        .missing_compiler(if is_release { MissingCompiler::Fail } else { MissingCompiler::Warn })
        .compile("kernels.bundle");
}
