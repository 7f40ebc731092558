import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import is_regressor
from sklearn.inspection import partial_dependence

import bayeskern as bk
from bayeskern import plot
from bayeskern.kernels import RBF, Linear, Periodic

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def band(ax):
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def segments(ax):
    return np.array(ax.collections[0].get_segments())


def test_a_fit_along_one_column_draws_the_prediction_and_its_interval(wave):
    X, y = wave[0][:, :1], wave[1]
    model, ax = bk.GPRegressor().fit(X, y), plt.axes()
    assert plot.fit(model, X, y, level=0.8, ax=ax) is ax
    x, mean = ax.lines[0].get_data()
    low, high = model.predict_interval(x[:, None], 0.8)
    assert (np.diff(x) >= 0).all()
    assert_allclose(mean, model.predict(x[:, None]))
    assert_allclose(band(ax), (low.min(), high.max()))
    assert_allclose(ax.lines[1].get_xydata(), np.c_[X, y])


def test_a_fit_of_several_columns_is_drawn_against_its_targets(wave):
    model = bk.GPRegressor().fit(*wave)
    ax = plot.fit(model, *wave)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[wave[1], model.predict(wave[0])])
    assert_allclose(segments(ax)[:, :, 1].T, model.predict_interval(wave[0]))


@pytest.mark.parametrize(
    "form", [lambda days: days, lambda days: days.to_period("D"), lambda days: days.tz_localize("Asia/Tokyo")]
)
def test_components_of_dates_add_up(form, rng):
    days = form(pd.date_range("2020-01-01", periods=60))
    y = np.arange(60) / 20 + np.sin(np.arange(60) * 2 * np.pi / 7) + rng.normal(0, 0.1, 60)
    model = bk.GPRegressor(Linear().named("trend") + Periodic(pd.Timedelta(days=7)).named("_week")).fit(
        days, y
    )
    panels, together = plot.components(model, days), plot.components(model, days, ax=plt.subplots()[1])
    assert [panel.get_ylabel() for panel in panels] == ["trend", "_week"]
    assert [entry.get_text() for entry in together.get_legend().texts] == ["trend", "_week"]
    total = sum(panel.lines[0].get_ydata() for panel in panels)
    assert np.ptp(total - plot.fit(model, days).lines[0].get_ydata()) < 1e-8


def test_an_effect_is_the_partial_dependence_with_the_interval_of_samples(wave):
    model, X = bk.GPRegressor().fit(*wave), wave[0][:20]
    ax = plot.effects(model, X, 0)
    x, effect = ax.lines[0].get_data()
    expected = partial_dependence(model, X, [0], grid_resolution=21).average[0]
    assert_allclose(effect, expected - expected.mean(), atol=1e-9)
    draws = model.sample_y(np.c_[x.repeat(20), np.tile(X[:, 1:], (20, 1))], 4000, noise=False)
    draws = draws.reshape(20, 20, -1).mean(1)
    low, high = np.quantile(draws - draws.mean(0), [0.025, 0.975], axis=1)
    assert_allclose(band(ax), (low.min(), high.max()), atol=0.01)
    assert [panel.get_xlabel() for panel in plot.effects(model, X)][-1] == "column 2"


def test_weights_are_the_summarys(wave):
    model = bk.BayesianMKLRegressor([RBF().on(0), Linear().on(1)], max_steps=20).fit(*wave)
    for kind in ("kernel", "column"):
        ax, shares = plot.weights(model, kind=kind, level=0.5), model.summary(0.5).loc[kind]
        assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, shares.index))
        assert_allclose(
            np.c_[ax.lines[0].get_xdata(), segments(ax)[:, :, 0]], shares[["share", "low", "high"]]
        )


def test_a_kernels_shape_and_samples():
    x, values = plot.kernel(RBF(2.0), at=0.5).lines[0].get_data()
    assert_allclose(values, np.exp(-((x - 0.5) ** 2) / 8))
    samples = [line.get_ydata() for line in plot.prior_samples(RBF(), [0, 1, 3], n_samples=600).lines]
    assert_allclose(np.cov(np.transpose(samples)), RBF().gram([[0], [1], [3]]), atol=0.15)


