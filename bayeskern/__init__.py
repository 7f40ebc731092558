"""Composable kernels for Gaussian processes, deep GPs and Bayesian multiple kernel learning."""

import gc as _gc
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

# These imports make half a million lasting objects. Pausing the garbage collector saves a fifth of the time.
_was_collecting = _gc.isenabled()
_gc.disable()
try:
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
        strategies,
    )
    from bayeskern.diagnosis import Diagnosis, PoorFitWarning
    from bayeskern.engines import Engine
    from bayeskern.estimators.base import load
    from bayeskern.estimators.bayesian_mkl import BayesianMKLClassifier, BayesianMKLRegressor
    from bayeskern.estimators.deep_gp import DeepGPClassifier, DeepGPRegressor
    from bayeskern.estimators.gp import GPClassifier, GPRegressor
    from bayeskern.estimators.kernel_search import KernelSearchClassifier, KernelSearchRegressor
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
finally:
    if _was_collecting:
        if not _gc.get_freeze_count():  # this moves them to the oldest generation, which is seldom searched
            _gc.freeze()
            _gc.unfreeze()
        _gc.enable()

if _TYPE_CHECKING:
    from bayeskern import plot, testing
    from bayeskern.comparison import Comparison, compare

# No fit or prediction needs these tools, so each is imported from its module at its first use.
_TOOLS = {"plot": "plot", "testing": "testing", "compare": "comparison", "Comparison": "comparison"}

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
    "KernelSearchClassifier",
    "KernelSearchRegressor",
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


if not _TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> _Any:
        if name not in _TOOLS:
            raise AttributeError(f"module 'bayeskern' has no attribute {name!r}")
        module = _import_module(f"bayeskern.{_TOOLS[name]}")
        return module if name == _TOOLS[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_TOOLS})
