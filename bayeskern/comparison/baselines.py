"""The rows that `compare` adds to the user's."""

import pickle
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from bayeskern.comparison.inputs import Trial
from bayeskern.comparison.models import prepared
from bayeskern.comparison.naive import seasonal_naive
from bayeskern.comparison.plain import PlainTable, plain_table
from bayeskern.comparison.uniform import NoKernelError, uniform_sum
from bayeskern.estimators.bayesian_mkl import BayesianMKLClassifier, BayesianMKLRegressor
from bayeskern.kernels import Kernel, Precomputed

UNIFORM, RBF_MACHINE, BOOSTING, NAIVE = "uniform sum", "RBF machine", "gradient boosting", "seasonal naive"
MAX_RBF_ROWS = 20_000  # libsvm's time grows at least as their square
TUNING_ROWS = 3000  # the most on which the RBF machine's settings are chosen
INNER_FOLDS = 3
COSTS, GAMMAS = [0.1, 1, 10, 100], np.array([0.1, 1, 10])  # the second over the number of columns


@dataclass(frozen=True)
class Entry:
    """A row of the comparison. With no `model` it cannot apply, and `note` says why.

    `versus` names its own uniform sum, if it has kernels.
    """

    name: str
    role: str  # "model", "uniform sum" or "peer"
    model: Any = None
    X: Any = None
    versus: str | None = None
    note: str = ""


def with_uniform_sums(models: dict[str, Any], trial: Trial) -> list[Entry]:
    """The user's models, then each different uniform sum once."""
    twins: dict[Any, tuple[str, Any]] = {}  # by content: the first model that has it, and the twin
    keys = {}
    for name, model in models.items():
        try:
            twin = prepared(uniform_sum(model), trial.seed)
        except NoKernelError:
            continue
        keys[name] = _content(twin)
        twins.setdefault(keys[name], (name, twin))
    if not twins:
        default = BayesianMKLClassifier() if trial.classifies else BayesianMKLRegressor()
        twins[None] = "", prepared(uniform_sum(default), trial.seed)
    names = {key: UNIFORM if len(twins) == 1 else f"{UNIFORM} ({first})" for key, (first, _) in twins.items()}
    if taken := models.keys() & {*names.values(), RBF_MACHINE, BOOSTING}:
        raise ValueError(f"{min(taken)!r} is the name of a baseline that compare adds. Rename that model.")
    versus = {name: names[key] for name, key in keys.items()}
    own = [
        Entry(name, "model", prepared(m, trial.seed), trial.X, versus.get(name)) for name, m in models.items()
    ]
    return own + [Entry(names[key], UNIFORM, twin, trial.X) for key, (_, twin) in twins.items()]


def naive(models: dict[str, Any], trial: Trial, season: Any) -> list[Entry]:
    """The seasonal naive forecast, if the folds are forecasts and the user has no model of that name."""
    if trial.timeline is None or NAIVE in models:
        return []
    model, X, note = seasonal_naive(trial.timeline, trial.y, trial.folds[0][0], season, trial.classifies)
    return [Entry(NAIVE, "peer", model, X, note=note)]


def peers(models: dict[str, Any], trial: Trial) -> list[Entry]:
    """What a user would try first without this library."""
    try:
        if any(map(_reads_row_numbers, models.values())):
            raise ValueError("X holds the row numbers of a Precomputed kernel.")
        table = plain_table(trial.X, trial.timeline)
    except ValueError as error:
        return [Entry(name, "peer", note=f"Does not apply: {error}") for name in (RBF_MACHINE, BOOSTING)]
    note = f"Leaves out the columns that it cannot read: {table.left_out}." if table.left_out else ""
    machine = Entry(RBF_MACHINE, "peer", note=f"Does not apply: it takes at most {MAX_RBF_ROWS:,} rows.")
    if max(len(train) for train, _ in trial.folds) <= MAX_RBF_ROWS:
        machine = Entry(RBF_MACHINE, "peer", _rbf_machine(table, trial), table.values, note=note)
    return [machine, Entry(BOOSTING, "peer", _boosting(table, trial), table.values, note=note)]


def _boosting(table: PlainTable, trial: Trial) -> Any:
    is_category = table.is_category

    def observed(X: np.ndarray) -> np.ndarray:
        """Binning fails on a column with no value in the training rows."""
        return ~is_category & ~np.isnan(X).all(0)

    columns = ColumnTransformer(
        [("categories", "passthrough", is_category), ("numbers", "passthrough", observed)]
    )
    kind = HistGradientBoostingClassifier if trial.classifies else HistGradientBoostingRegressor
    return make_pipeline(
        columns, kind(categorical_features=np.arange(is_category.sum()), random_state=trial.seed)
    )


def _rbf_machine(table: PlainTable, trial: Trial) -> Any:
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = ColumnTransformer(
        [("numbers", numbers, ~table.is_category), ("categories", categories, table.is_category)]
    )
    grid = {"C": COSTS, "gamma": GAMMAS / table.values.shape[1]}
    if trial.classifies:
        return make_pipeline(encoder, GridSearchCV(SVC(), grid, cv=_inner_folds(trial)))
    machine = TransformedTargetRegressor(SVR(), transformer=StandardScaler(), check_inverse=False)
    grid = {f"regressor__{name}": values for name, values in grid.items()}
    search = GridSearchCV(machine, grid, scoring="neg_mean_squared_error", cv=_inner_folds(trial))
    return make_pipeline(encoder, search)


def _inner_folds(trial: Trial) -> Any:
    trains = [train for train, _ in trial.folds]
    fewest, test_rows = min(map(len, trains)), TUNING_ROWS // INNER_FOLDS
    train_rows = TUNING_ROWS - test_rows
    if trial.timeline is not None:  # rolling origins give the rows in order
        window = max(fewest // (INNER_FOLDS + 1), 1)
        return TimeSeriesSplit(INNER_FOLDS, max_train_size=train_rows, test_size=min(window, test_rows))
    if trial.groups is not None and (groups := min(len(np.unique(trial.groups[t])) for t in trains)) > 1:
        return GroupKFold(min(INNER_FOLDS, groups))
    if fewest > TUNING_ROWS:
        return ShuffleSplit(INNER_FOLDS, train_size=train_rows, test_size=test_rows, random_state=trial.seed)
    kind = StratifiedKFold if trial.classifies else KFold
    return kind(INNER_FOLDS, shuffle=True, random_state=trial.seed)


def _content(model: Any) -> Any:
    """A key that is equal for equal models."""
    try:
        return joblib.hash(model)
    except (pickle.PicklingError, AttributeError, TypeError):  # it holds a lambda, say
        return object()


def _reads_row_numbers(value: Any) -> bool:
    if isinstance(value, Kernel):
        return any(isinstance(part, Precomputed) for part in value.modules())
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(map(_reads_row_numbers, parts))
