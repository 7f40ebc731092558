"""The observed site of a model whose likelihood is a sum over rows."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.likelihoods import Likelihood
from bayeskern.training.isolation import torch_seeded_generator


class Observed(TorchDistribution):
    """Each row's targets, given a normal f that is integrated out: `log_prob` is E log p(y | f)."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.dependent

    def __init__(self, likelihood: Likelihood, mean: Tensor, variance: Tensor, y: Targets) -> None:
        self.likelihood, self.f_mean, self.f_variance, self.y = likelihood, mean, variance, y
        super().__init__(mean.shape[:1], torch.Size([likelihood._columns] * (likelihood._columns > 1)))

    def expand(self, batch_shape: Any, _instance: Any = None) -> TorchDistribution:
        return self if torch.Size(batch_shape) == self.batch_shape else super().expand(batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        y = replace(self.y, values=value)
        if self._validate_args:
            self.likelihood.check(y.columns, **y.known)
        return self.likelihood._expected_log_prob(y, self.f_mean, self.f_variance).sum(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        mean, variance = self.likelihood._latent(self.f_mean, self.f_variance)
        f = mean + variance.sqrt() * mean.new_empty(*sample_shape, *mean.shape).normal_()
        y = self.likelihood.sample(f, torch_seeded_generator(), **self.y.known).squeeze(-1)
        return y.long() if self.likelihood.n_classes else y


def as_targets(likelihood: Likelihood, X: Tensor, y: Any) -> Targets:
    """A program's second argument as `Targets`. `to_tensors` puts known noise in a third dimension of `y`."""
    if isinstance(y, Targets):
        return y
    if likelihood._is_stacked:
        is_own_column = X[:, -1:] == torch.arange(likelihood._columns, device=X.device)
        return Targets(y, weights=is_own_column.double())
    if y is not None and y.ndim == 3:
        return Targets(y[..., 0].squeeze(1), {"noise_variance": y[..., 1]})
    rows = next(map(len, likelihood._known.values()), len(X))
    if rows != len(X) and y is not None:
        name = min(likelihood._known)
        raise ValueError(
            f"The model knows the {name} of {rows} rows, but was given {len(X)}. "
            f"Take its arguments from to_tensors(X, y, {name}=...), and slice those."
        )
    return Targets(y, {name: part.to(X.device) for name, part in likelihood._known.items() if rows == len(X)})
