"""Training from memory maps: two large tables beside gradient boosting, and up to 10 million generated rows.

Memory is Linux's RssAnon, which leaves out the pages of the mapped file: the system can drop those at will.
"""

import math
import multiprocessing
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from sklearn import ensemble, metrics
from sklearn.model_selection import train_test_split

import bayeskern as bk
from bayeskern.training.run import Run
from common import load, parser, start

COLUMNS, BATCH = 8, 1024
MODELS = {
    "sparse": (bk.GPRegressor, bk.GPClassifier, {"inference": "sparse"}),
    "features": (bk.GPRegressor, bk.GPClassifier, {"inference": "features"}),
    "deep": (bk.DeepGPRegressor, bk.DeepGPClassifier, {}),
    "Bayesian MKL": (bk.BayesianMKLRegressor, bk.BayesianMKLClassifier, {"inference": "sparse"}),
}


def build(name, classify, options, **settings):
    *estimators, own = MODELS[name]
    return estimators[classify](**own, **settings, device=options.device, random_state=0, verbose=False)


def timed_fit(model, X, y):
    begun = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - begun


def tables(options, folder):
    print("| table | model | RMSE or error | negative log density | seconds |\n" + "| --- " * 5 + "|")
    for table, classify in (("nyc_flights", False), ("skin", True)):
        arrays = (part.to_numpy() for part in load(options.data, table))
        X, new, y, truth = train_test_split(*arrays, test_size=0.1, random_state=0)
        np.save(folder / f"{table}.npy", X)
        X = np.load(folder / f"{table}.npy", mmap_mode="r")
        family = (
            ensemble.HistGradientBoostingClassifier if classify else ensemble.HistGradientBoostingRegressor
        )
        boosting = family(max_iter=1000, early_stopping=True, random_state=0)
        ours = {name: build(name, classify, options, max_time=options.seconds) for name in options.models}
        for name, model in {"gradient boosting": boosting, **ours}.items():
            seconds = timed_fit(model, X, y)
            if classify:
                probabilities = model.predict_proba(new)
                error = f"{100 * np.mean(probabilities.argmax(1) != truth):.3f} %"
                loss = metrics.log_loss(truth, probabilities)
            else:
                rmse = metrics.root_mean_squared_error(truth, mean := model.predict(new))
                # Boosting has no deviation, so it is granted the best constant one.
                density = (
                    model.log_density(new, truth) if name in ours else stats.norm.logpdf(truth, mean, rmse)
                )
                error, loss = f"{rmse:.2f}", -density.mean()
            print(f"| {table} | {name} | {error} | {loss:.4f} | {seconds:.0f} |", flush=True)


def generate(folder, rows):
    rng = np.random.default_rng(0)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (rows, COLUMNS))
    y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.float32, (rows,))
    for at in range(0, rows, 100_000):
        X[at : at + 100_000] = x = rng.normal(size=(min(100_000, rows - at), COLUMNS))
        y[at : at + 100_000] = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2 + 0.1 * rng.normal(size=len(x))


def anonymous_megabytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, rows, folder, options):
    """One fit of an epoch's steps, or of as many as the time allows. It runs in a process of its own."""
    torch.set_num_threads(options.threads)
    X, y = (np.load(folder / f"{part}.npy", mmap_mode="r")[:rows] for part in "Xy")
    build(name, False, options, max_steps=1).fit(X[:2000], y[:2000])  # loads what is imported on first use
    readings, done = [anonymous_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.01):
            readings.append(anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    epoch = math.ceil(rows / BATCH)
    model = build(name, False, options, batch_size=BATCH, max_steps=epoch, max_time=options.seconds)
    stamps, goes_on = {}, Run.goes_on  # when each step ended, which leaves out the passes around training

    def stamping(run):
        stamps.setdefault(run.steps, run.seconds)
        return goes_on(run)

    Run.goes_on = stamping
    seconds = timed_fit(model, X, y)
    done.set()
    steps = model.fit_report_.steps
    pace = (stamps[max(stamps)] - stamps[0]) / max(stamps) if steps else math.nan
    added, score = max(readings) - readings[0], model.score(X[:10_000], y[:10_000])
    return (
        f"| {name} | {rows:,} | {added:.0f} | {8 * rows / 2**20:.0f} | {steps / epoch:.2f} | "
        f"{pace * epoch:.1f} | {seconds:.0f} | {score:.3f} |"
    )


def scaling(options, folder):
    generate(folder, max(options.rows))
    print("| model | rows | MB added | MB of targets | epochs run | s per epoch | s in all | R² |")
    print("| --- " * 8 + "|")
    for name in options.models:
        for rows in options.rows:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure, [name, rows, folder, options]), flush=True)


def main():
    arguments = parser(__doc__, threads=2)
    arguments.add_argument("part", choices=["tables", "scaling"])
    arguments.add_argument("--data", help="the folder of nyc_flights and skin, for the tables")
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    arguments.add_argument("--seconds", type=float, help="each fit's max_time: 30 for tables, 15 for scaling")
    options = arguments.parse_args()
    if options.part == "tables" and not options.data:
        arguments.error("the tables need --data")
    part, seconds = {"tables": (tables, 30), "scaling": (scaling, 15)}[options.part]
    options.seconds = options.seconds or seconds
    start(options, "scikit-learn")
    with tempfile.TemporaryDirectory() as folder:
        part(options, Path(folder))


if __name__ == "__main__":
    main()
