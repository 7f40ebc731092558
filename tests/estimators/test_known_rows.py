"""Weights, exposure, trials and censoring, against repeated rows, closed forms and SciPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
import saved_plugin
import torch
from conftest import MODELS, elbo, small, with_slow
from scipy import optimize, stats
from sklearn import config_context
from sklearn.base import clone, is_regressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from torch import distributions as td

import bayeskern as bk
from bayeskern.diagnosis import baselines
from bayeskern.kernels import RBF
from bayeskern.likelihoods.tails import log_tail


class Counts(bk.Likelihood):
    """With no code for weights or censoring, and no cdf."""

    def distribution(self, f, exposure=None):
        return td.Poisson(f.exp() * (1 if exposure is None else exposure), validate_args=False)


def at_fixed_values(**settings):
    kernel = bk.fixed(1.0) * RBF(bk.fixed(1.0))
    return bk.GPRegressor(kernel, noise_variance=bk.fixed(0.1), mean="zero", **settings)


@pytest.fixture
def series(rng):
    X = rng.uniform(-3, 3, (150, 1))
    return X, np.sin(X[:, 0])


@pytest.mark.parametrize("inference", ["exact", "iterative", "sparse"])
def test_weights_equal_repeats(inference, wave, rng):
    (X, y), weights = (part[:30] for part in wave), rng.integers(4, size=30)
    weighted = at_fixed_values(inference=inference).fit(X, y, weights)
    repeated = at_fixed_values().fit(X.repeat(weights, 0), y.repeat(weights))
    own, expected = (model.predict(wave[0], return_std=True) for model in (weighted, repeated))
    np.testing.assert_allclose(own, expected, atol=1e-3 if inference == "sparse" else 1e-7)
    bound = -elbo(
        weighted.model_,
        *weighted.to_tensors(X[weights > 0], y[weights > 0], sample_weight=weights[weights > 0]),
        None,
    ).loss()
    assert bound.item() == pytest.approx(repeated.log_marginal_likelihood_, abs=1e-2)


@pytest.mark.parametrize("name", with_slow(MODELS, set(MODELS) - {"gp-exact", "deep-exact"}))
def test_every_model_ignores_rows_of_little_weight(name, wave):
    model, (X, y) = small(name).set_params(max_steps=60), wave
    y, wrong = (y, -y) if is_regressor(model) else (y > 0, y < 0)
    model.fit(np.r_[X, X], np.r_[y, wrong], np.repeat([1.0, 1e-4], len(X)))
    assert model.score(X, y) > (0.3 if is_regressor(model) else 0.75)


def test_a_row_of_no_weight_is_absent_with_its_class_and_its_text(wave):
    X, y = pd.DataFrame({"a": wave[0][:, 0], "side": ["l", "r"] * 40}), np.where(wave[1] > 0, "up", "down")
    y[:5] = "odd"
    model = bk.GPClassifier(max_steps=5, random_state=0)
    weighted, plain = clone(model).fit(X, y, np.arange(80) >= 5), model.fit(X[5:], y[5:])
    assert weighted.classes_.tolist() == ["down", "up"]
    np.testing.assert_allclose(weighted.predict_proba(X), plain.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("inference", ["sparse", "leave_one_out"])
def test_class_weights_multiply_the_odds(inference, rng):
    X, y = rng.normal(size=(100, 1)), np.arange(100) % 5 == 0
    model = bk.GPClassifier("Linear", inference=inference, n_inducing=2, max_steps=30, random_state=0)
    balanced = clone(model).set_params(class_weight="balanced").fit(X, y).predict_proba(X)
    assert balanced[:, 1].mean() == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(model.fit(X, y, np.where(y, 2.5, 0.625)).predict_proba(X), balanced)


def test_weights_that_mislead_are_warned_of(series, rng):
    X, y = series[0][:60], series[1][:60] + 0.2 * rng.normal(size=60)
    with pytest.warns(bk.PoorFitWarning, match="Divide sample_weight by its mean"):
        bk.GPRegressor().fit(X, y, np.full(60, 4))
    with pytest.warns(UserWarning, match="adds up to 1"):
        bk.GPRegressor(max_steps=0).fit(X, y, np.full(60, 1 / 60))


def test_scores_and_baselines_are_weighted(series, rng):
    (X, f), is_wrong = series, np.arange(150) % 3 == 0
    y, weights = f + 0.2 * rng.normal(size=150) + 5 * is_wrong, np.where(is_wrong, 1e-4, 1.0)
    model = bk.GPRegressor().fit(X[:100], y[:100], weights[:100])
    assert model.fit_report_.signs == () and not model.diagnose().signs
    new, truth, weight = X[100:], y[100:], weights[100:]
    scores = model.diagnose(new, truth, sample_weight=weight).scores
    assert scores.r2.model == pytest.approx(r2_score(truth, model.predict(new), sample_weight=weight))
    assert scores.r2.model == pytest.approx(model.score(new, truth, weight))
    lines = [Ridge(ridge * weights[:100].sum() * X[:100].var()) for ridge in baselines.RIDGES]
    best = max(line.fit(X[:100], y[:100], weights[:100]).score(new, truth, weight) for line in lines)
    assert scores.r2.linear == pytest.approx(best, abs=0.02)


def test_an_exposure_gives_a_rate(series, rng):
    (X, f), years = series, np.exp(rng.uniform(-1, 3, 150))
    y = rng.poisson(years * np.exp(f))
    model = bk.GPRegressor(likelihood=Counts(), n_inducing=8, random_state=0).fit(X, y, exposure=years)
    assert model.fit_report_.signs == ()
    np.testing.assert_allclose(rates := model.predict(X), np.exp(f), rtol=0.25)
    np.testing.assert_allclose(model.predict(X, exposure=pd.Series(years)), years * rates)
    np.testing.assert_allclose(model.sample_y(X[:3], 2000, exposure=100).mean(1), 100 * rates[:3], rtol=0.02)
    plug_in = stats.poisson(years * rates)
    assert model.log_density(X, y, exposure=years).mean() == pytest.approx(plug_in.logpmf(y).mean(), abs=0.03)
    at_least = model.log_density(X[:9], y[:9], exposure=years[:9], censored=1)
    np.testing.assert_allclose(np.exp(at_least), plug_in.sf(y - 1)[:9], atol=0.05)
    diagnosis = model.diagnose()
    assert not diagnosis.signs and diagnosis.scores.r2.neighbours > 0.8
    with pytest.warns(UserWarning, match="fit was given exposure"):
        model.score(X, y)


def test_a_search_routes_what_is_known(series, rng):
    (X, f), years, weights = series, rng.uniform(1, 9, 150), rng.uniform(0.5, 1.5, 150)
    y, model = (
        rng.poisson(years * np.exp(f)),
        bk.GPRegressor(likelihood="poisson", max_steps=2, random_state=0),
    )
    with config_context(enable_metadata_routing=True):
        asked = {"exposure": True, "sample_weight": True}
        model.set_fit_request(**asked).set_score_request(**asked)
        scores = cross_val_score(model, X, y, cv=2, params={"exposure": years, "sample_weight": weights})
    seen, new = next(KFold(2).split(X))
    model.fit(X[seen], y[seen], weights[seen], exposure=years[seen])
    expected = r2_score(y[new], model.predict(X[new], exposure=years[new]), sample_weight=weights[new])
    assert scores[0] == pytest.approx(expected)


def censored_normal(y, sides, mean, deviation):
    normal = stats.norm(mean, deviation)
    return np.choose(sides + 1, [normal.logcdf(y), normal.logpdf(y), normal.logsf(y)])


def test_censored_rows_show_the_function_beyond_their_bounds(series, rng):
    X, f = series
    y = f + 0.3 * rng.normal(size=150)
    seen, sides = y.clip(-0.7, 0.5), 1 * (y > 0.5) - (y < -0.7)
    model = bk.GPRegressor(n_inducing=8, random_state=0).fit(X, seen, censored=sides)
    assert (model.fit_report_.inference, model.fit_report_.signs) == ("sparse", ())
    assert np.std(model.predict(X) - f) < 0.15 < np.std(f.clip(-0.7, 0.5) - f)
    tobit = optimize.minimize(lambda p: -censored_normal(seen, sides, p[0] * f, p[1]).sum(), [1.0, 0.3]).x
    assert model.noise_variance_**0.5 == pytest.approx(tobit[1], rel=0.05)
    diagnosis = model.diagnose()
    assert not diagnosis.signs and diagnosis.scores.rmse.isna().all()
    np.testing.assert_allclose(diagnosis.calibration.observed, diagnosis.calibration.stated, atol=0.1)


def test_a_censored_row_has_the_probability_of_its_tail(wave):
    (X, y), sides = wave, np.arange(80) % 3 - 1
    model = at_fixed_values(max_steps=0).fit(X, y)
    expected = censored_normal(9 * y, sides, *model.predict(X, return_std=True))
    np.testing.assert_allclose(model.log_density(X, 9 * y, censored=sides), expected, atol=1e-9)


def double(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("family", "arguments", "peer", "points"),
    [
        (td.Exponential, [2.0], stats.expon(scale=0.5), [1e-3, 1.0, 300.0]),
        (td.Gamma, [0.4, 2.0], stats.gamma(0.4, scale=0.5), [1e-4, 0.1, 1.0, 8.0, 40.0]),
        (td.Gamma, [400.0, 2.0], stats.gamma(400, scale=0.5), [100.0, 190.0, 230.0, 400.0]),
        (td.StudentT, [3.0, 5.0, 100.0], stats.t(3, 5, 100), [-1e4, 0.0, 5.0, 90.0]),
        (td.Beta, [2.0, 0.5], stats.beta(2, 0.5), [1e-3, 0.5, 0.9999]),
        (td.Poisson, [4.0], stats.poisson(4), [0.0, 1.0, 4.0, 20.0, 60.0]),
    ],
)
def test_tails_agree_with_scipy_with_or_without_a_cdf(family, arguments, peer, points):
    arguments, y = double(*arguments), torch.tensor(points, dtype=torch.float64)

    def tails(arguments):
        return torch.stack([log_tail(family(*arguments, validate_args=False), y, side) for side in (1, -1)])

    expected = peer.logsf(y - (family is td.Poisson) * 1.0), peer.logcdf(y)
    np.testing.assert_allclose(tails(arguments).detach(), expected, rtol=3e-4, atol=1e-5)
    is_near = torch.tensor(np.array(expected) > -10)
    assert torch.autograd.gradcheck(lambda a: tails(a)[is_near], arguments, eps=1e-4, atol=1e-3, rtol=1e-2)
    assert torch.autograd.grad(tails(arguments).sum(), arguments)[0].isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [bk.GPRegressor, bk.BayesianMKLRegressor, bk.DeepGPRegressor])
def test_every_regressor_takes_all_of_it_without_a_false_alarm(estimator, series, rng):
    (X, f), tries, weights = series, rng.integers(5, 40, 150), rng.uniform(0.5, 1.5, 150)
    y = rng.binomial(tries, chances := 1 / (1 + np.exp(-f)))
    known = {"trials": tries, "censored": y > 15, "sample_weight": weights}
    model = estimator(likelihood="binomial", n_inducing=16, random_state=0)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y.clip(max=15), **known)
    assert np.std(model.predict(X) - chances) < 0.05
    assert (model.predict_interval(X, 0.999, trials=tries)[1] <= tries).all()


def test_quantiles_agree_with_scipy(wave):
    (X, y), levels = wave, [0.9, 0.01, 0.5]
    for targets in (y, np.c_[y, -y]):
        model = at_fixed_values(max_steps=0).fit(X, targets)
        mean, deviation = (part[..., None] for part in model.predict(X, return_std=True))
        np.testing.assert_allclose(
            model.predict_quantiles(X, levels), stats.norm(mean, deviation).ppf(levels)
        )
    for wrong in ([10, 50], [], "half", [0.5, np.nan]):
        with pytest.raises(ValueError, match="levels must be probabilities"):
            model.predict_quantiles(X, wrong)


@pytest.mark.parametrize(
    ("settings", "known", "message"),
    [
        ({}, {"sample_weight": [1, 1, -2, 1]}, "got -2.0 at row 2. Correct it"),
        ({}, {"sample_weight": pd.array([1, None, 1, 1])}, "got nan at row 1"),
        ({}, {"sample_weight": [0, 0, 0, 0]}, "Every sample_weight is zero"),
        ({}, {"sample_weight": [1, 1]}, "X has 4 rows"),
        ({}, {"censored": [0, 2, 0, 0]}, "at row 1. Give 1 where the truth is at least y"),
        ({"inference": "exact"}, {"censored": [0, 1, 0, 0]}, "cannot fit censored rows. Use 'auto'"),
        ({"inference": saved_plugin.Dense()}, {"sample_weight": [1, 2, 1, 1]}, "ignores weights"),
        ({}, {"exposure": 2}, "has no exposure.*'poisson'"),
        ({"likelihood": Counts()}, {"trials": 9}, "has no trials.*'binomial'"),
        ({"likelihood": Counts()}, {"exposure": [1, 1, 1, 0]}, "got 0.0 at row 3. Drop the rows"),
        ({"likelihood": Counts()}, {"exposure": pd.to_timedelta([1, 2, 3, 4], "D")}, "Divide by a unit"),
        ({"likelihood": "binomial"}, {"trials": [3, 3.5, 3, 3]}, "whole number.*at row 1"),
        ({"likelihood": "binomial"}, {"trials": 2, "sample_weight": [0, 1, 1, 1]}, "row 3"),
    ],
)
def test_bad_input_names_the_row_and_the_cure(settings, known, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(**settings).fit([[0], [1], [2], [3]], [0, 1, 2, 3], **known)
