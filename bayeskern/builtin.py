"""The core's kernels, likelihoods and engines, registered as any plugin's are."""

from bayeskern.engines import Auto, Exact, Features, LeaveOneOut, Sparse
from bayeskern.kernels.arccosine import ArcCosine
from bayeskern.kernels.coregional import Coregional
from bayeskern.kernels.discrete import Categorical, Constant, Precomputed
from bayeskern.kernels.dot_product import Linear, Polynomial
from bayeskern.kernels.random_walk import RandomWalk
from bayeskern.kernels.stationary import RBF, Matern, Periodic, RationalQuadratic
from bayeskern.likelihoods import Bernoulli, BoxCox, Gaussian, Softmax
from bayeskern.registry import hookimpl


@hookimpl
def bayeskern_kernels() -> list[type]:
    stationary = [RBF, Matern, RationalQuadratic, Periodic]
    discrete = [Constant, Categorical, Coregional, Precomputed]
    return [*stationary, RandomWalk, Linear, Polynomial, ArcCosine, *discrete]


@hookimpl
def bayeskern_likelihoods() -> list[type]:
    return [Gaussian, BoxCox, Bernoulli, Softmax]


@hookimpl
def bayeskern_engines() -> list[type]:
    return [Auto, Exact, Sparse, Features, LeaveOneOut]
