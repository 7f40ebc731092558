"""Ctrl-C, checkpoints, and losses that stop being finite."""

import math
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from conftest import small, with_slow
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.kernels import RBF, Linear


class Killed(BaseException):
    """Nothing catches it, so it leaves the disk as a kill would."""


@contextmanager
def raising(error, at=math.inf, function="generate"):
    """Raise on entering the function for the `at`th time. Yields a list with an entry for each call."""
    calls = []

    def watch(frame, event, argument):
        if event == "call" and frame.f_code.co_name == function:
            calls.append(None)
            if len(calls) == at:
                raise error

    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("bayeskern.training.checkpoint.LEAST_PAUSE", 0)
    monkeypatch.setattr("bayeskern.training.checkpoint.PAUSE_RATIO", 0)
    return tmp_path / "progress"


def test_ctrl_c_leaves_a_usable_model(model, data):
    before_steps = 9 * isinstance(model.inference, bk.engines.Vecchia)  # its trials of lengthscales
    with (
        raising(KeyboardInterrupt, at=before_steps + 10),
        pytest.warns(ConvergenceWarning, match="an interrupt"),
    ):
        report = model.fit(*data).fit_report_
    assert (report.converged, report.stopped_by) == (False, "an interrupt")
    start = clone(model).set_params(max_steps=0).fit(*data)
    assert model.log_density(*data).mean() > start.log_density(*data).mean() - 0.1
    assert len(report.losses) < before_steps + 10


def test_an_interrupted_exact_fit_keeps_its_best_point(wave):
    with raising(KeyboardInterrupt, at=8), pytest.warns(ConvergenceWarning):
        model = bk.GPRegressor(bk.kernels.Matern(2.5, [2.0] * 3)).fit(*wave)  # so no prior is in the loss
    assert model.log_marginal_likelihood_ == pytest.approx(-min(model.fit_report_.losses))


def test_ctrl_c_before_any_progress_is_raised_and_changes_nothing(wave):
    model = bk.GPRegressor(max_steps=3).fit(*wave)
    before = model.predict(wave[0])
    with raising(KeyboardInterrupt, at=1), pytest.raises(KeyboardInterrupt):
        model.fit(wave[0], -wave[1])
    np.testing.assert_array_equal(model.predict(wave[0]), before)


@pytest.mark.parametrize("strategy", ["LpNorm", "SimpleMKL", "SILP", "L2KRR"])
def test_an_interrupted_strategy_keeps_its_best_weights(strategy, wave):
    with (
        raising(KeyboardInterrupt, 4, "quadratic_forms"),
        pytest.warns(ConvergenceWarning, match="interrupt"),
    ):
        model = bk.MKLRegressor(strategy=strategy).fit(*wave)
    assert model.fit_report_.objective == pytest.approx(min(model.fit_report_.losses))
    assert model.score(*wave) > 0.8


def test_ctrl_c_ends_a_comparison(wave):
    with raising(KeyboardInterrupt, at=8), pytest.raises(KeyboardInterrupt):
        bk.compare({"GP": bk.GPRegressor()}, *wave)


