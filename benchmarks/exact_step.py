"""One loss and gradient of an exact GP (ARD RBF, 8 columns, float64), beside GPyTorch's Cholesky step."""

import gpytorch
import pandas as pd
import torch

import bayeskern as bk
import common
from bayeskern.inference.elbo import elbo
from bayeskern.inference.isolation import isolated

COLUMNS, LENGTHSCALE, NOISE = 8, 2.0, 0.1


class Peer(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=COLUMNS))
        self.to(x)
        self.kernel.outputscale, self.kernel.base_kernel.lengthscale = 1.0, LENGTHSCALE
        self.likelihood.noise = NOISE

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def compare(rows, device, repeats):
    x = torch.randn(rows, COLUMNS, dtype=torch.float64, device=device)
    y = x[:, 0].sin() + NOISE**0.5 * torch.randn_like(x[:, 0])
    kernel = 1.0 * bk.kernels.RBF([LENGTHSCALE] * COLUMNS)
    settings = {"inference": "exact", "noise_variance": NOISE, "mean": "zero", "device": device}
    model, peer = bk.GPRegressor(kernel, max_steps=0, **settings).fit(x, y).model_, Peer(x, y)
    marginal = gpytorch.mlls.ExactMarginalLogLikelihood(peer.likelihood, peer)
    covariance = kernel.to(device)(x).detach() + NOISE * torch.eye(rows, device=device)

    def ours():
        loss = elbo(model, x, y, rows).loss()
        loss.backward()
        return loss

    def theirs():
        with gpytorch.settings.fast_computations(False, False, False):
            loss = -rows * marginal(peer(x), y)
            loss.backward()
        return loss

    def floor():
        torch.cholesky_inverse(torch.linalg.cholesky(covariance))

    torch.testing.assert_close(ours(), theirs(), rtol=1e-6, atol=0)
    seconds = common.median_seconds({"bayeskern": ours, "GPyTorch": theirs, "floor": floor}, repeats)
    return {f"{name}, ms": 1000 * value for name, value in seconds.items()} | {
        "times as fast as GPyTorch": seconds["GPyTorch"] / seconds["bayeskern"],
        "times the floor": seconds["bayeskern"] / seconds["floor"],
    }


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 4000])
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    common.start(options, "gpytorch")
    with isolated(0, torch.device(options.device)):  # as in a fit
        results = {rows: compare(rows, options.device, options.repeats) for rows in options.rows}
    print(pd.DataFrame(results).T.rename_axis("rows").round(2).to_string())
