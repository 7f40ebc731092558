"""A posterior that averages over several models of the same rows."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.binding import shallow_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import Process


class AveragedPosterior(Posterior):
    """The first model represents the average, and holds the others as its `rivals`.

    Their kernels have the same number of terms. All draws have equal weight, so a model's weight is its entry
    of `counts`: the number of draws that it supplies.
    """

    def __init__(self, models: list[Model], counts: list[int], x: Tensor, y: Targets) -> None:
        first = shallow_copy(models[0])
        first.rivals = nn.ModuleList(models[1:])
        super().__init__(first, x, y)
        self.counts = counts

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def parts(self) -> list[tuple[Model, Process]]:
        first = shallow_copy(self.model)
        rivals = first._modules.pop("rivals")
        by_model = [Posterior(model, self.x, self.y).parts for model in (first, *rivals)]  # type: ignore[misc]
        repeats = math.ceil(max(map(len, by_model)) / sum(self.counts))  # above 1 if each has its own draws
        return [
            parts[at]
            for parts, count in zip(by_model, self.counts, strict=True)
            for at in np.arange(repeats * count) * len(parts) // (repeats * count)
        ]


def apportioned(weights: np.ndarray, draws: int) -> list[int]:
    """Whole numbers in about these proportions, by the method of Sainte-Laguë."""
    quotients = weights[:, None] / (np.arange(draws) + 0.5)
    winners = np.argsort(-quotients, axis=None, kind="stable")[:draws] // draws
    return np.bincount(winners, minlength=len(weights)).tolist()
