"""`check_likelihood`."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.estimators.gp import GPClassifier, GPRegressor
from bayeskern.likelihoods import Likelihood
from bayeskern.testing.trial import Trial, copying, coverage, example_table, repeatability
from bayeskern.testing.verdicts import checking, close, require, require_instance
from bayeskern.training.isolation import seeded

STEPS, SAMPLES = 100, 4000
QUADRATURE_ERROR = 1e-3
SAMPLING_ERROR = 0.06  # in a share of the samples; over five standard errors


def check_likelihood(likelihood: Likelihood) -> None:
    """Raise an `AssertionError` that names the first property which `likelihood` breaks. It is not changed.

    Parameters
    ----------
    likelihood : Likelihood
        A GP is fitted to targets drawn from its `distribution`, with which its other methods must agree.
    """
    require_instance(likelihood, Likelihood)
    name, (X, targets) = type(likelihood).__name__, example_table()
    with checking(name, "shapes"):
        is_regression = "regression" in likelihood.tasks
        y = (
            _simulated(likelihood, targets["regression"][0])
            if is_regression
            else targets["classification"][0]
        )
    with checking(name, "fit"):
        trial = Trial.of(
            (GPRegressor if is_regression else GPClassifier)(likelihood=likelihood, max_steps=STEPS), X, y
        )
        require(
            np.isfinite(trial.model.log_density(*trial.held_out)).all(), "a new row has no finite density."
        )
        x, new_y = trial.model.to_tensors(*trial.held_out)
        fitted = trial.model.likelihood_
        means, variances = fitted._latent(*(draws[:1] for draws in trial.model._posterior.marginals(x)))
    for title, formula in (
        ("expectation", _expectation),
        ("prediction", _prediction),
        ("sampling", _sampling),
        ("censoring", _censoring),
    ):
        with checking(name, title):
            formula(fitted, new_y[:, None], means, variances)
    for check in (coverage, repeatability, copying):
        with checking(name, check.__name__):
            check(trial)


def _simulated(likelihood: Likelihood, signal: np.ndarray) -> np.ndarray:
    """The first latent function is the signal, and any others are zero."""
    f = torch.zeros(len(signal), 1, likelihood.n_latent, dtype=torch.float64)
    f[:, 0, 0] = torch.from_numpy(signal)
    twin, counts = copy.deepcopy(likelihood), f[..., 0].exp().ceil()
    if type(twin).initialize is not Likelihood.initialize and _accepts(twin, counts):
        twin.initialize(counts)  # it may create what `distribution` reads
    with seeded(0, f.device):
        y = twin._given({})(f).sample()
    require(
        y.shape == f.shape[:2], f"f of shape {tuple(f.shape[:2])} gave targets of shape {tuple(y.shape)}."
    )
    return y[:, 0].numpy()


def _accepts(likelihood: Likelihood, y: Tensor) -> bool:
    try:
        likelihood.check(y)
    except ValueError:
        return False
    except AttributeError:  # the check itself needs what `initialize` creates
        pass
    return True


def _expectation(likelihood: Any, y: Tensor, means: Tensor, variances: Tensor) -> None:
    mean, variance = means[0].requires_grad_(), variances[0].requires_grad_()
    own, by_quadrature = (
        c.expected_log_prob(likelihood, y, mean, variance) for c in (type(likelihood), Likelihood)
    )
    require((own <= by_quadrature + QUADRATURE_ERROR).all(), "expected_log_prob exceeds E log p(y | f).")
    certain = likelihood.expected_log_prob(y, mean, 0 * variance)
    close(
        certain, likelihood.distribution(mean).log_prob(y.double()), "at zero variance it is not log p(y | f)"
    )
    slope, curvature = torch.autograd.grad(own.sum(), [mean, variance])
    require((slope + curvature).isfinite().all(), "the gradient of expected_log_prob is not finite.")
    require(
        not likelihood.is_log_concave or (curvature <= 1e-9).all(), "it is not log-concave, as it declares."
    )


@torch.no_grad()
def _prediction(likelihood: Any, y: Tensor, means: Tensor, variances: Tensor) -> None:
    own, reference = (c.marginal(likelihood, means, variances) for c in (type(likelihood), Likelihood))
    densities = reference.log_prob(y.double())
    close(own.log_prob(y.double()), densities, "marginal disagrees with distribution", QUADRATURE_ERROR)
    if likelihood.n_classes:
        logits = likelihood.log_probabilities(means, variances).log_softmax(-1).gather(1, y)
        close(logits, densities[0], "log_probabilities disagrees with distribution", QUADRATURE_ERROR)
    else:
        fault = "response, or is_linear, disagrees with the mean of distribution"
        close(likelihood.response(means, variances).mean, reference.mean, fault, QUADRATURE_ERROR)


@torch.no_grad()
def _sampling(likelihood: Any, y: Tensor, means: Tensor, variances: Tensor) -> None:
    f = means.expand(SAMPLES, *means.shape[1:])
    own, reference = (
        c.sample(likelihood, f, np.random.default_rng(0)) for c in (type(likelihood), Likelihood)
    )
    shares = [(draws <= y).double().mean(0) for draws in (own, reference)]
    require((shares[0] - shares[1]).abs().max() < SAMPLING_ERROR, "sample disagrees with distribution.")


@torch.no_grad()
def _censoring(likelihood: Any, y: Tensor, means: Tensor, variances: Tensor) -> None:
    for name in ("log_survival", "log_cdf"):
        own, usual = (getattr(c, name) for c in (type(likelihood), Likelihood))
        if own is not usual:
            tails = (method(likelihood, y.double(), means).exp() for method in (own, usual))
            close(next(tails), next(tails), f"{name} disagrees with distribution", QUADRATURE_ERROR)
