"""The fit and the predictions that all Bayesian estimators share."""

import copy
import importlib.util
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayeskern import checks, diagnosis
from bayeskern.data.schema import Schema
from bayeskern.data.table import Column, float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines import Engine
from bayeskern.engines.conditioned import conditioned
from bayeskern.engines.donors import kept_positions
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.prediction import ClassPrediction, Prediction
from bayeskern.engines.stacked import share_table
from bayeskern.engines.task import Task
from bayeskern.estimators import explanation, imputation, lacking_views, settings, shares, steps, warm_start
from bayeskern.estimators.base import Estimator
from bayeskern.estimators.family import Family
from bayeskern.estimators.latent import Latent
from bayeskern.estimators.summary import Summary
from bayeskern.estimators.training_data import Data
from bayeskern.estimators.warm_start import Structure
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.encoded import readers
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import Parameter
from bayeskern.training.run import Run

WEIGHT_DRAWS = 8192  # draws of the kernels' weights, for their posterior mean and intervals


class BayesianEstimator(Estimator):
    """A subclass names its family and kernels. A regressor or classifier reads targets, and predicts."""

    inference: Any
    likelihood: Any
    mean: Any = "constant"
    n_restarts = 0
    model_: Model
    _posterior: Posterior
    _structure: Structure
    _kept_rows: diagnosis.KeptRows | None = None  # a sample for `diagnose`, if the posterior has none
    _users_code = ("mean",)  # arguments that may hold code, which `load` must be given again

    def _fit(self, X: Any, y: Any, seed: int, **known: Any) -> None:
        family = self._family()
        engine = settings.engine(self.inference, family.kind)
        if not warm_start.is_asked_for(self):
            self.__dict__.pop("kernel_", None)  # so that this copy counts as unfitted
        with steps.running(self, seed) as run:
            data = steps.read(self, family, X, y, known)
            family = family.for_table(data)
            data = lacking_views.filled(self, family, data, run)
            data = imputation.completed(self, family, data, run)
            task = steps.initialise(self, family, data, run)
            fitted = self._learn(engine, family, task, data, run)
            self.fit_report_ = steps.check(fitted, run)
            self._kept_rows, signs = diagnosis.self_check(self._as_fit(), fitted.x, fitted.y, run)
        diagnosis.warn_of(signs)

    def _learn(self, engine: Engine, family: Family, task: Task, data: Data, run: Run) -> steps.Fitted:
        """Steps 3 and 4: train the model and build its posterior. This sets the fitted attributes."""
        fitted = steps.train(engine, family, task, data, run)
        posterior = run.complete(steps.posterior_of, fitted, family, data, run)
        run.complete(self._keep, data.schema, fitted, posterior)
        return fitted

    def _after_loading(self) -> None:
        super()._after_loading()
        share_table(self._posterior, self.model_)

    def _family(self) -> Family:
        return Family()

    def _kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        """The kernel, and then those of any later layers."""
        return [self._kernel(columns)]

    def _training_targets(self, y: Any, rows: int, **known: Any) -> Targets:
        raise NotImplementedError

    def _new_targets(self, y: Any, rows: int) -> Tensor:
        raise NotImplementedError

    def _targets_of_new_rows(self, y: Any, rows: int, **known: Any) -> Targets:
        raise NotImplementedError

    def _known_of_new_rows(self, rows: int, **given: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def _likelihood(self, y: Targets) -> Likelihood:
        raise NotImplementedError

    def _shaping_arguments(self, y: Targets) -> dict[str, Any]:
        """The arguments that a warm start compares with the last fit's."""
        return {name: getattr(self, name) for name in self._get_param_names()}

    @torch.no_grad()
    def _keep(self, schema: Schema, fitted: steps.Fitted, posterior: Posterior) -> None:
        """Set the fitted attributes. Predictions come from the posterior alone, so users may change them."""
        if hasattr(self, "_posterior"):  # the last fit may have had another likelihood or engine
            for name in [*self._posterior.model.likelihood.attributes(), "log_marginal_likelihood"]:
                self.__dict__.pop(f"{name}_", None)
        model, kernel = fitted.model, fitted.model._first_kernel
        weights = kernel.weights if model.is_deep else model.weight_draws(WEIGHT_DRAWS).mean(0)
        self.model_, self._posterior, self._schema = model, posterior, schema
        self.kernel_, self.likelihood_ = copy.deepcopy((kernel, model.likelihood))
        if model.weight_posterior is not None:
            self.kernel_ = self.kernel_._with_weights(map(Parameter, weights))
        self.kernel_names_, self.kernel_weights_ = kernel.names, weights.cpu().numpy()
        attributes: dict[str, Any] = posterior.model.likelihood.attributes()
        if curve := posterior.calibration.curve:
            attributes["noise_variance"] = torch.tensor(curve.average)
        if not model.is_deep:
            at_mean = posterior.model.at_weights(weights)
            attributes["log_marginal_likelihood"] = at_mean.log_marginal_likelihood(fitted.x, fitted.y)
        self.__dict__.update(
            {f"{name}_": _plain(value) for name, value in attributes.items() if value is not None}
        )
        self._reference_rows = posterior.donors.rows  # type: ignore[union-attr]
        if fitted.y.lacks is not None:  # donors have every view, so they may not represent the table
            self._reference_rows = fitted.x[kept_positions(*fitted.x.shape)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `inference__` and `likelihood__` also reach one that was given by name."""
        if any(name.startswith("inference__") for name in params):
            self.inference = settings.plugin("engines", params.pop("inference", self.inference))
        if any(name.startswith("likelihood__") for name in params):
            usual, task = ("softmax", "classification") if is_classifier(self) else ("gaussian", "regression")
            self.likelihood = settings.likelihood(params.pop("likelihood", self.likelihood), usual, task)
        return super().set_params(**params)

    @torch.no_grad()
    def predict_components(self, X: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each kernel's part of the latent function: name → (mean, deviation).

        The means add up to the latent mean, less the prior mean.
        """
        posterior, rows = self._read(X)
        in_units = posterior.model.likelihood._in_units

        def parts(x: Tensor, _: slice) -> list[Tensor]:
            terms = [
                (m.mean(0), (v.mean(0) + m.var(0, correction=0)).sqrt()) for m, v in posterior.components(x)
            ]
            return [in_units(moment).squeeze(1) for term in terms for moment in term]

        arrays = [part.numpy() for part in Prediction(posterior, rows, False, {}).in_chunks(parts)]
        return dict(zip(self._term_names(), zip(arrays[::2], arrays[1::2], strict=True), strict=True))

    @torch.no_grad()
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Which kernels and columns matter: their shares of the variance that the model explains.

        The index is (kind, name), with the kinds `"kernel"` and `"column"`, so `.loc["column"]` gives the
        columns. In each kind, `share` is sorted and sums to 1. `low` and `high` bound a credible interval of
        probability `level`. Each call evaluates the model some thousands of times, with the same result.

        In Bayesian MKL on your own kernels, each also has its `weight`, between `weight_low` and
        `weight_high`; the leave-one-out score that it reaches `alone`; and the score `lost` without it.
        """
        check_is_fitted(self)
        level = settings.level(level)
        f, names = self._latent(), self._term_names()
        return Summary.of(
            kernel=(names, shares.of_terms(f, len(names)).columns(level) | self._more_on_terms(level)),
            column=([column.name for column in self._schema.columns], shares.of_columns(f).columns(level)),
        )

    def _latent(self) -> Latent:
        """The fitted function, at some rows that stand for the training table."""
        return Latent(self._posterior.as_fitted, self._reference_rows, is_classifier(self))

    def _more_on_terms(self, level: float) -> dict[str, np.ndarray]:
        """Further columns of `summary`."""
        return {}

    @torch.no_grad()
    def explain(
        self, X: Any, *, background: Any = None, n_evaluations: int = explanation.EVALUATIONS, **known: Any
    ) -> pd.DataFrame:
        """Each column's contribution to each row's prediction, and `base`. A row adds up to its prediction.

        The contributions are Shapley values, and `base` is the mean prediction over the background. A
        classifier explains the probability of the second of two classes. With more classes, or several
        targets, `frame[label]` or `frame[position]` is the frame of each. The result is always the same.

        Parameters
        ----------
        X : table
        background : table, optional
            The rows to compare with; by default up to 64 that stand for the training table.
        n_evaluations : int, default=2048
            About how many predictions to spend on each row. The values are exact if that allows one for
            each set of columns and background row, as it does for five columns, and otherwise sampled.
        **known
            What `predict` takes about the rows, such as `exposure`.
        """
        posterior, x = self._read(X)
        evaluations = checks.count("n_evaluations", n_evaluations)
        given = self._known_of_new_rows(len(x), **known)
        if background is None:
            rows = self._reference_rows
        else:
            table = self._schema.read(self, background)
            posterior, rows = posterior.including(table.columns), float_copy(table.values, posterior.device)
        rows = rows if posterior.donors is None else posterior.donors.filled(rows)
        labels = self.classes_ if is_classifier(self) else range(posterior.model.likelihood._columns)
        outputs = slice(1, None) if is_classifier(self) and len(labels) == 2 else slice(None)
        kind = ClassPrediction if is_classifier(self) else Prediction

        def predict(points: Tensor, owners: Tensor) -> Tensor:
            own = {name: values[owners] for name, values in given.items()}
            return kind(posterior.for_rows(points), points, True, own).mean.view(len(points), -1)[:, outputs]

        if background is None:
            rows = explanation.representatives(
                rows, posterior.means(rows).mean(0).cpu(), self._schema, evaluations
            )
        parts = explanation.contributions(predict, x, rows, self._schema, posterior.donors, evaluations)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return explanation.as_frame(parts, self._schema, labels[outputs], index)

    @torch.no_grad()
    def condition_on(self, X: Any, y: Any, **known: Any) -> Self:
        """A new estimator that has also seen these rows. It takes no training, and not the old table.

        The kernel, the noise and all other parameters stay as they were fitted, and so do the fitted
        attributes. This estimator is unchanged.

        Parameters
        ----------
        X : table
        y : array
        **known
            What `fit` takes about the rows, such as `noise_variance` or `sample_weight`.
        """
        check_is_fitted(self)
        for name in self._posterior.model.likelihood._known.keys() - {"noise_variance"}:
            if known.get(name) is None:
                raise ValueError(f"The fit was given {name}, so give condition_on the {name} of these rows.")
        table, device = self._schema.read(self, X), self._posterior.device
        x = float_copy(table.values, device)
        targets = self._targets_of_new_rows(y, len(x), **known).to(device)
        posterior = conditioned(self._posterior, x, targets, table.columns)
        # Nothing ever changes a posterior, so the two estimators can share its matrices.
        return copy.deepcopy(self, {id(self._posterior): posterior})

    def to_botorch(self, **known: Any) -> Any:
        """A BoTorch `Model` of what `posterior` describes, for its acquisition functions and optimisers.

        It reads tensors (..., rows, columns) in the table's units, and a later fit does not change it.

        Parameters
        ----------
        **known
            One value for all rows of anything that `posterior` takes about them, such as `exposure`.
        """
        check_is_fitted(self)
        if self._schema.holds_objects:
            raise ValueError(
                "BoTorch works on tensors of numbers, and this model reads objects. Rank your candidates "
                "with predict(X, return_std=True) or sample_y(X)."
            )
        if importlib.util.find_spec("botorch") is None:
            raise ImportError("to_botorch needs BoTorch: pip install 'bayeskern[botorch]'")
        from bayeskern.estimators.for_botorch import BoTorchModel

        return BoTorchModel(self._posterior, self._schema, self._known_of_new_rows(1, **known))

    def to_tensors(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The arguments of `model_.model` and `model_.guide`: text becomes codes, labels class indices.

        Objects become codes too, and `model_` keeps their encodings. A missing cell gets a typical value.
        """
        check_is_fitted(self)
        table = self._schema.read(self, X)
        for kernel, cells in readers(self.model_, table.columns):
            kernel.include(cells)
        x = float_copy(table.values, self._posterior.device)
        x = x if self._posterior.donors is None else self._posterior.donors.filled(x)
        return x, self._new_targets(y, len(x)).to(x.device)

    def _as_fit(self) -> diagnosis.Fit:
        check_is_fitted(self)
        is_cut_short = getattr(self, self.fit_report_.stopped_by, None) is not None
        return diagnosis.Fit(
            self.model_, self._posterior, self._schema.columns, self.fit_report_, is_cut_short
        )

    def _diagnosis(self, X: Any, y: Any, predict: Any, **known: Any) -> diagnosis.Diagnosis:
        """`predict()` gives the distribution of new observations at `X`."""
        if X is None and y is None:
            fit = replace(self._as_fit(), posterior=self._posterior.as_fitted)
            return diagnosis.of_training_rows(fit, self._kept_rows, partial(steps.refit, self))
        if X is None or y is None:
            raise ValueError("Give diagnose both X and y, of rows that the model has not seen; or neither.")
        new = predict()
        return diagnosis.of_new_rows(
            self._as_fit(), self._kept_rows, new, self._targets_of_new_rows(y, len(new.rows), **known)
        )

    def _term_names(self) -> list[str]:
        """The names of the terms whose sum is f."""
        return self.kernel_names_

    def _read(self, X: Any, as_tensor: bool = False) -> tuple[Posterior, Tensor]:
        """The new rows, which may be a view in any dtype, and a posterior that can read their objects."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's own test is slow beside a row's prediction
            check_is_fitted(self)
        if (as_tensor or getattr(X, "requires_grad", False)) and not self._schema.holds_objects:
            return self._posterior, self._schema.read_tensor(torch.as_tensor(X))
        table = self._schema.read(self, X)
        return self._posterior.including(table.columns), table.values

    def _read_batches(self, X: Any) -> tuple[Posterior, Tensor]:
        """As `_read`, but the rows are a copy, since a distribution reads them long after it is made."""
        posterior, x = self._read(X, as_tensor=isinstance(X, Tensor) or getattr(X, "ndim", 0) > 2)
        return posterior, x.clone()


def _plain(values: Tensor) -> Any:
    return values.item() if values.numel() == 1 else values.flatten().numpy(force=True).copy()
