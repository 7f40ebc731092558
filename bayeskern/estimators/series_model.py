"""The default model on a table with dates: terms for level, trend and seasons, beside those for the rest."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from bayeskern.data.table import Column, float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.calibration import Calibration
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.series_priors import SeriesPriors
from bayeskern.engines.task import Task
from bayeskern.engines.weak_priors import is_left_out
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators.clock import Clock
from bayeskern.estimators.default_model import DefaultModel, terms_on
from bayeskern.estimators.family import Family
from bayeskern.estimators.time_terms import time_terms
from bayeskern.estimators.training_data import Data
from bayeskern.kernels import Kernel
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.kernels.seasonal_warps import SeasonalWarps
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import BoxCox, Gaussian, Likelihood
from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter
from bayeskern.search.coordinates import learned
from bayeskern.training.schedule import Schedule

USUAL_PRIOR = "dirichlet"  # under this default, each term gets a log-normal prior of its own instead
TABLE_TERM = 0.2, 2.0  # the median and the spread of the prior of a term on the other columns
NOISE_SHARE, NOISE_SPREAD = 0.03, 2.5  # of the target's variance, and of the logarithm
POWER, POWER_SPREAD = 0.6, 0.4  # the centre and the spread of the prior on the Box-Cox power
FIRST_WEIGHT_DEVIATION = 0.6  # at which the posterior of each log weight starts
SLIGHT = 0.02  # the dates play no part if their terms have less than this share of the variance
SHARE_ROWS = 256  # on which that share is measured
SHORT_SERIES = Schedule(rate=0.25, window=15, tolerance=0.02, least_gain=5.0, plateaus=2, betas=(0.8, 0.95))


@dataclass(frozen=True)
class DefaultOnAnyTable(DefaultModel):
    """The default model before the table is read. A column of dates turns it into a `SeriesModel`."""

    def for_table(self, data: Data) -> Family:
        if self.prior_entries > 1 or (clock := Clock.of(data.table, data.y)) is None:
            return self
        return SeriesModel(self.prior, grows_trees=not clock.is_alone, clock=clock)


@dataclass(frozen=True)
class SeriesModel(DefaultModel):
    clock: Clock = field(kw_only=True)

    def kernels(self, estimator: Any, data: Data) -> list[Kernel]:
        on_table = [] if self.clock.is_alone else self._on_other_columns(data.table.columns)
        return [Sum([*on_table, *(term.kernel for term in time_terms(self.clock).values())])]

    def power_likelihood(self, data: Data) -> Likelihood | None:
        """A positive series always learns a power, since its fluctuations often grow with its level."""
        y = data.y
        is_positive = y.values.ndim == 1 and (y.values > 0).all() and varies(y.columns.double()).all()
        if self.clock.is_series and is_positive and y.censored is None:
            return BoxCox()
        return super().power_likelihood(data)

    def weight_posterior(self, task: Task) -> WeightPosterior:
        if draws_noise := self.clock.is_alone and _is_noise_left_out(task):
            _centre_on_priors(task.likelihood)
        terms = time_terms(self.clock)
        priors = [terms[name].prior if name in terms else TABLE_TERM for name in task.kernel.names]
        medians, spreads = torch.tensor(priors, dtype=torch.float64).mT
        is_usual = isinstance(self.prior, str) and self.prior == USUAL_PRIOR
        prior = dist.LogNormal(medians.log(), spreads) if is_usual else self.prior
        weights = self._weight_posterior(task, prior, SeriesPriors(task, draws_noise))
        if is_usual:
            weights.loc.detach().copy_((medians * len(priors)).log())
            weights.log_scale.detach().fill_(math.log(FIRST_WEIGHT_DEVIATION))
        return weights

    def initialised(self, task: Task) -> Task:
        task = super().initialised(task)
        for parameter in task.kernel.modules():
            if isinstance(parameter, Parameter) and not parameter.is_guessed:
                parameter.upper_guess = False  # it has a prior, and needs no trial of shorter lengths
        return task

    def block_coordinates(self, kernel: Any, x: Tensor) -> Tensor:
        """A series is cut into stretches of time, since only successive rows show its autocorrelation."""
        position = self.clock.position
        return x[:, position, None] if self.clock.is_series else super().block_coordinates(kernel, x)

    def schedule(self, model: Model, rows: int) -> Schedule:
        is_short = self.clock.is_alone and model.batch_size is None
        return SHORT_SERIES if is_short else super().schedule(model, rows)

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        """The corrections, unless this is a regression on a series in which the dates matter.

        Leaving one row out tells little about forecasts, and trees cannot extrapolate a trend.
        """
        clock, classifies = self.clock, posterior.model.likelihood.n_classes
        if not clock.is_alone and _share(time_terms(clock), posterior, x) < SLIGHT:
            return super().calibration(posterior, x, y, most_rows)
        if clock.is_series and not classifies:
            return Calibration()
        found = super().calibration(posterior, x, y, most_rows)
        return found if found.trees is None else found._replace(fades_along=clock.position)

    def _on_other_columns(self, columns: tuple[Column, ...]) -> list[Kernel]:
        """The default model's usual terms. Outside a series they read the dates too, so groups can differ."""
        clock = self.clock
        without = [clock.position] if clock.is_series else []
        warps = SeasonalWarps(columns, without, clock.position, list(clock.seasons.values()))
        # In a series, a linear term on the seasons' phases would take a share of each seasonal term.
        return terms_on(columns, warps, ColumnWarps(columns, without) if clock.is_series else warps)


def _share(names: Container[str], posterior: Posterior, x: Tensor) -> float:
    """The share that these terms have in the variance of all the terms' means."""
    terms = posterior.components(float_copy(thinned(x, SHARE_ROWS), posterior.device))
    variances = [float(means.mean(0).var(0).sum()) for means, _ in terms]
    own = [v for name, v in zip(posterior.model.kernel.names, variances, strict=True) if name in names]
    return sum(own) / (sum(variances) or 1.0)


def _is_noise_left_out(task: Task) -> bool:
    is_plain = type(task.likelihood) in (Gaussian, BoxCox) and task.y.censored is None
    is_plain &= task.y.values.ndim == 1
    return is_plain and all(map(is_left_out, learned(task.likelihood)))


def _centre_on_priors(likelihood: Likelihood) -> None:
    """The noise and any power get the starts and the units that `SeriesPriors` takes for their priors."""
    noise = likelihood.parameter("noise_variance")
    noise_prior = NOISE_SHARE * likelihood._unit**2, NOISE_SPREAD
    for parameter in learned(likelihood):
        centre, spread = noise_prior if parameter is noise else (POWER, POWER_SPREAD)
        parameter.is_set = parameter.is_guessed = False
        parameter.start_at(centre, unit=spread)
