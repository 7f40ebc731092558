"""Each column's contribution to a prediction, as a Shapley value (Štrumbelj & Kononenko 2014).

A set S of columns is worth v(S) = E f(x in S, b elsewhere), over background rows b. Column j contributes
v(S ∪ j) − v(S), averaged over the orders in which the columns could join. So the contributions add up to
f(x) − E f(b), and the base is E f(b).
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import comb
from torch import Tensor

from bayeskern.data.schema import Schema
from bayeskern.engines.donors import Donors
from bayeskern.engines.unknown_cells import COMPLETIONS

BASE = "base"
EVALUATIONS = 2048  # of the model, for each row
MOST_BACKGROUND_ROWS, FEWEST_BACKGROUND_ROWS = 64, 8  # unless the user gives them or asks for more work
BLOCK_VALUES = 2**21  # in the mixed rows that exist at once

# From points (count, columns) and the row that each belongs to, to predictions (count, outputs).
Predict = Callable[[Tensor, Tensor], Tensor]


class Subsets(NamedTuple):
    """Every set of columns, with every background row: the exact values."""

    players: int
    rows: int

    @property
    def size(self) -> int:
        return self.rows * 2**self.players

    def at(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """For each of these points, its background row, and which columns have joined."""
        return numbers % self.rows, self._members(numbers // self.rows)

    def contributions(self, values: Tensor) -> Tensor:
        """From f at the points, (..., size, outputs), to (..., players + 1, outputs). The base is last."""
        v, d = values.unflatten(-2, (-1, self.rows)).mean(-2), self.players
        members = self._members(torch.arange(2**d))
        others = members.sum(1, keepdim=True) - members.long()
        chance = torch.from_numpy(1 / (d * comb(d - 1, others.numpy())))  # that just these come before j
        return torch.cat([chance.where(members, -chance).mT @ v, v[..., :1, :]], -2)

    def _members(self, sets: Tensor) -> Tensor:
        return (sets[:, None] >> torch.arange(self.players)) % 2 == 1


class Paths(NamedTuple):
    """Random orders, each beside its reverse, which is exact while columns interact only in pairs.

    `turns` (paths, players) says when each column joins. The paths take the background rows in turn.
    """

    turns: Tensor
    rows: int

    @classmethod
    def of(cls, players: int, rows: int, evaluations: int) -> "Paths":
        pairs = rows * max(evaluations // (2 * rows * (players + 1)), 1)
        turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
        return cls(torch.from_numpy(np.concatenate([turns, players - 1 - turns])), rows)

    @property
    def size(self) -> int:
        return len(self.turns) * (self.turns.shape[1] + 1)

    def at(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        path, time = numbers // (self.turns.shape[1] + 1), numbers % (self.turns.shape[1] + 1)
        return path % self.rows, self.turns[path] < time[:, None]

    def contributions(self, values: Tensor) -> Tensor:
        f = values.unflatten(-2, (len(self.turns), -1))
        steps = f.diff(dim=-2).take_along_dim(self.turns[None, :, :, None], -2)
        return torch.cat([steps, f[..., :1, :]], -2).mean(-3)


def contributions(
    predict: Predict, x: Tensor, background: Tensor, schema: Schema, donors: Donors | None, evaluations: int
) -> Tensor:
    """The Shapley values on the CPU, of shape (rows, the user's columns + 1, outputs). The base is last."""
    players = len(schema.given)
    # The mark of a missing cell joins along with its column.
    owner = torch.tensor([*range(players), *(schema.missing.marked if schema.missing else ())])
    design: Subsets | Paths = Subsets(players, len(background))
    if design.size > max(evaluations, (paths := Paths.of(players, len(background), evaluations)).size):
        design = paths
    block = max(BLOCK_VALUES // x.shape[1], 1)

    def of_rows(rows: Tensor) -> Tensor:
        own = x[rows].to(background)
        # Fill unknown cells before the rows are mixed, so that their values suit the real row.
        is_unknown = own.isnan() if donors is None else donors.unknown(own)
        completed = donors.completions(own, COMPLETIONS) if donors and is_unknown.any() else own[:, None]
        values = []
        for numbers in torch.arange(len(rows) * design.size).split(block):
            row, (other, has_joined) = numbers // design.size, design.at(numbers % design.size)
            mine = completed[row, other % completed.shape[1]]
            values.append(
                predict(mine.where(has_joined[:, owner].to(mine.device), background[other]), rows[row])
            )
        parts = design.contributions(torch.cat(values).unflatten(0, (len(rows), -1)))
        # The model's own average over those values may differ a little. The unknown cells share the rest.
        rest, shares = predict(own, rows) - parts.sum(1), is_unknown[:, :players].cpu().double()
        parts[:, :-1] += (shares / shares.sum(1, keepdim=True).clamp_min(1))[..., None] * rest[:, None]
        return parts

    return torch.cat([of_rows(rows) for rows in torch.arange(len(x)).split(max(block // design.size, 1))])


def representatives(rows: Tensor, predictions: Tensor, schema: Schema, evaluations: int) -> Tensor:
    """As many `rows` as can be afforded, whose columns and predictions are each spread as those of all are.

    Kernel herding (Chen et al. 2010) does that far better than chance: each next row is the one most like
    the whole table and least like the rows so far.
    """
    most = MOST_BACKGROUND_ROWS * max(evaluations // EVALUATIONS, 1)
    count = min(max(evaluations // (2 * len(schema.given) + 2), FEWEST_BACKGROUND_ROWS), most)
    if len(rows) <= count:
        return rows
    is_code = torch.tensor([column.levels is not None for column in schema.columns])
    codes, numbers = rows.cpu()[:, is_code], rows.cpu()[:, ~is_code]
    distances = _distances(numbers) + torch.cdist(codes, codes, p=0)
    distances += _distances(predictions) * rows.shape[1] ** 0.5 / predictions.shape[1]
    chosen, total, usual = [], torch.zeros_like(distances[0]), distances.mean(0)
    for number in range(1, count + 1):
        chosen.append(best := int((total - number * usual).argmax()))
        total += distances[best]
        total[best] = -torch.inf
    return rows[chosen]


def _distances(columns: Tensor) -> Tensor:
    deviations = (centred := columns - columns.mean(0)).square().mean(0).sqrt()
    z = centred / deviations.where(deviations > 0, 1.0)
    return torch.cdist(z, z, p=1)


def as_frame(
    parts: Tensor, schema: Schema, outputs: Sequence[Hashable], index: pd.Index | None
) -> pd.DataFrame:
    """The contributions as a frame. With several `outputs`, those are the first level of its columns."""
    names = [column.name for column in schema.given]
    renamed = BASE
    while renamed in names:
        renamed += " (column)"
    columns = pd.Index([*(renamed if name == BASE else name for name in names), BASE], dtype=object)
    if len(outputs) > 1:
        codes = np.indices((len(outputs), len(columns))).reshape(2, -1)
        columns = pd.MultiIndex([outputs, columns], codes, names=["output", "column"])
    return pd.DataFrame(parts.mT.flatten(1).numpy(), index, columns)
