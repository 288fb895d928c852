//! The two dialects, the built-in headers, and what is said of source that cannot be portable.

use std::path::PathBuf;
use std::{env, fs};

use polygpu::{Backend, CompileOptions, Dialect, ErrorKind, InOut, JitOptions, Launch};

use crate::compile::answer;
use crate::harness::*;

tests![
    the_standard_and_cuda_headers_are_built_in,
    constants_and_intrinsics_need_no_include,
    a_shuffle_keeps_the_type_of_a_16_bit_float,
    hip_source_runs_everywhere,
    the_rarer_headers_are_built_in,
    the_vendors_switches_take_names_operators_and_conversions_away,
    floating_point_rounds_as_on_nvidias_cards,
    a_result_does_not_depend_on_the_rest_of_the_file,
    a_header_is_cleaned_like_a_source,
    source_that_defines_the_built_in_names_keeps_its_own,
    a_macro_of_the_options_may_have_parameters,
    the_default_has_warps_of_32_and_nvccs_habits,
    a_sources_macros_and_mixed_arguments_do_not_disturb_the_headers,
    cuda_arch_is_900_off_nvidia_unless_it_is_defined,
    the_users_headers_come_before_the_built_in_ones,
    the_toolkits_libraries_compile_and_run,
    a_grid_group_synchronizes_a_cooperative_launch,
    inline_ptx_runs_from_macros_and_headers,
    what_cannot_be_portable_is_named_with_its_line,
    a_compile_that_yields_no_kernel_warns,
    instructions_of_the_cards_own_architecture_compile,
    units_with_warps_of_two_sizes_do_not_link,
    a_function_named_like_an_initialiser_does_not_run_on_loading,
];

const BOTH: [Dialect; 2] = [Dialect::Portable, Dialect::Cuda];

/// `options` with the CUDA toolkit's headers. Without them, or off NVIDIA, the test is skipped.
pub fn toolkit(fx: &Fixture, options: &CompileOptions) -> Outcome<CompileOptions> {
    require(fx.backend == Backend::Cuda, "the toolkit's headers are for NVIDIA's cards")?;
    let home = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
    let folder = home.join("include");
    require(folder.join("cuda_fp16.h").is_file(), "the CUDA toolkit is not installed")?;
    Ok(options.clone().include_dir(&folder).include_dir(folder.join("cccl")))
}

/// Runs the kernel of a file of `tests/dialect`.
fn check_with(fx: &Fixture, source: &str, options: &CompileOptions) -> Outcome {
    let module = fx.context.compile_with(source, options)?;
    let (kernel, stream) = (module.kernel::<(InOut<i32>,)>("check")?, fx.stream()?);
    let mut failed = stream.zeros(2)?;
    // SAFETY: each of those kernels uses two elements.
    unsafe { stream.launch(&kernel, Launch::new(1, 128).shared_bytes(512), (&mut failed,))? };
    assert_eq!(stream.download(&failed)?[0], 0, "the check on this line failed, with {options:?}");
    Ok(())
}

fn check(fx: &Fixture, source: &str, dialects: &[Dialect]) -> Outcome {
    dialects.iter().try_for_each(|&it| check_with(fx, source, &CompileOptions::new().dialect(it)))
}

fn the_standard_and_cuda_headers_are_built_in(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/headers.cu"), &BOTH)
}

fn constants_and_intrinsics_need_no_include(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/no_includes.cu"), &BOTH)
}

fn a_shuffle_keeps_the_type_of_a_16_bit_float(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/shuffles.cu"), &BOTH)
}

fn the_rarer_headers_are_built_in(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/rarer_headers.cu"), &[Dialect::Cuda])
}

fn the_vendors_switches_take_names_operators_and_conversions_away(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/switches.cu"), &[Dialect::Cuda])
}

const ROUNDING: &str = include_str!("../dialect/rounding.cu");

fn floating_point_rounds_as_on_nvidias_cards(fx: &Fixture) -> Outcome {
    for (is_fast, fuses) in [(false, true), (false, false), (true, true), (true, false)] {
        let options = CompileOptions::new().fast_math(is_fast).fused_multiply_add(fuses);
        check_with(fx, ROUNDING, &options.define("FUSES", u8::from(fuses)))?;
    }
    Ok(())
}

fn a_result_does_not_depend_on_the_rest_of_the_file(fx: &Fixture) -> Outcome {
    check_with(fx, ROUNDING, &CompileOptions::new().define("FUSES", 1).define("OTHER_KERNEL", 1))?;
    let get = r#"extern "C" __global__ void get(int* out) { *out = sizeof fmax(1.0f, 0); }"#;
    let other = "__global__ void other(double* x, int n) { *x = sqrt(n) + fmax(n, n); }";
    let [alone, beside] = [get.into(), [get, other].concat()].map(|it| fx.context.compile(&it));
    assert_eq!(answer(&alone?, "get")?, answer(&beside?, "get")?);
    Ok(())
}

