"""Deep Gaussian processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bayeskern import checks
from bayeskern.engines.base import Model
from bayeskern.engines.deep import TREATMENTS, DeepGP
from bayeskern.engines.deep_inducing import InducingDeepGP
from bayeskern.estimators import limits, settings
from bayeskern.estimators.bayesian import BayesianEstimator, Task
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.kernels.arccosine import ArcCosine
from bayeskern.kernels.base import Kernel


class _DeepGP(OneKernel, BayesianEstimator):
    hidden: Any
    n_features: int | None
    n_inducing: int | None
    frequencies: str
    inference: str
    dtype: Any

    def _default_kernel(self) -> Kernel:
        return ArcCosine(degree=1)

    def _build(self, task: Task) -> tuple[str, Model]:
        inference = checks.choice("inference", self.inference, ["features", "inducing"])
        widths = self.hidden if np.iterable(self.hidden) else [self.hidden]
        hidden = [settings.count("Each width in hidden", width or 0) for width in widths]
        n_features = settings.count("n_features", self.n_features, default=128)
        n_inducing = settings.count("n_inducing", self.n_inducing, default=128)
        treatment = checks.choice("frequencies", self.frequencies, TREATMENTS)
        dtype = settings.dtype(self.dtype, default=torch.float32)
        shared = task.kernel, task.likelihood, task.mean, task.x, task.variance, hidden
        outputs, widest = task.likelihood.n_outputs, max(hidden, default=1)
        limits.require_room("hidden", widest, limits.MAX_WIDTH)
        if inference == "inducing":
            size = min(limits.basis_size("n_inducing", n_inducing, outputs), task.rows)
            limits.batch(self.batch_size, task.rows, size * outputs + widest)
            return inference, InducingDeepGP(*shared, n_inducing, dtype, task.sampler)
        limits.batch(self.batch_size, task.rows, limits.basis_size("n_features", n_features) + widest)
        return inference, DeepGP(*shared, n_features, treatment, dtype, task.sampler)


class DeepGPRegressor(_DeepGP, BayesianRegressor):
    """Regression by a stack of Gaussian processes.

    `kernel_` and `kernel_weights_` describe the first layer; `summary()` and `predict_components`, the last.

    Args:
        kernel: each layer gets its own copy; by default `ArcCosine(degree=1)`.
        hidden: the widths of the hidden layers. `()` gives a single layer.
        n_features: random features in each layer; by default 128.
        n_inducing: inducing points in each layer; by default 128.
        frequencies: `"prior-fixed"` draws them once. `"var-fixed"` learns their means and deviations around
            one stored draw, and `"var-resampled"` draws afresh at each step.
        inference: `"features"` (Cutajar et al. 2017), which reads `n_features` and `frequencies`; or
            `"inducing"` (Salimbeni & Deisenroth 2017), which reads `n_inducing`.

    The other arguments are `GPRegressor`'s.
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        hidden: Sequence[int] = (8,),
        n_features: int | None = None,
        n_inducing: int | None = None,
        frequencies: str = "var-resampled",
        inference: str = "features",
        likelihood: str = "auto",
        noise_variance: Any = None,
        mean: Any = "constant",
        max_steps: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        checkpoint: Any = None,
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())


class DeepGPClassifier(_DeepGP, BayesianClassifier):
    """Classification by a deep GP. The arguments are `DeepGPRegressor`'s and `GPClassifier`'s."""

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        hidden: Sequence[int] = (8,),
        n_features: int | None = None,
        n_inducing: int | None = None,
        frequencies: str = "var-resampled",
        inference: str = "features",
        likelihood: str = "auto",
        max_steps: int | None = None,
        max_time: float | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        checkpoint: Any = None,
        distributed: bool | str = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())
