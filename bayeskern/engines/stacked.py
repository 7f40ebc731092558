"""Correlated outputs: a table with T target columns is stacked into a long one with a row for each target.

Its last column says which output a row is of, and the kernel has a factor B[s, t] on that column. So any
engine fits it as a model of one latent function. The likelihood keeps its T columns, and a row's weights
pick its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import shallow_copy, without_caches
from bayeskern.data.table import Column
from bayeskern.data.targets import Targets
from bayeskern.engines.layers import Layers, PassedInputs
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import ByCompletion, Posterior
from bayeskern.engines.process import Process, concatenated
from bayeskern.engines.shallow import AllRowsModel
from bayeskern.kernels.coregional import Coregional
from bayeskern.kernels.inputs import On
from bayeskern.kernels.product import Product
from bayeskern.kernels.sum import Sum
from bayeskern.kernels.wrappers import Named
from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.geometry import inverse_root, root


def stacked_rows(x: Tensor, y: Targets) -> tuple[Tensor, Targets]:
    """The long table, with a row for each target that is not missing."""
    weights = torch.ones(len(x), y.values.shape[1]).to(y.values) if y.weights is None else y.weights
    rows, outputs = weights.nonzero().unbind(1)
    is_own = outputs[:, None] == torch.arange(weights.shape[1], device=outputs.device)
    censored = None if y.censored is None else is_own * y.censored[rows]
    long_x = torch.column_stack([x[rows.to(x.device)].double(), outputs.to(x.device)])
    return long_x, replace(y[rows], weights=is_own * weights[rows], censored=censored)


def rows_for(model: Model, x: Tensor, y: Targets) -> tuple[Tensor, Targets]:
    """A table as this model reads it."""
    return stacked_rows(x, y) if model.likelihood._is_stacked else (x, y)


def column_use(model: Model, width: int) -> set[tuple[int, bool]]:
    """Each column that the kernel reads in a table of this `width`, and whether it reads it as codes."""
    return set(model.kernel._column_use(range(width + model.likelihood._is_stacked)))


def posterior_for(model: Model, x: Tensor, y: Targets) -> Posterior:
    posterior = (CorrelatedPosterior if model.likelihood._is_stacked else Posterior)(model, x, y)
    share_table(posterior, model)
    return posterior


def share_table(posterior: Posterior, model: Model) -> None:
    """Give the user's Pyro program the training rows, if its guide needs them to predict."""
    if isinstance(model, AllRowsModel):
        model._training_rows = rows_for(model, posterior.x, posterior.y)


def across(kernel: Sum, width: int, correlation: Tensor) -> Sum:
    """Each term on the first `width` columns, times a B of its own that starts near this `correlation`."""
    terms = []
    for name, term in zip(kernel.names, kernel.parts, strict=True):
        (between := Coregional()).to(correlation.device)._start_near(correlation)
        terms.append(Named(Product([On(term, range(width)), On(between, width)]), name))
    return kernel._with_parts(terms)


def on_table(kernel: Sum) -> Sum:
    """The kernel of a long table, without its factors B."""
    return kernel._with_parts(factors_of(term)[0] for term in kernel.parts)


def factors_of(term: Any) -> list[Any]:
    """A term's kernel on the table, and then its B, unless it belongs to a hidden layer."""
    return [
        factor.kernel for factor in (term.kernel.parts if isinstance(term.kernel, Product) else [term.kernel])
    ]


class StackedLayers(Layers):
    """A deep GP's hidden layers serve all the outputs alike, and pass each row's output on to the last."""

    def __init__(self, layers: Layers, correlation: Tensor) -> None:
        vars(self).update(vars(layers), passed_on=PassedWithOutput(layers.passed_on))
        self.correlation = correlation

    def kernel(self, depth: int, inputs: Tensor, variance: float) -> Sum:
        kernel, width = super().kernel(depth, inputs[:, :-1], variance), inputs.shape[1] - 1
        if depth == len(self.widths):
            return across(kernel, width, self.correlation).to(inputs.device)
        terms = zip(kernel.parts, kernel.names, strict=True)
        return kernel._with_parts(Named(On(term, range(width)), name) for term, name in terms)


class PassedWithOutput(nn.Module):
    def __init__(self, passed: PassedInputs) -> None:
        super().__init__()
        self.passed = passed

    @property
    def positions(self) -> Tensor:
        return self.passed.positions

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.passed(x), x[:, -1:]], 1)


