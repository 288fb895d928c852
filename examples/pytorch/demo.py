"""PyTorch on polygpu's sleeping pool, and a polygpu kernel and product on torch tensors.

cargo build --release -p polygpu-torch
python examples/pytorch/demo.py target/release/libpolygpu_torch.so
"""

import ctypes
import sys
import time
from ctypes import c_bool, c_char_p, c_float, c_size_t, c_void_p, py_object
from pathlib import Path

import torch
import torch.utils.dlpack

GIB = 1 << 30
PATH = str(Path(sys.argv[1]).resolve())

library = ctypes.CDLL(PATH)
library.polygpu_sleep.restype = c_bool
library.polygpu_wake.restype = c_bool
library.polygpu_scale.argtypes = [c_void_p, c_float, c_void_p, ctypes.POINTER(c_bool)]
library.polygpu_scale.restype = c_bool
library.polygpu_full.argtypes = [c_size_t, c_float, c_void_p]
library.polygpu_full.restype = c_void_p
library.polygpu_matmul.argtypes = [c_void_p, c_size_t, c_void_p]
library.polygpu_matmul.restype = c_bool

python = ctypes.pythonapi
python.PyCapsule_GetPointer.argtypes = [py_object, c_char_p]
python.PyCapsule_GetPointer.restype = c_void_p
python.PyCapsule_SetName.argtypes = [py_object, c_char_p]
python.PyCapsule_New.argtypes = [c_void_p, c_char_p, c_void_p]
python.PyCapsule_New.restype = py_object

# A capsule keeps a pointer to its name, so the names must stay alive.
USED, VERSIONED = b"used_dltensor", b"dltensor_versioned"


def check(holds: object, problem: str) -> None:
    if not holds:
        raise RuntimeError(problem)


def scale(tensor: torch.Tensor, factor: float) -> None:
    """Multiplies in place, on torch's current stream."""
    capsule, taken = torch.utils.dlpack.to_dlpack(tensor), c_bool(False)
    pointer = python.PyCapsule_GetPointer(capsule, b"dltensor")
    stream = torch.cuda.current_stream().cuda_stream
    launched = library.polygpu_scale(pointer, factor, stream, ctypes.byref(taken))
    if taken:
        python.PyCapsule_SetName(capsule, USED)
    check(launched, "the launch failed")


def full(length: int, value: float) -> torch.Tensor:
    """A tensor in polygpu's memory, ready on torch's current stream."""
    pointer = library.polygpu_full(length, value, torch.cuda.current_stream().cuda_stream)
    check(pointer, "the export failed")
    return torch.from_dlpack(python.PyCapsule_New(pointer, VERSIONED, None))


def share_tensors() -> None:
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            tensor = full(1 << 24, 2.0)
            address = tensor.data_ptr()
            torch.cuda._sleep(50_000_000)  # so that a kernel on another stream would overtake
            tensor += 1
            scale(tensor, 10.0)
            tensor += 5
            check(tensor.eq(35).all() and tensor.data_ptr() == address, "a wrong result")
    print("a polygpu kernel ran between two of torch's, on its streams, without a copy")


def multiply() -> None:
    side = 1024
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        with torch.cuda.stream(stream):
            a, b, ours = (torch.randn(side, side, device="cuda") for _ in range(3))
            between = a @ b
            addresses = (ctypes.c_uint64 * 3)(between.data_ptr(), b.data_ptr(), ours.data_ptr())
            check(library.polygpu_matmul(addresses, side, stream.cuda_stream), "the product failed")
            expected = between.double() @ b.double()
            check(torch.allclose(ours.double(), expected, atol=0.05, rtol=0), "a wrong product")
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    copies = [path for path in mapped if "libcublas.so" in path]
    check(len(copies) == 1, f"the process has these copies of cuBLAS: {copies}")
    print(f"a polygpu product ran between two of torch's, through the same {copies[0]}")


@torch.inference_mode()
def sleep_and_wake(pool: torch.cuda.MemPool) -> None:
    with torch.cuda.use_mem_pool(pool):
        layers = [torch.nn.Linear(8192, 8192, device="cuda") for _ in range(16)]
    model = torch.nn.Sequential(*layers)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    batch = torch.randn(8, 8192, device="cuda")
    eager = model(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(batch)
    graph.replay()
    replayed = output.clone()

    torch.cuda.synchronize()
    awake, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    check(library.polygpu_sleep(), "the sleep failed")
    slept = time.perf_counter() - start
    returned = torch.cuda.mem_get_info()[0] - awake
    check(returned > 0.99 * weights, f"only {returned} of {weights} bytes came back")

    # Other work takes that memory meanwhile.
    torch.full([weights], 255, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    torch.cuda.empty_cache()

    start = time.perf_counter()
    check(library.polygpu_wake(), "the wake failed")
    woke = time.perf_counter() - start
    output.zero_()
    graph.replay()
    check(torch.equal(model(batch), eager), "the model's output changed")
    check(torch.equal(output, replayed) and output.any(), "the graph's output changed")
    print(
        f"{weights / GIB:.2f} GiB of weights gave back {returned / GIB:.2f} GiB in {slept:.2f} s, "
        f"woke in {woke:.2f} s, and gave identical outputs, also through a CUDA graph"
    )


def main() -> None:
    torch.cuda.init()
    share_tensors()
    multiply()
    allocator = torch.cuda.memory.CUDAPluggableAllocator(PATH, "polygpu_alloc", "polygpu_free")
    pool = torch.cuda.MemPool(allocator.allocator())
    sleep_and_wake(pool)
    del pool  # before its allocator


if __name__ == "__main__":
    main()
