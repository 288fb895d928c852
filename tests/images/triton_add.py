"""Writes what Triton makes of one kernel into the working directory. It needs no GPU."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def add(x: tl.tensor, step: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + step, mask=at < n)


signature = {"x": "*fp32", "step": "fp32", "n": "i32", "BLOCK": "constexpr"}
source = triton.compiler.ASTSource(add, signature, {"BLOCK": 128})
nvidia = triton.compile(source, GPUTarget("cuda", 90, 32)).asm
Path("triton.ptx").write_text(nvidia["ptx"])
Path("triton.cubin").write_bytes(nvidia["cubin"])
amd = triton.compile(source, GPUTarget("hip", "gfx942", 64)).asm
Path("triton.hsaco").write_bytes(amd["hsaco"])
