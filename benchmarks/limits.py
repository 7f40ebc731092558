"""Whether `max_time` holds on awkward shapes, within 20 % plus 2 s, and whether many classes fit in 3 GB.

Each case has its own process, whose peak resident memory includes the prediction of 1,000 rows.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

import bayeskern as bk
import common

NEW_ROWS, MOST_GB = 1000, 3.0
FAMILIES = ["GP", "BayesianMKL", "DeepGP"]


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int = 0
    targets: int = 1
    max_time: float = 10.0


SHAPES = {
    "50 classes": Shape(1500, 10, classes=50),
    "200 classes": Shape(2400, 10, classes=200, max_time=30.0),
    "wide": Shape(100, 20_000),
    "wide, 2 classes": Shape(100, 20_000, classes=2),
    "long, 7 classes": Shape(20_000, 20, classes=7),
    "long and wide": Shape(60_000, 300),
    "100 targets": Shape(2000, 10, targets=100),
}


def table(shape):
    """Classes are overlapping clusters. A number depends on three factors that all the columns share."""
    rng, rows = np.random.default_rng(0), shape.rows + NEW_ROWS
    noise = rng.normal(size=(rows, shape.columns))
    if shape.classes:
        centres = 2 * (10 / shape.columns) ** 0.25 * rng.normal(size=(shape.classes, shape.columns))
        return centres[y := np.arange(rows) % shape.classes] + noise, y
    factors = rng.normal(size=(rows, 3))
    y = np.sin(factors[:, :1]) + factors[:, 1:2] + 0.1 * rng.normal(size=(rows, shape.targets))
    return factors @ rng.normal(size=(3, shape.columns)) + 0.3 * noise, y.squeeze()


def measure(family, shape, options):
    torch.set_num_threads(options.threads)
    (X, y), old, new = table(shape), slice(shape.rows), slice(shape.rows, None)
    estimator = getattr(bk, family + ("Classifier" if shape.classes else "Regressor"))
    model = estimator(max_time=shape.max_time, device=options.device, random_state=0, verbose=False)
    begun = time.perf_counter()
    model.fit(X[old], y[old])
    fitted = time.perf_counter()
    model.predict_dist(X[new][:1])
    seconds, first = fitted - begun, time.perf_counter() - fitted
    score, loss = model.score(X[new], y[new]), -model.log_density(X[new], y[new]).mean() / shape.targets
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    return {
        "max_time": shape.max_time,
        "fit, s": seconds,
        "first row, s": first,
        "steps": model.fit_report_.steps,
        "peak, GB": peak,
        "accuracy or R²": score,
        "log loss": loss,
        "holds": seconds <= 1.2 * shape.max_time + 2 and peak <= MOST_GB,
    }


def main():
    arguments = common.parser(__doc__, threads=2)
    arguments.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    arguments.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    common.start(options := arguments.parse_args())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.shapes:
            results = {f: pool.submit(measure, f, SHAPES[name], options).result() for f in options.families}
            print(f"\n{name}: {SHAPES[name].rows:,} rows, {SHAPES[name].columns:,} columns")
            common.show(
                {f: {key: round(float(v), 2) for key, v in row.items()} for f, row in results.items()}
            )


if __name__ == "__main__":
    main()
