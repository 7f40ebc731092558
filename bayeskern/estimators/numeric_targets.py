"""How a Bayesian regressor reads y, what is known about each row, and its likelihood."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from bayeskern.data.known import all_of_rows, of_rows, row_weights, warn_of_normalised_weights
from bayeskern.data.targets import Targets, numeric_target, target_vector
from bayeskern.estimators import settings
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import Parameter


class NumericTargets(BayesianEstimator):
    noise_variance: Any

    def _training_targets(self, y: Any, rows: int, noise_variance: Any = None, **known: Any) -> Targets:
        likelihood = settings.likelihood(self.likelihood, "gaussian", "regression")
        warns_of_outliers = getattr(likelihood, "reach", math.inf) == math.inf
        values = numeric_target(target_vector(self, y, rows, several=True, gaps=True), warns_of_outliers)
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
            _check(likelihood, targets)  # now, so that an error gives the row's number in the user's table
        return targets

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        return numeric_target(target_vector(self, y, rows, several=True, gaps=True))

    def _targets_of_new_rows(self, y: Any, rows: int, **known: Any) -> Targets:
        """The targets of new rows, with what `fit`'s further arguments say about them."""
        values, likelihood = self._new_targets(y, rows), self._fitted_likelihood
        if (columns := values[0].numel()) != likelihood._columns:
            raise ValueError(f"y had {likelihood._columns} columns at the fit, but has {columns} now.")
        self._warn_if_left_out(known)
        targets = _targets(values, **known)
        _check(likelihood, targets.to(self._posterior.device))
        return targets

    def _known_of_new_rows(self, rows: int, **given: Any) -> dict[str, Tensor]:
        if only_of_fit := given.keys() & {"sample_weight", "censored"}:
            raise TypeError(f"A prediction has no {min(only_of_fit)}. Leave it out.")
        if known := all_of_rows(given, rows, self._fitted_likelihood._columns):
            self._fitted_likelihood._require_known(known)
        return known

    def _warn_if_left_out(self, known: dict[str, Any]) -> None:
        for name in ("exposure", "trials"):
            if name in self._fitted_likelihood._known and known.get(name) is None:
                warnings.warn(
                    f"The fit was given {name}, but these targets are read as if theirs were 1. Give "
                    f"{name} here too; in a search, route it with set_score_request({name}=True).",
                    stacklevel=3,
                )

    def _shared_and_own_noise(self, y: Tensor) -> tuple[Any, Any]:
        """The constructor's `noise_variance` as a pair: what the rows share, and each row's own.

        At most one of the two is not `None`.
        """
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

    @property
    def _fitted_likelihood(self) -> Likelihood:
        return self._posterior.model.likelihood


def _targets(values: Tensor, sample_weight: Any = None, censored: Any = None, **given: Any) -> Targets:
    """The values with what is known about them. Weights of all 1, and censoring of all 0, become `None`."""
    is_missing = values.reshape(len(values), -1).isnan()
    rows, columns = is_missing.shape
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