fn a_header_is_cleaned_like_a_source(fx: &Fixture) -> Outcome {
    let folder = tempfile::tempdir()?;
    let source = r#"#include "settings.h"
        #ifndef TILE
        #define TILE 1
        #endif
        extern "C" __global__ void get(int* out) { *out = TILE; }"#;
    let compile = |header: &[u8]| {
        fs::write(folder.path().join("settings.h"), header)?;
        Ok::<_, Stop>(
            fx.context.compile_with(source, &CompileOptions::new().include_dir(folder.path())),
        )
    };
    for header in [&b"// Settings\r#define TILE 42\r"[..], b"// \xb5m\r\n#define TILE \\\r\n42"] {
        assert_eq!(answer(&compile(header)??, "get")?, 42);
    }
    let utf_16 = "#define TILE 42".bytes().flat_map(|byte| [byte, 0]).collect::<Vec<_>>();
    assert_error(compile(&utf_16)?, ErrorKind::Compile, &["settings.h", "UTF-16"]);
    Ok(())
}

fn hip_source_runs_everywhere(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/hip.cu"), &BOTH)
}

fn source_that_defines_the_built_in_names_keeps_its_own(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/own_names.cu"), &BOTH)
}

fn a_macro_of_the_options_may_have_parameters(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void get(int* out) { *out = LOW_BYTE(256, 7); }"#;
    let options = CompileOptions::new().define("LOW_BYTE(a, b)", "uint8_t(a + b)");
    assert_eq!(answer(&fx.context.compile_with(source, &options)?, "get")?, 7);
    Ok(())
}

fn the_default_has_warps_of_32_and_nvccs_habits(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/cuda_only.cu"), &[Dialect::Cuda])
}

fn a_sources_macros_and_mixed_arguments_do_not_disturb_the_headers(fx: &Fixture) -> Outcome {
    check(fx, include_str!("../dialect/habits.cu"), &[Dialect::Cuda])
}

fn cuda_arch_is_900_off_nvidia_unless_it_is_defined(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Cuda, "NVIDIA's cards have their own")?;
    let source = r#"extern "C" __global__ void get(int* out) {
        #if __CUDA_ARCH__ >= 700
        *out = __CUDA_ARCH__;
        #endif
    }"#;
    let in_each = BOTH.map(|dialect| (CompileOptions::new().dialect(dialect), 900));
    let defined = (CompileOptions::new().define("__CUDA_ARCH__", 750), 750);
    for (options, expected) in in_each.into_iter().chain([defined]) {
        let module = fx.context.compile_with(source, &options)?;
        assert_eq!((answer(&module, "get")?, module.log()), (expected, ""));
    }
    Ok(())
}

fn the_users_headers_come_before_the_built_in_ones(fx: &Fixture) -> Outcome {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("ops"))?;
    fs::write(folder.path().join("cuda_fp16.h"), "#define HUNDREDS 100\n")?;
    fs::write(folder.path().join("ops/add.h"), "#include \"math.h\"\n")?;
    fs::write(folder.path().join("ops/math.h"), "#define TENS 20\n")?;
    let source = r#"#include <cuda_fp16.h>
        #include "ops/add.h"
        #include <limits.h>
        #include <cfloat>
        extern "C" __global__ void get(int* out) { *out = HUNDREDS + TENS + ONES + FLT_RADIX; }"#;
    for dialect in BOTH {
        let options = (CompileOptions::new().dialect(dialect).include_dir(folder.path()))
            .header("limits.h", "#define ONES 3");
        assert_eq!(answer(&fx.context.compile_with(source, &options)?, "get")?, 125);
    }
    Ok(())
}

fn the_toolkits_libraries_compile_and_run(fx: &Fixture) -> Outcome {
    BOTH.into_iter().try_for_each(|dialect| {
        let options = toolkit(fx, &CompileOptions::new().dialect(dialect))?;
        check_with(fx, include_str!("../dialect/toolkit.cu"), &options)
    })
}

fn a_grid_group_synchronizes_a_cooperative_launch(fx: &Fixture) -> Outcome {
    fx.require(polygpu::Capabilities::COOPERATIVE_LAUNCH)?;
    let source = r#"#include <cooperative_groups.h>
        extern "C" __global__ void count(unsigned* counts) {
            auto grid = cooperative_groups::this_grid();
            atomicAdd(counts, grid.is_valid());
            grid.sync();
            if (*(volatile unsigned*)counts == grid.size()) atomicAdd(counts + 1, 1);
        }"#;
    let kernel = fx.context.compile(source)?.kernel::<(InOut<u32>,)>("count")?;
    let (stream, blocks) = (fx.stream()?, fx.device().limits().multiprocessors.min(4));
    let mut counts = stream.zeros(2)?;
    // SAFETY: the kernel uses two elements.
    unsafe { stream.launch(&kernel, Launch::new(blocks, 64).cooperative(), (&mut counts,))? };
    assert_eq!(stream.download(&counts)?, [64 * blocks; 2]);
    Ok(())
}

