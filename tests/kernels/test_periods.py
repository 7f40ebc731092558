import numpy as np
import pandas as pd
import pytest
import torch

import bayeskern as bk
from bayeskern.durations import in_seconds, in_words
from bayeskern.kernels import RBF, Linear, Periodic

DAYS = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=90)})


def wave(rng, period=1.7, count=120):
    t = rng.uniform(0, 20, (count, 1))
    return t, np.sin(2 * np.pi * t[:, 0] / period + 1) + 0.2 * rng.normal(size=count)


def periods(model):
    return [part.period.flatten().tolist() for part in model.kernel_.modules() if isinstance(part, Periodic)]


@pytest.mark.parametrize("period", [0.6, 1.7, 5.0, 13.0])
def test_a_left_out_period_is_found_and_is_no_multiple(rng, period):
    assert periods(bk.GPRegressor(Periodic()).fit(*wave(rng, period)))[0] == pytest.approx([period], rel=0.03)


@pytest.mark.parametrize("given", [1.1, 1.5, 2.6])
def test_a_rough_period_recovers_and_a_fixed_one_stays(rng, given):
    t, y = wave(rng)
    kernel = Periodic(given)
    assert periods(bk.GPRegressor(kernel).fit(t, y))[0] == pytest.approx([1.7], rel=0.01)
    assert kernel.period == given
    assert periods(bk.GPRegressor(Periodic(bk.fixed(given)), max_steps=2).fit(t, y)) == [[given]]
    assert periods(bk.GPRegressor(kernel, max_steps=0).fit(t, y)) == [[given]]


@pytest.mark.parametrize(
    "model",
    [
        *(
            bk.GPRegressor(Periodic(), inference=name, max_steps=2)
            for name in ("sparse", "features", "vecchia")
        ),
        bk.GPClassifier(Periodic(), max_steps=2),
        bk.DeepGPRegressor(Periodic(), hidden=(2,), n_features=8, max_steps=0),
        bk.BayesianMKLRegressor([Periodic() * RBF(), Linear()], max_steps=2),
        bk.MKLRegressor([Periodic(), Linear()]),
        bk.MKLClassifier([Periodic(), Linear()]),
        bk.RVMRegressor(Periodic()),
        bk.RVMClassifier(Periodic()),
        bk.KernelLDA(Periodic()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_finds_it(rng, model):
    t, y = wave(rng)
    model.fit(t, y if "Regressor" in type(model).__name__ else np.where(y > 0, "up", "down"))
    assert periods(model)[0] == pytest.approx([1.7], rel=0.02)


def test_each_kernel_takes_its_own_cycle_of_its_own_column(rng):
    table = pd.DataFrame({"other": rng.normal(size=300), "kind": ["a", "b"] * 150, "t": np.arange(300.0)})
    y = 2 * np.sin(2 * np.pi * table.t / 7) + np.sin(2 * np.pi * table.t / 31) + table.other / 3
    kernel = (Periodic() * RBF()).on("t") + Linear().on("other") + Periodic(bk.fixed(7.0)).on("t")
    assert np.ravel(periods(bk.GPRegressor(kernel, max_steps=1).fit(table, y))) == pytest.approx(
        [31, 7], 0.01
    )
    halved = Periodic().warp(lambda t: t / 2).on("t")
    assert periods(bk.GPRegressor(halved, max_steps=1).fit(table, y))[0] == pytest.approx([3.5], rel=0.01)
    about_a_month = Periodic(bk.Parameter(prior=torch.distributions.LogNormal(np.log(28.0), 0.2))).on("t")
    assert periods(bk.GPRegressor(about_a_month, max_steps=0).fit(table, y))[0] == pytest.approx([31], 0.01)


def test_lengths_on_dates_print_as_durations_that_can_be_given_back(rng):
    y = np.sin(2 * np.pi * np.arange(90) / 7) + 0.1 * rng.normal(size=90)
    table = DAYS.assign(price=rng.normal(size=90))
    fitted = bk.GPRegressor(Periodic().on("day") + RBF(), max_steps=0).fit(table, y).kernel_
    assert float(fitted[0].period.detach()) == pytest.approx(7 * 86400, rel=0.01)
    assert repr(fitted).count(" days'") == 2  # the lengthscales of the circle and the price are numbers
    again = eval(repr(fitted), vars(bk.kernels))
    np.testing.assert_allclose(again.gram(table), fitted.gram(table), atol=1e-3)
    assert repr(RBF(pd.Timedelta(hours=36))) == "RBF(lengthscale='36 hours')"
    assert Periodic("2 weeks").period == pd.Timedelta(weeks=2).total_seconds()
    assert Periodic("12 months").period == pd.Timedelta(days=365.2425).total_seconds()


def test_a_change_on_dates_prints_as_a_date():
    level = bk.kernels.Constant()
    kernel = bk.kernels.ChangePoint(level, level, location="2021-02-01")
    shown = repr(bk.GPRegressor(kernel, max_steps=0).fit(DAYS, np.arange(90) // 45).kernel_)
    assert "location='2021-02-01', width='18.8" in shown


@pytest.mark.parametrize("words", ["0.5 seconds", "90.0 minutes", "24.0 hours", "7.0 days", "12.0 months"])
def test_durations_in_words(words):
    assert in_words(in_seconds(words)) == words


@pytest.mark.parametrize("lengthscale", [0.3, 2.0, 30.0])
def test_seasonal_is_periodic_less_its_mean(lengthscale):
    t = np.arange(200)[:, None] * 7 / 200
    whole = Periodic(7.0, lengthscale).gram(t[:1], t)
    expected = (whole - whole.mean()) / (1 - whole.mean())
    np.testing.assert_allclose(bk.kernels.Seasonal(7.0, lengthscale).gram(t[:1], t), expected, atol=1e-9)
