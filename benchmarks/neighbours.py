"""Large maps, series and groups beside GPBoost and interpolation, and the growth of time with the rows."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats
from scipy.interpolate import CubicSpline
from sklearn.neighbors import KNeighborsRegressor

import bayeskern as bk
import common
from bayeskern.kernels import Categorical, Linear, Matern, MultiscaleMatern, Periodic, Rotated

# Table 3 of Heaton et al. (2019), whose entrants had a large server.
PUBLISHED = {
    "published SPDE": (1.10, 1.53, 0.83, 0.97, 7200),
    "published NNGP": (1.21, 1.64, 0.85, 0.95, 120),
    "published LatticeKrig": (1.22, 1.68, 0.87, 0.96, 1680),
    "published inducing points": (2.15, 2.64, 1.55, 0.83, 9600),
}
GROUPS, GROUP_DEVIATION, NOISE_DEVIATION = 1000, 0.7, 0.5


def ours(kernel=None, **settings):
    def predicted(X, y, X_new):
        model = bk.GPRegressor(kernel, random_state=0, verbose=False, **settings).fit(X, y)
        print(f"  {model.fit_report_}\n  {model.kernel_}", flush=True)
        return model.predict(X_new, return_std=True)

    return predicted


def gpboost_map(X, y, X_new):
    """An exponential covariance on 20 neighbours, and a linear trend."""
    import gpboost

    model = gpboost.GPModel(gp_coords=X.to_numpy(), cov_function="exponential", gp_approx="vecchia")
    centred, new = (np.column_stack([np.ones(len(each)), each - X.mean()]) for each in (X, X_new))
    model.fit(y.to_numpy(), X=centred)
    found = model.predict(gp_coords_pred=X_new.to_numpy(), X_pred=new, predict_var=True)
    return found["mu"], np.sqrt(found["var"])


def gpboost_groups(X, y, X_new):
    import gpboost

    model = gpboost.GPModel(group_data=X)
    model.fit(y.to_numpy(float), X=np.ones((len(X), 1)))
    return model.predict(group_data_pred=X_new, X_pred=np.ones((len(X_new), 1)))["mu"], np.nan


def scored(methods, X, y, X_new, y_new):
    """The seconds are those of the fit and the predictions together."""
    rows = {}
    for name, method in methods.items():
        begun = time.perf_counter()
        mean, deviation = method(X, y, X_new)
        seconds, errors = time.perf_counter() - begun, np.asarray(y_new) - mean
        z = errors / deviation
        crps = deviation * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
        coverage = np.nan if np.isnan(z).all() else np.mean(np.abs(z) < stats.norm.ppf(0.975))
        rows[name] = np.abs(errors).mean(), np.sqrt(np.mean(errors**2)), crps.mean(), coverage, seconds
    return rows


def show(title, rows):
    table = pd.DataFrame.from_dict(rows, "index", columns=["MAE", "RMSE", "CRPS", "coverage", "seconds"])
    print(f"\n{title}\n{table.round(3).to_string()}\n", flush=True)


def nearest_four(X, y, X_new):
    return KNeighborsRegressor(4).fit(X, y).predict(X_new), np.nan


def clouds(folder):
    X, y = common.load(folder, "heaton_satellite")
    is_cloud, X = X.split == "test", X[["lon", "lat"]]
    methods = {
        "GPRegressor()": ours(),
        "GPBoost": gpboost_map,
        "four nearest neighbours": nearest_four,
        "Rotated(MultiscaleMatern())": ours(Rotated(MultiscaleMatern())),
    }
    gaps = scored(methods, X[~is_cloud], y[~is_cloud], X[is_cloud], y[is_cloud])
    show("The satellite's cloud gaps", gaps | PUBLISHED)


def pixels(folder):
    X, y = common.load(folder, "heaton_satellite")
    X, y = X.loc[X.split == "train", ["lon", "lat"]], y[X.split == "train"]
    new = X.sample(5000, random_state=1).index
    methods = {"GPRegressor()": ours(), "four nearest neighbours": nearest_four}
    show("Between its observations", scored(methods, X.drop(new), y.drop(new), X.loc[new], y[new]))


def electricity(folder):
    X, y = common.load(folder, "vic_elec")
    X = X[["Time"]].apply(pd.to_datetime)
    gaps = X[1:-1].sample(len(X) - 50_000, random_state=0).index
    daily = Matern(1.5) + Periodic(bk.fixed(pd.Timedelta(days=1))) * Matern(1.5)
    methods = {
        "GPRegressor()": ours(),
        "with a daily cycle": ours(daily),
        "cubic spline": lambda X, y, new: (CubicSpline(X.index, y)(new.index), np.nan),
        "linear interpolation": lambda X, y, new: (np.interp(new.index, X.index, y), np.nan),
    }
    show("Gaps in vic_elec", scored(methods, X.drop(gaps), y.drop(gaps), X.loc[gaps], y[gaps]))


def groups(folder):
    import gpboost

    print(f"The variance of {GROUPS:,} groups, whose effects have exactly {GROUP_DEVIATION**2:.2f}")
    for rows in (3000, 3001, 100_000):
        rng = np.random.default_rng(rows)
        effects = GROUP_DEVIATION * stats.zscore(rng.normal(size=GROUPS))
        X = pd.DataFrame({"x": rng.normal(size=rows), "group": rng.integers(GROUPS, size=rows)})
        y = X.x + effects[X.group] + NOISE_DEVIATION * rng.normal(size=rows)
        kernel = Linear().on("x") + Categorical().on("group")
        model = bk.GPRegressor(kernel, random_state=0, verbose=False).fit(X, y)
        begun, peer = time.perf_counter(), gpboost.GPModel(group_data=X[["group"]])
        peer.fit(y.to_numpy(), X=np.column_stack([np.ones(rows), X.x]))
        report, theirs = model.fit_report_, np.ravel(peer.get_cov_pars())[1]
        print(
            f"{rows:>7,} rows: {model.kernel_weights_[1]:.3f} in {report.seconds:.1f} s "
            f"({report.inference}); GPBoost {theirs:.3f} in {time.perf_counter() - begun:.2f} s",
            flush=True,
        )
    X, y = common.load(folder, "insteval")
    X, new = X[["s", "d"]], X.sample(frac=0.2, random_state=0).index
    methods = {"ours": ours(Categorical().on("s") + Categorical().on("d")), "GPBoost": gpboost_groups}
    show("insteval's students and lecturers", scored(methods, X.drop(new), y.drop(new), X.loc[new], y[new]))


def field(rows, threads):
    """A rough random surface with noise of deviation 0.1, fitted in a process of its own."""
    torch.set_num_threads(threads)
    rng = np.random.default_rng(0)
    frequencies = 60 * rng.normal(size=(2, 200)) * np.sqrt(3 / rng.chisquare(3, 200))
    phases, X = rng.uniform(0, 2 * np.pi, 200), rng.uniform(size=(rows + 5000, 2))
    f = [np.cos(block @ frequencies + phases).sum(1) / 10 for block in np.array_split(X, 200)]
    y = np.concatenate(f) + 0.1 * rng.normal(size=len(X))
    model = bk.GPRegressor(random_state=0, verbose=False).fit(X[:rows], y[:rows])
    begun = time.perf_counter()
    mean, deviation = model.predict(X[rows:], return_std=True)
    return {
        "engine": model.fit_report_.inference,
        "fit, s": round(model.fit_report_.seconds, 1),
        "5,000 predictions, s": round(time.perf_counter() - begun, 1),
        "peak GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
        "RMSE": round(np.sqrt(np.mean((mean - y[rows:]) ** 2)), 4),
        "coverage": np.mean(np.abs(mean - y[rows:]) < stats.norm.ppf(0.975) * deviation),
    }


def growth(folder):
    results = {}
    for rows in (10_000, 100_000, 300_000, 1_000_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[rows] = process.submit(field, rows, torch.get_num_threads()).result()
    print(pd.DataFrame(results).T.to_string(), flush=True)


def main():
    parts = {part.__name__: part for part in (growth, clouds, pixels, electricity, groups)}
    arguments = common.parser(__doc__, threads=2)
    arguments.add_argument("--data", required=True, type=Path, help="the folder that holds real/")
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    common.start(options, "gpboost")
    for name in options.parts:
        parts[name](options.data / "real")


if __name__ == "__main__":
    main()