fn inline_ptx_runs_from_macros_and_headers(fx: &Fixture) -> Outcome {
    let source = include_str!("../dialect/ptx/kernel.cu");
    let headers = [
        ("helpers.cuh", include_str!("../dialect/ptx/helpers.cuh")),
        ("operations.def", include_str!("../dialect/ptx/operations.def")),
    ];
    let root = tempfile::tempdir()?;
    let (folder, mut in_memory) = (root.path().join("ptx"), CompileOptions::new());
    fs::create_dir(&folder)?;
    for (name, text) in headers {
        fs::write(folder.join(name), text)?;
        in_memory = in_memory.header(name, text);
    }
    let on_disk = CompileOptions::new().include_dir(&folder);
    check_with(fx, source, &on_disk)?;
    let absolute = format!("include \"{}/operations.def", folder.display());
    let by_path = source.replace("include \"operations.def", &absolute);
    check_with(fx, &by_path, &on_disk.dialect(Dialect::Portable))?;
    check_with(fx, &source.replace("../ptx/", ""), &in_memory)
}

fn what_cannot_be_portable_is_named_with_its_line(fx: &Fixture) -> Outcome {
    macro_rules! refused {
        ($($name:literal),*) => { [$(include_str!(concat!("../dialect/refused/", $name, ".cu"))),*] };
    }
    let nvidias = refused!["ptx", "ptx_in_a_macro", "hopper", "texture", "device_wide_cub"];
    let nvidias = nvidias.into_iter().filter(|_| fx.backend != Backend::Cuda);
    for source in nvidias.chain(refused![
        "cublas",
        "host_cub",
        "host_library",
        "host_pytorch",
        "host_texture",
        "host_thrust"
    ]) {
        let (before, after) = source.split_once("// error: ").expect("a line is marked");
        let place = format!("kernel.cu:{}: ", before.lines().count());
        let error = assert_error(fx.context.compile(source), ErrorKind::Compile, &[]);
        let (summary, cause) = (error.summary(), after.lines().next().unwrap_or_default());
        assert!(summary.starts_with(&place) && summary.contains(cause), "{error}");
    }
    Ok(())
}

fn a_compile_that_yields_no_kernel_warns(fx: &Fixture) -> Outcome {
    let log = fx.context.compile("template <int> __global__ void k() {}")?.log().to_owned();
    assert!(log.contains("warning: the source yields no kernel"), "{log}");
    Ok(())
}

fn instructions_of_the_cards_own_architecture_compile(fx: &Fixture) -> Outcome {
    require(fx.device().architecture() == "sm_90", "`wgmma` is Hopper's")?;
    let source =
        r#"extern "C" __global__ void check(int*) { asm volatile("wgmma.fence.sync.aligned;"); }"#;
    check(fx, source, &[Dialect::Cuda])
}

fn units_with_warps_of_two_sizes_do_not_link(fx: &Fixture) -> Outcome {
    require(
        fx.backend == Backend::Host && fx.device().wave_size() == 64,
        "it needs host with 64 lanes",
    )?;
    let library = "__device__ int lanes() { return warpSize; }";
    let user =
        r#"__device__ int lanes(); extern "C" __global__ void get(int* out) { *out = lanes(); }"#;
    let link = |options: &CompileOptions| {
        let units = [
            fx.context.compile_unit(library, &CompileOptions::new())?,
            fx.context.compile_unit(user, options)?,
        ];
        // SAFETY: the units have just been compiled.
        unsafe { fx.context.link(&units, &JitOptions::new()) }
    };
    assert_eq!(answer(&link(&CompileOptions::new())?, "get")?, 32);
    assert_error(
        link(&CompileOptions::new().dialect(Dialect::Portable)),
        ErrorKind::Compile,
        &["one dialect"],
    );
    Ok(())
}

fn a_function_named_like_an_initialiser_does_not_run_on_loading(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __device__ __noinline__ void _init(int* out) { *out += 1; }
        extern "C" __device__ __noinline__ void _fini(int* out) { *out += 2; }
        extern "C" __global__ void get(int* out) { _init(out), _fini(out); }"#;
    let body = || {
        assert_eq!(answer(&fx.context.compile(source)?, "get")?, 3);
        if fx.backend == Backend::Host {
            let named = source.replace("_init", "start").replace("_fini", "__polygpu_no_function");
            assert_error(fx.context.compile(&named), ErrorKind::Compile, &["on loading"]);
        }
        // This unloads the module.
        Ok(fx.context.trim()?)
    };
    fx.in_child(&[], body)?.outcome()
}
