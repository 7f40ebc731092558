"""Kernels whose priors are sampled in a user's Pyro model, one draw or a batch at a time."""

import pandas as pd
import pyro
import pytest
import torch
from pyro import poutine
from pyro.distributions import LogNormal, MultivariateNormal
from pyro.infer import Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Matern

SITES = {"kernel.weights.0": (), "kernel.0.0.lengthscale": (2,), "kernel.1.bias_variance": ()}


def written(weight, lengthscale, bias):
    return Matern(lengthscale=lengthscale).on([0, 1]) * weight + ArcCosine(bias_variance=bias)


def with_priors():
    return written(*(bk.Parameter(torch.ones(shape), prior=LogNormal(0.0, 1.0)) for shape in SITES.values()))


@pytest.mark.parametrize("batch", [(), (2,), (3, 1), (2, 3)])
def test_a_batch_equals_a_loop_in_values_and_gradients(batch, wave):
    x = torch.tensor(wave[0][:5])
    draws = {
        name: (0.5 + torch.rand(batch + shape, dtype=x.dtype)).requires_grad_()
        for name, shape in SITES.items()
    }
    kernel = poutine.condition(with_priors().sample_priors, draws)()
    members = zip(*(draws[name].reshape(-1, *shape) for name, shape in SITES.items()), strict=True)
    loop = torch.stack([written(*member)(x) for member in members]).reshape(*batch, 5, 5)
    torch.testing.assert_close(kernel(x, x[:4]), loop[..., :4])
    torch.testing.assert_close(kernel.diag(x), loop.diagonal(dim1=-2, dim2=-1))
    torch.testing.assert_close(*(torch.autograd.grad(m.sum(), [*draws.values()]) for m in (kernel(x), loop)))


def test_vectorised_particles_and_parallel_predictions_work_on_a_frame(wave):
    X, y = pd.DataFrame(wave[0][:10], columns=list("abc")), torch.tensor(wave[1][:10])
    kernel = RBF(bk.Parameter(1.0, prior=LogNormal(0.0, 1.0))).on("b")

    def model(y=None):
        covariance = kernel.sample_priors("k")(X) + 0.1 * torch.eye(10)
        pyro.sample("y", MultivariateNormal(covariance.new_zeros(10), covariance), obs=y)

    guide = AutoDelta(model)
    together = Trace_ELBO(num_particles=4, vectorize_particles=True, max_plate_nesting=0)
    assert Trace_ELBO().loss(model, guide, y) == pytest.approx(together.loss(model, guide, y))
    draws = Predictive(model, num_samples=7, parallel=True)()
    assert draws["y"].shape == (7, 10)
    assert len(draws["k.0.lengthscale"].unique()) == 7