class StackedMean(nn.Module):
    """Each row's own column of a `mean` that reads the user's table."""

    def __init__(self, mean: nn.Module) -> None:
        super().__init__()
        self.mean = mean

    def forward(self, x: Tensor) -> Tensor:
        return self.mean(x[:, :-1]).gather(1, x[:, -1:].long())


class Unstacked(Process):
    """The process of a long table, as one with several `outputs`."""

    def __init__(self, process: Process, outputs: int) -> None:
        super().__init__()
        self.process, self.outputs = process, outputs
        self.draws, self.width = process.draws, outputs * process.width

    def means(self, x: Tensor) -> Tensor:
        return torch.cat([self.process.means(rows) for rows in self._of_each_output(x)], -1)

    def marginals(self, x: Tensor) -> Moments:
        return concatenated(map(self.process.marginals, self._of_each_output(x)), -1)

    def components(self, x: Tensor) -> list[Moments]:
        by_output = [self.process.components(rows) for rows in self._of_each_output(x)]
        return [concatenated(term, -1) for term in zip(*by_output, strict=True)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for draw in zip(*map(self.process.joint, self._of_each_output(x)), strict=True):
            means, covariances = zip(*draw, strict=True)
            yield torch.cat(means, 1), torch.cat(covariances)

    def across_outputs(self, x: Tensor) -> Iterator[Moments]:
        for mean, covariance in self.process.joint(torch.stack(self._of_each_output(x), 1).flatten(0, 1)):
            yield mean.view(len(x), -1), covariance[0]

    def report(self) -> dict[str, Any]:
        return self.process.report()

    def _of_each_output(self, x: Tensor) -> list[Tensor]:
        return [nn.functional.pad(x, (0, 1), value=output) for output in range(self.outputs)]


class CorrelatedPosterior(Posterior):
    """Its model reads the long table, and its methods the user's. `joint` is of each output alone."""

    @cached_property
    @torch.inference_mode(False)
    def parts(self) -> list[tuple[Model, Process]]:
        long = object.__new__(Posterior)
        long.model, (long.x, long.y) = self.model, stacked_rows(self.x, self.y)
        return [(_of_table(model), Unstacked(f, model.likelihood._columns)) for model, f in long.parts]

    def including(self, columns: Sequence[Column]) -> Posterior:
        twin: Any = super().including(columns)
        for _, f in [] if twin is self else twin.parts:
            f.process.__dict__ = without_caches(f.process)
        return twin

    def for_rows(self, x: Tensor) -> Posterior:
        return self if super().for_rows(x) is self else _CorrelatedByCompletion(self)

    def across_outputs(self, x: Tensor) -> Iterator[Moments]:
        """Each draw's mean (rows, outputs), and the covariance of all those values, in that order."""
        if self._unknown_cells(x) is None:
            yield from self._across_outputs(x)
            return
        # Typical values of the unknown cells give the correlations, and their spread adds variance.
        means, variances = self.marginals(x)
        typical = [covariance for _, covariance in self._across_outputs(self.donors.filled(x))]  # type: ignore[union-attr]
        for draw, (mean, variance) in enumerate(zip(means, variances.flatten(1), strict=True)):
            covariance = typical[draw * len(typical) // len(means)]
            shared = covariance.diagonal().minimum(variance)
            scale = root(shared) * inverse_root(covariance.diagonal())
            yield mean, scale[:, None] * covariance * scale + (variance - shared).diag()

    def _across_outputs(self, x: Tensor) -> Iterator[Moments]:
        outputs = self.model.likelihood._columns
        added = self.calibration.covariance(x.new_zeros(outputs, len(x), len(x)), x)
        added = added.movedim(0, 2).diag_embed().transpose(1, 2).reshape(len(x) * outputs, -1)
        parts: list[Any] = self.parts
        for model, process in parts:
            for mean, covariance in process.across_outputs(x):
                yield mean + model.mean(x), covariance + added


class _CorrelatedByCompletion(ByCompletion, CorrelatedPosterior):
    pass


def _of_table(model: Model) -> Model:
    """A copy whose mean, and kernel if it is shallow, read the user's table."""
    twin = shallow_copy(model)
    twin.mean, twin.kernel = model.mean.mean, model.kernel if model.is_deep else on_table(model.kernel)
    return twin
