//! `polygpu run`, and through it the CUDA runtime. The programs are in `tests/programs`.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use polygpu_base::child::{Child, Ended};

const CHECKED: &[(&str, &str)] =
    &[("POLYGPU_BACKEND", "host"), ("POLYGPU_HOST_CHECK", "1"), ("POLYGPU_HOST_WARP_SIZE", "64")];

/// Runs it on the device that is there, unless `variables` name another.
fn polygpu(folder: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> (Option<i32>, Ended) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polygpu"));
    command.args(arguments).current_dir(folder).envs(variables.iter().copied());
    let ended = Child::spawn(command).unwrap().wait(Duration::from_secs(600)).unwrap();
    (ended.status.and_then(|it| it.code()), ended)
}

fn passes(program: &str, variables: &[(&str, &str)]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/programs");
    let (status, ended) = polygpu(&folder, &["run", program], variables);
    assert_eq!((status, &*ended.stdout, &*ended.stderr), (Some(0), "ok\n", ""));
}

/// Writes `files`, and runs the command beside them.
fn with_files(
    files: &[(&str, &str)],
    arguments: &[&str],
    variables: &[(&str, &str)],
) -> (Option<i32>, Ended) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    polygpu(folder.path(), arguments, variables)
}

#[test]
fn every_form_of_launch_reaches_its_kernel() {
    passes("launches.cu", &[]);
}

#[test]
fn memory_and_variables_behave_as_in_cuda() {
    passes("memory.cu", &[]);
}

#[test]
fn streams_events_and_graphs_keep_cudas_order() {
    passes("streams.cu", &[]);
}

#[test]
fn a_launch_gets_all_the_shared_memory_that_it_was_granted() {
    passes("shared.cu", &[]);
    passes("shared.cu", CHECKED);
}

#[test]
fn shared_memory_that_cannot_be_had_fails_the_launch() {
    let source = "__device__ int x;\n__global__ void k() { x = 1; }\nint main() { \
                  cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, 96 << 10); \
                  k<<<1, 1, 96 << 10>>>(); return cudaGetLastError() == cudaErrorNotSupported ? 5 : 0; }";
    let (status, ended) = with_files(&[("a.cu", source)], &["run", "a.cu"], CHECKED);
    assert!(
        status == Some(5) && ended.stderr.contains("65536 bytes of shared memory"),
        "{ended:?}"
    );
}

#[test]
fn checked_mode_finds_nothing_in_a_right_program() {
    passes("memory.cu", CHECKED);
}

#[test]
fn a_program_of_several_files_gets_its_arguments_and_gives_its_status() {
    let files = [
        ("include/say.h", "__global__ void say(int);\nvoid finish();"),
        (
            "kernel.cu",
            "#include <say.h>\n__global__ void say(int x) { printf(\"device %d\\n\", x * FACTOR); }",
        ),
        ("finish.cpp", "#include <cuda_runtime.h>\nvoid finish() { cudaDeviceSynchronize(); }"),
        (
            "main.cu",
            "#include <say.h>\nint main(int n, char** all) { printf(\"host %s\\n\", all[2]); \
             say<<<1, 1>>>(n); finish(); return 42; }",
        ),
    ];
    let arguments = [
        "run",
        "main.cu",
        "kernel.cu",
        "finish.cpp",
        "-I",
        "include",
        "-DFACTOR=5",
        "--",
        "-x",
        "a b",
    ];
    let (status, ended) = with_files(&files, &arguments, &[]);
    assert_eq!((status, &*ended.stdout), (Some(42), "host a b\ndevice 15\n"), "{}", ended.stderr);
}

