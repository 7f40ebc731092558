"""The basic kernels, registered as any plugin's are."""

from bayeskern.kernels.arccosine import ArcCosine
from bayeskern.kernels.discrete import Categorical, Constant, Precomputed
from bayeskern.kernels.dot_product import Linear, Polynomial
from bayeskern.kernels.stationary import RBF, Matern, Periodic, RationalQuadratic
from bayeskern.registry import hookimpl


@hookimpl
def bayeskern_kernels() -> list[type]:
    stationary = [RBF, Matern, RationalQuadratic, Periodic]
    return [*stationary, Linear, Polynomial, ArcCosine, Constant, Categorical, Precomputed]
