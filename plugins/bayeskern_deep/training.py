"""Kernels that can learn before a model uses them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state

from bayeskern import Kernel


class Pretrainable(Kernel):
    _is_pretrained = False

    def set_params(self, **settings: Any) -> Self:
        if self._is_pretrained:
            raise ValueError(
                f"Changing {', '.join(settings)} would discard what trained_on learned. Give the settings "
                "before trained_on, or search over the untrained kernel."
            )
        return super().set_params(**settings)

    def _copy_to_train(self) -> Self:
        kernel = copy.deepcopy(self)
        kernel._is_pretrained = True
        return kernel


@contextmanager
def seeded(random_state: Any) -> Iterator[None]:
    """Seed torch's CPU generator, and give the caller's stream back afterwards."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        random_state = np.random.default_rng(random_state).integers(2**31)  # spares NumPy's global generator
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))
        yield
