"""A learned covariance between categories, such as the outputs of a long table."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Gamma, Normal

from bayeskern import checks
from bayeskern.kernels.base import Kernel
from bayeskern.parameters import Parameter

USUAL_RANK = 4  # with which five outputs can have any correlations
SHARED = 0.9  # of the starting variance, at most; a κ of zero could not grow
FIRST_CORRELATION = 0.3
LOADING_UNIT = 0.5  # a typical change in an entry of W
MAX_CATEGORIES = 1000
OWN_SHAPE = 1.2  # of κ's prior; above 1, it keeps a few rows from suggesting a perfect correlation


class Coregional(Kernel):
    """B[s, t] for the categories s and t in one column, with B ∝ WWᵀ + diag(κ) (Bonilla et al. 2008).

    Times a kernel on the other columns, it gives each category a function, and learns how they move together.
    B has a mean diagonal of 1. A category that the fit did not see is independent of all others.

    Parameters
    ----------
    rank : int, optional
        The number of columns of W; by default one less than the number of categories, and at most 4.

    Attributes
    ----------
    loadings, own_variances : Tensor
        W and κ. They are point estimates under weak priors.
    matrix : Tensor
        B, with the categories in sorted order.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"x": [0.0, 1.0, 0.5, 2.0], "output": ["a", "a", "b", "b"]})
    >>> kernel = bk.kernels.RBF().on("x") * bk.kernels.Coregional().on("output")
    >>> model = bk.GPRegressor(kernel, max_steps=5).fit(table, [0.0, 1.0, -0.5, -2.0])
    """

    discrete = True
    gives_way = True  # to a user's own class of this name, which may be older

    def __init__(self, rank: int | None = None) -> None:
        super().__init__()
        self.rank = None if rank is None else checks.count("rank", rank)
        self.loadings = Parameter.of(Parameter(prior=Normal(0.0, 1.0)), "loadings", constraint="real")
        self.own_variances = Parameter.of(Parameter(prior=Gamma(OWN_SHAPE, 1.0)), "own_variances")

    def initialize_categories(self, counts: Sequence[int]) -> None:
        if len(counts) != 1:
            raise ValueError(f"Coregional reads one column; got {len(counts)}. Choose it with .on(column).")
        checks.limit(
            self, counts[0], MAX_CATEGORIES, "categories", "Number them from 0, or give them as text."
        )
        self._start_near(torch.eye(counts[0]).double().clamp_min(FIRST_CORRELATION))

    @property
    def matrix(self) -> Tensor:
        W, kappa = self._scaled()
        return W @ W.mT + kappa.diag()

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        (W_x, kappa), (W_z, _) = self._at(x), self._at(z)
        return W_x @ W_z.mT + kappa[..., None] * (x == z.mT)

    def diag(self, x: Tensor) -> Tensor:
        W, kappa = self._at(x)
        return W.square().sum(-1) + kappa

    def features(self, x: Tensor) -> Tensor:
        W, kappa = self._at(x)
        return torch.cat([W, kappa.sqrt()[..., None] * (x == torch.arange(len(self._scaled()[0])).to(x))], -1)

    def _scaled(self) -> tuple[Tensor, Tensor]:
        """W and κ at a mean diagonal of 1, since the term's weight sets the scale. Empty before a fit."""
        W, kappa = self.parameter("loadings").value, self.parameter("own_variances").value
        if not W.ndim:
            return W.new_zeros(0, 1), kappa.new_zeros(0)
        scale = (W.square().sum(1) + kappa).mean()
        return W / scale.sqrt(), kappa / scale

    def _at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's own W and κ. An unseen category has 0 and 1."""
        indices, (W, kappa) = x[..., 0], self._scaled()
        if x.shape[-1] != 1 or (checks.may_read(x) and ((indices < 0) | (indices != indices.round())).any()):
            raise ValueError(
                "Coregional takes one column of text, or of whole numbers from 0. Choose it with .on(column)."
            )
        indices = indices.clamp(0, len(W)).long()
        return torch.cat([W, W.new_zeros(1, W.shape[1])])[indices], torch.cat([kappa, W.new_ones(1)])[indices]

    def _start_near(self, correlation: Tensor) -> None:
        """Start W at the leading eigenvectors of `correlation`, and κ at the rest of its diagonal."""
        categories = len(correlation)
        usual_rank = min(categories - 1, USUAL_RANK) or 1
        rank = min(self.rank or usual_rank, categories)
        values, vectors = torch.linalg.eigh(correlation)
        W = vectors[:, -rank:] * values[-rank:].clamp_min(1 - SHARED).sqrt()
        W = W * (SHARED / W.square().sum(1, keepdim=True).clamp_min(1)).sqrt()
        self.parameter("loadings").start_at(W, unit=LOADING_UNIT)
        self.parameter("own_variances").start_at(1 - W.square().sum(1))

    def __repr__(self) -> str:
        return "Coregional()" if self.rank is None else f"Coregional(rank={self.rank})"
