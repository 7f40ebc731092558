import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeskern as bk
from bayeskern import plot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def cells(ax):
    """The centres of a map's cells, across and up, and their values."""
    corners = np.asarray(ax.collections[0].get_coordinates())
    return *((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T, ax.collections[
        0
    ].get_array().ravel()


@pytest.fixture
def stations(rng):
    """They lie on both sides of the 180th meridian."""
    frame = pd.DataFrame({"Lat": rng.uniform(55, 65, 41), "kind": ["x", "y", "y", "z"] * 10 + [None]})
    frame["site_longitude"] = (rng.uniform(170, 200, 41) + 180) % 360 - 180
    frame["day"], frame["height"] = pd.date_range("2020", periods=41), rng.permutation(41)
    return frame, np.sin(frame.Lat) + frame.height / 20 + (frame.kind == "y")


def test_a_map_finds_its_angles_and_holds_the_rest_at_typical_values(stations):
    frame, y = stations
    model = bk.GPRegressor(max_steps=3).fit(frame, y)
    left, right = plot.map(model, frame, resolution=7, at={"height": 2.5})
    across, up, mean = cells(left)
    assert 170 < across.min() < across.max() < 200
    rows = {"Lat": up, "kind": "y", "site_longitude": (across + 180) % 360 - 180, "day": frame.day[20]}
    expected = model.predict(pd.DataFrame(rows).assign(height=2.5), return_std=True, noise=False)
    assert_allclose([mean, cells(right)[2]], expected)
    assert_allclose(left.get_aspect(), 2, rtol=0.05)  # at 60°, a degree of longitude is half as long
    assert plot.map(model, frame, ["day", 4], resolution=5, ax=(ax := plt.axes())) is ax


def test_a_map_of_many_rows_shows_one_target_and_no_dots(wave, rng):
    X, y = wave[0], np.c_[wave[1], wave[0][:, 2]]
    model, many = bk.GPRegressor(max_steps=3).fit(X, y), rng.normal(size=(100_001, 3))
    left, right = plot.map(model, many, (2, 0), output=1, resolution=5)
    across, up, mean = cells(left)
    assert_allclose(mean, model.predict(np.c_[up, np.full(25, np.median(many[:, 1])), across])[:, 1])
    assert not right.lines


def test_a_classifier_shows_a_probability_and_its_deviation(wave):
    X, y = wave[0][:, :2], wave[1]
    model = bk.GPClassifier(max_steps=3, n_inducing=8).fit(X, y > 0)
    left, right = plot.map(model, X, resolution=4)
    *places, p = cells(left)
    assert_allclose(p, model.predict_proba(grid := np.transpose(places))[:, 1])
    assert_allclose(
        cells(right)[2], model.posterior(grid).sample([4000]).mul(0.5**0.5).erf().std(0) / 2, atol=0.02
    )
    model.fit(X, np.digitize(y, [0, 1]))
    assert_allclose(cells(plot.map(model, X, resolution=4)[0])[2], model.predict(grid))


def test_a_model_without_deviations_has_one_panel(wave):
    assert len(plot.map(bk.MKLRegressor(["RBF"], strategy="Uniform").fit(*wave), wave[0], [0, 1])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "Lat"}, "Name the two columns"),
        ({"columns": ["Lat", 0]}, "twice"),
        ({"columns": ["Lat", "kind"]}, "'kind' needs numbers or dates"),
        ({"at": {"Lat": 1}}, "side of the map"),
        ({"at": {"depth": 1}}, "Unknown column 'depth'"),
        ({"output": 1, "resolution": 2}, "Unknown output 1"),
    ],
)
def test_a_map_names_what_is_wrong(stations, options, message):
    with pytest.raises(ValueError, match=message):
        plot.map(bk.GPRegressor(max_steps=0).fit(*stations), stations[0], **options)


def test_an_explanation_steps_from_the_base_to_the_prediction(rng):
    X = rng.normal(size=(40, 15))
    model = bk.GPRegressor("Linear", max_steps=5).fit(X, 5 * X[:, 3] + X.sum(1) / 10)
    X[2, 3] = 3
    ax, found = plot.explanation(model, X, 2), model.explain(X[2:3]).iloc[0]
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("column 3 = 3", "4 other columns")
    first, *_, last = ax.patches
    assert_allclose([first.get_x(), first.get_width()], found[["base", 3]])
    assert_allclose(last.get_x() + last.get_width(), model.predict(X[2:3]))
    with pytest.raises(ValueError, match="among the 40 rows"):
        plot.explanation(model, X, 40)


@pytest.mark.parametrize("edges", [[0], [0, 1]])
def test_an_explanation_is_of_the_likeliest_class_or_a_chosen_one(wave, edges):
    X, y = wave[0], np.array(list("abc"))[np.digitize(wave[1], edges)]
    model = bk.GPClassifier(max_steps=3, n_inducing=8).fit(X, y)
    for output, p in ((None, model.predict_proba(X[:1]).max()), ("a", model.predict_proba(X[:1])[0, 0])):
        last = plot.explanation(model, X, output=output, background=X[:4]).patches[-1]
        assert_allclose(last.get_x() + last.get_width(), p)
