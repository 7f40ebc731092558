"""`max_time` on a clock that moves only when work is done, by what that work is said to cost."""

from collections import Counter

import numpy as np
import pytest

import bayeskern as bk
from bayeskern.engines import SparseGP
from bayeskern.engines.sites import Sites
from bayeskern.training.run import Run
from bayeskern.training.svi import SVI
from bayeskern.workers import Team


@pytest.fixture
def clock(monkeypatch):
    """The seconds so far, by kind of work."""
    monkeypatch.setattr(Team, "now", lambda _: seconds.total())
    return (seconds := Counter())


@pytest.fixture
def costs(clock, monkeypatch):
    def charge(owner, method, seconds):
        work = getattr(owner, method)

        def timed(*arguments, **options):
            clock[method] += seconds(*arguments) if callable(seconds) else seconds
            return work(*arguments, **options)

        monkeypatch.setattr(owner, method, timed)

    return charge


def steps_until_stopped(run, clock, first, later):
    while run.goes_on():
        clock["step"] += later if run.steps else first
        run.steps += 1
    return run.steps


@pytest.mark.parametrize(
    ("estimator", "pass_seconds"),
    [(bk.GPClassifier, 0.5), (bk.GPClassifier, 6.0), (bk.BayesianMKLClassifier, 4.0)],
)
def test_slow_passes_leave_the_time_to_steps(estimator, pass_seconds, wave, clock, costs):
    costs(Sites, "fit", pass_seconds)
    costs(SVI, "step", 0.5)
    costs(SparseGP, "conditional", 0.06)
    costs(SparseGP, "leave_one_out", 0.2)
    model = estimator(n_inducing=8, max_time=20, random_state=0).fit(wave[0], np.arange(80) % 3)
    assert model.fit_report_.stopped_by == "max_time"
    assert 18 < clock.total() <= 1.2 * 20 + 2
    assert clock["step"] >= 8 and clock["step"] + clock["fit"] >= 16


def test_without_a_limit_slow_passes_change_nothing(wave, clock, costs):
    model = bk.GPClassifier(n_inducing=8, max_steps=3, random_state=0)
    expected = model.fit(wave[0], wave[1] > 0).predict_proba(wave[0])
    costs(Sites, "fit", 1000.0)
    np.testing.assert_array_equal(model.fit(wave[0], wave[1] > 0).predict_proba(wave[0]), expected)


def test_the_passes_and_the_correction_take_the_rows_that_there_is_time_for(rng, clock, costs):
    costs(SparseGP, "covariances", lambda model, x, *_: len(x) / 2000)
    X = rng.normal(size=(60_000, 1))
    model = bk.BayesianMKLRegressor(n_inducing=8, max_time=10, random_state=0).fit(X, np.sin(X[:, 0]))
    assert 7 < clock.total() <= 1.2 * 10 + 2
    assert model.score(X[:100], np.sin(X[:100, 0])) > 0.9


def test_slow_steps_end_early_enough_for_the_closing_work(clock):
    run = Run(10**6, max_time=20)
    run.closing_steps = 5
    assert 18 <= 2 * (steps_until_stopped(run, clock, 2.0, 2.0) + 5) <= 1.2 * 20 + 2


def test_a_slow_first_step_takes_no_time_from_the_rest(clock):
    run = Run(10**6, max_time=5)
    run.closing_steps = 17
    assert steps_until_stopped(run, clock, 1.0, 1 / 64) == 1 + 4 * 64
