"""`check_engine`."""

import math
import traceback
from typing import Any

import numpy as np
import pyro
import torch
from sklearn.base import clone

from bayeskern.engines import Engine
from bayeskern.estimators.bayesian_mkl import BayesianMKLRegressor
from bayeskern.estimators.deep_gp import DeepGPClassifier, DeepGPRegressor
from bayeskern.estimators.gp import GPClassifier, GPRegressor
from bayeskern.testing.trial import (
    LEAST_SCORE,
    Trial,
    accuracy,
    copying,
    coverage,
    example_table,
    repeatability,
)
from bayeskern.testing.verdicts import checking, close, require, require_instance
from bayeskern.training.guides import latent_values
from bayeskern.training.isolation import isolated
from bayeskern.training.run import NO_REASON

STEPS = 300
MEAN_TOLERANCE, VARIANCE_TOLERANCE = 1e-6, 1e-4


def check_engine(engine: Engine) -> None:
    """Raise an `AssertionError` that names the first property which `engine` breaks. It is not changed.

    Parameters
    ----------
    engine : Engine
        Each of its `models` is fitted to a small table. `check` may refuse classes or numbers, with a
        `ValueError`.
    """
    require_instance(engine, Engine)
    name, (X, targets) = type(engine).__name__, example_table()
    estimators: dict[str, list[Any]] = {
        "shallow": [GPRegressor(), BayesianMKLRegressor(["RBF", "Linear"]), GPClassifier()],
        "deep": [DeepGPRegressor(), DeepGPClassifier()],
    }
    with checking(name, "settings"):
        require(
            engine.models and set(engine.models) <= set(estimators),
            f"models must be among {list(estimators)}.",
        )
        clone(engine)
    refused: set[str] = set()
    for model in (model for kind in engine.models for model in estimators[kind]):
        task = "classification" if hasattr(model, "predict_proba") else "regression"
        with checking(name, f"{type(model).__name__} fit"):
            try:
                trial = Trial.of(model.set_params(inference=engine, max_steps=STEPS), X, targets[task][-1])
            except ValueError as refusal:
                refused.add(task)
                if len(refused) == 1 and "check" in _functions_in(refusal):
                    continue
                raise
        for check in (
            _report,
            accuracy,
            coverage,
            _consistency,
            _gradient,
            _program,
            _known_noise,
            repeatability,
            copying,
        ):
            with checking(name, f"{type(model).__name__} {check.__name__.strip('_')}"):
                check(trial)


def _functions_in(error: BaseException) -> list[str]:
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def _report(trial: Trial) -> None:
    report = trial.model.fit_report_
    require(report.stopped_by != NO_REASON, "train must set run.stopped_by, or go on while run.goes_on().")
    require(report.steps <= STEPS, f"it took {report.steps} steps, with max_steps={STEPS}.")


def _consistency(trial: Trial) -> None:
    x = trial.model.to_tensors(*trial.held_out)[0][:8]
    trial.model.predict_components(trial.X[:1])
    for _, f in trial.model._posterior.parts:
        means, variances = f.marginals(x)
        mean, covariance = map(torch.stack, zip(*f.joint(x), strict=True))
        require(means.shape[:2] == (f.draws, len(x)), f"marginals gave the shape {tuple(means.shape)}.")
        close(f.means(x), means, "means differs from marginals", MEAN_TOLERANCE)
        close(mean, means, "the mean of joint differs from marginals", MEAN_TOLERANCE)
        close(
            covariance.diagonal(dim1=2, dim2=3).mT,
            variances,
            "the diagonal of joint differs",
            VARIANCE_TOLERANCE,
        )
        parts = [part for part, _ in f.components(x)]
        close(torch.stack(parts).sum(0), means, "the components do not add up to the mean", MEAN_TOLERANCE)


def _gradient(trial: Trial) -> None:
    x = trial.model.to_tensors(*trial.held_out)[0][:4].requires_grad_()
    (slopes,) = torch.autograd.grad(trial.model.posterior(x).rsample().sum(), x)
    require(slopes.isfinite().all() and slopes.any(), "samples have no finite gradient in X.")


def _program(trial: Trial) -> None:
    program, (x, y) = trial.model.model_, trial.model.to_tensors(*trial.held_out)
    with isolated(0, x.device):
        loss = pyro.infer.Trace_ELBO().loss(program.model, program.guide, x, y)
        lacking = latent_values(program.model, x, y).keys() - latent_values(program.guide, x, y).keys()
    require(not lacking, f"approximate must sample the sites {sorted(lacking)} too.")
    require(math.isfinite(loss), f"Pyro's own ELBO of the model and guide is {-loss}.")


def _known_noise(trial: Trial) -> None:
    if isinstance(trial.model, GPRegressor):
        is_noisy = np.arange(len(trial.y)) % 2 == 1
        y, variances = trial.y + 100 * is_noisy, 0.01 + 1e6 * is_noisy
        model = Trial.of(trial.model, trial.X, y, noise_variance=variances).model
        score = model.score(trial.X, trial.y)
        require(score > LEAST_SCORE, "it ignores y.known. Use likelihood.noise(**y.known).")
