"""Bayesian optimisation of Branin and Hartmann-6 through BoTorch, beside its own `SingleTaskGP`.

All models share the starting points, LogEI and the settings of `optimize_acqf`. An iteration's CPU time holds
the fit and the search for the next point. Regret is the optimum less the best value found.

"warm" is `GPRegressor(max_steps=30, warm_start=True)`, which takes point estimates, and "default" is
`GPRegressor()`, which averages over the kernel's parameters while the rows are few.
"""

import itertools
import time
import warnings

import pandas as pd
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.test_functions import Branin, Hartmann
from botorch.utils.sampling import draw_sobol_samples
from gpytorch.mlls import ExactMarginalLogLikelihood

import bayeskern as bk
import common

PROBLEMS = {"Branin": (Branin(negate=True), 30), "Hartmann-6": (Hartmann(6, negate=True), 60)}  # evaluations
RESTARTS, RAW_SAMPLES = 10, 512


def single_task_gp(bounds):
    def fitted(X, y):
        model = SingleTaskGP(X, y[:, None], input_transform=Normalize(X.shape[1], bounds=bounds))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model

    return fitted


def ours(**settings):
    def model(bounds):
        estimator = bk.GPRegressor(random_state=0, **settings)
        return lambda X, y: estimator.fit(X, y).to_botorch()

    return model


MODELS = {"SingleTaskGP": single_task_gp, "warm": ours(max_steps=30, warm_start=True), "default": ours()}


def optimise(model, function, evaluations, seed):
    """The final regret, and the mean CPU seconds of an iteration's fit and search."""
    torch.manual_seed(seed)
    X = draw_sobol_samples(function.bounds, 2 * function.dim + 2, 1, seed=seed)[:, 0]
    y, fitted, times = function(X), model(function.bounds), []
    while len(X) < evaluations:
        begun = time.process_time()
        improvement = LogExpectedImprovement(fitted(X, y), y.max())
        is_fitted = time.process_time()
        x, _ = optimize_acqf(improvement, function.bounds, 1, RESTARTS, RAW_SAMPLES)
        times.append({"fit": is_fitted - begun, "search": time.process_time() - is_fitted})
        X, y = torch.cat([X, x]), torch.cat([y, function(x)])
    return {"regret": float(function.optimal_value - y.max()), **pd.DataFrame(times).mean()}


def main():
    arguments = common.parser(__doc__, threads=1)
    arguments.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=["SingleTaskGP", "warm"])
    arguments.add_argument("--seeds", nargs="+", type=int, default=range(10))
    options = arguments.parse_args()
    common.start(options, "botorch")
    warnings.simplefilter("ignore")  # both libraries have remarks on tables of a few rows
    for name in options.models:
        optimise(MODELS[name], Branin(negate=True), 7, seed=0)  # the first call imports modules
    runs = []
    for problem, seed, name in itertools.product(options.problems, options.seeds, options.models):
        run = optimise(MODELS[name], *PROBLEMS[problem], seed)
        runs.append({"problem": problem, "model": name, "iteration": run["fit"] + run["search"], **run})
        print(problem, name, seed, *(f"{key} {value:.4g}" for key, value in run.items()), flush=True)
    summary = (
        pd.DataFrame(runs)
        .groupby(["problem", "model"])
        .agg(
            median_regret=("regret", "median"),
            worst_regret=("regret", "max"),
            **{f"{part}_seconds": (part, "mean") for part in ("fit", "search", "iteration")},
        )
    )
    print(summary.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
