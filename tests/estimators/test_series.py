"""The default model on dates."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import bayeskern as bk
from bayeskern.data.reader import view_table
from bayeskern.data.targets import Targets
from bayeskern.durations import DAY
from bayeskern.estimators.clock import Clock
from bayeskern.kernels import RandomWalk

MONTHS = pd.DataFrame({"date": pd.date_range("2001", periods=108, freq="MS")})
STEPS = np.arange(108)
WAVE = 0.2 * np.sin(2 * np.pi * STEPS / 12)
SALES = 50 * np.exp(0.015 * STEPS + WAVE + 0.03 * np.random.default_rng(0).normal(size=108))
PAST, FUTURE = MONTHS[:96], MONTHS[96:]


def default(**settings):
    return bk.BayesianMKLRegressor(random_state=0, **settings)


@pytest.fixture(scope="module")
def model():
    return default().fit(PAST, SALES[:96])


def seasons(dates, y):
    table = view_table(pd.DataFrame({"date": dates}), False)
    return Clock.of(table, Targets(torch.tensor(np.asarray(y, float)))).seasons


@pytest.mark.xdist_group("series")
def test_a_growing_season_is_carried_on(model):
    low, high = model.predict_interval(FUTURE)
    assert model.fit_report_.converged and abs(model.power_) < 0.25
    np.testing.assert_allclose(model.predict(FUTURE), SALES[96:], rtol=0.12)
    assert ((low < SALES[96:]) & (SALES[96:] < high)).mean() > 0.8 and (high < 1.4 * low).all()


@pytest.mark.xdist_group("series")
def test_the_parts_are_named_and_are_those_of_the_series(model):
    assert model.kernel_names_ == ["smooth", "rough", "linear", "level", "trend", "yearly season"]
    parts = model.predict_components(MONTHS)
    assert np.corrcoef(parts["yearly season"][0], WAVE)[0, 1] > 0.98
    assert np.corrcoef(parts["trend"][0], STEPS)[0, 1] > 0.99
    assert model.summary().loc["kernel"].index[0] == "trend"
    assert "fixed('12 months')" in repr(model.kernel_)


@pytest.mark.xdist_group("series")
def test_order_spelling_units_and_saving_change_nothing(model, tmp_path):
    order = np.random.default_rng(0).permutation(96)
    as_text = MONTHS.assign(date=MONTHS.date.dt.strftime("%Y-%m-%d"))
    other = default().fit(as_text.iloc[order], 1000 * SALES[order])
    np.testing.assert_allclose(other.predict(as_text[96:]), 1000 * model.predict(FUTURE), rtol=1e-3)
    model.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_interval(FUTURE), model.predict_interval(FUTURE))


@pytest.mark.parametrize(
    ("step", "rows", "expected"),
    [
        ("h", 30 * 24, ["daily season", "weekly season"]),
        ("B", 400, ["weekly season", "yearly season"]),
        ("D", 100, ["weekly season"]),
        ("W", 150, ["yearly season"]),
        ("QS", 20, ["yearly season"]),
        ("MS", 12, []),
        ("YS", 60, []),
    ],
)
def test_the_calendar_gives_the_seasons_that_the_dates_can_show(step, rows, expected):
    noise = np.random.default_rng(0).normal(size=rows)
    assert list(seasons(pd.date_range("1950", periods=rows, freq=step), noise)) == expected


def test_a_cycle_outside_the_calendar_is_found_on_uneven_dates():
    generator = np.random.default_rng(0)
    days = np.sort(generator.uniform(0, 300, 200))
    y = np.sin(2 * np.pi * days / 29.5) + np.sin(2 * np.pi * days / 3.5) + 0.3 * generator.normal(size=200)
    found = seasons(pd.Timestamp("2020") + pd.to_timedelta(days, "D"), y)
    np.testing.assert_allclose(np.array(list(found.values())) / DAY, [7, 29.5], rtol=0.01)


def test_other_columns_act_beside_the_seasons():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"price": generator.uniform(1, 3, 150), "day": pd.date_range("2020", periods=150)})
    truth = 0.03 * np.arange(150) + 2 * (X.day.dt.day_of_week > 4) - X.price**2
    fitted = default().fit(X[:130], (truth + 0.2 * generator.normal(size=150))[:130])
    assert {"smooth", "rough", "linear", "level", "trend", "weekly season"} <= set(fitted.kernel_names_)
    np.testing.assert_allclose(fitted.predict(X[130:]), truth[130:], atol=0.6)


@pytest.mark.parametrize("factor", [10, 1e-8])
def test_one_wild_value_does_not_blow_the_forecast_up(factor, tmp_path):
    y = 60 + 25 * WAVE + np.random.default_rng(0).normal(size=108)
    with warnings.catch_warnings(action="ignore"):
        fitted = default().fit(PAST, np.where(STEPS == 40, factor * y, y)[:96])
    fitted.save(tmp_path / "model")
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict(FUTURE), y[96:], rtol=0.12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Not converged")
def test_nuts_samples_the_noise_and_the_power_with_the_rest():
    fitted = default(inference=bk.engines.NUTS(10, 10, max_tree_depth=3)).fit(PAST, SALES[:96])
    np.testing.assert_allclose(fitted.predict(FUTURE), SALES[96:], rtol=0.2)


def test_a_missing_date_leaves_the_terms_as_they_are():
    fitted = default(max_steps=1).fit(PAST.assign(date=PAST.date.mask(STEPS[:96] == 5)), SALES[:96])
    assert fitted.kernel_names_[-3:] == ["level", "trend", "yearly season"]


def test_a_prior_for_each_of_three_terms_keeps_those_terms():
    prior = torch.distributions.LogNormal(torch.zeros(3), 1.0)
    assert default(prior=prior, max_steps=1).fit(PAST, SALES[:96]).kernel_names_ == [
        "smooth",
        "rough",
        "linear",
    ]


def test_a_random_walk_interpolates_by_lines_and_forecasts_its_last_value():
    t, y = np.array([[0.0], [1], [3], [4], [8]]), np.array([1.0, 3, 2, 5, 4])
    kernel = bk.fixed(2.0) * RandomWalk(origin=-1.0, scale=1.0)
    walk = bk.GPRegressor(kernel, noise_variance=bk.fixed(0.0)).fit(t, y)
    mean, deviation = walk.predict([[2.0], [5], [11]], return_std=True)
    np.testing.assert_allclose(mean, [2.5, 4.75, 4], atol=1e-6)
    np.testing.assert_allclose(deviation**2, [2 * 1 / 2, 2 * 3 / 4, 2 * 3], atol=1e-6)


def with_a_jump(days, slope):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.uniform(size=(len(days), 3)), columns=list("abc")).assign(day=days)
    truth = 5 * ((X.a > 0.5) ^ (X.b > 0.3)) + slope * (days - days[0]).days
    return X, truth, truth + 0.3 * generator.normal(size=len(X))


@pytest.mark.slow
def test_dates_that_play_no_part_leave_the_trees_their_thresholds():
    X, truth, y = with_a_jump(pd.date_range("2020", periods=700), slope=0.0)
    dated, plain = (
        np.mean((default().fit(table[:500], y[:500]).predict(table[500:]) - truth[500:]) ** 2) ** 0.5
        for table in (X, X.drop(columns="day"))
    )
    assert dated < 1.25 * plain


@pytest.mark.slow
def test_trees_do_not_flatten_the_forecast_of_a_panel():
    X, truth, y = with_a_jump(pd.date_range("2020", periods=100).repeat(8), slope=0.05)
    fitted = default().fit(X[:480], y[:480])
    assert "trees" in fitted.predict_components(X[:1])
    assert abs(np.mean(fitted.predict(X[720:]) - truth[720:])) < 0.4  # the trend adds 1.75 by then


@pytest.mark.slow
def test_a_long_series_takes_the_nearest_neighbour_engine():
    hours = pd.date_range("2020", periods=4168, freq="h")
    truth = np.asarray(3 * np.sin(hours.hour / 24 * 2 * np.pi) + (hours.day_of_week > 4))
    y = truth + 0.3 * np.random.default_rng(0).normal(size=len(hours))
    fitted = default().fit(hours[:4000], y[:4000])
    assert fitted.fit_report_.inference == "vecchia"
    assert np.sqrt(np.mean((fitted.predict(hours[4000:]) - truth[4000:]) ** 2)) < 0.15


@pytest.mark.slow
def test_a_classifier_carries_a_season_on():
    days = pd.date_range("2020", periods=168)
    is_busy = days.day_of_week > 4
    assert (
        bk.BayesianMKLClassifier(random_state=0)
        .fit(days[:140], is_busy[:140])
        .score(days[140:], is_busy[140:])
        == 1
    )
