"""The M inducing variables u of a shallow GP: its values at some points, or the weights of features.

Every covariance is linear in the kernel weights, so each is given term by term and can be mixed for any draw.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bayeskern.kernels.against import against
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum, weighted_sum
from bayeskern.linalg.geometry import divisor, spread, varies
from bayeskern.linalg.terms import Mixture
from bayeskern.parameters import Parameter, fixed

FEWEST_CANDIDATES, MOST_CANDIDATES = 4, 20  # candidate rows for each inducing point
SEEDING_VALUES = 2**20  # cells in all the candidates, which k-means++ reads again for each point
POINT_UNIT = 0.5  # a typical move of an inducing point, in its column's deviations


class Basis(nn.Module):
    size: int
    tolerance = 2e-3  # of a fit, in nats for each row

    def Kuu(self) -> list[Tensor]:
        raise NotImplementedError

    def Kff(self, x: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def Kfu_and_variance(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        raise NotImplementedError

    def mixed(self, weights: Tensor, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """Kuu, Kfu and var f at these weights. Kfu may be rounded to `dtype`."""
        Kuu, Kfu, variance = (
            weighted_sum(weights, terms) for terms in (self.Kuu(), *self.Kfu_and_variance(x))
        )
        return Kuu, Kfu, variance

    def prepared(self) -> Callable[[Tensor], Any]:
        """A faster `Kfu_and_variance`, for final parameters and rows that need no gradient."""
        return self.Kfu_and_variance


class Points(Basis):
    """u = f(Z). Z stays inside the training range, where the kernel is sure to be defined."""

    low: Tensor
    high: Tensor

    def __init__(self, kernel: Sum, points: Parameter, x: Tensor) -> None:
        super().__init__()
        self.terms: Any = nn.ModuleList(kernel.parts)
        self.points, self.size = points, len(points.start)
        self.register_buffer("low", x.amin(0))
        self.register_buffer("high", x.amax(0))

    @classmethod
    def at(cls, kernel: Sum, x: Tensor) -> "Points":
        return cls(kernel, fixed(x), x)

    @classmethod
    def inducing(cls, kernel: Sum, x: Tensor, count: int, sampler: Sampler) -> "Points":
        """Every distinct row if there are few; otherwise k-means++ seeds, learned in continuous columns."""
        from sklearn.cluster import kmeans_plusplus  # slow to import

        for_each = min(max(SEEDING_VALUES // (count * x.shape[1]), FEWEST_CANDIDATES), MOST_CANDIDATES)
        candidates = sampler.rows(x, for_each * count)
        if len(candidates) <= count:
            return cls(kernel, fixed(candidates), x)
        use = set(kernel._column_use(range(x.shape[1])))
        numeric = [position for position in range(x.shape[1]) if (position, False) in use]
        movable = torch.zeros_like(x[0])
        movable[[position for position in numeric if (position, True) not in use]] = 1
        # Codes have no distances, so their order of appearance stands in.
        coordinates = candidates.numpy(force=True).copy()
        for position in {position for position, is_code in use if is_code}:
            _, first, inverse = np.unique(coordinates[:, position], return_index=True, return_inverse=True)
            coordinates[:, position] = first.argsort().argsort()[inverse]
        read = torch.from_numpy(coordinates[:, sorted({position for position, _ in use}) or [0]])
        seed = int(sampler.generator.integers(2**31))
        _, chosen = kmeans_plusplus(((read - read.mean(0)) / spread(read)).numpy(), count, random_state=seed)
        points = Parameter.of(candidates[chosen], "inducing points", constraint="real")
        points.start_at(0.0, unit=POINT_UNIT * movable * varies(x) * spread(x))
        return cls(kernel, points, x)

    def cover(self, x: Tensor) -> None:
        """Let the points move within the range of these rows too."""
        if not self.points.is_fixed:  # restart them, or those clamped at the old edge would jump
            unit = self.points.unit
            self.points = Parameter.of(self.positions, "inducing points", constraint="real")
            self.points.start_at(0.0, unit=unit)
        self.low, self.high = self.low.minimum(x.amin(0)), self.high.maximum(x.amax(0))

    def Kuu(self) -> list[Tensor]:
        return self.Kff(self.positions)

    def Kff(self, x: Tensor) -> list[Tensor]:
        return [term.forward(x, x) for term in self.terms]

    def Kfu_and_variance(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return [term.forward(x, self.positions) for term in self.terms], [term.diag(x) for term in self.terms]

    def mixed(self, weights: Tensor, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """All the terms see one tensor, so an input map that they share is evaluated once."""
        z = self.positions
        both = torch.cat([z, x])
        by_part = [list(part._terms(both, both)) for part in self.terms]
        terms = [term._replace(v=term.v[: len(z)]) for some in by_part for term in some]
        scales = torch.stack(
            [w * term.weight for w, some in zip(weights, by_part, strict=True) for term in some]
        )
        Kuu = Mixture.apply(scales, *(term.matrix(slice(len(z)), torch.float64) for term in terms))
        Kfu = Mixture.apply(scales, *(term.matrix(slice(len(z), None), dtype) for term in terms))
        return Kuu, Kfu, weighted_sum(weights, (term.diag(both) for term in self.terms))[len(z) :]

    def prepared(self) -> Callable[[Tensor], Any]:
        terms = [against(term, self.positions) for term in self.terms]
        return lambda x: tuple(zip(*(term(x) for term in terms), strict=True))

    @property
    def positions(self) -> Tensor:
        return self.points.value.clamp(self.low, self.high)


class RandomWeights(Basis):
    """f = Σ √μₖ φₖ·wₖ with standard normal w, and uₖ = √(μₖdₖ) wₖ, dₖ being the starting mean diagonal."""

    tolerance = 1e-2  # lengthscales and w must move together, so the loss long falls too slowly to matter

    def __init__(self, kernel: Sum, x: Tensor, count: int, sampler: Sampler) -> None:
        super().__init__()
        features = kernel.feature_map(x, count, sampler)
        self.maps: Any = features.maps
        self.widths, self.size = features.widths, sum(features.widths)
        diagonals = kernel._mean_diagonals(x)
        self.diagonals = fixed(divisor(diagonals))

    def Kuu(self) -> list[Tensor]:
        blocks = [d.expand(width) for d, width in zip(self.diagonals.value, self.widths, strict=True)]
        return [block.diag() for block in self._side_by_side(blocks)]

    def Kfu_and_variance(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features = [feature_map.forward(x) for feature_map in self.maps]
        scaled = [d.sqrt() * phi for d, phi in zip(self.diagonals.value, features, strict=True)]
        return self._side_by_side(scaled), [phi.square().sum(-1) for phi in features]

    def Kff(self, x: Tensor) -> list[Tensor]:
        return [phi @ phi.mT for phi in (feature_map.forward(x) for feature_map in self.maps)]

    def _side_by_side(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        return [
            pad(block, (sum(self.widths[:k]), sum(self.widths[k + 1 :]))) for k, block in enumerate(blocks)
        ]
