"""What every Bayesian regressor predicts."""

import math
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.data.targets import Targets, numeric_target, row_variances, target_vector
from bayeskern.diagnosis import Diagnosis
from bayeskern.engines.prediction import Prediction
from bayeskern.estimators import settings
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import Parameter


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    noise_variance: Any

    def fit(self, X: Any, y: Any, *, noise_variance: Any = None) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing.

        Parameters
        ----------
        X : table
        y : array of one column or several
        noise_variance : float or array, optional
            Each row's known variance, in y's units squared. It is all the noise, unless the constructor's
            `noise_variance` starts or fixes a further part that the rows share.
        """
        with self._all_or_nothing() as (worker, seed):
            worker._fit(X, y, seed, noise_variance=noise_variance)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _training_targets(self, y: Any, rows: int, noise_variance: Any = None, **known: Any) -> Targets:
        reach = getattr(settings.likelihood(self.likelihood, "gaussian", "regression"), "reach", math.inf)
        values = numeric_target(target_vector(self, y, rows, several=True), minds_strays=reach == math.inf)
        _, own = self._shared_and_own_noise(values)
        if own is not None and noise_variance is not None:
            raise ValueError("Give each row's noise_variance to the constructor or to fit, not to both.")
        return Targets(
            values, _known(own if noise_variance is None else noise_variance, rows, values[0].numel())
        )

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        y, likelihood = (
            Targets(numeric_target(target_vector(self, y, rows, several=True))),
            self._fitted_likelihood,
        )
        if (columns := y.columns.shape[1]) != likelihood._columns:
            raise ValueError(f"y had {likelihood._columns} columns at the fit, but has {columns} now.")
        likelihood.check(y.columns.to(self._posterior.device))
        return y.values

    def _shared_and_own_noise(self, y: Tensor) -> tuple[Any, Any]:
        """The constructor's argument as a variance for each column, or else as one for each row."""
        given, columns = self.noise_variance, y[0].numel()
        values = given.start if isinstance(given, Parameter) else given
        shape = tuple(np.shape(values))
        if shape == (columns,) == (len(y),) and columns > 1:
            raise ValueError(
                f"y has {columns} rows and columns, so noise_variance could be for either. "
                f"Give it the shape {tuple(y.shape)}."
            )
        if not shape or (shape == (columns,) and columns > 1):
            return given, None
        if isinstance(given, Parameter) and not given.is_fixed:
            raise ValueError(
                "A learned noise_variance is one number, or one for each column of y. "
                "Give the rows' known variances as a plain array."
            )
        return None, values

    def _shaping_arguments(self, y: Targets) -> dict[str, Any]:
        # The rows' own variances are data, and grow with the table.
        return super()._shaping_arguments(y) | {"noise_variance": self._shared_and_own_noise(y.values)[0]}

    def _likelihood(self, y: Targets) -> Likelihood:
        likelihood = settings.likelihood(self.likelihood, "gaussian", "regression")
        if (shared := self._shared_and_own_noise(y.values)[0]) is None:
            return likelihood
        if "noise_variance" not in (arguments := likelihood.get_params()):
            raise ValueError(
                f"The likelihood {type(likelihood).__name__} has no noise_variance. Leave it out."
            )
        if arguments["noise_variance"] is not None:
            raise ValueError("Give noise_variance to the estimator or to its likelihood, not to both.")
        return likelihood.set_params(noise_variance=shared)

    def posterior(self, X: Any, noise: bool = False, *, noise_variance: Any = None) -> Prediction:
        """A torch distribution in y's units, joint over the rows and differentiable in a tensor `X`.

        It has `mean`, `variance`, `covariance_matrix`, `rsample`, and each row's own `cdf` and `icdf`.

        Parameters
        ----------
        X : table, or tensor of shape (..., rows, columns)
            Leading dimensions are independent batches.
        noise : bool, default=False
            Whether it is of new observations, or of their expected value.
        noise_variance : float or array, optional
            The known variance of the new rows: one number, or one for each row.
        """
        return self._prediction(self._read_batches(X), noise, noise_variance, settings.device_of_result(X))

    @torch.no_grad()
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The predictive mean, with the deviation or the covariance if asked.

        For a y of several columns, results have one more dimension, as in scikit-learn's GP.

        Parameters
        ----------
        X : table
        return_std, return_cov : bool, default=False
        noise : bool, default=True
            Whether deviations, intervals and samples are of a new observation, or of the function.
        noise_variance : float or array, optional
            The known variance of the new rows: one number, or one for each row.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both: the variances are the diagonal.")
        y = self._prediction(self._read(X), noise, noise_variance)
        if return_std:
            return tuple(part.numpy() for part in y.each_row(lambda rows: [rows.mean, rows.stddev]))
        if return_cov:
            covariance = y.covariance_matrix
            return y.mean.numpy(), (covariance if covariance.ndim == 2 else covariance.movedim(0, 2)).numpy()
        return y.mean.numpy()

    @torch.no_grad()
    def predict_interval(
        self, X: Any, level: float = 0.95, *, noise: bool = True, noise_variance: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(low, high)`: the central interval of the predictive distribution, which need not be normal."""
        tail = (1 - settings.level(level)) / 2
        y = self._prediction(self._read(X), noise, noise_variance)
        low, high = y.each_row(lambda rows: [rows.icdf(tail), rows.icdf(1 - tail)])
        return low.numpy(), high.numpy()

    def predict_dist(self, X: Any, *, noise: bool = True, noise_variance: Any = None) -> Distribution:
        """A torch distribution for each row alone, on the CPU. It may be a mixture over posterior draws."""
        return self._prediction(self._read(X), noise, noise_variance).marginals()

    @torch.no_grad()
    def log_density(self, X: Any, y: Any, *, noise_variance: Any = None) -> np.ndarray:
        """The log predictive density, or log probability, of each row's targets."""
        new = self._prediction(self._read(X), True, noise_variance)
        return new.each_row(lambda rows, y: [rows.log_prob(y)], self._new_targets(y, len(new.rows)))[
            0
        ].numpy()

    @torch.no_grad()
    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        noise: bool = True,
        noise_variance: Any = None,
    ) -> np.ndarray:
        """Joint samples, of shape (rows, n_samples), or (rows, columns of y, n_samples)."""
        y = self._prediction(self._read(X), noise, noise_variance)
        return y.samples(*settings.sampling(n_samples, random_state)).movedim(0, 2).squeeze(1).numpy()

    def diagnose(self, X: Any = None, y: Any = None, *, noise_variance: Any = None) -> Diagnosis:
        """Scores beside three baselines, calibration, and each sign of a poor fit with its cure.

        Parameters
        ----------
        X, y : table and array, optional
            Rows that the model has not seen. Without them, training rows are predicted from the others.
        noise_variance : float or array, optional
            The known variance of the new rows: one number, or one for each row.
        """
        if X is None and noise_variance is not None:
            raise ValueError("noise_variance is that of new rows. Give their X and y too, or leave it out.")
        return self._diagnosis(X, y, lambda: self._prediction(self._read(X), True, noise_variance))

    def to_tensors(self, X: Any, y: Any, *, noise_variance: Any = None) -> tuple[Tensor, Tensor]:
        """The arguments of `model_.model` and `model_.guide`: text and objects become codes.

        With `noise_variance`, each target is paired with its known variance, so that slices keep their own.
        """
        x, values = super().to_tensors(X, y)
        known = [part.to(x.device) for part in self._known_of_new_rows(len(x), noise_variance).values()]
        return x, torch.stack([Targets(values).columns, *known], -1) if known else values

    @property
    def _fitted_likelihood(self) -> Likelihood:
        return self._posterior.model.likelihood

    def _known_of_new_rows(self, rows: int, noise_variance: Any) -> dict[str, Tensor]:
        if known := _known(noise_variance, rows, self._fitted_likelihood._columns):
            self._fitted_likelihood._require_known(known)
        return known

    def _prediction(self, read: Any, noise: bool, noise_variance: Any, device: Any = "cpu") -> Prediction:
        if np.ndim(noise) or noise not in (True, False):
            raise ValueError("noise must be True or False. Give the new rows' variances as noise_variance.")
        if not noise and noise_variance is not None:
            raise ValueError("noise=False leaves the noise out, so it cannot take a noise_variance.")
        posterior, x = read
        known = self._known_of_new_rows(x.shape[-2], noise_variance)
        known = {name: part.repeat(x.shape[:-2].numel(), 1) for name, part in known.items()}
        return Prediction(posterior.for_rows(x.flatten(0, -2)), x, noise, known, device)


def _known(noise_variance: Any, rows: int, columns: int) -> dict[str, Tensor]:
    return {} if noise_variance is None else {"noise_variance": row_variances(noise_variance, rows, columns)}
