"""A fitted posterior as a BoTorch model. Only `to_botorch` imports this module, since BoTorch is an extra."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from botorch.models.model import FantasizeMixin, Model
from botorch.posteriors import GPyTorchPosterior, TransformedPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import CholLinearOperator, DiagLinearOperator, TriangularLinearOperator
from torch import Tensor

from bayeskern.data.schema import Schema, without_nan
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import Prediction
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.linalg.factors import differentiable_root, solve_lower

LEAST_VARIANCE = 1e-14  # in the likelihood's units squared, since rounding may leave none


class Observations(NamedTuple):
    """Rows that BoTorch has added: `x` (..., rows, d), and `y` and its `noise` (..., rows, outputs)."""

    x: Tensor
    y: Tensor
    noise: Tensor


class BoTorchModel(Model, FantasizeMixin):
    """The normal distribution that has the mean and covariance of f, over all the posterior's draws.

    Where the targets' expected value is not f itself, samples of f are turned into samples of that.
    """

    likelihood = None  # `fantasize` looks for one of GPyTorch's

    def __init__(
        self, posterior: Posterior, schema: Schema, known: dict[str, Tensor], seen: Observations | None = None
    ) -> None:
        super().__init__()
        self._posterior, self._schema, self._known, self._seen = posterior, schema, known, seen

    @property
    def num_outputs(self) -> int:
        likelihood = self._posterior.model.likelihood
        return likelihood._outputs if likelihood.n_classes else likelihood._columns

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size() if self._seen is None else self._seen.y.shape[:-2]

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Callable[..., Any] | None = None,
    ) -> Any:
        likelihood, chosen = self._posterior.model.likelihood, output_indices or slice(None)
        mean, covariance = self._moments(X)
        if observation_noise is not False:
            noise = self._noise(X, None if observation_noise is True else observation_noise)
            covariance = covariance + noise.flatten(-2).diag_embed()
        if likelihood.is_linear or likelihood.n_classes:
            found = _Normal(*_of_outputs(mean, covariance, chosen), X)
        else:
            found = _Response(_Normal(mean, covariance, X), self._prediction(X, noise=False), chosen)
        return found if posterior_transform is None else posterior_transform(posterior=found, X=X)

    def condition_on_observations(self, X: Tensor, Y: Tensor, noise: Tensor | None = None) -> "BoTorchModel":
        """Batches of rows and targets, with their gradients. The noise is taken to be normal."""
        if not X.shape[-2]:
            return self
        new = Observations(X, Y.to(self._posterior.device, torch.float64), self._noise(X, noise))
        if self._seen is not None:
            new = Observations(*map(_followed_by, self._seen, new))
        batches = torch.broadcast_shapes(X.shape[:-2], new.y.shape[:-2])
        new = new._replace(y=new.y.expand(*batches, -1, -1))
        return BoTorchModel(self._posterior, self._schema, self._known, new)

    def _moments(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """f's mean (..., rows, outputs), and the covariance of those values, in that order."""
        if self._seen is None:
            return self._fitted_moments(X)
        x, y, noise = self._seen
        mean, covariance = self._fitted_moments(_followed_by(x, X))
        old, new = slice(y.shape[-2:].numel()), slice(y.shape[-2:].numel(), None)
        factor = _root(covariance[..., old, old] + noise.flatten(-2).diag_embed())
        explained = solve_lower(factor, covariance[..., old, new])
        surprise = solve_lower(factor, (y - mean[..., : y.shape[-2], :]).flatten(-2)[..., None])
        mean = mean[..., y.shape[-2] :, :] + (explained * surprise).sum(-2).unflatten(-1, (X.shape[-2], -1))
        return mean, covariance[..., new, new] - explained.mT @ explained

    def _fitted_moments(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The mixture's moments. Its covariance is the mean of the draws' own, plus that of their means."""
        likelihood, batches, rows = self._posterior.model.likelihood, X.shape[:-2], X.shape[-2]
        means, covariance = _by_draw(self._prediction(X, noise=False))
        mean = means.mean(-1)
        if means.shape[-1] > 1:
            deviations = means - mean[..., None]
            covariance = covariance + deviations @ deviations.mT / means.shape[-1]
        if likelihood._scales is not None:
            scales = likelihood._scales.repeat(rows)
            mean, covariance = scales * mean, scales[:, None] * covariance * scales
        least = LEAST_VARIANCE * likelihood._units.square().repeat(rows)
        covariance = covariance + (least - covariance.detach().diagonal(dim1=1, dim2=2)).relu().diag_embed()
        return without_nan(mean).view(*batches, rows, -1), covariance.view(*batches, *covariance.shape[1:])

    def _noise(self, X: Tensor, given: Tensor | None) -> Tensor:
        """The variance of each new observation around f: (..., rows, outputs)."""
        if not (likelihood := self._posterior.model.likelihood).is_linear:
            raise NotImplementedError(
                f"BoTorch adds noise to f, and the likelihood {type(likelihood).__name__} has none of that "
                "kind. Use an acquisition function without fantasies or observation noise, such as qLogNEI."
            )
        if given is None:
            given = self._prediction(X, noise=True).variance - self._prediction(X, noise=False).variance
            return given.clamp_min(0).view(*X.shape[:-1], -1)
        shape = torch.broadcast_shapes(given.shape, (X.shape[-2], self.num_outputs))
        return given.to(self._posterior.device, torch.float64).expand(shape)

    def _prediction(self, X: Tensor, noise: bool) -> Prediction:
        x, posterior = self._schema.read_tensor(X), self._posterior
        known = {name: part.expand(x.shape[:-1].numel(), -1) for name, part in self._known.items()}
        return Prediction(posterior.for_rows(x.flatten(0, -2)), x, noise, known, posterior.device)


class _Normal(GPyTorchPosterior):
    """A normal posterior in the dtype and device of `like`, without GPyTorch's jitter that ignores units."""

    def __init__(self, mean: Tensor, covariance: Tensor, like: Tensor) -> None:
        variances = covariance.diagonal(dim1=-2, dim2=-1).clamp_min(TINY).to(like)
        self._variances, mean = variances.unflatten(-1, mean.shape[-2:]).expand_as(mean), mean.to(like)
        if covariance.shape[-1] == 1:
            matrix = DiagLinearOperator(self._variances[..., 0])
        else:
            root = _root(covariance).to(like).expand(*mean.shape[:-2], -1, -1)
            matrix = CholLinearOperator(TriangularLinearOperator(root))
        if mean.shape[-1] == 1:
            super().__init__(MultivariateNormal(mean[..., 0], matrix))
        else:
            super().__init__(MultitaskMultivariateNormal(mean, matrix))

    @property
    def variance(self) -> Tensor:
        return self._variances


class _Response(TransformedPosterior):
    """E[y | f], for the `chosen` targets. Its mean and variance are those of the `prediction`."""

    def __init__(self, f: GPyTorchPosterior, prediction: Prediction, chosen: Any) -> None:
        likelihood, shape = prediction.likelihood._on(f.device), (*f.mean.shape[:-1], -1)
        known = {name: part.view(shape).to(f.device) for name, part in prediction.known.items()}

        def response(samples: Tensor) -> Tensor:
            latent = samples.unflatten(-1, (-1, likelihood.n_latent)) if likelihood.n_latent > 1 else samples
            return likelihood.distribution(latent.double(), **known).mean[..., chosen].to(samples)

        super().__init__(
            f,
            response,
            lambda like, _: prediction.mean.view(shape)[..., chosen].to(like),
            lambda like, _: prediction.variance.view(shape)[..., chosen].to(like),
        )
        self._outputs = len(torch.arange(likelihood._columns)[chosen])

    def _extended_shape(self, sample_shape: Any = ()) -> torch.Size:
        return torch.Size([*super()._extended_shape(torch.Size(sample_shape))[:-1], self._outputs])


def _by_draw(f: Prediction) -> tuple[Tensor, Tensor]:
    """The means (batches, values, draws) and the mean covariance of all a batch's values, row by row."""
    if f.event_shape[0] == 1 and not f.likelihood._is_stacked:  # most searches are for one row at a time
        means, variances = f.in_chunks(lambda x, _: [m.movedim(0, 2) for m in f.posterior.marginals(x)])
        return means, variances.mean(2).diag_embed()
    _, by_draw, by_group = zip(*f._independent_groups(), strict=True)
    blocks = torch.stack(by_group).mean(0).movedim(1, 3).diag_embed().transpose(2, 3)
    return torch.stack(by_draw, 3).flatten(1, 2), blocks.flatten(3).flatten(1, 2)


def _root(covariance: Tensor) -> Tensor:
    """A Cholesky factor, by way of the correlations, so that jitter cannot swamp a target in small units."""
    deviations = covariance.diagonal(dim1=-2, dim2=-1).detach().clamp_min(TINY).sqrt()[..., None]
    return deviations * differentiable_root(covariance / deviations / deviations.mT)


def _of_outputs(mean: Tensor, covariance: Tensor, chosen: Any) -> tuple[Tensor, Tensor]:
    if chosen == slice(None):
        return mean, covariance
    kept = torch.arange(covariance.shape[-1]).view(mean.shape[-2:])[:, chosen].flatten()
    return mean[..., chosen], covariance[..., kept, :][..., kept]


def _followed_by(first: Tensor, second: Tensor) -> Tensor:
    """The rows of `first` and then of `second`, with their batch dimensions broadcast."""
    batches = torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return torch.cat([rows.expand(*batches, -1, -1) for rows in (first, second)], -2)
