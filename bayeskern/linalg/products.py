"""Products with a kernel's matrix that never store it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.binding import differentiable_tensors
from bayeskern.linalg.terms import Term, pull_back, tile
from bayeskern.linalg.tiles import lower_tiles, row_count
from bayeskern.workers import Team, team


@torch.no_grad()
def product(kernel: Any, x: Tensor, vectors: Tensor) -> Tensor:
    """k(x, x) @ vectors, without gradients, from the tiles of one triangle. Processes share the tiles.

    Parameters
    ----------
    kernel : Kernel
        A part of a model, which reads rows as tensors.
    x, vectors : Tensor
        The rows, and a matrix with a row for each.
    """
    members, terms = team(), list(kernel._terms(x, x))
    rows_first = vectors.mT.contiguous()  # BLAS is twice as fast with the short side first
    total = torch.zeros_like(rows_first)
    for rows, columns in lower_tiles(len(x), x.device)[_turns(members)]:
        values = tile(terms, rows, columns)
        total[:, columns].addmm_(rows_first[:, rows], values)
        if rows != columns:
            total[:, rows].addmm_(rows_first[:, columns], values.mT)
    members.add_up([total])
    return total.mT.contiguous()


def _turns(members: Team) -> slice:
    """This process's share of a list of tiles."""
    return slice(members.rank, None, members.size)


def cross_product(terms: Iterable[Term], vectors: Tensor) -> Tensor:
    """The terms' sum times `vectors`, a block of rows at a time."""

    def of(term: Term) -> Tensor:
        blocks = term.u.split(row_count(len(term.v), term.u.device))
        return term.weight * torch.cat([term.function(block, term.v) @ vectors for block in blocks])

    first, *others = map(of, terms)
    return sum(others, first)


def bilinear(kernel: Any, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Σⱼ leftⱼᵀ k(x, x) rightⱼ over the columns j. Its gradient reaches the kernel's parameters alone.

    Parameters
    ----------
    kernel : Kernel
        A part of a model, which reads rows as tensors.
    x, left, right : Tensor
        The rows, and two matrices with a row for each.
    """
    return _Bilinear.apply(kernel, x.detach(), left.detach(), right.detach(), *differentiable_tensors(kernel))


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, x: Tensor, left: Tensor, right: Tensor, *_: Tensor) -> Tensor:
        ctx.kernel, ctx.members = kernel, team()  # the backward pass may run in another thread
        ctx.save_for_backward(x, left, right)
        return (left * product(kernel, x, right)).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, left, right = ctx.saved_tensors
        a, b = torch.cat([left, right], 1) * upstream / 2, torch.cat([right, left], 1)
        _, *found = pull_back(
            ctx.kernel, x, lambda rows, columns: a[rows] @ b[columns].mT, _turns(ctx.members)
        )
        pairs = zip(differentiable_tensors(ctx.kernel), found, strict=True)
        gradients = [torch.zeros_like(tensor) if gradient is None else gradient for tensor, gradient in pairs]
        ctx.members.add_up(gradients)
        return None, None, None, None, *gradients
