"""Two real processes on loopback. workers_job.py is what they run."""

import os
import pickle
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import workers_job
from numpy.testing import assert_allclose, assert_array_equal
from workers_job import CASES, X, fitted, lists, on_objects

from bayeskern.workers import Workers

pytestmark = pytest.mark.xdist_group("workers")  # so that the shared job runs once

JOB = [workers_job.__file__]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": LOOPBACK}
LOST = "This fit has lost another process"


@contextmanager
def started(*arguments, **environment):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def unsupervised(job, folder, **environment):
    with (
        started(*JOB, job, folder, RANK="0", **environment) as first,
        started(*JOB, job, folder, RANK="1", **environment) as second,
    ):
        yield first, second


def loaded(folder):
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Each rank's results. That their models open here shows that they hold no process group."""
    folder = tmp_path_factory.mktemp("workers")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    with started(*torchrun.split(), *JOB, "together", folder) as process:
        _, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return loaded(folder)


def predictions(model, rows=X):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows, return_std=True)


def assert_same(model, expected, rows=X):
    assert_allclose(model.fit_report_.losses, expected.fit_report_.losses, rtol=1e-6)
    assert_allclose(predictions(model, rows), predictions(expected, rows), atol=1e-6)


def assert_identical(ranks, name):
    first, second = (results[name] for results in ranks)
    assert_array_equal(first.fit_report_.losses, second.fit_report_.losses)
    assert_array_equal(predictions(first), predictions(second))


@pytest.mark.parametrize("name", CASES)
def test_two_processes_fit_the_model_of_one(ranks, name):
    assert_same(ranks[1][name], fitted(CASES[name]()))
    assert_identical(ranks, name)


def test_objects_may_have_other_codes_in_each_process(ranks):
    assert_same(ranks[1]["objects"], fitted(on_objects(), lists()), lists())


def test_a_warm_start_is_shared(ranks):
    assert_same(ranks[1]["warm"], fitted(fitted(CASES["sparse"]().set_params(warm_start=True))))


def test_no_seed_is_needed(ranks):
    assert_identical(ranks, "unseeded")


def test_each_process_can_fit_a_model_of_its_own(ranks):
    assert_same(ranks[1]["apart"], fitted(CASES["sparse"](), X + 1))


def test_a_prediction_needs_no_other_process(ranks):
    assert_allclose(ranks[0]["predicted alone"], predictions(ranks[1]["iterative"]))


def test_a_step_takes_a_share_of_the_rows_and_one_message(ranks):
    (first, messages), (second, _) = (results["counted"] for results in ranks)
    shares = np.array([model.model_.mean.module.batches[-12:] for model in (first, second)])
    assert set(shares.flat) == {16, 17}
    assert shares.sum() == 4 * len(X)
    assert messages == 12 + 2  # and the opening and closing passes


@pytest.mark.parametrize("name", ["sparse", "deep", "mkl-iterative", "network"])
def test_processes_with_different_clocks_stop_together(ranks, name):
    assert_identical(ranks, f"timed {name}")
    assert ranks[1][f"timed {name}"].fit_report_.stopped_by == "max_time"


@pytest.mark.parametrize("step", [1, 3])
def test_a_failed_factorisation_in_one_process_rolls_all_back(ranks, step):
    assert_identical(ranks, f"rolled back at {step}")
    assert [results[f"rolled back at {step}"].fit_report_.rollbacks for results in ranks] == [1, 1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("other X", "the values of X"), ("other y", "y"), ("other argument", "the argument 'n_inducing'")],
)
def test_processes_that_were_given_different_problems_say_so(ranks, name, cause):
    for results in ranks:
        assert results[name].startswith(f"ValueError: Ranks 0 and 1 differ in {cause}.")


def test_a_precomputed_matrix_is_compared_and_not_overwritten(ranks):
    for results in ranks:
        assert results["gram kept"]
        assert results["other gram"].startswith("ValueError: Ranks 0 and 1 differ in a precomputed matrix.")


def test_an_error_in_one_process_fails_the_fit_in_all_and_leaves_them_usable(ranks):
    assert ranks[1]["raised"] == "ArithmeticError: mine"
    assert LOST in ranks[0]["raised"]
    assert_same(ranks[0]["afterwards"], ranks[0]["sparse"])


@pytest.mark.slow
def test_a_worker_that_dies_ends_the_job_with_an_error(tmp_path):
    with unsupervised("dying", tmp_path) as (first, second):
        assert LOST in first.communicate(timeout=120)[1]
        assert (first.returncode, second.wait()) == (1, 7)


@pytest.mark.slow
def test_a_silent_worker_ends_the_job_with_an_error(tmp_path):
    with unsupervised("silent", tmp_path, BAYESKERN_WORKER_TIMEOUT="2") as (first, second):
        assert "silent for 2 s" in first.communicate(timeout=120)[1]
        assert (first.returncode, second.poll()) == (1, None)


@pytest.mark.parametrize(("size", "batch"), [(3, 10), (7, 7), (5, 3), (64, 1000)])
def test_any_number_of_shares_add_up_to_the_batch(size, batch):
    values, total = torch.randn(batch, dtype=torch.float64), 0.0
    for rank in range(size):
        workers = Workers(Mock(rank=Mock(return_value=rank), size=Mock(return_value=size)))
        total += values[workers.deal(batch)].mean() * workers.share.weight
    assert_allclose(total, values.mean())


@pytest.mark.cuda
def test_two_processes_on_a_gpu_fit_the_model_of_one(tmp_path):
    with unsupervised("one_gpu", tmp_path) as processes:
        errors = [process.communicate(timeout=300)[1] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], errors
    for name, model in loaded(tmp_path)[1].items():
        assert_same(model, fitted(CASES[name]().set_params(device="cuda")))
