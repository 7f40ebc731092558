"""The kernel of Brownian motion."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.times import mark_length, mark_origin
from bayeskern.linalg.geometry import spread
from bayeskern.parameters import Parameter


class RandomWalk(Kernel):
    """min(s, t) for s and t after the origin: a level that drifts, and never returns to a mean.

    It walks away from the origin in both directions, so k = (|s| + |t| − |s − t|)/2. Each column has a walk
    of its own, and they add up.

    Parameters
    ----------
    origin : float, date or array-like, optional
        Where the walk is zero. Left out, a fit takes the mean of the training rows.
    scale : float, duration or array-like, optional
        The distance over which the walk gains a variance of 1. Left out, it is the column's deviation.

    Attributes
    ----------
    origin, scale : Tensor
        Neither is learned; the kernel's weight sets the size of the steps.

    Examples
    --------
    >>> bk.kernels.RandomWalk().gram([[2.0]], [[1.0], [3.0], [-1.0]])
    array([[1., 2., 0.]])
    """

    gives_way, standardize = True, False

    def __init__(self, origin: Any = None, scale: Any = None) -> None:
        super().__init__()
        self.origin: Any = Parameter.of(origin, "origin", default=0.0, constraint="real").freeze()
        self.scale: Any = Parameter.of(scale, "scale").freeze()

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        s, t = self._times(x)[..., :, None, :], self._times(z)[..., None, :, :]
        return (s.abs() + t.abs() - (s - t).abs()).sum(-1) / 2

    def diag(self, x: Tensor) -> Tensor:
        return self._times(x).abs().sum(-1)

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return list(self._times(x).split(1, -1))

    def initialize(self, x: Tensor) -> None:
        self.parameter("origin").start_at(x.mean(0))
        self.parameter("scale").start_at(spread(x))

    def forget_columns(self) -> None:
        self.origin = Parameter.of(None, "origin", default=0.0, constraint="real").freeze()
        self.scale = Parameter.of(None, "scale").freeze()

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        mark_origin(self.parameter("origin"), "origin", columns)
        mark_length(self.parameter("scale"), columns)
        return super()._resolved(columns)

    def _times(self, x: Tensor) -> Tensor:
        return (x - per_column(self.origin, "origin", x)) / per_column(self.scale, "scale", x)
