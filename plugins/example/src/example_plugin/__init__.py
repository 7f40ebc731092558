"""A kernel, a strategy and a hyperkernel, each with only the one method that it must define."""

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk


class BandLimited(bk.Kernel):
    """Π sinc((x − z)/2): functions that have no period shorter than 4 standard deviations of any column.

    Examples
    --------
    >>> BandLimited().gram([[0.0]], [[1.0]]).round(3)
    array([[0.637]])
    """

    standardize = True

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return torch.sinc((x[..., :, None, :] - z[..., None, :, :]) / 2).prod(-1)


class BetterHalf(bk.Strategy):
    """The average of the half of the kernels that have the lowest objectives on their own."""

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        objectives = np.array([problem.solve(alone).objective for alone in np.eye(len(problem.kernels))])
        chosen = objectives <= np.median(objectives)
        return problem.combination(chosen / chosen.sum())


class SquaredProduct(bk.Hyperkernel):
    """(1 + k(x, x2) k(z, z2))², where k is 1/(1 + the mean squared difference of two rows)."""

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        left, right = (1 / (1 + (a - b).square().mean(1)) for a, b in [(x, x2), (z, z2)])
        return (1 + torch.outer(left, right)) ** 2


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [BandLimited]


@bk.hookimpl
def bayeskern_mkl_strategies() -> list[type]:
    return [BetterHalf]


@bk.hookimpl
def bayeskern_hyperkernels() -> list[type]:
    return [SquaredProduct]
