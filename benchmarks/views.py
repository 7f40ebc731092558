"""Bayesian MKL over views, with no settings, beside the uniform sum of the same kernels."""

import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common
from bayeskern.comparison.uniform import uniform_sum

PARTS = ("scores", "verdicts", "lacking", "coverage")
NOISE_COLUMNS, NARROW_COLUMNS, NOISE_VIEWS = 200, 5, 5
TEST_ROWS = 700  # at most
TRUE_WEIGHTS, TRUE_NOISE, CORRELATION = np.array([0.6, 0.3, 0.1, 0.0]), 0.2, 0.8
SIMULATED_ROWS, SIMULATED_COLUMNS = 100, 3  # the second is for each view


class Problem(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    training_rows: int
    classifies: bool

    def with_noise(self, views, columns, seed):
        noise = np.random.default_rng(seed).normal(size=(len(self.X), views * columns))
        names = [f"noise{view}_{column}" for view in range(views) for column in range(columns)]
        return self._replace(X=self.X.join(pd.DataFrame(noise, self.X.index, names)))

    def split(self, seed):
        sizes = {
            "train_size": self.training_rows,
            "test_size": min(len(self.X) - self.training_rows, TEST_ROWS),
        }
        return train_test_split(
            self.X, self.y, **sizes, stratify=self.y if self.classifies else None, random_state=seed
        )

    def model(self, without=None):
        views = {name: columns for name, columns in views_of(self.X).items() if name != without}
        return (bk.BayesianMKLClassifier if self.classifies else bk.BayesianMKLRegressor)(
            views, random_state=0
        )


def views_of(X):
    """A column's view is the prefix of its name."""
    prefixes = X.columns.str.split("_").str[0]
    return {view: list(X.columns[prefixes == view]) for view in prefixes.unique()}


def problems(folder):
    X, y = common.load(f"{folder}/real", "breast_tcga")
    is_whole = X.pop("split") == "train"
    return {
        "ER-alpha": Problem(X[is_whole].filter(like="rna__"), X["protein__ER-alpha"][is_whole], 100, False),
        "subtypes": Problem(X[is_whole], y[is_whole], 100, True),
        "mfeat": Problem(*common.load(folder, "mfeat"), 300, True),
    }


def timed(model, X, y):
    begun = time.perf_counter()
    return model.fit(X, y), time.perf_counter() - begun


def scored(model, X, y):
    """The error is a rate or an RMSE, and the log loss is the negative log density."""
    if is_classifier(model):
        truths = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
        return {"error": 1 - model.score(X, y), "log loss": -np.log(truths).mean()}
    scores = {"error": np.sqrt(np.mean((model.predict(X) - y) ** 2))}
    if not hasattr(model, "log_density"):
        return scores
    low, high = model.predict_interval(X)
    return scores | {"log loss": -model.log_density(X, y).mean(), "coverage": y.between(low, high).mean()}


def show(title, rows, by="model"):
    print(f"\n{title}\n{pd.DataFrame(rows).groupby(by, sort=False).mean().round(3).to_string()}", flush=True)


def noise_share(model):
    return model.summary().share["kernel"].filter(like="noise").max()


def scores(name, plain, seeds):
    """With one view of noise."""
    rows, shares = [], []
    for seed in seeds:
        problem = plain.with_noise(1, NOISE_COLUMNS, seed)
        (X, new, y, new_y), ours = problem.split(seed), problem.model()
        machine = (bk.MKLClassifier if problem.classifies else bk.MKLRegressor)(ours.kernels, "Uniform")
        models = {"Bayesian MKL": ours, "uniform GP": uniform_sum(ours), "uniform SVM or ridge": machine}
        for label, model in models.items():
            _, seconds = timed(model, X, y)
            rows.append({"model": label, **scored(model, new, new_y), "seconds": seconds})
        shares.append(noise_share(ours))
    show(f"{name}, {len(seeds)} splits", rows)
    by_model = pd.DataFrame(rows).groupby("model")
    losses = {label: each["log loss"].to_numpy() for label, each in by_model}
    own = losses.pop("Bayesian MKL")
    wins = {label: int((own < other).sum()) for label, other in losses.items() if not np.isnan(other).any()}
    print(f"splits with a lower log loss than each: {wins}")
    print(
        f"longest fit {by_model.seconds.max()['Bayesian MKL']:.1f} s; largest noise share {max(shares):.3f}"
    )


def verdicts(name, plain, seed):
    """`compare`, with its five folds, after several views of noise are added."""
    rows = min(len(plain.X), plain.training_rows * 5 // 4) if len(plain.X) > TEST_ROWS else len(plain.X)
    some = plain.X.sample(rows, random_state=seed).index
    for columns in (NOISE_COLUMNS, NARROW_COLUMNS):
        problem = plain._replace(X=plain.X.loc[some], y=plain.y[some]).with_noise(NOISE_VIEWS, columns, seed)
        found = bk.compare({"ours": problem.model()}, problem.X, problem.y, random_state=seed, verbose=False)
        ours, share = found.to_frame().loc["ours"], noise_share(problem.model().fit(problem.X, problem.y))
        print(
            f"{name}, {NOISE_VIEWS} noise views of {columns} columns: {ours.verdict}; log density "
            f"{ours.log_density_difference:+.3f} ({ours.log_density_low:+.3f} to "
            f"{ours.log_density_high:+.3f}); largest noise share {share:.3f}",
            flush=True,
        )


def hidden(X, view, share, seed):
    X = X.copy()
    X.loc[np.random.default_rng(seed).random(len(X)) < share, views_of(X)[view]] = np.nan
    return X


def lacking(name, problem, view, seeds):
    """Half the training rows lack the `view`. The new rows all have it, and then all lack it."""
    rows = []
    for seed in seeds:
        X, new, y, new_y = problem.split(seed)
        is_whole = (X := hidden(X, view, 0.5, seed)).notna().all(axis=1)
        models = {
            "all rows": problem.model().fit(X, y),
            "whole rows only": problem.model().fit(X[is_whole], y[is_whole]),
            "without the view": problem.model(without=view).fit(X.fillna(0), y),
        }
        for case, table in {"have it": new, "lack it": hidden(new, view, 1, seed)}.items():
            rows += [{"new rows": case, "model": k, **scored(m, table, new_y)} for k, m in models.items()]
    show(f"{name}, half the training rows without {view}, {len(seeds)} splits", rows, ["new rows", "model"])


def published_split(folder):
    """TCGA's own test rows have no proteins."""
    X, y = common.load(f"{folder}/real", "breast_tcga")
    is_old, problem = X.pop("split") == "train", Problem(X, y, 0, True)
    models = {
        "all views": problem.model(),
        "without protein": problem.model(without="protein"),
        "uniform GP": uniform_sum(problem.model()),
    }
    fitted = {label: model.fit(X[is_old], y[is_old]) for label, model in models.items()}
    rows = [{"model": label, **scored(model, X[~is_old], y[~is_old])} for label, model in fitted.items()]
    show("subtypes of TCGA's 70 test rows", rows)


def coverage(seeds):
    """Each view's function is drawn from a GP of known weight. Matching columns of the views correlate."""
    rows, shape = [], (SIMULATED_ROWS, SIMULATED_COLUMNS)
    kernel = bk.kernels.RBF(SIMULATED_COLUMNS**0.5)
    for generator in map(np.random.default_rng, seeds):
        shared, own = generator.normal(size=shape), generator.normal(size=(len(TRUE_WEIGHTS), *shape))
        views = CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * own
        priors = [weight * kernel.gram(view) for weight, view in zip(TRUE_WEIGHTS, views, strict=True)]
        parts = np.array([generator.multivariate_normal(np.zeros(len(K)), K, method="eigh") for K in priors])
        y = parts.sum(0) + generator.normal(0, TRUE_NOISE**0.5, SIMULATED_ROWS)
        columns = np.arange(np.hstack(views).shape[1]).reshape(len(views), -1)
        model = bk.BayesianMKLRegressor({f"{w}": c for w, c in zip(TRUE_WEIGHTS, columns, strict=True)})
        found = model.set_params(random_state=0).fit(np.hstack(views), y).summary().loc["kernel"]
        sizes = abs(np.cov(parts).sum(1))
        for weight, share in zip(TRUE_WEIGHTS, sizes / sizes.sum(), strict=True):
            row = found.loc[f"{weight}"]
            covers = {
                "share": row.low <= share <= row.high,
                "weight": row.weight_low <= weight <= row.weight_high,
            }
            rows.append({"true weight": weight, **covers, "width of share": row.high - row.low})
    show(f"coverage of 95 % intervals, {len(seeds)} simulations", rows, "true weight")
    print(f"shares in all: {np.mean([row['share'] for row in rows]):.3f}")


if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=1)
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments.add_argument("--splits", type=int, default=8)
    arguments.add_argument("--simulations", type=int, default=50)
    arguments.add_argument("--first-seed", type=int, default=0)
    common.start(options := arguments.parse_args())
    warnings.simplefilter("ignore", bk.PoorFitWarning)
    tables, seeds = problems(options.data), range(options.first_seed, options.first_seed + options.splits)
    for name, problem in tables.items():
        if "scores" in options.parts:
            scores(name, problem, seeds)
        if "verdicts" in options.parts:
            verdicts(name, problem, options.first_seed)
    if "lacking" in options.parts:
        for name in ("ER-alpha", "subtypes"):
            lacking(name, tables[name], "mrna", seeds)
        published_split(options.data)
    if "coverage" in options.parts:
        coverage(range(options.first_seed, options.first_seed + options.simulations))
