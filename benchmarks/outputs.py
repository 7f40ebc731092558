"""Three outputs f, 2f and −f, of which the last two lack a long stretch each, beside GPyTorch's multitask GP.

The score is the RMSE against the true function in those gaps. GPyTorch gets the long table, and an RBF
kernel times an `IndexKernel` of rank 1 and one noise, which is the truth. Like ours, it learns a mean for
each output. A second run is also told the truth that they share their mean.
"""

import time
import warnings
from functools import partial

import gpytorch
import numpy as np
import pandas as pd
import torch

import bayeskern as bk
import common

ROWS, NOISE, LOADINGS = 100, 0.1, np.array([1.0, 2.0, -1.0])
ADAM_STEPS = 500


def problem(seed):
    """X, the noisy targets with their gaps, and the truth."""
    rng = np.random.default_rng(seed)
    X = np.sort(rng.uniform(0, 10, (ROWS, 1)), 0)
    truth = (np.sin(2 * X + rng.uniform(0, 6)) + 0.5 * np.cos(3 * X + rng.uniform(0, 6))) * LOADINGS
    Y = truth + NOISE * rng.normal(size=truth.shape)
    Y[15:55, 1] = Y[55:95, 2] = np.nan
    return X, Y, truth


class Multitask(gpytorch.models.ExactGP):
    def __init__(self, x, outputs, y, shares_mean):
        super().__init__((x, outputs), y, gpytorch.likelihoods.GaussianLikelihood())
        self.means = torch.nn.Parameter(torch.zeros(1 if shares_mean else len(LOADINGS)))
        self.kernel = gpytorch.kernels.RBFKernel()
        self.between = gpytorch.kernels.IndexKernel(len(LOADINGS), rank=1)

    def forward(self, x, outputs):
        mean = self.means.expand(len(LOADINGS))[outputs[:, 0]]
        return gpytorch.distributions.MultivariateNormal(mean, self.kernel(x) * self.between(outputs))


def by_gpytorch(X, Y, seed, shares_mean=False):
    torch.manual_seed(seed)
    rows, outputs = np.nonzero(~np.isnan(Y))
    x, index, y = torch.tensor(X[rows]), torch.tensor(outputs)[:, None], torch.tensor(Y[rows, outputs])
    model = Multitask(x, index, y, shares_mean).double()
    marginal = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(ADAM_STEPS):
        optimizer.zero_grad()
        (-marginal(model(x, index), y)).backward()
        optimizer.step()
    with torch.no_grad():
        each = [model.eval()(torch.tensor(X), torch.full((ROWS, 1), t)) for t in range(len(LOADINGS))]
        return np.column_stack([f.mean for f in each]), np.column_stack([f.stddev for f in each])


def by_estimator(kind, *arguments, outputs="correlated"):
    def predict(X, Y, seed):
        model = kind(*arguments, outputs=outputs, random_state=seed).fit(X, Y)
        return model.predict(X, return_std=True, noise=False)

    return predict


METHODS = {
    "GPyTorch": by_gpytorch,
    "GPyTorch, one mean": partial(by_gpytorch, shares_mean=True),
    "GPRegressor(RBF)": by_estimator(bk.GPRegressor, "RBF"),
    "GPRegressor": by_estimator(bk.GPRegressor),
    "BayesianMKLRegressor": by_estimator(bk.BayesianMKLRegressor),
    "independent": by_estimator(bk.GPRegressor, "RBF", outputs="independent"),
}


def scores(method, seed):
    (X, Y, truth), begun = problem(seed), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        mean, deviation = method(X, Y, seed)
    errors, is_gap = mean - truth, np.isnan(Y)
    return {
        "RMSE in the gaps": np.sqrt(np.mean(errors[is_gap] ** 2)),
        "95% coverage of f": np.mean(abs(errors[is_gap]) < 1.96 * deviation[is_gap]),
        "CPU seconds": time.process_time() - begun,
    }


if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=1)
    arguments.add_argument("--seeds", type=int, default=10)
    arguments.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    options = arguments.parse_args()
    common.start(options, "gpytorch")
    for name in options.methods:
        results = pd.DataFrame([scores(METHODS[name], seed) for seed in range(options.seeds)])
        print(f"{name:22}", *(f"{score} {mean:.3f};" for score, mean in results.mean().items()), flush=True)
