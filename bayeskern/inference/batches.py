"""The rows that each step sees."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


def minibatches(X: Tensor, y: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless epochs, each shuffled and split into near-equal batches of at most `size` rows."""
    while size >= len(X):
        yield X, y
    while True:
        for batch in torch.randperm(len(X), device=X.device).tensor_split(math.ceil(len(X) / size)):
            yield X[batch], y[batch]
