"""A kernel with a name, one with a fixed factor, one with a unit diagonal, and one with sampled values."""

from collections.abc import Iterator

from torch import Tensor

from bayeskern.kernels.base import Kernel
from bayeskern.kernels.composite import Entrywise, Wrapper, bracketed
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.polar import Polar
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.geometry import inverse_root
from bayeskern.linalg.terms import Term
from bayeskern.parameters import Values, batch_shape, for_each_draw, with_values


class Named(Entrywise, Wrapper):
    def __init__(self, kernel: Kernel, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"A kernel's name must be text, and not empty; got {name!r}.")
        super().__init__(kernel.kernel if isinstance(kernel, Named) else kernel)
        self.name = name

    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        return next(values)

    def features(self, x: Tensor) -> Tensor | None:
        return self.kernel.features(x)

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return self.kernel.feature_map(x, n_features, sampler)

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        return self.kernel._terms(x, z)

    def _polar(self, x: Tensor, z: Tensor) -> Polar:
        return self.kernel._polar(x, z)

    def _outer_polar(self, inner: Polar) -> Polar:
        return self.kernel._outer_polar(inner)

    @property
    def _label(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{bracketed(self.kernel)}.named({self.name!r})"


class Rescaled(Entrywise, Wrapper):
    """A kernel times a constant that is no weight, such as one that makes kernels comparable."""

    def __init__(self, kernel: Kernel, factor: float) -> None:
        super().__init__(kernel)
        self.factor = factor

    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        return self.factor * next(values)

    def features(self, x: Tensor) -> Tensor | None:
        features = self.kernel.features(x)
        return None if features is None else self.factor**0.5 * features

    def __repr__(self) -> str:
        return f"Rescaled({self.kernel!r}, {self.factor:.4g})"


class Normalized(Wrapper):
    """The cosine between feature vectors. It is zero for an input whose features are all zero."""

    _carries_weights = False

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.kernel._polar(x, z).c

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return self.kernel._outer_polar(Polar.of(a, b, t)).c

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        inner = self.kernel.feature_map(x, n_features, sampler)
        return inner if inner.is_fourier else _UnitDiagonal(self.kernel, inner)

    def __repr__(self) -> str:
        return f"{bracketed(self.kernel)}.normalize()"


class Batched(Wrapper):
    """A kernel at each of a batch of parameter values. The batch's dimensions come first in every result."""

    def __init__(self, kernel: Kernel, values: Values) -> None:
        super().__init__(kernel)
        self._values = values

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return for_each_draw(self.kernel, self._values, lambda kernel: kernel.forward(x, z))

    def diag(self, x: Tensor) -> Tensor:
        return for_each_draw(self.kernel, self._values, lambda kernel: kernel.diag(x))


def at_values(kernel: Kernel, values: Values) -> Kernel:
    """The kernel with its parameters at these values, which may be a batch of draws."""
    return Batched(kernel, values) if batch_shape(values) else with_values(kernel, values)


class _UnitDiagonal(FeatureMap):
    def __init__(self, kernel: Kernel, inner: FeatureMap) -> None:
        super().__init__()
        self.kernel, self.inner = kernel, inner

    def forward(self, x: Tensor) -> Tensor:
        features = self.inner.forward(x)
        return features * inverse_root(self.kernel.diag(x))[:, None].to(features.dtype)
