"""A GP given its values at some points."""

from functools import cached_property, partial

import torch
from torch import Tensor

from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.factors import ridged_cholesky, solve_lower, symmetric_root
from bayeskern.linalg.geometry import ROUNDING
from bayeskern.linalg.tiles import in_groups

PANEL, MAX_PANELS = 256, 16  # the least width of a triangular matrix's slices, and their largest number


class Conditional:
    """f given u = Lv, where LLᵀ = Kuu and each output's v is N(loc, root rootᵀ).

    The mean is Kfu α and the variance var f − |Kfu W|², with α = L⁻ᵀloc, W = L⁻ᵀB and BBᵀ = I − root rootᵀ.
    A product WWᵀ would square the condition number, and small variances would be lost.

    Parameters
    ----------
    factor : tensor of shape (M, M)
        L.
    loc, root : tensors of shapes (outputs, M) and (outputs, M, M)
        Without a root, v is `loc`.
    jitter : float
        What was added to the diagonal of Kuu, for the fit's report.

    Examples
    --------
    >>> bk.engines.Conditional(torch.eye(1), torch.ones(1, 1)).moments(torch.ones(1, 1) / 2, torch.ones(1))
    (tensor([[0.5000]]), tensor([[0.7500]]))
    """

    def __init__(self, factor: Tensor, loc: Tensor, root: Tensor | None = None, jitter: float = 0.0) -> None:
        self.factor, self.loc, self.root, self.jitter = factor, loc, root, jitter
        self.alpha = torch.linalg.solve_triangular(factor.mT, loc.mT, upper=True)

    def moments(self, Kfu: Tensor, prior_variance: Tensor) -> Moments:
        """The means and variances of f, of shape (rows, outputs), from `Kfu` and each `prior_variance`."""
        mean, variance = Kfu @ self.alpha, prior_variance
        for panel in self._panels:
            variance = variance - in_groups(partial(_squared_norms, Kfu), panel, panel.shape[1] * len(Kfu))
        return mean, variance.clamp_min(0).mT.expand_as(mean)

    def joint(self, Kfu: Tensor, Kff: Tensor) -> Moments:
        """Its mean, and its covariance of shape (outputs, rows, rows), from `Kfu` and `Kff`."""
        projection = solve_lower(self.factor, Kfu.mT).mT
        covariance = (Kff - projection @ projection.mT).expand(len(self.loc), -1, -1)
        if self.root is not None:
            spread = projection @ self.root
            covariance = covariance + spread @ spread.mT
        return projection @ self.loc.mT, covariance

    @cached_property
    @torch.inference_mode(False)
    def _panels(self) -> list[Tensor]:
        """Wᵀ is lower triangular, so slices of its rows without their zeros halve the work."""
        factor, root, size = self.factor, self.root, len(self.factor)
        if root is not None:
            upper = in_groups(_root_of_explained, root, size**2)
        panels, width = [], max(PANEL, -(-size // MAX_PANELS))
        for start in range(0, size, width):
            end = min(start + width, size)
            if root is None:
                columns = factor.new_zeros(1, end, end - start)
                columns[0, start:].fill_diagonal_(1)
            else:
                columns = upper[:, :end, start:end]
            panels.append(torch.linalg.solve_triangular(factor[:end, :end].mT, columns, upper=True).mT)
        return panels


def _squared_norms(Kfu: Tensor, panel: Tensor) -> Tensor:
    product = panel @ Kfu.mT[: panel.shape[-1]]
    return (product.square() if product.requires_grad else product.square_()).sum(1)


def _root_of_explained(root: Tensor) -> Tensor:
    """An upper triangular B with BBᵀ = I − root rootᵀ. Reversing the order turns a lower factor into one."""
    identity = torch.diag(torch.ones_like(root[0, 0]))
    explained = (identity - root @ root.mT).flip(-2, -1)
    lower = ridged_cholesky(explained + ROUNDING * identity, ridge=0)
    if lower.isnan().any():  # rounding has made it indefinite; this way is ten times as slow
        lower = torch.linalg.qr(symmetric_root(explained).mT, mode="r").R.mT
    return lower.flip(-2, -1)


class Columnwise:
    """Outputs that differ in their noise, and so have a `Conditional` each."""

    def __init__(self, parts: list[Conditional]) -> None:
        self.parts, self.jitter = parts, max(part.jitter for part in parts)
        self.alpha = torch.cat([part.alpha for part in parts], 1)

    def moments(self, Kfu: Tensor, prior_variance: Tensor) -> Moments:
        means, variances = zip(*(part.moments(Kfu, prior_variance) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(variances, 1)

    def joint(self, Kfu: Tensor, Kff: Tensor) -> Moments:
        means, covariances = zip(*(part.joint(Kfu, Kff) for part in self.parts), strict=True)
        return torch.cat(means, 1), torch.cat(covariances)
