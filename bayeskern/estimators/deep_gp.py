"""Deep Gaussian processes."""

import copy
from collections.abc import Sequence
from typing import Any

from bayeskern.data.table import Column
from bayeskern.engines import Auto, Engine, Features
from bayeskern.estimators import settings
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.family import Deep, Family
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.glossary import documented
from bayeskern.kernels.arccosine import ArcCosine
from bayeskern.kernels.base import Kernel
from bayeskern.likelihoods import Likelihood


class _DeepGP(OneKernel):
    """What the two deep estimators share.

    Parameters
    ----------
    kernel : Kernel, str or list
        Each layer gets its own copy; by default `ArcCosine(degree=1)`. A list gives a kernel for each layer.
        A later layer reads the previous outputs, and then the table's numeric columns, standardised.
    inference : str or Engine
        `'features'` (Cutajar et al. 2017), which reads `n_features` and `frequencies`, and on a small table
        makes the last layer an exact or sparse GP; `'inducing'` (Salimbeni & Deisenroth 2017), which reads
        `n_inducing`; or any other engine for deep models.
    """

    hidden: Any

    def _default_kernel(self) -> Kernel:
        return ArcCosine(degree=1)

    def _family(self) -> Family:
        return Deep(self.hidden, isinstance(settings.engine(self.inference, Deep.kind), Auto | Features))

    def _term_names(self) -> list[str]:
        program: Any = self.model_
        is_list = isinstance(self.kernel, list | tuple)
        return program.last_kernel.names if program.is_deep and is_list else self.kernel_names_

    def _kernel(self, columns: tuple[Column, ...]) -> Kernel:
        return self._kernels(columns)[0]

    def _kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        if isinstance(self.kernel, list | tuple) and self.kernel:
            # Copies, so that no two layers share parameters.
            return [settings.kernel(copy.deepcopy(kernel)) for kernel in self.kernel]
        return [super()._kernel(columns)]


@documented
class DeepGPRegressor(_DeepGP, BayesianRegressor):
    """Regression by a stack of Gaussian processes.

    `kernel_` and `kernel_weights_` describe the first layer; `summary()` and `predict_components`, the last.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    noise_variance_, noise_scale_, degrees_of_freedom_, output_correlation_
    dispersion_, shape_, precision_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> mean, deviation = bk.DeepGPRegressor(max_steps=50).fit(X, X[:, 0]).predict(X, return_std=True)
    """

    def __init__(
        self,
        kernel: Kernel | str | Sequence[Kernel | str] | None = None,
        *,
        hidden: Sequence[int] = (8,),
        n_features: int | None = None,
        n_inducing: int | None = None,
        frequencies: str = "var-resampled",
        inference: str | Engine = "features",
        likelihood: str | Likelihood = "auto",
        noise_variance: Any = None,
        mean: Any = "constant",
        outputs: str = "independent",
        n_restarts: int = 0,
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


@documented
class DeepGPClassifier(_DeepGP, BayesianClassifier):
    """Classification by a stack of Gaussian processes.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    classes_, thresholds_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> bk.DeepGPClassifier(max_steps=50).fit(X, X[:, 0] > 3).predict_proba(X).shape
    (30, 2)
    """

    def __init__(
        self,
        kernel: Kernel | str | Sequence[Kernel | str] | None = None,
        *,
        hidden: Sequence[int] = (8,),
        n_features: int | None = None,
        n_inducing: int | None = None,
        frequencies: str = "var-resampled",
        inference: str | Engine = "features",
        likelihood: str | Likelihood = "auto",
        class_weight: Any = None,
        n_restarts: int = 0,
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
