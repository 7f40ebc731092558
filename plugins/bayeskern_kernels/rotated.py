"""Geometric anisotropy: lengthscales along turned axes."""

import math
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk


class Rotated(bk.Kernel):
    """A stationary kernel on axes that are turned in the plane of the first two columns.

    Its first lengthscale runs along the direction `angle`, and its second across it. Any further columns are
    passed on as they are.

    Parameters
    ----------
    kernel : Kernel, optional
        A kernel with a lengthscale for each column; by default `Matern()`.
    angle : float or Parameter, optional
        In degrees, from the first column's axis towards the second's: anticlockwise from east, if the columns
        are easting and northing. It is measured in the columns' own units.

    Attributes
    ----------
    kernel : Kernel
    angle : Tensor

    Examples
    --------
    >>> ridge = bk.kernels.Rotated(bk.kernels.RBF([100.0, 1.0]), angle=45.0)
    >>> ridge.gram([[0.0, 0.0]], [[1.0, 1.0], [1.0, -1.0]]).round(3)
    array([[1.   , 0.368]])
    """

    standardize = False
    gives_way = True  # to a user's own class of this name, which may be older

    def __init__(self, kernel: bk.Kernel | None = None, angle: Any = None) -> None:
        super().__init__()
        self.kernel = bk.kernels.Matern() if kernel is None else kernel
        if not isinstance(self.kernel, bk.Kernel):
            raise TypeError(f"Rotated needs a kernel first, such as Matern(); got {kernel!r}.")
        self.angle: Any = bk.Parameter.of(angle, "angle", default=0.0, constraint="real")
        self.parameter("angle").require_scalar("angle")

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        turned = self._turned(z)
        return self.kernel.forward(turned if x is z else self._turned(x), turned)

    def diag(self, x: Tensor) -> Tensor:
        return self.kernel.diag(self._turned(x))

    def initialize(self, x: Tensor) -> None:
        if isinstance(self.kernel, bk.kernels.Stationary):
            lengthscale = self.kernel.parameter("lengthscale")
            if lengthscale.is_set and not lengthscale.value.ndim:
                raise ValueError(
                    f"{self.kernel!r} is the same in every direction, so Rotated would change nothing. "
                    "Give it a lengthscale for each column, or leave its lengthscale out."
                )
        # Where one column spreads far wider than the other, a slight turn already crosses the data.
        narrow, wide = bk.geometry.spread(self._turned(x)[:, :2]).aminmax()
        self.parameter("angle").start_at(0.0, unit=math.degrees(math.atan(narrow / wide)))

    def search_coordinates(self, x: Tensor) -> list[Tensor] | None:
        return self.kernel.search_coordinates(self._turned(x))

    def _turned(self, x: Tensor) -> Tensor:
        if x.shape[-1] < 2:
            raise ValueError("Rotated needs at least two columns, such as easting and northing; got one.")
        radians = self.angle.deg2rad()
        cos, sin = radians.cos(), radians.sin()
        plane = x[..., :2] @ torch.stack([cos, -sin, sin, cos]).view(2, 2)
        return plane if x.shape[-1] == 2 else torch.cat([plane, x[..., 2:]], -1)
