"""profile(r²) @ vectors on a GPU. Importing this module needs Triton."""

import functools
import hashlib
import linecache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad
from triton.language.extra import libdevice

from bayeskern.linalg.geometry import NEGLIGIBLE

ROWS, COLUMNS, WARPS = 64, 32, 4
DEPTH = 16  # the shortest side that `tl.dot` takes
MAX_VECTORS = 64


def radial_product(source: str, constants: Tensor, u: Tensor, v: Tensor, vectors: Tensor) -> Tensor:
    """`u` and `v` come from `lifted`. Zeros pad everything to whole blocks, so that no load needs a mask."""
    rows, depth = len(u), u.shape[1] if u.shape[1] == 1 else u.shape[1] + -u.shape[1] % DEPTH
    u, v = _padded(u, ROWS, depth), _padded(v, COLUMNS, depth)
    products = []
    for some in vectors.to(u.dtype).split(MAX_VECTORS, 1):
        width = max(DEPTH, triton.next_power_of_2(some.shape[1]))
        out = u.new_empty(len(u), width)
        arrays = u, v, _padded(some, COLUMNS, width), out, constants, u.new_full((1,), NEGLIGIBLE)
        with torch.cuda.device_of(u):
            _product[(len(u) // ROWS,)](
                *arrays, len(v), _compiled(source), depth, width, ROWS, COLUMNS, DEPTH, num_warps=WARPS
            )
        products.append(out[:rows, : some.shape[1]])
    return torch.cat(products, 1)


@triton.jit
def _product(  # type: ignore[no-untyped-def]
    u,
    v,
    vectors,
    out,
    constants,
    least,
    columns,
    profile: tl.constexpr,
    depth: tl.constexpr,
    width: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j, k, c = tl.arange(0, COLUMNS), tl.arange(0, DEPTH), tl.arange(0, width)[None, :]
    floor = tl.load(least)
    total = tl.zeros((ROWS, width), tl.float64)
    for _ in range(0, columns, COLUMNS):
        if depth == 1:
            difference = tl.load(u + i) - tl.load(v + j[None, :])
            r2 = difference * difference
        else:
            r2 = tl.zeros((ROWS, COLUMNS), tl.float64)
            for start in tl.static_range(0, depth, DEPTH):
                left = tl.load(u + i * depth + start + k[None, :])
                right = tl.load(v + j[None, :] * depth + start + k[:, None])
                r2 = tl.dot(left, right, r2, out_dtype=tl.float64)
        values = profile(tl.where(r2 < floor, floor, r2), constants)
        total = tl.dot(values, tl.load(vectors + j[:, None] * width + c), total, out_dtype=tl.float64)
        v += COLUMNS * depth
        vectors += COLUMNS * width
    tl.store(out + i * width + c, total)


@functools.cache
def _compiled(source: str) -> Any:
    """Triton reads a function's source, which Python finds through `linecache`."""
    name = f"<profile {hashlib.sha256(source.encode()).hexdigest()}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["profile"])


def _padded(matrix: Tensor, block: int, width: int) -> Tensor:
    return pad(matrix, (0, width - matrix.shape[1], 0, -len(matrix) % block)).contiguous()
