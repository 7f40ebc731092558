"""One loss and gradient of an exact GP (ARD RBF kernels, 8 columns, float64), beside GPyTorch."""

import gpytorch
import torch

import bayeskern as bk
import common
import peers
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import isolated

COLUMNS, NOISE = 8, 0.1


def problem(rows, terms, device):
    x = torch.randn(rows, COLUMNS, dtype=torch.float64, device=device)
    y = x[:, 0].sin() + NOISE**0.5 * torch.randn_like(x[:, 0])
    return x, y, [2.0 + term / 4 for term in range(terms)]


def ours(x, y, lengthscales, inference="exact"):
    kernel = sum(1.0 * bk.kernels.RBF([lengthscale] * COLUMNS) for lengthscale in lengthscales)
    settings = {"inference": inference, "noise_variance": NOISE, "mean": "zero", "device": x.device}
    model = bk.GPRegressor(kernel, max_steps=0, **settings).fit(x[:100], y[:100]).model_

    def step():
        loss = ELBO().differentiable_loss(model.model, model.guide, x, y)
        loss.backward()
        return loss.item()

    return step


def theirs(x, y, lengthscales, cholesky=True):
    model = peers.Exact(x, y, gpytorch.kernels.AdditiveKernel(*(peers.rbf(COLUMNS) for _ in lengthscales)))
    for kernel, lengthscale in zip(model.kernel.kernels, lengthscales, strict=True):
        kernel.outputscale, kernel.base_kernel.lengthscale = 1.0, lengthscale
    model.likelihood.noise = NOISE
    marginal = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def step():
        with gpytorch.settings.fast_computations(*[not cholesky] * 3):
            loss = -len(x) * marginal(model(x), y)
            loss.backward()
        return loss.item()

    return step


def compare(rows, terms, device, repeats):
    x, y, lengthscales = problem(rows, terms, device)
    covariance = bk.kernels.RBF(2.0).to(device)(x).detach() + NOISE * torch.eye(rows, device=device)
    work = {
        "bayeskern": ours(x, y, lengthscales),
        "GPyTorch": theirs(x, y, lengthscales),
        "GPyTorch, approximate": theirs(x, y, lengthscales, cholesky=False),
        "floor": lambda: torch.cholesky_inverse(torch.linalg.cholesky(covariance)),
    }
    torch.testing.assert_close(work["bayeskern"](), work["GPyTorch"](), rtol=1e-6, atol=0)
    seconds = common.median_seconds(work, repeats)
    matrices = {name: common.peak_bytes(work[name], device) / covariance.nbytes for name in list(work)[:2]}
    return (
        {f"{name}, ms": 1000 * value for name, value in seconds.items()}
        | {"times as fast as GPyTorch": seconds["GPyTorch"] / seconds["bayeskern"]}
        | {"times the floor": seconds["bayeskern"] / seconds["floor"]}
        | {f"{name}, peak n×n matrices": value for name, value in matrices.items()}
    )


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--cases", nargs="+", default=["1000x1", "4000x1", "2000x20"], help="ROWSxTERMS")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    common.start(options, "gpytorch")
    with isolated(0, torch.device(options.device)):  # as in a fit
        common.show(
            {
                case: compare(*map(int, case.split("x")), options.device, options.repeats)
                for case in options.cases
            }
        )
