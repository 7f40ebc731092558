"""What kernels that learn outside a model share: checks of their settings, and a private random stream."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import torch
from sklearn.utils import check_random_state


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (value == 0 and not or_zero):
        raise ValueError(f"{name} must be a positive number{' or zero' * or_zero}; got {value!r}.")
    return float(value)


@contextmanager
def seeded(random_state: Any) -> Iterator[None]:
    """Seed torch's CPU generator, and give the caller's stream back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))
        yield
