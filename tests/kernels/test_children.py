"""A user's kernel that holds other kernels, and defines only `forward`."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import LogNormal

import bayeskern as bk
from bayeskern import registry
from bayeskern.kernels import RBF, Categorical, Linear, Matern
from bayeskern.registry.catalogue import Catalogue

pytestmark = pytest.mark.filterwarnings("error:.*standardize")
BRIEF = {"max_steps": 5, "random_state": 0}


class Times(bk.Kernel):
    def __init__(self, left, right):
        super().__init__()
        self.left, self.right = left, right

    def forward(self, x, z):
        return self.left(x, z) * self.right.forward(x, z)


class Listed(bk.Kernel):
    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def forward(self, x, z):
        left, right = self.kernels.values() if hasattr(self.kernels, "values") else self.kernels
        return left(x, z) * right(x, z)


class ChangePoint(bk.Kernel):
    def __init__(self, before, after, location=50.0):
        super().__init__()
        self.before, self.after = before, after
        self.location = bk.Parameter.of(location, "location", constraint="real")

    def forward(self, x, z):
        s, t = (torch.sigmoid(rows[..., :1] - self.location) for rows in (x, z))
        return (1 - s) * self.before(x, z) * (1 - t).mT + s * self.after(x, z) * t.mT


HOLDERS = {
    "attributes": Times,
    "list": lambda a, b: Listed([a, b]),
    "tuple": lambda a, b: Listed((a, b)),
    "dict": lambda a, b: Listed({"a": a, "b": b}),
}


@pytest.fixture
def table(rng):
    X = pd.DataFrame({"t": np.linspace(0, 100, 60), "city": ["Oslo", "Lima", "Pune"] * 20})
    X["u"] = rng.normal(size=60)
    return X, np.sin(X.t / 10) + (X.city == "Lima") + 0.1 * rng.normal(size=60)


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_children_with_names_are_fitted_as_in_the_built_in_product(holder, table):
    X, y = table
    ours = bk.GPRegressor(holder(RBF().on("t"), Matern().on(["city", "u"])), **BRIEF).fit(X, y)
    built_in = bk.GPRegressor(RBF().on("t") * Matern().on(["city", "u"]), **BRIEF).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), built_in.predict(X), atol=1e-6)
    np.testing.assert_allclose(ours.kernel_.gram(X[["u", "t", "city"]]), built_in.kernel_.gram(X), atol=1e-6)


def test_children_without_names_see_indicators(table):
    ours, built_in = (bk.GPRegressor(k, **BRIEF).fit(*table) for k in (Times(RBF(), RBF()), RBF() * RBF()))
    np.testing.assert_allclose(ours.predict(table[0]), built_in.predict(table[0]), atol=1e-6)


def test_a_child_on_objects_reads_new_ones():
    X = pd.DataFrame({"dna": ["GATT", "GACA", "TTTT", "ACAT", "CATT", "GGGA"], "u": np.arange(6.0)})
    parts = bk.kernels.Spectrum(2).on("dna"), RBF().on("u")
    ours, built_in = (
        bk.GPRegressor(kernel, **BRIEF).fit(X[:5], X.u[:5]) for kernel in (Times(*parts), parts[0] * parts[1])
    )
    np.testing.assert_allclose(ours.predict(X), built_in.predict(X), atol=1e-6)


def test_a_child_starts_from_the_rows_that_it_is_given(wave):
    class Squared(Times):
        def forward(self, x, z):
            return super().forward(100 * x[..., :2] ** 2, 100 * z[..., :2] ** 2)

    X, y = wave
    ours = bk.GPRegressor(Squared(RBF(), Matern()), **BRIEF).fit(X, y)
    built_in = bk.GPRegressor(RBF() * Matern(), **BRIEF).fit(100 * X[:, :2] ** 2, y)
    np.testing.assert_allclose(ours.predict(X), built_in.predict(100 * X[:, :2] ** 2), atol=1e-6)


def test_a_change_point_learns_a_scale_and_a_lengthscale_for_each_side(rng):
    t = np.linspace(0, 100, 120)
    y = np.where(t < 50, 0.3 * np.sin(t / 8), 3 * np.sin(t / 1.5)) + 0.03 * rng.normal(size=120)
    kernel = ChangePoint(1 * RBF(10.0).on("t"), 1 * RBF(3.0).on("t"))
    before, after = bk.GPRegressor(kernel).fit(pd.DataFrame({"t": t}), y).kernel_[0].child_kernels()
    assert before.lengthscale > 2 * after.lengthscale
    assert after.weights > 10 * before.weights


@pytest.mark.parametrize(
    "estimator",
    [
        lambda k: bk.GPRegressor(k, inference="sparse", n_inducing=8, **BRIEF),
        lambda k: bk.GPRegressor(k, inference="features", n_features=8, **BRIEF),
        lambda k: bk.DeepGPRegressor(k, hidden=(2,), n_features=8, **BRIEF),
        lambda k: bk.BayesianMKLRegressor([k, Linear().on("u")], **BRIEF),
        lambda k: bk.MKLRegressor([k, Linear().on("u")]),
    ],
    ids=["sparse", "features", "deep", "bayesian-mkl", "mkl"],
)
def test_a_change_point_works_in_each_model_and_is_saved(estimator, table, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    bk.register(ChangePoint)
    X, y = table
    model = estimator(ChangePoint(RBF().on("t"), RBF().on("u") + Categorical().on("city"))).fit(X, y)
    model.save(tmp_path / "model")
    assert np.isfinite(model.predict(X)).all()
    np.testing.assert_array_equal(bk.load(tmp_path / "model").predict(X), model.predict(X))


def test_a_shipped_kernel_gives_up_its_name_and_files_tell_the_two_apart(table, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    shipped, (X, y) = bk.kernels.ChangePoint, table
    bk.GPRegressor(shipped().on("t"), max_steps=0).fit(X, y).save(tmp_path / "shipped")
    bk.GPRegressor(ChangePoint(RBF().on("t"), RBF().on("u")), max_steps=0).fit(X, y).save(tmp_path / "own")
    with pytest.raises(ValueError, match=r"register\(ChangePoint\)"):
        bk.load(tmp_path / "own")
    assert bk.register(ChangePoint) is bk.kernels.ChangePoint
    for name, cls in {"shipped": shipped, "own": ChangePoint}.items():
        assert cls in map(type, bk.load(tmp_path / name).kernel_.modules())


def test_a_prior_reaches_a_child_in_a_list(wave):
    tight = bk.Parameter(5.0, prior=LogNormal(np.log(7.0), 1e-3))
    fitted = bk.GPRegressor(Listed([RBF(tight), RBF()])).fit(*wave).kernel_[0]
    assert fitted.kernels[0].lengthscale.item() == pytest.approx(7.0, rel=1e-2)


def test_the_kit_and_the_plots_take_it(table):
    kernel = ChangePoint(RBF(10.0).on("t"), Matern(lengthscale=5.0).on("t"))
    bk.testing.check_kernel(kernel, table[0])
    line = bk.plot.kernel(kernel, table[0].t, at=10.0).lines[0]
    np.testing.assert_allclose(line.get_ydata()[:10], np.exp(-((table[0].t[:10] - 10) ** 2) / 200))


@pytest.mark.parametrize("holder", [*HOLDERS.values(), lambda a, b: a * b], ids=[*HOLDERS, "product"])
def test_replace_rebuilds_an_expression_and_leaves_it_alone(holder, wave):
    X, old, other = wave[0], RBF(2.0), Matern()
    assert holder(old, other).child_kernels() == [old, other]
    expression = 3 * holder(old.on(0), other) + Linear()
    before = expression.gram(X)
    new, written = expression.replace(old, Linear(5.0)), 3 * holder(Linear(5.0).on(0), other) + Linear()
    np.testing.assert_allclose(new.gram(X), written.gram(X))
    np.testing.assert_array_equal(expression.gram(X), before)
    assert repr(new) == repr(written)


def test_a_replaced_child_survives_a_change_of_settings():
    kernel = Times(RBF(), Linear())
    new = copy.deepcopy(kernel.replace(kernel.left, Matern())).set_params(left__nu=0.5)
    assert new.left.nu == 0.5


def test_mistakes_are_named(table):
    with pytest.raises(ValueError, match="child_kernels"):
        (RBF() + Linear()).replace(RBF(), Matern())
    with pytest.raises(TypeError, match="Only a kernel"):
        (kernel := RBF()).replace(kernel, 2.0)
    for kernels in ({0: RBF(), 1: RBF()}, [("first", RBF())]):
        with pytest.warns(UserWarning, match=r"Listed\.kernels will not be fitted"):
            Listed(kernels)
    sliced = type("Sliced", (Times,), {"forward": lambda k, x, z: k.left(x[..., 1:], z[..., 1:])})
    with pytest.raises(ValueError, match="Pass whole rows"):
        bk.GPRegressor(sliced(RBF().on("t"), RBF())).fit(*table)
    standardised = type("Standardised", (Times,), {"standardize": True})
    with pytest.raises(ValueError, match=r"'city'.*standardize = False"):
        bk.GPRegressor(standardised(RBF().on("t"), RBF().on("u"))).fit(*table)
