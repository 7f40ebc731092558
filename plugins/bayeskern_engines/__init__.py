"""Engines beyond the core's: conjugate gradients, a deep GP on inducing points, and NUTS."""

import bayeskern as bk
from bayeskern_engines.inducing.model import Inducing
from bayeskern_engines.iterative.engine import Iterative
from bayeskern_engines.nuts import NUTS


@bk.hookimpl
def bayeskern_engines() -> list[type]:
    return [Inducing, Iterative, NUTS]
