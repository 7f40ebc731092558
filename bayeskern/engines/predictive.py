"""Targets at new rows, for Pyro's `Predictive`, in a model that integrates f out.

No latent site of such a model holds what the training rows say about f. So its model can only simulate from
the prior, and its guide samples the unobserved site `y` from the posterior predictive distribution.
"""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.poutine.messenger import Messenger
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.observed import Observed
from bayeskern.likelihoods.base import Likelihood, Moments
from bayeskern.linalg.factors import symmetric_root


class JointTargets(TorchDistribution):
    """The targets at the rows `x`, as one event. It can be sampled, but has no density.

    `moments()` gives the mean of f (rows, outputs) and its covariance (outputs, rows, rows).
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.dependent

    def __init__(self, likelihood: Likelihood, moments: Callable[[], Moments], x: Tensor, y: Targets) -> None:
        self.likelihood, self.moments, self.y, columns = likelihood, moments, y, likelihood._columns
        super().__init__(event_shape=torch.Size([len(x), *[columns] * (columns > 1)]), validate_args=False)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        mean, covariance = self.moments()
        white = mean.new_empty(*sample_shape, *mean.mT.shape, 1).normal_()
        f = mean + (symmetric_root(covariance) @ white)[..., 0].mT
        return Observed(self.likelihood, f, torch.zeros_like(f), self.y).sample()


class WarnOfPriorDraws(Messenger):
    """Warns if outer handlers supply some parameters but not `y`, as `Predictive(model, samples)` does.

    It is no error, since a user may also mean to simulate from the prior at chosen parameters.
    """

    def __init__(self) -> None:
        super().__init__()
        self.has_supplied_sites = False

    def _pyro_sample(self, message: Any) -> None:
        self.was_observed, self.infer = message["is_observed"], message["infer"]

    def _pyro_post_sample(self, message: Any) -> None:
        # `condition` marks a site as observed, and `replay` gives it the guide's `infer`.
        is_supplied = message["is_observed"] != self.was_observed or message["infer"] is not self.infer
        if message["name"] == "y" and self.has_supplied_sites and not is_supplied:
            warnings.warn(
                "These targets are drawn from the prior at the given parameters, and ignore the training "
                "rows, because this model integrates f out. To predict from samples of its parameters, "
                "run the guide: Predictive(model_.guide, samples)(X)['y'].",
                stacklevel=1,
            )
        self.has_supplied_sites |= is_supplied
