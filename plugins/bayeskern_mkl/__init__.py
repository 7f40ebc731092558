"""Strategies for multiple kernel learning."""

import bayeskern as bk
from bayeskern_mkl.alignment import Alignment
from bayeskern_mkl.easy_mkl import EasyMKL
from bayeskern_mkl.l2_krr import L2KRR
from bayeskern_mkl.lp_norm import LpNorm
from bayeskern_mkl.polynomial_combination import PolynomialCombination
from bayeskern_mkl.qcqp import QCQP
from bayeskern_mkl.sdp import SDP
from bayeskern_mkl.silp import SILP
from bayeskern_mkl.simple_mkl import SimpleMKL
from bayeskern_mkl.uniform import Uniform


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    return [
        LpNorm,
        Alignment,
        EasyMKL,
        SimpleMKL,
        SILP,
        SDP,
        QCQP,
        L2KRR,
        PolynomialCombination,
        Uniform,
    ]
