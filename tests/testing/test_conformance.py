import numpy as np
import pandas as pd
import pytest
import torch

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Categorical, Linear, Matern, Periodic, Stationary
from bayeskern.testing import check_kernel

ARGUMENTS = {"Precomputed": {"gram": np.eye(4) + 1}}


@pytest.mark.parametrize("name", bk.available("kernels"))
def test_every_registered_kernel_conforms(name):
    check_kernel(getattr(bk.kernels, name)(**ARGUMENTS.get(name, {})))


@pytest.mark.parametrize(
    "kernel",
    [
        *(Matern(nu, [1.0, 2.0, 3.0, 4.0, 5.0]) for nu in (0.5, 1.5, 3.5)),
        *(ArcCosine(degree, bias_variance=bias) for degree in (0, 2, 3) for bias in (0.0, 0.3)),
        (2 * RBF() + Linear()).named("trend") * Periodic(1.0) ** 2,
        RBF().on([0, 4]) + Categorical().on(1),
        ArcCosine() @ RBF(),
        ArcCosine(2, bias_variance=0.1).iterate(2).normalize(),
        RBF().warp(torch.nn.Linear(4, 2, dtype=torch.float64)),
        RBF().warp(torch.nn.Linear(4, 2)),
    ],
    ids=repr,
)
def test_the_algebra_conforms(kernel):
    check_kernel(kernel)


def test_own_inputs(rng):
    frame = pd.DataFrame({"x": rng.normal(size=9), "colour": list("abcabcabc")})
    check_kernel(RBF() + Categorical().on("colour"), frame)


def distance(x, z):
    return (x.unsqueeze(-2) - z.unsqueeze(-3)).square().sum(-1)


class Plain(bk.Kernel):
    def forward(self, x, z):
        return 1 / (1 + distance(x, z))


class Indefinite(Stationary):
    def profile(self, r2):
        return (-(r2**2)).exp()


class Asymmetric(Plain):
    def forward(self, x, z):
        return super().forward(x + 0.1, z)


class WrongDiagonal(Plain):
    def diag(self, x):
        return 2 * x.new_ones(x.shape[:-1])


class BareRoot(Plain):
    def forward(self, x, z):
        return (-distance(x, z).sqrt()).exp()


class Detached(Plain):
    def forward(self, x, z):
        return super().forward(x.detach(), z)


class Unbatched(Plain):
    def forward(self, x, z):
        return x @ z.transpose(0, 1)


class StrayTensor(Plain):
    def forward(self, x, z):
        return super().forward(x, z) * torch.ones(z.shape[-2], dtype=x.dtype)


class CentredOnTheCall(Plain):
    def forward(self, x, z):
        return (x - x.mean(-2, keepdim=True)) @ (z - z.mean(-2, keepdim=True)).mT


class WrongFrequencies(RBF):
    def frequency_scales(self, quantiles):
        return 2 * torch.ones_like(quantiles)


class WrongOuter(Plain):
    def outer(self, a, b, t):
        return 1 / (1 + a + b - t)


def test_forward_alone_conforms():
    check_kernel(Plain())


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Indefinite, "positive semi-definite"),
        (Asymmetric, "symmetry"),
        (WrongDiagonal, "diagonal"),
        (BareRoot, "gradient is NaN"),
        (Detached, "finite differences"),
        (Unbatched, "batching"),
        (StrayTensor, "device"),
        (CentredOnTheCall, "depends on the other rows"),
        (WrongFrequencies, "random features"),
        (WrongOuter, "outer"),
        (bk.Kernel, "must define forward"),
    ],
)
def test_mistakes_are_named(broken, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(broken())
