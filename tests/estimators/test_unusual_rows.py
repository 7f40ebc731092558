"""New categories, missing values and far rows. Coverage is of 95 % intervals."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import MODELS, small, with_slow
from numpy.testing import assert_allclose, assert_array_equal
from pyro.infer import Trace_ELBO
from sklearn.base import is_regressor

import bayeskern as bk
from bayeskern import kernels as k
from bayeskern.data.table import Column
from bayeskern.engines.donors import Donors

REGRESSORS = {
    "gp": lambda: bk.GPRegressor(),
    "default": lambda: bk.BayesianMKLRegressor(),
    "mkl": lambda: bk.BayesianMKLRegressor([k.RBF(), k.Linear()]),
    "sparse": lambda: bk.GPRegressor(inference="sparse", max_steps=300),
    "features": lambda: bk.GPRegressor(inference="features", max_steps=300),
    "iterative": lambda: bk.GPRegressor(inference="iterative", max_steps=100),
    "deep": lambda: bk.DeepGPRegressor(max_steps=1500),
}


@pytest.fixture(params=with_slow(REGRESSORS, set(REGRESSORS) - {"gp"}))
def full(request):
    """A regressor that is given the steps to fit well."""
    return REGRESSORS[request.param]().set_params(random_state=0)


def assert_honest(model, X, y, deviation):
    """The intervals cover, and are at most half as wide again as those of the true `deviation`."""
    low, high = model.predict_interval(X)
    assert np.mean((low < y) & (y < high)) >= 0.85
    assert np.mean(high - low) < 1.5 * 3.92 * deviation


def shops(rng, numbers, effects):
    X = pd.DataFrame({"x": rng.normal(size=len(numbers)), "shop": [f"shop {n}" for n in numbers]})
    return X, X.x + effects[numbers] + 0.5 * rng.normal(size=len(X))


def slope_and_wave(rng, rows, correlation=0.0):
    X = rng.normal(size=(rows, 3))
    X[:, 0] = correlation * X[:, 1] + (1 - correlation**2) ** 0.5 * X[:, 0]
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=rows)


def without_first(X):
    return np.c_[np.full(len(X), np.nan), X[:, 1:]]


def test_the_spread_between_shops_is_in_a_new_shops_interval(full, rng):
    effects = rng.normal(0, 2, 330)
    full.fit(*shops(rng, np.arange(210) % 30, effects))
    assert_honest(full, *shops(rng, np.arange(30, 330), effects), deviation=2.06)
    assert_honest(full, *shops(rng, np.arange(300) % 30, effects), deviation=0.55)


def test_a_new_shop_is_the_average_of_the_known_ones_and_its_rows_move_together(rng):
    model = bk.GPRegressor().fit(*shops(rng, np.arange(96) % 16, rng.normal(0, 2, 16)))
    known = model.predict(pd.DataFrame({"x": 0.0, "shop": [f"shop {n}" for n in range(16)]}))
    new = pd.DataFrame({"x": [0, 0.5, 0, 0, 0], "shop": ["Bonn", "Bonn", "Rome", None, None]})
    mean, covariance = model.predict(new, return_cov=True, noise=False)
    assert mean[0] == pytest.approx(known.mean())
    assert known.var(ddof=1) < covariance[0, 0] < 1.4 * known.var(ddof=1)
    correlation = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert correlation[0, 1] > 0.98
    assert np.abs(correlation[[0, 0, 3], [2, 3, 4]]).max() < 0.05


def test_features_leave_room_for_a_new_category(rng):
    effects, kernel = rng.normal(0, 2, 330), k.Linear().on("x") + k.Categorical().on("shop")
    model = bk.GPRegressor(kernel, inference="features", max_steps=60, random_state=0)
    model.fit(*shops(rng, np.arange(150) % 30, effects))
    assert_honest(model, *shops(rng, np.arange(30, 330), effects), deviation=2.06)


def test_a_classifier_is_unsure_of_a_new_shop(rng):
    X, y = shops(rng, np.arange(80) % 8, np.tile([-9.0, 9.0], 4))
    model = bk.GPClassifier(max_steps=40, random_state=0).fit(X, y > 0)
    known, new = model.predict_proba(pd.DataFrame({"x": 0.0, "shop": ["shop 1", "Bonn"]}))[:, 1]
    assert known > 0.85 and new == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("correlation", [0.0, 0.95])
def test_a_column_first_missing_widens_the_interval_by_what_the_others_cannot_tell(full, correlation, rng):
    full.fit(*slope_and_wave(rng, 150, correlation))
    X, y = slope_and_wave(rng, 300, correlation)
    assert_honest(full, without_first(X), y, deviation=(4 * (1 - correlation**2) + 0.09) ** 0.5)


def test_missing_training_cells_do_not_become_noise(full, rng):
    X, y = slope_and_wave(rng, 200)
    X[::4, 0] = np.nan
    full.fit(X, y)
    X, y = slope_and_wave(rng, 300)
    assert_honest(full, X, y, deviation=0.45 if isinstance(full, bk.DeepGPRegressor) else 0.33)
    assert_honest(full, without_first(X), y, deviation=2.02)


def test_intervals_cover_where_the_largest_values_are_the_missing_ones(rng):
    X, y = slope_and_wave(rng, 1200)
    X[X[:, 0] > 0.6, 0] = np.nan
    model, new = (
        bk.GPRegressor(random_state=0).fit(X[:200], y[:200]),
        200 + np.flatnonzero(np.isnan(X[200:, 0])),
    )
    assert_honest(model, X[new], y[new], deviation=1.0)


def test_hardly_any_training_row_need_be_complete(rng):
    X = rng.normal(size=(500, 10))
    y = X[:, :5].sum(1) + 0.3 * rng.normal(size=500)
    holed = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    model = bk.GPRegressor(k.Linear(), random_state=0).fit(holed[:200], y[:200])
    assert_honest(model, holed[200:], y[200:], deviation=1.04)
    assert_honest(model, X[200:], y[200:], deviation=0.45)


@pytest.mark.parametrize("name", with_slow(MODELS, set(MODELS) - {"mkl-exact", "gp-softmax", "deep"}))
def test_every_model_predicts_unknown_cells_consistently(name, wave):
    model, X = small(name), pd.DataFrame(wave[0][:30], columns=list("abc"))
    y = wave[1][:30] if is_regressor(model) else wave[1][:30] > 0
    X["city"] = ["Oslo", "Lima", "Pune"] * 10
    X.loc[::7, "a"] = np.nan
    model.set_params(max_steps=2).fit(X, y)
    new = X[:5].assign(b=[0, np.nan, 1, 1, 1], city=["Oslo", "Bonn", "Bonn", None, "Lima"])
    joint = model.posterior(new)
    assert_allclose(model.posterior(new[1:2]).mean, joint.mean[1:2], atol=1e-8)
    assert_allclose(model.posterior(new[::-1]).variance.flip(0), joint.variance, rtol=1e-6)
    for draw, (mean, covariance) in enumerate(joint.posterior.joint(joint.rows)):
        assert torch.linalg.eigvalsh(covariance).min() > -1e-8
        if draw == 0:
            means, variances = joint.posterior.marginals(joint.rows)
            assert_allclose(mean, means[0], atol=1e-6)
            assert_allclose(covariance.diagonal(dim1=1, dim2=2).mT, variances[0], rtol=1e-4)
    if is_regressor(model):
        total = sum(mean for mean, _ in model.predict_components(new).values())
        assert np.ptp(model.predict(new) - total) < 0.1 * np.ptp(total)  # the prior mean is a constant
    x, targets = model.to_tensors(new, y[:5])
    assert x.isfinite().all()
    assert np.isfinite(Trace_ELBO().loss(model.model_.model, model.model_.guide, x, targets))


def test_known_cells_keep_their_gradient(wave):
    model = bk.GPRegressor().fit(*wave)
    x = torch.tensor([[0.3, np.nan, 0.1], [0.5, 0.2, 0.0]], dtype=torch.float64, requires_grad=True)

    def moments(first):
        f = model.posterior(torch.cat([first, x.detach()[:, 1:]], 1))
        return f.mean, f.covariance_matrix

    assert torch.autograd.gradcheck(moments, x[:, :1], atol=1e-4)
    (gradient,) = torch.autograd.grad(model.posterior(x).rsample().sum(), x)
    assert gradient.isfinite().all() and gradient[0, 1] == 0


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel": k.RBF([1.0, 2.0, 3.0]) + k.Periodic(2.0).on([-1])},
        {"kernel": k.RBF().warp(torch.log), "mean": torch.nn.Linear(3, 1)},
        {"kernel": k.Precomputed(np.eye(40) + 1).on(2) + k.Categorical().on(2)},
    ],
    ids=["columns", "modules", "row numbers"],
)
def test_any_kernel_gets_the_users_columns_with_valid_values(arguments, rng):
    X = np.c_[rng.lognormal(size=(39, 2)), np.arange(1, 40)]
    y = np.log(X[:, 0])
    X[rng.random(X.shape) < 0.15] = np.nan
    model = bk.GPRegressor(**arguments, max_steps=3).fit(X, y)
    assert np.isfinite(model.predict(np.r_[X, [[np.nan] * 3]], return_std=True)).all()


@pytest.mark.parametrize("kind", ["strings", "graphs"])
def test_a_missing_object_may_be_any_of_the_others(kind, rng):
    sizes = rng.integers(2, 9, 60)
    make, kernel = (
        ("ab".__mul__, k.Spectrum(2)) if kind == "strings" else (nx.path_graph, k.WeisfeilerLehman())
    )
    X = pd.DataFrame({"object": pd.Series([make(int(n)) for n in sizes], dtype=object)})
    y = sizes + 0.1 * rng.normal(size=60)
    X.loc[::6, "object"] = None
    mean, deviation = bk.GPRegressor(kernel, random_state=0).fit(X, y).predict(X[:6], return_std=True)
    assert_allclose(mean[1:], sizes[1:6], atol=0.15)
    assert deviation[1:].max() < 0.2
    assert mean[0] == pytest.approx(sizes.mean(), abs=0.7)
    assert deviation[0] == pytest.approx(sizes.std(), rel=0.3)


def test_donors_are_honest_with_as_many_columns_as_rows(rng):
    x = torch.tensor(rng.normal(size=(500, 100)))
    donors = Donors.of(x[:100], torch.zeros(100, 100).bool(), [*map(Column, range(100))], ())
    values = donors.completions(x[100:].index_fill(1, torch.tensor(0), torch.nan), 32)[..., 0]
    assert torch.isin(values, x[:100, 0]).all()
    assert ((x[100:, 0] - values.mean(1)).abs() < 2 * values.std(1)).double().mean() > 0.85


def test_a_saved_model_keeps_its_donors(wave, tmp_path):
    (model := small("mkl-exact").set_params(max_steps=2).fit(*wave)).save(tmp_path / "model")
    new = without_first(50 * wave[0][:3])
    assert_array_equal(bk.load(tmp_path / "model").predict_interval(new), model.predict_interval(new))


def test_the_default_model_allows_that_a_line_goes_on(rng):
    X = rng.uniform(0, 10, (60, 2))
    model = bk.BayesianMKLRegressor(random_state=0).fit(X, 3 * X[:, 0] + 0.5 * rng.normal(size=60))
    far = np.array([-50, 12, 20, 30, 100])
    low, high = model.predict_interval(np.c_[far, np.full(5, 5)])
    assert ((low < 3 * far) & (3 * far < high)).all()
    assert (high - low < [500, 10, 40, 120, 1000]).all()
    assert np.ptp(model.predict_interval([[5, 100]])) < 0.1 * (high - low)[-1]  # an idle column has no trend


def test_rare_categories_share_an_indicator_when_memory_is_short(rng, monkeypatch):
    monkeypatch.setattr("bayeskern.kernels.one_hot.MAX_CELLS", 1000)
    monkeypatch.setattr("bayeskern.kernels.one_hot.COMMON_CATEGORIES", 2)
    X, y = shops(rng, np.r_[2:42, [0, 1] * 30], np.r_[5, -5, np.zeros(40)])
    with pytest.warns(UserWarning, match="'shop' has 42 categories.*Categorical"):
        model = bk.GPRegressor().fit(X, y)
    assert model.kernel_.lengthscale.shape == (3,)
    assert model.score(X, y) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["GPRegressor", "BayesianMKLRegressor"])
def test_five_thousand_categories_fit_in_three_gigabytes(estimator):
    code = f"""if True:
        import resource, numpy as np, pandas as pd, bayeskern as bk
        rows = np.arange(20_000)
        X = pd.DataFrame({{"x": np.sin(rows), "shop": [f"s{{n % 5000}}" for n in rows]}})
        assert bk.{estimator}(max_steps=5).fit(X, X.x).score(X[:500], X.x[:500]) > 0.5
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    kilobytes = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert int(kilobytes) < 3 * 2**20


