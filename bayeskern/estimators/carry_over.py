"""A fitted model's parameters, moved into a fresh one whose table has other categories."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bayeskern.kernels.adaptive import Warped
from bayeskern.kernels.one_hot import OneHot
from bayeskern.parameters import Parameter


class _Coordinates(NamedTuple):
    """What each input of a kernel stands for, in the old model and in the new one."""

    old: list[tuple[int, float]]
    new: list[tuple[int, float]]


def carry_over(old: nn.Module, new: nn.Module, coordinates: _Coordinates | None = None) -> None:
    """Copy values into `new`. A new category's entries keep their starting values, as does a network."""
    if isinstance(old, OneHot | Warped) and type(old) is type(new):
        coordinates = _Coordinates(_coordinates_of(old), _coordinates_of(new))
    if isinstance(old, Parameter) and isinstance(new, Parameter) and not (old.is_fixed or new.is_fixed):
        new.start = _merged(old.start, new.start, coordinates)
        new.get_parameter("raw").copy_(
            _merged(old.get_parameter("raw"), new.get_parameter("raw"), coordinates)
        )
        if old.unit is not None and new.unit is not None:
            new.unit = _merged(old.unit, new.unit, coordinates)
    children = dict(old.named_children())
    for name, child in new.named_children():
        if name in children:
            carry_over(children[name], child, coordinates)


def _coordinates_of(kernel: Any) -> list[tuple[int, float]]:
    if isinstance(kernel, Warped):
        return kernel.warps.coordinates
    return list(zip(kernel.sources, kernel.levels.tolist(), strict=True))


def _merged(old: Tensor, new: Tensor, coordinates: _Coordinates | None) -> Tensor:
    """`new`, with the entries that `old` has too. Each axis runs over the coordinates, or is unchanged."""
    if old.ndim != new.ndim:
        return new
    values, is_known = old.to(new), torch.ones_like(new, dtype=torch.bool)
    for axis, sizes in enumerate(zip(old.shape, new.shape, strict=True)):
        if coordinates is not None and sizes == tuple(map(len, coordinates)):
            places = {coordinate: place for place, coordinate in enumerate(coordinates.old)}
            sources = torch.tensor([places.get(c, -1) for c in coordinates.new], device=new.device)
            values = values.index_select(axis, sources.clamp_min(0))
            is_known.movedim(axis, 0)[sources < 0] = False
        elif sizes[0] != sizes[1]:
            return new
    return values.where(is_known, new)
