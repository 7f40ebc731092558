"""The kernels that a hyperkernel spans."""

from typing import Any

import torch
from torch import Tensor

import bayeskern as bk

BLOCK = 2**16  # differences at a time: they stay in the processor's cache


class Slices(bk.Kernel):
    """k(x, x2) = Σᵣ βᵣ h((x, x2), (zᵣ, z2ᵣ)). As β ≥ 0, it is positive semi-definite everywhere."""

    standardize = False  # the pairs are in the units of the fit that chose them
    saved_as = "Slices"

    def __init__(self, hyperkernel: bk.Hyperkernel, z: Any, z2: Any, beta: Any) -> None:
        super().__init__()
        self.hyperkernel = hyperkernel
        self.z: Any = bk.fixed(z)
        self.z2: Any = bk.fixed(z2)
        self.beta: Any = bk.Parameter.of(bk.fixed(beta), "beta", constraint="nonnegative")

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        if x.shape[-1] != self.z.shape[1]:
            raise ValueError(f"This kernel was fitted on {self.z.shape[1]} columns; got {x.shape[-1]}.")
        rows = max(1, BLOCK // max(1, z.numel() * len(self.beta)))
        return torch.cat([self._block(part, z) for part in x.split(rows, -2)], -2)

    def _block(self, x: Tensor, x2: Tensor) -> Tensor:
        x, x2 = torch.broadcast_tensors(x.unsqueeze(-2), x2.unsqueeze(-3))
        slices = self.hyperkernel.forward(x.flatten(0, -2), x2.flatten(0, -2), self.z, self.z2)
        return (slices @ self.beta).view(x.shape[:-1])

    def __repr__(self) -> str:
        return f"Slices({self.hyperkernel!r}, {len(self.beta)} pairs)"
