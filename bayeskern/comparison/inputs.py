"""The data and the folds of `compare`, which are checked before anything is fitted."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from torch import Tensor

from bayeskern.comparison.models import are_classifiers
from bayeskern.comparison.timeline import FEWEST_DATES, ORIGINS, Fold, Timeline, date_columns
from bayeskern.data.targets import classes_of, numeric_target
from bayeskern.estimators import settings
from bayeskern.estimators.classifier import ordered_dtype

FOLDS = 5
FEWEST_ROWS = 4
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
        classifies, seed = are_classifiers(models), settings.seed(random_state) % 2**32
        X = X.numpy(force=True) if isinstance(X, Tensor) else X.tocsr() if sparse.issparse(X) else X
        if not isinstance(X, list | tuple) and not getattr(X, "shape", ()):
            raise TypeError(f"X must be a data frame, an array or a list; got {type(X).__name__}.")
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if rows < FEWEST_ROWS:
            raise ValueError(f"X has {rows} rows; cross-validation needs at least {FEWEST_ROWS}.")
        labels, y = y, _column("y", y, rows)
        order = ordered_dtype(labels) if classifies else None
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
        """Rolling origins if X has one column of dates and `cv` is left out.

        Folds that the user gives are kept, and are read as forecasts if they keep to the order of the dates.
        """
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
        cure = f"time={name!r}" if name in getattr(self.X, "columns", ()) else "the dates as time="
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


def takes_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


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
