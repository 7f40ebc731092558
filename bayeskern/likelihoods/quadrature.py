"""Nodes for expectations under a standard normal, and a search for the peak of any function."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

TINY = 1e-300  # a floor for variances and densities, which keeps their roots and logarithms finite
BLOCK = 2**20  # values that are evaluated at once
NODES_FOR_EACH_DIMENSION = 4  # with fewer, the nodes cannot be given an exact covariance
ZOOM_POINTS = 17  # each round of a search narrows its range eightfold


@functools.cache
@torch.inference_mode(False)
def normal_nodes(count: int, dimension: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """At least `count` nodes (nodes, dimension) and weights, with a standard normal's mean and covariance.

    In one dimension they are Gauss-Hermite's. In more they are quasi-random, in opposite pairs.
    """
    nodes: np.ndarray
    if dimension == 1:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    else:
        pairs = max(count, NODES_FOR_EACH_DIMENSION * dimension) // 2
        half = special.ndtri(stats.qmc.Sobol(dimension, rng=0).random_base2((pairs - 1).bit_length()))
        half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
        nodes, weights = np.stack([half, -half], 1), np.ones(2 * len(half))
    nodes, weights = nodes.reshape(-1, dimension), weights / weights.sum()
    return torch.from_numpy(nodes).to(device), torch.from_numpy(weights).to(device)


@functools.cache
@torch.inference_mode(False)
def few_nodes(count: int, dimension: int, device: torch.device) -> Tensor:
    """About `count` nodes of equal weight, in opposite pairs, however many dimensions there are.

    Where they are too few to be uncorrelated, each dimension still has a standard normal's own quantiles.
    """
    if count >= NODES_FOR_EACH_DIMENSION * dimension:
        return normal_nodes(count, dimension, device)[0]
    pairs, generator = count // 2, np.random.default_rng(0)
    sizes = special.ndtri(0.5 + (np.arange(pairs) + 0.5) / count)
    half = generator.permuted(np.tile(sizes / np.sqrt(np.mean(sizes**2)), (dimension, 1)), axis=1).T
    half *= generator.choice([-1, 1], half.shape)
    return torch.from_numpy(np.stack([half, -half], 1).reshape(-1, dimension)).to(device)


def even_nodes(count: int, dimension: int, device: torch.device) -> Tensor:
    """Exactly `count` nodes of equal weight. Any few successive ones are spread evenly too."""
    points = stats.qmc.Sobol(dimension, scramble=False).random_base2((count - 1).bit_length())
    return torch.from_numpy(special.ndtri(points[:count] + 0.5 / len(points))).to(device)


def in_blocks(function: Callable[[Tensor], Tensor], nodes: Tensor, size: int) -> list[Tensor]:
    """`function` of a few nodes at a time, if each needs `size` values."""
    return [function(block) for block in nodes.split(max(BLOCK // size, 1))]


@torch.no_grad()
def peak(function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, rounds: int) -> Tensor:
    """Where each entry of an elementwise `function` is highest, by ever finer grids. It needs no gradient."""
    grid = torch.linspace(0, 1, ZOOM_POINTS).to(low).view(-1, *[1] * low.ndim)
    for _ in range(rounds):
        points = torch.lerp(low, high, grid)
        values = torch.cat(in_blocks(function, points, low.numel())).nan_to_num(-torch.inf, -torch.inf)
        best, step = points.gather(0, values.argmax(0, keepdim=True))[0], (high - low) / (ZOOM_POINTS - 1)
        low, high = best - step, best + step
    return (low + high) / 2
