"""Each fast path beside the plain one."""

import copy

import numpy as np
import pytest
import torch
from conftest import elbo, small
from sklearn.base import is_regressor
from torch import nn
from torch.distributions import MultivariateNormal, kl_divergence

import bayeskern as bk
from bayeskern.engines.sites import SitePosterior
from bayeskern.kernels import RBF, ArcCosine, Linear, Matern, Periodic, RationalQuadratic, Stationary
from bayeskern.linalg import factors, marginal, products


class Cauchy(Stationary):
    def profile(self, r2):
        return 1 / (1 + r2)


class Flatter(RBF):
    def profile(self, r2):
        return (-r2 / 7).exp()


class Shifted(Matern):
    def forward(self, x, z):
        return 1 + super().forward(x, z)


STATIONARY = [RBF([1.0, 2.0, 3.0]), Periodic(2.0), RationalQuadratic(2.0, 0.7), Cauchy(), Flatter()]
STATIONARY += [Matern(nu) for nu in (0.5, 1.5, 2.5, 4.5)]
KERNELS = [
    *STATIONARY,
    Shifted(),
    2 * RBF().on(1) + 3 * (0.5 * Matern().on([2, 0]) + 2 * Linear()).named("rest") + 0 * RBF(),
    RBF() * Cauchy() + (ArcCosine(1, 1.0, 0.5) @ RBF()) + Matern().warp(nn.Linear(3, 2).double()),
]


def gradients(value, leaves):
    return torch.autograd.grad(value, leaves, materialize_grads=True)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_tiles_give_the_whole_matrixs_products_and_gradients(kernel, monkeypatch):
    monkeypatch.setattr("bayeskern.linalg.tiles.CPU_TILE", 8)
    x, left, right = torch.randn(3, 30, 3, dtype=torch.float64)
    x[7] = x[20]
    matrix, leaves = kernel(x), list(kernel.parameters())
    torch.testing.assert_close(products.product(kernel, x, right), matrix @ right)
    torch.testing.assert_close(kernel.matvec(x[:9], x, right), matrix[:9] @ right)
    fast, plain = products.bilinear(kernel, x, left, right), (left * (matrix @ right)).sum()
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(gradients(3 * fast, leaves), gradients(3 * plain, leaves))


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 4.5])
def test_matern_has_the_right_second_derivatives(nu):
    x, z = torch.randn(2, 4, 3, dtype=torch.float64)
    kernel = Matern(nu)
    once, again = (
        torch.autograd.grad(kernel(x.requires_grad_(), z).sum(), x, create_graph=more)
        for more in (False, True)
    )
    torch.testing.assert_close(once, again)
    assert torch.autograd.gradgradcheck(lambda x: kernel(x, z), x)


def test_matvec_has_the_right_second_derivatives():
    x, z, vectors = torch.randn(3, 4, 3, dtype=torch.float64)
    fast, plain = (
        torch.autograd.functional.hessian(f, x)
        for f in (lambda x: RBF().matvec(x, z, vectors).sum(), lambda x: (RBF()(x, z) @ vectors).sum())
    )
    torch.testing.assert_close(fast, plain)


