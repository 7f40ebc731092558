import importlib
import sys
import textwrap
import types

import pytest

import bayeskern as bk
from bayeskern import registry
from bayeskern.cli import main
from bayeskern.registry.catalogue import Catalogue

GOOD = """
import bayeskern as bk

class Cauchy(bk.kernels.Stationary):
    def profile(self, r2):
        return 1 / (1 + r2)

class First:
    def learn(self, problem): ...

class Flat:
    def forward(self, x, x2, z, z2): ...

@bk.hookimpl
def bayeskern_kernels():
    return [Cauchy]

@bk.hookimpl
def bayeskern_mkl_strategies():
    return [First]

@bk.hookimpl
def bayeskern_hyperkernels():
    return [Flat]
"""


@pytest.fixture(autouse=True)
def catalogue(monkeypatch):
    monkeypatch.setattr(registry, "_catalogue", Catalogue())


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip would."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def install(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[bayeskern]\n{name} = {name}\n")
        importlib.invalidate_caches()

    yield install
    for name in names:
        sys.modules.pop(name, None)


def test_basic_kernels_come_through_the_hook():
    assert {"RBF", "ArcCosine", "Precomputed"} <= set(bk.available("kernels"))
    assert registry.lookup("kernels", "RBF") is bk.kernels.RBF


def test_entry_points_load_lazily_and_serve_all_three_hooks(install):
    install("good_plugin", GOOD)
    bk.kernels.RBF()
    assert "good_plugin" not in sys.modules
    assert bk.kernels.Cauchy(2.0).gram([[0]], [[2]]).item() == 0.5
    assert bk.strategies.First.__module__ == bk.hyperkernels.Flat.__module__ == "good_plugin"
    assert "First" in bk.available("strategies")
    assert "Flat" in dir(bk.hyperkernels)


@pytest.mark.parametrize(
    "source",
    [
        "import a_package_that_is_missing",
        "import bayeskern as bk\n@bk.hookimpl\ndef bayeskern_kernels(): raise RuntimeError",
        "import bayeskern as bk\n@bk.hookimpl\ndef bayeskern_kernels(): return [int]",
        "import bayeskern as bk\n@bk.hookimpl\ndef bayeskern_kernel(): return []",
        "def bayeskern_kernels(): return []",
    ],
)
def test_a_broken_plugin_warns_and_the_rest_work(install, source):
    install("broken_plugin", source)
    install("good_plugin", GOOD)
    with pytest.warns(UserWarning, match="broken_plugin.*failed to load"):
        assert "Cauchy" in bk.available("kernels")


def test_a_plugin_may_build_on_a_later_one(install):
    install(
        "a_plugin",
        "import bayeskern as bk\nclass Child(bk.kernels.Cauchy): pass\n"
        "bayeskern_kernels = bk.hookimpl(lambda: [Child])",
    )
    install("good_plugin", GOOD)
    assert issubclass(bk.kernels.Child, bk.kernels.Cauchy)


def test_a_clash_names_both_providers(install):
    install("good_plugin", GOOD)
    install("rival_plugin", GOOD)
    with pytest.warns(UserWarning, match="both 'good_plugin'.* and 'rival_plugin'"):
        assert bk.kernels.Cauchy.__module__ == "good_plugin"
    with pytest.raises(ValueError, match=r"'RBF' is provided by both 'bayeskern'.* and mine\.RBF"):
        bk.register(type("RBF", (bk.Kernel,), {"__module__": "mine"}))


def test_a_notebook_cell_can_be_run_twice(wave):
    for _ in range(2):

        @bk.register
        class Mine(bk.kernels.RBF):
            pass

        assert bk.kernels.Mine is Mine
    assert bk.GPRegressor("Mine", max_steps=0).fit(*wave).kernel_names_ == ["Mine"]


def test_a_module_can_be_registered():
    module = types.ModuleType("notebook")
    exec(GOOD, vars(module))
    bk.register(module)
    assert bk.strategies.First is module.First


def test_unknown_names_are_explained():
    with pytest.raises(AttributeError, match=r"Unknown kernel 'rbf'\. Did you mean 'RBF'"):
        _ = bk.kernels.rbf
    with pytest.raises(ValueError, match="Unknown kind 'kernel'"):
        bk.available("kernel")
    with pytest.raises(TypeError, match="not a kernel"):
        bk.register(int)


def test_the_command_lists_packages_failures_and_clashes(install, capsys):
    install("a_plugin", GOOD)
    install("b_plugin", GOOD)
    install("c_plugin", "import no_such_dependency")
    install("d_plugin", "raise SystemExit('no licence')")
    main(["plugins"])
    listing = " ".join(capsys.readouterr().out.split())
    assert "a_plugin, from the package a_plugin 1.0 kernels: Cauchy strategies: First" in listing
    assert "b_plugin 1.0 The kernel 'Cauchy' is provided by both" in listing
    assert "No module named 'no_such_dependency'" in listing and "no licence" in listing
