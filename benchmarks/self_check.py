"""Whether the check after a fit warns of known faults, how often it warns of sound fits, and what it costs.

Each fault is provoked by given or fixed values, or by a model that does not suit the table. Faults that lie
in new rows alone can show only in `diagnose(X, y)`. A sound fit leaves every value out, on a table that its
model suits, and counts as a false alarm if it warns at all.
"""

import time
import warnings
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

import bayeskern as bk
from bayeskern import diagnosis
from bayeskern.kernels import RBF, Categorical, Matern
from common import load, parser, start

NEW_ROWS = 500
GP, fixed = bk.GPRegressor, bk.fixed
FUNCTIONS = {
    "constant": lambda X: 0 * X[:, 0],
    "linear": lambda X: X.sum(1) / X.shape[1] ** 0.5,
    "wave": lambda X: np.sin(2 * X[:, 0]) + X[:, -1] / 2,
    "kink": lambda X: abs(X[:, 0]) + X[:, 0] * X[:, -1] / 2,
    "bowl": lambda X: (X + X**2 / 2).sum(1),
}


def split(X, y, rows):
    return X[:rows], y[:rows], X[rows:], y[rows:]


def normal(rows, columns, function, noise, rng):
    X = rng.normal(size=(rows + NEW_ROWS, columns))
    return split(X, FUNCTIONS[function](X) + noise * rng.normal(size=len(X)), rows)


def labels(rows, columns, function, classes, rng):
    X, y, new_X, new_y = normal(rows, columns, function, 0.3, rng)
    edges = np.quantile(y, np.arange(1, classes) / classes)
    return X, np.digitize(y, edges), new_X, np.digitize(new_y, edges)


def counts(rows, mean, dispersion, rng):
    """Their variance is rate + dispersion × rate²."""
    X = rng.normal(size=(rows + NEW_ROWS, 2))
    factors = rng.gamma(1 / dispersion, dispersion, len(X)) if dispersion else 1.0
    return split(X, rng.poisson(mean * np.exp(0.7 * np.sin(2 * X[:, 0])) * factors), rows)


def outliers(rows, rng):
    X, y, *new = normal(rows, 2, "wave", 0.2, rng)
    return X, y + 20 * (rng.random(rows) < 0.05), *new


def sine(rows, noise, periods, rng, columns=1):
    X = rng.uniform(0, np.pi * periods, (rows + NEW_ROWS, columns))
    return split(X, np.sin(2 * X).prod(1) + noise * rng.normal(size=len(X)), rows)


def shops(rows, count, rng, are_new=False):
    """New shops come as the user's own indicator columns, which hide that they are new."""
    shop, x = rng.integers(count, size=rows + NEW_ROWS), rng.normal(size=rows + NEW_ROWS)
    shop[rows:] += count * are_new
    y = 2 * rng.normal(size=2 * count)[shop] + x + 0.3 * rng.normal(size=len(x))
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": x})
    return split(pd.get_dummies(X, dtype=float).iloc[:, : 1 + count] if are_new else X, y, rows)


def far_line(rng):
    x = np.concatenate([rng.uniform(0, 10, 50), rng.uniform(90, 100, NEW_ROWS)])
    return split(x[:, None], 3 * x + 0.3 * rng.normal(size=len(x)), 50)


def filled_in(rng):
    X, y, new_X, new_y = normal(200, 2, "wave", 0.1, rng)
    new_X[:, 0] = np.median(X[:, 0])
    return X, y, new_X, new_y


def wild_cell(rng):
    X, y, *new = normal(300, 2, "wave", 0.2, rng)
    X[0, 0] = -99999
    return X, y, *new


def real(folder, name, rows, rng, columns=slice(None)):
    X, y = load(folder, name)
    order = rng.permutation(len(X))[: rows + NEW_ROWS]
    return split(X.loc[order, columns], y[order].to_numpy(), rows)