def test_float32_gradients_survive_rows_that_are_far_apart():
    x = torch.randn(200, 2, dtype=torch.float64)
    x[::2, 0] += 1e4
    kernel = RBF([1.0, 1.0])
    single, double = (
        gradients(next(kernel._terms(x, x)).matrix(slice(None), dtype).sum(), list(kernel.parameters()))
        for dtype in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(single, double, rtol=1e-4, atol=0)


@pytest.mark.parametrize("size", [1, 5, 23])
def test_the_inverse_in_place(size, monkeypatch):
    monkeypatch.setattr(factors, "CPU_PANEL", 5)
    root = torch.randn(size, 2 * size, dtype=torch.float64)
    matrix = root @ root.T
    torch.testing.assert_close(factors.inverse_(torch.linalg.cholesky(matrix)), matrix.inverse())


def test_the_exact_gradient_can_be_taken_twice(wave):
    kernel, (x, y) = RBF(), map(torch.tensor, wave)
    value = marginal.log_marginal(kernel, x, x.new_tensor(0.1), y[:, None])
    both = (torch.autograd.grad(value, list(kernel.parameters()), retain_graph=True) for _ in range(2))
    torch.testing.assert_close(*both)


SPARSE = ["gp-sparse", "gp-features", "mkl-sparse", "mkl-features", "gp-binary", "gp-softmax", "mkl-softmax"]


def plain_marginals(q, Kuu, Kfu, prior_variance, dtype):
    """Of f under q(v), and the divergence of q(v), by solves and autograd in float64."""
    factor = factors.ridged_cholesky(Kuu)
    loc, root = q.sites.loc_and_root(factor)
    standard = MultivariateNormal(0 * loc, torch.eye(len(Kuu), dtype=torch.float64))
    q.divergence = kl_divergence(MultivariateNormal(loc, scale_tril=root), standard).sum()
    projection = factors.solve_lower(factor, Kfu.double().mT).mT
    variance = prior_variance - projection.square().sum(-1) + (projection @ root).square().sum(-1)
    return projection @ loc.mT, variance.mT


@pytest.mark.parametrize("is_collapsed", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 3e-3)])
@pytest.mark.parametrize("name", [*SPARSE, "deep-inducing", "deep-inducing-softmax"])
def test_the_closed_form_bound_is_the_plain_one(name, dtype, tolerance, is_collapsed, wave, monkeypatch):
    """Our ELBO collapses q(v). Pyro's own do not, and then the sites need their gradients too."""
    monkeypatch.setattr("bayeskern_engines.inducing.model.sampled", lambda mean, variance: mean + variance)
    estimator = small(name).set_params(dtype=dtype, max_steps=5, device="cpu")
    data = (
        wave[0],
        wave[1] if is_regressor(estimator) else np.digitize(wave[1], [0, 1][: 1 + ("max" in name)]),
    )
    program, (X, y) = estimator.fit(*data).model_, estimator.to_tensors(*data)
    leaves = [parameter for group in program._relative_rates().values() for parameter in group]
    if not is_collapsed:
        monkeypatch.delattr(SitePosterior, "collapse")
        leaves += program.sites.parameters()
    torch.manual_seed(1)
    fast = elbo(program, X[:50], y[:50], 80)
    monkeypatch.setattr(SitePosterior, "marginals", plain_marginals)
    program.dtype = torch.float64
    torch.manual_seed(1)
    plain = elbo(program, X[:50], y[:50], 80)
    assert fast.loss().item() == pytest.approx(plain.loss().item(), rel=tolerance)
    ours, autograd = (torch.cat([g.flatten() for g in gradients(b.loss(), leaves)]) for b in (fast, plain))
    assert (ours - autograd).norm() < tolerance * autograd.norm()


def test_natural_steps_run_when_nothing_else_in_the_kernel_is_learned(wave):
    kernel = bk.fixed(2.0) * RBF(bk.fixed(1.0))
    exact, sparse = (
        bk.GPRegressor(kernel, inference=inference, mean="zero", random_state=0).fit(*wave)
        for inference in ("exact", "sparse")
    )
    assert sparse.fit_report_.losses[-1] == pytest.approx(-exact.log_marginal_likelihood_, abs=0.1)


@pytest.mark.parametrize("inference", ["sparse", "features"])
@pytest.mark.parametrize("noise", [0.1, 0.0])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.slow
def test_float32_reaches_the_loss_of_float64(inference, noise, device, rng, monkeypatch):
    monkeypatch.setattr(bk.Engine, "_may_use_lbfgs", lambda *_: False)  # which only float64 could
    X = 1000 + rng.normal(size=(600, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + noise * rng.normal(size=600)
    settings = {"n_inducing": 32, "n_features": 48, "max_steps": 300, "device": device, "random_state": 0}
    single, double = (
        bk.GPRegressor(RBF(), inference=inference, dtype=dtype, **settings).fit(X, y).fit_report_
        for dtype in ("float32", "float64")
    )
    assert single.rollbacks == 0
    assert single.losses[-20:].mean() < double.losses[-20:].mean() + (0.01 if noise else 0.3) * len(X)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_products_on_a_gpu_are_the_matrix_times_the_vectors(kernel, monkeypatch):
    monkeypatch.setattr("bayeskern.linalg.tiles.ACCELERATOR_TILE", 64)
    kernel = copy.deepcopy(kernel).cuda()
    x, right = (torch.randn(111, width, dtype=torch.float64).cuda() for width in (3, 5))
    torch.testing.assert_close(products.product(kernel, x, right), kernel(x).detach() @ right)
