"""One update of a 2-layer deep GP in float32, beside GPyTorch's and the same network in bare torch.

GPyTorch draws 10 samples for each of 200 rows. We draw one for each row, so equal work is a batch of 2,000.
"""

import math

import gpytorch
import pandas as pd
import torch
from torch import nn

import bayeskern as bk
import common
import peers
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI

ROWS, COLUMNS, FEATURES, WIDTH, BATCH, SAMPLES = 10_000, 8, 100, 3, 200, 10
TURN = 10  # steps in a row, which keep the caches warm as training does


class Normal(nn.Module):
    """A factorised posterior under a standard normal prior."""

    def __init__(self, *shape):
        super().__init__()
        self.loc = nn.Parameter(torch.randn(shape))
        self.log_scale = nn.Parameter(torch.full(shape, -4.0))

    def draw(self):
        return self.loc + self.log_scale.exp() * torch.randn_like(self.loc)

    def divergence(self):
        return ((self.loc.square() + (2 * self.log_scale).exp() - 1) / 2 - self.log_scale).sum()


class BareLayer(nn.Module):
    """The mean and variance of φ(x)W, with learned lengthscales and amplitude."""

    def __init__(self, kernel, inputs, outputs):
        super().__init__()
        self.is_rectified = kernel == "ArcCosine"
        self.log_lengthscale = nn.Parameter(torch.full((inputs,), math.log(inputs) / 2))
        self.log_amplitude = nn.Parameter(torch.zeros(()))
        self.log_bias = nn.Parameter(torch.zeros(())) if self.is_rectified else None
        self.frequencies = (
            Normal(inputs + 1, FEATURES) if self.is_rectified else Normal(inputs, FEATURES // 2)
        )
        self.weights = Normal(FEATURES, outputs)

    def forward(self, x):
        x, frequencies = x / self.log_lengthscale.exp(), self.frequencies.draw()
        if self.is_rectified:
            phi = torch.addmm(self.log_bias.exp() * frequencies[-1], x, frequencies[:-1]).relu()
        else:
            phase = x @ frequencies
            phi = torch.cat([phase.cos(), phase.sin()], 1)
        scale = self.log_amplitude.exp() * math.sqrt(2 / FEATURES)
        return phi @ (scale * self.weights.loc), phi.square() @ (
            scale * self.weights.log_scale.exp()
        ).square()


class Bare(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.hidden, self.last = BareLayer(kernel, COLUMNS, WIDTH), BareLayer(kernel, WIDTH + COLUMNS, 1)
        self.constant, self.log_noise = nn.Parameter(torch.zeros(())), nn.Parameter(torch.tensor(-2.0))
        self.posteriors = [module for module in self.modules() if isinstance(module, Normal)]

    def loss(self, x, y):
        mean, variance = self.hidden(x)
        mean, variance = self.last(
            torch.cat([mean + (variance + 1e-12).sqrt() * torch.randn_like(mean), x], 1)
        )
        error = ((y - self.constant - mean[:, 0]).square() + variance[:, 0]).mean()
        misfit = ROWS * (error / self.log_noise.exp() + self.log_noise + math.log(2 * math.pi)) / 2
        return misfit + sum(q.divergence() for q in self.posteriors)


def ours(kernel, x, y):
    settings = {"hidden": (WIDTH,), "n_features": FEATURES, "dtype": "float32", "device": x.device}
    model = bk.DeepGPRegressor(getattr(bk.kernels, kernel)(), max_steps=0, **settings).fit(x, y).model_
    return SVI(model, ROWS).step


def floor(kernel, device):
    network = Bare(kernel).to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)

    def update(x, y):
        optimiser.zero_grad()
        network.loss(x, y).backward()
        optimiser.step()

    return update


def compare(device, repeats, kernel="ArcCosine"):
    x = torch.randn(ROWS, COLUMNS, dtype=torch.float64, device=device)
    y = x[:, 0].sin() + 0.3 * torch.randn_like(x[:, 0])

    def on(rows, update, dtype):
        batch = x[:rows].to(dtype), y[:rows].to(dtype)
        return lambda: [update(*batch) for _ in range(TURN)]

    work = {
        "bayeskern": on(BATCH * SAMPLES, ours(kernel, x, y), torch.float64),
        "floor": on(BATCH * SAMPLES, floor(kernel, device), torch.float32),
        "GPyTorch": on(BATCH, peers.stepper(peers.Deep(x.float(), FEATURES, WIDTH), ROWS), torch.float32),
        "bayeskern at 200": on(BATCH, ours(kernel, x, y), torch.float64),
        "floor at 200": on(BATCH, floor(kernel, device), torch.float32),
    }
    with isolated(0, torch.device(device)), gpytorch.settings.num_likelihood_samples(SAMPLES):  # as in a fit
        seconds = common.median_seconds(work, repeats)
    return {f"{name}, ms": 1000 * value / TURN for name, value in seconds.items()} | {
        "times as fast as GPyTorch": seconds["GPyTorch"] / seconds["bayeskern"],
        "times the floor": seconds["bayeskern"] / seconds["floor"],
        "times the floor at 200": seconds["bayeskern at 200"] / seconds["floor at 200"],
    }


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    common.start(options, "gpytorch")
    results = {kernel: compare(options.device, options.repeats, kernel) for kernel in ("ArcCosine", "RBF")}
    print(pd.DataFrame(results).round(2).to_string())
