"""What exact and sparse GPs share: f is conditioned on the M variables of a basis."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.basis import Basis, Points
from bayeskern.engines.model import Model
from bayeskern.engines.observed import as_targets
from bayeskern.engines.predictive import JointTargets, WarnOfPriorDraws
from bayeskern.engines.process import Process, stacked
from bayeskern.engines.task import Task
from bayeskern.engines.weak_priors import LONE_SPREAD
from bayeskern.kernels.sum import weighted_sum
from bayeskern.likelihoods.base import Moments
from bayeskern.parameters import Parameter
from bayeskern.training.isolation import expose
from bayeskern.training.particles import for_each_particle


class ShallowModel(Model):
    def process(self, x: Tensor, y: Targets) -> Process:
        return ShallowProcess(self._basis(x), [(self.kernel.weights.unbind(), self._conditional(x, y))])

    def _processes(self, draws: list[Any], x: Tensor, y: Targets) -> list[tuple[Any, Process]]:
        """Draws that differ in their weights alone share one basis."""
        parts: list[Any] = super()._processes(draws, x, y)
        if self.samples or self.hierarchy or not isinstance(first := parts[0][1], ShallowProcess):
            return parts
        return [(draws[0], ShallowProcess(first.basis, [f.conditionals[0] for _, f in parts]))]

    def _basis(self, x: Tensor) -> Basis:
        raise NotImplementedError

    def _conditional(self, x: Tensor, y: Targets) -> Any:
        raise NotImplementedError


class AllRowsModel(ShallowModel):
    """A model that integrates f out. Its basis is the training rows, and each may have its own noise."""

    batch_size = None

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        earlier = task.last if isinstance(task, Task) else task  # `task` may also be a model to share with
        if hasattr(earlier, "lacking_variances"):
            self.lacking_variances: Parameter = earlier.lacking_variances
        elif isinstance(task, Task) and task.y.lacks is not None:
            start = task.variance / len(self.kernel.parts)
            prior = dist.LogNormal(math.log(start), LONE_SPREAD)
            self.lacking_variances = Parameter([start] * len(self.kernel.parts), prior=prior)

    @cached_property
    def _training_rows(self) -> tuple[Tensor, Targets] | None:
        """The posterior saves them, so `share_table` sets this after a fit or a load."""
        return None

    def model(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        with nullcontext() if _has_values(y) else WarnOfPriorDraws():
            super().model(X, y, rows)

    def guide(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        """Without targets, it also samples the site `y`, given the training rows."""
        if _has_values(y):
            return super().guide(X, y, rows)
        expose(self)
        return for_each_particle(partial(self._predict, X.double(), as_targets(self.likelihood, X, y)))

    def _predict(self, x: Tensor, y: Targets) -> None:
        if (table := self._training_rows) is None:
            raise ValueError("This model has no training rows to predict from. Use a fitted model_.")
        values = {name: value.detach() for name, value in self._guide().items()}
        with torch.no_grad():
            bound = copy.deepcopy(self._at(values))  # a model may cache what its process has solved

        def moments() -> Moments:
            [(mean, covariance)] = bound.process(*table).joint(x)
            return bound.mean(x) + mean, covariance

        pyro.sample("y", JointTargets(bound.likelihood, moments, x, y))

    def _lacking_variance(self, y: Targets) -> Any:
        """What the views that a row lacks would have added to f, beyond their expected values: (rows, 1)."""
        return 0.0 if y.lacks is None else y.lacks.double() @ self.lacking_variances.value[:, None]

    def _basis(self, x: Tensor) -> Points:
        return Points.at(self.kernel, x)


class ShallowProcess(Process):
    """A `Conditional` for each draw of the kernel weights. The terms are evaluated once for all of them."""

    def __init__(self, basis: Basis, conditionals: list[tuple[tuple[Tensor, ...], Any]]) -> None:
        super().__init__()
        self.basis, self.conditionals = basis, conditionals
        self.weights = torch.stack([torch.stack(weights) for weights, _ in conditionals])
        self.draws, self.width = len(conditionals), basis.size * self.weights.shape[1]

    def means(self, x: Tensor) -> Tensor:
        """Each term meets the coefficients of all draws in one product."""
        alphas = torch.stack([conditional.alpha for _, conditional in self.conditionals], 1).flatten(1)
        terms = ((Kfu @ alphas).view(len(x), self.draws, -1) for Kfu in self._terms(x)[0])
        return weighted_sum(self.weights.mT[..., None], terms).transpose(0, 1)

    def marginals(self, x: Tensor) -> Moments:
        Kfu, variances = self._terms(x)
        return stacked(
            q.moments(weighted_sum(w, Kfu), weighted_sum(w, variances)) for w, q in self.conditionals
        )

    def components(self, x: Tensor) -> list[Moments]:
        return [
            stacked(q.moments(w[k] * Kfu, w[k] * variance) for w, q in self.conditionals)
            for k, (Kfu, variance) in enumerate(zip(*self._terms(x), strict=True))
        ]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        Kfu, Kff = self._terms(x)[0], self.basis.Kff(x)
        return (q.joint(weighted_sum(w, Kfu), weighted_sum(w, Kff)) for w, q in self.conditionals)

    def report(self) -> dict[str, Any]:
        return {"jitter": max(conditional.jitter for _, conditional in self.conditionals)}

    def _terms(self, x: Tensor) -> Any:
        return self.basis.Kfu_and_variance(x) if x.requires_grad else self._prepared(x)

    @cached_property
    def _prepared(self) -> Callable[[Tensor], Any]:
        return self.basis.prepared()


def _has_values(y: Any) -> bool:
    return (y.values if isinstance(y, Targets) else y) is not None
