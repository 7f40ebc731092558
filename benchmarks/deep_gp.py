"""Held-out error of both deep GPs at their defaults, beside GPyTorch's with the same time to train."""

import time
from functools import partial

import gpytorch
import numpy as np
import pandas as pd
import torch
from gpytorch.models.deep_gps import DeepGP, DeepGPLayer
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common

# RMSE and negative log density to reach: those of a plain arc-cosine random-feature deep GP on this split.
TARGETS = {"powerplant": (4.08, 2.827), "kin8nm": (0.0662, -1.304), "protein": (4.11, 2.831)}
INDUCING, WIDTH, BATCH, SAMPLES = 100, 3, 200, 10


class PeerLayer(DeepGPLayer):
    def __init__(self, points, outputs):
        batch, inputs = torch.Size([outputs] if outputs else []), points.shape[1]
        q = gpytorch.variational.CholeskyVariationalDistribution(len(points), batch_shape=batch)
        strategy = gpytorch.variational.VariationalStrategy(self, points.expand(*batch, -1, -1).clone(), q)
        super().__init__(strategy, inputs, outputs)
        self.mean = gpytorch.means.LinearMean(inputs) if outputs else gpytorch.means.ConstantMean()
        shape = gpytorch.kernels.RBFKernel(ard_num_dims=inputs, batch_shape=batch)
        self.kernel = gpytorch.kernels.ScaleKernel(shape, batch_shape=batch)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Peer(DeepGP):
    def __init__(self, x):
        super().__init__()
        self.hidden = PeerLayer(x[torch.randperm(len(x))[:INDUCING]].cpu(), WIDTH)
        self.last = PeerLayer(torch.randn(INDUCING, WIDTH), None)
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

    def forward(self, x):
        return self.last(self.hidden(x))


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
    model = Peer(x).to(options.device)
    bound = gpytorch.mlls.DeepApproximateMLL(gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x)))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    begun = time.perf_counter()
    with gpytorch.settings.num_likelihood_samples(SAMPLES):
        while (seconds := time.perf_counter() - begun) < options.seconds:
            batch = torch.randint(len(x), (BATCH,))
            optimiser.zero_grad()
            (-bound(model(x[batch]), targets[batch])).backward()
            optimiser.step()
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
