"""Every estimator, engine, likelihood and kernel on a GPU, real or simulated, beside the CPU."""

import copy
import os
import pickle
import re
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulated_device
import torch
from conftest import small
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from torch import nn

import bayeskern as bk
from bayeskern.estimators import settings
from bayeskern.kernels import RBF, ArcCosine, Linear, Periodic, Precomputed
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]
IS_SIMULATED = simulated_device.DEVICE is not None
STEPS = {"max_steps": 4, "random_state": 0}
MINIBATCHES = STEPS | {"inference": "sparse", "n_inducing": 8, "batch_size": 16}


def predictions(model, X):
    return model.predict_proba(X) if is_classifier(model) else np.array(model.predict(X, return_std=True))


def fitted_on_both(model, X, y, **known):
    """The GPU's fit, once it is found to agree with the CPU's, and both to survive a move to the other."""
    with simulated_device.drawing_as_the_cpu():
        cpu, gpu = (clone(model).set_params(device=device).fit(X, y, **known) for device in ("cpu", "cuda"))
    assert gpu.kernel_.weights.is_cuda
    expected, found = predictions(cpu, X[:9]), predictions(gpu, X[:9])
    # A real GPU draws other random numbers.
    assert_allclose(found, expected, atol=(2e-3 if IS_SIMULATED else 0.5) * np.abs(expected).max())
    assert_allclose(predictions(cpu.to("cuda"), X[:9]), expected, rtol=1e-5, atol=1e-7)
    assert_allclose(predictions(copy.copy(gpu).to("cpu"), X[:9]), found, rtol=1e-5, atol=1e-7)
    return gpu, cpu


@contextmanager
def refusing_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assert_a_step_never_waits(model, X, y):
    x, y = model.to_tensors(X, y)
    with isolated(0, x.device):
        step = SVI(model.model_, len(x)).step
        step(x[:16], y[:16])  # fills caches
        with refusing_waits():
            loss = step(x[16:32], y[16:32])
    assert loss.isfinite()


def test_each_model_and_engine(model, data, tmp_path):
    (X, y), state = data, torch.cuda.get_rng_state()
    gpu, moved = fitted_on_both(model.set_params(**STEPS), X, y)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert all(parameter.is_cuda for parameter in [*gpu.model_.parameters(), *moved.model_.parameters()])
    assert np.isfinite(moved.condition_on(X[:3], y[:3]).log_density(X[:5], y[:5])).all()
    assert gpu.posterior(torch.tensor(X[:4]).cuda()).sample().is_cuda
    gpu.save(tmp_path / "model")
    assert_allclose(
        predictions(bk.load(tmp_path / "model", device="cpu"), X[:9]), predictions(gpu, X[:9]), atol=1e-6
    )
    if (
        gpu.model_.batch_size is not None and gpu.fit_report_.inference != "vecchia"
    ):  # it searches on the host
        assert_a_step_never_waits(gpu, X, y)


@pytest.mark.parametrize(
    ("estimator", "engine"),
    [(bk.GPRegressor, bk.engines.NUTS(n_samples=8, warm_up=2)), (bk.BayesianMKLClassifier, "leave_one_out")],
)
def test_the_other_engines(estimator, engine, wave):
    X, y = wave[0][:20], wave[1][:20]
    model = estimator(
        [RBF(), Linear()] if is_classifier(estimator()) else RBF(1.0), inference=engine, **STEPS
    )
    fitted_on_both(model, X, y > 0 if is_classifier(model) else y)


def table_of(kind, rng):
    if kind == "dates":
        X = pd.DataFrame({"month": pd.date_range("2001", periods=40, freq="MS")})
        return X, np.exp(np.sin(np.arange(40) * np.pi / 6) + np.arange(40) / 20 + 0.1 * rng.normal(size=40))
    X = pd.DataFrame({"x": rng.normal(size=60), "few": list("ab") * 30, "many": np.arange(60) % 30})
    y = np.exp(X["x"] + (X["few"] == "a") + 0.1 * rng.normal(size=60)).to_numpy()
    return X.assign(many="shop " + X["many"].astype(str), x=X["x"].mask(X.index == 3)), y


@pytest.mark.parametrize(
    ("kind", "inference"),
    [("dates", "auto"), ("categories", "sparse"), pytest.param("categories", "auto", marks=pytest.mark.slow)],
)
def test_the_default_model(kind, inference, rng):
    X, y = table_of(kind, rng)
    gpu, moved = fitted_on_both(bk.BayesianMKLRegressor(inference=inference, n_inducing=8, **STEPS), X, y)
    assert np.isfinite([*gpu.predict_components(X[:3]).values(), moved.predict_interval(X[:3])]).all()
    if inference == "sparse":
        assert_a_step_never_waits(gpu, X, y)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [bk.BayesianMKLRegressor, bk.BayesianMKLClassifier])
