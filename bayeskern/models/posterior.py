"""A fitted model's latent function: an equal mixture of Gaussian processes, one for each stored draw."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.kernels.encoded import including
from bayeskern.kernels.reading import device_of
from bayeskern.kernels.sum import weighted_sum
from bayeskern.linalg.cholesky import solve_lower, symmetric_root
from bayeskern.linalg.quadratic import quadratic_forms
from bayeskern.table import Column

Moments = tuple[Tensor, Tensor]
PANEL, MAX_PANELS = 256, 16  # the least width of a triangular matrix's slices, and their largest number


class Posterior:
    """It runs no Pyro code and draws no random numbers, so any thread may use it at any time."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @cached_property
    def draws(self) -> list[Any]:
        """Large, and so rebuilt from the model instead of being pickled."""
        with torch.no_grad():
            return self._build_draws()

    @cached_property
    def device(self) -> torch.device:
        return device_of(self.model)

    @property
    def width(self) -> int:
        """About how many values each new row needs while it is predicted."""
        return 1024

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

    def noise(self, x: Tensor, means: Tensor, known: Tensor | None = None) -> Tensor:
        """The noise of new rows, for every prediction. It broadcasts to `means`, from `marginals`."""
        return self.model.likelihood.predictive_noise(x, means, known)

    def predictive(self, x: Tensor, known: Tensor | None = None) -> Any:
        means, variances = self.marginals(x)
        return self.model.likelihood.predictive(means, variances, self.noise(x, means, known))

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
        cached = (name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property))
        return {name: vars(self)[name] for name in vars(self).keys() - set(cached)}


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


class Predictor:
    """A `Conditional`'s moments by matrix products alone, which are faster than its triangular solves.

    For c = cov(f, u), the mean is cα and the variance var f − |cW|², with α = L⁻ᵀloc, W = L⁻ᵀB and
    BBᵀ = I − root rootᵀ. A product WWᵀ would square the condition number, and small variances would be lost.
    """

    def __init__(self, conditional: Conditional) -> None:
        self.conditional, self.jitter = conditional, conditional.jitter
        self.alpha = torch.linalg.solve_triangular(conditional.factor.mT, conditional.loc.mT, upper=True)

    def moments(self, cross: Tensor, diagonal: Tensor) -> Moments:
        mean, variance, columns = cross @ self.alpha, diagonal, cross.mT
        rows, outputs = mean.shape
        for panel in self._panels:
            product = panel @ columns[: panel.shape[1]]
            variance = variance - product.mul_(product).view(outputs, -1, rows).sum(1)
        return mean, variance.clamp_min_(0).mT

    def joint(self, cross: Tensor, prior: Tensor) -> Moments:
        projection = self.conditional.project(cross)
        return projection @ self.conditional.loc.mT, self.conditional.covariance(projection, prior)

    @cached_property
    def _panels(self) -> list[Tensor]:
        """Wᵀ is lower triangular, so slices of its rows without their zeros halve the work.

        A panel holds such a slice for each output.
        """
        factor, root = self.conditional.factor, self.conditional.root
        size = len(factor)
        if root is not None:
            # Rounding can make this indefinite, so Cholesky will not do. Reversing gives an upper triangle.
            explained = torch.diag(torch.ones_like(factor[0])) - root @ root.mT
            upper = torch.linalg.qr(symmetric_root(explained).flip(-2).mT, mode="r").R.mT.flip(-2, -1)
        panels, width = [], max(PANEL, -(-size // MAX_PANELS))
        for start in range(0, size, width):
            end = min(start + width, size)
            if root is None:
                columns = factor.new_zeros(end, end - start)
                columns[start:].fill_diagonal_(1)
            else:
                columns = upper[:, :end, start:end].transpose(0, 1).flatten(1)
            panels.append(torch.linalg.solve_triangular(factor[:end, :end].mT, columns, upper=True).mT)
        return panels


class SeparatePredictors:
    """Outputs that differ in their noise, and so have a factor each."""

    def __init__(self, parts: list[Predictor]) -> None:
        self.parts, self.jitter = parts, max(part.jitter for part in parts)
        self.alpha = torch.cat([part.alpha for part in parts], 1)

    def moments(self, cross: Tensor, diagonal: Tensor) -> Moments:
        means, variances = zip(*(part.moments(cross, diagonal) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(variances, 1)

    def joint(self, cross: Tensor, prior: Tensor) -> Moments:
        means, covariances = zip(*(part.joint(cross, prior) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(covariances)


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


def stacked(moments: Iterator[Moments]) -> Moments:
    means, variances = zip(*moments, strict=True)
    return torch.stack(means), torch.stack(variances)
