"""`Model`: a Pyro model and guide, with what they all share: priors, kernel weights and the observed site."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from bayeskern.binding import bind, shallow_copy, without_caches
from bayeskern.data.targets import Targets
from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.engines.observed import Observed, as_targets
from bayeskern.engines.process import Process
from bayeskern.engines.sites import Sites
from bayeskern.engines.weak_priors import log_pooling_prior, pooled
from bayeskern.kernels.devices import Portable
from bayeskern.kernels.sharing import sharing
from bayeskern.likelihoods.base import Moments
from bayeskern.parameters import Parameter, fixed, prior_sites, with_values
from bayeskern.training.isolation import expose, forget_store
from bayeskern.training.particles import for_each_particle
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

NETWORK_RATE = 0.1  # relative to that of our own parameters, which are all on a unit scale
WIDE_LAYER_RATE = 0.5  # the same, over the root of a layer's inputs, whose changes add up
HARMLESS_WEIGHTS = 20  # a network this small overfits no more than lengthscales do
ROWS_FOR_EACH_WEIGHT = 10  # with at least so many, a network needs no early stopping


class Draw(NamedTuple):
    """Which of the posterior's draws a model is bound to, and the values of its sampled sites."""

    number: int = 0
    out_of: int = 1
    values: Mapping[str, Tensor] = {}


