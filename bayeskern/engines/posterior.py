"""A fitted model's latent function: an equal mixture of Gaussian processes, one for each posterior draw."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import shallow_copy, without_caches
from bayeskern.data.table import Column, blocks
from bayeskern.data.targets import Targets
from bayeskern.engines.calibration import Calibration
from bayeskern.engines.donors import Donors
from bayeskern.engines.draws import bound_draws
from bayeskern.engines.model import Model
from bayeskern.engines.process import Process, concatenated, stacked
from bayeskern.engines.unknown_cells import COMPLETIONS, UnknownCells, code_offsets
from bayeskern.kernels.devices import device_of
from bayeskern.kernels.encoded import including
from bayeskern.kernels.sharing import sharing
from bayeskern.likelihoods.base import Likelihood, Moments
from bayeskern.parameters import Parameter


class Posterior:
    """It runs no Pyro code and draws no random numbers, so any thread may use it at any time."""

    donors: Donors | None = None  # without them, rows go to the kernels as they are

    def __init__(self, model: Model, x: Tensor, y: Targets) -> None:
        """Users may train `model` further, so predictions come from a copy."""
        self.model, self.x, self.y = copy.deepcopy(model).requires_grad_(False), x, y
        self.calibration = Calibration()
        if not (model.samples or model.hierarchy):
            for parameter in self.model.modules():
                if isinstance(parameter, Parameter):
                    parameter.freeze()  # so that a prediction need not work out its value

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def parts(self) -> list[tuple[Model, Process]]:
        """Each draw's model and process. They are large, so they are rebuilt instead of being saved."""
        draws = [shallow_copy(model) for model in bound_draws(self.model, len(self.x))]
        for number, model in enumerate(draws):
            model.draw = model.draw._replace(number=number, out_of=len(draws))
        return self.model._processes(draws, self.x, self.y)

    @cached_property
    def likelihoods(self) -> list[tuple[Likelihood, slice]]:
        """Each likelihood with the draws that share it. There are several if its parameters are drawn."""
        groups, start = [], 0
        for likelihood, parts in groupby(self.parts, lambda part: part[0].likelihood):
            groups.append((likelihood, slice(start, start := start + sum(f.draws for _, f in parts))))
        return groups

    @cached_property
    def device(self) -> torch.device:
        return device_of(self.model)

    @property
    def as_fitted(self) -> "Posterior":
        """The posterior without the rows that Bayes' rule has added, which can tell the terms apart."""
        return self

    @property
    def draws(self) -> int:
        return self.likelihoods[-1][1].stop

    @property
    def width(self) -> int:
        return self.parts[0][1].width

    def report(self) -> dict[str, Any]:
        reports = [{"jitter": 0.0} | process.report() for _, process in self.parts]
        return {key: max(report[key] for report in reports) for key in reports[0]}

    def including(self, columns: Sequence[Column]) -> "Posterior":
        """The same posterior, for a new table whose objects its kernels have yet to encode."""
        if all(column.cells is None for column in columns) or including(self.model, columns) is self.model:
            return self
        twin, models = copy.copy(self), [model for model, _ in self.parts]
        processes = including(nn.ModuleList(process for _, process in self.parts), columns)
        for process in processes:
            process.__dict__ = without_caches(process)
        vars(twin)["parts"] = list(zip(models, processes, strict=True))
        if (remote := self.calibration.remoteness) is not None:
            remote = remote._replace(kernel=including(remote.kernel, columns))
            twin.calibration = self.calibration._replace(remoteness=remote)
        return twin

    def for_rows(self, x: Tensor) -> "Posterior":
        """The posterior that predicts targets at the rows `x`, which may be a view in any dtype."""
        likelihood, donors = self.model.likelihood, self.donors
        if donors is None or likelihood.is_linear or likelihood.n_classes:
            return self
        has_unknown = any(donors.unknown(some.to(donors.rows)).any() for _, some in blocks(x.detach()))
        return ByCompletion(self) if has_unknown else self

    def means(self, x: Tensor) -> Tensor:
        """Of shape (draws, rows, outputs). Here and below, rows may hold NaN and new categories."""
        if (cells := self._unknown_cells(x)) is None:
            return self._means(x)
        return cells.averaged(lambda rows: [(means := self._means(rows), torch.zeros_like(means))])[0][0]

    def marginals(self, x: Tensor) -> Moments:
        cells = self._unknown_cells(x)
        return (
            self._marginals(x) if cells is None else cells.averaged(lambda rows: [self._marginals(rows)])[0]
        )

    def components(self, x: Tensor) -> list[Moments]:
        """The marginals of each term of the kernel and then of any trees, without the prior mean."""
        cells = self._unknown_cells(x)
        return self._components(x) if cells is None else cells.averaged(self._components, is_whole=False)

    def joint(self, x: Tensor) -> Iterator[Moments]:
        """Each draw's mean (rows, outputs) and covariance (outputs, rows, rows)."""
        cells = self._unknown_cells(x)
        return self._joint(x) if cells is None else cells.joint(self._marginals, self._joint)

    def _unknown_cells(self, x: Tensor) -> UnknownCells | None:
        if self.donors is None or not (unknown := self.donors.unknown(x)).any():
            return None
        return UnknownCells(self.donors, x, unknown, self.model.likelihood.is_linear)

    @sharing()
    def _means(self, x: Tensor) -> Tensor:
        return self.calibration.blended(_joined([f.means(x) + model.mean(x) for model, f in self.parts]), x)

    @sharing()
    def _marginals(self, x: Tensor) -> Moments:
        means, variances = zip(*(f.marginals(x) for _, f in self.parts), strict=True)
        with_prior = [mean + model.mean(x) for mean, (model, _) in zip(means, self.parts, strict=True)]
        calibration = self.calibration
        return calibration.blended(_joined(with_prior), x), calibration.variance(_joined(variances), x)

    @sharing()
    def _components(self, x: Tensor) -> list[Moments]:
        by_part = [process.components(x) for _, process in self.parts]
        if len(by_part[0]) != len(self.model.kernel.parts) and not self.model.is_deep:
            name = type(self.parts[0][1]).__name__
            raise NotImplementedError(f"{name} must define components(x), with an entry for each term.")
        terms = (zip(*term, strict=True) for term in zip(*by_part, strict=True))
        calibration = self.calibration
        found = [(calibration.mean(_joined(m)), calibration.spread * _joined(v)) for m, v in terms]
        if calibration.trees is None:
            return found
        of_trees = self._means(x) - self.model.mean(x) - sum(mean for mean, _ in found)
        return [*found, (of_trees, torch.zeros_like(of_trees))]

    def _joint(self, x: Tensor) -> Iterator[Moments]:
        calibration = self.calibration
        for model, process in self.parts:
            for mean, covariance in process.joint(x):
                yield calibration.blended(mean + model.mean(x), x), calibration.covariance(covariance, x)

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)


