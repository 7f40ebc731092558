"""What users pass to a kernel, as the tensors that `forward` takes."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.table import read_table


def read(kernel: Any, X: Any, Z: Any = None) -> tuple[Any, Tensor, Tensor]:
    """The kernel with its column names resolved, and both inputs as float64 tensors."""
    if isinstance(X, Tensor) and (Z is None or isinstance(Z, Tensor)):
        x = _rows(X)
        z = x if Z is None else _rows(Z)
        _check_widths(x, z)
        return kernel, x, z
    left = read_table(X)
    right = left if Z is None else read_table(Z)
    _check_widths(left.values, right.values)
    names = [[c.name for c in table.columns if isinstance(c.name, str)] for table in (left, right)]
    if all(names) and names[0] != names[1]:
        raise ValueError(f"X has the columns {names[0]}, but Z has {names[1]}. Give both the same, in order.")
    first, second = (left, right) if names[0] else (right, left)
    kernel = kernel._resolved([a.merged(b) for a, b in zip(first.columns, second.columns, strict=True)])
    device = device_of(kernel)
    x, z = (
        given.to(device, torch.float64) if isinstance(given, Tensor) else table.values.to(device)
        for given, table in ((X, left), (Z, right))
    )
    return kernel, x, x if Z is None else z


def device_of(module: nn.Module) -> torch.device:
    return next(
        (tensor.device for tensor in chain(module.parameters(), module.buffers())), torch.device("cpu")
    )


def finite(matrix: Tensor, kernel: nn.Module) -> Tensor:
    if not matrix.isfinite().all():
        raise ValueError(
            f"{kernel!r} gave NaN or infinite values. If they overflow, as deep arc-cosine kernels of "
            "degree 2 and above do, use .normalize(); otherwise test it with bayeskern.testing.check_kernel."
        )
    return matrix


def per_column(parameter: Tensor, name: str, x: Tensor) -> Tensor:
    """`parameter`, checked to be one number or one for each column."""
    if parameter.shape not in ((), x.shape[-1:]):
        raise ValueError(
            f"{name} has shape {tuple(parameter.shape)}, but the kernel sees {x.shape[-1]} columns (a text "
            "column counts once for each category). Give one value, or one for each column, or leave it out."
        )
    return parameter


def _rows(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(
            f"Expected rows of shape (n, d); got {tuple(x.shape)}. For one column use x[:, None]."
        )
    return x.to(torch.float64)


def _check_widths(x: Tensor, z: Tensor) -> None:
    if x.shape[-1] != z.shape[-1]:
        raise ValueError(f"X has {x.shape[-1]} columns, but Z has {z.shape[-1]}. Give both the same columns.")
