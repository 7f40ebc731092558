"""The meta device has no data, so a step that runs on it reads nothing back and makes no stray CPU tensor."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

import bayeskern as bk
from bayeskern.inference.elbo import elbo
from bayeskern.inference.isolation import isolated
from bayeskern.kernels import RBF, ArcCosine, Linear, Periodic


def test_a_step_stays_on_the_device(model, data):
    if model.inference == "iterative":
        pytest.skip("conjugate gradients read their residuals back")
    program = model.set_params(max_steps=0, device="cpu").fit(*data).model_.to("meta")
    X, y = (tensor.to("meta") for tensor in model.to_tensors(*data))
    with isolated(0, torch.device("cpu")):
        bound = elbo(program, X, y, 80)
        bound.loss().backward()
        program.natural_step(bound.returned, 1.0)
    assert bound.loss().is_meta
    assert all(parameter.grad.is_meta for parameter in program.parameters())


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
