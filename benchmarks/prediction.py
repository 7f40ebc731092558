"""Means and deviations for one row and for many, beside scikit-learn and GPyTorch with the same parameters.

All work in float64 on a Matérn 5/2 kernel, from NumPy arrays to NumPy arrays. The peers get rows in chunks,
which is faster for them than one call. GPyTorch runs in eval mode with warm caches, without gradients or
debug checks, and with `fast_pred_var` on a Cholesky factor: its fastest setting that gives the exact answer.
"""

from functools import partial

import gpytorch
import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayeskern as bk
import peers
from common import median_seconds, parser, start

COLUMNS = 8


def scikit_learn(ours, X, y):
    kernel = ours.kernel_weights_[0] * kernels.Matern(ours.kernel_.lengthscale.numpy(force=True), nu=2.5)
    peer = GaussianProcessRegressor(kernel + kernels.WhiteKernel(ours.noise_variance_), optimizer=None)
    return partial(peer.fit(X, y).predict, return_std=True)


def gpytorch_exact(ours, X, y):
    x, y = ours.to_tensors(X, y)
    return predictor(peers.Exact(x, y, peers.matern(COLUMNS)), ours)


def gpytorch_sparse(ours, X, y):
    points = ours.model_.basis.positions
    q = ours.model_.conditional()
    peer = peers.Sparse(points, peers.matern(COLUMNS), len(points))
    strategy = peer.variational_strategy
    strategy.jitter_val = q.jitter
    strategy.variational_params_initialized.fill_(1)
    strategy.inducing_points.copy_(points)
    strategy._variational_distribution.variational_mean.copy_(q.loc[0])
    strategy._variational_distribution.chol_variational_covar.copy_(q.root[0])
    return predictor(peer, ours)


def predictor(peer, ours):
    lengthscale = ours.kernel_.lengthscale
    peer.kernel.base_kernel.lengthscale = lengthscale
    peer.kernel.outputscale = lengthscale.new_tensor(ours.kernel_weights_[0])
    peer.likelihood.noise = lengthscale.new_tensor(ours.noise_variance_)
    peer.eval()

    def predict(rows):
        f = peer(torch.as_tensor(rows, device=lengthscale.device))
        return f.mean.cpu().numpy(), (f.variance + ours.noise_variance_).sqrt().cpu().numpy()

    return predict


def in_chunks(predict, size, rows):
    if len(rows) <= size:
        return predict(rows)
    return np.hstack([predict(rows[at : at + size]) for at in range(0, len(rows), size)])


def compare(title, ours, others, new, options):
    work = {"bayeskern": partial(ours.predict, return_std=True)}
    for name, predict in others.items():
        on_gpu = "cuda" in options.device and name == "GPyTorch"
        work[name] = partial(in_chunks, predict, 16_384 if on_gpu else 1024)
        np.testing.assert_allclose(work[name](new[:500]), work["bayeskern"](new[:500]), atol=1e-5)
    for rows, repeats in ((new[:1], 200), (new, options.repeats)):
        seconds = median_seconds({name: partial(predict, rows) for name, predict in work.items()}, repeats)
        own = seconds.pop("bayeskern")
        theirs = "; ".join(
            f"{name} {1e3 * s:,.2f} ms, {s / own:.2f} times ours" for name, s in seconds.items()
        )
        print(f"{title}, {len(rows):,} new: bayeskern {1e3 * own:,.2f} ms; {theirs}", flush=True)


def main():
    arguments = parser(__doc__, threads=2)
    arguments.add_argument("--train", type=int, nargs="+", default=[200, 1000], help="rows of the exact GPs")
    arguments.add_argument("--rows", type=int, default=100_000)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    start(options, "scikit-learn", "gpytorch")
    rng = np.random.default_rng(0)
    new = rng.normal(size=(options.rows, COLUMNS))
    exact = {"scikit-learn": scikit_learn, "GPyTorch": gpytorch_exact}
    cases = [(f"exact, {rows:,} rows", "exact", rows, exact) for rows in options.train]
    cases.append(("sparse, 256 points", "sparse", 5000, {"GPyTorch": gpytorch_sparse}))
    for title, inference, rows, makers in cases:
        X = rng.normal(size=(rows, COLUMNS))
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.1 * rng.normal(size=rows)
        ours = bk.GPRegressor(inference=inference, mean="zero", max_steps=3, random_state=0)
        ours.set_params(device=options.device).fit(X, y)
        with (
            torch.no_grad(),
            gpytorch.settings.fast_pred_var(),
            gpytorch.settings.max_cholesky_size(10**6),
            gpytorch.settings.debug(False),
        ):
            compare(title, ours, {name: make(ours, X, y) for name, make in makers.items()}, new, options)


if __name__ == "__main__":
    main()
