"""Whether a fit can go on from the last one, and the model from which it then starts."""

import copy
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor

from bayeskern.data.table import Column, Table
from bayeskern.engines.base import Model
from bayeskern.engines.basis import Points
from bayeskern.engines.early_stopping import can_overfit
from bayeskern.kernels.encoded import readers
from bayeskern.kernels.inputs import OneHot


@dataclass(frozen=True)
class Structure:
    """What a model's parameters belong to."""

    arguments: dict[str, str]  # the fingerprints of those that shape the model
    columns: tuple[Column, ...]
    classes: list[Any]
    varying: list[bool]  # for each column, and then for each of y's
    knows_noise: bool


def continued(last: Model, then: Structure, now: Structure, table: Table, sample: Tensor) -> Model:
    """A copy of the last fit's model, ready for this table."""
    _require_same(then, now)
    _require_nothing_new(last, then, now)
    if can_overfit(last, len(table.values)):
        _refuse("its network needs held-out rows to stop in time, and has already seen the old ones")
    model = copy.deepcopy(last).to(sample.device)
    for module in list(model.modules()):
        if isinstance(module, Points):
            module.cover(sample)
    for kernel, cells in readers(model, table.columns):
        kernel.include(cells)
    return model


def _require_same(then: Structure, now: Structure) -> None:
    if changed := [name for name, old in then.arguments.items() if now.arguments[name] != old]:
        _refuse(f"the argument {changed[0]!r} has changed since")
    old_names, names = ([column.name for column in each.columns] for each in (then, now))
    if old_names != names:
        _refuse(f"it had the columns {old_names}, and X has {names}")
    for old, new in zip(then.columns, now.columns, strict=True):
        if (old.levels is None) != (new.levels is None):
            _refuse(f"column {new.name!r} has changed between numbers and categories")
    if len(then.varying) != len(now.varying):
        before, after = (len(each.varying) - len(names) for each in (then, now))
        _refuse(f"y had {before} columns, and now has {after}")
    if then.knows_noise != now.knows_noise:
        _refuse("only one of the two fits has a noise_variance for each row")
    if then.classes != now.classes:
        _refuse(f"it had the classes {then.classes}, and y has {now.classes}")


def _require_nothing_new(model: Model, then: Structure, now: Structure) -> None:
    """A model has no lengthscale for a new category, and its starting values ignore a constant for good."""
    one_hot = {column.name for m in model.modules() if isinstance(m, OneHot) for column in m.columns}
    use = set(model.kernel._column_use(range(len(now.columns))))
    for position, (old, new) in enumerate(zip(then.columns, now.columns, strict=True)):
        spellings = dict(zip(new.levels or (), new.spellings, strict=True))
        if new.name in one_hot and (unseen := spellings.keys() - set(old.levels or ())):
            _refuse(f"column {new.name!r} has the new category {spellings[min(unseen)]!r}")
        if (position, False) in use and now.varying[position] > then.varying[position]:
            _refuse(f"column {new.name!r} was constant then, and now varies")
    if any(now.varying[at] > then.varying[at] for at in range(len(now.columns), len(now.varying))):
        _refuse("y was constant then, and now varies")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"warm_start cannot go on from the last fit: {reason}. Fit once with warm_start=False.")
