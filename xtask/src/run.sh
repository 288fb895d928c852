#!/bin/sh
# Runs polygpu's packed binaries. POLYGPU_BACKEND names a backend, and makes its absence a failure.
set -u
here=$(dirname "$0")

# PyTorch's wheels bring an NCCL, which a machine may otherwise lack.
nccl() {
    python3 -c 'import nvidia.nccl as it; print(it.__path__[0] + "/lib/libnccl.so.2")' 2>/dev/null
}

run_test() {
    POLYGPU_NCCL_LIB=${POLYGPU_NCCL_LIB:-$(nccl)} POLYGPU_CACHE_BYTES=0 "$here/conformance" "$@"
}

# Some tests provoke driver errors, so those are not reported. Those that fault are skipped.
run_sanitize() {
    PATH="$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" \
        POLYGPU_BACKEND=cuda POLYGPU_TEST_SMALL=1 POLYGPU_TEST_NO_FAULTS=1 \
        POLYGPU_TEST_SERIAL=1 POLYGPU_MEMORY_CACHE_BYTES=0 \
        compute-sanitizer --tool memcheck --error-exitcode 1 --target-processes all \
        --report-api-errors no "$here/conformance" "$@"
}

run_examples() {
    status=0
    for example in "$here"/examples/*; do
        echo "-- ${example##*/}"
        "$example" "$@" || status=1
    done
    return $status
}

# These need PyTorch, Triton and cuBLAS. The argument is the card's architecture.
run_interop() {
    status=0
    folder=$(mktemp -d)
    python3 "$here/demo.py" "$here/libpolygpu_torch.so" || status=1
    python3 "$here/softmax.py" "${1:-sm_90}" "$folder" && "$here/polygpu-triton" "$folder" || status=1
    "$here/polygpu-cublas" || status=1
    rm -r "$folder"
    return $status
}

# It needs PyTorch and transformers.
run_llama() {
    python3 "$here/check.py" "$here/polygpu-llama"
}

# Nsight Compute has to see the example's ranges, and measure only the kernel within them.
run_profile() {
    report=$(PATH="$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" POLYGPU_BACKEND=cuda \
        ncu --nvtx --nvtx-include step/ --clock-control none --metrics launch__grid_size \
        "$here/examples/profile" 2>&1)
    echo "$report"
    for expected in 'attached: true' advance 'layer 0' 'layer 1' request; do
        echo "$report" | grep -q "$expected" || return 1
    done
    ! echo "$report" | grep -q prepare
}

run_bench() {
    "$here/polygpu-bench" --commit @COMMIT@ "$@"
}

# Goes on after a failure, so that one run tells everything.
run_all() {
    failed=
    for step in test sanitize profile examples bench; do
        echo "== $step"
        if [ $step = bench ]; then
            run_bench "$@"
        elif { [ $step = sanitize ] || [ $step = profile ]; } &&
            { [ "${POLYGPU_BACKEND:-cuda}" != cuda ] ||
            { [ -z "${POLYGPU_BACKEND:-}" ] && ! command -v nvidia-smi >/dev/null; }; }; then
            echo "skipped: its tool is for NVIDIA cards"
        else
            "run_$step"
        fi || failed="$failed $step"
    done
    [ -z "$failed" ] || echo "failed:$failed" >&2
    [ -z "$failed" ]
}

command=${1:-all}
[ $# = 0 ] || shift
case $command in
test | sanitize | profile | examples | interop | llama | bench | all) "run_$command" "$@" ;;
*)
    echo "usage: $0 [test|sanitize|profile|examples|interop|llama|bench|all] [ARGS]   (all gives ARGS to bench)" >&2
    exit 2
    ;;
esac
