"""Held-out error of both deep GPs at their defaults, beside GPyTorch's with the same time to train."""

import time
from functools import partial

import gpytorch
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common
import peers

# RMSE and negative log density to reach: those of a plain arc-cosine random-feature deep GP on this split.
TARGETS = {"powerplant": (4.08, 2.827), "kin8nm": (0.0662, -1.304), "protein": (4.11, 2.831)}
INDUCING, WIDTH, BATCH, SAMPLES = 100, 3, 200, 10


def ours(X, y, new, new_y, options, seed, **settings):
    model = bk.DeepGPRegressor(max_time=options.seconds, device=options.device, random_state=seed, **settings)
    model.fit(X, y)
    low, high = model.predict_interval(new)
    inside = (low < new_y) & (new_y < high)
    return model.predict(new), model.log_density(new, new_y), inside, model.fit_report_.seconds


def theirs(X, y, new, new_y, options, seed):
    def standardised(values, like):
        return torch.tensor(((values - like.mean()) / like.std()).to_numpy(), device=options.device).float()

    torch.manual_seed(seed)
    x, targets, new_targets = standardised(X, X), standardised(y, y), standardised(new_y, y)
    model = peers.Deep(x, INDUCING, WIDTH)
    step = peers.stepper(model, len(x))
    begun = time.perf_counter()
    with gpytorch.settings.num_likelihood_samples(SAMPLES):
        while (seconds := time.perf_counter() - begun) < options.seconds:
            batch = torch.randint(len(x), (BATCH,))
            step(x[batch], targets[batch])
    model.eval()
    with torch.no_grad(), gpytorch.settings.num_likelihood_samples(64):
        draws = (model.likelihood(model(chunk)) for chunk in standardised(new, X).split(BATCH))
        means, deviations = torch.cat([torch.stack([draw.mean, draw.stddev]) for draw in draws], -1)
    normals = torch.distributions.Normal(means, deviations)
    density = normals.log_prob(new_targets).logsumexp(0).cpu().numpy() - np.log(len(means) * y.std())
    inside = (normals.cdf(new_targets).mean(0) - 0.5).abs().cpu().numpy() < 0.475
    return y.mean() + y.std() * means.mean(0).cpu().numpy(), density, inside, seconds


MODELS = {"features": ours, "inducing": partial(ours, inference="inducing"), "GPyTorch": theirs}

if __name__ == "__main__":
    parser = common.parser(__doc__, threads=1)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--sets", nargs="+", default=list(TARGETS))
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the models; the split stays the same")
    options = parser.parse_args()
    tables = {name: common.load(options.data, name) for name in options.sets}
    common.start(options, "gpytorch")
    results = {}
    for name, table in tables.items():
        X, new, y, new_y = train_test_split(*table, test_size=0.1, random_state=0)
        for label in options.models:
            mean, density, inside, seconds = MODELS[label](X, y, new, new_y, options, options.seed)
            results[name, label] = (
                np.mean((mean - new_y) ** 2) ** 0.5,
                -density.mean(),
                inside.mean(),
                seconds,
            )
        if name in TARGETS:
            results[name, "target"] = *TARGETS[name], np.nan, np.nan
    columns = ["RMSE", "negative log density", "inside the 95% interval", "seconds"]
    print(pd.DataFrame(results, columns).T.to_string(float_format="{:.4g}".format, na_rep=""))
