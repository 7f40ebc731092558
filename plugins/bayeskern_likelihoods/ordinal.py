"""Classes that have an order (Chu & Ghahramani 2005)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.special import log_ndtr, ndtri

import bayeskern as bk

FAR = 1e3  # a threshold that stands in for infinity, and has a gradient
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


class Ordinal(bk.Likelihood):
    """Ordered classes: P(y = c) = Φ(b_c − f) − Φ(b_(c−1) − f), with learned, rising thresholds b.

    Parameters
    ----------
    order : list of labels, optional
        From the lowest to the highest. Numbers and an ordered pandas categorical need none.

    Attributes
    ----------
    ranks : tensor
        The place in that order of each of the classifier's `classes_`, which are sorted.
    gaps : tensor
        The distances between successive thresholds.
    thresholds : tensor
        b, in rising order.

    Examples
    --------
    >>> model = bk.GPClassifier(likelihood=bk.likelihoods.Ordinal(["low", "medium", "high"]), max_steps=5)
    >>> model.fit([[0], [1], [2], [3]], ["low", "medium", "high", "high"]).thresholds_.shape
    (2,)
    """

    tasks, is_log_concave = ("classification",), True
    ranks: Tensor
    centre: Tensor  # of the thresholds; it is not learned, because the mean of f is

    def __init__(self, order: Sequence[Any] | None = None) -> None:
        super().__init__()
        if isinstance(order, str | set | frozenset) or (order is not None and len(set(order)) < len(order)):
            raise ValueError(
                f"order must list each label once, from the lowest to the highest; got {order!r}."
            )
        self.order = None if order is None else np.array(order, dtype=object).tolist()
        self.gaps: Any = bk.Parameter.of(None, "gaps")

    @property
    def thresholds(self) -> Tensor:
        rising = torch.cat([self.gaps.new_zeros(1), self.gaps.cumsum(0)])
        return self.centre + rising - rising.mean()

    def distribution(self, f: Tensor) -> Distribution:
        low, high = self._bounds()
        return dist.Categorical(logits=_log_between(low - f[..., None], high - f[..., None]))

    def initialize_classes(self, classes: list[Any], order: list[Any] | None) -> None:
        order = self.order or order
        if order is None and any(isinstance(label, str | bytes) for label in classes):
            raise ValueError(
                f"likelihood='ordinal' cannot tell the order of the labels {classes}. List them from the "
                "lowest to the highest, in bayeskern.likelihoods.Ordinal(order=[...]) or in "
                "pandas.Categorical(y, [...], ordered=True)."
            )
        order = order or classes
        if all(isinstance(label, str) for label in order) and set(classes) <= set(range(len(order))):
            order = [sorted(order).index(label) for label in order]  # as cross_val_predict encodes labels
        if missing := [label for label in classes if label not in order]:
            raise ValueError(
                f"y has the label {missing[0]!r}, which is not in the order {order}. Add it there."
            )
        present = [label for label in order if label in classes]
        self.register_buffer("ranks", torch.tensor([present.index(label) for label in classes]))

    def check(self, y: Tensor, **known: Tensor) -> None:
        """Every class has its place."""

    def initialize(self, y: Tensor, **known: Tensor) -> tuple[Tensor, Tensor]:
        counts = self.ranks[y[:, 0].long()].bincount(minlength=self.n_classes).double() + 0.5
        # With f of variance 1, these give each class its frequency.
        thresholds = 2**0.5 * ndtri(counts.cumsum(0)[:-1] / counts.sum())
        self.register_buffer("centre", thresholds.mean())
        self.parameter("gaps").start_at(thresholds.diff())
        if len(thresholds) == 1:
            self.parameter("gaps").freeze()
        return thresholds.new_zeros(1), thresholds.new_ones(1)

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> None:
        return None

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        """Quadrature of each row's own class alone."""
        nodes, weights = bk.linalg.constant([NODES, WEIGHTS / WEIGHTS.sum()], mean.dtype, mean.device)
        f = mean[..., None] + variance.sqrt()[..., None] * nodes
        low, high = (bound[y.long(), None] for bound in self._bounds())
        return _log_between(low - f, high - f) @ weights

    def log_probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        low, high = ((bound - mean) / (1 + variance).sqrt() for bound in self._bounds())
        return _log_between(low, high).logsumexp(0)

    def attributes(self) -> dict[str, Tensor]:
        return {"thresholds": self.thresholds}

    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The thresholds below and above each class."""
        inner = self.thresholds
        edges = torch.cat([inner[:1] - FAR, inner, inner[-1:] + FAR])
        return edges[self.ranks], edges[self.ranks + 1]


def _log_between(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) − Φ(low)), in the lower tail, where Φ has its digits."""
    is_upper = low + high > 0
    least, most = log_ndtr(low.where(~is_upper, -high)), log_ndtr(high.where(~is_upper, -low))
    return most + (-(least - most).expm1()).log()
