"""What users pass to a kernel, as the tensors that `forward` takes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.data.reader import read_table
from bayeskern.data.table import Table
from bayeskern.glossary import documented
from bayeskern.kernels.devices import CPU, gpu_of, on_device
from bayeskern.kernels.devices import device_of as device_of


def read(kernel: Any, X: Any, Z: Any = None) -> tuple[Any, Tensor, Tensor]:
    """The kernel with its column names resolved, and both inputs as float64 tensors.

    All three are on the device of the first input that is a tensor, or else on any GPU that the kernel uses.
    """
    if isinstance(X, Tensor) and (Z is None or isinstance(Z, Tensor)):
        x = _rows(X)
        z = x if Z is None else _rows(Z).to(x.device)
        _check_widths(x, z)
        return on_device(kernel, x.device), x, z
    if all(isinstance(v, np.ndarray) and v.ndim == 1 and v.dtype.kind == "f" for v in (X, Z)):
        raise ValueError(
            "A kernel takes 2D tables, but got two vectors. For one column use x[:, None]. scikit-learn's "
            "KernelRidge, KernelPCA and SpectralClustering call a kernel pair by pair: give them "
            "'precomputed' and the matrix k.gram(X)."
        )
    left = read_table(X)
    right = left if Z is None or Z is X else read_table(Z)
    _check_widths(left.values, right.values)
    names = [[c.name for c in table.columns if isinstance(c.name, str)] for table in (left, right)]
    if all(names) and names[0] != names[1]:
        raise ValueError(f"X has the columns {names[0]}, but Z has {names[1]}. Give both the same, in order.")
    kernel = kernel._resolved(left.columns) if right is left else _resolved_for_both(kernel, left, right)
    device = next((rows.device for rows in (X, Z) if isinstance(rows, Tensor)), None) or gpu_of(kernel) or CPU
    x = tensor_of(X, left).to(device)
    return on_device(kernel, device), x, x if right is left else tensor_of(Z, right).to(device)


def tensor_of(X: Any, table: Table) -> Tensor:
    """The table's values; or the rows as they were given, if they may carry a gradient."""
    return X.to(torch.float64) if isinstance(X, Tensor) and X.ndim == 2 else table.values


def finite(matrix: Tensor, kernel: nn.Module) -> Tensor:
    if not matrix.isfinite().all():
        raise ValueError(
            f"{kernel!r} gave NaN or infinite values. If they overflow, as deep arc-cosine kernels of "
            "degree 2 and above do, use .normalize(); otherwise test it with bayeskern.testing.check_kernel."
        )
    return matrix


@documented
def per_column(parameter: Tensor, name: str, x: Tensor) -> Tensor:
    """`parameter`, checked to be one number or one for each column.

    Parameters
    ----------
    parameter : Tensor
        The value to check.
    """
    if parameter.shape not in ((), x.shape[-1:]):
        raise ValueError(
            f"{name} has shape {tuple(parameter.shape)}, but the kernel sees {x.shape[-1]} columns (a text "
            "column counts once for each category). Give one value, or one for each column, or leave it out."
        )
    return parameter


def _resolved_for_both(kernel: Any, left: Table, right: Table) -> Any:
    pairs = list(zip(left.columns, right.columns, strict=True))
    for a, b in pairs:
        if a.time != b.time:
            raise ValueError(f"Column {a.name!r} holds {a.content} in X, but {b.content} in Z. Convert it.")
    merged = [replace(a.merged(b), name=a.name if isinstance(a.name, str) else b.name) for a, b in pairs]
    try:
        return kernel._resolved(merged)
    except (TypeError, ValueError) as error:
        fault = error
    # One at a time, so that the error counts rows from the start of the table that has the fault.
    kernel._resolved(left.columns)._resolved(right.columns)
    raise fault


def _rows(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(
            f"Expected rows of shape (n, d); got {tuple(x.shape)}. For one column use x[:, None]."
        )
    return x.to(torch.float64)


def _check_widths(x: Tensor, z: Tensor) -> None:
    if x.shape[-1] != z.shape[-1]:
        raise ValueError(f"X has {x.shape[-1]} columns, but Z has {z.shape[-1]}. Give both the same columns.")
