"""Rows that are close to each other, in all the columns or in one."""

import numpy as np
import torch

BLOCK = 2**19  # distances at a time


def nearest(queries: np.ndarray, pool: np.ndarray, count: int, are_first: bool) -> np.ndarray:
    """The closest rows of the `pool`, in order. Queries that `are_first` in it do not find themselves."""
    among, size = torch.from_numpy(pool), max(BLOCK // len(pool), 1)
    squares = among.square().sum(1)
    found = np.empty((len(queries), min(count, len(pool) - are_first)), np.int64)
    for start in range(0, len(queries), size):
        block = torch.from_numpy(queries[start : start + size])
        distances = torch.addmm(squares, block, among.mT, alpha=-2)  # less a constant for each query
        if are_first:
            distances.diagonal(start).fill_(torch.inf)
        found[start : start + size] = distances.topk(found.shape[1], largest=False).indices.numpy()
    return found


def serial_correlation(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each column of `keys`: how alike the standardised `values` are in rows that it sorts side by side.

    It is about the share of their variance that any function of that column explains (Chatterjee 2021).
    """
    shuffled = np.random.default_rng(0).permutation(len(keys))  # ties must not keep the table's order
    ordered = values[shuffled[keys[shuffled].T.argsort(1, kind="stable")]]
    return (ordered[:, 1:] * ordered[:, :-1]).mean((1, 2))
