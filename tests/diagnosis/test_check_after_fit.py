"""The warning at the end of a fit."""

import warnings

import numpy as np
import pytest
import torch
from conftest import all_features
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.diagnosis import after_fit, baselines
from bayeskern.kernels import RBF, Matern

pytestmark = pytest.mark.filterwarnings("error::bayeskern.PoorFitWarning")


class Cauchy(bk.Likelihood):
    """It has no mean."""

    def distribution(self, f):
        return torch.distributions.Cauchy(f, 0.01)


class Geometric(bk.Likelihood):
    """It has no cdf."""

    def distribution(self, f):
        return torch.distributions.Geometric(logits=-f)


@pytest.fixture
def sine(rng):
    X = rng.uniform(0, 10, (60, 1))
    return X, np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=60)


def stuck(**settings):
    return bk.GPRegressor(RBF(bk.fixed(50.0)), **settings)


def signs_of(model, X, y, message):
    with pytest.warns(bk.PoorFitWarning, match=message) as caught:
        model.fit(X, y)
    assert [each.filename for each in caught if each.category is bk.PoorFitWarning] == [__file__]
    return model.fit_report_.signs


def test_a_fit_that_loses_warns_once_at_the_users_line(sine):
    assert signs_of(model := stuck(), *sine, "worse than nearest neighbours.*Leave out") == (
        "loses_to_baseline",
    )
    assert model.fit_report_.checked_by == "leave-one-out"
    assert "loses_to_baseline" in repr(model.fit_report_)
    assert issubclass(bk.PoorFitWarning, UserWarning) and not issubclass(
        bk.PoorFitWarning, ConvergenceWarning
    )


def test_as_an_error_it_leaves_the_estimator_as_it_was(sine):
    X, y = sine
    model = stuck().fit(X, X[:, 0])
    before = model.predict(X)
    with pytest.raises(bk.PoorFitWarning):
        model.fit(X, y)
    assert_array_equal(model.predict(X), before)


def test_the_column_with_narrow_intervals_is_named(sine, rng):
    X, y = sine
    model = bk.GPRegressor(RBF(bk.fixed(1.0)), noise_variance=bk.fixed([0.1, 0.005]))
    assert "narrow_intervals" in signs_of(model, X, np.column_stack([y, y]), "targets in column 1 of y")


def test_noise_at_its_floor_is_a_sign_only_on_noisy_targets(rng):
    X = rng.uniform(0, 3, (80, 1))
    model = bk.GPRegressor(Matern(nu=0.5, lengthscale=bk.fixed(0.05)), noise_variance=1e-8)
    assert "noise_at_floor" in signs_of(model, X, X[:, 0] + rng.normal(size=80), "passes through")
    assert bk.GPRegressor(noise_variance=1e-8).fit(X, np.sin(X[:, 0])).fit_report_.signs == ()


def test_many_given_lengthscales_on_few_rows_are_a_sign_of_their_own(rng):
    X = rng.normal(size=(12, 8))
    assert "too_many_parameters" in signs_of(
        bk.GPRegressor(RBF(np.full(8, 3.0))), X, X[:, 0], "point estimates"
    )
    assert bk.GPRegressor(RBF(3.0)).fit(X, X[:, 0]).fit_report_.signs == ()


def test_a_rough_kernel_on_a_smooth_series_has_wide_intervals():
    X = np.arange(100.0)[:, None]
    model = bk.GPRegressor(Matern(nu=0.5, lengthscale=bk.fixed(20.0)), noise_variance=bk.fixed(1e-6))
    assert signs_of(model, X, np.cos(X[:, 0] * 16 * np.pi / 99), "smoother kernel") == ("wide_intervals",)


@pytest.fixture
def soon(monkeypatch):
    """Check even a fit of a few steps."""
    monkeypatch.setattr(after_fit, "FEWEST_STEPS", 1)
    return {"max_steps": 5, "n_inducing": 8, "random_state": 0}


def test_overdispersed_counts_get_the_likelihoods_own_cure(rng, soon):
    X = rng.uniform(size=(200, 1))
    rates = 20 * np.exp(X[:, 0])
    counts = rng.poisson(rates * rng.gamma(2, 1 / 2, 200))
    model = bk.GPRegressor(likelihood="poisson", **soon)
    assert signs_of(model, X, counts, "overdispersed.*its mean. Use likelihood=.negative_binomial") == (
        "overdispersed",
    )
    assert model.fit(X, rng.poisson(rates)).fit_report_.signs == ()
    low, high = bk.GPRegressor().fit(X, np.sqrt(counts)).predict_interval(X)  # the cure
    assert np.mean((low.clip(0) ** 2 <= counts) & (counts <= high**2)) > 0.92


