"""The meta device has no data, so a step that runs on it reads nothing back and makes no stray CPU tensor."""

import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import REGRESSORS, small
from sklearn.base import clone
from torch.overrides import TorchFunctionMode

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Categorical, Linear, Matern, Periodic
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI


class HostCopies(TorchFunctionMode):
    """Notes each tensor made from Python numbers, which the meta device would let pass."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, data = function.__name__, args[-1] if args else None
        made = name in ("tensor", "as_tensor", "new_tensor") and not torch.is_tensor(data)
        indices = data if isinstance(data, tuple) else [data]
        if made or (name == "__getitem__" and any(isinstance(index, list) for index in indices)):
            self.found.append(traceback.format_stack(limit=4))
        return function(*args, **(kwargs or {}))


def assert_steps_on_meta(estimator, X, y):
    program = estimator.set_params(max_steps=0, device="cpu").fit(X, y).model_.to("meta")
    X, y = (tensor.to("meta") for tensor in estimator.to_tensors(X, y))
    with isolated(0, torch.device("cpu")):
        elbo = ELBO()
        elbo.bound(program.model, program.guide, X, y, 80)  # fills caches
        with HostCopies() as copies:
            loss = elbo.loss_and_grads(program.model, program.guide, X, y, 80)
            for q in elbo.collapsed:
                q.natural_step(0.25)
    assert loss.is_meta
    assert len(elbo.collapsed) == program._has_sites
    assert all(parameter.grad.is_meta for group in program._relative_rates().values() for parameter in group)
    assert not copies.found


def test_a_step_stays_on_the_device(model, data):
    if model.inference == "iterative":
        pytest.skip("conjugate gradients read their residuals back")
    if isinstance(model.inference, bk.engines.Vecchia):
        pytest.skip("neighbours are found on the host")
    assert_steps_on_meta(model, *data)


def mixed(wave):
    frame = pd.DataFrame(wave[0], columns=list("abc")).assign(site=list("pqrs") * 20)
    prior = bk.Parameter(1.0, prior=torch.distributions.LogNormal(0, 1))
    kernel = RBF(prior).on(["c", "a"]) * Categorical().on("site") + Linear() + Periodic(2.0).on("b")
    return kernel + ArcCosine() @ Matern(), frame, wave[1]


@pytest.mark.parametrize("inference", ["exact", "sparse", "features"])
def test_priors_columns_and_categories_stay_on_the_device(inference, wave):
    kernel, *data = mixed(wave)
    assert_steps_on_meta(bk.GPRegressor(kernel, inference=inference, n_inducing=16), *data)


@pytest.mark.cuda
def test_kernels_agree_with_the_cpu(wave):
    kernel = RBF() * Periodic(2.0).on(0) + Linear() + ArcCosine(0).iterate(2) + ArcCosine(2).normalize()
    expected = kernel.gram(wave[0])
    np.testing.assert_allclose(kernel.cuda().gram(wave[0]), expected, atol=1e-9)


@pytest.mark.cuda
def test_the_exact_fit_agrees_with_the_cpu(wave):
    cpu, cuda = (bk.GPRegressor(device=device).fit(*wave) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(*(m.predict(wave[0], return_std=True) for m in (cpu, cuda)), atol=1e-3)


@pytest.mark.cuda
def test_auto_uses_cuda_and_leaves_its_generator_alone(model, data):
    state = torch.cuda.get_rng_state()
    model.set_params(max_steps=200).fit(*data)
    assert all(parameter.is_cuda for parameter in model.model_.parameters())
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert model.score(*data) > clone(model).set_params(device="cpu").fit(*data).score(*data) - 0.2
    assert model.sample_y(data[0], 2).shape == (80, 2)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).log_density(*data), model.log_density(*data))


@pytest.mark.cuda
def test_a_minibatch_step_never_waits_for_the_device(model, data):
    if model.set_params(max_steps=0).fit(*data).fit_report_.inference in ("exact", "iterative"):
        pytest.skip("a factorisation's flag or a solver's residual is read back")
    X, y = model.to_tensors(*data)
    with isolated(0, X.device):
        step = SVI(model.model_, len(X)).step
        step(X, y)  # fills caches
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = step(X, y)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.cuda
def test_a_model_fitted_on_a_gpu_loads_without_one(wave, tmp_path):
    fits = [small(name).set_params(device="cuda").fit(*wave) for name in REGRESSORS]
    expected = [fit.predict(wave[0], return_std=True) for fit in fits]
    (tmp_path / "fits").write_bytes(pickle.dumps((fits, wave[0], expected)))
    program = (
        "import pickle, sys, numpy; fits, X, expected = pickle.load(open(sys.argv[1], 'rb'));"
        "numpy.testing.assert_allclose([m.predict(X, return_std=True) for m in fits], expected, atol=1e-6)"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program, tmp_path / "fits"], env=hidden, check=True)
