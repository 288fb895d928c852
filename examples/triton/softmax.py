"""Compiles a Triton kernel, and writes its code and how to launch it. It needs no GPU.

python examples/triton/softmax.py sm_90 FOLDER    # or gfx942
cargo run --release -p polygpu-triton FOLDER
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

BLOCK = 1024
SIGNATURE = {"out": "*fp32", "rows": "*fp32", "columns": "i32", "temperature": "fp32"}


# Triton reads annotations as its own types, and SIGNATURE gives those.
@triton.jit
def softmax(out, rows, columns, temperature, BLOCK: tl.constexpr) -> None:  # type: ignore[no-untyped-def]
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(rows + at, mask=column < columns, other=-float("inf")) / temperature
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, powers / tl.sum(powers, axis=0), mask=column < columns)


def main(name: str, folder: Path) -> None:
    if name.startswith("sm_"):
        target, form = GPUTarget("cuda", int(name.removeprefix("sm_")), 32), "cubin"
    else:
        target, form = GPUTarget("hip", name, 32 if name.startswith("gfx1") else 64), "hsaco"
    signature = SIGNATURE | {"BLOCK": "constexpr"}
    kernel = triton.compile(triton.compiler.ASTSource(softmax, signature, {"BLOCK": BLOCK}), target)
    launch = {
        "name": kernel.metadata.name,
        "threads": kernel.metadata.num_warps * target.warp_size,
        "shared_bytes": kernel.metadata.shared,
        "parameters": list(SIGNATURE),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.bin").write_bytes(kernel.asm[form])
    (folder / "kernel.json").write_text(json.dumps(launch))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
