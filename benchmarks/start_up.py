"""How long a new process takes to import, load a model and give its first interval.

The processes take turns, and each is timed from its start to its answer. Modules are compiled beforehand,
as an installer leaves them.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

import bayeskern as bk
import common

ROWS, COLUMNS = 200, 3
FLOOR = "importing torch and Pyro"
PROGRAMS = {
    FLOOR: "import torch, pyro",
    "importing those and scikit-learn's base": "import torch, pyro, sklearn.base",
    "scikit-learn's GP": "import pickle; pickle.load(open('sk', 'rb')).predict([[0, 0, 0]], return_std=True)",
    "GPRegressor": "import bayeskern as bk; bk.load('gp').predict_interval([[0, 0, 0]])",
    "default model": "import bayeskern as bk; bk.load('default').predict_interval([[0, 0, 0]])",
}


def save_models(folder):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=ROWS)
    bk.GPRegressor(random_state=0).fit(X, y).save(folder / "gp")
    bk.BayesianMKLRegressor(random_state=0).fit(X, y).save(folder / "default")
    (folder / "sk").write_bytes(pickle.dumps(GaussianProcessRegressor(alpha=0.01).fit(X, y)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    compiling = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        save_models(Path(folder))
        run = partial(subprocess.run, cwd=folder, env=compiling, check=True)
        work = {
            name: partial(run, [sys.executable, "-c", f"{program}; import os; os._exit(0)"])
            for name, program in PROGRAMS.items()
        }
        seconds = common.median_seconds(work, repeats)
    common.show(
        {"seconds": seconds, "beyond torch and Pyro": {k: s - seconds[FLOOR] for k, s in seconds.items()}}
    )
