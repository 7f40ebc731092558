"""What each process of test_workers.py runs: `workers_job.py JOB FOLDER`. It leaves FOLDER/RANK.pickle."""

import os
import pickle
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import simulated_device
import torch
import torch.distributed as dist
from sklearn.base import is_regressor
from torch import nn

import bayeskern as bk
from bayeskern.kernels import RBF, Precomputed
from bayeskern.linalg import tiles
from bayeskern_engines.iterative import engine as iterative

RANK = int(os.environ.get("RANK", 0))
X = np.random.default_rng(0).normal(size=(101, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * np.random.default_rng(1).normal(size=101)
SMALL = {"n_inducing": 12, "n_features": 12, "max_steps": 12, "batch_size": 34, "random_state": 0}
SMALL |= {"dtype": "float64", "device": "cpu"}


def network():
    """Each rank has its own weights, and rank 0 those of a single process."""
    torch.manual_seed(RANK)
    return nn.Sequential(
        nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)
    ).double()  # float32 sums round by the split


def made(estimator, **own):
    return lambda: estimator(**SMALL | own)


CASES = {
    "sparse": made(bk.GPRegressor, inference="sparse"),
    "whole-table": made(bk.GPRegressor, inference="sparse", batch_size=200),
    "one-row": made(bk.GPRegressor, inference="sparse", batch_size=1),
    "features": made(bk.GPRegressor, inference="features"),
    "binary": made(bk.GPClassifier),
    "mkl": made(bk.BayesianMKLRegressor, inference="sparse"),
    "mkl-softmax": made(bk.BayesianMKLClassifier, likelihood="softmax"),
    "deep": made(bk.DeepGPRegressor, inference=bk.engines.Features(last_layer="features")),
    "deep-sparse": made(bk.DeepGPRegressor),
    "deep-inducing": made(bk.DeepGPClassifier, inference="inducing"),
    "exact": made(bk.GPRegressor, max_steps=None),
    "mkl-exact": made(bk.BayesianMKLRegressor),
    "iterative": made(bk.GPRegressor, inference="iterative", max_steps=2),
    "mkl-iterative": made(bk.BayesianMKLRegressor, inference="iterative", max_steps=2),
    "vecchia": made(bk.GPRegressor, inference=bk.engines.Vecchia(5)),
    "network": lambda: made(bk.GPRegressor, kernel=RBF().warp(network()), inference="sparse")(),
}


def fitted(model, X=X):
    """Even on this table, the iterative model has several tiles and goes beyond its sample."""
    with mock.patch.object(iterative, "CPU_SAMPLE", 50), mock.patch.object(tiles, "CPU_TILE", 40):
        return model.fit(X, Y if is_regressor(model) else np.where(Y > 0, "up", "down").astype(object))


def lists():
    return pd.DataFrame({"x": X[:, 0], "list": [[0] * int(3 * abs(value)) for value in X[:, 1]]})


class Length(RBF):
    def encode(self, column):
        return torch.tensor([[float(len(cell))] for cell in column])


def on_objects():
    return CASES["sparse"]().set_params(kernel=RBF().on("x") + Length(1.0).on("list"))


class Meddling(nn.Module):
    """A zero mean that calls `act` with the number of training steps so far, and their rows."""

    act = None

    def __init__(self):
        super().__init__()
        self.batches = []

    def forward(self, x):
        if torch.is_grad_enabled():
            self.batches.append(len(x))
            if Meddling.act and RANK == 1:
                Meddling.act(len(self.batches))
        return torch.zeros_like(x[:, :1])


def meddled(act, **own):
    Meddling.act = act
    return fitted(CASES["sparse"]().set_params(mean=Meddling(), **own))


def raising(error, at=3):
    def act(step):
        if step == at:
            raise error

    return act


def message(function, *arguments):
    try:
        function(*arguments)
    except (ArithmeticError, RuntimeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


@contextmanager
def slow_clock():
    real = time.perf_counter
    with mock.patch("time.perf_counter", lambda: real() / (1 + 9 * RANK)):
        yield


def together(folder):
    results = {name: fitted(case()) for name, case in CASES.items()}
    results["objects"] = fitted(on_objects(), lists())
    results["unseeded"] = fitted(CASES["deep"]().set_params(random_state=None, dtype=None))
    results["warm"] = fitted(fitted(CASES["sparse"]().set_params(warm_start=True)))
    results["apart"] = fitted(CASES["sparse"]().set_params(distributed=False), X + RANK)
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        results["counted"] = meddled(None), all_reduce.call_count
    for at in (1, 3):
        results[f"rolled back at {at}"] = meddled(raising(torch.linalg.LinAlgError(), at))
    with slow_clock():
        for name in ("sparse", "deep", "mkl-iterative", "network"):
            results[f"timed {name}"] = fitted(CASES[name]().set_params(max_steps=None, max_time=0.2))

    changed = X.copy()
    changed[50, 1] += RANK
    results["other X"] = message(fitted, CASES["sparse"](), changed)
    results["other y"] = message(CASES["sparse"]().fit, X, Y + RANK)
    results["other argument"] = message(fitted, CASES["sparse"]().set_params(n_inducing=8 + RANK))
    gram = RBF(1.0 + RANK).gram(X)
    results["other gram"] = message(bk.GPRegressor(Precomputed(gram)).fit, np.arange(len(X))[:, None], Y)
    results["gram kept"] = np.array_equal(gram, RBF(1.0 + RANK).gram(X))
    results["raised"] = message(meddled, raising(ArithmeticError("mine")))
    dist.barrier()  # so the process that raised has lived on
    results["afterwards"] = fitted(CASES["sparse"]())
    if RANK == 0:
        results["predicted alone"] = results["iterative"].predict(X, return_std=True)
    return results


def dying(folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=RANK, world_size=2)
    return meddled(lambda step: step == 3 and os._exit(7))


def silent(folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=RANK, world_size=2)
    return meddled(lambda step: step == 3 and (sys.stdin.read(), os._exit(7)))


def one_gpu(folder):
    """NCCL takes one process on each GPU, so their messages must go by way of the CPU."""
    if simulated_device.VARIABLE in os.environ:
        simulated_device.install()
    dist.init_process_group("gloo", f"file://{folder}/store", rank=RANK, world_size=2)
    names = ("sparse", "deep") if simulated_device.DEVICE else CASES
    return {name: fitted(CASES[name]().set_params(device="cuda")) for name in names}


if __name__ == "__main__":
    from workers_job import __dict__ as jobs  # pickles must name this module

    job, folder = sys.argv[1:]
    Path(folder, f"{RANK}.pickle").write_bytes(pickle.dumps(jobs[job](folder)))
