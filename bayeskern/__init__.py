"""Composable kernels for Gaussian processes, deep GPs and Bayesian multiple kernel learning."""

from importlib.metadata import version as _version

from bayeskern import (
    checks,
    engines,
    geometry,
    hyperkernels,
    kernels,
    likelihoods,
    linalg,
    mkl,
    plot,
    strategies,
    testing,
)
from bayeskern.comparison import Comparison, compare
from bayeskern.diagnosis import Diagnosis, PoorFitWarning
from bayeskern.engines import Engine
from bayeskern.estimators.base import load
from bayeskern.estimators.bayesian_mkl import BayesianMKLClassifier, BayesianMKLRegressor
from bayeskern.estimators.deep_gp import DeepGPClassifier, DeepGPRegressor
from bayeskern.estimators.gp import GPClassifier, GPRegressor
from bayeskern.estimators.machines.cca import KernelCCA
from bayeskern.estimators.machines.ica import KernelICA
from bayeskern.estimators.machines.lda import KernelLDA
from bayeskern.estimators.machines.random_features import RandomFeatures
from bayeskern.estimators.machines.rvm import RVMClassifier, RVMRegressor
from bayeskern.estimators.mkl_classifier import MKLClassifier
from bayeskern.estimators.mkl_regressor import MKLRegressor
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.mkl import Hyperkernel, Problem, Strategy
from bayeskern.parameters import Parameter, fixed
from bayeskern.registry import available, hookimpl, register

__version__ = _version("bayeskern")
__all__ = [
    "BayesianMKLClassifier",
    "BayesianMKLRegressor",
    "Comparison",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "Diagnosis",
    "Engine",
    "GPClassifier",
    "GPRegressor",
    "Hyperkernel",
    "Kernel",
    "KernelCCA",
    "KernelICA",
    "KernelLDA",
    "Likelihood",
    "MKLClassifier",
    "MKLRegressor",
    "Parameter",
    "PoorFitWarning",
    "Problem",
    "RVMClassifier",
    "RVMRegressor",
    "RandomFeatures",
    "Strategy",
    "available",
    "checks",
    "compare",
    "engines",
    "fixed",
    "geometry",
    "hookimpl",
    "hyperkernels",
    "kernels",
    "likelihoods",
    "linalg",
    "load",
    "mkl",
    "plot",
    "register",
    "strategies",
    "testing",
]
