"""The peak memory of large fits, each in a process of its own, with Python and its libraries counted."""

import multiprocessing
import resource
import time

import numpy as np
from scipy import sparse

import bayeskern as bk
from bayeskern.strategies import L2KRR, HyperkernelLearning, LpNorm

ROWS = 2000


def words():
    X = sparse.random_array((ROWS, 5000), density=0.01, format="csr", rng=0)
    return X, X[:, :100].sum(1) + np.random.default_rng(0).normal(size=ROWS) / 10


def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 10))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=ROWS) / 10


CASES = {
    "L2KRR, 5,000 rank-1 kernels": (L2KRR(), words),
    "LpNorm(p=2), 5,000 rank-1 kernels": (LpNorm(p=2), words),
    "LpNorm(p=1), 5,000 rank-1 kernels": (LpNorm(p=1), words),
    "HyperkernelLearning, 10 columns": (HyperkernelLearning(), table),
}


def measure(name):
    (strategy, data), begun = CASES[name], time.perf_counter()
    report = (
        bk.MKLRegressor(strategy=strategy, device="cpu", random_state=0, verbose=False)
        .fit(*data())
        .fit_report_
    )
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes
    return f"| {name} | {megabytes:,.0f} MB | {time.perf_counter() - begun:.0f} s | {report.converged} |"


if __name__ == "__main__":
    print(f"| fit on {ROWS:,} rows | peak memory | time | converged |\n" + "| --- " * 4 + "|")
    for name in CASES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, [name]), flush=True)
