"""Products and powers, entry by entry."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.kernels.base import Kernel, Precedence, whole_number
from bayeskern.kernels.composite import Entrywise, Wrapper, bracketed
from bayeskern.kernels.features import FeatureMap, Fourier, Nystrom
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum, scale

SAMPLE_ROWS = 256  # on which each feature's mean square is measured
EVEN_SHARE = 0.25  # of the average of those, added to each so that no feature's chance is tiny


class Product(Entrywise):
    _precedence = Precedence.PRODUCT

    def __init__(self, factors: Iterable[Kernel]) -> None:
        super().__init__(part for k in factors for part in (k.parts if isinstance(k, Product) else [k]))

    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        return _product(values)

    def _combined_patterns(self, by_part: list[list[Tensor]]) -> list[Tensor]:
        """Two rows must be near in every factor."""
        return [torch.cat(chosen, -1) for chosen in itertools.product(*filter(None, by_part)) if chosen]

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return _product_features(self, self.parts, x, n_features, sampler)

    @property
    def _carries_weights(self) -> bool:  # type: ignore[override]
        return any(part._carries_weights for part in self.parts)

    @property
    def _label(self) -> str:
        return " * ".join(bracketed(part, Precedence.POWER, part._label) for part in self.parts)

    def __repr__(self) -> str:
        return " * ".join(bracketed(part, Precedence.POWER) for part in self.parts)


class Power(Entrywise, Wrapper):
    _precedence = Precedence.POWER

    def __init__(self, kernel: Kernel, exponent: int) -> None:
        super().__init__(kernel)
        self.exponent = whole_number(exponent, "A kernel's exponent", minimum=1)

    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        return next(values) ** self.exponent

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return _product_features(self, [self.kernel] * self.exponent, x, n_features, sampler)

    @property
    def _label(self) -> str:
        return f"{bracketed(self.kernel, text=self.kernel._label)} ** {self.exponent}"

    def __repr__(self) -> str:
        return f"{bracketed(self.kernel)} ** {self.exponent}"


def multiply(left: Kernel, right: Any) -> Kernel:
    if not isinstance(right, Kernel):
        return scale(left, right)
    if isinstance(left, Sum) and len(left.parts) == 1:
        return left._under_weight(lambda kernel: Product([kernel, right]))
    return right._under_weight(lambda kernel: Product([left, kernel]))


class _AddedPhases(Fourier):
    """Independent frequencies add when stationary kernels multiply."""

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        super().__init__()
        self.maps: Any = nn.ModuleList(maps)

    def phase(self, x: Tensor) -> Tensor:
        return functools.reduce(operator.add, (feature_map.phase(x) for feature_map in self.maps))


class _Kronecker(FeatureMap):
    """The row-wise Kronecker product of independent features, or an importance sample of its columns."""

    def __init__(self, maps: Sequence[FeatureMap], x: Tensor, n_features: int, sampler: Sampler) -> None:
        super().__init__()
        self.maps = nn.ModuleList(maps)
        powers = [m.forward(sampler.rows(x, SAMPLE_ROWS)).square().mean(0).numpy(force=True) for m in maps]
        widths = [len(power) for power in powers]
        if math.prod(widths) <= n_features:
            choice = np.indices(widths).reshape(len(widths), -1)
            scale = np.ones(choice.shape[1])
        else:
            chances = [p / p.sum() for p in (power + EVEN_SHARE * (power.mean() or 1.0) for power in powers)]
            choice = np.stack(
                [p.cumsum().searchsorted(sampler.quantiles(n_features).numpy()) for p in chances]
            )
            scale = (n_features * math.prod(p[c] for p, c in zip(chances, choice, strict=True))) ** -0.5
        self.choice = nn.Buffer(torch.from_numpy(choice).to(x.device))
        self.scale = nn.Buffer(torch.from_numpy(scale).to(x.device))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * _product(m.forward(x)[:, c] for m, c in zip(self.maps, self.choice, strict=True))


def _product_features(
    kernel: Kernel, factors: Sequence[Kernel], x: Tensor, n_features: int, sampler: Sampler
) -> FeatureMap:
    maps = [factor.feature_map(x, n_features, sampler) for factor in factors]
    if all(feature_map.is_fourier for feature_map in maps):
        return _AddedPhases(maps)
    if any(isinstance(module, Nystrom) for feature_map in maps for module in feature_map.modules()):
        return Nystrom(kernel, sampler.rows(x, n_features))  # far closer than a sample of its columns
    return _Kronecker(maps, x, n_features, sampler)


def _product(values: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.mul, values)
