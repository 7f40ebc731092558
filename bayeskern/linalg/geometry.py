"""Distances, roots and angles whose gradients stay finite at equal and zero vectors."""

import math

import torch
from torch import Tensor

from bayeskern.glossary import documented

ROUNDING = 64 * torch.finfo(torch.float64).eps
"""Kernel values this close, relatively, are taken to be equal."""
NEGLIGIBLE = 1e-150
"""Squared lengths below this count as zero: dividing by their square would overflow."""
IGNORED = 1e60
"""The spread of a constant column."""


def squared_distance(u: Tensor, v: Tensor) -> Tensor:
    """|u − v|² between the rows of two centred tensors, floored so that its root has a gradient.

    Parameters
    ----------
    u, v : Tensor
        The two sets of rows, of shapes `(n, d)` and `(m, d)`. The result is `(n, m)`.
    """
    return lifted_distance(*lifted(u, v))


def lifted(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Longer rows, whose inner products are the squared distances. A single column stays as it is."""
    if u.shape[-1] == 1:
        return u, v
    shrink = shrinkage(u)
    uu = shrink * (u * u).sum(-1).unsqueeze(-2)
    vv = uu if u is v else shrink * (v * v).sum(-1).unsqueeze(-2)
    # Stored column by column, which makes the products of the backward pass twice as fast.
    left = torch.cat([-2 * u.mT, uu, torch.ones_like(uu)], -2)
    return left.mT, torch.cat([v.mT, torch.ones_like(vv), vv], -2).mT


def shrinkage(u: Tensor) -> float:
    """A factor on squared norms that outweighs their rounding, so equal rows get no positive distance."""
    return 1 - (4 + math.sqrt(u.shape[-1])) * torch.finfo(u.dtype).eps


def lifted_distance(left: Tensor, right: Tensor) -> Tensor:
    r2 = (left - right.mT).square() if left.shape[-1] == 1 else left @ right.mT
    return torch.threshold_(r2, NEGLIGIBLE, NEGLIGIBLE)  # a clamp, with a cheaper gradient


def root(square: Tensor) -> Tensor:
    """√square, with gradient zero at zero.

    Parameters
    ----------
    square : Tensor
        The values to take the root of. A negative one counts as zero.
    """
    return torch.threshold(torch.threshold(square, NEGLIGIBLE, NEGLIGIBLE).sqrt(), 2 * NEGLIGIBLE**0.5, 0.0)


def inverse_root(square: Tensor) -> Tensor:
    """1/√square, and zero at zero."""
    return torch.threshold(square, NEGLIGIBLE, math.inf).rsqrt()


def cosine(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """t/√(ab); a zero vector is orthogonal to everything.

    Parameters
    ----------
    a, b, t : Tensor
        The products x·x, z·z and x·z, in shapes that broadcast together.
    """
    return t * inverse_root(a) * inverse_root(b)


def angle(u: Tensor, v: Tensor) -> Tensor:
    """The angles between rows, to full precision near 0 and π, where an arc cosine loses half its digits."""
    u, v = (w * inverse_root(w.square().sum(-1, keepdim=True)) for w in (u, v))
    chords = (torch.cdist(u, w, compute_mode="donot_use_mm_for_euclid_dist") for w in (v, -v))
    apart, together = (torch.where(chord > ROUNDING, chord, 0.0) for chord in chords)
    both_zero = apart + together == 0
    return 2 * torch.atan2(apart + both_zero, together + both_zero)


@documented
def spread(x: Tensor) -> Tensor:
    """Each column's standard deviation. A constant column gets a huge one, which makes a kernel ignore it."""
    return torch.where(varies(x), x.std(0, correction=0), IGNORED)


@documented
def varies(x: Tensor) -> Tensor:
    """Which columns differ between rows by more than rounding."""
    low, high = x.aminmax(dim=0)
    return high - low > 4 * torch.finfo(x.dtype).eps * torch.maximum(low.abs(), high.abs())


@documented
def radius(x: Tensor) -> Tensor:
    """The length for each column that gives centred rows a mean squared norm of one."""
    return spread(x) * varies(x).sum(dtype=x.dtype).clamp_min(1).sqrt()


def divisor(sizes: Tensor) -> Tensor:
    """The sizes, with 1 in place of those too small to divide by."""
    return sizes.where(sizes > NEGLIGIBLE**0.5, 1.0)


def is_divisor(size: float) -> bool:
    """Whether it is finite, and large enough to divide by."""
    return NEGLIGIBLE**0.5 < size < math.inf
