"""Predictions: the global part from all the rows, and the rest by kriging from each row's own neighbours."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import StandIns
from bayeskern_engines.vecchia.global_part import GlobalPart
from bayeskern_engines.vecchia.kriging import factorised, neighbour_noise, solved
from bayeskern_engines.vecchia.search import ABSENT, Search

Moments = tuple[Tensor, Tensor]
Terms = Sequence[int | None]  # `None` stands for the whole kernel
BLOCK_VALUES = 2**20  # in the matrices and features of the neighbourhoods that are worked on at once
JOINT_NEIGHBOURS = 2048  # rows, given which the correlations of new rows are worked out
MOST_LEVERAGE = 0.999


class Local(NamedTuple):
    """Given v, f has the mean `mean` + `features`·v, and this `variance`: (rows, outputs[, features])."""

    mean: Tensor
    variance: Tensor
    features: Tensor

    @classmethod
    def joined(cls, blocks: Sequence["Local"]) -> "Local":
        return cls(*map(torch.cat, zip(*blocks, strict=True)))


class VecchiaProcess(bk.engines.Process):
    def __init__(self, model: Any, search: Search, solution: Any) -> None:
        super().__init__()
        self.kernel, self.search, self.solution = model.kernel, search, solution
        self.table, self.count = (table := model.table), model.n_prediction_neighbors
        self.global_part = GlobalPart(model.kernel, table, solution.pivots)
        self.features = solution.loc.new_empty(len(table), solution.loc.shape[1])
        for ranks in table.blocks():
            self.features[ranks] = self.global_part(table.rows(ranks))
        if solution.values is None:
            parts = [StandIns.of(model.likelihood, table.y[ranks]) for ranks in table.blocks()]
            values = torch.cat([part.values for part in parts])
            noise = torch.cat([part.noise for part in parts])
            self.stand_ins = StandIns(values, noise, parts[0].are_exact)
        else:
            self.stand_ins = StandIns(solution.values, solution.noise)
        prior_mean = torch.cat([model.mean(table.rows(ranks)) for ranks in table.blocks()])
        self.residuals = self.stand_ins.values - prior_mean

    def marginals(self, x: Tensor) -> Moments:
        mean, variance = self._with_global_part(
            self.local(x, self.global_part(x), self.search.around(x, self.count))
        )
        return mean[None], variance[None]

    def components(self, x: Tensor) -> list[Moments]:
        terms = range(len(self.kernel.parts))
        parts = self._in_blocks(x, self.global_part(x), self.search.around(x, self.count), terms)
        return [(mean[None], variance[None]) for mean, variance in map(self._with_global_part, parts)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        """Each row keeps its own mean and variance. Its neighbours and the others' give the correlations."""
        features, neighbours = self.global_part(x), self.search.around(x, self.count)
        local = self.local(x, features, neighbours)
        deviations = bk.geometry.root(local.variance).mT
        covariance = self._correlations(x, features, neighbours) * deviations[..., None] * deviations[:, None]
        spread = local.features.transpose(0, 1) @ self.solution.root
        yield self._with_global_part(local)[0], covariance + spread @ spread.mT

    def leave_one_out(self, x: Tensor, ranks: Tensor, count: int | None = None) -> Moments:
        """The row is no neighbour of itself, and its own factor is divided out of v's posterior."""
        local = self.local(x, self.global_part(x), self.search.around(x, count or self.count, without=ranks))
        mean, variance = self._with_global_part(local)
        is_in_table, ranks = ranks[:, None] < len(self.table), ranks.clamp_max(len(self.table) - 1)
        through_v = variance - local.variance
        leverage = is_in_table * through_v / (local.variance + self.stand_ins.noise[ranks])
        excess = 1 / (1 - leverage.clamp_max(MOST_LEVERAGE)) - 1
        return mean - excess * (self.residuals[ranks] - mean), variance + excess * through_v

    def local(self, x: Tensor, features: Tensor, neighbours: Tensor) -> Local:
        """The distribution of f at `x` given the global part, whose `features` these are."""
        return self._in_blocks(x, features, neighbours, [None])[0]

    def block_rows(self, count: int) -> int:
        """How many rows to work on at once, if each has so many neighbours."""
        count, (outputs, size) = min(count, len(self.table)), self.solution.loc.shape
        return max(BLOCK_VALUES // (count * (outputs * count + size + self.table.x.shape[1])), 1)

    def _in_blocks(self, x: Tensor, features: Tensor, neighbours: Tensor, terms: Terms) -> list[Local]:
        size = self.block_rows(neighbours.shape[1])
        blocks = (slice(start, start + size) for start in range(0, len(x), size))
        by_block = [self._of_terms(x[rows], features[rows], neighbours[rows], terms) for rows in blocks]
        return [Local.joined(parts) for parts in zip(*by_block, strict=True)]

    def _of_terms(self, x: Tensor, features: Tensor, neighbours: Tensor, terms: Terms) -> list[Local]:
        """R = K − φφᵀ is the covariance of the local part."""
        points = torch.cat([self.table.rows(neighbours), x[:, None]], 1)
        phi = torch.cat([self.features[neighbours], features[:, None]], 1)
        K = self.kernel.forward(points, points)
        R = torch.baddbmm(K, phi, phi.mT, alpha=-1)
        factor = factorised(
            R, neighbour_noise(self.stand_ins.noise[neighbours], neighbours), K.diagonal(dim1=1, dim2=2)
        )
        found = []
        for term in terms:
            own, last_row = features, R[:, -1:]
            if term is not None:
                own = self.global_part.of_term(term, features)
                last_row = self.global_part.terms[term].forward(x[:, None], points) - own[:, None] @ phi.mT
            (b,) = solved(factor, last_row[..., :-1])
            variance = (last_row[..., -1] - (b * last_row[..., :-1]).sum(-1)).clamp_min(0)
            found.append(
                Local((b * self.residuals[neighbours].mT).sum(-1), variance, own[:, None] - b @ phi[:, :-1])
            )
        return found

    def _with_global_part(self, local: Local) -> Moments:
        spread = local.features.transpose(0, 1) @ self.solution.root
        mean = local.mean + (local.features * self.solution.loc).sum(-1)
        return mean, local.variance + spread.square().sum(-1).mT

    def _correlations(self, x: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
        """Of the local part, (outputs, rows, rows), given every row's nearest neighbours together."""
        by_nearness = neighbours.mT[neighbours.mT != ABSENT].numpy(force=True)
        first = np.sort(np.unique(by_nearness, return_index=True)[1])[: max(JOINT_NEIGHBOURS, len(x))]
        ranks = torch.from_numpy(by_nearness[first]).to(x.device)
        z, phi = self.table.rows(ranks), self.features[ranks]
        Rzz, Rzx = self.kernel.forward(z, z) - phi @ phi.mT, self.kernel.forward(x, z).mT - phi @ features.mT
        Rxx, matrices = self.kernel.forward(x, x) - features @ features.mT, []
        rounding = bk.geometry.ROUNDING * self.kernel.diag(x) + torch.finfo(x.dtype).tiny
        for noise in self.stand_ins.noise[ranks].mT:
            explained = bk.linalg.solve_lower(bk.linalg.cholesky(Rzz + noise.diag())[0], Rzx)
            covariance = Rxx - explained.mT @ explained
            variances = covariance.diagonal()
            scales = variances.maximum(rounding).rsqrt() * (variances > rounding)
            matrices.append((covariance * scales * scales[:, None]).diagonal_scatter(torch.ones_like(scales)))
        return torch.stack(matrices)
