"""Inner products between the base kernels' matrices."""

import numpy as np
import torch

import bayeskern as bk
from bayeskern import checks

MAX_PRODUCTS = 2e6  # kernels × rows, whose square is the cost


def traces(problem: bk.Problem) -> np.ndarray:
    return problem.inner_products(torch.eye(len(problem.y)).to(problem.y))


def inner_products(strategy: bk.Strategy, problem: bk.Problem, centred: bool) -> np.ndarray:
    """Bₖₗ = ⟨Kₖ, Kₗ⟩. Entries are centred before they are multiplied, as a flat kernel's would cancel."""
    count, size = len(problem.kernels), len(problem.y)
    checks.limit(strategy, count * size, MAX_PRODUCTS, "kernels × rows", "For more, use LpNorm or L2KRR.")
    shifts, products = problem.y.new_zeros(count, size), problem.y.new_zeros(count, count)
    if centred:
        for rows, columns, stack in problem.tiles():
            shifts[:, rows] += stack.sum(2) / size
            if rows.start >= columns.stop:
                shifts[:, columns] += stack.sum(1) / size
        shifts -= shifts.mean(1, keepdim=True) / 2
    for rows, columns, stack in problem.tiles():
        flat = stack.sub_(shifts[:, rows, None]).sub_(shifts[:, None, columns]).flatten(1)
        products.addmm_(flat, flat.mT, alpha=1 + (rows.start >= columns.stop))
    return products.cpu().numpy()
