"""What every Bayesian regressor predicts."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.data.schema import Schema
from bayeskern.diagnosis import Diagnosis
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import Prediction
from bayeskern.engines.stacked import on_table, rows_for
from bayeskern.estimators import outputs, settings, steps
from bayeskern.estimators.numeric_targets import NumericTargets

QUANTILES_AT_ONCE = 1024  # rows times levels, in one search for the quantiles


class BayesianRegressor(RegressorMixin, NumericTargets):
    outputs: Any = "independent"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing.

        Parameters
        ----------
        X : table
        y : array of one column or several
            Among several columns, NaN is a gap.
        sample_weight : array, optional
            How many rows each row counts for. A weight of 0 leaves it out.
        noise_variance : float or array, optional
            Each row's known variance, in y's units squared. It is all the noise, unless the constructor's
            `noise_variance` starts or fixes a further part that the rows share.
        exposure : float or array, optional
            For counts, the time or the size over which each was counted. The model learns the rate.
        trials : int or array, optional
            For `likelihood="binomial"`, the number of tries among which y counts the successes.
        censored : array, optional
            1 where the truth is at least y, −1 where it is at most y, and 0 where it is y.
        """
        known = {"noise_variance": noise_variance, "exposure": exposure, "trials": trials}
        with self._all_or_nothing(X) as (worker, seed):
            worker._fit(X, y, seed, sample_weight=sample_weight, censored=censored, **known)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @torch.no_grad()
    def _keep(self, schema: Schema, fitted: steps.Fitted, posterior: Posterior) -> None:
        x, y = rows_for(fitted.model, fitted.x, fitted.y)
        super()._keep(schema, fitted._replace(x=x, y=y), posterior)
        self.__dict__.pop("output_correlation_", None)
        if fitted.model.likelihood._is_stacked:
            self._reference_rows = self._reference_rows[:, : len(schema.columns)]
            kernel = vars(self)["kernel_"]
            correlation = outputs.correlation_of(fitted.model, kernel, self._reference_rows)
            self.output_correlation_ = correlation.numpy(force=True)
            self.kernel_ = on_table(kernel)

    def posterior(
        self,
        X: Any,
        noise: bool = False,
        *,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> Prediction:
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
        exposure, trials : float or array, optional
            Those of the new rows, as in `fit`. Left out, each is 1.
        """
        return self._prediction(
            self._read_batches(X),
            noise,
            settings.device_of_result(X),
            noise_variance=noise_variance,
            exposure=exposure,
            trials=trials,
        )

    @torch.no_grad()
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        noise: bool = True,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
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
        exposure, trials : float or array, optional
            Those of the new rows, as in `fit`. Left out, each is 1.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both: the variances are the diagonal.")
        y = self._prediction(
            self._read(X), noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        )
        if return_std:
            return tuple(part.numpy() for part in y.each_row(lambda rows: [rows.mean, rows.stddev]))
        if return_cov:
            covariance = y.covariance_matrix
            return y.mean.numpy(), (covariance if covariance.ndim == 2 else covariance.movedim(0, 2)).numpy()
        return y.mean.numpy()

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        noise: bool = True,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(low, high)`: the central interval of the predictive distribution, which need not be normal."""
        tail = (1 - settings.level(level)) / 2
        ends = self.predict_quantiles(
            X, [tail, 1 - tail], noise=noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        )
        return ends[..., 0].copy(), ends[..., 1].copy()

    @torch.no_grad()
    def predict_quantiles(
        self,
        X: Any,
        levels: Any,
        *,
        noise: bool = True,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """Quantiles of the predictive distribution, of shape (rows, levels), or (rows, columns of y, levels).

        Parameters
        ----------
        X : table
        levels : list of float
            Probabilities between 0 and 1, such as `[0.1, 0.5, 0.9]`.
        noise, noise_variance, exposure, trials
            As in `predict`.
        """
        levels = settings.levels(levels)
        y = self._prediction(
            self._read(X), noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        )

        def quantiles(rows: Any) -> list[Tensor]:
            together = max(QUANTILES_AT_ONCE // rows.shape().numel(), 1)
            broadcast = torch.tensor(levels, dtype=torch.float64).view(-1, *[1] * len(rows.shape()))
            return [torch.cat([rows.icdf(some) for some in broadcast.split(together)]).movedim(0, -1)]

        return y.each_row(quantiles)[0].numpy()

    def predict_dist(
        self,
        X: Any,
        *,
        noise: bool = True,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> Distribution:
        """A torch distribution for each row alone, on the CPU. It may be a mixture over posterior draws."""
        return self._prediction(
            self._read(X), noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        ).marginals()

    @torch.no_grad()
    def log_density(
        self,
        X: Any,
        y: Any,
        *,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> np.ndarray:
        """The log predictive density, or log probability, of each row's targets.

        A `censored` target has the probability of its tail, and gaps are left out.
        """
        known = {"noise_variance": noise_variance, "exposure": exposure, "trials": trials}
        read = self._read(X)
        targets = self._targets_of_new_rows(y, len(read[1]), censored=censored, **known)
        new = self._prediction(read, True, **targets.known)
        return new.each_row(lambda rows, y: [rows.log_prob_of(y)], targets)[0].numpy()

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None, trials: Any = None
    ) -> float:
        """R² of `predict`, as in scikit-learn. Several columns are averaged, each without its gaps."""
        from sklearn.metrics import r2_score  # slow to import

        predicted = self.predict(X, exposure=exposure, trials=trials)
        if predicted.ndim == 1:
            self._warn_if_left_out({"exposure": exposure, "trials": trials})
            return r2_score(y, predicted, sample_weight=sample_weight)
        y = self._targets_of_new_rows(
            y, len(predicted), sample_weight=sample_weight, exposure=exposure, trials=trials
        )
        weights = np.ones_like(predicted) if y.weights is None else y.weights.numpy()
        by_column = zip(y.columns.numpy().T, predicted.T, weights.T, strict=True)
        return float(
            np.mean([r2_score(truth, own, sample_weight=w) for truth, own, w in by_column if w.any()])
        )

    @torch.no_grad()
    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        noise: bool = True,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """Joint samples, of shape (rows, n_samples), or (rows, columns of y, n_samples)."""
        y = self._prediction(
            self._read(X), noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        )
        return y.samples(*settings.sampling(n_samples, random_state)).movedim(0, 2).squeeze(1).numpy()

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        noise_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
        sample_weight: Any = None,
        censored: Any = None,
    ) -> Diagnosis:
        """Scores beside three baselines, calibration, and each sign of a poor fit with its cure.

        Parameters
        ----------
        X, y : table and array, optional
            Rows that the model has not seen. Without them, training rows are predicted from the others.
        noise_variance, exposure, trials, sample_weight, censored : array, optional
            Those of the new rows, as in `fit`.
        """
        known = {"noise_variance": noise_variance, "exposure": exposure, "trials": trials}
        known |= {"sample_weight": sample_weight, "censored": censored}
        if X is None and (names := [name for name, value in known.items() if value is not None]):
            raise ValueError(f"{names[0]} is for new rows. Give their X and y too, or leave it out.")
        return self._diagnosis(X, y, lambda: self._prediction(self._read(X), True), **known)

    def to_tensors(self, X: Any, y: Any, *, noise_variance: Any = None, **known: Any) -> tuple[Tensor, Any]:
        """The arguments of `model_.model` and `model_.guide`: text and objects become codes.

        `known` are the further arguments of `fit`. They travel with y, so that slices keep their own: a
        `noise_variance` alone in a third dimension, and anything else in a `Targets`.
        """
        x, _ = super().to_tensors(X, y)
        targets = self._targets_of_new_rows(y, len(x), noise_variance=noise_variance, **known)
        x, targets = rows_for(self.model_, x, targets.to(x.device))
        knows_more = targets.known.keys() - {"noise_variance"}
        if knows_more or targets.weights is not None or targets.censored is not None:
            return x, targets
        if targets.known:
            return x, torch.stack([targets.columns, *targets.known.values()], -1)
        return x, targets.values

    def _prediction(self, read: Any, noise: bool, device: Any = "cpu", **given: Any) -> Prediction:
        if np.ndim(noise) or noise not in (True, False):
            raise ValueError("noise must be True or False. Give the new rows' variances as noise_variance.")
        if not noise and given.get("noise_variance") is not None:
            raise ValueError("noise=False leaves the noise out, so it cannot take a noise_variance.")
        posterior, x = read
        known = self._known_of_new_rows(x.shape[-2], **given)
        known = {name: part.repeat(x.shape[:-2].numel(), 1) for name, part in known.items()}
        return Prediction(posterior.for_rows(x.flatten(0, -2)), x, noise, known, device)
