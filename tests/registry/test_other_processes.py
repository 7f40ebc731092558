"""Classes that a script registers, in the processes of `n_jobs`."""

import pickle
import subprocess
import sys
import threading

import pytest

import bayeskern as bk
from bayeskern import registry
from bayeskern.registry.catalogue import Catalogue

SCRIPT = """
import numpy as np
from sklearn.model_selection import GridSearchCV, cross_val_score
import bayeskern as bk

X = np.linspace(0, 6, 30)[:, None]
y = np.sin(X[:, 0])
for power in (1, 3):  # as in a notebook, whose workers live on while a cell is changed

    @bk.register
    class Cauchy(bk.kernels.Stationary):
        def profile(self, r2):
            return (1 + r2) ** -power

    model = bk.GPRegressor("Cauchy", max_steps=0)
    scores = cross_val_score(model, X, y, cv=2)
    np.testing.assert_allclose(cross_val_score(model, X, y, cv=2, n_jobs=2, error_score="raise"), scores)
search = GridSearchCV(bk.GPRegressor(max_steps=0), {"kernel": ["Cauchy"]}, cv=2, n_jobs=2).fit(X, y)
np.testing.assert_allclose(search.best_score_, scores.mean())
assert not bk.compare({"own": model}, X, y, cv=2, n_jobs=2).notes.get("own")
"""


@pytest.fixture
def new_process(monkeypatch):
    def forget():
        monkeypatch.setattr(registry, "_catalogue", Catalogue())

    forget()
    return forget


@pytest.mark.slow
def test_a_scripts_kernel_works_by_name_under_n_jobs():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_an_unfitted_estimator_brings_the_registered_classes(new_process, wave):
    @bk.register
    class Cauchy(bk.kernels.Stationary):
        def profile(self, r2):
            return 1 / (1 + r2)

    @bk.register
    class OwnEngine(bk.engines.Exact): ...

    sent = pickle.dumps(bk.GPRegressor(max_steps=0))
    new_process()
    model = pickle.loads(sent).set_params(kernel="Cauchy", inference="own_engine").fit(*wave)
    assert (model.kernel_names_, model.fit_report_.inference) == (["Cauchy"], "own_engine")
    assert "Cauchy" not in bk.available("kernels")


def test_a_class_that_cannot_travel_harms_no_other_model(new_process, wave):
    @bk.register
    class Locked(bk.kernels.RBF):
        lock = threading.Lock()

    sent = pickle.dumps(bk.GPRegressor("RBF", max_steps=0))
    new_process()
    model = pickle.loads(sent).fit(*wave)
    with pytest.raises(ValueError, match="Unknown kernel 'Locked'"):
        model.set_params(kernel="Locked").fit(*wave)
