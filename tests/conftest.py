import os

import numpy as np
import pyro
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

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
