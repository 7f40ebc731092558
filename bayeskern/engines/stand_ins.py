"""`StandIns`: any likelihood as regression with known noise (Khan & Lin 2017)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.sites import slopes
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.quadrature import TINY

LEAST_PRECISION, LEAST_EXACT_PRECISION = 1e-6, 1e-30  # over the square of a typical change in f
USUAL_REACH = 3.0  # typical changes; a target beyond them starts as an outlier
BEYOND_BOUND = 0.5  # typical changes past its bound at which a censored target starts, to converge faster
SHARP_FALL = 3.0  # a step that divides the precision by more than this is not damped


@dataclass(frozen=True)
class StandIns:
    """A noisy value of f in place of each row's targets, which is also called a Gaussian site.

    Parameters
    ----------
    values, noise : Tensor of shape (rows, outputs)
        The values, with the prior mean in them, and their noise variances.
    are_exact : bool
        Whether they are the likelihood itself, as with Gaussian noise. Only then do they have a gradient.

    Examples
    --------
    >>> model = bk.GPRegressor(noise_variance=bk.fixed(0.25)).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    >>> bk.engines.StandIns.of(model.likelihood_, bk.engines.Targets(torch.ones(1))).noise.item()
    0.25
    """

    values: Tensor
    noise: Tensor
    are_exact: bool = False

    @classmethod
    def of(cls, likelihood: Likelihood, y: Targets) -> "StandIns":
        """The stand-ins that each row's own targets suggest, without regard to other rows."""
        mean = likelihood._baseline[: likelihood._outputs].expand(len(y), -1)
        with torch.no_grad():
            variance = torch.full_like(mean, likelihood._latent_noise())
        if likelihood.is_conjugate(y):
            return _matched(likelihood, likelihood._expected_log_prob, y, mean, variance, are_exact=True)
        if likelihood.pseudo_observations(y[:1].columns, **y[:1].known) is not None:
            return _matched(likelihood, likelihood._pseudo_log_prob, y, mean, variance)
        if not (likelihood.is_linear and y.columns.shape == mean.shape):
            return _matched(likelihood, likelihood._expected_log_prob, y, mean, variance)
        # Heavy tails say little far from y, so the match is made at y.
        targets = y.columns / likelihood._in_units(mean.new_ones(()))
        at_targets = _matched(likelihood, likelihood._expected_log_prob, y, targets, variance)
        outlying = ((targets - mean).abs() - USUAL_REACH * likelihood._unit).clamp_min(0).square()
        beyond = 0.0 if y.censored is None else BEYOND_BOUND * likelihood._unit * y.censored.double()
        return cls(at_targets.values + beyond, at_targets.noise + outlying + 2 * beyond**2)

    def improved(
        self, likelihood: Likelihood, y: Targets, mean: Tensor, variance: Tensor, rate: float = 1.0
    ) -> "StandIns":
        """After a natural-gradient step at this `rate`, from the `mean` and `variance` that they give f."""
        aim = _matched(likelihood, likelihood._expected_log_prob, y, mean, variance)
        # Damping would keep part of the precision of a target that has turned out to be an outlier.
        rates = torch.full_like(aim.noise, rate).masked_fill(aim.noise > SHARP_FALL * self.noise, 1.0)
        noise = 1 / torch.lerp(1 / self.noise, 1 / aim.noise, rates)
        return StandIns(noise * torch.lerp(self.values / self.noise, aim.values / aim.noise, rates), noise)

    def __getitem__(self, rows: Any) -> "StandIns":
        return StandIns(self.values[rows], self.noise[rows], self.are_exact)


def _matched(
    likelihood: Likelihood, log_prob: Any, y: Targets, mean: Tensor, variance: Tensor, are_exact: bool = False
) -> StandIns:
    """The normal factor whose expected logarithm has the slopes of `log_prob` at these moments."""
    keeps_gradient = are_exact and torch.is_grad_enabled()
    moments = mean.detach().clone(), variance.detach().clamp_min(TINY)
    slope, by_variance = slopes(lambda *f: log_prob(y, *f).sum(), *moments, create_graph=keeps_gradient)
    least = (LEAST_EXACT_PRECISION if are_exact else LEAST_PRECISION) / likelihood._unit**2
    noise = 1 / (2 * by_variance.abs()).clamp_min(least)  # a heavy tail's curvature has the wrong sign
    return StandIns(mean.detach() + noise * slope, noise, are_exact)
