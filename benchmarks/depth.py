"""The deep GP with no settings, beside shallow models on the same splits.

`small` scores it on small regression tables, `far` compares its deviation beyond the data with the exact
arc-cosine GP's, and `images` classifies MNIST.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import ShuffleSplit
from sklearn.svm import SVC

import bayeskern as bk
import common

SETS = ["boston", "concrete", "abalone", "bank32nm", "elevators", "kin8nm", "pol", "powerplant", "protein"]
SETS += ["pumadyn32nm"]
WHOLE, ROWS = ["boston", "concrete"], 1000  # the others are cut to so many rows
SINES = {"sine, 50 rows": (50, 0.0), "sine with a gap, 200 rows": (200, 0.7)}  # and half the gap's width
EXACT_ROWS = 3000  # of a longer table, the exact GP sees only these
STEPS = 4000  # the most for `far`; only the longest table needs more


def sine(rows, gap, rng):
    x = rng.choice([-1, 1], rows) * rng.uniform(gap, 3, rows)
    return x[:, None], np.sin(2 * x) + 0.1 * rng.normal(size=rows)


def small_splits(name, options):
    if name in SINES:
        rows, gap = SINES[name]
        for rng in map(np.random.default_rng, range(options.splits)):
            yield *sine(rows, gap, rng), *sine(1000, gap, rng)
        return
    X, y = common.load(options.data, name)
    if name not in WHOLE:
        y = y[(X := X.sample(ROWS, random_state=0)).index]
    for train, test in ShuffleSplit(options.splits, test_size=0.2, random_state=0).split(X):
        yield X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def scores(model, X, y, new, new_y):
    low, high = model.fit(X, y).predict_interval(new)
    return {
        "RMSE": np.mean((model.predict(new) - new_y) ** 2) ** 0.5,
        "coverage": np.mean((low < new_y) & (new_y < high)),
        "seconds": model.fit_report_.seconds,
    }


def small(options):
    kinds, rows = {"deep": bk.DeepGPRegressor, "GP": bk.GPRegressor}, {}
    for name in [*SINES, *SETS]:
        by_kind = {
            label: pd.DataFrame(
                scores(kind(device=options.device, random_state=0, verbose=False), *split)
                for split in small_splits(name, options)
            ).mean()
            for label, kind in kinds.items()
        }
        rows[name] = pd.concat(by_kind)
        rows[name]["ratio", "RMSE"] = by_kind["deep"].RMSE / by_kind["GP"].RMSE
        print(name, rows[name].round(4).tolist(), flush=True)
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3g}".format))
    print(f"The mean ratio is {table['ratio', 'RMSE'].mean():.3f}.")


def far(options):
    """The latent deviation at 1, 3 and 7 beyond either end of the sine, over the exact GP's."""
    distances = np.array([1.0, 3.0, 7.0])
    beyond, settings = np.r_[3 + distances, -3 - distances][:, None], {"device": options.device}
    for rows in (50, 2000, 5000):
        ratios = []
        for seed in range(min(options.splits, 3)):
            X, y = sine(rows, 0.0, np.random.default_rng(seed))
            deep = bk.DeepGPRegressor(max_steps=STEPS, random_state=0, **settings).fit(X, y)
            exact = bk.GPRegressor(bk.kernels.ArcCosine(), **settings).fit(X[:EXACT_ROWS], y[:EXACT_ROWS])
            ours, theirs = (m.predict(beyond, return_std=True, noise=False)[1] for m in (deep, exact))
            ratios += list((ours / theirs).reshape(2, -1))
        print(f"{rows} rows, at {distances}: mean {np.mean(ratios, 0).round(2)}, least {np.min(ratios):.2f}")


def images(options):
    with np.load(Path(options.data) / "mnist.npz") as data:
        X, new = (data[name].reshape(-1, 28 * 28) for name in ("X_train", "X_test"))
        y, new_y = data["y_train"], data["y_test"]
    models = {"SVC": SVC(), "SVC, C = 10": SVC(C=10)}
    for seed in range(min(options.splits, 3)):
        models[f"deep GP, seed {seed}"] = bk.DeepGPClassifier(device=options.device, random_state=seed)
    for name, model in models.items():
        begun = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - begun
        print(
            f"{name}: error {100 * (1 - model.score(new, new_y)):.2f} %, fitted in {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"small": small, "far": far, "images": images}
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    common.start(options, "scikit-learn")
    warnings.simplefilter("ignore", bk.PoorFitWarning)
    for name in options.parts:
        parts[name](options)
