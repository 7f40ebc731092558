"""Nearest-neighbour inference, against the exact GP, brute force and closed forms."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from conftest import elbo
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.base import clone

import bayeskern as bk
from bayeskern import fixed
from bayeskern.engines import Targets, Vecchia
from bayeskern.kernels import RBF, Categorical, Linear, Matern, MultiscaleMatern, Periodic
from bayeskern_engines.vecchia import indices
from bayeskern_engines.vecchia.search import ABSENT, Search
from bayeskern_engines.vecchia.table import OrderedTable


class Laplacian(bk.Kernel):
    """It has only `forward`."""

    standardize = False

    def forward(self, x, z):
        return (-torch.cdist(x, z, p=1)).exp()


def untrained(kernel, inference, estimator=bk.GPRegressor, **settings):
    return estimator(kernel, inference=inference, max_steps=0, random_state=0, **settings)


def loss(model, X, y):
    program = model.model_
    return pyro.infer.Trace_ELBO().differentiable_loss(program.model, program.guide, *model.to_tensors(X, y))


def searched(kernel, x):
    x = torch.as_tensor(x, dtype=torch.float64)
    return Search(1.0 * kernel, OrderedTable(x, Targets(x[:, 0]))), x


@pytest.mark.parametrize("n_inducing", [1, 12])
@pytest.mark.parametrize(
    "kernel", [Matern() + Linear().on(1), Laplacian(), Linear(), RBF().on(0) * Periodic(2.0).on(1)], ids=repr
)
def test_with_every_earlier_row_as_a_neighbour_it_is_the_exact_gp(wave, kernel, n_inducing):
    (X, y), new = wave, wave[0][:5] + 0.3
    exact = untrained(kernel, "exact").fit(X[:40], y[:40])
    ours = untrained(kernel, Vecchia(39, n_inducing=n_inducing)).fit(X[:40], y[:40])
    losses = [loss(model, X[:40], y[:40]) for model in (ours, exact)]
    assert_allclose(losses[0].item(), losses[1].item(), rtol=1e-9)
    for found, wanted in zip(
        *(
            torch.autograd.grad(value, list(m.model_.parameters()))
            for value, m in zip(losses, (ours, exact), strict=True)
        ),
        strict=True,
    ):
        assert_allclose(found, wanted, atol=1e-7)
    for found, wanted in zip(*(m.predict(new, return_cov=True) for m in (ours, exact)), strict=True):
        assert_allclose(found, wanted, atol=1e-8)
    for name, part in exact.predict_components(new).items():
        assert_allclose(ours.predict_components(new)[name], part, atol=1e-7)
    x, targets = ours.to_tensors(X[:40], y[:40])
    with torch.no_grad():
        left_out = (model.model_.leave_one_out(x, Targets(targets)) for model in (ours, exact))
        assert_allclose(*map(torch.stack, left_out), atol=1e-7)


@pytest.mark.parametrize("case", ["several targets", "known noise", "weights", "correlated", "repeated rows"])
def test_it_is_the_exact_gp_whatever_is_known_of_the_rows(wave, rng, case):
    (X, y), settings, known = (part[:20] for part in wave), {}, {}
    if case in ("several targets", "correlated"):
        y = np.column_stack([y, 100 * X[:, 1]])
        settings = {"outputs": "correlated"} if case == "correlated" else {}
    elif case == "repeated rows":
        X, y = X[np.arange(20) % 7], y[np.arange(20) % 7]
    else:
        known = {"noise_variance" if case == "known noise" else "sample_weight": rng.uniform(0.1, 2, 20)}
    ours, exact = (untrained(RBF(), each, **settings).fit(X, y, **known) for each in (Vecchia(40), "exact"))
    assert_allclose(ours.predict(X + 0.2, return_std=True), exact.predict(X + 0.2, return_std=True), 1e-6)
    if not (known or settings):
        assert_allclose(loss(ours, X, y).item(), loss(exact, X, y).item(), rtol=1e-9)


def test_the_loss_is_the_product_of_each_rows_density_given_its_nearest_earlier_rows(wave):
    X, y = wave
    kernel = fixed(1.5) * RBF(fixed(1.0))
    model = untrained(kernel, Vecchia(5), noise_variance=fixed(0.1), mean="zero").fit(X, y)
    table, total = model.model_.table, 0.0
    x, ordered = table.x.numpy(), table.y.values.numpy()
    K = 1.5 * np.exp(-cdist(x, x, "sqeuclidean") / 2) + 0.1 * np.eye(len(x))
    found = model.model_.search.earlier(table.x, torch.arange(len(x)), 5).numpy()
    for i, near in enumerate(found):
        near = near[near != ABSENT]
        assert_array_equal(near, np.argsort(-K[i, :i])[: len(near)])
        b = np.linalg.solve(K[np.ix_(near, near)], K[near, i])
        total += stats.norm.logpdf(ordered[i], b @ ordered[near], np.sqrt(K[i, i] - b @ K[near, i]))
    assert (found != ABSENT)[5:].mean() > 0.95
    assert_allclose(-loss(model, X, y).item(), total)
    batches = (elbo(model.model_, *model.to_tensors(X[at::4], y[at::4]), len(X)).fit for at in range(4))
    assert_allclose(sum(batches).item() / 4, total)


@pytest.mark.parametrize("most_compared", [2**14, 16])
def test_a_kernel_with_only_forward_gets_the_rows_that_it_correlates_most(rng, monkeypatch, most_compared):
    monkeypatch.setattr(indices, "MOST_COMPARED_ROWS", most_compared)
    search, x = searched(Laplacian().on([0, 2]), rng.normal(size=(300, 4)))
    distances = cdist(x[:9, [0, 2]] + 0.1, x[:, [0, 2]], "cityblock")
    assert_array_equal(search.indices[0].nearest(x[:9] + 0.1, 300, 4), distances.argsort()[:, :4])


def test_each_term_has_its_own_neighbours_however_weak_it_is():
    t = np.arange(2000.0)
    kernel = 1e-3 * (Periodic(24.0, 0.1) * RBF(500.0)).on(0) + RBF(2.0).on(0) + 1e-3 * Categorical().on(1)
    search, x = searched(kernel, np.column_stack([t, t % 197]))
    lags = 1500 - search.earlier(x[1500:1501], torch.tensor([1500]), 12)[0].numpy()
    assert {1, 2, 24, 48} <= set(lags) and (lags % 197 == 0).sum() >= 3 and lags.min() > 0


def test_the_global_part_finds_a_trend_that_the_neighbours_cannot(rng):
    X = rng.normal(size=(1500, 4))
    y = X @ [1.0, -1.0, 0.5, 0.0] + 2 * rng.normal(size=1500)
    ours, exact = (untrained(Linear(), each, noise_variance=4.0).fit(X, y) for each in (Vecchia(2), "exact"))
    assert_allclose(*(m.predict(X[:9], return_std=True, noise=False) for m in (ours, exact)), atol=1e-6)


def test_a_few_neighbours_come_close_to_the_exact_gp_and_no_row_depends_on_the_others(rng):
    X, new = rng.uniform(size=(700, 2)), rng.uniform(size=(60, 2))
    y = np.sin(20 * X).prod(1) + 0.1 * rng.normal(size=700)
    kernel = Matern(1.5, 0.1) + Linear()
    ours, exact = (untrained(kernel, each, noise_variance=0.01).fit(X, y) for each in (Vecchia(12), "exact"))
    (mean, covariance), (wanted, matrix) = (m.predict(new, return_cov=True) for m in (ours, exact))
    assert_allclose(mean, wanted, atol=0.02)
    assert_allclose(covariance, matrix, atol=0.01 * matrix.max())
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert_allclose(ours.predict(new[7:8], return_std=True), [mean[7:8], covariance[7, 7:8] ** 0.5])


@pytest.mark.parametrize("likelihood", ["bernoulli", "softmax", "poisson"])
def test_other_likelihoods_come_close_to_a_variational_gp_on_all_the_rows(wave, rng, likelihood):
    X, f = wave[0][:50], wave[1][:50]
    y = {"bernoulli": f > 0, "softmax": np.digitize(f, [-0.5, 0.5]), "poisson": rng.poisson(np.exp(f))}
    estimator = bk.GPRegressor if likelihood == "poisson" else bk.GPClassifier
    ours, dense = (
        untrained(1.0 * RBF(1.0), each, estimator, likelihood=likelihood).fit(X, y[likelihood])
        for each in (Vecchia(49), "sparse")
    )
    predict = "predict" if likelihood == "poisson" else "predict_proba"
    assert_allclose(*(getattr(model, predict)(wave[0][50:]) for model in (ours, dense)), atol=0.02, rtol=0.03)


def test_censored_targets_come_close_to_a_variational_gp_on_all_the_rows(wave):
    X, y = wave[0][:50, :2], wave[1][:50]
    ours, dense = (
        untrained(fixed(1.0) * RBF(1.0), each, noise_variance=0.04).fit(X, y.clip(max=0.3), censored=y > 0.3)
        for each in (Vecchia(49), "sparse")
    )
    assert_allclose(*(model.predict(X, return_std=True) for model in (ours, dense)), atol=0.05)


def test_wild_targets_do_not_move_a_student_t_model(wave):
    X, y = wave
    settings = {"likelihood": "student_t", "noise_variance": 0.01}
    clean = untrained(1.0 * RBF(1.5), Vecchia(20), **settings, mean="zero").fit(X[4:], y[4:])
    with warnings.catch_warnings(action="ignore"):
        wild = clone(clean).fit(X, np.where(np.arange(80) < 4, 99_999, y))
    assert_allclose(wild.predict(X[4:]), clean.predict(X[4:]), atol=0.05)


def test_pyros_predictive_draws_from_the_posterior_at_new_rows(wave):
    X, y = wave
    model = untrained(RBF(1.0), Vecchia(80), noise_variance=0.01).fit(X, y)
    program, new = model.model_, torch.tensor(X[:3] + 0.1)
    draws = pyro.infer.Predictive(program.model, guide=program.guide, num_samples=150)(new)["y"]
    mean, deviation = model.predict(new, return_std=True)
    assert (abs(draws.mean(0).numpy().ravel() - mean) < 0.3 * deviation).all()


def test_a_memory_map_gives_the_same_model_which_outlives_the_file(wave, tmp_path):
    X, y = wave[0].astype(np.float32), wave[1]
    np.save(tmp_path / "X.npy", X)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r+"), bk.GPRegressor(inference=Vecchia(5))
    model.set_params(max_steps=8, random_state=0)
    wanted = pickle.loads(pickle.dumps(model.fit(X, y))).predict(X)
    model.fit(mapped, y)
    mapped[:] = 0
    assert_array_equal(model.predict(X), wanted)


def test_the_multiscale_kernel_is_a_weighted_mean_of_three_materns(rng):
    X = rng.normal(size=(6, 2))
    parts = Matern(2.5, 0.5) + 2 * Matern(1.5, 1.5) + 5 * Matern(0.5, 3.5)
    assert_allclose(MultiscaleMatern(0.5, [3, 7], [2, 5]).gram(X), parts.gram(X) / 8)
    with pytest.raises(ValueError, match="ratios needs two values"):
        MultiscaleMatern(ratios=[1, 2, 3])


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (Vecchia(0), "n_neighbors"),
        (Vecchia(n_prediction_neighbors=1.5), "n_prediction"),
        (Vecchia(1100), "exact"),
    ],
)
def test_bad_settings_are_named(rng, engine, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(inference=engine).fit(rng.normal(size=(1200, 1)), rng.normal(size=1200))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3001, 30_000])
def test_the_variance_of_many_groups_is_found_with_no_settings(rng, rows):
    X = pd.DataFrame({"x": rng.normal(size=rows), "group": rng.integers(1000, size=rows)})
    y = X.x + 0.7 * stats.zscore(rng.normal(size=1000))[X.group] + 0.5 * rng.normal(size=rows)
    model = bk.GPRegressor(Linear().on("x") + Categorical().on("group"), random_state=0).fit(X, y)
    assert model.fit_report_.inference == "vecchia" and model.fit_report_.converged
    assert_allclose([model.kernel_weights_[1], model.noise_variance_], [0.49, 0.25], rtol=0.1)
