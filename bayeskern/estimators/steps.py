"""The five steps of a Bayesian estimator's fit."""

import copy
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayeskern import checks
from bayeskern.data.schema import Schema
from bayeskern.data.table import Table, float_copy, moved, thinned
from bayeskern.data.targets import Targets
from bayeskern.engines.averaging import FEWEST_STEPS, weak_priors_of
from bayeskern.engines.closing import held_out_rows, plan_closing
from bayeskern.engines.early_stopping import (
    needs_held_out_rows,
    train_with_early_stopping,
    train_with_held_out_rows,
)
from bayeskern.engines.engine import Engine
from bayeskern.engines.heeding import require_heed
from bayeskern.engines.means import make_mean
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.stacked import posterior_for, rows_for
from bayeskern.engines.task import Task
from bayeskern.estimators import contest, donors, outputs, readable_cells, settings, warm_start
from bayeskern.estimators.agreement import agree
from bayeskern.estimators.family import Family
from bayeskern.estimators.training_data import Data
from bayeskern.kernels.periods import start_periods
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Gaussian, Likelihood
from bayeskern.linalg.factors import cholesky
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.isolation import isolated
from bayeskern.training.run import NO_REASON, FitReport, Run
from bayeskern.workers import team, together

MAX_STEPS = 50_000
PROBE_ROWS = 256  # on which the kernel is factorised first, so that a broken one fails before training


class Fitted(NamedTuple):
    engine: Engine
    model: Model
    x: Tensor
    y: Targets


@contextmanager
def running(estimator: Any, seed: int) -> Iterator[Run]:
    """The fit's processes, checkpoint and limits, with Pyro's and torch's global state set aside."""
    with together(checks.choice("distributed", estimator.distributed, ["auto", False])) as members:
        if estimator.checkpoint is not None and members.size > 1:
            raise ValueError("checkpoint works in one process only. Leave it out, or set distributed=False.")
        checkpoint = Checkpoint(settings.path("checkpoint", estimator.checkpoint), members.agreed(seed))
        max_steps = settings.count("max_steps", estimator.max_steps, minimum=0, default=MAX_STEPS)
        max_time = settings.seconds("max_time", estimator.max_time)
        batch_size = settings.count("batch_size", estimator.batch_size)
        with (
            isolated(checkpoint.seed, settings.device(estimator.device)),
            closing(Run(max_steps, max_time, estimator.verbose, batch_size, checkpoint)) as run,
        ):
            run.restarts = settings.count("n_restarts", estimator.n_restarts, minimum=0, default=0)
            yield run
        checkpoint.finish()


def read(estimator: Any, family: Family, X: Any, y: Any, known: dict[str, Any]) -> Data:
    """Step 1. Read the table and the targets, without rows of weight 0. A classifier sets `classes_` here."""
    last = estimator._schema if warm_start.is_asked_for(estimator) else None
    missing_values = partial(readable_cells.missing_values, estimator, family, last)
    schema, table = Schema.of(estimator, X, missing_values, last, family.reads_free_text)
    device = settings.device(estimator.device)
    targets = estimator._training_targets(y, len(table.values), **known)
    if targets.weights is not None and not (is_kept := targets.weights.any(1)).all():
        table, targets = table.at(is_kept.nonzero()[:, 0]).without_absent_categories(), targets[is_kept]
        schema = replace(schema, columns=table.described)
    return Data(schema, table, targets.to(device), device)


@torch.no_grad()
def initialise(estimator: Any, family: Family, data: Data, run: Run) -> Task:
    """Step 2. Starting values come from a sample of the rows, or in a warm start from the last fit."""
    table, rows, seed = data.table, len(data.y), run.checkpoint.seed
    arguments = warm_start.fingerprints(estimator, family, data.y)
    first, *later = map(Sum._of, family.kernels(estimator, data))
    likelihood = _likelihood(estimator, family, data)
    agree(estimator, [first, *later, estimator.mean, likelihood], data, run.checkpoint)
    kernel = first._resolved(table.columns).to(data.device).eval()
    likelihood = likelihood.to(data.device).eval()._initialised(data.y).to(data.device)

    some = table.sample(np.random.default_rng(seed)) if rows > table.sample_size else slice(None)
    x, y = float_copy(table.values[some], data.device), data.y[some]
    mean = make_mean(estimator.mean, likelihood, x, table.columns).to(data.device)
    start_periods(
        kernel, y.values, lambda trial: trial._initialised_at(x, 1.0), moves_given=run.max_steps > 0
    )
    variance, sampler = likelihood._starting_variance(y, mean(x)), Sampler(random_state=seed)
    usual = family.usual_settings(rows)
    usual.update(batch_size=run.batch_size, layers=family.layers(kernel, later, x))
    usual.update(is_kernel_left_out=getattr(estimator, "kernel", False) is None)
    task = Task(x, y, rows, kernel, likelihood, mean, variance, sampler, **usual)
    task = task._suiting_outputs().with_settings_of(estimator)

    structure = warm_start.Structure.of(estimator, arguments, data.schema, task)
    task = outputs.as_asked(estimator, task, data.y)
    if not warm_start.is_asked_for(estimator):
        estimator._structure = structure
        return family.initialised(task)
    return warm_start.resumed(estimator, family, structure, table, task, trains=run.max_steps > 0)


