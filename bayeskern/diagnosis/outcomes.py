"""Where each row's targets fell in their predictive distribution."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.distributions import OneHotCategorical

from bayeskern.data.targets import Targets
from bayeskern.engines.prediction import Prediction
from bayeskern.training.isolation import seeded

SAMPLES = 400  # for a distribution that lacks a mean or a cdf
LEAST_TAIL = 1e-6  # so that one wild target cannot decide a test


class Outcomes(NamedTuple):
    """Each has the shape (rows, columns). A classifier has a column of zeros and ones for each class.

    `below` is P(Y < y) and `up_to` is P(Y ≤ y). For a censored target, both are those of a draw from its
    tail. What was not worked out is NaN.
    """

    y: np.ndarray
    mean: np.ndarray
    below: np.ndarray
    up_to: np.ndarray
    log_density: np.ndarray  # of a row's columns together

    @classmethod
    def of(cls, rows: Any, y: Targets, with_density: bool) -> "Outcomes":
        """The outcomes, from each row's own distribution."""
        return cls._of_tensors(_placed(rows, y, with_density))

    @classmethod
    def of_prediction(cls, prediction: Prediction, y: Targets, with_density: bool = True) -> "Outcomes":
        parts = prediction.each_row(lambda rows, y: _placed(rows, y, with_density), y)
        return cls._of_tensors(parts)

    @classmethod
    def of_means(cls, mean: Tensor, y: Tensor) -> "Outcomes":
        unknown = torch.full(y.shape, torch.nan)
        return cls._of_tensors([y, mean, unknown, unknown])

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _of_tensors(cls, parts: list[Tensor]) -> "Outcomes":
        arrays = [part.reshape(len(part), -1).double().numpy(force=True) for part in parts]
        if len(arrays) < len(cls._fields):  # the log density was not asked for
            arrays.append(np.full((len(arrays[0]), 1), np.nan))
        return cls(*arrays)

    @property
    def has_spread(self) -> bool:
        return not np.isnan(self.below).any()

    @property
    def normal_scores(self) -> np.ndarray:
        """Residuals that are standard normal if the model is right, even for counts (Dunn & Smyth 1996)."""
        between = np.random.default_rng(0).random(self.y.shape)
        return ndtri((self.below + between * (self.up_to - self.below)).clip(LEAST_TAIL, 1 - LEAST_TAIL))

    def is_covered(self, level: float) -> np.ndarray:
        """Whether each target is within `predict_interval`."""
        tail = (1 - level) / 2
        return (self.up_to >= tail) & (self.below < 1 - tail)


def _placed(rows: Any, y: Targets, with_density: bool) -> list[Tensor]:
    """The fields of `Outcomes`, as tensors."""
    if isinstance(rows, OneHotCategorical):
        p = rows.probs
        hot = torch.zeros_like(p).scatter_(1, y.columns, 1.0)
        return [hot, p, hot * (1 - p), 1 - p + hot * p, *([rows.log_prob(hot)] if with_density else [])]
    below, up_to = _ranks(rows, y.values)
    if y.censored is not None:
        side = y.censored.view_as(below)
        share = torch.from_numpy(np.random.default_rng(1).random(below.shape)).to(below)
        drawn = torch.where(side > 0, 1 - share * (1 - below), share * up_to)
        below, up_to = below.where(side == 0, drawn), up_to.where(side == 0, drawn)
    return [y.values, _centre(rows, y.values), below, up_to, *([rows.log_prob_of(y)] if with_density else [])]


def _centre(rows: Any, y: Tensor) -> Tensor:
    """The mean; or the median of samples, if the distribution has no finite mean."""
    with suppress(NotImplementedError):
        if (mean := rows.mean).isfinite().all():
            return mean
    return _samples(rows, y).median(0).values


def _ranks(rows: Any, y: Tensor) -> tuple[Tensor, Tensor]:
    """P(Y < y) and P(Y ≤ y)."""
    with suppress(NotImplementedError):
        up_to = rows.cdf(y)
        return rows.cdf(y - 1) if rows.support.is_discrete else up_to, up_to
    samples = _samples(rows, y)
    # The target counts as one more sample.
    return (samples < y).sum(0) / (SAMPLES + 1), ((samples <= y).sum(0) + 1) / (SAMPLES + 1)


def _samples(rows: Any, y: Tensor) -> Tensor:
    with seeded(0, y.device):
        return rows.sample((SAMPLES,))
