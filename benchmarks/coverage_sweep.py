"""The coverage of 95 % intervals on new rows, over rows, columns, noise and estimators.

A cell is a few seeded tables of one shape and noise, which take turns among four functions. A fit that warns
has told its user, so a cell's figure is the mean coverage of its other fits. It fails below 85 %. A
classifier covers a row if its label is among the most probable ones that together have 95 %.
"""

import time
import warnings
from itertools import cycle, islice, product

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import bayeskern as bk
from bayeskern.kernels import RBF, Linear
from common import parser, start

LEVEL, LEAST_COVERAGE, NEW_ROWS = 0.95, 0.85, 500
FUNCTIONS = (
    lambda X: np.sin(2 * X[:, 0]) + X[:, -1] / 2,
    lambda X: (X + X**2 / 2).sum(1),
    lambda X: abs(X[:, 0]) + X[:, 0] * X[:, -1] / 2,
    lambda X: X.sum(1),
)
ESTIMATORS = {
    "GP": bk.GPRegressor(),
    "sparse": bk.GPRegressor(inference="sparse"),
    "features": bk.GPRegressor(inference="features"),
    "MKL": bk.BayesianMKLRegressor([RBF(), Linear()]),
    "default": bk.BayesianMKLRegressor(),
    "deep": bk.DeepGPRegressor(),
    "GP-classes": bk.GPClassifier(),
    "default-classes": bk.BayesianMKLClassifier(),
}


def table(function, rows, columns, noise, seed):
    """The `noise` is in deviations of the function."""
    rng = np.random.default_rng([seed, rows, columns])
    X = rng.normal(size=(rows + NEW_ROWS, columns))
    if columns == 1 and seed % 2:  # a series, in which no close pair of rows shows the noise
        X[:rows, 0], X[rows:, 0] = np.linspace(-5, 5, rows), rng.uniform(-5, 5, NEW_ROWS)
    f = function(X)
    return X, f / f.std() + noise * rng.normal(size=len(X))


def coverage(model, X, y):
    if is_classifier(model):
        p = model.predict_proba(X)
        own = p[np.arange(len(y)), y]
        return np.mean((p * (p > own[:, None])).sum(1) < LEVEL)
    low, high = model.predict_interval(X, LEVEL)
    return np.mean((low <= y) & (y <= high))


def trial(model, X, y, rows):
    """Its coverage, whether it warned, and the seconds of its fit."""
    if is_classifier(model):
        y = (y > np.median(y[:rows])).astype(int)
    with warnings.catch_warnings(record=True, action="always") as caught:
        begun = time.perf_counter()
        model.fit(X[:rows], y[:rows])
        seconds = time.perf_counter() - begun
    return coverage(model, X[rows:], y[rows:]), bool(caught), seconds


def cell(name, rows, columns, noise, options):
    """A table of few rows may be untypical, and is quick to fit, so there are more of them."""
    count = int(np.clip(options.cell_rows // rows, 1, options.most_tables))
    first = options.seed + rows + columns + round(10 * noise)  # so that the lone tables differ in function
    trials = []
    for seed, function in enumerate(islice(cycle(FUNCTIONS), first % 4, first % 4 + count), options.seed):
        model = clone(ESTIMATORS[name]).set_params(random_state=seed, max_time=options.max_time)
        trials.append(trial(model, *table(function, rows, columns, noise, seed), rows))
    covered, warned, seconds = map(np.array, zip(*trials, strict=True))
    return {
        **{"estimator": name, "rows": rows, "columns": columns, "noise": noise, "fits": count},
        **{"warned": warned.sum(), "seconds": seconds.mean().round(1), "all": covered.mean().round(3)},
        "silent": np.nan if warned.all() else covered[~warned].mean().round(3),
    }


if __name__ == "__main__":
    arguments = parser(__doc__, threads=1)
    arguments.add_argument("--estimators", nargs="+", default=list(ESTIMATORS), choices=list(ESTIMATORS))
    arguments.add_argument("--rows", nargs="+", type=int, default=[3, 10, 30, 300, 3000])
    arguments.add_argument("--columns", nargs="+", type=int, default=[1, 30, 1000])
    arguments.add_argument("--noises", nargs="+", type=float, default=[0.0, 0.7])
    arguments.add_argument("--cell-rows", type=int, default=60, help="in all of a cell's tables")
    arguments.add_argument("--most-tables", type=int, default=3)
    arguments.add_argument("--max-time", type=float, default=8.0, help="for each fit")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    start(options)
    cells = []
    for shape in product(options.estimators, options.rows, options.columns, options.noises):
        cells.append(cell(*shape, options))
        print(*(f"{key}={value}" for key, value in cells[-1].items()), flush=True)
    cells = pd.DataFrame(cells)
    print(cells.pivot_table("silent", "estimator", "rows", "min").round(2).to_string())
    failed = cells[cells.silent < LEAST_COVERAGE]
    print(f"{cells.warned.sum()} of {cells.fits.sum()} fits warned; {len(failed)} of {len(cells)} cells fail")
    raise SystemExit(failed.to_string(index=False) if len(failed) else 0)