def test_a_likelihood_without_a_mean_or_a_cdf_is_checked_by_samples(rng, soon):
    X = rng.uniform(size=(100, 1))
    counts = rng.geometric(0.2, 100) - 1
    model = bk.GPRegressor(likelihood=Geometric(), **soon)
    assert (model.fit(X, counts).fit_report_.signs, model.fit_report_.checked_by) == ((), "leave-one-out")
    assert "overdispersed" in signs_of(model, X, 100 * (counts > 8), "a dispersion of its own")
    assert "narrow_intervals" in signs_of(
        model.set_params(likelihood=Cauchy()), X, 30.0 * counts, "hold only"
    )


def test_training_errors_can_prove_a_loss_and_a_short_fit_only_records_it(sine, soon):
    X = sine[0]
    model = bk.DeepGPClassifier(inference=all_features(), n_features=4, **soon).fit(
        X, np.sin(2 * X[:, 0]) > 0
    )
    assert (model.fit_report_.checked_by, model.fit_report_.signs) == ("training", ("loses_to_baseline",))


@pytest.mark.parametrize("limit", [{"max_steps": 0}, {"max_steps": 1}, {"max_time": 1e-9}])
def test_a_trial_is_not_checked(sine, limit):
    report = stuck(noise_variance=1e-4, **limit).fit(*sine).fit_report_
    assert (report.checked_by, report.signs) == (None, ())


def test_it_changes_no_prediction_and_no_global_state_and_its_failure_spares_the_fit(wave, monkeypatch):
    model = bk.GPRegressor(random_state=0)
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    checked = clone(model).fit(*wave)
    assert torch.get_rng_state().equal(states[0]) and (np.random.get_state()[1] == states[1]).all()
    monkeypatch.setattr(after_fit, "TOLERATED", (Exception,))
    monkeypatch.setattr(baselines, "left_out", lambda *_: 1 / 0)
    assert model.fit(*wave).fit_report_.checked_by is None
    assert_array_equal(model.predict(wave[0], return_std=True), checked.predict(wave[0], return_std=True))


def test_columns_that_the_kernel_ignores_do_not_help_the_baselines(sine):
    X, y = sine
    assert bk.GPRegressor(RBF().on(0)).fit(np.column_stack([X, y]), y).fit_report_.signs == ()


@pytest.mark.slow
def test_a_sparse_model_that_blurs_a_long_series_is_told_so(rng):
    X = rng.uniform(0, 300, (4000, 1))
    model = bk.GPRegressor(inference=bk.engines.Sparse(16), random_state=0)
    signs_of(model, X, np.sin(2 * X[:, 0]) + 0.2 * rng.normal(size=4000), "raise n_inducing")


@pytest.mark.slow
def test_at_most_one_sound_fit_in_twenty_warns():
    alarms = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rng.choice([10, 30, 100]), rng.choice([1, 2, 5])))
        y = (
            rng.choice([0, 1]) * np.sin(2 * X[:, 0])
            + X[:, -1]
            + rng.choice([0, 0.1, 1]) * rng.normal(size=len(X))
        )
        with warnings.catch_warnings(action="ignore"):
            alarms += bool(bk.GPRegressor(random_state=0).fit(X, y).fit_report_.signs)
    assert alarms <= 2


def test_copies_of_rows_that_hide_the_noise_are_named(rng):
    X = rng.normal(size=(60, 3))
    y = X[:, 0] + 0.5 * rng.normal(size=60)
    with pytest.warns(bk.PoorFitWarning, match="60 of 120 rows repeat"):
        bk.GPRegressor().fit(X.repeat(2, 0), y.repeat(2))


def test_noise_that_a_rough_kernel_takes_for_detail_is_named_with_a_cure_that_works(rng):
    X, new = np.linspace(0, 10, 300)[:, None], rng.uniform(0, 10, (300, 1))
    y, truth = (np.sin(30 * x[:, 0]) + 0.1 * rng.normal(size=300) for x in (X, new))
    with pytest.warns(bk.PoorFitWarning, match=r"smoother kernel predicts better.*RBF\(\)"):
        bk.GPRegressor().fit(X, y)
    cured = bk.GPRegressor("RBF").fit(X, y)
    low, high = cured.predict_interval(new)
    assert cured.fit_report_.signs == () and np.mean((low < truth) & (truth < high)) > 0.9