#[test]
fn files_of_c_and_cpp_are_compiled_as_nvcc_would() {
    let c = "#include <stdlib.h>\n#include <cuda_runtime.h>\n#include <nvtx3/nvToolsExt.h>\n\
             typedef int bool;\nvoid twice(int*);\nint least(x) int x; { return x; }\n\
             int main() { int* new = malloc(4), *x; struct cudaDeviceProp class; *new = least(21);\
             nvtxRangePushA(\"main\"); cudaGetDeviceProperties(&class, 0); cudaMalloc((void**)&x, 4);\
             cudaMemcpy(x, new, 4, cudaMemcpyHostToDevice); twice(x);\
             cudaMemcpy(new, x, 4, cudaMemcpyDeviceToHost); return *new + class.warpSize; }";
    let cpp = "#if defined(__CUDACC__) || defined(cudaStreamDefault)\n#error not plain\n#endif\n\
               #include <cuda_fp16.h>\n#include <cuda_fp4.h>\n__host__ __device__ int max(int, int) { return 1; }\n\
               unsigned umin(unsigned, unsigned) { return __half2float(__float2half(2)); }";
    let cuda = "__global__ void k(int* x) { *x *= 2; }\nextern \"C\" void twice(int* x) { k<<<1, 1>>>(x); }";
    let files = [("main.c", c), ("own.cpp", cpp), ("twice.cu", cuda)];
    let arguments = ["run", "main.c", "own.cpp", "twice.cu", "--nvcc=-std=c++20"];
    let (status, ended) = with_files(&files, &arguments, &[]);
    assert_eq!((status, &*ended.stderr), (Some(74), ""));

    let files = [(
        "a.cpp",
        "__global__ void k() {}\nint main() { k<<<1, 1>>>(); return 3 + cudaGetLastError(); }",
    )];
    let (status, ended) = with_files(&files, &["run", "a.cpp", "--nvcc=-x=cu"], &[]);
    assert_eq!(status, Some(3), "{ended:?}");
}

#[test]
fn what_is_not_supported_is_named_with_its_line() {
    for (name, source, named) in [
        ("a.c", "#include <cublas_v2.h>\nint main() { cublasCreate(0); }", "cuBLAS"),
        (
            "a.cu",
            "\n__device__ int far(int);\n__global__ void k(int* x) { *x = far(1); }\nint main() { k<<<1, 1>>>(0); }",
            "`far` is not defined in this file",
        ),
        ("a.cu", "int main() { cudaGraph_t graph;\ncudaGraphCreate(&graph, 0); }", "nodes"),
        (
            "a.cu",
            "struct A { __device__ int get(); void run() {\n\
             (void)[=, *this] __device__() { return get(); }; } };\nint main() {}",
            "cannot use `get`",
        ),
    ] {
        let (status, ended) = with_files(&[(name, source)], &["run", name], &[]);
        let is_placed = ended.stderr.contains(&format!("{name}:2"));
        assert!(status == Some(1) && is_placed && ended.stderr.contains(named), "{ended:?}");
    }
}

#[test]
fn a_header_behind_a_link_finds_its_neighbours() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::create_dir_all(at("real/inner")).unwrap();
    std::os::unix::fs::symlink(at("real/inner"), at("link")).unwrap();
    fs::write(at("real/value.h"), "#pragma once\nconstexpr int value = 6;").unwrap();
    fs::write(at("real/inner/a.h"), "#include \"../value.h\"").unwrap();
    let source = "#include \"link/a.h\"\n#include <real/value.h>\n__managed__ int x;\n\
                  __global__ void k() { x = value; }\n\
                  int main() { k<<<1, 1>>>(); cudaDeviceSynchronize(); return x; }";
    fs::write(at("a.cu"), source).unwrap();
    let (status, ended) = polygpu(folder.path(), &["run", "a.cu"], &[]);
    assert_eq!(status, Some(6), "{ended:?}");
}

#[test]
fn checked_mode_fails_a_program_that_ignores_its_bug() {
    let source = "__global__ void clear(int* x) {\n x[threadIdx.x] = 0; }\n\
                  int main() { int* x; cudaMalloc(&x, 128); clear<<<1, 33>>>(x); }";
    let (status, ended) = with_files(&[("bug.cu", source)], &["run", "bug.cu"], CHECKED);
    assert_eq!(status, Some(1), "{ended:?}");
    assert!(
        ended.stderr.contains("out of bounds") && ended.stderr.contains("bug.cu:2"),
        "{ended:?}"
    );
}

#[test]
fn a_fault_stays_in_checked_mode_as_on_a_gpu() {
    let source = "__global__ void k(int* x) { if (x) *x = 0; }\n\
                  int main() { int x; k<<<1, 1>>>(&x); cudaDeviceSynchronize(); cudaGetLastError(); \
                  k<<<1, 1>>>(0); printf(\"%d\", cudaGetLastError()); printf(\" %d\", cudaDeviceSynchronize()); }";
    let (status, ended) = with_files(&[("bug.cu", source)], &["run", "bug.cu"], CHECKED);
    assert_eq!((status, &*ended.stdout), (Some(1), "719 719"), "{ended:?}");
}

