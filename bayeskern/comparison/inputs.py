"""The models, data and folds of `compare` are checked here, before anything is fitted."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from torch import Tensor

from bayeskern.comparison.timeline import FEWEST_DATES, ORIGINS, Fold, Timeline, date_columns
from bayeskern.data.targets import classes_of, numeric_target
from bayeskern.estimators import settings
from bayeskern.estimators.base import Estimator

FOLDS = 5
FEWEST_OF_A_CLASS = 5  # for a model's own inner folds


@dataclass(frozen=True)
class Trial:
    """The data and the folds that all models share."""

    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    folds: list[Fold]
    classifies: bool
    seed: int
    order: Any = None  # the dtype of an ordered categorical y
    timeline: Timeline | None = None  # if every fold scores what follows its training rows
    remark: str = ""

    @classmethod
    def of(
        cls,
        models: dict[str, Any],
        X: Any,
        y: Any,
        cv: Any,
        groups: Any,
        random_state: Any,
        time: Any = None,
        horizon: Any = None,
        season: Any = None,
    ) -> "Trial":
        classifies, seed = _classify(models), settings.seed(random_state) % 2**32
        X = X.numpy(force=True) if isinstance(X, Tensor) else X.tocsr() if sparse.issparse(X) else X
        if not isinstance(X, list | tuple) and not getattr(X, "shape", ()):
            raise TypeError(f"X must be a data frame, an array or a list; got {type(X).__name__}.")
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if rows < 4:
            raise ValueError(f"X has {rows} rows; cross-validation needs at least 4.")
        order = y.dtype if classifies and getattr(getattr(y, "dtype", None), "ordered", False) else None
        y = _column("y", y, rows)
        if classifies:
            classes_of(y)
        elif np.ptp(y := numeric_target(y).numpy()) == 0:
            raise ValueError(f"y is {y[0]:g} in every row, so there is nothing to predict. Check the target.")
        groups = None if groups is None else _column("groups", groups, rows)
        trial = cls(X, y, groups, [], classifies, seed, order)
        if time is False and (horizon is not None or season is not None):
            raise ValueError("horizon and season are for rolling origins, which time=False rules out.")
        if time is False:
            return trial._split(cv)
        if time is None and horizon is None and season is None:
            return trial._split_as_dates_suggest(cv)
        return trial._split_in_time(cv, _only_dates(X) if time is None else time, horizon)

    def _split(self, cv: Any) -> "Trial":
        return replace(self, folds=_folds(cv, self.X, self.y, self.groups, self.classifies, self.seed))

    def _split_in_time(self, cv: Any, time: Any, horizon: Any) -> "Trial":
        timeline = Timeline.of(self.X, time, self.groups, len(self.y))
        if cv is None or isinstance(cv, Integral):
            cv = timeline.rolling_origins(settings.count("cv", cv, minimum=2, default=ORIGINS), horizon)
        elif horizon is not None:
            raise ValueError("The splitter in cv has its own horizon. Give cv as a number of origins.")
        folds = self._split(cv).folds
        if not timeline.looks_ahead(folds):
            raise ValueError(
                f"cv trains on rows that are not before its test rows in {timeline.name!r}. Give cv as a "
                "number of origins, which takes the rows in any order."
            )
        folds.sort(key=lambda fold: timeline.times[fold[1]].min())
        return replace(self, folds=folds, timeline=timeline)

    def _can_start(self) -> bool:
        """Whether the first origin has enough rows to learn from, in each class."""
        y = self.y[self.folds[0][0]]
        if not self.classifies:
            return bool(np.ptp(y) > 0)
        return all((y == label).sum() >= FEWEST_OF_A_CLASS for label in np.unique(self.y))

    def _split_as_dates_suggest(self, cv: Any) -> "Trial":
        """Folds that the user has asked for are kept, and read as forecasts if that is what they are."""
        if not (dates := date_columns(self.X)):
            return self._split(cv)
        name, first = next(iter(dates.items()))
        is_counted = isinstance(cv, Integral) or (cv is None and self.groups is not None)
        if len(dates) == 1 and not is_counted and (cv is not None or first.nunique() >= FEWEST_DATES):
            cv = cv if cv is None else self._split(cv).folds  # an iterator of folds can be read only once
            with suppress(ValueError):  # dates with gaps, or folds that ignore them
                trial = self._split_in_time(cv, first, None)
                if cv is not None or trial._can_start():
                    return trial
        cure = f"time={name!r}" if name in map(str, getattr(self.X, "columns", ())) else "the dates as time="
        remark = (
            "X has dates, but these folds do not keep to their order, so the scores are for filling gaps. "
            f"To score forecasts, pass {cure}, with a number of origins as cv."
        )
        return replace(self._split(cv), remark=remark)


def _only_dates(X: Any) -> pd.Series:
    if len(dates := date_columns(X)) != 1:
        raise ValueError(
            f"horizon and season need each row's time, and X has {len(dates)} columns of dates. "
            "Name a column with time=."
        )
    return next(iter(dates.values()))


def named(models: Any) -> dict[str, Any]:
    """Models without names take those of their classes."""
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        is_listed = isinstance(models, list | tuple)
        pairs, seen = [], Counter[str]()
        for model in models if is_listed else [models]:
            name = type(model[-1] if isinstance(model, Pipeline) else model).__name__
            seen[name] += 1
            pairs.append((name if seen[name] == 1 else f"{name} {seen[name]}", model))
    if not pairs:
        raise ValueError("models is empty. Give at least one, such as {'mine': BayesianMKLRegressor()}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Two models' names read the same as text. Give each its own.")
    for _, model in pairs:
        if isinstance(model, type) or not all(hasattr(model, a) for a in ("fit", "__sklearn_tags__")):
            hint = f" Call it: {model.__name__}()." if isinstance(model, type) else ""
            raise TypeError(
                "models must be a scikit-learn estimator, a list of them or a dict of them by name; "
                f"found {type(model).__name__}.{hint}"
            )
    return dict(pairs)


def prepared(model: Any, seed: int) -> Any:
    """A copy that gives the same fit each time, and draws no progress bar across ours."""
    model = clone(model)
    for part in (model, *model.get_params().values()):
        if isinstance(part, BaseEstimator) and getattr(part, "random_state", 0) is None:
            part.random_state = seed
        if isinstance(part, Estimator) and getattr(part, "verbose", False) == "auto":
            part.verbose = False
        if isinstance(part, Estimator) and getattr(part, "checkpoint", None) is not None:
            part.set_params(checkpoint=None)  # or the folds would share one file
    return model


def takes_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def _classify(models: dict[str, Any]) -> bool:
    for name, model in models.items():
        if not (is_classifier(model) or is_regressor(model)):
            raise TypeError(f"{name!r} is neither a regressor nor a classifier. End a pipeline with one.")
        if get_tags(model).input_tags.pairwise:
            raise ValueError(
                f"{name!r} takes a kernel matrix as X, which the baselines cannot read. "
                "Give it the table, or use kernels.Precomputed(matrix) with row numbers as X."
            )
    kinds = {is_classifier(model): name for name, model in models.items()}
    if len(kinds) > 1:
        raise ValueError(f"{kinds[True]!r} classifies but {kinds[False]!r} regresses. Compare one kind.")
    return True in kinds


def _column(name: str, values: Any, rows: int) -> np.ndarray:
    values = np.asarray(values.numpy(force=True) if isinstance(values, Tensor) else values)
    if values.ndim == 0:
        raise TypeError(f"{name} must hold a value for each row, as frame['column'] does; got {values}.")
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one column; got shape {values.shape}. Compare a column at a time.")
    if len(values) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(values)}. Give one value for each row.")
    if (missing := pd.isna(values)).any():
        raise ValueError(f"{name} has a missing value, first at row {missing.argmax()}. Drop those rows.")
    values = values.ravel()
    return np.asarray(pd.Series(values).infer_objects()) if values.dtype == object else values


def _folds(cv: Any, X: Any, y: np.ndarray, groups: Any, classifies: bool, seed: int) -> list[Fold]:
    if cv is None or isinstance(cv, Integral):
        count = settings.count("cv", cv, minimum=2, default=FOLDS)
        if count > (most := len(y) if groups is None else len(np.unique(groups))):
            what = "rows" if groups is None else "groups"
            raise ValueError(f"cv={count} needs at least {count} {what}; there are {most}. Lower cv.")
        stratifies = classifies and np.unique(y, return_counts=True)[1].max() >= count
        kind = GroupKFold if groups is not None else StratifiedKFold if stratifies else KFold
        # GroupKFold balances the folds' sizes only if it does not shuffle.
        cv = kind(count) if groups is not None else kind(count, shuffle=True, random_state=seed)
    if groups is None and takes_groups(cv):
        raise ValueError(f"{type(cv).__name__} needs each row's group. Pass groups=.")
    positions = np.arange(len(y))
    folds = [(positions[train], positions[test]) for train, test in check_cv(cv).split(X, y, groups)]
    for number, (train, test) in enumerate(folds):
        if not len(train) or not len(test) or np.isin(test, train).any():
            raise ValueError(f"Fold {number} of cv must have training rows and test rows, and share none.")
    if len({np.sort(test).tobytes() for _, test in folds}) < 2:
        raise ValueError("An interval needs at least two different folds. Use a cv with more splits.")
    return folds
