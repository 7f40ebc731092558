"""Supervised training of a network's filters, by minibatches through a linear head."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

BATCH_SIZE = 64
SAMPLED_BATCHES = 8  # whose features give the centre and the scale of the head's inputs
REGRESSION_RATE, CLASSIFICATION_RATE, BIAS_RATE = 0.2, 2.0, 0.01  # Adam's, for the head
LABEL_SMOOTHING = 0.1  # it keeps a gradient once every training image is classified correctly


def read_targets(y: Any, rows: int) -> Tensor:
    """Floating-point values, standardised, as a column; anything else as class numbers."""
    values = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one value for each of the {rows} images; got shape {values.shape}.")
    values = values.ravel()
    for row, value in enumerate(values.tolist()):
        if value is None or str(value) in ("nan", "inf", "-inf", "<NA>"):
            raise ValueError(f"y is {value} in row {row}. Fill it in, or drop the row.")
    labels, numbers = np.unique(values, return_inverse=True)
    if len(labels) < 2:
        raise ValueError("y has only one value, so there is nothing to learn from it. Leave it out.")
    if values.dtype.kind == "f":
        return torch.from_numpy((values - values.mean()) / values.std()).float()[:, None]
    return torch.from_numpy(numbers)


def fine_tune(
    network: nn.Module, filters: Sequence[Tensor], maps: Tensor, y: Tensor, epochs: int, rate: float
) -> None:
    """Move the unit rows of `filters` in place, so that a linear function of `network(maps)` predicts `y`."""
    with torch.no_grad():
        sample = torch.cat([network(maps[batch]).flatten(1) for batch in _batches(maps)[:SAMPLED_BATCHES]])
    centre = sample.mean(0)
    scale = float((sample - centre).square().mean().sqrt()) * len(centre) or 1.0
    if y.is_floating_point():
        outputs, head_rate, loss = 1, REGRESSION_RATE, partial(mse_loss)
    else:
        outputs, head_rate = int(y.max()) + 1, CLASSIFICATION_RATE
        loss = partial(cross_entropy, label_smoothing=LABEL_SMOOTHING)
    weights, bias = maps.new_zeros(len(centre), outputs), maps.new_zeros(outputs)
    # Adam moves every entry by about its rate. So scaled, a step means the same in a network of any size.
    rates = [*((z, rate / z.shape[1] ** 0.5) for z in filters), (weights, head_rate), (bias, BIAS_RATE)]
    optimiser = torch.optim.Adam([{"params": [tensor.requires_grad_()], "lr": lr} for tensor, lr in rates])
    steps = epochs * math.ceil(len(maps) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for batch in (batch for _ in range(epochs) for batch in _batches(maps)):
        scores = (network(maps[batch]).flatten(1) - centre) / scale @ weights + bias
        loss(scores, y[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        with torch.no_grad():
            for z in filters:
                z /= z.norm(dim=1, keepdim=True)
    for z in filters:
        z.requires_grad_(False)


def _batches(maps: Tensor) -> tuple[Tensor, ...]:
    """Shuffled row numbers, in batches of even size: a last one of a few rows would give a wild step."""
    return torch.randperm(len(maps)).tensor_split(math.ceil(len(maps) / BATCH_SIZE))
