"""What every machine in `bayeskern.estimators.machines` promises as an estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import bayeskern as bk
from bayeskern.estimators.machines import base, ica, rvm
from bayeskern.kernels import RBF, ArcCosine, Categorical, Linear

ON_ROWS = [
    bk.RVMRegressor(),
    bk.RVMClassifier(),
    bk.KernelLDA(),
    bk.KernelCCA(),
    bk.RandomFeatures(random_state=0),
]
ALL = [*ON_ROWS, bk.KernelICA(n_components=2)]


def name(machine):
    return type(machine).__name__


@pytest.fixture(params=ALL, ids=name)
def machine(request):
    return clone(request.param)


@pytest.fixture(params=ON_ROWS, ids=name)
def on_rows(request):
    """A machine whose kernel sees the table's rows; that of ICA sees the sources."""
    machine = clone(request.param)
    return machine.set_params(kernel_y="Linear") if isinstance(machine, bk.KernelCCA) else machine


def target(machine, y):
    return np.where(y > np.median(y), "up", "down") if is_classifier(machine) else y


def outputs(machine, X):
    if isinstance(machine, bk.RVMRegressor):
        return np.column_stack(machine.predict(X, return_std=True))
    return machine.predict_proba(X) if is_classifier(machine) else machine.transform(X)


def held_out_score(machine, X, y, cut):
    model = machine if hasattr(machine, "score") else make_pipeline(machine, Ridge(0.1))
    y = target(machine, np.asarray(y))
    return model.fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.slow
def test_scikit_learns_checks(machine):
    skipped = {result["check_name"] for result in check_estimator(machine) if result["status"] != "passed"}
    assert skipped <= {"check_array_api_input"}


def test_units_and_origins_do_not_matter(machine, wave):
    X, y = wave[0], target(machine, wave[1])
    plain = outputs(machine.fit(X[:60], y[:60]), X[60:])
    X, y = X * [1e6, 1e-6, 3] + [1e9, 0, -2000], target(machine, 1e5 * wave[1] + 1e8)
    moved = outputs(machine.fit(X[:60], y[:60]), X[60:])
    moved = (moved - [1e8, 0]) / 1e5 if isinstance(machine, bk.RVMRegressor) else moved
    np.testing.assert_allclose(moved, plain, atol=1e-4)


def test_a_row_depends_on_neither_the_chunk_nor_the_other_rows(machine, wave, monkeypatch):
    X, y = wave[0], target(machine, wave[1])
    together = outputs(machine.fit(X, y), X)
    monkeypatch.setattr(base, "CHUNK", 33)
    np.testing.assert_allclose(outputs(machine, X[::-1])[::-1], together, atol=1e-8)
    np.testing.assert_allclose(outputs(pickle.loads(pickle.dumps(machine)), X[5:6]), together[5:6], atol=1e-8)
    np.testing.assert_allclose(outputs(machine.fit(X, y), X), together, atol=1e-5)


def test_the_given_kernel_and_the_global_generator_are_unchanged(machine, wave):
    kernel = RBF() + ArcCosine() @ RBF(2.0)
    before, state = pickle.dumps(kernel), torch.get_rng_state()
    machine.set_params(kernel=kernel).fit(wave[0], target(machine, wave[1]))
    assert machine.kernel is kernel and pickle.dumps(kernel) == before
    assert torch.equal(torch.get_rng_state(), state)
    assert machine.kernel_[0].parameter("lengthscale").is_set


def test_a_failed_fit_changes_nothing(machine, wave):
    X, y = wave[0], target(machine, wave[1])
    with pytest.raises(ValueError, match="lengthscale has shape"):
        machine.set_params(kernel=RBF([1.0] * 7)).fit(X, y)
    with pytest.raises(NotFittedError):
        outputs(machine, X)
    before = outputs(machine.set_params(kernel="RBF").fit(X, y), X)
    with pytest.raises(ValueError, match="lengthscale has shape"):
        machine.set_params(kernel=RBF([1.0] * 7)).fit(X[:, :2], y)
    np.testing.assert_array_equal(outputs(machine, X), before)


def test_a_raw_frame(on_rows, rng):
    frame = pd.DataFrame(
        {"price": rng.uniform(0, 1e6, 120), "city": rng.choice(["Oslo", "Lima", "Pune"], 120)}
    )
    y = frame.price / 1e6 + (frame.city == "Lima") + 0.03 * rng.normal(size=120)
    frame["same"] = 7.0
    assert held_out_score(on_rows, frame, y, 90) > 0.85
    assert np.isfinite(outputs(on_rows, frame.assign(city="Bonn", same=8.0))).all()
    kernel = RBF().on("price") + Categorical().on("city")
    assert held_out_score(on_rows.set_params(kernel=kernel), frame, y, 90) > 0.85


