"""What the default model does about the troubles of real tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

import bayeskern as bk
from bayeskern.engines import Targets
from bayeskern.engines.blocks import BlockGP, NearbyRows
from bayeskern.engines.noise_curve import best_noise_curve
from bayeskern.estimators.boosting import Sample, _side_by_side, cross_fitted


def regressor(**settings):
    return bk.BayesianMKLRegressor(random_state=0, **settings)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def coverage(model, X, y, level=0.95):
    low, high = model.predict_interval(X, level)
    return np.mean((low < y) & (y < high))


def postcodes(rng, rows, count):
    codes, effects = rng.integers(count, size=rows), rng.normal(size=count)
    X = pd.DataFrame({"code": pd.Categorical([f"P{code}" for code in codes]), "size": rng.normal(size=rows)})
    return X, effects[codes] + X["size"].to_numpy() + 0.5 * rng.normal(size=rows)


@pytest.mark.parametrize(("rows", "count"), [(240, 80), pytest.param(2000, 500, marks=pytest.mark.slow)])
def test_many_categories_are_pooled_and_a_new_one_has_their_variance(rows, count, rng):
    X, y = postcodes(rng, rows + 600, count)
    model, old, new = regressor().fit(X[:rows], y[:rows]), slice(rows), slice(rows, None)
    # The best linear unbiased predictor, given the true slope and variances.
    groups = pd.Series(y - X["size"])[old].groupby(X.code[old], observed=False)
    best = (groups.sum() / (groups.size() + 0.25))[X.code[new]].to_numpy() + X["size"][new]
    assert rmse(model.predict(X[new]), y[new]) < 1.05 * rmse(best, y[new])
    assert model.summary().share["kernel"]["groups"] > 0.25
    _, deviation = model.predict(pd.DataFrame({"code": ["elsewhere"], "size": [0.0]}), return_std=True)
    assert deviation[0] == pytest.approx(1.25**0.5, rel=0.2)


def test_a_prior_for_three_terms_keeps_to_them(rng):
    model = regressor(prior=torch.distributions.Gamma(torch.ones(3), 1.0), max_steps=1)
    assert model.fit(*postcodes(rng, 120, 50)).kernel_names_ == ["smooth", "rough", "linear"]


def test_free_text_is_left_out_or_read_as_categories(wave):
    X, y = pd.DataFrame(wave[0], columns=list("abc")), wave[1]
    notes = [f"note {row}" for row in range(len(X))]
    with pytest.warns(match="'note' has 80 different texts.* left out"):
        model = regressor(max_steps=3).fit(X.assign(note=notes), y)
    np.testing.assert_allclose(
        model.predict(X.assign(note="new")), regressor(max_steps=3).fit(X, y).predict(X)
    )
    with pytest.warns(match="read as categories"):
        assert "groups" in regressor(max_steps=0).fit(X.assign(note=["a"] * 30 + notes[30:]), y).kernel_names_
    with pytest.raises(ValueError, match="different texts"):
        regressor().fit(pd.DataFrame({"note": notes}), y)


def test_noise_that_depends_on_a_column_is_found(rng):
    X = pd.DataFrame({"a": rng.normal(size=2400), "meter": rng.choice(["fine", "coarse"], 2400)})
    y = np.sin(X.a) + np.where(X.meter == "fine", 0.1, 0.8) * rng.normal(size=2400)
    model = regressor(max_steps=50).fit(X[:400], y[:400])
    for _, rows in X[400:].groupby("meter"):
        assert coverage(model, rows, y[rows.index], 0.9) == pytest.approx(0.9, abs=0.05)


def test_a_noise_factor_follows_its_column_and_idle_ones_get_none(rng):
    x, zeros = torch.tensor(rng.uniform(size=(5000, 20))), torch.zeros(1, 5000, 1).double()
    errors = torch.tensor(rng.standard_t(4, size=5000))
    assert best_noise_curve(1.0, errors, (zeros, zeros), [False] * 20, x)[0].factors == ()
    errors = torch.tensor(rng.normal(size=5000)) * (2 * x[:, 7]).exp()
    curve, _ = best_noise_curve(1.0, errors, (zeros, zeros), [False] * 20, x)
    inner = x[(x[:, 7] - 0.5).abs() < 0.4]
    np.testing.assert_allclose(
        curve.at(zeros[0, : len(inner)], inner)[:, 0], (4 * inner[:, 7]).exp(), rtol=0.15
    )
    assert curve.at(zeros[0, :1], x[:1] * torch.nan).item() == pytest.approx(curve.average, rel=0.01)


def test_a_power_is_taken_where_the_mean_allows_it(rng):
    X = rng.normal(size=(200, 2))
    prices = np.exp(X[:, 0] + 0.3 * rng.normal(size=200))
    model = regressor(max_steps=60).fit(X, prices)
    assert model.power_ < 0.2
    assert model.predict_interval(X)[0].min() > 0
    sums = np.exp(X[:, 0]) + np.exp(X[:, 1]) + 0.01 * rng.normal(size=200)
    assert not hasattr(regressor(max_steps=0).fit(np.exp(X), sums), "power_")
    assert not hasattr(regressor(max_steps=0, likelihood="gaussian").fit(X, prices), "power_")


def test_the_copied_trees_are_scikit_learns(rng):
    X = rng.normal(size=(200, 3))
    booster = HistGradientBoostingClassifier(max_iter=5).fit(X, np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3]))
    nodes = _side_by_side([[tree.nodes for tree in trees] for trees in booster._predictors], torch.tensor(X))
    new = rng.normal(size=(50, 3))
    offsets = booster.decision_function(new) - nodes.total(torch.tensor(new)).numpy()
    np.testing.assert_allclose(offsets.std(0), 0, atol=1e-12)


def test_left_out_trees_know_nothing_of_a_rows_own_target(rng):
    x, y = torch.tensor(np.c_[rng.normal(size=600), rng.integers(200, size=600)]), rng.normal(size=600)
    forest = cross_fitted(Sample(x, y, np.ones(600), 0), categories=[1])
    assert stats.pearsonr(forest.left_out(x)[:, 0], y).statistic < 0.1


def rules(rng, rows):
    X = rng.uniform(size=(rows, 3))
    steps = (X[:, 0] > 0.33) * 1.0 + (X[:, 0] > 0.5) * (X[:, 1] < 0.67) - 2 * (X[:, 2] > 0.83)
    return X, 2 * steps + 0.2 * rng.normal(size=rows)


def test_trees_join_where_there_are_rules_and_every_call_has_them(rng, tmp_path):
    X, y = rules(rng, 700)
    model, new = regressor().fit(X[:400], y[:400]), X[400:]
    predicted = model.predict(new)
    assert rmse(predicted, y[400:]) < 0.25 * y.std()
    assert 0.9 < coverage(model, new, y[400:]) < 0.99
    parts = model.predict_components(new)
    assert list(parts) == ["smooth", "rough", "linear", "trees"]
    assert np.ptp(predicted - sum(mean for mean, _ in parts.values())) < 1e-8
    np.testing.assert_allclose(model.predict(new[:5], return_cov=True)[0], predicted[:5])
    np.testing.assert_allclose(model.explain(new[:1], n_evaluations=64).sum(axis=1), predicted[:1])
    assert torch.autograd.gradcheck(
        lambda x: model.posterior(x).mean, torch.tensor(new[:1], requires_grad=True)
    )
    told = model.condition_on(new[:1], predicted[:1] + 1, noise_variance=1e-8)
    assert told.predict(new[:1]) == pytest.approx(predicted[0] + 1, abs=1e-3)
    told = model.condition_on(new[[0] * 200], predicted[[0] * 200] + 1)
    assert told.predict(new[:1]) == pytest.approx(predicted[0] + 1, abs=0.05)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict(new), predicted)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_takes_trees_too(classes, rng):
    X, y = rules(rng, 1600)
    labels = np.digitize(y, [1.0, 3.0][: classes - 1])
    model = bk.BayesianMKLClassifier(random_state=0).fit(X[:600], labels[:600])
    assert model.score(X[600:], labels[600:]) > 0.95
    assert model.summary().share["kernel"]["trees"] > 0.1
    assert model.fit_report_.signs == ()


def test_a_block_has_the_exact_likelihood_and_its_gradient(wave):
    fitted = regressor(max_steps=2).fit(*wave)
    model, (x, y) = fitted.model_.at_weights(), fitted.to_tensors(*wave)
    found = BlockGP(model).log_marginal_likelihood(x, Targets(y))
    K = model.kernel.forward(x, x) + model.likelihood.noise() * torch.eye(len(x))
    expected = torch.distributions.MultivariateNormal(model.mean(x)[:, 0], K).log_prob(y)
    learned = [*model.kernel.parameters(), *model.likelihood.parameters()]
    gradients = (torch.autograd.grad(each, learned, retain_graph=True) for each in (found, expected))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-6)


def test_blocks_are_local_and_count_every_row_alike(rng):
    x = torch.tensor(rng.uniform(size=(1920, 1)))
    blocks = NearbyRows(x, Targets(torch.arange(1920.0)), lambda rows: rows)
    drawn = [next(blocks) for _ in range(25)]
    assert (torch.cat([y.values for _, y in drawn]).long().bincount() == 5).all()
    assert max(stats.iqr(rows) for rows, _ in drawn) < 0.2


@pytest.mark.slow
def test_a_long_table_keeps_an_effect_of_each_day(rng):
    day, effects = rng.integers(600, size=7000), rng.normal(size=600)
    X = np.c_[day, rng.normal(size=(7000, 2))]
    y = effects[day] + np.sin(2 * X[:, 1]) + 0.2 * rng.normal(size=7000)
    model = regressor().fit(X[:6000], y[:6000])
    assert (model.fit_report_.inference, "local" in model.kernel_names_) == ("vecchia", True)
    assert rmse(model.predict(X[6000:]), y[6000:]) < 0.26
    assert 0.93 < coverage(model, X[6000:], y[6000:]) < 0.97


@pytest.mark.slow
@pytest.mark.parametrize("rows", [200, 600])
def test_without_noise_it_is_no_worse_than_a_plain_gp(rows, rng):
    X = rng.uniform(size=(rows + 500, 6))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    ours, plain = (
        rmse(m.fit(X[:rows], y[:rows]).predict(X[rows:]), y[rows:]) for m in (regressor(), bk.GPRegressor())
    )
    assert ours < 1.05 * plain


@pytest.mark.slow
@pytest.mark.parametrize("link", [np.positive, np.exp])
def test_intervals_allow_for_a_trend_that_the_trees_hold_back(link, rng):
    X, y = rules(rng, 500)
    X = np.c_[rng.uniform(size=500), X]
    model = regressor().fit(X, link(2 * X[:, 0] + y / 4))
    assert "trees" in model.predict_components(X[:1])
    assert hasattr(model, "power_") == (link is np.exp)
    beyond = np.array([[end, 0.2, 0.2, 0.2] for end in (1.2, 1.5, 2.0)])
    assert coverage(model, beyond, link(2 * beyond[:, 0])) == 1
    covariance = model.predict(beyond, return_cov=True)[1]
    assert covariance[1, 2] > 0.5 * np.sqrt(covariance[1, 1] * covariance[2, 2])


def test_a_warm_start_drops_the_power_once_targets_are_negative(rng):
    X = rng.normal(size=(100, 2))
    y = np.exp(X[:, 0] + 0.1 * rng.normal(size=100))
    model = regressor(max_steps=30, warm_start=True).fit(X, y)
    assert hasattr(model, "power_")
    assert model.fit(X, y - 3).score(X, y - 3) > 0.9
    assert not hasattr(model, "power_")
