import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import bayeskern as bk
from bayeskern.kernels import (
    RBF,
    ArcCosine,
    Categorical,
    Constant,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
)

X = np.random.default_rng(0).normal(size=(12, 3))
Z = np.random.default_rng(1).normal(size=(5, 3))
close = np.testing.assert_allclose

OUTER = [
    RBF(1.5),
    Matern(0.5),
    Matern(2.5, 2.0),
    RationalQuadratic(),
    Linear(0.5),
    Polynomial(2, 0.2),
    Constant(),
]
OUTER += [ArcCosine(0), ArcCosine(1, bias_variance=0.5)]
outer_kernels = st.sampled_from(OUTER).map(copy.deepcopy)
expressions = st.recursive(
    outer_kernels | st.builds(Periodic, st.just(1.3)),
    lambda kernels: st.one_of(
        st.builds(lambda a, b: a + b, kernels, kernels),
        st.builds(lambda a, b: a * b, kernels, kernels),
        st.builds(lambda a, b: a @ b, outer_kernels, kernels),
        kernels.map(lambda k: 2.5 * k),
        kernels.map(lambda k: k**2),
        kernels.map(lambda k: k.normalize()),
        kernels.map(lambda k: k.on([-1, 0])),
    ),
    max_leaves=4,
)


def test_sum_product_and_power():
    a, b = RBF(2.0), Linear()
    A, B = a.gram(X, Z), b.gram(X, Z)
    close((a + b).gram(X, Z), A + B)
    close((3 * a + b * np.float64(0.5)).gram(X, Z), 3 * A + B / 2)
    close((2 * (3 * a + b)).gram(X, Z), 6 * A + 2 * B)
    close(((2 * a) * (3 * b)).gram(X, Z), 6 * A * B)
    close(((a + b) ** 3).gram(X, Z), (A + B) ** 3)
    close(sum([a, b, a]).gram(X, Z), 2 * A + B)


@pytest.mark.parametrize(
    "outer", [*OUTER, RBF() + Linear(), RBF() * Linear() ** 2, ArcCosine() @ RBF()], ids=repr
)
def test_composition_is_the_outer_kernel_on_explicit_features(outer):
    def quadratic(rows):
        return np.einsum("ni,nj->nij", rows, rows).reshape(len(rows), -1)

    close((outer @ Linear()).gram(X, Z), outer.gram(X, Z), rtol=1e-9)
    close((outer @ Linear() ** 2).gram(X, Z), outer.gram(quadratic(X), quadratic(Z)), rtol=1e-9, atol=1e-12)


def test_iterate_makes_independent_layers_and_binds_only_the_first():
    deep = RBF([2.0, 3.0]).on([0, 2]).iterate(3)
    close(deep.gram(X), (RBF() @ RBF() @ RBF([2.0, 3.0])).gram(X[:, [0, 2]]))
    assert len(list(deep.parameters())) == 3


def test_columns_by_name_or_position():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    expected = RBF([1.0, 2.0]).gram(X[:, [2, 0]])
    for columns in (["c", "a"], [2, 0], ["c", 0], pd.Index(["c", "a"]), np.array([-1, 0])):
        close(RBF([1.0, 2.0]).on(columns).gram(frame), expected)
    close(RBF([1.0, 2.0]).on(["c", "a"]).gram(frame[["b", "a", "c"]]), expected)
    close(
        (RBF().on("c") * Linear().on(0)).on(["b", "c"]).gram(frame),
        RBF().gram(X[:, 2:]) * np.outer(X[:, 1], X[:, 1]),
    )


def test_warp_casts_to_and_from_the_network():
    network = torch.nn.Linear(3, 2)
    matrix = RBF().warp(network)(X)
    close(matrix.detach(), RBF().gram(network(torch.tensor(X).float())), rtol=1e-6)
    matrix.sum().backward()
    assert matrix.dtype == torch.float64
    assert network.weight.grad.abs().sum() > 0


