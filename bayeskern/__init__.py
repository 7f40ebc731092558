"""Composable kernels for Gaussian processes, deep GPs and Bayesian multiple kernel learning."""

from importlib.metadata import version as _version

from bayeskern import hyperkernels, kernels, strategies, testing
from bayeskern.estimators.bayesian_mkl import BayesianMKLClassifier, BayesianMKLRegressor
from bayeskern.estimators.deep_gp import DeepGPClassifier, DeepGPRegressor
from bayeskern.estimators.gp import GPClassifier, GPRegressor
from bayeskern.kernels import Kernel
from bayeskern.parameters import Parameter, fixed
from bayeskern.registry import available, hookimpl, register

__version__ = _version("bayeskern")
__all__ = [
    "BayesianMKLClassifier",
    "BayesianMKLRegressor",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "GPClassifier",
    "GPRegressor",
    "Kernel",
    "Parameter",
    "available",
    "fixed",
    "hookimpl",
    "hyperkernels",
    "kernels",
    "register",
    "strategies",
    "testing",
]
