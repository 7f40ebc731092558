"""The shortcuts that spare a step operators or time, each against the plain way."""

import subprocess
import sys

import pyro.distributions as dist
import pytest
import torch
from conftest import all_features
from numpy.testing import assert_allclose
from torch.distributions import kl_divergence
from torch.testing import assert_close

import bayeskern as bk
from bayeskern.geometry import arc_cosine
from bayeskern.kernels import RBF, ArcCosine, Linear, Matern
from bayeskern.linalg.marginal import log_marginal
from bayeskern.linalg.triangles import factor_and_inverse, scipy_on_one_thread, times_lower
from bayeskern.training.divergences import divergence


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(found, expected, inputs):
    assert_close(found, expected)
    slopes = (
        torch.autograd.grad(v, inputs, retain_graph=True, materialize_grads=True) for v in (found, expected)
    )
    assert_close(*slopes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_triangles_by_scipy(dtype):
    root = torch.randn(2, 70, 140, dtype=dtype)
    matrices = torch.stack([root[0] @ root[0].mT, -root[1] @ root[1].mT])
    with scipy_on_one_thread():
        factors, inverses = factor_and_inverse(matrices)
        product = times_lower(matrices[1], factors[0], 0.01)
    assert_close(factors[0], torch.linalg.cholesky(matrices[0]))
    assert_close(inverses[0], factors[0].inverse())
    assert factors[1].isnan().all() and inverses[1].diagonal().isnan().all()
    assert_close(product, 0.01 * matrices[1] @ factors[0])


def test_a_factor_with_a_gradient_is_checked_without_a_warning(recwarn):
    torch.set_warn_always(True)
    try:
        factor, _ = bk.linalg.cholesky(torch.eye(3, requires_grad=True))
    finally:
        torch.set_warn_always(False)
    assert factor.requires_grad and not recwarn


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_small_marginal_likelihood(outputs):
    x, noise, residual = normal(12, 3), normal(12), normal(12, outputs)
    kernel = RBF([1.0, 2.0, 3.0]) + 2 * Matern(0.5) + Linear() * RBF(2.0).on(0) + ArcCosine() + Matern().on(1)
    covariance = kernel(x) + noise.exp().diag()
    expected = dist.MultivariateNormal(x.new_zeros(12), covariance).log_prob(residual.mT).sum()
    found = log_marginal(kernel, x, noise.exp(), residual)
    assert_same_with_gradients(found, expected, [x, noise, residual, *kernel.parameters()])


@pytest.mark.parametrize("family", [dist.Normal, dist.LogNormal, dist.Gamma])
def test_divergences(family):
    inputs = [normal(3) for _ in range(4)]
    value, deviation, loc, scale = (part.exp() for part in inputs)
    prior = family(loc, scale).to_event(1)
    found = divergence(dist.Delta(value, event_dim=1), prior, value)
    assert_same_with_gradients(found, -prior.log_prob(value), inputs)
    q, prior = dist.Normal(value, deviation).to_event(1), dist.Normal(loc, scale).to_event(1)
    assert_same_with_gradients(divergence(q, prior, value), kl_divergence(q, prior), inputs)
    q = dist.MultivariateNormal(loc, scale_tril=value.outer(scale).tril())
    assert_same_with_gradients(divergence(q, None, draw := q.rsample()), q.log_prob(draw), inputs)


def test_the_first_arc_cosine_kernel_has_two_derivatives():
    def kernel(u, v):
        return arc_cosine(u.square().sum(1)[:, None], v.square().sum(1), u @ v.mT, 1)

    assert torch.autograd.gradcheck(kernel, rows := (normal(3, 2), normal(2, 2)))
    assert torch.autograd.gradgradcheck(kernel, rows)


@pytest.mark.parametrize(
    ("inference", "room"),
    [
        (all_features(), "bayeskern.engines.deep.row_count"),
        ("inducing", "bayeskern_engines.inducing.process.CPU_VALUES"),
    ],
)
def test_draws_predict_together_as_they_do_in_turn(inference, room, wave, monkeypatch):
    kernel = ArcCosine() + RBF().on([0, 1]) * RBF().on(2) + Linear()
    settings = {"n_features": 12, "n_inducing": 8, "max_steps": 2, "random_state": 0}
    model = bk.DeepGPRegressor(kernel, inference=inference, **settings).fit(*wave)

    def results():
        x = torch.tensor(wave[0][:3], requires_grad=True)
        slopes = torch.autograd.grad(model.posterior(x).variance.sum(), x)[0]
        return [slopes.numpy(), model.predict(x.detach(), return_cov=True)[1]]

    together = results()
    monkeypatch.setattr(room, 1 if inference == "inducing" else lambda *_: 1)
    assert_allclose(together, results())


def test_a_callers_autocast_changes_no_fit(wave):
    model = bk.DeepGPRegressor(inference=all_features(), n_features=8, max_steps=3, random_state=0)
    expected = model.fit(*wave).predict(wave[0])
    with torch.autocast("cpu"):
        assert_allclose(model.fit(*wave).predict(wave[0]), expected)


@pytest.mark.slow
def test_the_import_leaves_tools_for_their_first_use():
    program = """
import gc, sys, bayeskern as bk
bk.available("kernels")
slow = {"bayeskern.plot", "bayeskern.comparison", "sklearn.metrics", "sklearn.svm", "sklearn.cluster"}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
assert gc.isenabled() and all(getattr(bk, name) for name in bk.__all__) and "plot" in dir(bk)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
