"""The kernel that a large table gets if its user names none."""

from typing import Any

from torch import Tensor

import bayeskern as bk
from bayeskern.kernels import Matern

SMOOTH, *ROUGHER = (Matern(nu).profile for nu in (2.5, 1.5, 0.5))
FIRST_RATIOS = (4.0, 32.0)


class MultiscaleMatern(bk.kernels.Stationary):
    """A weighted mean of the Matérn kernels with ν = 5/2, 3/2 and 1/2, each at a scale of its own.

    Many rows show a function at many scales. A kernel with only one would fit the finest, and so know nothing
    of the middle of a gap.

    Parameters
    ----------
    lengthscale : float, array-like or Parameter, optional
        That of ν = 5/2, one value or one for each column. Left out, a fit learns one for each column.
    ratios, shares : pair of floats or Parameter, optional
        For ν = 3/2 and 1/2, the lengthscale and the weight, each over that of ν = 5/2.

    Attributes
    ----------
    lengthscale, ratios, shares : Tensor

    Examples
    --------
    >>> bk.kernels.MultiscaleMatern(1.0).gram([[0.0]], [[0.0], [32.0]]).round(3)
    array([[1.   , 0.123]])
    """

    gives_way = True  # to a user's own class of this name, which may be older

    def __init__(self, lengthscale: Any = None, ratios: Any = None, shares: Any = None) -> None:
        super().__init__(lengthscale)
        self.ratios: Any = bk.Parameter.of(FIRST_RATIOS if ratios is None else ratios, "ratios")
        self.shares: Any = bk.Parameter.of(
            (1.0, 1.0) if shares is None else shares, "shares", constraint="nonnegative"
        )
        for name in ("ratios", "shares"):
            if getattr(self, name).shape != (len(ROUGHER),):
                raise ValueError(
                    f"{name} needs two values, for nu=1.5 and nu=0.5; got {self.parameter(name)!r}."
                )

    def profile(self, r2: Tensor) -> Tensor:
        total, shares = SMOOTH(r2), self.shares
        for profile, ratio, share in zip(ROUGHER, self.ratios, shares, strict=True):
            total = total.addcmul(share, profile(r2 * ratio**-2))
        return total * (1 / (1 + shares.sum()))


def with_more_scales(kernel: Any) -> Any:
    """The kernel with each Matérn replaced by a multiscale one, which keeps its lengthscales and name."""
    for old in [part for part in kernel.modules() if type(part) is Matern]:
        new = MultiscaleMatern()
        new.lengthscale = old.parameter("lengthscale")
        kernel = kernel.replace(old, new.named("Matern"))
    return kernel
