"""`model_` is an ordinary Pyro program, and a fit leaves no trace on the process."""

import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pytest
import torch
from conftest import elbo
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO
from sklearn.base import clone
from torch.distributions import Distribution, Gamma, LogNormal

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.training.isolation import isolated


def seeded(function, *arguments, seed=0):
    torch.manual_seed(seed)
    return function(*arguments)


@pytest.mark.parametrize("loss", [Trace_ELBO, TraceMeanField_ELBO])
@pytest.mark.slow
def test_stock_svi_trains_the_model_and_disturbs_nothing(model, data, loss):
    model.set_params(max_steps=0).fit(*data)
    before, tensors, program = model.log_density(*data), model.to_tensors(*data), model.model_
    svi = SVI(program.model, program.guide, pyro.optim.Adam({"lr": 0.02}), loss())

    def mean_loss():
        return np.mean([seeded(svi.evaluate_loss, *tensors, seed=seed) for seed in range(8)])

    start = mean_loss()
    for _ in range(40):
        svi.step(*tensors)
    assert mean_loss() < start - 2
    np.testing.assert_array_equal(model.log_density(*data), before)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).log_density(*data), before)


@pytest.mark.filterwarnings("ignore:Failed to verify mean field")
def test_the_fit_maximises_pyros_elbo(model, data, monkeypatch):
    program = model.fit(*data).model_
    # Then both draw the same numbers, and give the sites a gradient. test_fast_paths checks the shortcut.
    monkeypatch.delattr("bayeskern.engines.sites.SitePosterior.collapse")
    arguments = (*model.to_tensors(*data), 80)
    ours = seeded(elbo, program, *arguments).loss()
    pyros = seeded(TraceMeanField_ELBO().differentiable_loss, program.model, program.guide, *arguments)
    torch.testing.assert_close(ours, pyros, rtol=1e-5, atol=1e-5)
    gradients = (
        torch.autograd.grad(v, list(program.parameters()), materialize_grads=True) for v in (ours, pyros)
    )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "estimator", [bk.GPRegressor(inference="sparse", n_inducing=8), bk.DeepGPRegressor()]
)
def test_analytic_divergences_equal_sampled_ones(estimator, wave):
    program = clone(estimator).set_params(n_features=8, max_steps=30, random_state=0).fit(*wave).model_
    X, y = map(torch.tensor, wave)
    sampled, analytic = (
        loss(num_particles=200).loss(program.model, program.guide, X, y)
        for loss in (Trace_ELBO, TraceMeanField_ELBO)
    )
    assert sampled == pytest.approx(analytic, rel=0.02)


def test_minibatch_losses_average_to_the_full_one(wave):
    program = bk.GPRegressor(inference="sparse", n_inducing=8, max_steps=5).fit(*wave).model_
    X, y = map(torch.tensor, wave)
    quarters = [elbo(program, *batch, 80).loss() for batch in zip(X.split(20), y.split(20), strict=True)]
    torch.testing.assert_close(sum(quarters) / 4, elbo(program, X, y, 80).loss())


def test_nuts_samples_parameters_with_priors(wave):
    X, y = wave[0][:30, :1], wave[1][:30]
    kernel = RBF(bk.Parameter(1.0, prior=LogNormal(0, 1)))
    fitted = bk.GPRegressor(kernel, noise_variance=bk.Parameter(0.3, prior=Gamma(2, 4))).fit(X, y)
    chain = MCMC(NUTS(fitted.model_.model), num_samples=60, warmup_steps=40, disable_progbar=True)
    chain.run(torch.tensor(X), torch.tensor(y))
    modes = {
        "kernel.0.lengthscale": fitted.kernel_.lengthscale,
        "likelihood.noise_variance": fitted.noise_variance_,
    }
    assert chain.get_samples().keys() == modes.keys()
    for name, draws in chain.get_samples().items():
        assert draws.quantile(0.05) < modes[name] < draws.quantile(0.95)


def test_the_model_simulates_targets(model, data):
    X, y = model.fit(*data).to_tensors(*data)
    simulated = Predictive(model.model_.model, guide=model.model_.guide, num_samples=3)(X)["y"]
    assert (simulated.shape, simulated.dtype) == ((3, 80), y.dtype)


def test_a_fit_leaves_the_callers_state_alone(model, data):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        flags = poutine.util.is_validation_enabled(), Distribution._validate_args, torch.get_default_dtype()
        return generators, flags, np.random.get_state()[2], list(pyro.get_param_store())

    pyro.param("mine", torch.tensor(1.0))
    before = state()
    with poutine.trace() as outer, torch.no_grad():
        model.set_params(random_state=None).fit(*data).sample_y(data[0], random_state=None)
    assert state() == before
    assert not outer.trace.nodes


@pytest.mark.slow
def test_the_callers_state_does_not_reach_a_fit(model, data):
    plain = clone(model).fit(*data).log_density(*data)
    with poutine.scale(scale=7.0), torch.inference_mode():
        torch.manual_seed(123)
        np.testing.assert_array_equal(model.fit(*data).log_density(*data), plain)


def test_threads_give_the_serial_results(wave):
    shared = RBF()
    models = [
        estimator(shared, n_features=16, max_steps=20, random_state=seed)
        for estimator in (bk.GPRegressor, bk.DeepGPRegressor, bk.BayesianMKLRegressor)
        for seed in (0, 1)
    ]
    serial = [clone(model).fit(*wave).predict(wave[0]) for model in models]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda model: model.fit(*wave).predict(wave[0]), models))
    np.testing.assert_allclose(threaded, serial, atol=1e-5)
    assert repr(shared) == "RBF()"


def test_waiting_for_another_fit_is_not_counted(wave):
    model = bk.GPRegressor(max_time=5, max_steps=0)
    waiting = threading.Thread(target=model.fit, args=wave)
    with isolated(0, torch.device("cpu")):
        waiting.start()
        time.sleep(0.2)
        released = time.perf_counter()
    waiting.join()
    assert model.fit_report_.seconds <= time.perf_counter() - released


def test_a_kernel_built_from_samples_keeps_their_gradients(wave):
    def matrix(values):
        a, b, c, d = values
        trend = bk.kernels.Polynomial(2, weight_variance=b, centre=c)
        return (a * (2 * RBF(d) + b * trend) * bk.kernels.Periodic(c, d))(wave[0][:4])

    values = torch.tensor([0.5, 1.5, 2.0, 0.8], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(matrix, values)
    start = torch.tensor(2.0, requires_grad=True)
    assert bk.GPRegressor(RBF(start)).fit(*wave).score(*wave) > 0.9
