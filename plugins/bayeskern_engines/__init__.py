"""Further engines: nearest neighbours, conjugate gradients, a deep GP on inducing points, and NUTS."""

import bayeskern as bk
from bayeskern_engines.inducing.model import Inducing
from bayeskern_engines.iterative.engine import Iterative
from bayeskern_engines.nuts import NUTS
from bayeskern_engines.vecchia.engine import Vecchia
from bayeskern_engines.vecchia.multiscale import MultiscaleMatern


@bk.hookimpl
def bayeskern_engines() -> list[type]:
    return [Inducing, Iterative, NUTS, Vecchia]


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [MultiscaleMatern]
