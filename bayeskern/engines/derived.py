"""Posteriors that are made of others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import bind, shallow_copy
from bayeskern.data.table import Column
from bayeskern.engines.posterior import Moments, Posterior
from bayeskern.engines.recalibration import NoiseCurve
from bayeskern.parameters import Parameter


class Averaged(Posterior):
    """A posterior for each draw of all the kernel's parameters and weights. `data` is what one needs."""

    def __init__(self, model: Any, size: int, *data: Tensor) -> None:
        """Each draw holds matrices of this `size`. The larger the table, the less the draws differ."""
        super().__init__(model)
        pairs = 2**22 // (model.likelihood.n_outputs * size**2)
        self.count, self.data = 2 * min(max(pairs, 1), 8), data

    def _build_draws(self) -> list[Posterior]:
        weights, posteriors = self.model.weight_posterior, []
        for draw, bindings in enumerate(weights.hierarchy.draws(self.model.kernel, self.count)):
            model = shallow_copy(bind(self.model, bindings))
            own = weights.draws(model.kernel, self.count)[draw]
            model.kernel, model.weight_posterior = (
                model.kernel._with_weights(map(Parameter._bound_to, own)),
                None,
            )
            posteriors.append(model.posterior(*self.data))
        return posteriors

    @property
    def width(self) -> int:
        return self.draws[0].width

    @property
    def jitter(self) -> float:
        return max(part.jitter for part in self.draws)

    @property
    def solver_report(self) -> dict[str, float]:
        reports = [part.solver_report for part in self.draws]
        return {key: max(report[key] for report in reports) for key in reports[0]}

    def means(self, x: Tensor) -> Tensor:
        return torch.cat([part.means(x) for part in self.draws])

    def marginals(self, x: Tensor) -> Moments:
        return _joined(part.marginals(x) for part in self.draws)

    def components(self, x: Tensor) -> list[Moments]:
        return [_joined(term) for term in zip(*(part.components(x) for part in self.draws), strict=True)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for part in self.draws:
            yield from part.joint(x)


class Adjusted(Posterior):
    """Another posterior, with a `gain` on its mean, a white `variance` in f, or a `curve` for its noise."""

    def __init__(
        self, inner: Posterior, gain: float = 1.0, variance: float = 0.0, curve: NoiseCurve | None = None
    ) -> None:
        super().__init__(inner.model)
        self.inner, self.gain, self.variance, self.curve = inner, gain, variance, curve

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def jitter(self) -> float:
        return self.inner.jitter

    @property
    def solver_report(self) -> dict[str, float]:
        return self.inner.solver_report

    def _build_draws(self) -> list[Any]:
        return self.inner.draws

    def including(self, columns: Sequence[Column]) -> Posterior:
        return Adjusted(self.inner.including(columns), self.gain, self.variance, self.curve)

    def noise(self, means: Tensor, known: Tensor | None = None) -> Tensor:
        return self.curve.at(means) if self.curve and known is None else self.inner.noise(means, known)

    def means(self, x: Tensor) -> Tensor:
        return self.gain * self.inner.means(x)

    def marginals(self, x: Tensor) -> Moments:
        means, variances = self.inner.marginals(x)
        return self.gain * means, variances + self.variance

    def components(self, x: Tensor) -> list[Moments]:
        return [(self.gain * means, variances) for means, variances in self.inner.components(x)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for mean, covariance in self.inner.joint(x):
            yield self.gain * mean, covariance + torch.diag(torch.full_like(x[:, 0], self.variance))


def _joined(moments: Iterable[Moments]) -> Moments:
    means, variances = zip(*moments, strict=True)
    return torch.cat(means), torch.cat(variances)