def test_the_default_model_with_trees(estimator, rng):
    X = pd.DataFrame({"x": rng.normal(size=300), "shop": [f"shop {n % 40}" for n in range(300)]})
    y = np.exp(X["x"].round() % 2 + 0.1 * rng.normal(size=300)).to_numpy()
    model = estimator(max_steps=100, random_state=0)
    fitted_on_both(model, X, y > 1.5 if is_classifier(model) else y)


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_what_describes_a_fit(inference, wave):
    model, X = bk.GPRegressor(inference=inference, n_inducing=8, **STEPS), wave[0][:30]
    for each in fitted_on_both(model, X, wave[1][:30]):
        assert each.summary().loc["column", "share"].sum() == pytest.approx(1)
        assert_allclose(each.explain(X[:1], n_evaluations=16).sum(axis=1), each.predict(X[:1]))
        assert str(each.diagnose())


@pytest.mark.parametrize("estimator", [bk.KernelSearchRegressor, bk.KernelSearchClassifier])
def test_the_kernel_search(estimator, wave):
    model, X, y = estimator(kernels=["RBF", "Linear"], **STEPS), wave[0][:24, :1], wave[1][:24]
    gpu, moved = fitted_on_both(model, X, y > 0 if is_classifier(model) else y)
    assert gpu.describe() and moved.describe()


def test_no_engine_is_left_out():
    covered = {
        "Auto",
        "Exact",
        "Features",
        "Inducing",
        "Iterative",
        "LeaveOneOut",
        "NUTS",
        "Sparse",
        "Vecchia",
    }
    assert set(bk.available("engines")) == covered


@pytest.mark.parametrize("name", bk.available("likelihoods"))
def test_each_likelihood(name, wave):
    X, y = wave
    counts = np.exp(y).round()
    targets = {"Poisson": counts, "NegativeBinomial": counts, "Beta": 1 / (1 + np.exp(y))}
    targets |= {"Bernoulli": y > 0, "Binomial": (y > 0) * 1.0, "Softmax": counts.clip(max=2)}
    y = targets.get(name, targets["Softmax"] if name == "Ordinal" else np.exp(y))
    estimator = bk.GPClassifier if "classification" in getattr(bk.likelihoods, name).tasks else bk.GPRegressor
    gpu, moved = fitted_on_both(estimator(likelihood=name, **MINIBATCHES), X, y)
    assert_a_step_never_waits(gpu, X, y)
    if not is_classifier(gpu):
        assert np.isfinite([gpu.predict_interval(X[:3]), moved.predict_interval(X[:3])]).all()
        assert gpu.sample_y(X[:3], 2).shape == (3, 2)


def rows_for(name, rng):
    """The kernel, and 40 rows that it reads."""
    if name == "Precomputed":
        return Precomputed(RBF(1.0).gram(rng.normal(size=(40, 2)))), np.arange(40)[:, None]
    if name == "ConvolutionalKernelNetwork":
        return bk.kernels.ConvolutionalKernelNetwork(filters=(3, 4)), rng.random((40, 5, 5))
    kernel = getattr(bk.kernels, name)()
    if name == "Functional":
        return kernel, pd.Series(list(rng.normal(size=(40, 6))))
    if type(kernel).encode is not bk.Kernel.encode:
        objects = pd.Series(list(kernel.examples()))
        return kernel, objects.take(np.arange(40) % len(objects))
    return kernel, rng.integers(3, size=(40, 1)) if kernel.discrete else rng.random((40, 2))


@pytest.mark.parametrize("name", [name for name in bk.available("kernels") if name != "BandLimited"])
def test_each_kernel(name, rng):
    """But for the example plugin's, since torch's `prod` waits in its backward pass."""
    (kernel, X), y = rows_for(name, rng), rng.normal(size=40)
    gpu, _ = fitted_on_both(bk.GPRegressor(kernel, **MINIBATCHES | {"n_inducing": 4}), X, y)
    assert_a_step_never_waits(gpu, X, y)


def test_categories_of_text_and_a_wrong_row_number(rng):
    X, y = pd.DataFrame({"shop": list("abcd") * 10, "row": np.arange(40)}), rng.normal(size=40)
    kernel = bk.kernels.Coregional().on("shop") * Precomputed(np.eye(40) + 1).on("row")
    model, _ = fitted_on_both(bk.GPRegressor(kernel, **MINIBATCHES), X, y)
    assert_a_step_never_waits(model, X, y)
    with pytest.raises(ValueError, match="row numbers from 0 to 39"):
        model.fit(X.assign(row=X["row"] + 1), y)


