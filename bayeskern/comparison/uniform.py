"""A model's twin that does not learn its kernel."""

import functools
from dataclasses import replace
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from bayeskern.engines.task import Task
from bayeskern.estimators.base import Estimator
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.estimators.bayesian_mkl import BayesianMKLClassifier, BayesianMKLRegressor
from bayeskern.estimators.family import Family
from bayeskern.estimators.gp import GPClassifier, GPRegressor
from bayeskern.estimators.kernel_search import KernelSearchClassifier, KernelSearchRegressor
from bayeskern.estimators.mkl import MKLEstimator
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.estimators.training_data import Data
from bayeskern.linalg.geometry import divisor
from bayeskern.parameters import Parameter

# What a uniform sum takes from its model's family.
SHARED = ("marks_missing", "reads_free_text", "has_views", "kernels", "power_likelihood", "usual_settings")


class NoKernelError(TypeError):
    """A model that has no uniform sum."""


def uniform_sum(model: Any) -> Any:
    """An unfitted estimator with the same kernels, at equal weights and their starting parameters.

    Of the covariance, only the overall scale and the noise are learned. A pipeline keeps its other steps,
    and a search gives way to the estimator that it tunes.
    """
    model = clone(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return model.set_params(**{name: uniform_sum(last)})
    if isinstance(model, TransformedTargetRegressor) and model.regressor is not None:
        return model.set_params(regressor=uniform_sum(model.regressor))
    arguments = model.get_params(deep=False)
    if {"estimator", "refit", "cv"} <= arguments.keys():  # the searches have no public base class
        return uniform_sum(model.estimator)
    if isinstance(model, MKLEstimator):
        return model.set_params(strategy="Uniform", normalize=True)
    if isinstance(model, _Uniform):
        return model
    if isinstance(model, KernelSearchRegressor | KernelSearchClassifier):  # it has no kernel before its fit
        default = BayesianMKLClassifier if is_classifier(model) else BayesianMKLRegressor
        shared = arguments.keys() & default().get_params().keys() - {"kernels"}
        return uniform_sum(default(**{name: arguments[name] for name in shared}))
    arguments.pop("prior", None)  # so that models that differ only in it have equal twins
    if isinstance(model, BayesianEstimator) and model._family().kind == "shallow":
        original: type = type(model)
        return _uniform_class(original)(**arguments | {"warm_start": False})
    if isinstance(model, OneKernel):  # a deep GP or a kernel machine: one GP layer on its kernel
        gp: Any = GPClassifier if is_classifier(model) else GPRegressor
        shared = arguments.keys() & gp().get_params().keys() - {"inference", "dtype"}
        return uniform_sum(gp(**{name: arguments[name] for name in shared} | {"kernel": model._kernel(())}))
    raise NoKernelError(f"{type(model).__name__} has no bayeskern kernels, so it has no uniform sum.")


class _UniformSum(Family):
    """It reads the table, and chooses kernels, likelihood and inference, as the `original` family does."""

    original: Family

    def __init__(self, original: Family) -> None:
        vars(self).update({name: getattr(original, name) for name in SHARED}, original=original)

    def for_table(self, data: Data) -> Family:
        return _UniformSum(self.original.for_table(data))

    def initialised(self, task: Task) -> Task:
        kernel = super().initialised(task).kernel
        for parameter in list(kernel.modules()):
            if isinstance(parameter, Parameter):
                parameter.freeze()
        kernel.requires_grad_(False)  # networks too
        diagonals = divisor(kernel._mean_diagonals(task.x))
        weights = [Parameter(task.variance / len(diagonals) / diagonal) for diagonal in diagonals]
        for weight in weights:
            weight.raw = weights[0].raw  # μₖ = startₖ · exp(raw), so one number scales them all
        return replace(task, kernel=kernel._with_weights(weights))


class _Uniform(Estimator):
    """A mixin before a GP or Bayesian MKL class, whose kernels, likelihood and inference it keeps."""

    def _family(self) -> Family:
        return _UniformSum(super()._family())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find a generated class by its name."""
        return _blank, (type(self).__bases__[1],), self.__getstate__()


@functools.cache
def _uniform_class(original: type) -> type:
    return type(f"Uniform{original.__name__}", (_Uniform, original), {"__module__": __name__})


def _blank(original: type) -> Any:
    return object.__new__(_uniform_class(original))
