"""How a check fails: with an `AssertionError` that names the class, the property and the fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

TOLERANCE = 1e-7  # relative to the largest entry


@contextmanager
def checking(name: str, title: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{name} fails the {title} check: {error}") from None
    except Exception as error:
        raise AssertionError(f"{name} fails the {title} check, by raising {error!r}") from error


def close(actual: Tensor, expected: Tensor, fault: str, tolerance: float = TOLERANCE) -> None:
    require(
        actual.shape == expected.shape, f"{fault}: shape {tuple(actual.shape)}, not {tuple(expected.shape)}."
    )
    error = (actual - expected).abs().max()
    require(error <= tolerance * expected.abs().max(), f"{fault} (off by {error:.3g}).")


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
