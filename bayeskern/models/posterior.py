"""A fitted model's latent function: an equal mixture of Gaussian processes, one for each stored draw."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.kernels.encoded import including
from bayeskern.kernels.sum import weighted_sum
from bayeskern.linalg.cholesky import solve_lower
from bayeskern.linalg.quadratic import quadratic_forms
from bayeskern.table import Column

Moments = tuple[Tensor, Tensor]


class Posterior:
    """It runs no Pyro code and draws no random numbers, so any thread may use it at any time."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @cached_property
    def draws(self) -> list[Any]:
        """Large, and so rebuilt from the model instead of being pickled."""
        with torch.no_grad():
            return self._build_draws()

    def _build_draws(self) -> list[Any]:
        raise NotImplementedError

    def including(self, columns: Sequence[Column]) -> "Posterior":
        """The same posterior, for a new table whose objects its kernels have yet to encode."""
        model = including(self.model, columns)
        return self if model is self.model else type(self)(model)

    @property
    def jitter(self) -> float:
        return 0.0

    @property
    def solver_report(self) -> dict[str, float]:
        """What an iterative solver adds to the fit's report."""
        return {}

    def predictive(self, x: Tensor) -> Any:
        return self.model.likelihood.predictive(*self.marginals(x))

    def means(self, x: Tensor) -> Tensor:
        """The means of `marginals`. An override spares the variances."""
        return self.marginals(x)[0]

    def marginals(self, x: Tensor) -> Moments:
        """Means and variances of shape (draws, rows, outputs)."""
        raise NotImplementedError

    def components(self, x: Tensor) -> list[Moments]:
        """The same for each term of the kernel, without the prior mean."""
        raise NotImplementedError

    def joint(self, x: Tensor) -> Iterator[Moments]:
        """Each draw's mean (rows, outputs) and covariance (outputs, rows, rows)."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "draws"}


class Conditional(NamedTuple):
    """f given u = Lv, with v ~ N(loc, root rootᵀ) for each output, or v = loc if there is no root."""

    factor: Tensor
    loc: Tensor
    root: Tensor | None = None
    jitter: float = 0.0

    def project(self, cross: Tensor) -> Tensor:
        """A = cov(f, u) L⁻ᵀ."""
        return solve_lower(self.factor, cross.mT).mT

    def moments(self, projection: Tensor, diagonal: Tensor) -> Moments:
        mean = projection @ self.loc.mT
        if self.root is None:
            variance = (diagonal - torch.linalg.vecdot(projection, projection))[:, None]
        else:
            explained = torch.diag(torch.ones_like(self.loc[0])) - self.root @ self.root.mT
            variance = diagonal[:, None] - quadratic_forms(projection, explained)
        return mean, variance.clamp_min(0).expand_as(mean)

    def covariance(self, projection: Tensor, prior: Tensor) -> Tensor:
        covariance = (prior - projection @ projection.mT).expand(len(self.loc), -1, -1)
        if self.root is None:
            return covariance
        spread = projection @ self.root
        return covariance + spread @ spread.mT


class ShallowPosterior(Posterior):
    """A `Conditional` for each draw of the kernel weights. `data` is what the model needs to form one."""

    def __init__(self, model: Any, basis: Any, *data: Tensor) -> None:
        super().__init__(model)
        self.basis, self.data = basis, data

    def _build_draws(self) -> list[tuple[Tensor, Conditional]]:
        # As many as fit in about 256 MB. The larger the table, the less the draws' predictions differ.
        affordable = 2**25 // ((1 + self.model.likelihood.n_outputs) * self.basis.size**2)
        draws = self.model.weight_draws(min(max(affordable, 8), 64))
        return [(weights, self.model.conditional(weights, *self.data)) for weights in draws]

    def including(self, columns: Sequence[Column]) -> Posterior:
        twin = ShallowPosterior(self.model, including(self.basis, columns), *self.data)
        vars(twin)["draws"] = self.draws
        return twin

    @property
    def jitter(self) -> float:
        return max(conditional.jitter for _, conditional in self.draws)

    def marginals(self, x: Tensor) -> Moments:
        crosses, diagonals = self.basis.cross_and_diagonal(x)
        mean, variance = self._mix(crosses, diagonals, slice(None))
        return mean + self.model.mean(x), variance

    def components(self, x: Tensor) -> list[Moments]:
        crosses, diagonals = self.basis.cross_and_diagonal(x)
        return [self._mix(crosses, diagonals, slice(k, k + 1)) for k in range(len(crosses))]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        crosses, priors = self.basis.cross_and_diagonal(x)[0], self.basis.prior(x)
        for weights, conditional in self.draws:
            projection = conditional.project(weighted_sum(weights, crosses))
            mean = projection @ conditional.loc.mT + self.model.mean(x)
            yield mean, conditional.covariance(projection, weighted_sum(weights, priors))

    def _mix(self, crosses: list[Tensor], diagonals: list[Tensor], terms: slice) -> Moments:
        return stacked(
            conditional.moments(
                conditional.project(weighted_sum(weights[terms], crosses[terms])),
                weighted_sum(weights[terms], diagonals[terms]),
            )
            for weights, conditional in self.draws
        )


class Widened(Posterior):
    """Another posterior plus white noise of a given variance, which belongs to no term of the kernel."""

    def __init__(self, inner: Posterior, variance: float) -> None:
        super().__init__(inner.model)
        self.inner, self.variance = inner, variance

    def _build_draws(self) -> list[Any]:
        return self.inner.draws

    def including(self, columns: Sequence[Column]) -> Posterior:
        return Widened(self.inner.including(columns), self.variance)

    def means(self, x: Tensor) -> Tensor:
        return self.inner.means(x)

    def marginals(self, x: Tensor) -> Moments:
        means, variances = self.inner.marginals(x)
        return means, variances + self.variance

    def components(self, x: Tensor) -> list[Moments]:
        return self.inner.components(x)

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for mean, covariance in self.inner.joint(x):
            yield mean, covariance + torch.diag(torch.full_like(x[:, 0], self.variance))


def stacked(moments: Iterator[Moments]) -> Moments:
    means, variances = zip(*moments, strict=True)
    return torch.stack(means), torch.stack(variances)
