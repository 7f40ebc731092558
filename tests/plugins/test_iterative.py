"""Iterative inference against the exact GP, with ranks and samples small enough to leave it work to do."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import elbo
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Linear, Matern, Periodic
from bayeskern_engines.iterative import engine, preconditioner, process, stochastic_marginal, subspace
from bayeskern_engines.iterative.conjugate_gradients import conjugate_gradients


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    monkeypatch.setattr(preconditioner, "affordable_rank", lambda x: 64)
    monkeypatch.setattr(process, "RANK", 64)
    monkeypatch.setattr(subspace, "NEIGHBOURS", 48)
    for device in ("CPU", "ACCELERATOR"):
        monkeypatch.setattr(preconditioner, f"{device}_CLUSTER", 32)
        monkeypatch.setattr(engine, f"{device}_SAMPLE", 100)


@pytest.fixture
def table(rng):
    X = rng.normal(size=(400, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=400)


def both(kernel, X, y, estimator=bk.GPRegressor, **settings):
    settings = {"max_steps": 0, "random_state": 0, "device": "cpu"} | settings
    return [estimator(kernel, inference=name, **settings).fit(X, y) for name in ("exact", "iterative")]


def exact_likelihood(fitted, X, y):
    given = bk.GPRegressor(fitted.kernel_, noise_variance=fitted.noise_variance_, mean="zero", max_steps=0)
    return given.fit(X, y - fitted.model_.mean.constant.value.item()).log_marginal_likelihood_


class Laplacian(bk.Kernel):
    def forward(self, x, z):
        return torch.exp(-(x[..., :, None, :] - z[..., None, :, :]).abs().mean(-1))


KERNELS = [Matern(2.5), Matern(0.5) + Linear(), RBF() * Periodic(2.0).on(0), ArcCosine(1), Laplacian()]


def test_conjugate_gradients_and_their_quadrature():
    root, right = torch.randn(30, 30).double(), torch.randn(30, 3).double()
    matrix, right[:, 0] = root @ root.T + torch.eye(30), 0
    diagonal = matrix.diagonal()[:, None]
    run = conjugate_gradients(matrix.matmul, lambda v: v / diagonal, right, torch.tensor(1e-10), 200)
    assert run.converged
    torch.testing.assert_close(run.vectors, torch.linalg.solve(matrix, right))
    values, vectors = torch.linalg.eigh(matrix / (diagonal * diagonal.T).sqrt())
    units = torch.nn.functional.normalize(right / diagonal.sqrt(), dim=0)
    torch.testing.assert_close(run.log_quadrature(), values.log() @ (vectors.T @ units).square())


def test_the_preconditioners_parts_describe_one_matrix(table):
    x, generator = torch.tensor(table[0][:150]), torch.Generator().manual_seed(0)
    kernel, noise = Matern(0.5).requires_grad_(False), x.new_tensor(0.01)
    stand_in = preconditioner.Preconditioner(kernel, x, noise, generator)
    matrix = stand_in.solve(torch.eye(150).double()).inverse()
    torch.testing.assert_close(matrix.diagonal(), kernel.diag(x) + noise, atol=1e-6, rtol=0)
    torch.testing.assert_close(stand_in.log_determinant(), matrix.logdet())
    torch.testing.assert_close(stand_in.probes(20_000, generator).cov(), matrix, atol=0.05, rtol=0)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_mean_is_exact_and_the_variance_a_close_upper_bound(kernel, table, rng):
    exact, ours = both(kernel, *table, noise_variance=0.01)
    new = np.r_[1.5 * rng.normal(size=(60, 3)), table[0][:5]]
    (mean, deviation), (our_mean, our_deviation) = (
        m.predict(new, return_std=True, noise=False) for m in (exact, ours)
    )
    np.testing.assert_allclose([our_mean, ours.predict(new)], [mean, mean], atol=1e-3)
    ratios = our_deviation / deviation
    assert ratios.min() > 1 - 1e-6
    assert 1 < ratios.mean() < 1.05
    covariance, our_covariance = (m.predict(new, return_cov=True, noise=False)[1] for m in (exact, ours))
    np.testing.assert_allclose(our_covariance.diagonal(), our_deviation**2, atol=1e-9)
    assert np.linalg.eigvalsh(our_covariance - covariance).min() > -1e-7
    assert ours.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=6)


def test_noise_free_targets_do_not_drive_the_fit_into_rounding(rng, monkeypatch):
    monkeypatch.setattr(preconditioner, "affordable_rank", lambda x: 600)
    X = rng.uniform(-1, 1, (1020, 2))
    y = np.sin(3 * X[:, 0]) + X[:, 1]
    model = bk.GPRegressor(inference="iterative", random_state=0).fit(X[20:], y[20:])
    assert model.fit_report_.converged
    assert model.fit_report_.iterations < 10
    np.testing.assert_allclose(model.predict(X[:20]), y[:20], atol=2e-3)


def test_components_are_bounded_too(table):
    fits = both(Matern(1.5).on(0) + RBF().on([1, 2]) + Linear(), *table)
    exact, ours = (np.array(list(m.predict_components(table[0][:30] + 0.1).values())) for m in fits)
    np.testing.assert_allclose(ours[:, 0], exact[:, 0], atol=1e-3)
    assert (ours[:, 1] > exact[:, 1] - 1e-9).all()
    np.testing.assert_allclose(ours[:, 1], exact[:, 1], rtol=0.05)


def test_the_loss_and_its_gradient_are_unbiased(table):
    exact, ours = both(Matern(1.5) + Linear(), *table)

    def estimate(fitted, seed=0):
        fitted.model_.seed = seed
        loss = elbo(fitted.model_, *fitted.to_tensors(*table), 400).loss()
        gradients = torch.autograd.grad(loss, list(fitted.model_.parameters()))
        return torch.cat([tensor.detach().reshape(-1) for tensor in (loss, *gradients)])

    estimates = torch.stack([estimate(ours, 2 * seed) for seed in range(25)])
    assert estimates.std(0).max() < 3  # nats, where the gradient reaches 150
    assert ((estimates.mean(0) - estimate(exact)).abs() < 4 * estimates.std(0) / 5 + 0.05).all()
    torch.testing.assert_close(estimate(ours), estimates[0])


def test_a_fit_reaches_the_exact_optimum_in_few_steps(table):
    exact, ours = both(Matern(), *table, max_steps=None)
    assert ours.fit_report_.converged
    assert 0 < len(ours.fit_report_.losses) < 10
    assert exact_likelihood(ours, *table) > exact.log_marginal_likelihood_ - 2
    assert ours.noise_variance_ == pytest.approx(exact.noise_variance_, rel=0.15)


def test_a_warm_start_goes_on_from_a_sparse_fit(table):
    model = bk.GPRegressor(inference="sparse", n_inducing=32, max_steps=100, warm_start=True, random_state=0)
    start = exact_likelihood(model.fit(*table), *table)
    assert -model.set_params(inference="iterative").fit(*table).fit_report_.losses[0] == pytest.approx(
        start, abs=3
    )
    assert exact_likelihood(model, *table) > start


def test_a_fit_finds_noise_that_its_sample_missed(table, monkeypatch):
    monkeypatch.setattr(engine, "CPU_SAMPLE", 12)
    monkeypatch.setattr(engine, "CLUSTER", 1)
    exact, ours = both(Matern(), *table, max_steps=None)
    assert ours.noise_variance_ == pytest.approx(exact.noise_variance_, rel=0.3)


@pytest.mark.slow
def test_bayesian_mkl_agrees_with_exact_inference(table):
    X, y = table[0][:200], table[1][:200]
    kernels = [RBF().on(0), Linear().on(1), RBF().on(2)]
    exact, ours = both(kernels, X, y, bk.BayesianMKLRegressor, max_steps=60)
    assert ours.summary().share["kernel"].idxmin() == ours.kernel_names_[2]
    np.testing.assert_allclose(*(m.predict(X, return_std=True) for m in (ours, exact)), atol=0.03)


def test_a_network_is_trained_under_its_guard(table):
    network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    model = bk.GPRegressor(RBF().warp(network), inference="iterative", max_steps=10, random_state=0)
    X, y = table[0][:200], table[1][:200]
    report = model.fit(X, y).fit_report_
    assert report.held_out_rows == 40
    assert report.losses[-1] < report.losses[0] - 10


def test_kernels_on_objects_meet_new_ones(rng):
    words = pd.Series(["".join(rng.choice(list("abcdef"), 12)) for _ in range(220)])
    y = words.str.count("ab") + 0.1 * rng.normal(size=220)
    words[219] = "abzzab"
    exact, ours = both(bk.kernels.Spectrum(2), words[:200], y[:200])
    np.testing.assert_allclose(*(m.predict(words[200:], return_std=True) for m in (ours, exact)), atol=1e-3)


def test_a_row_on_a_grid_does_not_depend_on_the_call(rng):
    X = np.mgrid[:20, :20].reshape(2, -1).T / 7
    model = bk.GPRegressor(Matern(0.5, 1.0), inference="iterative", max_steps=0).fit(X, rng.normal(size=400))
    alone = [model.predict(row[None], return_std=True)[1][0] for row in X[200:220]]
    np.testing.assert_allclose(model.predict(X, return_std=True)[1][200:220], alone, atol=1e-6)


def test_means_need_no_product_even_after_pickling(table, monkeypatch):
    model = bk.GPRegressor(inference="iterative", max_steps=0).fit(*table)
    mean, deviation = model.predict(table[0], return_std=True)
    stored = pickle.dumps(model)
    assert len(stored) < 100_000
    monkeypatch.setattr(stochastic_marginal, "product", None)
    np.testing.assert_allclose(pickle.loads(stored).predict(table[0], return_std=True)[1], deviation)
    monkeypatch.setattr(subspace, "product", None)
    np.testing.assert_allclose(pickle.loads(stored).predict(table[0]), mean)


def test_limits_are_honoured(table):
    model = bk.GPRegressor(
        Matern(lengthscale=2.0), inference="iterative", noise_variance=0.3, max_steps=0, random_state=0
    )
    assert (model.fit(*table).kernel_.lengthscale, model.noise_variance_) == (2.0, 0.3)
    report = model.set_params(max_steps=1).fit(*table).fit_report_
    assert (report.steps, report.stopped_by) == (1, "max_steps")
    report = model.set_params(max_steps=None, max_time=1e-6).fit(*table).fit_report_
    assert (report.steps, report.stopped_by) == (0, "max_time")


def test_the_true_residual_is_reported_and_a_poor_one_warns(table, monkeypatch):
    X, y = table
    model = bk.GPRegressor(inference="iterative", mean="zero", max_steps=0, random_state=0)
    report = model.fit(X, y).fit_report_
    assert 0 < report.residual < 1e-4
    assert f"residual {report.residual:.3g}, iterations {report.iterations}" in repr(report)
    monkeypatch.setattr(stochastic_marginal, "MAX_ITERATIONS", 2)
    with pytest.warns(ConvergenceWarning, match="relative residual .* after 2 iterations"):
        model.fit(X, y)
    [(_, solved)] = model._posterior.parts
    residual = y - model.predict(X) - model.noise_variance_ * solved.solution.alpha[:, 0].numpy(force=True)
    assert model.fit_report_.residual == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(y), rel=1e-3)


def test_what_it_cannot_do_is_refused(table):
    X, y = table
    for classifier in (bk.GPClassifier, bk.BayesianMKLClassifier):
        with pytest.raises(ValueError, match="'iterative' needs Gaussian noise"):
            classifier(inference="iterative").fit(X, y > 0)
    with pytest.raises(ValueError, match="noise_variance=0"):
        bk.GPRegressor(inference="iterative", noise_variance=0).fit(X, y)
    with pytest.raises(ValueError, match="or 'iterative'"):
        bk.GPRegressor(inference="exact").fit(np.zeros((20_001, 1)), np.zeros(20_001))
    ones = torch.ones(3, 1).double()
    with pytest.raises(torch.linalg.LinAlgError, match="positive semi-definite"):
        conjugate_gradients(torch.neg, torch.clone, ones, ones[0] / 10, 5)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_cuda_agrees_with_the_cpu(kernel, table):
    cpu = bk.GPRegressor(kernel, inference="iterative", max_steps=0, random_state=0, device="cpu").fit(*table)
    cuda = clone(cpu).set_params(device="cuda").fit(*table)
    for option in ("return_std", "return_cov"):
        for ours, expected in zip(
            *(m.predict(table[0][:50], **{option: True}) for m in (cuda, cpu)), strict=True
        ):
            np.testing.assert_allclose(ours, expected, atol=5e-3)
    assert cuda.log_marginal_likelihood_ == pytest.approx(cpu.log_marginal_likelihood_, abs=5)


@pytest.mark.cuda
@pytest.mark.slow
@pytest.mark.parametrize("estimator", [bk.GPRegressor, bk.BayesianMKLRegressor])
def test_a_cuda_fit_learns_the_noise(estimator, table):
    model = estimator(inference="iterative", max_steps=60, random_state=0, device="cuda").fit(*table)
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.4)
