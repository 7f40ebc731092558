"""Deep kernel learning: minibatches on kin40k, and the coverage of exact inference on small tables."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import nn

import bayeskern as bk
import common
from bayeskern.kernels import RBF, SpectralMixture

COLUMNS = ["RMSE", "negative log density", "inside the 95% interval", "seconds"]


def network(*widths, seed=0, activation=nn.ReLU):
    torch.manual_seed(seed)
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


def scores(model, X, new, y, new_y):
    low, high = model.fit(X, y).predict_interval(new)
    error = np.mean((model.predict(new) - new_y) ** 2) ** 0.5
    inside = np.mean((low < new_y) & (new_y < high))
    return error, -model.log_density(new, new_y).mean(), inside, model.fit_report_.seconds


def kin40k(options):
    split = train_test_split(*common.load(options.data, "kin40k"), test_size=0.1, random_state=0)
    for name, kernel in {
        "deep kernel, RBF": RBF().warp(network(8, 1000, 500, 50, 2)),
        "deep kernel, spectral mixture": SpectralMixture().warp(network(8, 1000, 500, 50, 2)),
        "default GP": None,
    }.items():
        model = bk.GPRegressor(kernel, max_steps=options.steps, device=options.device, random_state=0)
        yield ("kin40k", name), scores(model, *split)


def small_tables(options):
    for name in ("concrete", "boston", "kin8nm", "powerplant"):
        X, y = common.load(options.data, name)
        for rows in (50, 300):
            deep, plain = [], []
            for seed in range(10):
                split = train_test_split(X, y, train_size=rows, test_size=200, random_state=seed)
                kernel = RBF().warp(network(X.shape[1], 100, 50, 2, seed=seed))
                deep.append(scores(bk.GPRegressor(kernel, device=options.device, random_state=seed), *split))
                plain.append(
                    scores(
                        bk.GPRegressor(inference="sparse", device=options.device, random_state=seed), *split
                    )
                )
            yield (f"{name}, {rows} rows", "deep kernel, RBF"), np.mean(deep, 0)
            yield (f"{name}, {rows} rows", "default GP"), np.mean(plain, 0)


if __name__ == "__main__":
    parts = {"kin40k": kin40k, "small": small_tables}
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--steps", type=int, default=2000, help="the most for a fit to kin40k")
    options = parser.parse_args()
    common.start(options)
    results = dict(row for name in options.parts for row in parts[name](options))
    print(pd.DataFrame(results, COLUMNS).T.to_string(float_format="{:.3g}".format))
