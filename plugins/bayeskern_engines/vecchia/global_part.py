"""The part of each term that a few of the rows explain: k(x, z) = φ(x)·φ(z) + what is left to neighbours."""

from typing import Any

import torch
from torch import Tensor, nn

import bayeskern as bk
from bayeskern_engines.vecchia.table import OrderedTable

CANDIDATES = 2048  # rows, of which the inducing points are chosen
MOST_VALUES = 2**25  # the features of all rows are kept, and take 270 MB at most
AHEAD = 15  # likely next pivots, whose rows of the kernel are evaluated along with a pivot's
EXHAUSTED = 1e-7  # no pivot is taken that has less than this share of the term's variance left
LEAST_EXPLAINED = 0.3  # a term whose points explain a smaller share is all detail, and gets none


class GlobalPart(nn.Module):
    """Nyström's features φ of each term, side by side. The `pivots` are the ranks of its inducing points."""

    def __init__(self, kernel: Any, table: OrderedTable, pivots: list[Tensor]) -> None:
        super().__init__()
        self.terms: Any = nn.ModuleList(kernel.summands)
        self.points, self.widths = [table.rows(ranks) for ranks in pivots], [len(ranks) for ranks in pivots]
        self.factors = [
            bk.linalg.cholesky(term.forward(Z, Z))[0] if len(Z) else Z[:, :0]
            for term, Z in zip(self.terms, self.points, strict=True)
        ]

    def forward(self, x: Tensor) -> Tensor:
        blocks = (
            bk.linalg.solve_lower(factor, term.forward(x, Z).mT).mT
            for term, Z, factor in zip(self.terms, self.points, self.factors, strict=True)
            if len(Z)
        )
        return torch.cat([x[:, :0], *blocks], 1)

    def of_term(self, term: int, features: Tensor) -> Tensor:
        """These features, with zeros in the places of the other terms'."""
        start, places = sum(self.widths[:term]), torch.arange(features.shape[-1], device=features.device)
        return features * ((start <= places) & (places < start + self.widths[term]))


def chosen_pivots(kernel: Any, table: OrderedTable, count: int) -> list[Tensor]:
    """Each term's, at most `count` in all. Terms that need few, such as trends, leave more to the rest."""
    count, x = min(count, CANDIDATES, MOST_VALUES // len(table)), table.rows(slice(CANDIDATES))
    pivots = [_greedy_pivots(term, x, count) for term in kernel.parts]
    for done, term in enumerate(sorted(range(len(pivots)), key=lambda term: len(pivots[term]))):
        pivots[term] = pivots[term][: count // (len(pivots) - done)]
        count -= len(pivots[term])
    return pivots


def _greedy_pivots(kernel: Any, x: Tensor, count: int) -> Tensor:
    """The pivots of a greedy Cholesky factorisation: each is the row that the earlier ones explain least.

    Their order lets `chosen_pivots` keep any first few, which the iterative engine's random blocks would not.
    """
    left = kernel.diag(x).clone()
    prior, factor, pivots = float(left.mean()), x.new_zeros(count, len(x)), []
    known: dict[int, Tensor] = {}
    for row in factor:
        if not left[pivot := int(left.argmax())] > EXHAUSTED * prior:
            break
        if pivot not in known:  # a call may cost far more than a row, so the next likely pivots come along
            likely = [pivot, *left.topk(min(AHEAD, len(x))).indices.tolist()]
            known = dict(zip(likely, kernel.forward(x[likely], x), strict=True))
        covariances = known[pivot] - factor[:, pivot] @ factor
        left -= row.copy_(covariances * left[pivot].rsqrt()).square()
        pivots.append(pivot)
    on_others = float(left.sum()) / max(len(x) - len(pivots), 1)
    is_useful = on_others < (1 - LEAST_EXPLAINED) * prior
    return torch.tensor(pivots if is_useful else [], dtype=torch.long, device=x.device)
