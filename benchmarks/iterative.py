"""Iterative inference beside the sparse GP: a solve on kin40k, or a whole fit on generated rows."""

import resource
import time

import numpy as np
import torch
from scipy import stats
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common

TEST_ROWS = 2000


def generated(rows):
    """A draw from a Matérn 5/2 GP on six of eight columns, plus noise of deviation 0.1."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, 8))
    frequencies = rng.normal(size=(6, 500)) * np.sqrt(5 / rng.chisquare(5, 500))
    phases, weights = rng.uniform(0, 2 * np.pi, 500), rng.normal(size=500) * np.sqrt(2 / 500)
    f = [np.cos(block[:, :6] @ frequencies + phases) @ weights for block in np.array_split(X, 100)]
    return X, np.concatenate(f) + 0.1 * rng.normal(size=rows)


def measure(name, model, X, X_test, y, y_test):
    print(f"{name}: {model.fit(X, y).fit_report_}", flush=True)
    begun = time.perf_counter()
    mean, deviation = model.predict(X_test, return_std=True)
    seconds = time.perf_counter() - begun
    error = np.sqrt(np.mean((mean - y_test) ** 2))
    nld = -stats.norm.logpdf(y_test, mean, deviation).mean()
    coverage = np.mean(np.abs(y_test - mean) < stats.norm.ppf(0.975) * deviation)
    memory = f"peak resident memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"
    if torch.cuda.is_initialized():
        memory += f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB on the device"
    print(f"  RMSE {error:.4f}, NLD {nld:.3f}, 95 % coverage {coverage:.1%}")
    print(f"  noise deviation {model.noise_variance_**0.5:.4f}")
    print(f"  {len(X_test):,} means and deviations in {seconds:.1f} s; {memory}", flush=True)
    return error


def main():
    arguments = common.parser(__doc__, threads=2)
    source = arguments.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", help="the folder with kin40k; the sparse fit gives the hyperparameters")
    source.add_argument("--rows", type=int, help="generate so many training rows, and fit everything")
    arguments.add_argument("--max-time", type=float, help="seconds for the iterative fit")
    arguments.add_argument("--sparse-time", type=float, help="seconds for the sparse fit")
    options = arguments.parse_args()
    common.start(options)
    X, y = common.load(options.data, "kin40k") if options.data else generated(options.rows + TEST_ROWS)
    split = train_test_split(X, y, test_size=0.1 if options.data else TEST_ROWS, random_state=0)
    print(f"{len(split[0]):,} training rows")
    shared = {"device": options.device, "random_state": 0, "verbose": False}
    sparse = bk.GPRegressor(inference="sparse", max_time=options.sparse_time, **shared)
    sparse_error = measure("sparse", sparse, *split)
    iterative = bk.GPRegressor(inference="iterative", max_time=options.max_time, **shared)
    if options.data:
        iterative.set_params(kernel=sparse.kernel_, noise_variance=sparse.noise_variance_, max_steps=0)
    print(f"iterative RMSE / sparse RMSE: {measure('iterative', iterative, *split) / sparse_error:.2f}")


if __name__ == "__main__":
    main()
