"""Widths that follow each column's units."""

import torch
from torch import Tensor

IGNORED = 1e60  # the spread of a constant column, in whose units no change is felt


def varies(x: Tensor) -> Tensor:
    """Which columns differ between rows by more than rounding."""
    low, high = x.aminmax(dim=0)
    return high - low > 4 * torch.finfo(x.dtype).eps * x.abs().amax(0)


def radius(x: Tensor) -> Tensor:
    """The length for each column that gives centred rows a mean squared norm of one."""
    used = varies(x)
    return torch.where(used, x.std(0, correction=0) * int(used.sum()) ** 0.5, IGNORED)


def per_column(value: Tensor, name: str, x: Tensor) -> Tensor:
    if value.shape not in ((), x.shape[-1:]):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but the hyperkernel sees {x.shape[-1]} columns (a text "
            "column counts once for each category). Give one value, or one for each column, or leave it out."
        )
    return value