def test_the_counts_of_a_new_shop_are_like_those_of_the_known_ones(rng):
    shop = np.arange(100) % 10
    X, y = pd.DataFrame({"shop": [f"s{n}" for n in shop]}), rng.poisson(50.0 * (shop > 2))
    model = bk.GPRegressor(likelihood="poisson", max_steps=60, random_state=0).fit(X, y)
    new = pd.DataFrame({"shop": ["new", "s5"]})
    low, high = model.predict_interval(new)
    np.testing.assert_allclose(model.predict(new), [y.mean(), 50], rtol=0.15)
    np.testing.assert_allclose(model.sample_y(new, 2000).mean(1), model.predict(new), rtol=0.1)
    assert low[0] == 0 and 55 < high[0] < 80


def test_a_category_tells_what_a_missing_number_may_be(rng):
    group = np.arange(120) % 4
    X = pd.DataFrame({"x": 3 * group + 0.3 * rng.normal(size=120), "group": [f"g{n}" for n in group]})
    y = 2 * X.x + 0.1 * rng.normal(size=120)
    model = bk.GPRegressor(max_steps=50).fit(X, y)
    assert model.score(X.assign(x=np.nan), y) > 0.95
    assert model.predict(X[:1].assign(x=np.nan, group="new"), return_std=True)[1] > 0.7 * y.std()


def test_a_shop_that_never_recorded_a_column_keeps_its_own_effect(rng):
    shop = np.arange(400) % 4
    X = pd.DataFrame({"x": rng.normal(size=400), "shop": [f"s{n}" for n in shop]})
    y = np.sin(2 * X.x) + np.array([0, 1, -1, 3])[shop] + 0.2 * rng.normal(size=400)
    model = bk.GPRegressor().fit(X.assign(x=X.x.mask(shop == 3))[:120], y[:120])
    assert abs((model.predict(X) - y)[shop == 3].mean()) < 0.4
