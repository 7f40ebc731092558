"""What the kits share. A check fails with an `AssertionError` that names the class, property and fault."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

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


def require_instance(plugin: Any, base: type) -> None:
    if not isinstance(plugin, base):
        kind = base.__name__
        raise AssertionError(
            f"check_{kind.lower()} needs an instance of a subclass of {kind}; got {plugin!r}."
        )


def require_shape(matrix: Tensor, left: Tensor, right: Tensor) -> None:
    shape = len(left), len(right)
    require(matrix.shape == shape, f"forward gave the shape {tuple(matrix.shape)}, not {shape}.")
    require(matrix.dtype == left.dtype, f"forward gave the dtype {matrix.dtype} for float64 inputs.")


def require_same_pickled(module: nn.Module, matrix: Callable[[Any], Tensor]) -> None:
    if not any("<locals>" in type(part).__qualname__ for part in module.modules()):
        close(matrix(pickle.loads(pickle.dumps(module))), matrix(module), "a pickled copy differs")


def require_any_device(module: nn.Module, x: Tensor, values: Callable[[Any, Tensor], Tensor]) -> None:
    """The meta device stands in for a GPU: it has no data, but it refuses to mix with CPU tensors."""
    try:
        result = values(copy.deepcopy(module).to("meta"), x.to("meta"))
    except (RuntimeError, TypeError) as error:
        require("device" not in str(error) or "numpy" in str(error), f"{error} Use x.device, or a buffer.")
        return  # it reads its inputs' values, which the meta device cannot show
    require(result.is_meta, "the result is not on the inputs' device.")
