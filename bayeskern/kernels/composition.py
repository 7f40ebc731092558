"""`outer @ inner`: one kernel on the feature map of another."""

import copy
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from bayeskern.data.table import Column, thinned
from bayeskern.kernels.base import AlgebraError, Kernel, Precedence, whole_number
from bayeskern.kernels.composite import Composite, bracketed
from bayeskern.kernels.devices import device_of
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.polar import Polar
from bayeskern.kernels.sampler import Sampler

SAMPLE_ROWS = 256  # whose matrix gives the outer layers their starting values


class Composition(Composite):
    """Layers in the order written: the last one sees the inputs."""

    _precedence = Precedence.PRODUCT

    def __init__(self, layers: Iterable[Kernel]) -> None:
        super().__init__(part for k in layers for part in (k.parts if isinstance(k, Composition) else [k]))
        for layer in self._outer_layers:  # refuse now what could only fail later
            one = torch.ones(1, 1, dtype=torch.float64, device=device_of(layer))
            layer.outer(one, one, one)

    @property
    def _outer_layers(self) -> list[Kernel]:
        """In the order in which they apply."""
        return self.parts[-2::-1]

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        first = self.parts[-1]
        a, b = first.diag(x)[..., :, None], first.diag(z)[..., None, :]
        return _through(self._outer_layers, a, b, first.forward(x, z))

    def diag(self, x: Tensor) -> Tensor:
        a = self.parts[-1].diag(x)
        for layer in self._outer_layers:
            a = layer.outer(a, a, a)
        return a

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return _through(self.parts[::-1], a, b, t)

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        maps, x = [], sampler.rows(x, 2 * n_features)
        for layer in self.parts[::-1]:
            maps.append(layer.feature_map(x, n_features, sampler))
            x = maps[-1].forward(x)
        return _Chain(maps)

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        _initialize(self.parts[::-1], a, t)

    def _polar(self, x: Tensor, z: Tensor) -> Polar:
        return _polar_through(self._outer_layers, self.parts[-1]._polar(x, z))

    def _outer_polar(self, inner: Polar) -> Polar:
        return _polar_through(self.parts[::-1], inner)

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        return self._with_parts([*self.parts[:-1], self.parts[-1]._resolved(columns)])

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        first = self.parts[-1]._initialised(x, widths)
        sample = thinned(x, SAMPLE_ROWS)
        _initialize(self._outer_layers, first.diag(sample), first.forward(sample, sample))
        return self._with_parts([*self.parts[:-1], first])

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return self.parts[-1]._column_use(positions)

    @property
    def _label(self) -> str:
        return " @ ".join(bracketed(part, Precedence.POWER, part._label) for part in self.parts)

    def __repr__(self) -> str:
        return " @ ".join(bracketed(part, Precedence.POWER) for part in self.parts)


def iterate(kernel: Kernel, depth: int) -> Kernel:
    later = [later_layer(kernel) for _ in range(whole_number(depth, "depth", minimum=1) - 1)]
    first = copy.deepcopy(kernel)
    return Composition([*later, first]) if later else first


def later_layer(kernel: Kernel) -> Kernel:
    """An independent copy, free of all that belongs to the table's columns."""
    return copy.deepcopy(kernel)._without_inputs()


def scalar(kernel: Kernel, name: str) -> Tensor:
    """A parameter of an outer kernel, checked to be one number."""
    value = getattr(kernel, name)
    if value.numel() != 1:
        raise AlgebraError(
            f"{kernel!r} has one {name} for each column, which needs coordinates, and an outer kernel of '@' "
            "sees only inner products. Give it one value; to stack copies of a kernel, use .iterate(depth)."
        )
    return value.reshape(())


class _Chain(FeatureMap):
    """φ₂(φ₁(x)), which is biased while the inner width is finite."""

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        super().__init__()
        self.maps = nn.ModuleList(maps)

    def forward(self, x: Tensor) -> Tensor:
        for feature_map in self.maps:
            x = feature_map.forward(x.double())
        return x


def _through(layers: Sequence[Kernel], a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    for layer in layers[:-1]:
        a, b, t = layer.outer(a, a, a), layer.outer(b, b, b), layer.outer(a, b, t)
    return layers[-1].outer(a, b, t)


def _polar_through(layers: Sequence[Kernel], polar: Polar) -> Polar:
    for layer in layers:
        polar = layer._outer_polar(polar)
    return polar


def _initialize(layers: Sequence[Kernel], a: Tensor, t: Tensor) -> None:
    for layer in layers:
        layer.initialize_outer(a, t)
        a, t = layer.outer(a, a, a), layer.outer(a[:, None], a[None, :], t)
