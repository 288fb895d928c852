//! The headers that host code is compiled with: our own text for the toolkit's.

use super::sources::TOOLKIT;
use super::vendors::is_nvidias_header;
use crate::includes::Includes;
use crate::scratch::Scratch;
use crate::{Result, include};

pub(super) const FOLDER: &str = "../toolkit";

macro_rules! files {
    ($($folder:literal / $file:literal),+ $(,)?) => {
        [$((concat!("polygpu/runtime/", $file), include_str!(concat!($folder, "/", $file)))),+]
    };
}

const FILES: [(&str, &str); 18] = files![
    "include" / "abi.h",
    "include" / "c.h",
    "include" / "devices.h",
    "include" / "errors.h",
    "include" / "language.h",
    "include" / "launch.h",
    "include" / "libraries.h",
    "include" / "memory.h",
    "include" / "nvtx.h",
    "include" / "runtime.h",
    "include" / "scans.h",
    "include" / "streams.h",
    "include" / "stubs.h",
    "include" / "types.h",
    "../prelude" / "arithmetic.h",
    "../prelude" / "binary16.h",
    "../prelude" / "common.h",
    "../prelude" / "vectors.h",
];

/// The built-in files whose types and functions host code has too.
const SHARED: [&str; 7] =
    ["half.h", "bfloat16.h", "float8.h", "float6.h", "float4.h", "complex.h", "constants.h"];

/// Writes them into [`FOLDER`], with one for each header of NVIDIA's that the source may include.
pub(super) fn write(scratch: &Scratch<'_>, includes: &Includes) -> Result<()> {
    let write = |name: &str, text: &str| scratch.write(&format!("{FOLDER}/{name}"), text);
    let runtime = "#include \"polygpu/runtime/runtime.h\"\n";
    let libraries = format!("{runtime}#include \"polygpu/runtime/libraries.h\"\n");
    for (name, text) in FILES.into_iter().chain(include::FILES.iter().copied()) {
        write(name, if name == "polygpu/runtime.h" { runtime } else { text })?;
    }
    let versions =
        TOOLKIT.map(|(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n"));
    write("polygpu/runtime/versions.h", &versions.concat())?;
    let is_plain = |name: &&str| name.split('/').all(|it| !matches!(it, "" | "." | ".."));
    let named = includes.names.iter().map(String::as_str).filter(is_plain);
    for name in named.chain(["cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "cuComplex.h"]) {
        let file = include::public().find(|it| it.0 == name).map(|it| it.1);
        let text = match (name.strip_prefix("cuda/std/"), file) {
            (Some(standard), _) => {
                format!("#include <{standard}>\nnamespace cuda::std {{ using namespace ::std; }}\n")
            }
            (_, Some(file)) if file.starts_with("std/") || name.starts_with("hip/") => continue,
            (_, Some(file)) if SHARED.contains(&file) => {
                format!("{runtime}#include \"polygpu/{file}\"\n")
            }
            (_, Some(include::CUB)) => {
                format!("{libraries}#include \"polygpu/{}\"\n", include::CUB)
            }
            (_, Some("runtime.h" | "driver.h")) => runtime.into(),
            _ if name.starts_with("thrust/") => {
                format!("{libraries}#include \"polygpu/runtime/scans.h\"\n")
            }
            _ if name.starts_with("nvtx3/") || name.starts_with("nvToolsExt") => {
                format!("{runtime}#include \"polygpu/runtime/nvtx.h\"\n")
            }
            // These bring the small floats with them.
            _ if file == Some(include::HOST_LIBRARIES)
                || name == "mma.h"
                || name.starts_with("cub/") =>
            {
                let floats = include::HOST_LIBRARIES;
                format!("{libraries}#ifdef __cplusplus\n#include \"polygpu/{floats}\"\n#endif\n")
            }
            _ if file.is_some() || is_nvidias_header(name) => libraries.clone(),
            _ => continue,
        };
        write(name, &text)?;
    }
    Ok(())
}
