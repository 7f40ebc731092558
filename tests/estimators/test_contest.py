"""How "auto" chooses an engine for a large table. Here a table of over 100 rows counts as large."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bayeskern as bk
from bayeskern.estimators import contest
from bayeskern.estimators.family import Family


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(Family, "usual_settings", lambda self, rows: {"n_inducing": 10, "exact_rows": 100})
    monkeypatch.setattr(contest, "TRIAL_STEPS", 20)
    monkeypatch.setattr(contest, "FEWEST_STEPS", 30)


def series(rng, frequency):
    X = rng.uniform(size=(200, 1))
    return X, np.sin(frequency * X[:, 0]) + 0.1 * rng.normal(size=200)


def test_fine_detail_gets_neighbours_and_a_warm_start_keeps_them(rng):
    X, y = series(rng, 100)
    model = bk.GPRegressor(max_steps=30, random_state=0, warm_start=True).fit(X, y)
    report, new = model.fit_report_, np.linspace(0.1, 0.9, 99)[:, None]
    assert report.inference == "vecchia" and report.trial["vecchia"] > report.trial["sparse"] + 0.5
    assert report.reason in repr(report) and "held-out" in report.reason
    assert model.score(new, np.sin(100 * new[:, 0])) > 0.9
    assert model.kernel_names_ == ["Matern"] and model.kernel_.lengthscale < 0.2
    model.set_params(max_steps=2).fit(X, y)
    assert model.fit_report_.inference == "vecchia" and "warm start" in model.fit_report_.reason


def test_a_smooth_table_gets_the_very_model_that_it_would_without_a_trial(rng):
    X, y = series(rng, 2)
    chosen, sparse = (
        bk.GPRegressor("RBF", inference=name, max_steps=30, random_state=0).fit(X, y)
        for name in ("auto", "sparse")
    )
    assert chosen.fit_report_.inference == "sparse"
    assert set(chosen.fit_report_.trial) == {"sparse", "vecchia"}
    assert_array_equal(chosen.predict(X), sparse.predict(X))


@pytest.mark.filterwarnings("ignore::bayeskern.PoorFitWarning")
def test_copies_of_rows_do_not_win_the_trial(rng):
    (X, y), drawn = series(rng, 2), rng.integers(200, size=400)
    model = bk.GPRegressor("RBF", max_steps=30, random_state=0).fit(X[drawn], y[drawn])
    assert model.fit_report_.trial["vecchia"] < 1.1  # the true noise allows about 0.9


def test_a_kernel_that_takes_no_batches_still_gets_its_sparse_model(rng):
    class Flat(bk.Kernel):
        standardize = True

        def forward(self, x, z):
            return (-(x[:, None, :] - z[None, :, :]).square().sum(-1)).exp()

        def diag(self, x):
            return x.new_ones(len(x))

    report = bk.GPRegressor(Flat(), max_steps=30, random_state=0).fit(*series(rng, 2)).fit_report_
    assert report.inference == "sparse" and "check_kernel" in report.reason


@pytest.mark.parametrize(
    ("rows", "settings", "engine", "reason"),
    [
        (100, {}, "exact", "small"),
        (200, {"n_inducing": 5}, "sparse", "setting"),
        (200, {}, "sparse", "limit"),
    ],
)
def test_without_a_trial_the_report_says_why(rng, rows, settings, engine, reason):
    X, y = series(rng, 100)
    report = bk.GPRegressor(max_steps=1, **settings).fit(X[:rows], y[:rows]).fit_report_
    assert report.inference == engine and reason in report.reason and "trial" not in report
