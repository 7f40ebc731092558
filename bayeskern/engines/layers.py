"""What the later layers of a deep GP are given: a kernel of their own, and the table's numeric columns."""

from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.kernels.base import Kernel, encodes
from bayeskern.kernels.composition import later_layer
from bayeskern.kernels.dot_product import Linear
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.geometry import spread
from bayeskern.workers import team

PREDICTION_DRAWS = 64


class PassedInputs(nn.Module):
    """The columns that the first kernel reads as numbers, standardised."""

    positions: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, kernel: Sum, x: Tensor) -> None:
        super().__init__()
        use = kernel._column_use(range(x.shape[1]))
        positions = sorted({position for position, is_code in use if not is_code})
        self.register_buffer("positions", torch.tensor(positions, dtype=torch.long, device=x.device))
        self.register_buffer("centre", x.mean(0)[self.positions])
        self.register_buffer("scale", spread(x)[self.positions])

    def forward(self, x: Tensor) -> Tensor:
        return (x.gather(1, self.positions.expand(len(x), -1)) - self.centre) / self.scale


def later_kernel(kernel: Sum) -> Any:
    """Hidden values are never codes, so `Linear` stands in for a kernel that reads codes or objects."""
    layer = later_layer(kernel)
    kernels = [module for module in layer.modules() if isinstance(module, Kernel)]
    leaves = [k for k in kernels if encodes(k) or (k.discrete and any(k._column_use([0])))]
    return bind(layer, ((leaf, Linear()) for leaf in leaves))


def sampled(mean: Tensor, variance: Tensor) -> Tensor:
    """Independent draws. The variance may be zero, as when every ReLU of a row is off."""
    return mean.addcmul((variance + 1e-12).sqrt(), team().noise_like(mean))
