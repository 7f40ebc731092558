"""A private random stream, for kernels that learn outside a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from sklearn.utils import check_random_state


@contextmanager
def seeded(random_state: Any) -> Iterator[None]:
    """Seed torch's CPU generator, and give the caller's stream back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))
        yield