def test_trees_too_varied_for_a_table_give_the_same_fit(rng, monkeypatch):
    monkeypatch.setattr("bayeskern_structured.subset_tree.TABLE_SUBTREES", 1)
    kernel, X = rows_for("SubsetTree", rng)
    fitted_on_both(bk.GPRegressor(kernel.normalize(), **MINIBATCHES), X, rng.normal(size=40))


@pytest.mark.parametrize("name", ["gp-sparse", "gp-vecchia", "deep-inducing"])
def test_a_fit_goes_on_after_a_move(name, wave):
    model = small(name).set_params(warm_start=True, device="cpu", **STEPS).fit(*wave)
    for device in ("cuda", "cpu"):
        assert model.to(device).fit(*wave).kernel_.weights.device.type == device


def test_many_rows_are_predicted_in_chunks(wave, monkeypatch):
    model = small("gp-sparse").set_params(device="cuda", **STEPS).fit(*wave)
    whole = model.log_density(*wave)
    monkeypatch.setattr("bayeskern.engines.prediction.CHUNK", 2)
    assert_allclose(model.log_density(*wave), whole)


def test_kernels_agree_with_the_cpu(wave):
    kernel = RBF() * Periodic(2.0).on(0) + Linear() + ArcCosine(0).iterate(2) + ArcCosine(2).normalize()
    expected = kernel.gram(wave[0])
    assert_allclose(kernel.cuda().gram(wave[0]), expected, atol=1e-9)


def test_kernels_follow_their_inputs(wave):
    x, fitted = torch.tensor(wave[0]), bk.GPRegressor(device="cuda", **STEPS).fit(*wave).kernel_
    expected = fitted.gram(wave[0])
    assert_allclose(fitted(x).detach().numpy(), expected)
    assert_allclose(fitted.diag(x).detach().numpy(), expected.diagonal())
    assert_allclose((Linear() + fitted).gram(wave[0]), wave[0] @ wave[0].T + expected)
    assert fitted.random_features(wave[0], 8)(x).is_cpu
    new = RBF([1.0, 2.0, 3.0])
    assert new(x.cuda(), x).is_cuda and new(wave[0], x.cuda()).is_cuda
    gradients = [torch.autograd.grad(new(rows).sum(), new.parameters())[0] for rows in (x, x.cuda())]
    assert_allclose(*gradients)


@pytest.mark.parametrize(
    "estimator",
    [bk.GPRegressor, bk.GPClassifier, bk.MKLRegressor, bk.MKLClassifier, bk.RVMRegressor, bk.KernelLDA],
)
def test_fit_and_score_take_tensors(estimator, wave):
    model = estimator()
    model.set_params(**{name: value for name, value in STEPS.items() if name in model.get_params()})
    X, y, weights = wave[0][:30], wave[1][:30], np.arange(30.0)
    y = 1 * (y > 0) if is_classifier(model) else y
    tensors = [torch.tensor(values).cuda() for values in (X, y, weights)]
    assert model.fit(*tensors[:2]).kernel_.weights.is_cuda
    expected = model.score(X, y, weights)
    assert model.score(*tensors[:2], sample_weight=tensors[2]) == pytest.approx(expected)
    assert model.to("cpu").score(X, y, weights) == pytest.approx(expected)
    assert model.to("cuda").score(X, y, weights) == pytest.approx(expected)


@contextmanager
def default_gpu():
    torch.set_default_device(settings.device("cuda"))
    try:
        yield
    finally:
        torch.set_default_device(None)


def autocast():
    """The simulated device runs the CPU's operators."""
    return torch.autocast("cpu" if IS_SIMULATED else "cuda", torch.bfloat16)


