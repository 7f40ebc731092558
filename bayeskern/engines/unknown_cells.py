"""f at rows with unknown cells: the mean and covariance of a mixture over the cells' plausible values."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from bayeskern.engines.donors import Donors
from bayeskern.engines.process import concatenated
from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.geometry import inverse_root, root

COMPLETIONS = 32  # of each such row
BLOCK_ROWS = 32  # whose completions are predicted together


class UnknownCells:
    """Rows `x`, of which some have `unknown` cells. Moments have the shape (draws, rows, outputs).

    A new case strays further from K known ones than they do from their own mean: its variance is
    (K + 1)/(K − 1) times theirs. Applied twice, that `inflation` gives a normal distribution about the 95 %
    interval of Student's t. That is done only if `is_linear`, since otherwise a wider f shifts the mean of y.
    """

    def __init__(self, donors: Donors, x: Tensor, unknown: Tensor, is_linear: bool) -> None:
        self.donors, self.x, self.unknown = donors, x, unknown
        self.complete, self.partial = ((unknown.any(1) == flag).nonzero()[:, 0] for flag in (False, True))
        K = donors.choices(x[self.partial], COMPLETIONS).clamp_min(2)[:, None]
        self.inflation = ((K + 1) / (K - 1)) ** (2 if is_linear else 1)
        self.excess = donors.excess * x[self.partial].isnan().any(1, keepdim=True).double()

    def averaged(self, function: Callable[[Tensor], list[Moments]], is_whole: bool = True) -> list[Moments]:
        """Each of the moments that `function` gives for complete rows: of the whole of f, or of its terms."""
        blocks = [function(self.x[self.complete])] if len(self.complete) else []
        inflations, excesses = self.inflation.split(BLOCK_ROWS), (is_whole * self.excess).split(BLOCK_ROWS)
        for points, inflation, excess in zip(self._completions(), inflations, excesses, strict=True):
            by_row = (map(_by_row, moments) for moments in function(points.flatten(0, 1)))
            blocks.append(
                [(m.mean(2), v.mean(2) + inflation * m.var(2, correction=0) + excess) for m, v in by_row]
            )
        order = torch.cat([self.complete, self.partial]).argsort()
        joined = (concatenated(by_block, 1) for by_block in zip(*blocks, strict=True))
        return [(means[:, order], variances[:, order]) for means, variances in joined]

    def joint(
        self, marginals: Callable[[Tensor], Moments], joint: Callable[[Tensor], Iterable[Moments]]
    ) -> Iterator[Moments]:
        """Each draw's mean and covariance, whose diagonal is that of `averaged`.

        One completion of each row stands for all in the covariance of f itself, which saves a matrix for each
        pair of them. The spread between completions is shared by rows that have the same new category.
        """
        means, variances = concatenated(
            (marginals(points.flatten(0, 1)) for points in self._completions()), 1
        )
        partial, shared = self.partial, self._shared()
        draws = zip(
            joint(self._representatives()),
            _by_row(means),
            _by_row(variances).mean(2) + self.excess,
            strict=True,
        )
        for (mean, covariance), by_completion, variance in draws:
            own = covariance.diagonal(dim1=1, dim2=2).mT[partial]
            capped = own.minimum(variance)
            scale = torch.ones_like(mean).index_put((partial,), root(capped) * inverse_root(own)).mT
            centre = by_completion.mean(1)
            deviations = (by_completion - centre[:, None]) * (self.inflation[:, None] / COMPLETIONS).sqrt()
            factor = torch.cat([deviations, root(variance - capped)[:, None]], 1)
            factor = factor.new_zeros(len(mean), *factor.shape[1:]).index_put((partial,), factor)
            between = torch.einsum("iso,jso->oij", factor, factor) * shared
            yield mean.index_put((partial,), centre), scale[..., None] * covariance * scale[:, None] + between

    def _completions(self) -> Iterator[Tensor]:
        return (self.donors.completions(x, COMPLETIONS) for x in self.x[self.partial].split(BLOCK_ROWS))

    def _representatives(self) -> Tensor:
        """`x` with one completion of each row. Different new categories rarely get the same one."""
        picks = (code_offsets(self.x, self.unknown)[self.partial] + COMPLETIONS // 2) % COMPLETIONS
        blocks = zip(self._completions(), picks.split(BLOCK_ROWS), strict=True)
        picked = [points.take_along_dim(pick[:, None, None], 1)[:, 0] for points, pick in blocks]
        return self.x.index_put((self.partial,), torch.cat(picked))

    def _shared(self) -> Tensor:
        """The fraction of two rows' unknown cells that are the same. No NaN is the same as another."""
        same = self.x.new_zeros(len(self.x), len(self.x))
        for position in self.donors.categories:
            codes = self.x[:, position].detach().where(self.unknown[:, position], torch.nan)
            same += codes[:, None] == codes
        scale = inverse_root(self.unknown.sum(1).double())
        return (scale[:, None] * same * scale).fill_diagonal_(1)


def code_offsets(x: Tensor, unknown: Tensor) -> Tensor:
    """For each row, an offset among its completions that depends on the codes of its new categories."""
    return (x.detach().where(unknown, 0.0).nan_to_num() % COMPLETIONS).sum(1).long()


def _by_row(moment: Tensor) -> Tensor:
    return moment.unflatten(1, (-1, COMPLETIONS))
