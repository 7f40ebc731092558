"""Rank-1 bigram kernels under uniform, L2 and L1 weights, as their number grows (Cortes et al. 2009)."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common
from bayeskern.kernels import NGram

COUNTS = (250, 1000, 4000)
ROWS = 1000  # to train on, and as many to test on


def errors(texts, y, seed, device):
    train, test, y, test_y = train_test_split(texts, y, train_size=ROWS, test_size=ROWS, random_state=seed)
    kernels = NGram(2).split(train, max(COUNTS))
    for count in COUNTS:
        strategies = {
            "uniform": bk.strategies.Uniform(),
            "L2": bk.strategies.L2KRR(radius=count**-0.5),  # the length of the uniform weights
            "L1": bk.strategies.LpNorm(p=1),
        }
        for name, strategy in strategies.items():
            model = bk.MKLRegressor(kernels[:count], strategy, normalize=False, device=device).fit(train, y)
            yield name, count, root_mean_squared_error(test_y, model.predict(test))


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--plots", type=Path, default=common.PLOTS, metavar="DIR")
    options = parser.parse_args()
    (news, topic), (reviews, stars) = (
        common.load(options.data, n) for n in ("reuters_r8", "kitchen_reviews")
    )
    tasks = {
        "Reuters: acq or not, as ±1": (news, np.where(topic == 0, 1, -1)),
        "kitchen reviews: stars": (reviews, stars),
    }
    common.start(options)
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for axes, (title, (X, y)) in zip(panels, tasks.items(), strict=True):
        rows = [row for seed in range(options.splits) for row in errors(X["text"], y, seed, options.device)]
        results = pd.DataFrame(rows, columns=["weights", "kernels", "RMSE"])
        table = results.groupby(["weights", "kernels"], sort=False)["RMSE"].agg(["mean", "std"])
        print(title, table.unstack().round(3), sep="\n", flush=True)
        for name, curve in table.groupby("weights", sort=False):
            axes.errorbar(COUNTS, curve["mean"], curve["std"], marker="o", capsize=3, label=name)
        axes.set(title=title, xscale="log", xlabel="rank-1 bigram kernels", ylabel="test RMSE")
        axes.set_xticks(COUNTS, [f"{count:,}" for count in COUNTS])
        axes.minorticks_off()
        axes.legend(frameon=False)
    figure.savefig(options.plots / "ngrams.png")
