import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import torch
from fuzz_files import fuzz
from saved_models import FOLDER, NUMBERS, TARGET, Network, cases, fitted, modules, outputs, softsign
from sklearn.exceptions import NotFittedError

import bayeskern as bk
from bayeskern import registry
from bayeskern.kernels import RBF, Linear
from bayeskern.registry.catalogue import Catalogue
from bayeskern.saving import file

CASES = cases()
FILES = sorted(FOLDER.glob("*/*.safetensors"))
EXACT = FOLDER / "1/gp-exact.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("saved", FILES, ids=lambda saved: f"{saved.parent.name}-{saved.stem}")
def test_models_from_every_release_open_whole(saved):
    model, (fresh, X, y) = bk.load(saved, modules()), CASES[saved.stem]
    results = outputs(model, X)
    for name, expected in json.loads(saved.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-6, atol=1e-8, err_msg=name)
    assert model.get_params(deep=False).keys() == fresh.get_params(deep=False).keys()
    assert repr(model.kernel_) and repr(model).startswith(type(fresh).__name__)
    if hasattr(model, "summary") and "deep" not in saved.stem:  # which take seconds each
        assert model.summary().share["kernel"].sum() == pytest.approx(1)
    if "warm_start" in model.get_params():
        assert fitted(model.set_params(warm_start=True, max_steps=1), X, y).fit_report_.steps == 1


def test_every_class_of_ours_is_in_a_kept_file():
    kept = "".join(str(file.read(saved)[0]) for saved in FILES)
    kinds = {"kernels": bk.kernels, "strategies": bk.strategies, "hyperkernels": bk.hyperkernels}
    classes = [getattr(place, name) for kind, place in kinds.items() for name in bk.available(kind)]
    classes += [cls for name in bk.__all__ if hasattr(cls := getattr(bk, name), "save")]
    ours = [cls.__name__ for cls in classes if cls.__module__.startswith("bayeskern")]
    assert [name for name in ours if f":{name}'" not in kept] == []


