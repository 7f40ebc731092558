"""Kernels that come from neural networks."""

import bayeskern as bk
from bayeskern_deep.convolutional import ConvolutionalKernelNetwork
from bayeskern_deep.expectation import Expectation, StochasticNetwork
from bayeskern_deep.held_out import HeldOutDescent
from bayeskern_deep.hierarchical import HierarchicalGaussian
from bayeskern_deep.limit import ArcCosineLimit
from bayeskern_deep.nngp import NNGP, NTK
from bayeskern_deep.spectral_mixture import SpectralMixture
from bayeskern_deep.wide import WideArcCosine


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [
        ArcCosineLimit,
        ConvolutionalKernelNetwork,
        Expectation,
        HierarchicalGaussian,
        NNGP,
        NTK,
        SpectralMixture,
        StochasticNetwork,
        WideArcCosine,
    ]


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    return [HeldOutDescent]
