"""Shares and successes, whose expected proportion is sigmoid(f)."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk
from bayeskern_likelihoods.common import (
    NOISE_SHARE,
    gamma_shape,
    refuse,
    slack_at,
    start_each_column,
    variance_of,
)
from bayeskern_likelihoods.given_f import Shares, Successes


class Beta(bk.Likelihood):
    """Shares between 0 and 1 with the mean μ = sigmoid(f), and the variance μ(1 − μ)/(1 + φ).

    Parameters
    ----------
    precision : float, array or Parameter, optional
        φ, for all the target columns or for each.

    Attributes
    ----------
    precision : tensor

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="beta", max_steps=5).fit([[0], [1], [2]], [0.05, 0.4, 0.98])
    >>> bool((model.predict_interval([[2], [9]])[1] <= 1).all())
    True
    """

    def __init__(self, precision: Any = None) -> None:
        super().__init__()
        self.precision: Any = bk.Parameter.of(precision, "precision", default=10.0)

    def distribution(self, f: Tensor) -> Distribution:
        return Shares(self.precision * f.sigmoid(), self.precision * (-f).sigmoid(), validate_args=False)

    def check(self, y: Tensor, **known: Tensor) -> None:
        needs = "shares strictly between 0 and 1"
        refuse((y < 0) | (y > 1), y, "beta", needs, "Divide y by its greatest possible value, such as 100.")
        cure = (
            "If it counts successes, use 'binomial' with trials. Otherwise give the nearest share that could "
            "be told from it, such as 0.005 with censored=-1, or 0.995 with censored=1."
        )
        refuse((y == 0) | (y == 1), y, "beta", needs, cure)

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = y.mean(0), variance_of(y.logit())
        start_each_column(self, "precision", gamma_shape(NOISE_SHARE * variance) / (mean * (1 - mean)))
        return mean.logit(), variance.sqrt()

    def attributes(self) -> dict[str, Tensor]:
        return {"precision": self.precision}


class Binomial(bk.Likelihood):
    """The number of successes in a known number of trials, each of which has the chance sigmoid(f).

    Without `trials` there is one, so that `predict` gives that chance.

    Examples
    --------
    >>> model = bk.GPRegressor(likelihood="binomial", max_steps=5)
    >>> model.fit([[0], [1], [2]], [0, 7, 4], trials=[10, 12, 4]).predict([[1]], trials=100).shape
    (1,)
    """

    is_log_concave = True
    cures: ClassVar = {
        "overdispersed": "The trials of a row are not independent. Fit (y + 0.5)/(trials + 1) with "
        "likelihood='beta'."
    }

    def distribution(self, f: Tensor, trials: Tensor | None = None) -> Distribution:
        return Successes(f.new_ones(()) if trials is None else trials, f)

    def check(self, y: Tensor, **known: Tensor) -> None:
        cure = "Multiply a proportion by its trials and round it; if they are unknown, use 'beta'."
        refuse((y < 0) | (y != y.round()), y, "binomial", "whole numbers of successes", cure)
        cure = "Correct that row." if known else "Give each row's number of them, with trials=..."
        refuse(y > known.get("trials", 1), y, "binomial", "no more successes than trials", cure)

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        trials = known.get("trials", torch.ones_like(y))
        logits, precision = self.pseudo_observations(y, **known)
        self.slack = slack_at(precision)
        # Few trials cannot show their spread around a logit, so they start near 1.
        units = (variance_of(logits) + 1 / (1 + precision.mean(0))).sqrt()
        return ((y.sum(0) + 0.5) / (trials.sum(0) + 1)).logit(), units

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        """The empirical logit."""
        successes, failures = y + 0.5, known.get("trials", 1) - y + 0.5
        return (successes / failures).log(), 1 / (1 / successes + 1 / failures)
