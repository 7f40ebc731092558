"""The posterior of an exact or sparse GP."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.engines.conditional import Predictor
from bayeskern.engines.posterior import Moments, Posterior, stacked
from bayeskern.kernels.encoded import including
from bayeskern.kernels.sum import weighted_sum


class ShallowPosterior(Posterior):
    """A `Predictor` for each draw of the kernel weights. `data` is what the model needs to form one."""

    def __init__(self, model: Any, basis: Any, *data: Tensor) -> None:
        super().__init__(model)
        self.basis, self.data = basis, data

    @property
    def width(self) -> int:
        return self.basis.size * len(self.model.kernel.parts)

    @cached_property
    def _cross_and_diagonal(self) -> Callable[[Tensor], Any]:
        return self.basis.prepared()

    def _build_draws(self) -> list[tuple[tuple[Tensor, ...], Predictor]]:
        # As many as fit in about 400 MB. The larger the table, the less the draws' predictions differ.
        affordable = 2**25 // ((1 + self.model.likelihood.n_outputs) * self.basis.size**2)
        draws = self.model.weight_draws(min(max(affordable, 8), 64))
        return [(w.unbind(), self.model.predictor(w, *self.data)) for w in draws]

    def including(self, columns: Sequence[Column]) -> Posterior:
        if (basis := including(self.basis, columns)) is self.basis:
            return self
        twin = ShallowPosterior(self.model, basis, *self.data)
        vars(twin)["draws"] = self.draws
        return twin

    @property
    def jitter(self) -> float:
        return max(predictor.jitter for _, predictor in self.draws)

    def means(self, x: Tensor) -> Tensor:
        """Each term meets the coefficients of all draws in one product."""
        weights = torch.stack([torch.stack(weights) for weights, _ in self.draws])
        alphas = torch.stack([predictor.alpha for _, predictor in self.draws], 1)
        terms = (cross @ alphas.flatten(1) for cross in self._cross_and_diagonal(x)[0])
        means = weighted_sum(weights.mT[..., None], (term.view(len(x), len(weights), -1) for term in terms))
        return means.transpose(0, 1) + self.model.mean(x)

    def marginals(self, x: Tensor) -> Moments:
        crosses, diagonals = self._cross_and_diagonal(x)
        mean, variance = stacked(
            predictor.moments(weighted_sum(weights, crosses), weighted_sum(weights, diagonals))
            for weights, predictor in self.draws
        )
        return mean + self.model.mean(x), variance

    def components(self, x: Tensor) -> list[Moments]:
        return [
            stacked(predictor.moments(w[k] * cross, w[k] * diagonal) for w, predictor in self.draws)
            for k, (cross, diagonal) in enumerate(zip(*self._cross_and_diagonal(x), strict=True))
        ]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        crosses, priors = self._cross_and_diagonal(x)[0], self.basis.prior(x)
        for weights, predictor in self.draws:
            mean, covariance = predictor.joint(weighted_sum(weights, crosses), weighted_sum(weights, priors))
            yield mean + self.model.mean(x), covariance
