"""`check_hyperkernel`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.mkl.hyperkernel import Hyperkernel
from bayeskern.testing.verdicts import (
    TOLERANCE,
    checking,
    close,
    require,
    require_any_device,
    require_instance,
    require_same_pickled,
    require_shape,
)

ROWS = 12


def check_hyperkernel(hyperkernel: Hyperkernel, X: Any = None) -> None:
    """Raise an `AssertionError` that names the first property which `hyperkernel` breaks.

    Parameters
    ----------
    hyperkernel : Hyperkernel
        The instance to test. It is not changed.
    X : array, default=None
        A few rows of numbers, by default random ones. Give it if a setting has a value for each column.
    """
    require_instance(hyperkernel, Hyperkernel)
    name, h = type(hyperkernel).__name__, copy.deepcopy(hyperkernel).cpu().eval()
    x = _example_rows(h) if X is None else torch.tensor(np.asarray(X, dtype=float)[:ROWS])
    with torch.no_grad():
        for title, check in _CHECKS.items():
            with checking(name, title):
                check(h, x)
        with checking(name, "starting values"):
            h.initialize(x)
            for check in _CHECKS.values():
                check(h, x)


def _pairs(x: Tensor) -> tuple[Tensor, Tensor]:
    """Every ordered pair of rows."""
    return x.repeat_interleave(len(x), 0), x.repeat(len(x), 1)


def _matrix(h: Hyperkernel, x: Tensor) -> Tensor:
    return h.forward(*_pairs(x), *_pairs(x))


def _shape(h: Hyperkernel, x: Tensor) -> None:
    for left, right in ((x, x), (x[:3], x[:2]), (x[:1], x)):
        require_shape(h.forward(left, left.flip(0), right, right.flip(0)), left, right)


def _finite(h: Hyperkernel, x: Tensor) -> None:
    require(_matrix(h, x).isfinite().all(), "some values are NaN or infinite.")


def _symmetry(h: Hyperkernel, x: Tensor) -> None:
    matrix, (z, z2) = _matrix(h, x), _pairs(x)
    close(matrix, matrix.mT, "exchanging the two pairs changes the value")
    close(h.forward(z2, z, z, z2), matrix, "exchanging the rows of a pair changes the value")


def _consistency(h: Hyperkernel, x: Tensor) -> None:
    z, z2 = _pairs(x)
    part = h.forward(z[:2], z2[:2], z[1:], z2[1:])
    close(part, _matrix(h, x)[:2, 1:], "a value depends on the other pairs, or on the call")


def _definiteness(h: Hyperkernel, x: Tensor) -> None:
    for rows in (x, x.lerp(x.mean(0), 0.7)):
        matrix = _matrix(h, rows)
        slices = matrix.unflatten(1, (len(x), len(x)))
        for what, values in (("the matrix on pairs", matrix), ("a slice h((z, z2), ·)", slices)):
            least = torch.linalg.eigvalsh(values).min()
            require(
                least >= -TOLERANCE * matrix.abs().max(),
                f"{what} is not positive semi-definite; it has the eigenvalue {least:.3g}.",
            )


def _device(h: Hyperkernel, x: Tensor) -> None:
    require_any_device(h, x, _matrix)


def _copying(h: Hyperkernel, x: Tensor) -> None:
    require_same_pickled(h, lambda copied: _matrix(copied, x))


_CHECKS: dict[str, Callable[[Hyperkernel, Tensor], None]] = {
    "shape": _shape,
    "finite values": _finite,
    "symmetry": _symmetry,
    "consistency": _consistency,
    "definiteness": _definiteness,
    "device": _device,
    "copying": _copying,
}


def _example_rows(h: Hyperkernel) -> Tensor:
    widths = [len(tensor) for tensor in h.state_dict().values() if tensor.ndim == 1]
    generator = torch.Generator().manual_seed(0)
    return torch.randn(ROWS, max(widths, default=3), generator=generator, dtype=torch.float64)
