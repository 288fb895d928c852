//! The declaration tables, as C that compiles only if a header agrees with them.
//!
//! It is C and not C++, where HIP's template overloads would accept wrong signatures.

use polygpu_sys::{Abi, Constant, Function, Record};

use crate::vendor::Release;

/// Parameters that are `const` only from some version on: the symbol, the parameter's index, that
/// version, and the type before it. The callee does not write through them in either.
const LATER_CONST: &[(&str, usize, (u32, u32), &str)] = &[
    ("hipMemcpyHtoD", 1, (7, 0), "*mut c_void"),
    ("hipMemcpyHtoDAsync", 1, (7, 0), "*mut c_void"),
    ("hiprtcCreateProgram", 4, (7, 0), "*mut *const c_char"),
    ("hiprtcCreateProgram", 5, (7, 0), "*mut *const c_char"),
    ("hiprtcCompileProgram", 2, (7, 0), "*mut *const c_char"),
];

/// The translation unit that holds `abi` against the headers of `release`.
pub fn unit(abi: &Abi, release: &Release) -> String {
    let version = release.version;
    let has = |since: Option<(u32, u32)>| since.is_none_or(|since| since <= version);
    let mut unit = includes(release) + include_str!("prelude.h");
    if release.module == "nccl" && has(Some((2, 18))) {
        unit += &nccl_initializer();
    }
    for scalar in abi.scalars {
        unit += &claim(format!("sizeof({}) == {}", scalar.name, scalar.size), "size", scalar.name);
    }
    unit.extend(abi.constants.iter().filter(|row| has(row.since)).map(constant));
    unit.extend(abi.records.iter().filter(|row| has(row.since)).map(record));
    let functions = abi.functions.iter().filter(|row| has(Some(row.since)));
    unit.extend(functions.map(|row| function(row, version)));
    unit
}

/// The header, and a claim that it is of the version that decides which rows apply.
fn includes(release: &Release) -> String {
    let (major, minor) = release.version;
    let cuda = format!("CUDA_VERSION == {major} * 1000 + {minor} * 10");
    let hip = format!("HIP_VERSION_MAJOR == {major} && HIP_VERSION_MINOR == {minor}");
    let nccl = format!("NCCL_MAJOR == {major} && NCCL_MINOR == {minor}");
    let cublas = format!("CUBLAS_VER_MAJOR == {major} && CUBLAS_VER_MINOR == {minor}");
    let rccl = "#define __HIP_PLATFORM_AMD__\n#define cudaStream_t hipStream_t\n";
    let amd = "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_version.h>\n";
    let (before, header, is_version) = match release.module {
        // CUDA 13 still exports the entry points of 12, but declares them only for its own build.
        "cuda" if major > 12 => ("#define __CUDA_API_VERSION_INTERNAL\n", "cuda", Some(cuda)),
        "cuda" => ("", "cuda", Some(cuda)),
        "hip" => (amd, "hip/hip_runtime_api", Some(hip)),
        "hiprtc" => (amd, "hip/hiprtc", Some(hip)),
        "comgr" => ("", "amd_comgr/amd_comgr", None),
        // Without this, each function is an inline call of one with a version in its name.
        "nvjitlink" => ("#define NVJITLINK_NO_INLINE\n", "nvJitLink", None),
        "cublas" => ("", "cublas_v2", Some(cublas)),
        "rocblas" => ("", "rocblas/rocblas", None),
        "nccl" if release.is_from_debian() => (rccl, "rccl/rccl", Some(nccl)),
        // It has `bf16` only with this, which CUDA's header defines only in C++.
        "nccl" => ("#define __CUDA_BF16_TYPES_EXIST__\n", "nccl", Some(nccl)),
        "nvtx" => ("", "nvtx3/nvToolsExt", None),
        "roctx" => ("", "roctracer/roctx", None),
        other => ("", other, None),
    };
    let is_version = is_version.map(|condition| claim(condition, "version", header));
    format!("{before}#include <{header}.h>\n{}", is_version.unwrap_or_default())
}

