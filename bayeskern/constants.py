"""Python numbers as tensors, copied to a device only once: a copy would make every step wait."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor


def constant(numbers: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that is copied to its device only once. It is shared, so it must not be written to.

    Parameters
    ----------
    numbers : float or array-like
        Its values.
    dtype : torch.dtype
        Its precision.
    device : torch.device
        Where it is needed.
    """
    array = np.asarray(numbers)
    return _cached(tuple(array.flat), array.shape, dtype, device)


@functools.lru_cache(maxsize=4096)
def _cached(
    numbers: tuple[Any, ...], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(numbers, dtype=dtype, device=device).reshape(shape)
