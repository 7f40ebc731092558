"""Strategies for multiple kernel learning."""

import bayeskern as bk
from bayeskern_mkl.lp_norm import LpNorm
from bayeskern_mkl.uniform import Uniform


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    return [
        LpNorm,
        Uniform,
    ]