def network_model():
    network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    return bk.GPRegressor(RBF().warp(network), max_steps=20, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("error", [Killed, KeyboardInterrupt])
@pytest.mark.parametrize(
    "name",
    with_slow(
        [
            "gp-exact",
            "gp-iterative",
            "gp-sparse",
            "gp-vecchia",
            "mkl-exact",
            "mkl-binary",
            "deep",
            "deep-inducing",
            "network",
        ],
        {"gp-iterative", "gp-vecchia", "mkl-exact", "mkl-binary", "deep-inducing"},
    ),
)
def test_a_resumed_fit_equals_an_unbroken_one(name, error, wave, checkpoint):
    model = network_model() if name == "network" else small(name).set_params(max_steps=60, batch_size=30)
    X, y = wave[0], wave[1] > 0 if name == "mkl-binary" else wave[1]
    with raising(None) as whole:
        expected = clone(model).fit(X, y)
    model.set_params(checkpoint=checkpoint)
    with raising(error, at=len(whole) * 2 // 3):
        try:
            model.fit(X, y)
        except Killed:
            assert not hasattr(model, "kernel_")
    with raising(None) as rest:
        resumed = clone(model).fit(X, y)
    assert len(rest) < 0.8 * len(whole)
    np.testing.assert_array_equal(resumed.log_density(X, y), expected.log_density(X, y))
    np.testing.assert_array_equal(resumed.fit_report_.losses, expected.fit_report_.losses)
    assert not checkpoint.exists()


SCRIPT = """
import os, signal, sys, time, numpy as np, bayeskern as bk
from bayeskern.training.run import Run
def record(run, losses, original=Run.record):
    original(run, losses)
    time.sleep(0.6)
    if os.path.exists(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
Run.record = record
X = np.linspace(0, 3, 50)[:, None]
bk.DeepGPRegressor(n_features=8, max_steps=200, checkpoint=sys.argv[1]).fit(X, np.sin(X[:, 0]))
"""


@pytest.mark.slow
def test_an_unseeded_fit_resumes_after_a_real_kill(checkpoint):
    assert subprocess.run([sys.executable, "-c", SCRIPT, checkpoint]).returncode == -9
    X, progress = np.linspace(0, 3, 50)[:, None], checkpoint.read_bytes()
    model = bk.DeepGPRegressor(n_features=8, max_steps=200, checkpoint=checkpoint)
    with raising(None) as rest:
        first = model.fit(X, np.sin(X[:, 0])).predict(X)
    checkpoint.write_bytes(progress)
    np.testing.assert_array_equal(model.fit(X, np.sin(X[:, 0])).predict(X), first)
    assert len(rest) < model.fit_report_.steps == 200


def test_a_checkpoint_serves_only_its_own_fit(wave, checkpoint, tmp_path):
    X, y = wave
    model = bk.GPRegressor(checkpoint=checkpoint)
    with raising(Killed, at=5), pytest.raises(Killed):
        model.fit(X, y)
    bk.GPRegressor(max_steps=0).fit(X, y).save(saved := tmp_path / "model")
    before = checkpoint.read_bytes(), saved.read_bytes()
    for action, message in [
        (lambda: model.fit(X, -y), "another fit: y differs"),
        (lambda: model.fit(2 * X, y), "the values of X"),
        (lambda: clone(model).set_params(kernel=Linear()).fit(X, y), "'kernel' differs"),
        (lambda: bk.load(checkpoint), "is a checkpoint"),
        (lambda: bk.GPRegressor(checkpoint=saved).fit(X, y), "holds a saved model"),
        (lambda: bk.GPRegressor(checkpoint=tmp_path / "no/where").fit(X, y), "does not exist"),
        (lambda: bk.GPRegressor(checkpoint=True).fit(X, y), "path of a file"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()
    assert (checkpoint.read_bytes(), saved.read_bytes()) == before


@pytest.mark.parametrize("warp", [torch.nn.LeakyReLU, lambda slope: lambda x: slope * x])
def test_a_checkpoint_notices_another_warp(warp, wave, checkpoint):
    with raising(Killed, at=5), pytest.raises(Killed):
        bk.GPRegressor(RBF().warp(warp(0.1)), checkpoint=checkpoint).fit(*wave)
    with pytest.raises(ValueError, match="code differs"):
        bk.GPRegressor(RBF().warp(warp(0.9)), checkpoint=checkpoint).fit(*wave)


class Cliff(torch.nn.Module):
    """A mean that is NaN in one call of a fit."""

    calls = 0

    def forward(self, x):
        Cliff.calls += 1
        return x[:, 0] * (math.nan if Cliff.calls == self.at else 0.0)


@pytest.mark.parametrize(
    ("name", "at"), [("gp-exact", 8), ("gp-sparse", 40), ("mkl-exact", 40), ("deep", 40)]
)
def test_a_loss_that_is_not_finite_is_undone_and_reported(name, at, wave):
    Cliff.calls, Cliff.at = 0, at
    model = small(name).set_params(mean=Cliff(), max_steps=150).fit(*wave)
    assert model.fit_report_.rollbacks == 1
    assert "rollbacks 1" in str(model.fit_report_)
    assert np.isfinite(model.fit_report_.losses).all()
    assert model.score(*wave) > 0.6


def test_a_checkpoint_that_cannot_be_written_warns_once_and_the_fit_goes_on(wave, checkpoint, monkeypatch):
    attempts = []

    def full_disk(descriptor):
        attempts.append(descriptor)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.warns(UserWarning, match="could not be written: No space left") as caught:
        model = bk.GPRegressor(max_steps=5, checkpoint=checkpoint).fit(*wave)
    assert len(caught) == 1 < len(attempts)
    np.testing.assert_array_equal(
        model.predict(wave[0]), bk.GPRegressor(max_steps=5).fit(*wave).predict(wave[0])
    )
