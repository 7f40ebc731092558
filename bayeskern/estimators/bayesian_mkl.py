"""Bayesian multiple kernel learning: a GP with a posterior over the weights of its kernels."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.data.targets import Targets
from bayeskern.engines import Engine
from bayeskern.engines.stacked import on_table
from bayeskern.estimators import worth
from bayeskern.estimators.bayesian import WEIGHT_DRAWS
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.default_model import default_kernels
from bayeskern.estimators.family import Family, WeightedKernels
from bayeskern.estimators.many_kernels import ManyKernels
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.estimators.series_model import DefaultOnAnyTable
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.likelihoods import Likelihood


class _BayesianMKL(ManyKernels):
    """What the two estimators share.

    Parameters
    ----------
    kernels : list, dict or Kernel
        A list of kernels, a dict of them by name, or a sum; weights written into them are ignored. A list of
        columns in place of a kernel is a view, and stands for an RBF kernel on them. Left out, it is the
        default model: a smooth, a rough and a linear kernel on learned warps of the columns, with a posterior
        over all their parameters.
    """

    prior: Any

    def _family(self) -> Family:
        return (DefaultOnAnyTable if self.kernels is None else WeightedKernels)(self.prior)

    def _default_kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        return default_kernels(columns)

    def _term_names(self: Any) -> list[str]:
        has_trees = self._posterior.calibration.trees is not None
        return self.kernel_names_ + (["trees"] if has_trees else [])

    def _more_on_terms(self: Any, level: float) -> dict[str, np.ndarray]:
        if not self._family().has_views:
            return {}
        posterior = self._posterior
        rows = posterior if len(posterior.x) else self._kept_rows  # an old file may have neither
        draws = posterior.model.weight_draws(WEIGHT_DRAWS).numpy(force=True)
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        weights = {"weight": draws.mean(0), "weight_low": low, "weight_high": high}
        if rows is None or rows.y.censored is not None:
            return weights
        kernel = on_table(self.model_.kernel) if self.likelihood_._is_stacked else self.model_.kernel
        x, y = _unweighted(rows.x, rows.y)
        return weights | (worth.of_terms(kernel, x, y, self.likelihood_.n_classes) if len(x) > 1 else {})


def _unweighted(x: Tensor, y: Targets) -> tuple[Tensor, Targets]:
    """Rows that a plain regression can score: counts become rates, and rows are sampled by weight."""
    if y.known:
        y = replace(y, values=(y.columns / y._sizes).view_as(y.values))
    if y.weights is None:
        return x, y
    chances = torch.from_numpy(np.random.default_rng(0).random((len(x), 1))).to(x.device)
    stays = (chances * y.weights.max() < y.weights).all(1)
    return x[stays], y[stays]


@documented
class BayesianMKLRegressor(_BayesianMKL, BayesianRegressor):
    """Regression that averages over a posterior on kernel weights.

    `summary()` gives each kernel's and column's share.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    noise_variance_, noise_scale_, degrees_of_freedom_, log_marginal_likelihood_, output_correlation_
    dispersion_, shape_, precision_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> bk.BayesianMKLRegressor(["RBF", "Linear"], max_steps=50).fit(X, X[:, 0]).kernel_names_
    ['RBF', 'Linear']
    """

    def __init__(
        self,
        kernels: Any = None,
        *,
        prior: Any = "dirichlet",
        inference: str | Engine = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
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
class BayesianMKLClassifier(_BayesianMKL, BayesianClassifier):
    """Classification that averages over a posterior on kernel weights.

    Attributes
    ----------
    kernel_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    classes_, thresholds_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> bk.BayesianMKLClassifier(max_steps=20).fit(X, X[:, 0] > 3).kernel_names_
    ['smooth', 'rough', 'linear']
    """

    def __init__(
        self,
        kernels: Any = None,
        *,
        prior: Any = "dirichlet",
        inference: str | Engine = "auto",
        n_inducing: int | None = None,
        n_features: int | None = None,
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