def test_strings(on_rows, rng):
    texts = ["".join(rng.choice(list("acgt"), 12)) + ["gattaca", "ccgcggc"][row % 2] for row in range(90)]
    texts[-1] += "xyz"  # widens the vocabulary after the fit
    on_rows.set_params(kernel=bk.kernels.Spectrum(3).normalize())
    assert held_out_score(on_rows, texts, np.arange(90) % 2 + 1e-3 * rng.normal(size=90), 60) > 0.75
    np.testing.assert_allclose(outputs(on_rows, texts[-2:-1]), outputs(on_rows, texts)[-2:-1], atol=1e-8)


def test_grid_search_reaches_the_kernel(on_rows, wave):
    model = on_rows if hasattr(on_rows, "score") else make_pipeline(on_rows, Ridge(0.1))
    setting = "kernel__lengthscale" if model is on_rows else "randomfeatures__kernel__lengthscale"
    search = GridSearchCV(model, {setting: [0.01, 1.5]}, cv=2).fit(wave[0], target(on_rows, wave[1]))
    assert search.best_params_ == {setting: 1.5}


@pytest.mark.parametrize("machine", [m for m in ALL if hasattr(m, "transform")], ids=name, indirect=True)
def test_transformers_name_their_columns(machine, wave):
    frame = pd.DataFrame(wave[0], columns=list("abc"), index=range(100, 180))
    result = machine.set_output(transform="pandas").fit_transform(frame, target(machine, wave[1]))
    assert result.index.equals(frame.index)
    assert list(result) == [f"{name(machine).lower()}{column}" for column in range(result.shape[1])]


@pytest.mark.parametrize("machine", [m for m in ALL if name(m) != "RandomFeatures"], ids=name, indirect=True)
def test_too_many_rows_are_refused(machine):
    with pytest.raises(ValueError, match=r"at most [\d,]+ rows; got 60,000"):
        machine.fit(np.zeros((60_000, 2)), np.arange(60_000) % 2)


class Undefined(bk.Kernel):
    """The logarithm fails five deviations below the training mean."""

    def forward(self, x, z):
        return RBF().forward((x + 5).log(), (z + 5).log())


def test_a_row_where_the_kernel_is_undefined_is_named(on_rows, wave):
    on_rows.set_params(kernel=Undefined()).fit(wave[0], target(on_rows, wave[1]))
    with pytest.raises(ValueError, match="row 1 is NaN"):
        outputs(on_rows, [[0, 0, 0], [-99, 0, 0]])


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (bk.RVMRegressor(cv=1), "cv must be a whole number of at least 2"),
        (bk.KernelLDA(n_components=2), "give at most 1"),
        (bk.KernelLDA(ridge=0), "ridge must be a number above 0"),
        (bk.KernelLDA("Constant"), "sees no difference between the rows"),
        (bk.KernelCCA("Linear", n_components=2), "has rank 1"),
        (bk.KernelCCA(RBF().on(0)), "Give kernel_y too"),
        (bk.KernelCCA(RBF([1.0, 1.0, 1.0])), "In the second table"),
        (bk.KernelICA(Linear()), "Use a non-linear kernel"),
        (bk.KernelICA(n_components=4), "has rank 3"),
        (bk.RandomFeatures(sampling="halton"), "Unknown sampling"),
    ],
    indirect=["machine"],
)
def test_bad_settings_are_explained(machine, message, wave):
    with pytest.raises(ValueError, match=message):
        machine.fit(wave[0], target(machine, wave[1]))


@pytest.mark.parametrize(("module", "estimator"), [(rvm, bk.RVMRegressor), (ica, bk.KernelICA)])
def test_only_a_limit_that_the_user_did_not_set_warns(module, estimator, wave, monkeypatch, recwarn):
    assert estimator(max_time=1e-6).fit(*wave).fit_report_.stopped_by == "max_time"
    assert not recwarn
    monkeypatch.setattr(module, "MAX_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        estimator().fit(*wave)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(machine, wave):
    X, y = wave[0], target(machine, wave[1])
    cpu, cuda = (outputs(machine.set_params(device=device).fit(X, y), X) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=1e-3)
    for device in ("cpu", "cuda"):
        np.testing.assert_allclose(outputs(machine.to(device), X), cuda, atol=1e-8)
