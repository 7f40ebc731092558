"""What takes a pass over all the rows: the posterior of the global part, and each row's stand-in."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import agreed
from bayeskern_engines.vecchia.global_part import chosen_pivots
from bayeskern_engines.vecchia.kriging import updated
from bayeskern_engines.vecchia.process import VecchiaProcess
from bayeskern_engines.vecchia.search import Search
from bayeskern_engines.vecchia.sites import best_stand_ins

MOST_SWEEPS = 30  # each refits every row's stand-in given the others, as in expectation propagation
SETTLED = 0.01  # they end once the mean of f typically moves by less than this share of its deviation
USUAL_PASSES = 12  # over the table, with stand-ins that are not exact
LEAST_SECONDS = 1e-6  # for a block, in case the clock has not moved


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
    """The process of a fitted model, by passes over as many of its rows as it has time for."""
    deadline = time.monotonic() + model.closing_seconds / model.draw.out_of
    table, outputs = model.table, model.mean(model.table.rows(slice(1))).shape[1]
    pivots = chosen_pivots(model.kernel, table, model.n_inducing)
    identity = torch.eye(sum(map(len, pivots)), dtype=torch.float64, device=table.x.device)
    prior = Solution(pivots, identity.new_zeros(outputs, len(identity)), identity.expand(outputs, -1, -1))
    f = VecchiaProcess(model, search, prior)
    blocks = _affordable(f, model.n_neighbors, deadline)
    _solve_global_part(f, blocks, model.n_neighbors)
    if f.stand_ins.are_exact:
        return f
    for _ in range(MOST_SWEEPS):
        change = _sweep(f, blocks, model)
        _solve_global_part(f, blocks, model.n_neighbors)
        if agreed(change < SETTLED or time.monotonic() > deadline):
            break
    f.solution = replace(f.solution, values=f.stand_ins.values, noise=f.stand_ins.noise)
    return f


def _affordable(f: VecchiaProcess, count: int, deadline: float) -> list[Tensor]:
    """The blocks of ranks that each pass covers. The first rows are a random sample of the table."""
    blocks = list(f.table.blocks(f.block_rows(count)))
    if math.isinf(deadline):
        return blocks
    for _ in range(2):  # the first time builds trees
        begun = time.monotonic()
        f.leave_one_out(f.table.rows(blocks[0]), blocks[0], count)
    seconds = (time.monotonic() - begun) * (1 if f.stand_ins.are_exact else USUAL_PASSES)
    return blocks[: agreed(max(int((deadline - time.monotonic()) / max(seconds, LEAST_SECONDS)), 1))]


def _solve_global_part(f: VecchiaProcess, blocks: list[Tensor], count: int) -> None:
    """Given v, each row's innovation is independent of the earlier ones'. So v is a regression on them."""
    outputs, size = f.solution.loc.shape
    if not size:
        return
    precision = torch.eye(size).to(f.features).repeat(outputs, 1, 1)
    shift = precision.new_zeros(outputs, size, 1)
    for ranks in blocks:
        x = f.table.rows(ranks)
        local = f.local(x, f.features[ranks], f.search.earlier(x, ranks, count))
        precisions = 1 / (local.variance + f.stand_ins.noise[ranks])
        weighted = (precisions[..., None] * local.features).permute(1, 2, 0)
        precision += weighted @ local.features.transpose(0, 1)
        shift += weighted @ (f.residuals[ranks] - local.mean).mT[..., None]
    factor = torch.stack([bk.linalg.cholesky(matrix)[0] for matrix in precision])
    root = torch.linalg.solve_triangular(factor.mT, torch.eye(size).to(factor), upper=True)
    f.solution = replace(f.solution, loc=(root @ (root.mT @ shift))[..., 0], root=root)


def _sweep(f: VecchiaProcess, blocks: list[Tensor], model: Any) -> float:
    """Each block already sees the new stand-ins of those before it. The result is how far f has moved."""
    squared_changes = []
    for ranks in blocks:
        x, old = f.table.rows(ranks), f.stand_ins[ranks]
        mean, variance = f.leave_one_out(x, ranks, model.n_neighbors)
        cavity = mean + (prior_mean := model.mean(x)), variance
        new = best_stand_ins(model.likelihood, f.table.y[ranks], *cavity, old)
        f.stand_ins.values[ranks], f.stand_ins.noise[ranks] = new.values, new.noise
        f.residuals[ranks] = new.values - prior_mean
        (before, _), (after, spread) = (updated(*cavity, each.values, each.noise) for each in (old, new))
        squared_changes.append(((after - before).square() / spread).nan_to_num(0.0))
    return float(torch.cat(squared_changes).mean().sqrt())
