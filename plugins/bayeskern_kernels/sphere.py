"""Places on the Earth, given by latitude and longitude."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
LIMITS = {"latitude": 90.0, "longitude": 360.0}  # in degrees, so that both ways of counting longitudes pass
BELOW_ONE = 1 - bk.geometry.ROUNDING  # the arc sine has no gradient at 1, where two places are opposite


class GreatCircle(bk.Kernel):
    """A Matérn kernel of the distance d over the Earth. The columns are latitude and longitude, in degrees.

    At ν = ½ it is exp(−d/ℓ). A smoother Matérn function of d is not positive definite on a sphere, so those
    take the chord 2R sin(d/2R) in its place, which is within 0.1 % of d up to 980 km.

    Parameters
    ----------
    nu : float, default=1.5
        The smoothness ν: 0.5, 1.5, 2.5 or a higher half-integer; or `math.inf` for an RBF kernel.
    lengthscale : float or Parameter, optional
        ℓ, in kilometres.

    Attributes
    ----------
    lengthscale : Tensor

    Examples
    --------
    >>> bk.kernels.GreatCircle(0.5, lengthscale=111.2).gram([[0, 179.5]], [[0, -179.5]]).round(3)
    array([[0.368]])
    """

    standardize = False
    gives_way = True  # to a user's own class of this name, which may be older

    def __init__(self, nu: float = 1.5, lengthscale: Any = None) -> None:
        super().__init__()
        one = bk.fixed(1.0)
        self.family = bk.kernels.RBF(one) if nu == math.inf else bk.kernels.Matern(nu, one)
        self.nu = float(nu)
        self.lengthscale: Any = bk.Parameter.of(lengthscale, "lengthscale").require_scalar("lengthscale")

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        v = _on_unit_sphere(z)
        u = v if x is z else _on_unit_sphere(x)
        origin = v.detach()[..., :1, :]  # distances between neighbours keep their digits from there
        squared = bk.geometry.squared_distance(u - origin, v - origin) if v.numel() else u @ v.mT
        if self.nu < 1:
            squared = (2 * (squared.sqrt() / 2).clamp_max(BELOW_ONE).asin()).square()  # from chords to arcs
        return self.family.profile(squared * (EARTH_RADIUS / self.lengthscale).square())

    def diag(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def check_columns(self, names: Sequence[Hashable]) -> None:
        """Refuse longitude before latitude. Within 90° of Greenwich, only the names can show that."""
        hints = [re.findall("lat|lon|lng", str(name).lower())[-1:] for name in names]
        if hints in ([["lon"], ["lat"]], [["lng"], ["lat"]]):
            raise ValueError(
                f"GreatCircle needs latitude first, but got the columns {list(names)}. "
                f"Write .on({list(reversed(names))})."
            )

    def initialize(self, x: Tensor) -> None:
        _check_places(x, names_row=True)
        extent = EARTH_RADIUS * float(_on_unit_sphere(x).var(0, correction=0).sum().sqrt())
        lengthscale = self.parameter("lengthscale")
        lengthscale.upper_guess = True
        lengthscale.start_at(extent if bk.geometry.varies(x).any() else 1.0)

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return [_on_unit_sphere(x) * (EARTH_RADIUS / self.lengthscale)]

    def examples(self) -> list[list[float]]:
        """Some places, for `bk.testing.check_kernel`."""
        return [[latitude, longitude] for latitude in (-89, -30, 0, 0.01, 52) for longitude in (-179, 0, 179)]


def _on_unit_sphere(places: Tensor) -> Tensor:
    # A training step should read nothing back from the device, and its rows have been checked.
    if places.shape[-1] != len(LIMITS) or not torch.is_grad_enabled():
        _check_places(places)
    latitude, longitude = places.deg2rad().unbind(-1)
    from_axis = latitude.cos()
    return torch.stack([from_axis * longitude.cos(), from_axis * longitude.sin(), latitude.sin()], -1)


def _check_places(places: Tensor, names_row: bool = False) -> None:
    if places.shape[-1] != len(LIMITS):
        raise ValueError(
            f"GreatCircle needs two columns, latitude and then longitude; got {places.shape[-1]}. "
            "Choose them with .on([latitude, longitude])."
        )
    for (name, limit), degrees in zip(LIMITS.items(), places.unbind(-1), strict=True):
        if (wrong := degrees.abs() > limit).any():
            row = f" at row {int(wrong.nonzero()[0, 0])}" if names_row else ""
            second, largest = places[..., 1].abs().max(), degrees.abs().max()
            are_swapped = second <= LIMITS["latitude"] < largest <= LIMITS["longitude"]
            cure = (
                "Put latitude first, with .on([latitude, longitude])."
                if are_swapped
                else "Give both columns in degrees. For projected coordinates use Matern() or Rotated()."
            )
            raise ValueError(
                f"GreatCircle got the {name} {float(degrees[wrong][0]):g}{row}, beyond ±{limit:g}°. {cure}"
            )