class Model(Portable, nn.Module):
    """A subclass defines `generate` and `process`, and `approximate` if it has latent sites of its own.

    In those methods, `kernel`, `likelihood` and `mean` are bound to the sampled priors and kernel weights.
    A `Parameter` with a prior is a sample site with a Delta guide, and any other is a `pyro.param`.

    Parameters
    ----------
    task : Task
        What `Engine.build` was given.

    Attributes
    ----------
    kernel, likelihood, mean : torch.nn.Module
        The modules that are fitted. `mean(x)` has the shape (rows, outputs).
    schedule : Schedule
        The learning rate and the test of convergence.
    batch_size : int or None
        The usual number of rows in a step. `None` says that the likelihood needs them all.
    most_draws : int
        The most draws of the parameters over which predictions average.
    is_deep : bool
        Whether it has layers. Then `kernel` reads the table, and it must have a `last_kernel`.
    weak_priors : torch.nn.Module or None
        Where rows are few, the prior and the guide of the values that the user left out. The fit sets it.
    samples : dict of tensors
        Draws of each latent site, if they take the place of the guide. `keep` sets them.
    draw : Draw
        In `process`, the `number` of this draw, how many it is `out_of`, and its sites' `values`.

    Examples
    --------
    >>> program = bk.GPRegressor().fit(X := torch.arange(9.0)[:, None], X[:, 0].sin()).model_
    >>> isinstance(program, bk.engines.Model)
    True
    """

    schedule = Schedule()
    batch_size: int | None = 1024
    most_draws, is_deep = 64, False
    draw = Draw()
    _most_pairs = 2**10  # of opposite draws; a very wide table gets fewer, and zero means the centre alone

    def __init__(self, task: Any) -> None:
        super().__init__()
        self.kernel, self.likelihood, self.mean = task.kernel, task.likelihood, task.mean
        self.weight_posterior = task.weight_posterior
        self.weak_priors: Any = None
        self.samples: dict[str, Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        """A file may be older than `weak_priors`, and a class default would hide the submodule."""
        return self._modules.get(name) if name == "weak_priors" else super().__getattr__(name)

    @property
    def hierarchy(self) -> Any:
        """The default model's prior and guide of its kernel's parameters; or else `weak_priors`."""
        return (self.weight_posterior and self.weight_posterior.hierarchy) or self.weak_priors

    def model(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        """The Pyro model of `X` and `y`, in the user's units. `rows` counts a minibatch's whole table."""
        expose(self)
        x, targets = X.double(), as_targets(self.likelihood, X, y)
        with sharing():
            for_each_particle(lambda: self._given(pyro.sample).generate(x, targets, rows or len(x)))
        if self._pooled and not any(isinstance(each, Hierarchy) for each in self._hierarchies):
            pyro.factor("pooling", log_pooling_prior(self._pooled))

    def guide(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        """The Pyro guide, of the same arguments."""
        expose(self)
        for_each_particle(self._guide)

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        """Sample the model's own sites, and observe `y` at `x`, which are some of the table's `rows`."""
        raise NotImplementedError(f"{type(self).__name__} must define generate(x, y, rows).")

    def approximate(self, given: Callable[[], Self]) -> None:
        """The guide of those sites. `given()` is this model, bound to what the guide has drawn so far."""

    def observe(self, x: Tensor, y: Targets, rows: int, mean: Tensor, variance: Tensor) -> None:
        """The site `y`, for an f that has this `mean` around the prior's and this `variance` at `x`."""
        variance = variance.clamp_min(torch.finfo(variance.dtype).tiny)
        with pyro.plate("rows", rows, subsample=x, device=x.device):
            pyro.sample("y", Observed(self.likelihood, self.mean(x) + mean, variance, y), obs=y.values)

    def begin(self, x: Tensor, y: Targets, run: Run) -> None:
        """Work that comes before the steps of SVI."""

    def finish(self, x: Tensor, y: Targets, run: Run) -> None:
        """Work that comes after them."""

    def process(self, x: Tensor, y: Targets) -> Process:
        """f given the training rows. They are empty if the engine `streams`."""
        raise NotImplementedError(f"{type(self).__name__} must define process(x, y).")

    def size(self, rows: int) -> int:
        """The side of the matrices that a process holds, for a table of so many `rows`."""
        return rows

    def log_marginal_likelihood(self, x: Tensor, y: Targets) -> Tensor | None:
        """log p(y | x), if the model can tell."""
        return None

    def leave_one_out(self, x: Tensor, y: Targets) -> Moments | None:
        """The moments of f at each training row given the others, (rows, outputs), if the model can tell."""
        return None

    def can_overfit(self, rows: int) -> bool:
        """Whether a network in it has enough weights to memorise so many `rows`."""
        weights = sum(
            w.numel() for part in self._networks() for w in part.parameters(False) if w.requires_grad
        )
        return rows > 1 and weights > max(HARMLESS_WEIGHTS, rows / ROWS_FOR_EACH_WEIGHT)

    def state(self) -> list[Tensor]:
        """All that training changes."""
        return [*self.parameters(), *(part.precision for part in self.modules() if isinstance(part, Sites))]

    @torch.no_grad()
    def keep(self, samples: dict[str, Tensor]) -> None:
        """Predict from these `samples` of the latent sites. Each sampled parameter moves to its mean."""
        self.samples = samples
        for name, parameter in self._prior_sites:
            parameter._move_to(samples[name].mean(0))
        for hierarchy in self._hierarchies:
            hierarchy.centre_on(samples, self)

    def weight_draws(self, count: int) -> Tensor:
        """Up to `count` rows of kernel weights from the posterior. A point estimate has one."""
        if self.samples:
            return torch.stack([model.kernel.weights for model in self._at_samples(count)])
        if self.weight_posterior is None:
            return self.kernel.weights[None]
        return self.weight_posterior.draws(self.kernel, count)

    def at_weights(self, weights: Tensor | None = None) -> Self:
        """A shallow copy with these kernel `weights`; by default, those at the centre of their posterior."""
        if weights is None and self.weight_posterior is None:
            return self
        twin, weights = shallow_copy(self), self.weight_draws(1)[0] if weights is None else weights
        twin.kernel = self.kernel._with_weights(map(Parameter._bound_to, weights))
        twin.weight_posterior = None
        return twin

    def _given(self, sample: Callable[[str, Any], Tensor]) -> Self:
        """A copy whose parameters and weights have the values that `sample(name, prior)` gives."""
        bound = with_values(self, {p: sample(name, p.prior.over(p.start)) for name, p in self._prior_sites})
        for hierarchy in bound._hierarchies:
            bound = bind(bound, hierarchy.model(bound, sample))
        if (posterior := bound.weight_posterior) is None:
            return bound
        return bound.at_weights(posterior.model(bound.kernel, sample))

    def _guide(self) -> dict[str, Tensor]:
        """Sample the guide's sites. The result has the values of the parameters' sites."""
        values = {
            name: pyro.sample(name, dist.Delta(parameter.value, event_dim=parameter.start.ndim))
            for name, parameter in self._prior_sites
        }
        for hierarchy in self._hierarchies:
            values |= hierarchy.guide(self)
        if self.weight_posterior is not None:
            values |= self.weight_posterior.guide()
        self.approximate(lambda: self._at(values))
        return values

    def _at(self, values: Mapping[str, Tensor]) -> Self:
        """A copy at these `values` of the latent sites."""
        twin = shallow_copy(self._given(lambda name, _: values[name]))
        twin.draw, twin.samples = Draw(values=values), {}
        return twin

    def _at_samples(self, most: int) -> list[Self]:
        """Copies at up to `most` of the kept samples, evenly spaced."""
        total = len(next(iter(self.samples.values())))
        picks = torch.linspace(0, total - 1, min(total, most)).round().long().tolist()
        return [self._at({name: draws[pick] for name, draws in self.samples.items()}) for pick in picks]

    def _processes(self, draws: list[Self], x: Tensor, y: Targets) -> list[tuple[Self, Process]]:
        """Each bound copy with its process. Copies that share one must share their likelihood and mean."""
        return [(model, model.process(x, y)) for model in draws]

    def _with_term_alone(self, term: int) -> Self:
        """A model of one term of the kernel, which shares this one's parameters."""
        twin = shallow_copy(self.at_weights())
        twin.__dict__, weights = without_caches(twin), self.kernel._weight_parameters
        own = Parameter(self.weight_draws(1)[0][term] * len(weights))
        twin.kernel = self.kernel._with_weights(own if k == term else fixed(0.0) for k in range(len(weights)))
        return twin.to(own.start.device)

    def _predict_without_draws(self) -> None:
        """Predict from the centre of the parameters' posterior alone."""
        self._most_pairs = 0

    def _prepare_trial(self, x: Tensor, y: Targets) -> None:
        """Fit the guide to the present parameters, before their loss is compared with that of others."""

    @cached_property
    def _prior_sites(self) -> list[tuple[str, Any]]:
        return prior_sites(self)

    @property
    def _hierarchies(self) -> list[Any]:
        return list(filter(None, dict.fromkeys([self.hierarchy, self.weak_priors])))

    @cached_property
    def _pooled(self) -> list[Any]:
        return pooled(self)

    @property
    def _first_kernel(self) -> Any:
        """The kernel that reads the table, which in a deep GP is the first layer's."""
        return self.kernel

    @property
    def _follows_draws(self) -> bool:
        """Whether f's posterior adapts to each draw of the parameters, as a shallow model's does."""
        return not self.is_deep

    @property
    def _has_sites(self) -> bool:
        return any(isinstance(part, Sites) for part in self.modules())

    def _networks(self) -> set[nn.Module]:
        """The modules in the kernel and the mean that hold weights of their own, outside any `Parameter`."""
        roots = [part for part in self.modules() if part is self.mean or hasattr(part, "gram")]
        return {module for root in roots for module in root.modules() if not isinstance(module, Parameter)}

    def _relative_rates(self) -> dict[float, list[nn.Parameter]]:
        """The parameters that Adam learns, grouped by their factor on the schedule's learning rate."""
        groups: dict[float, dict[nn.Parameter, None]] = defaultdict(dict)
        networks = self._networks()
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                small = min(NETWORK_RATE, WIDE_LAYER_RATE / parameter.shape[1:].numel() ** 0.5)
                rate = getattr(module, "rates", {}).get(name, small if module in networks else 1.0)
                if rate and parameter.requires_grad:
                    groups[rate][parameter] = None
        return {rate: list(group) for rate, group in groups.items()}

    def __getstate__(self) -> dict[str, Any]:
        forget_store(self)
        return super().__getstate__()
