import os
import subprocess
import sys
from pathlib import Path

import pytest

from bayeskern.cli import main


def run(*arguments, **options):
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_plugin_installs_passes_its_tests_and_is_listed(tmp_path):
    main(["new-plugin", "bayeskern-my_idea"])
    offline = "--no-deps", "--no-build-isolation", "--no-index"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./bayeskern-my_idea")
    installed = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    assert "5 passed" in run(sys.executable, "-m", "pytest", "bayeskern-my_idea", env=installed)
    listing = run(Path(sys.executable).with_name("bayeskern"), "plugins", env=installed)
    classes = "  kernels: MyIdeaKernel\n  likelihoods: MyIdeaLikelihood\n  strategies: MyIdeaStrategy\n"
    assert "package bayeskern-my_idea 0.1.0\n" + classes in listing
    assert "package example-plugin 1.0\n  kernels: BandLimited\n" in listing


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_nothing_is_overwritten(make, tmp_path):
    make(tmp_path / "idea")
    with pytest.raises(SystemExit, match="idea already exists"):
        main(["new-plugin", "idea"])
    assert list(tmp_path.rglob("*")) == [tmp_path / "idea"]


@pytest.mark.parametrize("name", ["../up", "two words", "3d", "", "end-", 'a"b', "class", "random", "Torch"])
def test_a_name_that_cannot_work_is_refused(name, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot name a package|already uses"):
        main(["new-plugin", name])
    assert not list(tmp_path.iterdir())
