"""Kernels of the weighted inner product of two inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vecdot

from bayeskern.data.table import Column
from bayeskern.glossary import documented
from bayeskern.kernels.base import AlgebraError, Kernel, whole_number
from bayeskern.kernels.composition import scalar
from bayeskern.kernels.reading import per_column
from bayeskern.kernels.times import mark_origin
from bayeskern.linalg.geometry import radius, root
from bayeskern.parameters import Parameter


class DotProduct(Kernel):
    """k = of_products(⟨x, x⟩, ⟨z, z⟩, ⟨x, z⟩), ⟨x, z⟩ = Σ w (x − centre)(z − centre).

    Parameters
    ----------
    weight_variance : float, array-like or Parameter, optional
        w, one value or one for each column. Left out, a fit learns one for each column.
    centre : float, date or array-like, optional
        The origin, which is never learned. Left out, a fit takes the training mean.

    Attributes
    ----------
    weight_variance, centre : Tensor

    Examples
    --------
    >>> class Square(bk.kernels.DotProduct):
    ...     def of_products(self, a, b, t):
    ...         return t**2
    >>> Square().gram([[1.0]], [[3.0]])
    array([[9.]])
    """

    def __init__(self, weight_variance: Any = None, centre: Any = None) -> None:
        super().__init__()
        self.weight_variance: Any = Parameter.of(weight_variance, "weight_variance", constraint="nonnegative")
        self.centre: Any = _centre(centre)

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        """The kernel's value, entry by entry."""
        raise NotImplementedError(f"{type(self).__name__} must define of_products(a, b, t).")

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        u = self.coordinates(x)
        v = u if x is z else self.coordinates(z)
        a = vecdot(u, u)
        return self.of_products(a[..., :, None], (a if u is v else vecdot(v, v))[..., None, :], u @ v.mT)

    def diag(self, x: Tensor) -> Tensor:
        a = vecdot(u := self.coordinates(x), u)
        return self.of_products(a, a, a)

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        weight = self._outer_weight()
        return self.of_products(weight * a, weight * b, weight * t)

    def initialize(self, x: Tensor) -> None:
        self.parameter("weight_variance").start_at(radius(x) ** -2)
        self.parameter("centre").start_at(x.mean(0))

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        self.parameter("weight_variance").start_at(1 / (float(a.mean()) or 1.0))

    def coordinates(self, x: Tensor) -> Tensor:
        """Rows whose plain inner product is ⟨x, z⟩."""
        weights = per_column(self.weight_variance, "weight_variance", x)
        return (x - per_column(self.centre, "centre", x)) * root(weights)

    def forget_columns(self) -> None:
        self.centre = _centre(None)
        if self.weight_variance.ndim:
            self.weight_variance = Parameter.of(None, "weight_variance", constraint="nonnegative")

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        if isinstance(centre := self._modules.get("centre"), Parameter):
            mark_origin(centre, "centre", columns)
        return super()._resolved(columns)

    def _outer_weight(self) -> Tensor:
        if self.parameter("centre").is_set:
            raise AlgebraError(
                f"{self!r} has a centre, which needs coordinates. As an outer kernel, leave it out."
            )
        return scalar(self, "weight_variance")


@documented
class Linear(DotProduct):
    """⟨x, z⟩. Its overall scale would repeat its weight in a sum, so only the ratios of w are learned.

    Attributes
    ----------
    weight_variance, centre : Tensor

    Examples
    --------
    >>> bk.kernels.Linear().gram([[1.0, 2.0]], [[3.0, 4.0]])
    array([[11.]])
    """

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return t

    def features(self, x: Tensor) -> Tensor:
        return self.coordinates(x)

    def search_coordinates(self, x: Tensor) -> list[Tensor]:
        return []

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        self.parameter("weight_variance").fix_overall_scale()

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        super().initialize_outer(a, t)
        self.parameter("weight_variance").fix_overall_scale()


@documented
class Polynomial(DotProduct):
    """(⟨x, z⟩ + offset)^degree.

    Parameters
    ----------
    degree : int, default=2
        The power, at least 1.
    offset : float or Parameter, optional
        It reads as 1 when left out.

    Attributes
    ----------
    weight_variance, offset, centre : Tensor

    Examples
    --------
    >>> bk.kernels.Polynomial(2).gram([[1.0]], [[3.0]])
    array([[16.]])
    """

    def __init__(
        self, degree: int = 2, weight_variance: Any = None, offset: Any = None, centre: Any = None
    ) -> None:
        super().__init__(weight_variance, centre)
        self.degree = whole_number(degree, "degree", minimum=1)
        self.offset: Any = Parameter.of(offset, "offset", constraint="nonnegative").require_scalar("offset")

    def of_products(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return torch.pow(t + self.offset, self.degree)


def _centre(centre: Any) -> Parameter:
    return Parameter.of(centre, "centre", default=0.0, constraint="real").freeze()
