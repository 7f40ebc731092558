"""What takes a pass over all the rows: the posterior of the global part, and each row's stand-in."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import StandIns
from bayeskern_engines.vecchia.global_part import chosen_pivots
from bayeskern_engines.vecchia.process import VecchiaProcess
from bayeskern_engines.vecchia.search import Search
from bayeskern_engines.vecchia.sites import best_stand_ins

SWEEPS = 4  # in which every row's stand-in answers to the others', as in expectation propagation


@dataclass(frozen=True)
class Solution:
    """f = φ·v + a local part, where v ~ N(`loc`, `root` `root`ᵀ) for each output.

    `values` and `noise` are the rows' stand-ins, unless those are exact and so quick to work out again.
    """

    pivots: list[Tensor]
    loc: Tensor
    root: Tensor
    values: Tensor | None = None
    noise: Tensor | None = None

    saved_as = "VecchiaSolution"


def solved_process(model: Any, search: Search) -> VecchiaProcess:
    """It leaves its `Solution` with the model."""
    table, outputs = model.table, model.mean(model.table.rows(slice(1))).shape[1]
    pivots = chosen_pivots(model.kernel, table, model.n_inducing)
    identity = torch.eye(sum(map(len, pivots)), dtype=torch.float64, device=table.x.device)
    prior = Solution(pivots, identity.new_zeros(outputs, len(identity)), identity.expand(outputs, -1, -1))
    f = VecchiaProcess(model, search, prior)
    _solve_global_part(f, model)
    for _ in range(0 if f.stand_ins.are_exact else SWEEPS):
        _sweep(f, model)
        _solve_global_part(f, model)
    if not f.stand_ins.are_exact:
        f.solution = replace(f.solution, values=f.stand_ins.values, noise=f.stand_ins.noise)
    return f


def _solve_global_part(f: VecchiaProcess, model: Any) -> None:
    """Given v, each row's innovation is independent of the earlier ones'. So v is a regression on them."""
    outputs, size = f.solution.loc.shape
    if not size:
        return
    precision = torch.eye(size).to(f.features).repeat(outputs, 1, 1)
    shift = precision.new_zeros(outputs, size, 1)
    for ranks in f.table.blocks(f.block_rows(model.n_neighbors), below=model.closing_rows):
        x = f.table.rows(ranks)
        local = f.local(x, f.features[ranks], f.search.earlier(x, ranks, model.n_neighbors))
        precisions = 1 / (local.variance + f.stand_ins.noise[ranks])
        weighted = (precisions[..., None] * local.features).permute(1, 2, 0)
        precision += weighted @ local.features.transpose(0, 1)
        shift += weighted @ (f.residuals[ranks] - local.mean).mT[..., None]
    factor = torch.stack([bk.linalg.cholesky(matrix)[0] for matrix in precision])
    root = torch.linalg.solve_triangular(factor.mT, torch.eye(size).to(factor), upper=True)
    f.solution = replace(f.solution, loc=(root @ (root.mT @ shift))[..., 0], root=root)


def _sweep(f: VecchiaProcess, model: Any) -> None:
    """Each block of rows already sees the new stand-ins of the blocks before it."""
    values, noise, _ = f.stand_ins
    for ranks in f.table.blocks(f.block_rows(model.n_neighbors), below=model.closing_rows):
        x, start = f.table.rows(ranks), StandIns(values[ranks], noise[ranks])
        mean, variance = f.leave_one_out(x, ranks, model.n_neighbors)
        best = best_stand_ins(model.likelihood, f.table.y[ranks], model.mean(x) + mean, variance, start)
        values[ranks], noise[ranks], f.residuals[ranks] = best.values, best.noise, best.values - model.mean(x)