def test_calibration_tells_honest_from_overconfident(rng):
    X = rng.normal(size=(2100, 1))
    y = X[:, 0] + rng.normal(size=2100)

    def gaps(model, y):
        ax = plot.calibration(model.fit(X[:100], y[:100]), X[100:], y[100:])
        return np.subtract(*ax.lines[1].get_data())

    assert np.abs(gaps(bk.GPRegressor(Linear(), noise_variance=bk.fixed(1.0)), y)).max() < 0.04
    assert gaps(bk.GPRegressor(Linear(), noise_variance=bk.fixed(0.1)), y).max() > 0.4
    assert np.abs(gaps(bk.GPClassifier(Linear(), random_state=0), y > 0)).max() < 0.2


@pytest.mark.parametrize(("likelihood", "known"), [("poisson", "exposure"), ("binomial", "trials")])
def test_counts_are_drawn_with_what_is_known_about_their_rows(likelihood, known, rng):
    X, sizes = rng.uniform(-1, 1, (2000, 1)), rng.integers(1, 5, 2000)
    p = expit(X[:, 0])
    y = rng.poisson(sizes * np.exp(X[:, 0])) if known == "exposure" else rng.binomial(sizes, p)
    model = bk.GPRegressor(Linear(), likelihood=likelihood, n_inducing=4, max_steps=100, random_state=0)
    model.fit(X[:500], y[:500], **{known: sizes[:500]})
    X, y, given = X[500:], y[500:], {known: sizes[500:]}

    claimed, found = plot.calibration(model, X, y, **given).lines[1].get_data()
    assert claimed[0] > 0.2  # far above its level of 0.1
    assert_allclose(found, claimed, atol=0.04)
    drawn = segments(plot.fit(model, X, y, **given))
    assert_allclose(drawn[:, 0, 0], X[:, 0])
    assert_allclose(drawn[:, :, 1].T, model.predict_interval(X, **given))


def test_a_comparison_draws_its_intervals(wave):
    result = bk.compare({"$GP$": bk.GPRegressor(max_steps=5)}, *wave, cv=3)
    for score in ("log_density", "error"):
        expected = result.to_frame()[[f"{score}_low", f"{score}_high"]].dropna()
        assert_allclose(segments(plot.comparison(result, score=score))[:, :, 0], expected)


NAME = r"cost $\frac{$ <b>"


@pytest.mark.parametrize(
    "model",
    [
        bk.BayesianMKLRegressor(max_steps=2),
        bk.DeepGPClassifier(RBF().named(NAME), n_features=8, max_steps=2),
        bk.GPRegressor(likelihood="poisson", max_steps=2),
        bk.MKLClassifier(),
        bk.RVMRegressor(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_model_is_drawn_and_names_stay_text(model, rng):
    X = pd.DataFrame({NAME: rng.normal(size=30), "city": [NAME, "_b", "c"] * 10, "new": [True, False] * 15})
    y = pd.Series(rng.poisson(3, 30), name=NAME) if is_regressor(model) else X.city
    model.fit(X, y)
    drawn = [plot.fit(model, X, y, column=NAME), plot.effects(model, X)[0], plot.calibration(model, X, y)]
    drawn += [plot.weights(model)] if hasattr(model, "summary") else []
    drawn += [plot.components(model, X, column=0)[0]] if hasattr(model, "model_") else []
    for ax in drawn:
        ax.figure.savefig(io.BytesIO(), dpi=20)  # it would fail on the formula
    assert_allclose(plot.loss(model).lines[0].get_ydata(), model.fit_report_.losses)


def test_mistakes_are_named(wave):
    X, y = wave
    gp, machine = bk.GPRegressor(max_steps=0).fit(X, y), bk.MKLRegressor().fit(X, y)
    for action, message in [
        (lambda: plot.fit(bk.GPRegressor(), X, y), "not fitted"),
        (lambda: plot.fit(gp, X), "Name a column"),
        (lambda: plot.fit(gp, X, y[1:]), "80 rows, but y has 79"),
        (lambda: plot.effects(gp, X, "age"), "Unknown column 'age'"),
        (lambda: plot.effects(gp, X, [0, 1], ax=plt.axes()), "2 panels"),
        (lambda: plot.components(machine, X), "no components"),
        (lambda: plot.calibration(machine, X, y), "no intervals"),
        (lambda: plot.fit(machine, X, y, exposure=y), "takes no exposure"),
        (lambda: plot.kernel(RBF(), X), "one column"),
        (lambda: plot.loss(gp), "no steps"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            action()


def test_kernels_show_as_text_in_a_notebook():
    kernel = 3 * RBF().named("<i>") + Linear().on("<b>")
    for html in (kernel._repr_html_(), (kernel * RBF())._repr_html_()):
        assert "&lt;i&gt;" in html and "&lt;b&gt;" in html and "<i>" not in html
