import copy
import os

import numpy as np
import pyro
import pytest
import torch
from hypothesis import settings
from sklearn.base import is_regressor

import bayeskern as bk
from bayeskern.diagnosis import after_fit
from bayeskern.training.elbo import ELBO

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
after_fit.TOLERATED = ()  # users are spared an error in the check after a fit, but tests must see it

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # each worker has one core


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def fresh_pyro():
    pyro.clear_param_store()
    torch.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wave(rng):
    """80 rows of a smooth function of two of three columns, with noise of deviation 0.1."""
    X = rng.normal(size=(80, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=80)


def elbo(program, X, y, rows):
    """The bound that a fit maximises, for a batch out of so many `rows`."""
    return ELBO().bound(program.model, program.guide, X, y, rows)


def all_features():
    """The deep GP of large tables, whose last layer has features too."""
    return bk.engines.Features(last_layer="features")


SMALL = {"n_inducing": 16, "n_features": 16, "max_steps": 30, "random_state": 0}
MODELS = {
    "gp-exact": (bk.GPRegressor, {}),
    "gp-iterative": (bk.GPRegressor, {"inference": "iterative"}),
    "gp-sparse": (bk.GPRegressor, {"inference": "sparse"}),
    "gp-vecchia": (bk.GPRegressor, {"inference": bk.engines.Vecchia(6)}),
    "gp-features": (bk.GPRegressor, {"inference": "features"}),
    "mkl-exact": (bk.BayesianMKLRegressor, {}),
    "mkl-iterative": (bk.BayesianMKLRegressor, {"inference": "iterative"}),
    "mkl-sparse": (bk.BayesianMKLRegressor, {"inference": "sparse", "prior": "horseshoe"}),
    "mkl-features": (bk.BayesianMKLRegressor, {"inference": "features", "prior": "lognormal"}),
    "deep": (bk.DeepGPRegressor, {"inference": all_features()}),
    "deep-exact": (bk.DeepGPRegressor, {}),
    "deep-var-fixed": (bk.DeepGPRegressor, {"inference": all_features(), "frequencies": "var-fixed"}),
    "deep-prior-fixed": (bk.DeepGPRegressor, {"frequencies": "prior-fixed"}),
    "deep-inducing": (bk.DeepGPRegressor, {"inference": "inducing"}),
    "gp-binary": (bk.GPClassifier, {}),
    "gp-softmax": (bk.GPClassifier, {"likelihood": "softmax", "inference": "features"}),
    "mkl-binary": (bk.BayesianMKLClassifier, {}),
    "mkl-vecchia-binary": (bk.BayesianMKLClassifier, {"inference": bk.engines.Vecchia(6)}),
    "mkl-softmax": (bk.BayesianMKLClassifier, {"likelihood": "softmax"}),
    "deep-binary": (bk.DeepGPClassifier, {}),
    "deep-softmax": (bk.DeepGPClassifier, {"inference": all_features(), "likelihood": "softmax"}),
    "deep-inducing-softmax": (bk.DeepGPClassifier, {"inference": "inducing", "likelihood": "softmax"}),
}


def small(name):
    estimator, own = copy.deepcopy(MODELS[name])
    return estimator(**{key: value for key, value in SMALL.items() if key in estimator().get_params()}, **own)


REGRESSORS = [name for name in MODELS if is_regressor(small(name))]


def with_slow(cases, slow):
    """Parameters, of which those in `slow` are left to `make test-slow`."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]


# Each combines parts that the other models already exercise.
COMBINATIONS = {"mkl-iterative", "mkl-features", "mkl-softmax", "deep-prior-fixed", "deep-inducing-softmax"}
COMBINATIONS |= {"gp-features", "gp-binary", "deep-var-fixed", "deep-softmax", "mkl-vecchia-binary"}


@pytest.fixture(params=with_slow(MODELS, COMBINATIONS))
def model(request):
    """A small, unfitted estimator of each model, inference and likelihood."""
    return small(request.param)


@pytest.fixture(params=with_slow(REGRESSORS, COMBINATIONS))
def regressor(request):
    return small(request.param)


@pytest.fixture
def data(model, wave):
    """The wave, as the task that `model` solves."""
    X, y = wave
    return X, y if is_regressor(model) else np.where(y > 0, "up", "down")
