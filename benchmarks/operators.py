"""The operators that a step or a prediction launches on the simulated GPU, and its waits for that device.

Views are not counted. A launch costs a GPU some microseconds however small its work, and a CPU about as much.
To count another version's, put its root and its `plugins` folder on `PYTHONPATH`.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import bayeskern as bk
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import simulated_device

COLUMNS, BATCH, NEW_ROWS = 8, 512, 10
SIX_TERMS = ["RBF", "Matern", "RationalQuadratic", "Periodic", "Linear", "Constant"]
STEPS = {  # the estimator, and its rows
    "exact GP": (lambda: bk.GPRegressor(), 400),
    "exact GP, drawn parameters": (lambda: bk.GPRegressor(max_steps=200), 50),
    "Bayesian MKL, six terms": (lambda: bk.BayesianMKLRegressor(SIX_TERMS), 100),
    "default model": (lambda: bk.BayesianMKLRegressor(), 100),
    "default model, sparse": (lambda: bk.BayesianMKLRegressor(inference="sparse"), 1000),
    "sparse GP": (lambda: bk.GPRegressor(inference="sparse"), 1000),
    "sparse GP, NNGP": (lambda: bk.GPRegressor("NNGP", inference="sparse"), 1000),
    "exact GP, NNGP": (lambda: bk.GPRegressor("NNGP"), 400),
    "sparse GP, NTK": (lambda: bk.GPRegressor("NTK", inference="sparse"), 1000),
    "deep GP, features": (lambda: bk.DeepGPRegressor(inference=features()), 1000),
    "deep GP, inducing": (lambda: bk.DeepGPRegressor(inference="inducing"), 1000),
}
PREDICTIONS = {
    "deep GP, features": STEPS["deep GP, features"],
    "deep GP, inducing": STEPS["deep GP, inducing"],
    "deep GP, exact last layer": (lambda: bk.DeepGPRegressor(), 100),
}


def features():
    return bk.engines.Features(last_layer="features")


def fitted(make, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, COLUMNS))
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] + 0.3 * rng.normal(size=rows)
    model = make().set_params(device="cuda", random_state=0, verbose=False)
    with warnings.catch_warnings(action="ignore"):
        return model.set_params(max_steps=model.max_steps or 1).fit(X, y), X, y


def counted(work):
    work()  # fills caches
    with simulated_device.watching() as seen:
        work()
    return {"operators": seen.launches.total(), "waits": seen.waits.total()}


def of_step(make, rows):
    model, X, y = fitted(make, rows)
    x, y = model.to_tensors(X, y)
    size = rows if model.model_.batch_size is None else BATCH
    with isolated(0, x.device):
        step = SVI(model.model_, rows).step
        return counted(lambda: step(x[:size], y[:size]))


def of_prediction(make, rows):
    model, X, _ = fitted(make, rows)
    return counted(lambda: model.predict(X[:NEW_ROWS], return_std=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the names of the cases to count")
    only = parser.parse_args().only
    torch.set_num_threads(1)
    simulated_device.install()
    for title, count, cases in (("a step", of_step, STEPS), (f"{NEW_ROWS} rows", of_prediction, PREDICTIONS)):
        results = {name: count(*case) for name, case in cases.items() if only in name}
        print(pd.DataFrame(results).T.rename_axis(columns=title).to_string(), flush=True)
