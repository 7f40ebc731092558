"""A GP given its values at some points."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.engines.posterior import Moments
from bayeskern.linalg.cholesky import solve_lower, symmetric_root
from bayeskern.linalg.quadratic import quadratic_forms

PANEL, MAX_PANELS = 256, 16  # the least width of a triangular matrix's slices, and their largest number


class Conditional(NamedTuple):
    """f given u = Lv, with v ~ N(loc, root rootᵀ) for each output, or v = loc if there is no root."""

    factor: Tensor
    loc: Tensor
    root: Tensor | None = None
    jitter: float = 0.0

    def project(self, cross: Tensor) -> Tensor:
        """A = cov(f, u) L⁻ᵀ."""
        return solve_lower(self.factor, cross.mT).mT

    def moments(self, projection: Tensor, diagonal: Tensor) -> Moments:
        mean = projection @ self.loc.mT
        if self.root is None:
            variance = (diagonal - torch.linalg.vecdot(projection, projection))[:, None]
        else:
            explained = torch.diag(torch.ones_like(self.loc[0])) - self.root @ self.root.mT
            variance = diagonal[:, None] - quadratic_forms(projection, explained)
        return mean, variance.clamp_min(0).expand_as(mean)

    def covariance(self, projection: Tensor, prior: Tensor) -> Tensor:
        covariance = (prior - projection @ projection.mT).expand(len(self.loc), -1, -1)
        if self.root is None:
            return covariance
        spread = projection @ self.root
        return covariance + spread @ spread.mT


class Predictor:
    """A `Conditional`'s moments by matrix products alone, which are faster than its triangular solves.

    For c = cov(f, u), the mean is cα and the variance var f − |cW|², with α = L⁻ᵀloc, W = L⁻ᵀB and
    BBᵀ = I − root rootᵀ. A product WWᵀ would square the condition number, and small variances would be lost.
    """

    def __init__(self, conditional: Conditional) -> None:
        self.conditional, self.jitter = conditional, conditional.jitter
        self.alpha = torch.linalg.solve_triangular(conditional.factor.mT, conditional.loc.mT, upper=True)

    def moments(self, cross: Tensor, diagonal: Tensor) -> Moments:
        mean, variance, columns = cross @ self.alpha, diagonal, cross.mT
        rows, outputs = mean.shape
        for panel in self._panels:
            product = panel @ columns[: panel.shape[1]]
            variance = variance - product.mul_(product).view(outputs, -1, rows).sum(1)
        return mean, variance.clamp_min_(0).mT

    def joint(self, cross: Tensor, prior: Tensor) -> Moments:
        projection = self.conditional.project(cross)
        return projection @ self.conditional.loc.mT, self.conditional.covariance(projection, prior)

    @cached_property
    def _panels(self) -> list[Tensor]:
        """Wᵀ is lower triangular, so slices of its rows without their zeros halve the work.

        A panel holds such a slice for each output.
        """
        factor, root = self.conditional.factor, self.conditional.root
        size = len(factor)
        if root is not None:
            # Rounding can make this indefinite, so Cholesky will not do. Reversing gives an upper triangle.
            explained = torch.diag(torch.ones_like(factor[0])) - root @ root.mT
            upper = torch.linalg.qr(symmetric_root(explained).flip(-2).mT, mode="r").R.mT.flip(-2, -1)
        panels, width = [], max(PANEL, -(-size // MAX_PANELS))
        for start in range(0, size, width):
            end = min(start + width, size)
            if root is None:
                columns = factor.new_zeros(end, end - start)
                columns[start:].fill_diagonal_(1)
            else:
                columns = upper[:, :end, start:end].transpose(0, 1).flatten(1)
            panels.append(torch.linalg.solve_triangular(factor[:end, :end].mT, columns, upper=True).mT)
        return panels


class SeparatePredictors:
    """Outputs that differ in their noise, and so have a factor each."""

    def __init__(self, parts: list[Predictor]) -> None:
        self.parts, self.jitter = parts, max(part.jitter for part in parts)
        self.alpha = torch.cat([part.alpha for part in parts], 1)

    def moments(self, cross: Tensor, diagonal: Tensor) -> Moments:
        means, variances = zip(*(part.moments(cross, diagonal) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(variances, 1)

    def joint(self, cross: Tensor, prior: Tensor) -> Moments:
        means, covariances = zip(*(part.joint(cross, prior) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(covariances)
