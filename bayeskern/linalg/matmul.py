"""Large float32 products on a CPU, by oneDNN.

Torch sends them to MKL, which takes twice as long on AMD's processors, whose widest instructions it omits.
"""

import torch
from torch import Tensor

LEAST_WORK = 2**20  # multiplications; below it, the call costs more than it saves
_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)  # what torch's own compiler calls


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, for matrices of which either or both may have one batch dimension."""
    if not _suits_onednn(left, right):
        return left @ right
    if right.ndim == 2:
        return _linear(left, right.mT, None, "none", [], "")  # type: ignore[misc]
    products = [matmul(*pair) for pair in zip(left.expand(len(right), -1, -1), right, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        left.dtype == right.dtype == torch.float32
        and left.is_cpu
        and left.shape[-2:].numel() * right.shape[-1] >= LEAST_WORK
        and not (torch.is_grad_enabled() and (left.requires_grad or right.requires_grad))
        and _linear is not None
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )
