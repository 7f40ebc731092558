"""Rows that are close to each other, in all the columns or in one."""

import numpy as np
import torch

BLOCK = 2**21  # distances at a time


def nearest(queries: np.ndarray, pool: np.ndarray, count: int, are_first: bool) -> np.ndarray:
    """The closest rows of the `pool`, in order. Queries that `are_first` in it do not find themselves."""
    among, found = torch.from_numpy(pool), []
    squares, size = among.square().sum(1), max(BLOCK // len(pool), 1)
    for number, block in enumerate(torch.from_numpy(queries).split(size)):
        distances = torch.addmm(squares, block, among.mT, alpha=-2)  # less a constant for each query
        if are_first:
            distances.diagonal(number * size).fill_(torch.inf)
        found.append(distances.topk(min(count, len(pool) - are_first), largest=False).indices)
    return torch.cat(found).numpy()


def serial_correlation(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each column of `keys`: how alike the standardised `values` are in rows that it sorts side by side.

    It is about the share of their variance that any function of that column explains (Chatterjee 2021).
    """
    shuffled = np.random.default_rng(0).permutation(len(keys))  # ties must not keep the table's order
    ordered = values[shuffled[keys[shuffled].T.argsort(1, kind="stable")]]
    return (ordered[:, 1:] * ordered[:, :-1]).mean((1, 2))