def demand(folder, rng):
    y = load(f"{folder}/real", "vic_elec")[1].to_numpy()[:1100]
    return np.arange(len(y))[:, None], y, None, None


def each_column(columns, lengthscale=None):
    """A given lengthscale has no prior."""
    return GP(Matern(nu=2.5, lengthscale=np.full(columns, lengthscale or columns**0.5)), noise_variance=0.1)


def faults(folder):
    """Name → the model, and the maker of its table."""
    sparse, poisson = GP(inference=bk.engines.Sparse(32)), GP(likelihood="poisson", n_inducing=32)
    by_shop = Categorical().on("shop") + RBF().on("x")
    cases = {
        "60 rows, 30 lengthscales": (each_column(30), partial(normal, 60, 30, "bowl", 0.5)),
        "100 rows, 100 lengthscales": (each_column(100), partial(normal, 100, 100, "linear", 0.5)),
        "100 rows, 1,000 lengthscales": (each_column(1000), partial(normal, 100, 1000, "linear", 0.5)),
        **{
            f"{n} rows, 5 lengthscales": (each_column(5), partial(normal, n, 5, "wave", 0.5))
            for n in (3, 8, 20)
        },
        "sin 2x, stuck at a constant": (GP(RBF(fixed(50.0))), partial(sine, 50, 0.1, 3.2)),
        "a rough kernel takes the noise": (
            GP(Matern(nu=0.5, lengthscale=fixed(0.02)), noise_variance=1e-8),
            partial(sine, 60, 0.5, 1),
        ),
        "noise fixed too low": (GP(RBF(fixed(1.0)), noise_variance=fixed(0.01)), partial(sine, 100, 0.5, 2)),
        "one cell of -99999": (GP(RBF(fixed([5000.0, 1.0]))), wild_cell),
        "a straight line between classes": (bk.GPClassifier("Linear"), partial(labels, 200, 1, "kink", 2)),
        "overdispersed counts, mean 5": (poisson, partial(counts, 300, 5, 0.5)),
        "overdispersed counts, mean 50": (poisson, partial(counts, 100, 50, 0.2)),
        "sparse, a long series": (sparse, partial(sine, 4000, 0.2, 100)),
        "sparse, a map": (sparse, partial(sine, 4000, 0.2, 5, columns=2)),
        "sparse, 400 groups": (clone(sparse).set_params(kernel=by_shop), partial(shops, 4000, 400)),
        "new rows: other shops": (GP(RBF(fixed(30.0))), partial(shops, 300, 30, are_new=True)),
        "new rows: far along a line": (GP(RBF(fixed(10.0))), far_line),
        "new rows: a column filled in": (GP(), filled_in),
    }
    if folder:
        where = ["longitude", "latitude"]
        cases |= {
            "vic_elec, stuck on a rough term": (
                GP(Matern(nu=0.5, lengthscale=fixed(100.0))),
                partial(demand, folder),
            ),
            "doctor_visits, Poisson": (poisson, partial(real, f"{folder}/real", "doctor_visits", 1000)),
            "california_housing, sparse map": (
                sparse,
                partial(real, f"{folder}/real", "california_housing", 5000, columns=where),
            ),
        }
    return cases


