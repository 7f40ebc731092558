"""A kernel's matrix as a weighted sum of terms, whose inputs are prepared once for all of its tiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bayeskern.binding import bind, differentiable_tensors
from bayeskern.linalg.radial import Radial
from bayeskern.linalg.tiles import lower_tiles


class Term(NamedTuple):
    """weight × function(u, v). Any rows of u and v give that part of the matrix."""

    weight: Tensor
    function: Callable[[Tensor, Tensor], Tensor]
    u: Tensor
    v: Tensor

    def matrix(self, rows: slice, dtype: torch.dtype) -> Tensor:
        """Some rows, without the weight."""
        if isinstance(self.function, Radial):
            return self.function(self.u[rows], self.v, dtype)
        return self.function(self.u[rows], self.v).to(dtype)


class Mixture(torch.autograd.Function):
    """Σ weightsₖ matricesₖ, in half the passes that autograd would make."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, *matrices: Tensor) -> Tensor:
        ctx.save_for_backward(weights, *matrices)
        total = matrices[0] * weights[0]
        for weight, matrix in zip(weights[1:], matrices[1:], strict=True):
            total.addcmul_(matrix, weight)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        (weights, *matrices), flat = ctx.saved_tensors, upstream.reshape(-1)
        of_weights = torch.stack([matrix.reshape(-1).dot(flat) for matrix in matrices])
        return of_weights, *(upstream * weight for weight in weights)


def tile(terms: list[Term], rows: slice, columns: slice, out: Tensor | None = None) -> Tensor:
    """Part of the terms' sum. It is formed in place, so it has no gradient."""
    values = ((weight, function(u[rows], v[columns])) for weight, function, u, v in terms)
    total = torch.mul(*next(values), out=out)
    for weight, value in values:
        total.addcmul_(weight, value)
    return total


@torch.enable_grad()
def pull_back(
    kernel: Any, x: Tensor, slope: Callable[[slice, slice], Tensor], share: slice = slice(None)
) -> list[Tensor | None]:
    """The gradient of Σ S ∘ k(x, x), for x and then for each of `differentiable_tensors(kernel)`.

    S is symmetric, and `slope` gives its tiles. One tile of one term is in memory at a time. Only a `share`
    of the list of tiles is summed.
    """
    originals = differentiable_tensors(kernel)
    leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in (x, *originals)]
    terms = list(bind(kernel, zip(originals, leaves[1:], strict=True))._terms(leaves[0], leaves[0]))
    cuts = _Cuts()
    for rows, columns in lower_tiles(len(x), x.device)[share]:
        with torch.no_grad():
            slopes = slope(columns, rows).reshape(-1)
        mirrored = 1.0 if rows == columns else 2.0
        for weight, function, u, v in terms:
            values = function(cuts.of(u, columns), cuts.of(v, rows)).reshape(-1)
            if (total := mirrored * cuts.of(weight) * values.dot(slopes)).requires_grad:
                total.backward()
    cuts.backward()
    return [leaf.grad for leaf in leaves]


class _Cuts:
    """Gathers the gradients of blocks of rows, so that whatever prepared them is differentiated only once."""

    def __init__(self) -> None:
        self._leaves: dict[tuple[int, int | None], tuple[Tensor, Tensor]] = {}

    def of(self, tensor: Tensor, rows: slice | None = None) -> Tensor:
        key = id(tensor), None if rows is None else rows.start
        if key not in self._leaves:
            block = tensor if rows is None else tensor[rows]
            self._leaves[key] = block, block.detach().clone().requires_grad_(block.requires_grad)
        return self._leaves[key][1]

    def backward(self) -> None:
        reached = [(block, leaf.grad) for block, leaf in self._leaves.values() if leaf.grad is not None]
        torch.autograd.backward([block for block, _ in reached], [slope for _, slope in reached])