def _likelihood(estimator: Any, family: Family, data: Data) -> Likelihood:
    """The likelihood. If the user left it out, the family chooses, and a warm start keeps that choice.

    A warm start drops the last fit's power if y has become negative.
    """
    y, name = data.y, estimator.likelihood
    usual = estimator._likelihood(y)
    is_left_out = isinstance(name, str) and name == "auto" and not y.known
    is_left_out &= getattr(estimator, "noise_variance", None) is None and estimator.mean == "constant"
    if is_left_out and warm_start.is_asked_for(estimator):
        last = estimator.model_.likelihood
        still_suits = isinstance(last, Gaussian) and (last.is_linear or y.values.min() >= 0)
        return type(last)(**copy.deepcopy(last.get_params())) if still_suits else usual
    may_transform = is_left_out and type(usual) is Gaussian
    return (family.power_likelihood(data) if may_transform else None) or usual


def train(engine: Engine, family: Family, task: Task, data: Data, run: Run) -> Fitted:
    """Step 3. Choose the engine, build its model, and train it."""
    task = family.planned(task.with_settings_of(engine), engine)
    engine = contest.chosen(engine, family, task, run)
    with torch.no_grad():
        engine.check(task)
        model = engine.build(task).to(data.device)
        few = thinned(task.x, PROBE_ROWS)
        cholesky(model._first_kernel.forward(few, few))
    require_heed(engine, model, task)
    stops_early = run.max_steps and model.can_overfit(task.rows)
    model.weak_priors = None if stops_early or engine.guide else weak_priors_of(model, task, run)
    plan_closing(model, task, run)
    run.schedule = family.schedule(model, task.rows)
    is_full_fit = run.max_steps >= FEWEST_STEPS and not (task.last or engine.guide)
    holds_out = is_full_fit and needs_held_out_rows(model, task.rows, task.x.shape[1])
    x = (moved if engine.streams and not stops_early else float_copy)(data.table.values, data.device)
    rows = rows_for(model, x, data.y)
    if stops_early:
        train_with_early_stopping(engine, model, *rows, run)
    elif holds_out:
        train_with_held_out_rows(engine, model, *rows, run)
    else:
        family.train(engine, model, *rows, run, task)
    model.zero_grad()
    team().adopt([*model.state(), *model.samples.values()])  # the processes differ by rounding
    return Fitted(engine, model, x, data.y)


@torch.no_grad()
def posterior_of(fitted: Fitted, family: Family, data: Data, run: Run) -> Posterior:
    """Step 4. The posterior, with its corrections and the donors that fill unknown cells."""
    engine, model, x, y = fitted
    none = torch.arange(0, device=x.device)
    posterior = posterior_for(model, *((x[none].double(), y[none]) if engine.streams else (x, y)))
    calibration = family.within_time(run, data).calibration(posterior, x, y, held_out_rows(posterior, run))
    excess, remoteness = run.details.get("excess_variance", 0.0), family.remoteness(model, posterior, x)
    posterior.calibration = calibration._replace(excess=excess, remoteness=remoteness)
    donors.choose(posterior, data)
    run.details |= posterior.report()
    return posterior


def check(fitted: Fitted, run: Run) -> FitReport:
    """Step 5. Write the report. The estimator warns if it is not `converged`."""
    run.stopped_by = run.stopped_by or NO_REASON
    run.details = {"held_out_rows": 0, "excess_variance": 0.0} | run.details
    report = run.report(inference=fitted.engine.name, noise_floor=fitted.model.likelihood._floor_reached())
    fitted.engine.review(report)
    team().agreed(None)  # the fit succeeds in every process, or in none
    return report


def refit(estimator: Any, x: Tensor, y: Targets) -> Posterior:
    """Steps 2 to 4 afresh, on some of the rows that a fitted estimator has read. It stays as it is."""
    twin, family, schema = copy.copy(estimator), estimator._family(), estimator._schema
    vars(twin).update(copy.deepcopy(estimator.get_params(deep=False)))
    vars(twin).update(warm_start=False, checkpoint=None, distributed=False, device=x.device)
    data = Data(schema, Table(x.cpu(), schema.columns), y, x.device)
    family = family.for_table(data)
    with running(twin, seed=0) as run:
        fitted = train_aside(twin, twin.inference, family, data, run)
        return posterior_of(fitted, family, data, run)


def train_aside(estimator: Any, inference: Any, family: Family, data: Data, run: Run) -> Fitted:
    """Steps 2 and 3 for a model that only serves another fit, so that an interrupt leaves nothing to keep."""
    task = initialise(estimator, family, data, run)
    fitted = train(settings.engine(inference, family.kind), family, task, data, run)
    if run.is_interrupted:
        raise KeyboardInterrupt
    return fitted