#[test]
fn a_mistake_in_either_half_is_reported_with_its_line() {
    for source in [
        "__global__ void k() {}\nint main() {\n missing(); }",
        "int main();\n__global__ void k() {\n missing(); }\nint main() { k<<<1, 1>>>(); }",
    ] {
        let (status, ended) = with_files(&[("wrong.cu", source)], &["run", "wrong.cu"], &[]);
        let is_placed = ended.stderr.contains("wrong.cu:3") || ended.stderr.contains("wrong.cu(3)");
        assert!(status == Some(1) && is_placed && ended.stderr.contains("missing"), "{ended:?}");
    }
}

#[test]
fn a_vendors_header_is_an_obstacle_only_where_its_functions_are_called() {
    let start = "#include <cublas_v2.h>\n#include <thrust/sort.h>\nstatic cublasHandle_t handle;\n\
                 inline bool open() { return cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS; }\n";
    let run =
        |main: &str| with_files(&[("a.cu", &format!("{start}{main}"))], &["run", "a.cu"], &[]);
    let (status, ended) = run("int main() { return 3; }");
    assert_eq!(status, Some(3), "{ended:?}");
    let (status, ended) = run("int main() { return open(); }");
    assert!(
        status == Some(1) && ended.stderr.contains("a.cu:4") && ended.stderr.contains("cuBLAS"),
        "{ended:?}"
    );
}

#[test]
fn compiling_a_whole_file_gives_the_kernels_that_it_launches() {
    let source = "#include <vector>\ntemplate <int N> __global__ void fill(int* x) { *x = N; }\n\
                  static __global__ void plain(float) {}\n\
                  template <int N> void go(std::vector<int*> all) { fill<2 * N><<<1, 1>>>(all[0]); }\n\
                  void launch() { go<1>({}); go<4>({}); }";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.cu"), source).unwrap();
    let (status, ended) =
        polygpu(folder.path(), &["compile", "a.cu", "-t", "host", "-o", "a.bundle"], &[]);
    assert_eq!(status, Some(0), "{ended:?}");
    let bundle = polygpu::Bundle::open(folder.path().join("a.bundle")).unwrap();
    let image = &bundle.part(0).unwrap().images()[0];
    assert_eq!(Vec::from_iter(image.symbols().map(|it| it.0)), ["fill<2>", "fill<8>"]);
    assert_eq!(image.kernels().len(), 3);
}

/// Builds `tests/programs/projects/PROGRAM` with `files` of the folder that `variable` names.
fn with_launchers(program: &str, variable: &str, files: &[&str]) {
    let project = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let program = format!("{}/../../tests/programs/projects/{program}", env!("CARGO_MANIFEST_DIR"));
    let arguments = [&["run", &program, "-DENABLE_FP8", "--nvcc=-O0", "--nvcc=-w"], files].concat();
    let (status, ended) = polygpu(project.as_ref(), &arguments, &[]);
    assert_eq!((status, &*ended.stdout), (Some(0), "ok\n"), "{}", ended.stderr);
}

mod projects {
    use super::with_launchers;

    #[test]
    #[ignore = "`cargo xtask candle` fetches its files, and runs it"]
    fn mistrals_paged_attention_is_right() {
        let files = ["reshape_and_cache_kernel.cu", "pagedattention_v1_f16.cu"];
        with_launchers("paged_attention.cu", "POLYGPU_TEST_MISTRAL_ATTENTION", &files);
    }

    #[test]
    #[ignore = "`cargo xtask candle` fetches its files, and runs it"]
    fn mistrals_marlin_product_is_right() {
        let files = ["marlin/marlin_repack.cu", "marlin/marlin_matmul_f16.cu"];
        with_launchers("marlin.cu", "POLYGPU_TEST_MISTRAL_QUANT", &files);
    }

    #[test]
    #[ignore = "`cargo xtask candle` fetches its files, and runs it"]
    fn candles_quantized_product_is_right() {
        let files = ["mmq_gguf/mmq_quantize.cu", "mmq_gguf/mmq_instance_q8_0.cu"];
        with_launchers("quantized.cu", "POLYGPU_TEST_CANDLE", &files);
    }

    #[test]
    #[ignore = "`cargo xtask candle` fetches its files, and runs it"]
    fn candles_mixture_of_experts_is_right() {
        with_launchers(
            "experts.cu",
            "POLYGPU_TEST_CANDLE",
            &["moe/moe_wmma.cu", "moe/moe_gguf.cu"],
        );
    }
}