def sound(folder):
    """Kind → pairs of a model and the maker of its table."""
    few = {"n_inducing": 32}
    grid = product((5, 20, 60, 200), (1, 3, 8), ("constant", "linear", "wave", "kink"), (0.0, 0.1, 1.0))
    cases = {
        "GPRegressor": [(GP(), partial(normal, *cell)) for cell in list(grid)[::2]],
        "default model": [
            (bk.BayesianMKLRegressor(), partial(normal, rows, columns, "wave", 0.3))
            for rows, columns in [(8, 2), (30, 5), (60, 30), (150, 3)]
        ],
        "classifiers": [
            (bk.GPClassifier(**few), partial(labels, *cell))
            for cell in [
                (30, 2, "linear", 2),
                (100, 3, "constant", 2),
                (300, 2, "kink", 2),
                (150, 2, "wave", 3),
            ]
        ],
        "Poisson": [
            (GP(likelihood="poisson", **few), partial(counts, 150, mean, 0)) for mean in (0.3, 5, 500)
        ],
        "other engines and likelihoods": [
            (GP(likelihood="student_t", **few), partial(outliers, 200)),
            (GP(inference="sparse", **few), partial(normal, 4000, 3, "wave", 0.3)),
            (GP(inference="features", n_features=64), partial(normal, 300, 2, "wave", 0.3)),
            (GP(inference="iterative"), partial(shops, 200, 10)),
            (bk.DeepGPRegressor(n_features=32), partial(normal, 200, 2, "wave", 0.3)),
        ],
    }
    if folder:
        regression = "boston", "concrete", "abalone", "powerplant", "kin8nm", "elevators"
        cases["real tables"] = [(GP(), partial(real, folder, name, 300)) for name in regression] + [
            (bk.GPClassifier(**few), partial(real, folder, name, 200)) for name in ("heart", "pima", "wdbc")
        ]
    return cases


def trial(model, make, seed):
    """The fitted model, whether it warned, the seconds of the fit and of its check, and the new rows."""
    X, y, *new = make(rng=np.random.default_rng(seed))
    check, seconds = diagnosis.self_check, []

    def timed(function, *arguments):
        begun = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - begun)
        return result

    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(diagnosis, "self_check", partial(timed, check)),
    ):
        warnings.simplefilter("always")
        model = timed(clone(model).set_params(random_state=0, verbose=False).fit, X, y)
    assert model.fit_report_.checked_by, "a fit that was not checked would count as silent"
    return model, any(each.category is bk.PoorFitWarning for each in caught), seconds, new


def coverage(model, X, y):
    if X is None or is_classifier(model):
        return np.nan
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


def show_faults(folder, seed):
    print(f"\n{'fault':34}{'seconds':>8}{'coverage':>9}  signs after the fit | further ones in diagnose")
    for name, case in faults(folder).items():
        model, has_warned, (_, seconds), new = trial(*case, seed)
        signs = model.fit_report_.signs if has_warned else ()
        further = [] if signs else model.diagnose(*new if name.startswith("new rows") else ()).signs
        found = f"{', '.join(signs) or '-'} | {', '.join(further)}"
        print(f"{name:34}{seconds:8.1f}{coverage(model, *new):9.2f}  {found}", flush=True)


def show_false_alarms(folder, seed):
    rows = []
    for kind, cases in sound(folder).items():
        for number, (unfitted, make) in enumerate(cases):
            model, has_warned, (check, fit), new = trial(unfitted, make, [seed, number])
            rows.append([kind, has_warned, fit, 1000 * check, 100 * check / fit])
            if has_warned:
                found = f"{', '.join(model.fit_report_.signs)}; coverage {coverage(model, *new):.2f}"
                print(f"{kind}, {make.func.__name__}{make.args}: {found}", flush=True)
    frame = pd.DataFrame(rows, columns=["kind", "warned", "seconds", "check, ms", "check, % of the fit"])
    kinds = pd.concat([frame, frame.assign(kind="all")]).groupby("kind", sort=False)
    table = kinds.median().assign(warned=kinds["warned"].sum(), fits=kinds.size())
    print(f"Times are medians.\n{table.round(1).to_string()}")


if __name__ == "__main__":
    arguments = parser(__doc__, threads=1)
    arguments.add_argument("--data", help="the folder of real tables, which are left out without it")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--only", choices=["faults", "sound"])
    options = arguments.parse_args()
    start(options)
    if options.only != "sound":
        show_faults(options.data, options.seed)
    if options.only != "faults":
        print("\nSound fits")
        show_false_alarms(options.data, options.seed)
