import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import bayeskern as bk
from bayeskern.engines.conditional import Conditional
from bayeskern.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic
from bayeskern.kernels.against import against


class Scaled(RBF):
    """A plugin whose `forward` no longer follows from its profile."""

    def forward(self, x, z):
        return x[..., :1] * super().forward(x, z) * z[..., :1].mT

    def diag(self, x):
        return x[..., 0] ** 2


@pytest.mark.parametrize(
    "kernel",
    [
        RBF([1.0, 2.0, 3.0]),
        Matern(0.5),
        Matern(2.5).on([2, 0]).named("part"),
        RationalQuadratic().on(1),
        Periodic(2.0).warp(torch.tanh),
        (Linear() + RBF()).on([0, 1]),
        Scaled(),
    ],
    ids=repr,
)
def test_a_kernel_against_fixed_rows_gives_its_plain_values(kernel):
    z = 100 + torch.randn(70, 3, dtype=torch.float64)
    x = torch.cat([z[:5], 100 + torch.randn(9, 3, dtype=torch.float64)])
    with torch.no_grad():
        assert_close(against(kernel, z)(x), (kernel(x, z), kernel.diag(x)), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("outputs", "variational"), [(1, False), (1, True), (3, True)])
def test_products_give_the_moments_of_the_solves_when_ill_conditioned(outputs, variational, monkeypatch):
    monkeypatch.setattr("bayeskern.engines.conditional.PANEL", 32)
    z, x = (torch.rand(rows, 2, dtype=torch.float64) for rows in (100, 40))
    kernel, identity = RBF().requires_grad_(False), torch.eye(100, dtype=torch.float64)
    factor = torch.linalg.cholesky(kernel(z) + 1e-9 * identity)
    gain = 1e3 * torch.randn(outputs, 100, 30, dtype=torch.float64)  # most directions keep their prior
    gain = torch.linalg.solve_triangular(
        torch.linalg.cholesky(identity + gain @ gain.mT), identity, upper=False
    )
    root = torch.linalg.qr(gain).R.mT if variational else None
    loc = torch.randn(outputs, 100, dtype=torch.float64)
    projection = torch.linalg.solve_triangular(factor, kernel(z, x), upper=False).mT
    explained = identity - root @ root.mT if variational else identity[None]
    variance = kernel.diag(x) - torch.linalg.vecdot(projection @ explained, projection)
    assert_close(
        Conditional(factor, loc, root).moments(kernel(x, z), kernel.diag(x)),
        (projection @ loc.mT, variance.clamp_min(0).mT),
        rtol=1e-8,
        atol=1e-7 if variational else 1e-10,
    )


def test_the_plain_mean_is_that_of_the_full_prediction(regressor, wave):
    X, y = wave
    regressor.fit(X[:60], y[:60])
    assert_allclose(regressor.predict(X), regressor.predict(X, return_std=True)[0], atol=1e-9)


def test_what_a_prediction_prepares_is_not_pickled(model, data):
    size = len(pickle.dumps(model.set_params(max_steps=2).fit(*data)))
    expected = model.log_density(*data)
    saved = pickle.dumps(model)
    assert len(saved) < 1.01 * size
    assert_allclose(pickle.loads(saved).log_density(*data), expected, atol=1e-12)


def test_noise_free_rows_are_interpolated_with_no_deviation():
    x = np.linspace(0, 1, 300)[:, None]
    model = bk.GPRegressor(RBF(0.2), noise_variance=bk.fixed(0.0), max_steps=0).fit(x, np.sin(6 * x[:, 0]))
    mean, deviation = model.predict(x, return_std=True)
    assert_allclose(mean, np.sin(6 * x[:, 0]), atol=1e-5)
    assert deviation.max() < 1e-5


@pytest.mark.cuda
@pytest.mark.slow
def test_a_gpu_takes_many_rows_in_larger_chunks(model, data, rng):
    new, y = rng.normal(size=(40_000, 3)), np.resize(data[1], 40_000)
    together = model.set_params(device="cuda").fit(*data).log_density(new, y)
    assert_allclose(together[-10:], model.log_density(new[-10:], y[-10:]), atol=1e-8)
