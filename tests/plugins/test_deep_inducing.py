import numpy as np
import pytest
import torch
from conftest import elbo
from pyro import poutine
from scipy import linalg, stats
from sklearn.datasets import load_diabetes, make_moons
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import check_estimator
from torch.distributions import LogNormal, MultivariateNormal, kl_divergence

import bayeskern as bk
from bayeskern.engines import StandardNormal
from bayeskern.kernels import RBF, ArcCosine, Categorical, Linear, Matern, Polynomial
from bayeskern_engines.inducing import model as inducing
from bayeskern_engines.inducing.shared_root import SharedRootNormal

GIVEN = {"noise_variance": 0.05, "mean": "zero", "max_steps": 0, "dtype": "float64", "random_state": 0}


def deep(*kernel, estimator=bk.DeepGPRegressor, **settings):
    return estimator(*kernel, inference="inducing", **({"random_state": 0} | settings))


def bound(fitted, X, y, repeats=1):
    rows, targets = fitted.to_tensors(X, y)
    return -elbo(fitted.model_, rows.repeat(repeats, 1), targets.repeat(repeats), len(X)).loss().item()


def test_one_layer_on_every_row_is_the_exact_gp(wave, rng):
    kernel, new = 2 * RBF(1.0) + 0.5 * Linear(1.0), rng.normal(size=(10, 3))
    exact, layer = bk.GPRegressor(kernel, **GIVEN).fit(*wave), deep(kernel, hidden=(), **GIVEN).fit(*wave)
    for a, b in zip(*(m.predict(new, return_cov=True) for m in (exact, layer)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3)
    for name, moments in exact.predict_components(new).items():
        np.testing.assert_allclose(layer.predict_components(new)[name], moments, atol=1e-3)
    assert bound(layer, *wave) == pytest.approx(exact.log_marginal_likelihood_, abs=0.01)


def test_one_layer_has_the_sparse_gps_bound_at_any_q(wave):
    X, y = wave[0], wave[1] > 0
    settings = {"n_inducing": 12, "dtype": "float64", "random_state": 0}
    sparse = bk.GPClassifier(2 * RBF(1.5), max_steps=0, **settings).fit(X, y)
    layer = deep(2 * RBF(1.5), estimator=bk.DeepGPClassifier, hidden=(), max_steps=0, **settings).fit(X, y)
    with torch.no_grad():
        sparse.model_.sites.shift.normal_()
    for part in ("sites", "basis"):
        getattr(layer.model_, part).load_state_dict(getattr(sparse.model_, part).state_dict())
    assert bound(layer, X, y) == pytest.approx(bound(sparse, X, y), rel=1e-9)


@pytest.mark.parametrize("hidden", [(2,), (4, 2)])
def test_the_bound_and_the_predictions_are_the_papers(hidden, wave, rng):
    """Equation by equation in NumPy, with u = f(Z) unwhitened and a dense covariance for each output."""
    X, y = wave[0][:30], wave[1][:30]
    fitted = deep(RBF(), hidden=hidden, n_inducing=8, max_steps=12, dtype="float64").fit(X, y)
    program, draws = fitted.model_.requires_grad_(False), 2000
    sites = poutine.trace(program.guide).get_trace(*fitted.to_tensors(X, y)).nodes
    kernels = [*(layer.kernel for layer in program.hidden), program.last_kernel]
    inputs = np.tile(X, (draws, 1))
    h = standardised = stats.zscore(inputs)
    divergence = 0
    for depth, (kernel, anchor) in enumerate(zip(kernels, program.anchors(), strict=True)):
        q, Z = sites[f"whitened_values.{depth}"]["fn"], anchor.points.numpy()
        q = q if depth < len(hidden) else q._normal
        roots = q.root * q.scale[:, None] if depth < len(hidden) else q.scale_tril
        K = kernel.gram(Z) + 1e-6 * kernel.gram(Z).diagonal().mean() * np.eye(8)
        L = linalg.cholesky(K, lower=True)
        m, S = q.loc.numpy() @ L.T, L @ (roots @ roots.mT).numpy() @ L.T
        for m_c, S_c in zip(m, S, strict=True):
            ratio = np.linalg.solve(K, S_c)
            divergence += (ratio.trace() + m_c @ np.linalg.solve(K, m_c) - 8 - np.log(linalg.det(ratio))) / 2
        alpha = np.linalg.solve(K, kernel.gram(Z, inputs)).T
        mean = alpha @ m.T
        variance = kernel.diag(inputs).numpy()[:, None] - ((alpha @ (K - S)) * alpha).sum(-1).T
        if depth < len(hidden):
            h = h @ program.hidden[depth].linear.numpy() + rng.normal(mean, variance**0.5)
            inputs = np.hstack([h, standardised])
    f = rng.normal(mean + program.mean.constant.value.item(), variance**0.5).reshape(draws, 30)
    fits = stats.norm(f, fitted.noise_variance_**0.5).logpdf(y).sum(1)
    error = 4 * fits.std() / draws**0.5
    assert bound(fitted, X, y, draws) == pytest.approx(fits.mean() - divergence, abs=error)
    predicted, deviation = fitted.predict(X, return_std=True, noise=False)
    np.testing.assert_allclose((predicted - f.mean(0)) / deviation, 0, atol=0.15)
    np.testing.assert_allclose(deviation, f.std(0), rtol=0.15)


def test_a_shared_root_is_a_multivariate_normal():
    loc, log_scale = torch.randn(2, 3, 5, dtype=torch.float64) / 2
    root = torch.randn(5, 5, dtype=torch.float64).tril(-1) + torch.eye(5)
    q, p = SharedRootNormal(loc, log_scale, root), StandardNormal(0 * loc)
    dense = MultivariateNormal(loc, scale_tril=root * log_scale.exp()[:, None])
    samples = q.rsample((20_000,))
    torch.testing.assert_close(q.log_prob(samples[:4]), dense.log_prob(samples[:4]).sum(-1))
    standard = MultivariateNormal(0 * loc, torch.eye(5, dtype=torch.float64))
    torch.testing.assert_close(kl_divergence(q, p), kl_divergence(dense, standard).sum())
    torch.testing.assert_close(-dense.log_prob(samples).mean(0), dense.entropy(), atol=0.05, rtol=0)


def test_depth_learns_a_step(rng):
    X = rng.uniform(-1, 1, (1500, 2))
    y = np.sign(X[:, 0] * X[:, 1]) + 0.1 * rng.normal(size=1500)
    shallow, layered = (
        deep(RBF(), hidden=hidden, n_inducing=32, batch_size=200, max_steps=steps)
        .fit(X[:1000], y[:1000])
        .score(X[1000:], y[1000:])
        for hidden, steps in (((), 50), ((2,), 200))
    )
    assert 1 - layered < 0.7 * (1 - shallow)


@pytest.mark.parametrize(
    "kernel",
    [Matern(1.5) + Linear(), Polynomial(2), ArcCosine(0), ArcCosine(2).on([0, 1]), ArcCosine() @ RBF()],
    ids=repr,
)
def test_any_kernel_is_a_layer_at_any_depth(kernel, wave):
    assert deep(kernel, hidden=(4, 2), n_inducing=16, max_steps=15).fit(*wave).score(*wave) > 0.5


def test_inducing_points_leave_codes_alone(wave):
    X, y = np.column_stack([wave[0], np.arange(80) % 3]), wave[1]
    kernel = RBF().on([0, 1]) + Categorical().on(3)
    points = deep(kernel, n_inducing=16, max_steps=10).fit(X, y).model_.basis.positions.detach().numpy()
    assert set(points[:, 3]) == {0, 1, 2}
    assert not np.isin(points[:, 0], X[:, 0]).all()


def test_a_bad_count_is_named(wave):
    with pytest.raises(ValueError, match="n_inducing must be"):
        deep(n_inducing=0).fit(*wave)


def test_a_prior_holds_a_kernel_parameter(wave):
    kernel = RBF(bk.Parameter(1.0, prior=LogNormal(np.log(3), 0.01)))
    fitted = deep(kernel, n_inducing=16, max_steps=80).fit(*wave)
    assert "kernel.0.lengthscale" in poutine.trace(fitted.model_.model).get_trace(*fitted.to_tensors(*wave))
    assert fitted.kernel_.lengthscale.item() == pytest.approx(3, rel=0.05)


@pytest.mark.slow
def test_a_small_table_converges_with_honest_intervals():
    X, new, y, new_y = train_test_split(*load_diabetes(return_X_y=True), train_size=150, random_state=0)
    fitted = deep(n_inducing=16).fit(X, y)
    low, high = fitted.predict_interval(new)
    assert fitted.fit_report_.converged
    assert np.mean((low < new_y) & (new_y < high)) > 0.9
    assert fitted.score(new, new_y) > BayesianRidge().fit(X, y).score(new, new_y) - 0.05


def test_a_classifier_learns_a_curved_boundary():
    X, new, y, new_y = train_test_split(*make_moons(400, noise=0.15, random_state=0), random_state=0)
    fitted = deep(estimator=bk.DeepGPClassifier, n_inducing=24, max_steps=40).fit(X, y)
    assert fitted.score(new, new_y) > 0.95


@pytest.mark.parametrize("estimator", [bk.DeepGPRegressor, bk.DeepGPClassifier])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.slow
def test_scikit_learns_checks(estimator, monkeypatch):
    monkeypatch.setattr(inducing.InducingDeepGP, "most_draws", 4)  # for speed: the checks predict often
    monkeypatch.setattr(inducing, "CLOSING_ROWS", 512)
    model = deep(RBF(), estimator=estimator, hidden=(2,), n_inducing=12, max_steps=1)
    excused = {"check_sample_weight_equivalence_on_dense_data": "it is stochastic"}
    results = check_estimator(model, expected_failed_checks=excused)
    assert {r["check_name"] for r in results if r["status"] != "passed"} <= {
        "check_array_api_input",
        *excused,
    }
