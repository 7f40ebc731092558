"""The scores of `diagnose`, against refits by brute force and against scikit-learn."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import all_features
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.base import is_regressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, log_loss, mean_squared_error, r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale

import bayeskern as bk
from bayeskern.diagnosis import baselines, diagnose, rows
from bayeskern.kernels import RBF, Linear, Spectrum

pytestmark = pytest.mark.filterwarnings("ignore::bayeskern.PoorFitWarning")
SAVED = Path(__file__).parents[1] / "saved" / "1"


def given(**settings):
    """A model with nothing left to learn."""
    usual = {"noise_variance": bk.fixed(0.05), "mean": "zero", "max_steps": 0}
    return bk.GPRegressor(bk.fixed(1.0) * RBF(bk.fixed(1.0)), **usual | settings)


def left_out(K, noise, y):
    """Each row's mean and deviation, from the others."""
    K, found = K + np.diag(noise * np.ones(len(y))), []
    for others, (row,) in LeaveOneOut().split(y):
        weights = np.linalg.solve(K[np.ix_(others, others)], K[others, row])
        found.append((weights @ y[others], np.sqrt(K[row, row] - weights @ K[others, row])))
    return np.transpose(found)


def gram(X):
    return np.exp(-((X[:, None] - X) ** 2).sum(-1) / 2)


@pytest.mark.parametrize("inference", ["exact", "iterative", "sparse"])
@pytest.mark.parametrize("knows_noise", [False, True])
def test_leave_one_out_is_that_of_brute_force(wave, inference, knows_noise):
    X, y = (part[:30] for part in wave)
    known = np.linspace(0, 0.3, 30) if knows_noise else None
    found = given(inference=inference).fit(X, y, noise_variance=known).diagnose()
    mean, deviation = left_out(gram(X), 0.05 + (known if knows_noise else 0), y)
    assert (found.method, found.rows) == ("leave-one-out", 30)
    expected = [mean_squared_error(y, mean) ** 0.5, r2_score(y, mean), norm.logpdf(y, mean, deviation).mean()]
    assert_allclose(found.scores.loc["model", ["rmse", "r2", "log_density"]], expected, rtol=1e-3)
    covered = [np.mean(abs(y - mean) < norm.ppf((1 + p) / 2) * deviation) for p in found.calibration.stated]
    assert_allclose(found.calibration.observed, covered)


def test_several_columns_are_each_left_out_in_their_own_units(wave, monkeypatch):
    monkeypatch.setattr(rows, "MOST_ROWS", 2)
    monkeypatch.setattr(rows, "FEWEST_ROWS", 2)  # so that only some rows are solved for
    X, y = wave[0], np.column_stack([wave[1], 100 * wave[0][:, 2]])
    model = given(noise_variance=bk.fixed([0.05, 30.0])).fit(X, y)
    prior = model.predict(X[:1] + 1e3, return_std=True, noise=False)[1][0] ** 2
    some = rows.KeptRows.of(model._posterior.x, model._posterior.y, 2, diagnose.EFFORT).positions
    errors = [
        (left_out(variance * gram(X), noise, column)[0] - column)[some]
        for variance, noise, column in zip(prior, [0.05, 30.0], y.T, strict=True)
    ]
    assert len(some) == 8
    assert model.diagnose().scores.mae["model"] == pytest.approx(np.abs(errors).mean())


def test_the_baselines_are_scikit_learns(rng):
    X = scale(rng.uniform(size=(20, 1)))
    y = np.sin(3 * X[:, 0]) + X[:, 0] + 0.3 * rng.normal(size=20)
    families = {
        "constant": [DummyRegressor()],
        "linear": [Ridge(20 * ridge) for ridge in baselines.RIDGES],
        "neighbours": [KNeighborsRegressor(min(count, 19)) for count in baselines.NEIGHBOURS],
    }
    scores = given().fit(X, y).diagnose().scores
    for name, models in families.items():
        errors = [mean_squared_error(y, cross_val_predict(each, X, y, cv=LeaveOneOut())) for each in models]
        assert scores.rmse[name] == pytest.approx(min(errors) ** 0.5)


def test_new_rows_are_scored_as_the_model_predicts_them(wave):
    X, y = wave
    model = given(inference="sparse").fit(X[:50], y[:50])
    new_X, new_y, known = (
        np.where(X[50:] > 1.5, np.nan, X[50:]),
        y[50:],
        {"noise_variance": np.arange(30) / 30},
    )
    found, (low, high) = model.diagnose(new_X, new_y, **known), model.predict_interval(new_X, 0.5, **known)
    assert found.method == "held-out"
    assert found.scores.r2["model"] == pytest.approx(model.score(new_X, new_y))
    assert found.scores.log_density["model"] == pytest.approx(model.log_density(new_X, new_y, **known).mean())
    assert found.scores.rmse["constant"] == pytest.approx(np.sqrt(np.mean((new_y - y[:50].mean()) ** 2)))
    assert found.calibration.observed["50% interval"] == np.mean((low <= new_y) & (new_y <= high))
    assert np.isfinite(found.scores.rmse).all()


def test_a_classifier_is_scored_on_its_probabilities(wave):
    X, y = wave[0], np.where(wave[1] > 0, "up", "down")
    model = bk.GPClassifier(n_inducing=16, max_steps=5, random_state=0).fit(X[:50], y[:50])
    found, p = model.diagnose(X[50:], y[50:]), model.predict_proba(X[50:])
    expected = [
        1 - model.score(X[50:], y[50:]),
        2 * brier_score_loss(y[50:] == "up", p[:, 1]),
        -log_loss(y[50:], p),
    ]
    assert_allclose(found.scores.loc["model"], expected)
    assert np.average(found.calibration.stated, weights=found.calibration.rows) == pytest.approx(
        p.max(1).mean()
    )


