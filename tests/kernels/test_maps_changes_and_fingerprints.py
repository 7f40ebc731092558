"""GreatCircle, Rotated, ChangePoint and Tanimoto, against independent formulas."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.gaussian_process import kernels as peer
from sklearn.metrics.pairwise import haversine_distances

import bayeskern as bk
from bayeskern.kernels import RBF, ChangePoint, GreatCircle, Linear, Matern, Rotated, Tanimoto

RADIUS = 6371.0088
rng = np.random.default_rng(0)
GLOBE = np.c_[np.degrees(np.arcsin(rng.uniform(-1, 1, 150))), rng.uniform(-180, 180, 150)]
AWKWARD = np.array([[90, 0], [90, 77], [-90, 0], [0, 180], [0, -180], [0, 0], [0, 360], [0, 0]], float)


def drawn(kernel, X, seed=0):
    return np.linalg.cholesky(kernel.gram(X) + 0.01 * np.eye(len(X))) @ np.random.default_rng(seed).normal(
        size=len(X)
    )


@pytest.mark.parametrize(
    "kernel",
    [
        GreatCircle(0.5, 3000.0),
        GreatCircle(math.inf, 500.0),
        Rotated(RBF([1.0, 2.0, 3.0]) + Matern(0.5), 30.0),
        ChangePoint(RBF().on(1), Linear() + Matern(), 0.2, 0.5, column=2),
        Tanimoto("minmax"),
    ],
    ids=repr,
)
def test_they_conform(kernel):
    bk.testing.check_kernel(kernel)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, math.inf])
def test_great_circle_is_a_matern_of_the_haversine_distance(nu):
    places = np.r_[GLOBE[:20], AWKWARD]
    angles = haversine_distances(np.radians(places))
    distances = RADIUS * (angles if nu == 0.5 else 2 * np.sin(angles / 2))
    expected = peer.Matern(4000.0, nu=nu)(distances.reshape(-1, 1), [[0.0]]).reshape(distances.shape)
    assert_allclose(GreatCircle(nu, 4000.0).gram(places), expected, atol=1e-7)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, math.inf])
def test_great_circle_is_definite_and_has_gradients_everywhere(nu):
    for lengthscale in (300.0, 10_000.0, 100_000.0):
        assert np.linalg.eigvalsh(GreatCircle(nu, lengthscale).gram(GLOBE))[0] > -1e-11
    kernel, x = GreatCircle(nu, 4000.0), torch.tensor(AWKWARD, requires_grad=True)
    gradients = torch.autograd.grad(kernel(x).sum(), [x, *kernel.parameters()])
    assert all(gradient.abs().max() < 100 for gradient in gradients)


def test_great_circle_tells_metres_apart():
    one_metre = np.degrees(1e-3 / RADIUS)
    assert_allclose(GreatCircle(0.5, 1e-3).gram([[52, 13]], [[52 + one_metre, 13]]), math.exp(-1), 1e-6)


def test_a_fit_across_the_date_line_finds_its_lengthscale():
    east = np.c_[rng.uniform(-20, -10, 200), rng.uniform(175, 185, 200)]
    y, wrapped = drawn(GreatCircle(1.5, 200.0), east), east - [0, 360] * (east[:, 1:] > 180)
    model = bk.GPRegressor(GreatCircle()).fit(wrapped, y)
    assert model.kernel_.lengthscale.item() == pytest.approx(200, rel=0.25)
    assert_allclose(model.predict(east), model.predict(wrapped), atol=1e-8)
    with pytest.raises(ValueError, match="Put latitude first"):
        model.predict(east[:, ::-1])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[10, 20], [120, 30]], "latitude 120 at row 1.*Put latitude first"),
        ([[10, 20], [30, 4e5]], "longitude 400000 at row 1.*projected"),
        ([[1, 2, 3], [4, 5, 6]], "two columns"),
        (pd.DataFrame({"Longitude": [2, 13], "Latitude": [48, 52]}), r"\.on\(\['Latitude', 'Longitude'\]\)"),
    ],
)
def test_great_circle_refuses_other_columns(X, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(GreatCircle()).fit(X, [0.0, 1.0])


def test_rotated_is_a_mahalanobis_distance():
    X, angle = rng.normal(size=(12, 3)), np.radians(30)
    axes = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    distances = cdist(X, X, "mahalanobis", VI=axes.T @ np.diag(np.array([3, 0.5, 2]) ** -2) @ axes)
    assert_allclose(Rotated(Matern(0.5, [3, 0.5, 2]), 30).gram(X), np.exp(-distances), atol=1e-7)


def test_rotated_learns_its_angle_in_any_units():
    X = rng.uniform(0, 10, (200, 2))
    y = drawn(Rotated(Matern(2.5, [6.0, 1.0]), 45.0), X)
    model = bk.GPRegressor(Rotated()).fit(X, y)
    longer = int(model.kernel_[0].kernel.lengthscale.argmax())
    assert (model.kernel_.angle.item() + 90 * longer) % 180 == pytest.approx(45, abs=3)
    other = X * [1000, 1] + [5e6, 4e5]
    assert_allclose(bk.GPRegressor(Rotated()).fit(other, y).predict(other), model.predict(X), atol=0.01)
    with pytest.raises(ValueError, match="same in every direction"):
        bk.GPRegressor(Rotated(RBF(2.0))).fit(X, y)


def test_change_point_blends_its_kernels():
    X = rng.normal(size=(12, 2))
    s = expit((X[:, 1] - 0.3) / 0.2)
    expected = np.outer(1 - s, 1 - s) * peer.RBF(2.0)(X) + np.outer(s, s) * 3 * peer.Matern(0.5, nu=1.5)(X)
    kernel = ChangePoint(RBF(2.0), 3 * Matern(1.5, 0.5), location=0.3, width=0.2, column=1)
    assert_allclose(kernel.gram(X), expected, atol=1e-9)


def series(location):
    rng = np.random.default_rng(location)
    t = np.sort(rng.uniform(0, 100, 120))
    return t, np.sin(t / 3) * np.where(t > location, 0.1, 2) + 3 * (t > location) + 0.1 * rng.normal(size=120)


@pytest.mark.parametrize("location", [12, *(pytest.param(t, marks=pytest.mark.slow) for t in (30, 55, 88))])
def test_a_change_is_found_wherever_it_is_among_dates(location, tmp_path):
    (t, y), first = series(location), pd.Timestamp("2020-01-01")
    frame = pd.DataFrame({"shop": ["a", "b"] * 60, "day": first + pd.to_timedelta(t, "D")})
    model = bk.GPRegressor(ChangePoint(RBF().on("day"), RBF().on("day"), column="day")).fit(frame, y)
    found = pd.to_datetime(model.kernel_.location.item(), unit="s")
    assert abs((found - first) / pd.Timedelta(days=1) - location) < 2
    model.save(tmp_path / "model")
    assert_allclose(bk.load(tmp_path / "model").predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    "location", ["2020-01-03", pd.Timestamp("2020-01-03 01:00+01:00"), np.datetime64("2020-01-03")]
)
def test_a_change_may_be_given_as_a_date(location):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=5)})
    constant = bk.kernels.Constant()
    kernel = ChangePoint(constant, constant, location, pd.Timedelta(days=1), column="day")
    s = expit(np.arange(-2, 3))
    assert_allclose(kernel.gram(frame), np.outer(1 - s, 1 - s) + np.outer(s, s))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (ChangePoint(location=2020, column="day"), "Give a date for a column of dates"),
        (ChangePoint(location="2020-01-02", column="number"), "runs from 1 to 3"),
        (ChangePoint(column="shop"), "holds categories"),
        (ChangePoint(column="same"), "is constant"),
        (ChangePoint(column="time"), "Unknown column 'time'"),
    ],
)
def test_change_point_refuses_the_wrong_column(kernel, message):
    days = pd.date_range("2020-01-01", periods=3)
    frame = pd.DataFrame({"day": days, "number": [1, 2, 3], "shop": ["a", "b", "a"], "same": 1.0})
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(kernel).fit(frame, [0.0, 1.0, 3.0])


@pytest.mark.parametrize("counts", ["dot", "minmax"])
def test_tanimoto_on_bits_is_jaccards_index(counts):
    bits = rng.uniform(size=(25, 12)) < 0.3
    bits[:2] = False
    for X in (bits, bits.astype(np.uint8), pd.DataFrame(bits), torch.tensor(bits)):
        assert_allclose(Tanimoto(counts).gram(X), 1 - cdist(bits, bits, "jaccard"))
    x = torch.tensor(bits + 0.0, requires_grad=True)
    assert torch.autograd.grad(Tanimoto(counts)(x).sum(), x)[0].isfinite().all()


def test_tanimoto_on_counts():
    X = rng.poisson(1.0, (40, 8)) + np.eye(40, 8)
    products, pairs = X @ X.T, (X[:, None], X[None])
    expected = {
        "dot": products / (cdist(X, X, "sqeuclidean") + products),
        "minmax": np.minimum(*pairs).sum(-1) / np.maximum(*pairs).sum(-1),
    }
    for counts, matrix in expected.items():
        assert_allclose(Tanimoto(counts).gram(X), matrix)
        assert np.linalg.eigvalsh(Tanimoto(counts).gram(np.r_[X, np.zeros((2, 8))]))[0] > -1e-12


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [GreatCircle(), Rotated(), ChangePoint(), Tanimoto()], ids=repr)
def test_they_serve_every_model(kernel, tmp_path):
    X = rng.uniform(0, 10, (80, 2))
    y = np.sin(X[:, 0] / 3) + X[:, 1] / 5 + 0.05 * rng.normal(size=80)
    for model in (
        bk.GPRegressor(kernel, inference="sparse", max_steps=60),
        bk.GPRegressor(kernel, inference="features", max_steps=60),
        bk.BayesianMKLRegressor([kernel, Linear()], max_steps=60),
        bk.DeepGPRegressor([kernel, RBF()], max_steps=60),
        bk.MKLRegressor([kernel, Linear()]),
    ):
        assert model.fit(X, y).score(X, y) > 0.8
        model.save(tmp_path / "model")
        assert_allclose(bk.load(tmp_path / "model").predict(X), model.predict(X))