@pytest.mark.slow
def test_the_file_alone_gives_identical_predictions_in_a_new_process(tmp_path):
    expected = {}
    for name, (model, X, y) in cases().items():
        fitted(model, X, y).save(tmp_path / name)
        expected[name] = outputs(model, X)
    code = (
        "import json, sys, torch, bayeskern, saved_models as s; torch.set_num_threads(int(sys.argv[2]))\n"
        "print(json.dumps({name: s.outputs(bayeskern.load(f'{sys.argv[1]}/{name}', s.modules()), X)"
        " for name, (_, X, _) in s.cases().items()}))"
    )
    command = [sys.executable, "-c", code, tmp_path, str(torch.get_num_threads())]
    printed = subprocess.run(command, cwd=FOLDER.parent, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == expected


def test_a_bare_import_brings_every_class_that_a_file_may_name():
    code = (
        "import bayeskern as bk, pkgutil, sys; bk.available('kernels'); loaded = set(sys.modules)\n"
        "roots = [sys.modules[name] for name in loaded if name.startswith('bayeskern') and '.' not in name]\n"
        "found = [m.name for r in roots for m in pkgutil.walk_packages(r.__path__, r.__name__ + '.')]\n"
        "print(*{name.removeprefix('bayeskern.').partition('.')[0] for name in set(found) - loaded})"
    )
    assert set(subprocess.check_output([sys.executable, "-c", code]).split()) == {
        b"__main__",
        b"cli",
        b"demo",
    }


def test_a_loaded_model_goes_on_as_the_original_does(model, data, path):
    model.set_params(max_steps=3, warm_start=True).fit(*data).save(path)
    loaded = bk.load(path)
    assert loaded.get_params() == model.get_params()
    assert str(loaded.fit_report_) == str(model.fit_report_)
    twin = pickle.loads(pickle.dumps(loaded))
    np.testing.assert_array_equal(twin.sample_y(data[0][:3], 4), model.sample_y(data[0][:3], 4))
    np.testing.assert_array_equal(loaded.fit(*data).log_density(*data), model.fit(*data).log_density(*data))


def test_shared_parameters_and_priors_stay():
    kernel = bk.load(FOLDER / "1/basic.safetensors").kernel_["shared"]
    first, second = (part for part in kernel.modules(remove_duplicate=False) if isinstance(part, RBF))
    assert first is second
    assert "LogNormal" in repr(first)


def test_it_is_a_safetensors_file():
    with safetensors.safe_open(EXACT, "pt") as opened:
        assert json.loads(opened.metadata()["bayeskern"])["format"] == 1


class Mine(bk.Kernel):
    def __init__(self, power=1.0):
        super().__init__()
        self.power = bk.Parameter.of(power, "power")
        self.squash = lambda t: t.exp()

    def forward(self, x, z):
        return self.squash(-self.power * (x[..., :, None, :] - z[..., None, :, :]).square().sum(-1))


def test_a_missing_plugin_is_named_and_then_found(path, monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    model = bk.GPRegressor(Mine(2.0), max_steps=3).fit(NUMBERS, TARGET)
    model.save(path)
    with pytest.raises(ValueError, match=r"'Mine' from the plugin 'test_saving'.*register\(Mine\)"):
        bk.load(path)
    bk.register(Mine)
    np.testing.assert_array_equal(bk.load(path).predict(NUMBERS), model.predict(NUMBERS))


class Impostor(Network):
    def forward(self, x):
        return self.layer(x).sin()


@pytest.mark.parametrize(
    ("supplied", "message"),
    [
        (None, r"Network\(Linear\).*modules=\[network\]"),
        ([Network(3), Network(1), softsign], "nothing in `modules` matches"),
        ([Impostor(), Network(1), softsign], "nothing in `modules` matches"),
        ([Network(), Network(1), torch.tanh], "the function softsign"),
        (Network, "modules takes torch modules"),
    ],
)
def test_networks_are_verified(supplied, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bk.load(FOLDER / "1/own-code.safetensors", supplied)


def test_a_supplied_network_is_left_as_it_was(path):
    def build():
        layers = torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.ReLU()
        return torch.nn.Sequential(*layers)

    model, network = bk.GPRegressor(RBF().warp(build()), max_steps=5).fit(NUMBERS, TARGET), build()
    model.save(path)
    before = pickle.dumps(network[0].weight.tolist())
    np.testing.assert_array_equal(bk.load(path, {"warp": network}).predict(NUMBERS), model.predict(NUMBERS))
    assert network.training and pickle.dumps(network[0].weight.tolist()) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:100], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: content[:-3] + bytes([content[-3] ^ 1]) + content[-2:], "checksum"),
        (lambda content: content.replace(b"Matern", b"Linear"), "checksum"),
        (lambda content: content.replace(b'format\\":1', b'format\\":7'), "version 7.*Upgrade"),
        (lambda content: pickle.dumps(bk.GPRegressor()), "opens with pickle"),
    ],
)
def test_a_bad_file_says_what_is_wrong(damage, message, path):
    path.write_bytes(damage(EXACT.read_bytes()))
    with pytest.raises(ValueError, match=message):
        bk.load(path)


@pytest.mark.parametrize(
    "name", ["helper:subprocess:Popen", "helper:os:system", "torch:torch.nn:init", "kernels:antigravity:fly"]
)
def test_a_file_cannot_name_other_code(name, path):
    file.write(path, [["dict"], ["object", name, [0], True]], {})
    with pytest.raises(ValueError, match=r"missing|damaged"):
        bk.load(path)
    assert "antigravity" not in sys.modules


def test_random_damage_is_always_refused(tmp_path):
    counts = fuzz(FILES[:3], tmp_path, trials=120)
    assert counts["damaged, refused"] > 40 and counts["forged, refused"] > 10


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        bk.load(EXACT).save(path)
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [b"old"]


def test_what_cannot_be_saved_says_so(path):
    with pytest.raises(NotFittedError):
        bk.GPRegressor().save(path)
    kernel = Linear()
    kernel.source = object()
    with pytest.raises(TypeError, match="Linear cannot be saved"):
        bk.GPRegressor(kernel, max_steps=0).fit(NUMBERS, TARGET).save(path)
    assert not path.exists()


@pytest.mark.cuda
def test_a_model_from_a_gpu_comes_back_there(model, data, path):
    model.set_params(device="cuda").fit(*data).save(path)
    np.testing.assert_allclose(bk.load(path).log_density(*data), model.log_density(*data), atol=1e-10)
    assert bk.load(path).kernel_.weights.is_cuda
