import functools
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pyro
import pytest
import safetensors
import saved_plugin
import torch
from fuzz_files import fuzz
from pyro.infer import autoguide
from saved_models import FOLDER, NUMBERS, TARGET, Network, cases, fitted, modules, outputs, softsign
from sklearn.exceptions import NotFittedError

import bayeskern as bk
from bayeskern import registry, saving
from bayeskern.kernels import RBF, Linear
from bayeskern.registry.catalogue import Catalogue
from bayeskern.saving import file
from bayeskern.saving.classes import named
from bayeskern.saving.migrations import upgraded

CASES = cases()
FILES = sorted(FOLDER.glob("*/*.safetensors"))
EXACT = FOLDER / "1/gp-exact.safetensors"


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    bk.register(saved_plugin)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


every_kept_file = pytest.mark.parametrize(
    "saved", FILES, ids=lambda saved: f"{saved.parent.name}-{saved.stem}"
)


@every_kept_file
def test_models_from_every_release_open_whole(saved):
    model, (fresh, X, _) = bk.load(saved, modules()), CASES[saved.stem]
    results = outputs(model, X)
    for name, expected in json.loads(saved.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-6, atol=1e-8, err_msg=name)
    assert model.get_params(deep=False).keys() == fresh.get_params(deep=False).keys()
    assert repr(model.kernel_) and repr(model).startswith(type(fresh).__name__)


@every_kept_file
@pytest.mark.slow
def test_models_from_every_release_explain_themselves_and_train_on(saved):
    model, (_, X, y) = bk.load(saved, modules()), CASES[saved.stem]
    if hasattr(model, "summary") and "deep" not in saved.stem:  # which take seconds each
        assert model.summary().share["kernel"].sum() == pytest.approx(1)
    if "warm_start" in model.get_params():
        assert fitted(model.set_params(warm_start=True, max_steps=1), X, y).fit_report_.steps == 1


def test_every_class_of_ours_is_in_a_kept_file():
    names = (node[1] for saved in FILES for node in upgraded(*file.read(saved))[0] if node[0] == "object")
    kept = set(map(named, set(names)))
    kinds = ["kernels", "likelihoods", "strategies", "hyperkernels"]
    classes = [registry.lookup(kind, name) for kind in kinds for name in bk.available(kind)]
    classes += [cls for name in bk.__all__ if hasattr(cls := getattr(bk, name), "save")]
    assert [cls for cls in classes if cls.__module__.startswith("bayeskern") and cls not in kept] == []


