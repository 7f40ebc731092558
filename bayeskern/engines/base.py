"""What all models share: priors on parameters, the observed site, and how they are trained."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.weights import WeightPosterior
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood, Observed
from bayeskern.parameters import Parameter
from bayeskern.training.isolation import expose, forget_store
from bayeskern.training.run import Run
from bayeskern.training.schedule import Recipe
from bayeskern.training.svi import svi

NETWORK_RATE = 0.1  # relative to that of our own parameters, which are all on a unit scale


class Model(nn.Module):
    """`model` and `guide` are Pyro programs of tensors `(X, y)` in the user's units.

    When they are given a minibatch, `rows` is the size of the whole table. A `Parameter` with a prior is a
    sample site with a Delta guide, and any other is a `pyro.param`, unless a `Hierarchy` has taken it over.
    """

    recipe: Recipe
    batch_size: int
    splits_rows = True  # whether the likelihood is a sum over rows, which processes can share

    def __init__(
        self,
        kernel: Sum,
        likelihood: Likelihood,
        mean: nn.Module,
        weight_posterior: WeightPosterior | None = None,
    ) -> None:
        super().__init__()
        self.kernel, self.likelihood, self.mean = kernel, likelihood, mean
        self.weight_posterior = weight_posterior

    def model(self, X: Tensor, y: Tensor | None = None, rows: int | None = None) -> Any:
        expose(self)
        sampled = [
            (parameter, Parameter._bound_to(pyro.sample(name, parameter.prior.over(parameter.start))))
            for name, parameter in self._prior_sites
        ]
        bound = bind(self, sampled)
        if bound.hierarchy is not None:
            bound = bind(bound, bound.hierarchy.model(bound.kernel))
        return bound._generate(X.double(), y, 1.0 if rows is None else rows / len(X))

    def guide(self, X: Tensor, y: Tensor | None = None, rows: int | None = None) -> None:
        expose(self)
        for name, parameter in self._prior_sites:
            pyro.sample(name, dist.Delta(parameter.value, event_dim=parameter.start.ndim))
        bind(self, [] if self.hierarchy is None else self.hierarchy.guide(self.kernel))._approximate()

    @property
    def hierarchy(self) -> Hierarchy | None:
        return None if self.weight_posterior is None else self.weight_posterior.hierarchy

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> Any:
        """The model, once the parameters with priors are bound."""
        raise NotImplementedError

    def _approximate(self) -> None:
        """The guide of the sites in `_generate`."""
        raise NotImplementedError

    def posterior(self, x: Tensor, y: Tensor) -> Posterior:
        raise NotImplementedError

    def fit(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        svi(self, x, y, run, batch_size or self.batch_size)

    def statistics(self, returned: Any) -> list[Tensor]:
        """The sums over rows that `natural_step` reads."""
        return []

    def natural_step(self, returned: Any, pace: float, is_whole_table: bool) -> None:
        """Update what Adam does not, from the value that `model` returned."""

    def state(self) -> list[Tensor]:
        """All that training changes."""
        return list(self.parameters())

    def relative_rates(self) -> dict[float, list[nn.Parameter]]:
        """What Adam learns, by its factor on the recipe's rate."""
        groups: dict[float, dict[nn.Parameter, None]] = defaultdict(dict)
        for module in self.modules():
            is_ours = type(module).__module__.startswith("bayeskern.")
            for name, parameter in module.named_parameters(recurse=False):
                # A wide layer's weights are small, and their changes add up.
                default = 1.0 if is_ours else min(NETWORK_RATE, 0.5 / parameter.shape[1:].numel() ** 0.5)
                rate = getattr(module, "rates", {}).get(name, default)
                if rate and parameter.requires_grad:
                    groups[rate][parameter] = None
        return {rate: list(group) for rate, group in groups.items()}

    def weight_draws(self, count: int) -> Tensor:
        """Rows of kernel weights from the posterior; a point estimate has one row."""
        if self.weight_posterior is None:
            return self.kernel.weights[None]
        return self.weight_posterior.draws(self.kernel, count)

    def _prior_weights(self) -> Tensor:
        return (
            self.kernel.weights if self.weight_posterior is None else self.weight_posterior.model(self.kernel)
        )

    def _guide_weights(self) -> Callable[[], Tensor]:
        if self.weight_posterior is None:
            return lambda: self.kernel.weights
        return self.weight_posterior.guide(self.kernel)

    def _observe(self, x: Tensor, y: Tensor | None, mean: Tensor, variance: Tensor, scale: float) -> None:
        y, noise = self.likelihood.targets_and_noise(x, y)
        with poutine.scale(scale=scale):
            variance = variance.clamp_min(torch.finfo(variance.dtype).tiny)
            pyro.sample("y", Observed(self.likelihood, mean, variance, noise), obs=y)

    @cached_property
    def _prior_sites(self) -> list[tuple[str, Any]]:
        return [
            (path.replace("._parts", "").replace("._", "."), module)
            for path, module in self.named_modules()
            if isinstance(module, Parameter) and module.prior is not None
        ]

    def __getstate__(self) -> dict[str, Any]:
        forget_store(self)
        return super().__getstate__()
