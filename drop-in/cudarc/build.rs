//! Crates whose launchers nvcc builds link `cudart`, and count on cudarc to say where that is.

use std::env;
use std::path::PathBuf;

fn main() {
    let variables = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR"];
    variables.iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    let named = variables.iter().filter_map(env::var_os).map(PathBuf::from);
    for toolkit in named.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from)) {
        let folders = ["lib64", "lib", "lib/x64"].map(|it| toolkit.join(it));
        for folder in folders.iter().filter(|it| it.is_dir()) {
            println!("cargo::rustc-link-search=native={}", folder.display());
        }
    }
}