def test_unnamed_sums_flatten_and_named_ones_do_not():
    assert ((RBF() + Linear()) + (RBF().on("age") + RBF())).names == ["RBF", "Linear", "RBF[age]", "RBF 2"]
    kernel = (RBF(2.0) + Linear()).named("trend") + (3 * Periodic() * RBF()).named("season")
    assert kernel.names == ["trend", "season"]
    assert kernel.weights.tolist() == [1, 3]
    assert kernel["trend"][0][0].lengthscale == 2


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: RBF() - Linear(), "positive semi-definite"),
        (lambda: -RBF(), "positive semi-definite"),
        (lambda: -2 * RBF(), "positive semi-definite"),
        (lambda: RBF() ** 0.5, "positive semi-definite"),
        (lambda: RBF() + 1.0, "Constant"),
        (lambda: RBF() + Linear, r"Linear\(\), an instance"),
        (lambda: Periodic() @ RBF(), "coordinates"),
        (lambda: Categorical() @ RBF(), "coordinates"),
        (lambda: RBF([1.0, 2.0]) @ RBF(), "coordinates"),
        (lambda: RBF().on([0]) @ RBF(), "coordinates"),
        (lambda: (RBF() + Linear(centre=1.0)) @ RBF(), "coordinates"),
        (lambda: RBF().iterate(0), "depth"),
        (lambda: RBF().named("a") + Linear().named("a"), "Two terms are named 'a'"),
        (lambda: RBF().on([]), "one or more"),
        (lambda: RBF().on([True, False]), "names or positions"),
        (lambda: RBF().on(3).gram(X), "Column 3 is out of range"),
        (lambda: RBF().on("age").gram(X), "Pass a data frame"),
        (lambda: RBF().on("age").gram(pd.DataFrame({"Age": [1]})), r"Unknown column 'age'.*\['Age'\]"),
        (lambda: RBF().set_params(length=1), "no setting 'length'"),
    ],
)
def test_what_is_no_kernel_is_refused(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize(
    "text",
    [
        "3 * RBF(lengthscale=2.0) + Linear()",
        "(RBF() + Linear()).named('trend') + Periodic(period=fixed(1.0)) * RBF()",
        "ArcCosine(degree=1) @ (RBF() * Linear()).on(['a', 0])",
        "(Matern(nu=0.5) ** 2).normalize()",
    ],
)
def test_repr_is_the_expression(text):
    assert repr(eval(text, {"fixed": bk.fixed}, globals())) == text


def test_copies_keep_sharing_and_hash_alike():
    shared = RBF(bk.Parameter(2.0, prior=torch.distributions.Gamma(2.0, 1.0)))
    kernel = shared.on(0) + shared.on(1)
    for twin in (clone(kernel), pickle.loads(pickle.dumps(kernel))):
        assert twin[0][0] is twin[1][0] is not shared
        assert repr(twin) == repr(kernel)
    assert joblib.hash(copy.deepcopy(kernel)) == joblib.hash(kernel)


def test_settings_reach_into_an_expression():
    kernel = 2 * RBF(1.0).on([0]).named("smooth") + Matern() * Linear()
    kernel.set_params(smooth__lengthscale=3.0, **{"1__0__nu": 0.5})
    close(kernel.gram(X), (2 * RBF(3.0).on([0]) + Matern(0.5) * Linear()).gram(X))


@given(expressions)
def test_any_expression_is_a_kernel(kernel):
    x = torch.tensor(np.vstack([X, X[:2], -X[:1], np.zeros((1, 3))]), requires_grad=True)
    matrix = kernel(x)
    scale = matrix.abs().max().item()
    close(matrix.detach(), matrix.detach().T, atol=1e-9 * scale)
    close(kernel.diag(x).detach(), matrix.detach().diagonal(), atol=1e-9 * scale)
    assert torch.linalg.eigvalsh(matrix)[0] > -1e-7 * scale
    (matrix.sum() + x.sum()).backward()
    assert all(
        tensor.grad.isfinite().all() for tensor in (x, *kernel.parameters()) if tensor.grad is not None
    )


@given(expressions)
def test_any_expression_has_the_gradient_of_finite_differences(kernel):
    x, z, step = torch.tensor(X, requires_grad=True), torch.tensor(Z), 1e-6 * torch.tensor(X[::-1].copy())
    total = kernel(x, z).sum() + 0 * x.sum()
    slope = (torch.autograd.grad(total, x)[0] * step).sum()
    change = (kernel(x + step, z) - kernel(x - step, z)).sum() / 2
    close(slope, change.item(), rtol=1e-4, atol=1e-12 * kernel(x, z).abs().sum().item())


@settings(max_examples=20)
@given(expressions)
def test_any_expression_comes_back_from_a_file(tmp_path_factory, kernel):
    path = tmp_path_factory.mktemp("expression") / "model"
    model = bk.GPRegressor(kernel, max_steps=0).fit(X, X[:, 0])
    model.save(path)
    loaded = bk.load(path)
    np.testing.assert_array_equal(loaded.kernel.gram(X, Z), kernel.gram(X, Z))
    np.testing.assert_array_equal(loaded.predict(Z, return_std=True), model.predict(Z, return_std=True))
    assert repr(loaded.kernel_) == repr(model.kernel_)


@given(expressions)
def test_any_expression_is_rebuilt_by_its_repr(kernel):
    close(eval(repr(kernel)).gram(X, Z), kernel.gram(X, Z), rtol=1e-9, atol=1e-12)
