//! Exports the CUDA runtime's symbols from the command, for the programs that `polygpu run` loads.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        let list = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("exports");
        fs::write(&list, "{ polygpu_cudart_*; };\n").expect("OUT_DIR is writable");
        println!("cargo::rustc-link-arg-bins=-Xlinker");
        println!("cargo::rustc-link-arg-bins=--dynamic-list={}", list.display());
    }
}
