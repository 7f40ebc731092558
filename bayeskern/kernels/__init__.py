"""Kernels. Those that plugins register appear here too, under their class names."""

from typing import Any as _Any

from bayeskern import registry as _registry
from bayeskern.kernels import indexed as _indexed  # noqa: F401  (a saved file may name its class)
from bayeskern.kernels.arccosine import ArcCosine
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.coregional import Coregional
from bayeskern.kernels.discrete import Categorical, Constant, Precomputed
from bayeskern.kernels.dot_product import DotProduct, Linear, Polynomial
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.random_walk import RandomWalk
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.stationary import RBF, Matern, Periodic, RationalQuadratic, Stationary

__all__ = [
    "RBF",
    "ArcCosine",
    "Categorical",
    "Constant",
    "Coregional",
    "DotProduct",
    "FeatureMap",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Precomputed",
    "RandomWalk",
    "RationalQuadratic",
    "Sampler",
    "Stationary",
]


def __getattr__(name: str) -> _Any:
    return _registry.attribute("kernels", name)


def __dir__() -> list[str]:
    return _registry.names("kernels", __all__)