@pytest.mark.slow
def test_every_model_is_diagnosed_alike_after_saving(model, data, tmp_path):
    model.set_params(max_steps=3).fit(*data).save(tmp_path / "model")
    found = model.diagnose()
    assert found.method == ("cross-validation" if "Deep" in type(model).__name__ else "leave-one-out")
    assert list(found.scores.index) == ["model", "constant", "linear", "neighbours"]
    assert np.isfinite(found.scores.loc["model"]).all()
    assert ("rmse" in found.scores) == is_regressor(model)
    assert repr(bk.load(tmp_path / "model").diagnose()) == repr(found)


def test_a_streaming_model_keeps_a_bounded_sample_and_the_whole_tables_baselines(rng, tmp_path):
    X = rng.uniform(0, 1000, (5000, 1))
    model = bk.GPRegressor(RBF(bk.fixed(30.0)), inference=bk.engines.Sparse(8), batch_size=64, random_state=0)
    model.set_params(max_steps=100).fit(X, np.sin(2 * X[:, 0])).save(tmp_path / "model")
    found = model.diagnose()
    assert found.rows == 1024
    assert found.scores.r2["neighbours"] > 0.9  # a sample of 1,024 would give 0.5
    for twin in bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert repr(twin.diagnose()) == repr(found)


def test_training_errors_are_never_passed_off_as_held_out_ones(wave, monkeypatch):
    model = bk.DeepGPRegressor(inference=all_features(), n_features=4, max_steps=1, random_state=0).fit(*wave)
    monkeypatch.setattr(diagnose, "MOST_REFITTED_ROWS", 10)
    found = model.diagnose()
    assert found.method == "training"
    assert found.scores.r2["model"] == pytest.approx(model.score(*wave))
    assert "has seen these rows" in repr(found)


def test_refits_show_what_leave_one_out_hides(rng):
    X, y = rng.normal(size=(30, 30)), rng.normal(size=30)
    model = bk.GPRegressor(RBF(np.full(30, 5.0)), noise_variance=0.1, max_steps=20).fit(X, y)
    before, state = model.predict(X), torch.get_rng_state()
    found = model.diagnose()
    assert found.method == "cross-validation"
    assert found.scores.r2["model"] < 0.1  # there is nothing to learn
    assert {"too_many_parameters", "narrow_intervals"} <= found.signs.keys()
    assert (model.predict(X) == before).all() and torch.get_rng_state().equal(state)


def test_older_files_give_what_they_can(wave):
    assert bk.load(SAVED / "gp-exact.safetensors").diagnose().method == "leave-one-out"
    sparse = given(inference="sparse").fit(*wave)
    del sparse._kept_rows
    with pytest.raises(ValueError, match=r"diagnose\(X, y\)"):
        sparse.diagnose()
    assert "predict each new row from the others" in repr(sparse.diagnose(*wave))


def test_text_and_objects_are_read_as_what_they_are(rng):
    shop = rng.integers(4, size=60)
    frame = pd.DataFrame({"shop": np.array(list("abcd"))[shop], "gene": [f"ac{'g' * n}t" for n in range(60)]})
    y = 3.0 * (shop % 2) + 0.1 * rng.normal(size=60)
    model = bk.GPRegressor(RBF().on("shop") + Spectrum(2).on("gene"), max_steps=0).fit(frame[:40], y[:40])
    for found in model.diagnose(), model.diagnose(frame[40:], y[40:]):
        assert (found.scores.r2[["linear", "neighbours"]] > 0.98).all()


@pytest.mark.parametrize(
    ("sign", "extra"),
    [
        ("residuals_follow_column", lambda X, noise: np.cos(2 * X[:, 1]) + noise),
        ("residuals_follow_neighbours", lambda X, noise: np.sin(12 * X[:, 0]) + noise),
        ("residuals_follow_order", lambda X, noise: np.convolve(noise, np.ones(4), "same")),
        ("uneven_spread", lambda X, noise: np.exp(X[:, 0]) * noise),
        ("outliers", lambda X, noise: noise + 5 * (np.arange(200) % 40 == 0)),
        (None, lambda X, noise: noise),
    ],
)
def test_what_the_model_misses_is_found_in_its_residuals(sign, extra, rng):
    X = rng.normal(size=(200, 2))
    y = 2 * X[:, 0] + extra(X, 0.3 * rng.normal(size=200))
    found = bk.GPRegressor(Linear().on(0)).fit(X, y).diagnose()
    assert sign in found.signs if sign else not found.signs


def test_the_order_of_a_table_that_is_sorted_by_its_target_is_no_sign(rng):
    X, y = rng.normal(size=(100, 1)), np.sort(rng.normal(size=100))
    assert "row order" not in given().fit(X, y).diagnose().structure.index


@pytest.mark.filterwarnings("ignore:The spread of the targets")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("count", [2, 12])
def test_few_rows_and_constants_give_scores_without_warnings(count):
    found = bk.GPRegressor().fit(np.ones((count, 2)), np.full(count, 3.0)).diagnose()
    assert_allclose(found.scores.rmse, 0, atol=0.1)
    assert set(found.signs) == ({"too_few_rows"} if count < 5 else set())


def test_half_of_the_arguments_and_one_row_are_refused(wave):
    X, y = wave
    model = given().fit(X[:1], y[:1])
    assert model.diagnose(X[1:], y[1:]).rows == 79
    for arguments, message in [((), "one row"), ((X,), "both X and y")]:
        with pytest.raises(ValueError, match=message):
            model.diagnose(*arguments)
