"""What the later layers of a deep GP are given: a kernel of their own, and the table's numeric columns."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.data.table import Column
from bayeskern.engines import limits
from bayeskern.kernels.base import Kernel, encodes
from bayeskern.kernels.composition import later_layer
from bayeskern.kernels.dot_product import Linear
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.geometry import spread
from bayeskern.workers import team

LEAST_VARIANCE = 1e-12  # a root has no gradient at zero


class Layers:
    """A deep GP's kernels, without their starting values: a later layer's depend on the earlier layers.

    Later layers read the last one's outputs, and then what `passed_on(x)` gives.
    """

    def __init__(self, first: Sum, later: Sequence[Sum], widths: list[int], x: Tensor) -> None:
        """Without `later` kernels, each layer has a copy of the first."""
        self.widths = widths
        self.widest = limits.require_room("hidden", max(widths, default=1), limits.MAX_WIDTH)
        self.passed_on, self._are_copies = PassedInputs(first, x), not later
        if later and len(later) != len(widths):
            raise ValueError(
                f"hidden={tuple(widths)} makes {len(widths) + 1} layers, but there are {len(later) + 1} "
                "kernels. Give one kernel, or one for each layer."
            )
        columns = [tuple(map(Column, range(width + len(self.passed_on.positions)))) for width in widths]
        try:
            own = [kernel._resolved(read).eval() for kernel, read in zip(later, columns, strict=False)]
        except ValueError as error:
            raise ValueError("A later layer's columns have no names. Choose them by position.") from error
        self._kernels: list[Any] = [first, *(own or (_later_kernel(first) for _ in widths))]

    def standardised_on(self, x: Tensor) -> "Layers":
        twin = copy.copy(self)
        twin.passed_on = PassedInputs(self._kernels[0], x)
        return twin

    def kernel(self, depth: int, inputs: Tensor, variance: float) -> Sum:
        """The kernel of the layer at this `depth`, initialised on its `inputs`."""
        try:
            return self._kernels[depth].to(inputs.device)._initialised_at(inputs, variance)
        except RuntimeError as error:
            if not depth:
                raise
            cure = (
                "Give a list with a kernel for each layer."
                if self._are_copies
                else "Build it for that width."
            )
            raise ValueError(
                f"The kernel of layer {depth + 1} cannot read its {inputs.shape[1]} inputs, which are "
                f"the last layer's outputs and then the table's numeric columns. {cure}"
            ) from error


def sampled(mean: Tensor, variance: Tensor) -> Tensor:
    """Independent normal values for the rows of a batch, the same however processes share it.

    Parameters
    ----------
    mean, variance : tensors of shape (rows, outputs)
        The variance may be zero, as when every ReLU of a row is off.
    """
    return mean.addcmul((variance + LEAST_VARIANCE).sqrt(), team().noise_like(mean))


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


def _later_kernel(kernel: Sum) -> Any:
    """Hidden values are never codes, so `Linear` stands in for a kernel that reads codes or objects."""
    layer = later_layer(kernel)
    kernels = [module for module in layer.modules() if isinstance(module, Kernel)]
    leaves = [k for k in kernels if encodes(k) or (k.discrete and any(k._column_use([0])))]
    return bind(layer, ((leaf, Linear()) for leaf in leaves))
