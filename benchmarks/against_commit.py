"""The time of a training step, beside that of an earlier commit in the same run.

Each version runs in a process of its own, and they take turns. A step's time is the difference between a long
and a short `fit`, over the difference in their evaluations, so it includes all that `fit` does in a step.
"""

import io
import multiprocessing
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import common

ROOT = Path(__file__).parents[1]
CASES = {  # the estimator, its settings, the rows, and the steps of the long fit
    "exact, 200 rows": ("GPRegressor", {}, 200, 22),
    "exact, 2,000 rows": ("GPRegressor", {}, 2000, 10),
    "sparse, 32 points": (
        "GPRegressor",
        {"inference": "sparse", "n_inducing": 32, "batch_size": 128},
        4000,
        100,
    ),
    "sparse, 256 points": ("GPRegressor", {"inference": "sparse"}, 4000, 50),
    "deep, features": ("DeepGPRegressor", {}, 5000, 150),
    "deep, inducing": ("DeepGPRegressor", {"inference": "inducing"}, 4000, 50),
    "Bayesian MKL, exact": ("BayesianMKLRegressor", {"kernels": ["RBF", "Matern", "Linear"]}, 200, 100),
    "default model": ("BayesianMKLRegressor", {}, 200, 50),
}
SHORT = 2


def use(folder, threads):
    sys.path[:0] = [str(folder), str(folder / "plugins")]
    torch.set_num_threads(threads)
    warnings.simplefilter("ignore")  # an earlier commit may lack an installed plugin


def step_seconds(case, folder, device):
    import bayeskern as bk

    assert Path(bk.__file__).is_relative_to(folder)
    name, settings, rows, steps = CASES[case]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 8))
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] + 0.3 * rng.normal(size=rows)

    def fitted(max_steps):
        model = getattr(bk, name)(
            max_steps=max_steps, random_state=0, device=device, verbose=False, **settings
        )
        begun = time.perf_counter()
        evaluations = len(model.fit(X, y).fit_report_.losses)
        return np.array([time.perf_counter() - begun, evaluations])

    seconds, evaluations = fitted(steps) - fitted(SHORT)
    return seconds / evaluations


def compare(case, processes, options):
    times = {folder: [] for folder in processes}
    for _ in range(options.repeats + 1):  # the first turn warms up
        for folder, process in processes.items():
            times[folder].append(process.submit(step_seconds, case, folder, options.device).result())
    now, then = (np.array(seconds[1:]) for seconds in times.values())
    milliseconds = {"now, ms": 1000 * np.median(now), f"{options.commit}, ms": 1000 * np.median(then)}
    return milliseconds | {"ratio": statistics.median(now / then)}


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--commit", default="01416f2")
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=list(CASES))
    options = parser.parse_args()
    common.start(options)
    archive = subprocess.run(["git", "archive", options.commit], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as earlier, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(earlier, filter="data")
        spawn = multiprocessing.get_context("spawn")
        processes = {
            folder: ProcessPoolExecutor(1, spawn, initializer=use, initargs=(folder, options.threads))
            for folder in (ROOT, Path(earlier))
        }
        results = {case: compare(case, processes, options) for case in options.cases}
    common.show(
        {column: {case: row[column] for case, row in results.items()} for column in results[options.cases[0]]}
    )
