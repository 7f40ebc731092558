"""What holds for every registered strategy, and that `check_strategy` catches mistakes."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import with_slow
from sklearn.datasets import load_iris

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.testing import check_strategy

NAMES = bk.available("strategies")
ESTIMATORS = {"classification": bk.MKLClassifier, "regression": bk.MKLRegressor}
CASES = [(name, task) for name in NAMES for task in getattr(bk.strategies, name).tasks]


@pytest.mark.parametrize("name", with_slow(NAMES, set(NAMES) - {"Uniform", "LpNorm", "EasyMKL"}))
def test_conformance(name):
    check_strategy(getattr(bk.strategies, name)())


@pytest.mark.parametrize("name", [name for name, task in CASES if task == "classification"])
@pytest.mark.slow
def test_three_classes_with_text_labels(name):
    iris = load_iris(as_frame=True)
    X, y = iris.data, iris.target_names[iris.target]
    model = bk.MKLClassifier(strategy=name).fit(X[::2], y[::2])
    probabilities = model.predict_proba(X[1::2])
    assert model.score(X[1::2], y[1::2]) > 0.88
    assert (model.classes_[probabilities.argmax(1)] == model.predict(X[1::2])).all()
    np.testing.assert_allclose(probabilities.sum(1), 1)


@pytest.mark.parametrize(("name", "task"), CASES)
@pytest.mark.slow
def test_degenerate_tables_give_finite_predictions(name, task, rng):
    x = rng.normal(size=12)
    tables = [
        (x[:2, None], [0, 1]),
        (np.ones((12, 2)), x > 0),
        (np.c_[x, x, np.zeros(12)].repeat(2, 0), (x > 0).repeat(2)),
        (pd.DataFrame({"text": list("abc") * 4}), [0, 1, 1] * 4),
        (x[:, None], np.full(12, 0.1) if task == "regression" else [0] * 11 + [1]),
    ]
    for X, y in tables:
        model = ESTIMATORS[task](strategy=name).fit(X, np.array(y) * 1)
        assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
        assert np.isfinite(model.summary()).all(axis=None)


@pytest.mark.parametrize(("name", "task"), CASES)
@pytest.mark.slow
def test_a_gp_takes_the_learned_kernel_unless_it_is_signed(name, task, wave):
    X, y = wave[0][:40], wave[1][:40]
    model = ESTIMATORS[task](strategy=name).fit(X, y if task == "regression" else y > 0)
    gp = bk.GPRegressor(model.kernel_, max_steps=15)
    if (model.kernel_weights_ < 0).any():
        assert name in ("SDP", "BEMKL")
        with pytest.raises(ValueError, match="negative weights"):
            gp.fit(X, y)
    else:
        assert gp.fit(X, y).score(X, y) > 0.2


@pytest.mark.cuda
@pytest.mark.parametrize("case", with_slow(CASES, [("BEMKL", "classification")]), ids="-".join)
def test_cuda_scores_as_the_cpu_does(case, wave):
    name, task = case
    X, y = wave[0], wave[1] if task == "regression" else wave[1] > 0
    models = [ESTIMATORS[task](strategy=name, device=device, random_state=0) for device in ("cpu", "cuda")]
    cpu, cuda = (model.fit(X, y).score(X, y) for model in models)
    assert cuda == pytest.approx(cpu, abs=0.05)
    assert models[0].to("cuda").score(X, y) == pytest.approx(cpu)


class ReturnsWeights(bk.Strategy):
    def learn(self, problem):
        return np.ones(len(problem.kernels))


class Forgets(bk.Strategy):
    def learn(self, problem):
        return problem.combination(np.zeros(len(problem.kernels)))


class Unseeded(bk.Strategy):
    def learn(self, problem):
        return problem.combination(0.5 + np.random.default_rng().random(len(problem.kernels)))


class AssumesUnits(bk.Strategy):
    def learn(self, problem):
        return RBF(2.0).on([0, 1])


class NegativeGap(bk.Strategy):
    def learn(self, problem):
        problem.report(duality_gap=-1.0)
        return problem.combination(torch.ones(len(problem.kernels)))


class Misnamed(bk.Strategy):
    tasks = ("classify",)


@pytest.mark.parametrize(
    ("strategy", "fault"),
    [
        (ReturnsWeights, "fit check.*must return a kernel"),
        (Forgets, "accuracy"),
        (Unseeded, "repeatability"),
        (AssumesUnits, "units"),
        (NegativeGap, "report"),
        (Misnamed, "settings"),
    ],
)
def test_the_kit_names_a_mistake(strategy, fault):
    with pytest.raises(AssertionError, match=f"{strategy.__name__} fails the .*{fault}"):
        check_strategy(strategy())
