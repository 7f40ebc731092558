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

from bayeskern import demo

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]
RUNNER = """
import matplotlib, os, runpy, torch, warnings
torch.set_num_threads(1)
matplotlib.use("agg")
os.chdir(os.path.dirname(script))
warnings.simplefilter("error", UserWarning)
runpy.run_path(script, run_name="__main__")
"""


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_without_warnings(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["bayeskern"])  # a process for each page, but one import for all
    with ProcessPoolExecutor(1, processes) as pool:
        pool.submit(exec, RUNNER, {"script": str(script)}).result()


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
