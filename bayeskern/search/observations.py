"""Some rows of the table, whose targets are seen as f plus normal noise.

For a Gaussian likelihood that is exact. For any other, each target is replaced by a variational site, and
the evidence by its lower bound (Khan & Lin 2017; Adam et al. 2021).
"""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.data.targets import Targets
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.task import Task
from bayeskern.engines.weak_priors import LONE_SPREAD
from bayeskern.likelihoods.base import Moments
from bayeskern.search.coordinates import Coordinates

LAG_STEPS = 2.0**40  # lags are rounded to so many steps across a column, to find the equal ones
PAIRS_FOR_EACH_LAG = 12  # with fewer, it is as quick to evaluate a kernel for every pair
LEAST_PRECISION = 1e-4  # of a site, in units of f
SITE_RATE = 0.8  # the size of a natural-gradient step on the sites


class Sites(NamedTuple):
    """Normal factors exp(shift × f − precision × f²/2), of shape (outputs, rows)."""

    shift: Tensor
    precision: Tensor


class Lags(NamedTuple):
    """The distinct distances in a column, and the place of each pair of rows among them."""

    values: Tensor
    places: Tensor


class Observations:
    """Rows under a Gaussian likelihood. `coordinates` are those of the likelihood and the mean."""

    def __init__(self, task: Task, rows: Tensor) -> None:
        self.x, self.y = task.x[rows].cpu(), task.y[rows].to("cpu")
        self.likelihood, self.mean = copy.deepcopy(task.likelihood).cpu(), copy.deepcopy(task.mean).cpu()
        self.coordinates = Coordinates(nn.ModuleList([self.likelihood, self.mean]), LONE_SPREAD)
        self.variance = task.variance
        self._gp = ExactGP(replace(task, kernel=None, likelihood=self.likelihood, mean=self.mean))

    @staticmethod
    def of(task: Task, rows: Tensor) -> "Observations":
        return (Observations if task.likelihood.is_conjugate(task.y) else VariationalObservations)(task, rows)

    def first_sites(self) -> Sites | None:
        return None

    def as_normal(self, theta: np.ndarray, sites: Sites | None) -> Moments:
        """Each output's noise variances and residuals from the mean, of shape (outputs, rows)."""
        self.coordinates.at(theta)
        noises, residuals = zip(*self._gp.columns(self.x, self.y), strict=True)
        return torch.stack(noises), torch.stack(residuals)

    def remainder(self, theta: np.ndarray, sites: Sites | None, f: Moments | None) -> Tensor:
        """The rest of the log evidence, besides the normal density. With sites, it is given for each row."""
        self.coordinates.at(theta)
        return torch.as_tensor(self._gp.log_remainder(self.y))

    def towards_best(
        self, theta: np.ndarray, sites: Sites | None, f: Moments | None, rate: float
    ) -> Sites | None:
        """A natural-gradient step, given the moments of `f` that these sites give."""
        return None

    def lags(self, position: int) -> Lags | None:
        """The column's distinct lags if they are few, as on a grid. A stationary kernel needs only those."""
        if position not in self._lags:
            t = self.x[:, position].numpy()
            distances = np.abs(t[:, None] - t).ravel()
            steps = np.round(distances * (LAG_STEPS / (np.ptp(t) or 1.0)))
            _, firsts, places = np.unique(steps, return_index=True, return_inverse=True)
            lags = Lags(torch.from_numpy(distances[firsts, None]), torch.from_numpy(places).int())
            self._lags[position] = lags if PAIRS_FOR_EACH_LAG * len(firsts) < len(places) else None
        return self._lags[position]

    @cached_property
    def _lags(self) -> dict[int, Lags | None]:
        return {}


class VariationalObservations(Observations):
    """Rows under any other likelihood, each stood in for by a variational site."""

    def first_sites(self) -> Sites:
        theta, y = self.coordinates.centre, self.y
        self.coordinates.at(theta)
        mean = self.mean(self.x)
        if (pseudo := self.likelihood.pseudo_observations(y.columns, **y.known)) is None:
            return self._best(theta, (mean.mT, torch.full_like(mean.mT, self.variance)))
        values, precision = pseudo
        units = self.likelihood._in_units(mean.new_ones(()))
        return self._best(theta, ((values / units).mT, (1 / (precision * units**2 + 1 / self.variance)).mT))

    def as_normal(self, theta: np.ndarray, sites: Sites | None) -> Moments:
        assert sites
        self.coordinates.at(theta)
        return 1 / sites.precision, sites.shift / sites.precision - self.mean(self.x).mT

    def remainder(self, theta: np.ndarray, sites: Sites | None, f: Moments | None) -> Tensor:
        assert sites
        assert f
        (mean, variance), precision = f, sites.precision
        squared = (sites.shift / precision - mean).square() + variance
        of_sites = ((precision / math.tau).log() - precision * squared) / 2
        return self._expected(theta, self.y, f).sum(1) - of_sites.sum(0)

    def towards_best(self, theta: np.ndarray, sites: Sites | None, f: Moments | None, rate: float) -> Sites:
        assert sites
        assert f
        return Sites(
            *(old.lerp(new, SITE_RATE * rate) for old, new in zip(sites, self._best(theta, f), strict=True))
        )

    def _best(self, theta: np.ndarray, f: Moments) -> Sites:
        mean, variance = (part.clone().requires_grad_() for part in f)
        with torch.enable_grad():
            total = self._expected(theta, self.y, (mean, variance)).sum()
            of_mean, of_variance = torch.autograd.grad(total, [mean, variance], materialize_grads=True)
        precision = (-2 * of_variance).clamp_min(LEAST_PRECISION / self.variance)
        return Sites(of_mean + precision * f[0], precision)

    def _expected(self, theta: np.ndarray, y: Targets, f: Moments) -> Tensor:
        self.coordinates.at(theta)
        return self.likelihood._expected_log_prob(y, f[0].mT, f[1].mT)
