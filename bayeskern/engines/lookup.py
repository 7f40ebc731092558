"""Finding rows and codes among known ones, on any device."""

import torch
from torch import Tensor

MULTIPLIER, SHIFT = -0x61C8864680B583EB, 29  # of the hash: 2⁶⁴ over the golden ratio, as a signed integer


def row_keys(x: Tensor) -> Tensor:
    """A hash of each row's bits."""
    bits = (x + 0.0).contiguous().view(torch.int64)  # the sum turns −0 into 0
    for salt in (torch.arange(x.shape[1], device=x.device), 0):
        bits = ((bits ^ (bits >> SHIFT)) + salt) * MULTIPLIER
    return (bits ^ (bits >> SHIFT)).sum(1)


def places_in(ordered: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For each value, a valid index into the sorted `ordered`, and whether the value is there."""
    places = torch.searchsorted(ordered, values).clamp_max(len(ordered) - 1)
    return places, ordered[places] == values