/// Claims that NCCL's default settings are ours. The header has them only as an initialiser.
fn nccl_initializer() -> String {
    let ours = polygpu_sys::nccl::NCCL_CONFIG_INITIALIZER;
    let fields = [
        ("magic", i64::from(ours.magic)),
        ("version", ours.version.into()),
        ("blocking", ours.blocking.into()),
        ("cgaClusterSize", ours.cgaClusterSize.into()),
        ("minCTAs", ours.minCTAs.into()),
        ("maxCTAs", ours.maxCTAs.into()),
        ("splitShare", ours.splitShare.into()),
    ];
    // C takes a constant's field in an initialiser, but in no assertion. A division by zero fails there.
    let claims =
        fields.map(|(name, value)| format!("int {name} = 1 / (defaults.{name} == {value}ll);\n"));
    format!(
        "#include <limits.h>\nstatic const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;\n{}",
        claims.concat()
    )
}

/// What the compiler prints when a claim about `name` is false.
pub fn complaint(aspect: &str, name: &str) -> String {
    format!("wrong {aspect} of {name};")
}

fn claim(condition: String, aspect: &str, name: &str) -> String {
    format!("_Static_assert({condition}, \"{}\");\n", complaint(aspect, name))
}

fn constant(Constant { name, value, .. }: &Constant) -> String {
    // Both sides wrap alike, so this serves negative values and pointers too.
    claim(format!("(uint64_t)({name}) == {}ull", *value as u64), "value", name)
}

fn record(Record { name, size, align, fields, .. }: &Record) -> String {
    let mut claims = claim(format!("sizeof({name}) == {size}"), "size", name)
        + &claim(format!("_Alignof({name}) == {align}"), "alignment", name);
    for field in fields.iter().filter(|field| !field.name.starts_with('_')) {
        let (member, label) =
            (format!("(({name} *)0)->{}", field.name), format!("{name}.{}", field.name));
        for (aspect, condition) in [
            ("offset", format!("offsetof({name}, {}) == {}", field.name, field.offset)),
            ("size", format!("sizeof({member}) == {}", field.size)),
            ("type", format!("HAS_TYPE({member}, {})", c_type(field.ty))),
        ] {
            claims += &claim(condition, aspect, &label);
        }
    }
    claims
}

fn function(row: &Function, version: (u32, u32)) -> String {
    let symbol = row.symbol;
    let parameters = row.parameters.iter().enumerate().map(|(index, &declared)| {
        let older = LATER_CONST
            .iter()
            .find(|&&(name, at, since, _)| (name, at) == (symbol, index) && version < since);
        c_type(older.map_or(declared, |&(.., before)| before))
    });
    let parameters = parameters.reduce(|all, next| format!("{all}, {next}"));
    let signature =
        format!("{} ({})", c_type(row.returns), parameters.as_deref().unwrap_or("void"));
    // If a macro renames it, C programs call a newer symbol, and this one is a leftover.
    claim(format!("EXPANDS_TO({symbol}, \"{symbol}\")"), "symbol", row.name)
        + &claim(format!("HAS_TYPE({symbol}, {signature})"), "signature", row.name)
}

/// Names carry over: the vendor's header or `prelude.h` defines each.
fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    let array = || rust.strip_prefix('[')?.strip_suffix(']')?.rsplit_once(';');
    if let Some(pointer) = rust.strip_prefix('*').map(str::trim_start) {
        match pointer.strip_prefix("const") {
            Some(pointee) => format!("{} const *", c_type(pointee)),
            None => format!("{} *", c_type(pointer.trim_start_matches("mut"))),
        }
    } else if let Some((element, length)) = array() {
        format!("__typeof__({}[{length}])", c_type(element))
    } else if rust == "()" {
        "void".into()
    } else {
        rust.into()
    }
}
