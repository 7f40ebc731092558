"""How soon a sparse GP reaches the held-out log density that GPyTorch's has after a minute.

Both have a Matérn 5/2 kernel with a lengthscale for each column, 256 inducing points and batches of 1,024.
GPyTorch runs twice, by Adam alone and with natural gradients. Our time is a whole `fit` on raw columns.
"""

import time
from itertools import chain, count

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
import common
import peers

INDUCING, BATCH = 256, 1024
CLASSIFY = {"protein": False, "eeg_eye_state": True}
FRACTIONS = [1 / 40, 1 / 20, 1 / 14, 1 / 10, 1 / 7, 1 / 5.5, 1 / 3, 1]  # of GPyTorch's time, as `max_time`


def theirs(X, X_test, y, y_test, classify, natural, options):
    scaler = StandardScaler().fit(X)
    centre, unit = (0, 1) if classify else (y.mean(), y.std())
    arrays = scaler.transform(X), scaler.transform(X_test), (y - centre) / unit, (y_test - centre) / unit
    x, x_test, y, y_test = (torch.tensor(np.asarray(a), device=options.device).float() for a in arrays)
    torch.manual_seed(0)
    model = peers.Sparse(x, peers.matern(x.shape[1]), INDUCING, classify, natural)
    step, deadline = peers.stepper(model, len(x)), time.perf_counter() + options.seconds
    for batch in chain.from_iterable(torch.randperm(len(x)).split(BATCH) for _ in count()):
        if time.perf_counter() > deadline:
            break
        step(x[batch], y[batch])
    with torch.no_grad():
        return model.eval().likelihood.log_marginal(y_test, model(x_test)).mean().item() - np.log(unit)


def ours(X, X_test, y, y_test, classify, seconds, options):
    estimator = bk.GPClassifier if classify else bk.GPRegressor
    model = estimator(
        inference="sparse", max_time=seconds, device=options.device, random_state=0, verbose=False
    )
    begun = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - begun, model.log_density(X_test, y_test).mean()


def race(name, options):
    split = *train_test_split(*common.load(options.data, name), test_size=0.1, random_state=0), CLASSIFY[name]
    goals = {"Adam": theirs(*split, False, options), "natural gradients": theirs(*split, True, options)}
    for method, goal in goals.items():
        print(f"{name}: GPyTorch by {method} has {goal:.4f} after {options.seconds:g} s", flush=True)
    for fraction in FRACTIONS:
        seconds, density = ours(*split, fraction * options.seconds, options)
        print(f"  ours has {density:.4f} after {seconds:.1f} s", flush=True)
        for method in [method for method, goal in goals.items() if density >= goal]:
            print(
                f"  that is {options.seconds / seconds:.1f} times sooner than GPyTorch by {method}",
                flush=True,
            )
            del goals[method]
        if not goals:
            break


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--data", required=True)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--sets", nargs="+", default=list(CLASSIFY), choices=list(CLASSIFY))
    options = parser.parse_args()
    common.start(options, "gpytorch")
    for name in options.sets:
        race(name, options)
