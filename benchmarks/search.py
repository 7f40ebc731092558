"""The kernel search beside a lone RBF kernel, extrapolating the 13 series of Lloyd et al. (2014).

Each model is fitted to the first nine tenths of a series, on one thread, and predicts the rest.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

import bayeskern as bk
import common

MAX_TIME = 55  # seconds, which leaves the fit's last steps room within a minute


def measure(series, options):
    torch.set_num_threads(options.threads)
    if options.validate:
        series = series[series.split == "train"]
        series = series.assign(
            split=np.where(np.arange(len(series)) < int(0.9 * len(series)), "train", "test")
        )
    train, test = (series[series.split == split] for split in ("train", "test"))
    models = {
        "RBF": bk.GPRegressor("RBF", device=options.device),
        "search": bk.KernelSearchRegressor(max_time=MAX_TIME, device=options.device),
    }
    row = {"rows": len(train)}
    for name, model in models.items():
        begun = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.fit(train[["time"]], train.target)
        row[f"{name} s"] = time.perf_counter() - begun
        low, high = model.predict_interval(test[["time"]], 0.9)
        row[f"{name} RMSE"] = np.sqrt(np.mean((model.predict(test[["time"]]) - test.target) ** 2))
        row[f"{name} 90 %"] = test.target.between(low, high).mean()
    return row | {"ratio": row["search RMSE"] / row["RBF RMSE"]}, models["search"].describe()


if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=1)
    arguments.add_argument("--data", required=True, type=Path, help="the folder that holds real/")
    arguments.add_argument("--jobs", type=int, default=2, help="how many series are fitted at once")
    arguments.add_argument("--validate", action="store_true", help="hold out the training rows' last tenth")
    options = arguments.parse_args()
    common.start(options)
    named = dict(list(pd.read_csv(options.data / "real" / "autostat.csv.gz").groupby("series")))
    results = Parallel(options.jobs)(delayed(measure)(series, options) for series in named.values())
    for name, (_, description) in zip(named, results, strict=True):
        print(f"{name}:\n{description}\n")
    table = pd.DataFrame([row for row, _ in results], list(named))
    summary = table.agg(["median", "mean", "max"]).drop(columns=["RBF RMSE", "search RMSE"])
    print(pd.concat([table, summary]).to_string(float_format="{:.3g}".format, na_rep=""))
