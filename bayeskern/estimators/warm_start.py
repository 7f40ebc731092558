"""Whether a fit can go on from the last one, and the model from which it then starts."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from bayeskern import checks
from bayeskern.binding import without_caches
from bayeskern.data.schema import Schema
from bayeskern.data.table import Column, Table
from bayeskern.data.targets import Targets
from bayeskern.engines.basis import Points
from bayeskern.engines.model import Model
from bayeskern.engines.stacked import column_use
from bayeskern.engines.task import Task
from bayeskern.engines.warm_start import revive
from bayeskern.engines.weak_priors import WeakPriors
from bayeskern.estimators.carry_over import carry_over
from bayeskern.estimators.family import Family
from bayeskern.estimators.fingerprint import fingerprint
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.kernels.encoded import readers
from bayeskern.kernels.indexed import Indexed
from bayeskern.kernels.one_hot import OneHot
from bayeskern.likelihoods import BoxCox
from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter

LIMITS = ("n_restarts", "max_steps", "max_time", "batch_size")
RUN_ARGUMENTS = (*LIMITS, "device", "random_state", "warm_start", "checkpoint", "distributed", "verbose")


def is_asked_for(estimator: Any) -> bool:
    return checks.flag("warm_start", estimator.warm_start) and estimator.__sklearn_is_fitted__()


def fingerprints(estimator: Any, family: Family, y: Targets) -> dict[str, str]:
    """The fingerprints of the arguments that a warm start must find unchanged."""
    free = (*RUN_ARGUMENTS, *family.free_arguments)
    return {name: fingerprint(v) for name, v in estimator._shaping_arguments(y).items() if name not in free}


@dataclass(frozen=True)
class Structure:
    """The arguments, columns and classes for which a model's parameters were fitted."""

    arguments: dict[str, str]  # the fingerprints of those that shape the model
    columns: tuple[Column, ...]
    classes: list[Any]
    varying: list[bool]  # for each column, and then for each of y's
    knows_noise: bool

    @classmethod
    def of(cls, estimator: Any, arguments: dict[str, str], schema: Schema, task: Task) -> "Structure":
        classes = np.asarray(getattr(estimator, "classes_", [])).tolist()
        varying = varies(torch.column_stack([task.x, task.y.columns])).tolist()
        return cls(arguments, schema.columns, classes, varying, "noise_variance" in task.y.known)


def resumed(estimator: Any, family: Family, now: Structure, table: Table, task: Task, trains: bool) -> Task:
    """The task, with the last fit's values in it. It raises a `ValueError` if they cannot apply."""
    last, then = estimator.model_, estimator._structure
    _require_same(then, now)
    if changed := last.likelihood._known.keys() ^ task.y.known.keys():
        _refuse(f"only one of the two fits was given {min(changed)}")
    task = replace(task, last_engine=estimator.fit_report_.inference)
    drops_power = isinstance(last.likelihood, BoxCox) and not isinstance(task.likelihood, BoxCox)
    if drops_power or _has_new_categories(last, table):
        return _rebuilt(last, family.initialised(task))
    _require_nothing_new(last, then, now)
    task = _continued(last, table, task)
    if trains and not task.last.is_deep:
        revive(task.last, task.x)
    return task


def _continued(last: Model, table: Table, task: Task) -> Task:
    """The task with a copy of the last fit's model, ready for this table."""
    if last.can_overfit(task.rows):
        _refuse("its network needs held-out rows to stop in time, and has already seen the old ones")
    model = copy.deepcopy(last).to(task.x.device)
    model.__dict__, model.samples = without_caches(model), {}
    model.likelihood._follow(task.likelihood)
    for module in list(model.modules()):
        if isinstance(module, Points):
            module.cover(task.x)
        if isinstance(module, Parameter) and module.prior is not None and module.prior.is_assumed:
            module.prior = None
    for kernel, cells in readers(model, table.columns):
        kernel.include(cells)
    parts = "kernel", "likelihood", "mean", "weight_posterior", "weak_priors"
    return replace(task, last=model, **{name: getattr(model, name) for name in parts})


def _has_new_categories(last: Model, table: Table) -> bool:
    """Whether the table has a category for which a kernel has no indicator or index."""
    levels = {column.name: set(column.levels or ()) for column in table.columns}
    known = [column for m in last.modules() if isinstance(m, OneHot | Indexed) for column in m.columns]
    warps = (m for m in last.modules() if isinstance(m, ColumnWarps))
    known += [column for each in warps for column in each.categories if column]
    return any(levels.get(column.name, set()) - set(column.levels or ()) for column in known)


@torch.no_grad()
def _rebuilt(last: Model, task: Task) -> Task:
    """A freshly initialised task, with each of the last fit's parameters that has a place in it."""
    if task.layers is not None:  # a deep GP's old values mean nothing beside its new weights
        return task
    for name in ("kernel", "likelihood", "mean"):
        carry_over(getattr(last, name), getattr(task, name))
    if not last.weak_priors:
        return task
    weak_priors = WeakPriors(task).to(task.x.device)
    carry_over(last.weak_priors, weak_priors)
    return replace(task, weak_priors=weak_priors)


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
    """Refuse a column or a target that has begun to vary, since the model was set up to ignore it."""
    use = column_use(model, len(now.columns))
    for position, column in enumerate(now.columns):
        if (position, False) in use and now.varying[position] > then.varying[position]:
            _refuse(f"column {column.name!r} was constant then, and now varies")
    if any(now.varying[at] > then.varying[at] for at in range(len(now.columns), len(now.varying))):
        _refuse("y was constant then, and now varies")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"warm_start cannot go on from the last fit: {reason}. Fit once with warm_start=False.")
