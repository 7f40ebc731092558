"""What every Bayesian regressor predicts."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.data.known import all_of_rows, of_rows, row_weights, warn_of_normalised_weights
from bayeskern.data.schema import Schema
from bayeskern.data.targets import Targets, numeric_target, target_vector
from bayeskern.diagnosis import Diagnosis
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import Prediction
from bayeskern.engines.stacked import on_table, rows_for
from bayeskern.estimators import outputs, settings, steps
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import Parameter

QUANTILES_AT_ONCE = 1024  # a short forecast then finds all its levels in one search


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    noise_variance: Any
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

    def _training_targets(self, y: Any, rows: int, noise_variance: Any = None, **known: Any) -> Targets:
        likelihood = settings.likelihood(self.likelihood, "gaussian", "regression")
        minds_strays = getattr(likelihood, "reach", math.inf) == math.inf
        values = numeric_target(target_vector(self, y, rows, several=True, gaps=True), minds_strays)
        _, own = self._shared_and_own_noise(values)
        if own is not None and noise_variance is not None:
            raise ValueError("Give each row's noise_variance to the constructor or to fit, not to both.")
        targets = _targets(values, noise_variance=own if noise_variance is None else noise_variance, **known)
        if targets.censored is not None and (targets.censored.mean(0).abs() == 1).any():
            raise ValueError(
                "Every target is censored on the same side, so nothing bounds them on the other. "
                "censored must be 0 where y was observed."
            )
        if targets.weights is not None:
            if not (is_given := targets.weights.any(0)).all():
                raise ValueError(f"Column {int(is_given.byte().argmin())} of y has no values. Drop it.")
            warn_of_normalised_weights(targets.weights.amax(1))
            _check(likelihood, targets)  # while the rows have the user's numbers
        return targets

    @torch.no_grad()
    def _keep(self, schema: Schema, fitted: steps.Fitted, posterior: Posterior) -> None:
        x, y = rows_for(fitted.model, fitted.x, fitted.y)
        super()._keep(schema, fitted._replace(x=x, y=y), posterior)
        self.__dict__.pop("output_correlation_", None)
        if fitted.model.likelihood._is_stacked:
            self._reference_rows, kernel = (
                self._reference_rows[:, : len(schema.columns)],
                vars(self)["kernel_"],
            )
            self.output_correlation_ = outputs.correlation_of(
                fitted.model, kernel, self._reference_rows
            ).numpy(force=True)
            self.kernel_ = on_table(kernel)

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        return numeric_target(target_vector(self, y, rows, several=True, gaps=True))

    def _targets_of_new_rows(self, y: Any, rows: int, **known: Any) -> Targets:
        """With the further arguments of `fit`."""
        values, likelihood = self._new_targets(y, rows), self._fitted_likelihood
        if (columns := values[0].numel()) != likelihood._columns:
            raise ValueError(f"y had {likelihood._columns} columns at the fit, but has {columns} now.")
        self._warn_if_left_out(known)
        _check(likelihood, (targets := _targets(values, **known)).to(self._posterior.device))
        return targets

    def _warn_if_left_out(self, known: dict[str, Any]) -> None:
        for name in ("exposure", "trials"):
            if name in self._fitted_likelihood._known and known.get(name) is None:
                warnings.warn(
                    f"The fit was given {name}, but these targets are read as if theirs were 1. Give "
                    f"{name} here too; in a search, route it with set_score_request({name}=True).",
                    stacklevel=3,
                )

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
        levels = _levels(levels)
        y = self._prediction(
            self._read(X), noise, noise_variance=noise_variance, exposure=exposure, trials=trials
        )

        def quantiles(rows: Any) -> list[Tensor]:
            together = max(QUANTILES_AT_ONCE // rows.shape().numel(), 1)
            groups = (
                torch.tensor(levels, dtype=torch.float64).view(-1, *[1] * len(rows.shape())).split(together)
            )
            return [torch.cat([rows.icdf(some) for some in groups]).movedim(0, -1)]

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
            raise ValueError(f"{names[0]} is that of new rows. Give their X and y too, or leave it out.")
        return self._diagnosis(X, y, lambda: self._prediction(self._read(X), True), **known)

    def to_tensors(self, X: Any, y: Any, *, noise_variance: Any = None, **known: Any) -> tuple[Tensor, Any]:
        """The arguments of `model_.model` and `model_.guide`: text and objects become codes.

        `known` are the further arguments of `fit`. They travel with y, so that slices keep their own: a
        `noise_variance` alone in a third dimension, and anything else in a `Targets`.
        """
        x, _ = super().to_tensors(X, y)
        targets = self._targets_of_new_rows(y, len(x), noise_variance=noise_variance, **known)
        x, targets = rows_for(self.model_, x, targets.to(x.device))
        if (
            targets.weights is not None
            or targets.censored is not None
            or targets.known.keys() - {"noise_variance"}
        ):
            return x, targets
        if targets.known:
            return x, torch.stack([targets.columns, *targets.known.values()], -1)
        return x, targets.values

    @property
    def _fitted_likelihood(self) -> Likelihood:
        return self._posterior.model.likelihood

    def _known_of_new_rows(self, rows: int, **given: Any) -> dict[str, Tensor]:
        if only_of_fit := given.keys() & {"sample_weight", "censored"}:
            raise TypeError(f"A prediction has no {min(only_of_fit)}. Leave it out.")
        if known := all_of_rows(given, rows, self._fitted_likelihood._columns):
            self._fitted_likelihood._require_known(known)
        return known

    def _prediction(self, read: Any, noise: bool, device: Any = "cpu", **given: Any) -> Prediction:
        if np.ndim(noise) or noise not in (True, False):
            raise ValueError("noise must be True or False. Give the new rows' variances as noise_variance.")
        if not noise and given.get("noise_variance") is not None:
            raise ValueError("noise=False leaves the noise out, so it cannot take a noise_variance.")
        posterior, x = read
        known = self._known_of_new_rows(x.shape[-2], **given)
        known = {name: part.repeat(x.shape[:-2].numel(), 1) for name, part in known.items()}
        return Prediction(posterior.for_rows(x.flatten(0, -2)), x, noise, known, device)


def _targets(values: Tensor, sample_weight: Any = None, censored: Any = None, **given: Any) -> Targets:
    """Weights that are all 1, and codes that are all 0, are as good as none."""
    rows, columns = (is_missing := values.reshape(len(values), -1).isnan()).shape
    given_weights = row_weights(sample_weight, rows)
    weights = ~is_missing * (values.new_ones(()) if given_weights is None else given_weights)
    is_gap = weights == 0  # so a row that does not count may hold anything
    known = all_of_rows(given, rows, columns, is_gap.numpy())
    if censored is not None:
        censored = of_rows("censored", censored, rows, columns, is_gap.numpy()) * ~is_gap
    y = Targets(values, known, weights=weights)._with_gaps_filled()
    return replace(
        y,
        values=y.values.nan_to_num(1.0),  # in a column with no values at all
        weights=None if (weights == 1).all() else weights,
        censored=censored if censored is not None and censored.any() else None,
    )


def _check(likelihood: Likelihood, y: Targets) -> None:
    likelihood._require_known(y.known)
    likelihood.check(y.columns, **y.known)


def _levels(given: Any) -> list[float]:
    levels = np.atleast_1d(given.numpy(force=True) if isinstance(given, Tensor) else given)
    if (
        levels.ndim > 1
        or levels.dtype.kind not in "iuf"
        or not len(levels)
        or not ((levels > 0) & (levels < 1)).all()
    ):
        raise ValueError(
            f"levels must be probabilities between 0 and 1, such as [0.1, 0.5, 0.9]; got {given!r}."
        )
    return levels.astype(float).tolist()