class ByCompletion(Posterior):
    """A draw for each plausible value of the unknown cells.

    One normal distribution in their place would do for f, but under a log link its tail would inflate y.
    """

    donors: Donors

    def __init__(self, posterior: Posterior) -> None:
        vars(self).update(vars(posterior), parts=posterior.parts)
        self.likelihoods = [
            (likelihood, slice(COMPLETIONS * draws.start, COMPLETIONS * draws.stop))
            for likelihood, draws in posterior.likelihoods
        ]

    def marginals(self, x: Tensor) -> Moments:
        """A complete row is predicted only once."""
        has_unknown = self.donors.unknown(x).any(1)
        partial, complete = has_unknown.nonzero()[:, 0], (~has_unknown).nonzero()[:, 0]
        groups = []  # of rows, each with moments of shape (draws, completions, rows, outputs)
        if len(partial):
            groups.append(stacked(map(self._marginals, self._completions(x[partial])), 1))
        if len(complete):
            groups.append(stacked([self._marginals(x[complete])] * COMPLETIONS, 1))
        means, variances = concatenated(groups, 2)
        order = torch.cat([partial, complete]).argsort()
        return means[:, :, order].flatten(0, 1), variances[:, :, order].flatten(0, 1)

    def joint(self, x: Tensor) -> Iterator[Moments]:
        return chain.from_iterable(zip(*map(self._joint, self._completions(x)), strict=True))

    def _completions(self, x: Tensor) -> tuple[Tensor, ...]:
        """Each row's are rotated by its offset, so that different new categories do not move together."""
        offsets = code_offsets(x, self.donors.unknown(x))
        order = (offsets[:, None] + torch.arange(COMPLETIONS, device=x.device)) % COMPLETIONS
        return self.donors.completions(x, COMPLETIONS).take_along_dim(order[..., None], 1).unbind(1)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
