"""The demo, the code in the docs, and the built package."""

import multiprocessing
import re
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import examples
from bayeskern import demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def run(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_demo_shows_every_model_beside_the_baseline(capsys):
    demo.main(max_time=None)
    printed = capsys.readouterr().out
    rows = re.findall(r"^([A-Za-z -]+?) +([\d.]+) +([\d.]+) +[\d.]+ +[\d.]+$", printed, re.MULTILINE)
    scores = {name: (float(error), float(coverage)) for name, error, coverage in rows}
    for name in ("GP", "deep GP", "Bayesian MKL"):
        assert scores[name][0] < 1.05 * scores["scikit-learn GP"][0]
        assert scores[name][1] >= 0.9
    assert printed.count("Converged") == 3
    assert re.search(r"body mass( +[\d.]+){3}$", printed, re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples.code_of, PAGES)), ids=name_of)
def test_the_code_of_a_page_runs_without_warnings_and_draws_its_pictures(page, tmp_path):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["bayeskern", "matplotlib.pyplot"])  # one import for all the pages
    with ProcessPoolExecutor(1, processes) as pool:
        pool.submit(examples.run, page, tmp_path).result()
    assert examples.pictures_of(page) <= {picture.name for picture in tmp_path.iterdir()}


def test_the_files_that_the_manual_names_exist():
    path = re.compile(r"`(?:python )?((?:bayeskern|plugins|benchmarks|tests|docs)/[\w/.-]*)[` ]")
    named = {name for page in PAGES for name in path.findall(page.read_text("utf-8"))}
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "site", "*.egg-info", "__pycache__")
    )
    run("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert (site / "bayeskern/py.typed").exists()
    code = "import bayeskern as bk; bk.GPRegressor().fit([[0], [1], [2]], [0, 1, 2]); print(bk.__file__)"
    assert run("-c", code, cwd=site).startswith(str(site))
    assert "IdeaKernel" in run("-m", "bayeskern", "new-plugin", "idea", cwd=site)