@pytest.mark.parametrize("setting", [default_gpu, autocast])
@pytest.mark.parametrize("name", ["mkl-sparse", "deep", "deep-inducing", "gp-vecchia", "gp-softmax"])
def test_the_callers_settings_change_nothing(name, setting, wave):
    model = small(name).set_params(batch_size=16, device="cuda", **STEPS)
    X, y = wave[0], wave[1] > 0 if is_classifier(model) else wave[1]
    results = []
    for context in (nullcontext, setting):
        with context():
            fitted = clone(model).fit(X, y)
            results.append([*predictions(fitted, X[:5]).ravel(), *fitted.log_density(X[:5], y[:5])])
    assert_allclose(*results, rtol=1e-4)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(1, 2, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.layer(x[:, :, None])[0][:, -1]


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv1d(1, 2, 2)
        self.register_buffer("scale", torch.arange(1.0, 4.0), persistent=False)

    def forward(self, x):
        return self.layer((x * self.scale)[:, None]).flatten(1)


def holding(matrix):
    return lambda x: x @ matrix


@pytest.mark.parametrize(
    "make",
    [
        Recurrent,
        Convolutional,
        lambda: holding(torch.eye(3).double()),
        lambda: holding(torch.eye(3).double().cuda()),
    ],
)
def test_networks_and_functions_train_and_load_anywhere(make, wave, tmp_path):
    X, y = wave[0][:30], wave[1][:30]
    gpu = bk.GPRegressor(RBF().warp(make()), device="cuda", **STEPS).fit(X, y)
    gpu.save(tmp_path / "model")
    for device in (None, "cpu", "cuda"):
        loaded = bk.load(tmp_path / "model", make(), device)
        assert loaded.kernel_.weights.is_cuda == (device != "cpu")
        assert_allclose(loaded.predict(X), gpu.predict(X), atol=0.02)  # cuDNN may round to ten bits


def test_a_function_of_tensors_on_both_devices_is_told_so(wave):
    one, other = torch.eye(3).double(), torch.eye(3).double().cuda()
    with pytest.raises(ValueError, match="tensors on several devices"):
        bk.GPRegressor(RBF().warp(lambda x: x @ one @ other), device="cuda").fit(*wave)


def test_what_was_fitted_on_a_gpu_opens_without_one(wave, tmp_path):
    fits = [small(name).set_params(device="cuda", **STEPS).fit(*wave) for name in ("mkl-sparse", "deep")]
    fits[0].save(tmp_path / "model")
    expected = [fit.predict(wave[0]) for fit in fits], fits[0].kernel_.gram(wave[0])
    (tmp_path / "pickle").write_bytes(
        pickle.dumps((fits, fits[0].kernel_, fits[0].model_, wave[0], expected))
    )
    assert pickle.loads((tmp_path / "pickle").read_bytes())[1].weights.is_cuda
    program = """
import pickle, bayeskern as bk
from numpy.testing import assert_allclose
fits, kernel, program, X, (predicted, gram) = pickle.load(open("pickle", "rb"))
assert_allclose([model.predict(X) for model in fits], predicted, atol=1e-6)
assert_allclose(kernel.gram(X), gram)
assert program.kernel.parts[0] is program.basis.terms[0]
assert_allclose(bk.load("model", device="cpu").predict(X), predicted[0], atol=1e-6)
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program], env=hidden, cwd=tmp_path, check=True)


def test_a_gpu_that_torch_counts_but_cannot_use(wave, tmp_path, monkeypatch):
    model = bk.GPRegressor(device="cuda", **STEPS).fit(*wave)
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert bk.load(tmp_path / "model").kernel_.weights.is_cpu
    assert pickle.loads(pickled).kernel_.weights.is_cpu
    with pytest.raises(ValueError, match="no such CUDA device"):
        model.fit(*wave)


@pytest.mark.parametrize("estimator", [bk.GPRegressor, bk.GPClassifier, bk.RandomFeatures])
def test_auto_keeps_a_small_fit_on_the_cpu(estimator, rng):
    model = estimator()
    model.set_params(**{name: value for name, value in MINIBATCHES.items() if name in model.get_params()})
    for rows, is_cuda in ((500, False), (501, True)):
        X = rng.normal(size=(rows, 2))
        assert model.fit(X, 1 * (X[:, 0] > 0)).kernel_.weights.is_cuda == is_cuda
        assert model.device == "auto"


@pytest.mark.skipif(not IS_SIMULATED, reason="only the simulated device counts")
@pytest.mark.parametrize(
    ("model", "most"),
    [
        (bk.DeepGPRegressor(inference="inducing"), 780),
        (bk.GPRegressor("NNGP", inference="sparse"), 1200),
    ],
)
def test_the_operators_of_a_step_and_of_a_prediction(model, most, wave):
    model = clone(model).set_params(n_inducing=8, device="cuda", **STEPS).fit(*wave)
    x, y = model.to_tensors(*wave)
    with isolated(0, x.device):
        step = SVI(model.model_, len(x)).step
        with simulated_device.watching() as seen:
            step(x, y)
    assert seen.launches.total() < most
    with simulated_device.watching() as seen:
        model.predict(wave[0][:10], return_std=True)
    assert not model.model_.is_deep or seen.launches.total() < 400


def test_the_examples_of_the_pyro_page(monkeypatch):
    monkeypatch.setattr(settings, "is_small", lambda X: False)
    page = (Path(__file__).parents[2] / "docs" / "pyro.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(re.sub(r"(max_steps|num_samples|warmup_steps)=\d+", r"\1=3", code), names := {})
    assert names["data"][0].is_cuda
