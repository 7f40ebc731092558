"""Hyperkernels, and the strategy that learns a kernel with one."""

import bayeskern as bk
from bayeskern_hyper.gaussian import Gaussian
from bayeskern_hyper.harmonic import Harmonic, HarmonicARD
from bayeskern_hyper.learning import HyperkernelLearning


@bk.hookimpl
def bayeskern_hyperkernels() -> list[type]:
    return [Gaussian, Harmonic, HarmonicARD]


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    return [HyperkernelLearning]