@pytest.mark.slow
def test_the_file_alone_gives_identical_predictions_in_a_new_process(tmp_path):
    expected = {}
    for name, (model, X, y) in cases().items():
        (finished := fitted(model, X, y)).save(tmp_path / name)
        expected[name] = outputs(finished, X)
    code = (
        "import json, sys, torch, bayeskern, saved_models as s; torch.set_num_threads(int(sys.argv[2]))\n"
        "bayeskern.register(s.saved_plugin)\n"
        "print(json.dumps({name: s.outputs(bayeskern.load(f'{sys.argv[1]}/{name}', s.modules()), X)"
        " for name, (_, X, _) in s.cases().items()}))"
    )
    command = [sys.executable, "-c", code, tmp_path, str(torch.get_num_threads())]
    printed = subprocess.run(command, cwd=FOLDER.parent, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == expected


def test_a_bare_import_brings_every_class_that_a_file_may_name(tmp_path):
    code = (
        "import bayeskern as bk, pkgutil, sys; bk.available('kernels'); loaded = set(sys.modules)\n"
        "roots = [sys.modules[name] for name in loaded if name[:10] == 'bayeskern_' and '.' not in name]\n"
        "found = [m.name for r in roots for m in pkgutil.walk_packages(r.__path__, r.__name__ + '.')]\n"
        "bk.load(sys.argv[1]); print(*set(found) - loaded)"
    )
    command = [sys.executable, "-c", code, FOLDER / "1/basic.safetensors"]
    assert subprocess.check_output(command, cwd=tmp_path).split() == []


def test_a_loaded_model_goes_on_as_the_original_does(model, data, path):
    model.set_params(max_steps=3, warm_start=True).fit(*data).save(path)
    loaded = bk.load(path)
    assert repr(loaded.get_params()) == repr(model.get_params())  # engines are equal only to themselves
    assert str(loaded.fit_report_) == str(model.fit_report_)
    twin = pickle.loads(pickle.dumps(loaded))
    np.testing.assert_array_equal(twin.sample_y(data[0][:3], 4), model.sample_y(data[0][:3], 4))
    np.testing.assert_array_equal(loaded.fit(*data).log_density(*data), model.fit(*data).log_density(*data))


def test_shared_parameters_and_priors_stay():
    kernel = bk.load(FOLDER / "1/basic.safetensors").kernel_["shared"]
    first, second = (part for part in kernel.modules(remove_duplicate=False) if isinstance(part, RBF))
    assert first is second
    assert "LogNormal" in repr(first)


def test_it_is_a_safetensors_file(path):
    bk.load(EXACT).save(path)
    with safetensors.safe_open(path, "pt") as opened:
        assert json.loads(opened.metadata()["bayeskern"])["format"] == 2


@pytest.mark.parametrize("name", ["gp-iterative", "mkl-exact", "known-noise", "deep-inducing", "own-code"])
def test_a_migrated_model_is_saved_again(name, path):
    (model := bk.load(FOLDER / f"1/{name}.safetensors", modules())).save(path)
    assert outputs(bk.load(path, modules()), NUMBERS) == outputs(model, NUMBERS)
    assert model.likelihood_ is not model.model_.likelihood


def test_an_iterative_model_loads_with_its_solutions(path):
    fitted(*cases()["gp-iterative"]).save(path)
    for saved in (path, FOLDER / "1/gp-iterative.safetensors"):
        assert list(bk.load(saved)._posterior.model.solutions) == [0]


def test_a_warm_start_knows_what_changed_before_and_after_saving(path):
    model = fitted(bk.GPRegressor(RBF(), max_steps=1, warm_start=True), NUMBERS, TARGET)
    model.save(path)
    changed_after = bk.load(path).set_params(kernel__lengthscale=2.0)
    model.set_params(kernel=Linear()).save(path)
    for loaded in (changed_after, bk.load(path)):
        with pytest.raises(ValueError, match="'kernel' has changed"):
            loaded.fit(NUMBERS, TARGET)


def test_pyro_objects_come_back(path):
    guide = functools.partial(autoguide.AutoNormal, init_loc_fn=autoguide.init_to_median)
    optimizer, loss = pyro.optim.SGD({"lr": 0.1}, {"clip_norm": 2.0}), pyro.infer.RenyiELBO(0.5, 3)
    saving.dump(
        [bk.engines.Sparse(guide=guide, optimizer=optimizer, loss=loss), pyro.distributions.Gamma(2.0, 1.0)],
        path,
    )
    engine, prior = saving.load(path)
    assert (engine.guide.func, engine.guide.keywords) == (guide.func, guide.keywords)
    assert vars(engine.optimizer) == vars(optimizer)
    assert type(engine.loss) is type(loss) and vars(engine.loss) == vars(loss)
    assert type(prior) is pyro.distributions.Gamma and prior.mean == 2


def test_a_scheduler_is_supplied_again_and_left_as_it_was(path):
    scheduler = pyro.optim.ExponentialLR({"optimizer": torch.optim.SGD, "optim_args": {}, "gamma": 0.9})
    saving.dump([scheduler], path)
    assert saving.load(path, scheduler) == [scheduler] and not scheduler.optim_objs


class OwnGuide(autoguide.AutoDelta):
    pass


@pytest.mark.parametrize(
    "guide", [lambda model: autoguide.AutoDelta(model), OwnGuide], ids=["lambda", "class"]
)
def test_a_guide_of_your_own_is_supplied_again(guide, path):
    code = [lambda x: x.tanh(), guide]
    engine = bk.engines.Sparse(4, guide=guide)
    model = fitted(bk.GPRegressor(RBF().warp(code[0]), inference=engine, max_steps=1), NUMBERS, TARGET)
    model.save(path)
    with pytest.raises(ValueError, match="whose code is not in the file"):
        bk.load(path)
    assert bk.load(path, code).inference.guide is guide


def test_a_plugin_keeps_attributes_of_any_name_and_role():
    model = bk.load(FOLDER / "2/plugin.safetensors")
    assert model.likelihood_.unit == "metres" and model.likelihood_._unit > 0
    assert "gain" in dict(model.kernel.named_buffers()) and "gain" not in model.kernel.state_dict()


def test_a_model_is_saved_before_its_engine_is_registered(path, monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())
    fitted(*cases()["plugin-engine"]).save(path)
    with pytest.raises(ValueError, match=r"'Dense' from the plugin 'saved_plugin'"):
        bk.load(path)
    bk.register(saved_plugin.Dense)
    assert type(bk.load(path).model_) is saved_plugin.DenseGP


def test_a_plugin_renames_its_helper_and_attributes_by_declaring_the_old_names(monkeypatch):
    declarations = {"__module__": "saved_plugin", "saved_as": "DenseGP", "saved_fields": "sampler=_source"}
    renamed = type("Renamed", (saved_plugin.DenseGP,), declarations)
    monkeypatch.setattr(saved_plugin, "DenseGP", renamed)
    model = bk.load(FOLDER / "2/plugin-engine.safetensors").model_
    assert type(model) is renamed and hasattr(model, "_source")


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
    ("version", "node"),
    [
        (1, ["object", "helper:subprocess:Popen", [0], True]),
        (1, ["object", "helper:os:system", [0], True]),
        (1, ["object", "torch:torch.nn:init", [0], True]),
        (1, ["object", "kernels:antigravity:fly", [0], True]),
        (1, ["object", "helper:bayeskern.training.checkpoint:Checkpoint", [0], True]),
        (2, ["object", "helper:Popen:subprocess", [0], [0], "", None, True]),
        (2, ["object", "helper:Checkpoint:bayeskern", [0], [0], "", None, True]),
        (2, ["object", "torch:init:torch", [0], [0], "", None, True]),
        (2, ["object", "kernels:fly:antigravity", [0], [0], "", None, True]),
        (2, ["object", "training.checkpoint.Checkpoint", [0], [0], "", None, True]),
        (2, ["pyro", "loss", "SVI", [0]]),
        (2, ["pyro", "torch", "register_kl", [0]]),
        (0, ["dict"]),
    ],
)
def test_a_file_cannot_name_other_code(version, node, path):
    file.write(path, [["dict"], node], {}, version)
    with pytest.raises(ValueError, match=r"missing|damaged"):
        bk.load(path)
    assert "antigravity" not in sys.modules


def test_random_damage_is_always_refused(tmp_path):
    counts = fuzz([*FILES[:2], EXACT, FOLDER / "2/pyro-objects.safetensors"], tmp_path, trials=120)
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
@pytest.mark.slow
def test_a_model_from_a_gpu_comes_back_there(model, data, path):
    model.set_params(device="cuda").fit(*data).save(path)
    np.testing.assert_allclose(bk.load(path).log_density(*data), model.log_density(*data), atol=1e-10)
    assert bk.load(path).kernel_.weights.is_cuda
