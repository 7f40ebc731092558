"""Strategies for multiple kernel learning."""

import bayeskern as bk
from bayeskern_mkl.alignment import Alignment
from bayeskern_mkl.bemkl import BEMKL
from bayeskern_mkl.dc_programming import DCProgramming
from bayeskern_mkl.easy_mkl import EasyMKL
from bayeskern_mkl.feature_scaling import FeatureScaling
from bayeskern_mkl.gmkl import GMKL
from bayeskern_mkl.hkl import HKL
from bayeskern_mkl.l2_krr import L2KRR
from bayeskern_mkl.lp_norm import LpNorm
from bayeskern_mkl.polynomial_combination import PolynomialCombination
from bayeskern_mkl.qcqp import QCQP
from bayeskern_mkl.radius_margin import RadiusMargin
from bayeskern_mkl.sdp import SDP
from bayeskern_mkl.silp import SILP
from bayeskern_mkl.simple_mkl import SimpleMKL
from bayeskern_mkl.span_bound import SpanBound
from bayeskern_mkl.uniform import Uniform


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    linear = [Uniform, Alignment, EasyMKL, LpNorm, SimpleMKL, SILP, QCQP, SDP, L2KRR]
    others = [RadiusMargin, SpanBound, FeatureScaling, PolynomialCombination, GMKL, DCProgramming, HKL, BEMKL]
    return [*linear, *others]
