"""What a kernel that defines only `forward` is given: the user's units, standardised columns, or indices."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist

import bayeskern as bk
from bayeskern import registry
from bayeskern.kernels import RBF, Categorical
from bayeskern.registry.catalogue import Catalogue

pytestmark = pytest.mark.filterwarnings("error:.*standardize")
BRIEF = {"max_steps": 5, "random_state": 0}


class Bell(bk.Kernel):
    def __init__(self, width=None):
        super().__init__()
        self.width = bk.Parameter.of(width, "width")

    def forward(self, x, z):
        return torch.exp(-0.5 * (x.unsqueeze(-2) - z.unsqueeze(-3)).square().sum(-1) / self.width**2)


class GreatCircle(bk.Kernel):
    def forward(self, x, z):
        return torch.exp(torch.deg2rad(x - z.mT).cos() - 1)


class Tanimoto(bk.Kernel):
    def forward(self, x, z):
        both = x @ z.mT
        return both / (x.square().sum(-1)[..., :, None] + z.square().sum(-1)[..., None, :] - both)


def declaring(cls, standardize):
    return type(cls.__name__, (cls,), {"standardize": standardize})


@pytest.fixture
def series(rng):
    x = rng.uniform(0, 60, (60, 1))
    return x, np.sin(x[:, 0]) + 0.1 * rng.normal(size=60)


def test_a_bell_curve_with_a_fixed_width_is_the_built_in_rbf(series):
    ours, built_in = (bk.GPRegressor(cls(bk.fixed(1.5))).fit(*series) for cls in (Bell, RBF))
    np.testing.assert_allclose(ours.predict(series[0] + 0.3), built_in.predict(series[0] + 0.3), atol=1e-5)


def test_a_declaration_overrules_a_given_value(series):
    x, y = series
    ours = bk.GPRegressor(declaring(Bell, True)(bk.fixed(0.1)), **BRIEF).fit(x, y)
    built_in = bk.GPRegressor(RBF(bk.fixed(0.1 * x.std())), **BRIEF).fit(x, y)
    np.testing.assert_allclose(ours.predict(x), built_in.predict(x), atol=1e-5)


def test_an_undeclared_kernel_is_standardised_with_a_warning(series):
    with pytest.warns(UserWarning, match="Bell .*standardize = True.*standardize = False"):
        undeclared = bk.GPRegressor(Bell(), **BRIEF).fit(*series)
    declared = bk.GPRegressor(declaring(Bell, True)(), **BRIEF).fit(*series)
    np.testing.assert_array_equal(undeclared.predict(series[0]), declared.predict(series[0]))


def test_longitudes_meet_at_the_date_line(rng):
    x = rng.uniform(-180, 180, (40, 1))
    y = np.sin(np.deg2rad(x[:, 0]) + 1)
    east, west = bk.GPRegressor(declaring(GreatCircle, False)(), **BRIEF).fit(x, y).predict([[180], [-180]])
    assert east == pytest.approx(west)
    with pytest.warns(UserWarning, match="standardize = False"):
        bk.GPRegressor(GreatCircle(), **BRIEF).fit(x, y)


def test_tanimoto_sees_bits(rng):
    bits = rng.random((30, 20)) < 0.4
    fitted = bk.GPRegressor(declaring(Tanimoto, False)(), **BRIEF).fit(bits, bits.sum(1)).kernel_[0]
    np.testing.assert_allclose(fitted.gram(bits), 1 - cdist(bits, bits, "jaccard"))
    with pytest.warns(UserWarning, match="standardize = False"):
        bk.GPRegressor(Tanimoto(), **BRIEF).fit(bits, bits.sum(1))


def test_no_shipped_kernel_leaves_its_units_unsaid():
    from example_plugin import BandLimited

    shipped = [getattr(bk.kernels, name) for name in bk.available("kernels")]
    for cls in [BandLimited, *(cls for cls in shipped if cls.__module__.startswith("bayeskern"))]:
        assert cls.discrete or cls.standardize is not None or cls.initialize is not bk.Kernel.initialize


TABLE = np.array([[1.0, 0.5, 0.1], [0.5, 2.0, 0.2], [0.1, 0.2, 3.0]])


class ByTask(bk.Kernel):
    discrete = True

    def __init__(self):
        super().__init__()
        self.table = bk.fixed(TABLE)

    def forward(self, x, z):
        return self.table[x.long(), z.long().mT]


class Learned(bk.Kernel):
    discrete = True

    def __init__(self):
        super().__init__()
        self.loadings = bk.Parameter.of(None, "loadings", constraint="real")

    def initialize_categories(self, counts):
        self.parameter("loadings").start_at(torch.ones(counts[0]))

    def forward(self, x, z):
        return self.loadings[x.long()] * self.loadings[z.long()].mT


class Equal(bk.Kernel):
    discrete = True

    def forward(self, x, z):
        return (x.unsqueeze(-2) == z.unsqueeze(-3)).all(-1).to(x.dtype)


@pytest.fixture
def tasks(rng):
    X = pd.DataFrame({"t": rng.uniform(0, 6, 60), "task": ["c", "a", "b"] * 20})
    return X, X.task.map({"a": 1, "b": 2, "c": -1}) * np.sin(X.t) + 0.05 * rng.normal(size=60)


def test_a_discrete_kernel_gets_indices_in_sorted_order_and_keeps_them(tasks):
    X, y = tasks
    fitted = bk.GPRegressor(ByTask().on("task"), **BRIEF).fit(X, y).kernel_[0]
    np.testing.assert_array_equal(fitted.gram(X[:3]), TABLE[np.ix_([2, 0, 1], [2, 0, 1])])
    np.testing.assert_array_equal(fitted.gram(X[:1]), [[3.0]])


@pytest.mark.parametrize("labels", ["abc", range(3)], ids=["text", "numbers"])
def test_a_kernel_is_told_the_count_and_learns_each_task(tasks, labels, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    bk.register(Learned)
    X, y = tasks
    X = X.assign(task=X.task.map(dict(zip("abc", labels, strict=True))))
    model = bk.GPRegressor(Learned().on("task") * RBF().on("t")).fit(X, y)
    loadings = model.kernel_[0][0].loadings.detach()
    np.testing.assert_allclose(loadings / loadings[0], [1, 2, -1], atol=0.1)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(bk.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_an_unseen_category_without_an_entry_is_named(tasks, inference):
    X, y = tasks
    model = bk.GPRegressor(ByTask().on("task") * RBF().on("t"), inference=inference, **BRIEF).fit(X, y)
    with pytest.raises(ValueError, match="'task' has a category that the fit did not see"):
        model.predict(X.assign(task="d"))


def test_unseen_categories_differ_from_all_others(tasks):
    X, y = tasks
    X = X.assign(t=X.t.round(), shop=["x", "y"] * 30)
    new = pd.DataFrame({"t": 1.0, "task": ["a", "d", "e", "d"], "shop": "x"})
    for kernel in (Equal(), Categorical()):
        fitted = bk.GPRegressor(kernel, **BRIEF).fit(X, y).kernel_[0]
        np.testing.assert_array_equal(fitted.gram(new), np.equal.outer([0, 1, 2, 1], [0, 1, 2, 1]))


def test_the_kit_tells_a_kernel_its_counts_and_checks_declarations(tasks):
    bk.testing.check_kernel(Learned().on(0))
    bk.testing.check_kernel(Learned().on("task"), tasks[0])
    with pytest.raises(AssertionError, match="never standardised"):
        bk.testing.check_kernel(declaring(Equal, True)())
