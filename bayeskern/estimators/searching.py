"""Steps 3 and 4 of a kernel search's fit: find the structures, then fit and average the best."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from bayeskern.data.table import spread_positions
from bayeskern.engines.averaged import AveragedPosterior, apportioned
from bayeskern.engines.builtin import Auto
from bayeskern.engines.engine import Engine
from bayeskern.engines.exact import Exact
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.task import Task
from bayeskern.estimators import donors, steps
from bayeskern.estimators.family import Family
from bayeskern.estimators.training_data import Data
from bayeskern.kernels.base import Kernel
from bayeskern.search.clues import Cycles
from bayeskern.search.exploration import FINAL_STEPS, Exploration
from bayeskern.search.factors import Factors, freeze
from bayeskern.search.members import Member, members
from bayeskern.search.observations import Observations
from bayeskern.training.run import Run

SEARCH_ROWS, FINAL_ROWS = 400, 1500  # on which all structures are scored, and the best ones again
SETTLING_SHARE = 0.5  # if the final rows are this share of the table, the kernels need no more training
FINALISTS = 6
MOST_DRAWS, FEWEST_DRAWS = 8, 4  # of structures, for exact inference and for an engine that takes longer
TEMPERATURE = 2.0  # it flattens the weights: no structure is the truth, so the evidence is too decisive
SEARCH_TIME = 0.9  # the share of `max_time` for the search, if the engine has little left to do
EARLY_SEARCH_TIME = 0.5  # the same, if it has more
FINAL_TIME = 0.25  # the finalists' share of the search's time


class Settings(NamedTuple):
    bases: list[Kernel]
    change_points: bool
    max_rounds: float
    n_jobs: int | None
    verbose: bool | str


class Found(NamedTuple):
    """The best structures, and how many of the posterior's draws each gets.

    If `is_settled`, the engine keeps their kernels' values as the search left them.
    """

    members: list[Member]
    counts: list[int]
    is_settled: bool
    stopped_by: str


def search(engine: Engine, task: Task, data: Data, settings: Settings, run: Run) -> Found:
    final_rows = FINAL_ROWS / math.sqrt(task.outputs)  # each output has a matrix of its own
    is_settled = isinstance(engine, Auto | Exact) and SETTLING_SHARE * task.rows <= final_rows
    is_quick = is_settled and isinstance(engine.select(task), Exact)
    seconds = run.max_time * (SEARCH_TIME if is_quick else EARLY_SEARCH_TIME) - run.seconds
    begun = time.time()
    few, many = _rows(task, SEARCH_ROWS), _rows(task, FINAL_ROWS)

    with torch.no_grad():
        factors = Factors(settings.bases, data.table.columns, task.x.cpu(), settings.change_points)
        seen = Observations.of(task, few)
        exploration = Exploration(factors, Cycles(factors, task.y.values), seen, settings.n_jobs)
    has_final = len(many) > len(few)
    deadline = begun + seconds * (1 - FINAL_TIME if has_final else 1)
    stopped_by = exploration.run(settings.max_rounds, deadline, settings.verbose)
    best = exploration.ranked()

    if has_final:
        wider = Observations.of(task, many)
        finalists = [s._replace(sites=wider.first_sites(), log_evidence=-math.inf) for s in best[:FINALISTS]]
        finalists = exploration.improved(finalists, wider, FINAL_STEPS, begun + seconds)
        stopped_by = "max_time" if time.time() > begun + seconds else stopped_by
        if finalists := [structure for structure in finalists if math.isfinite(structure.log_evidence)]:
            best, seen = sorted(finalists, key=exploration.score, reverse=True), wider

    best = best if best[0].terms else best[:1]  # if pure noise wins, no other structure is averaged in
    scores = np.array([exploration.score(structure) for structure in best])
    counts = apportioned(np.exp((scores - scores[0]) / TEMPERATURE), MOST_DRAWS if is_quick else FEWEST_DRAWS)
    counts = [count for count in counts if count]
    run.details |= {"rounds": exploration.rounds, "candidates": exploration.tried, "search_rows": len(few)}
    return Found(members(best[: len(counts)], seen), counts, is_settled, stopped_by)


def train(engine: Engine, found: Found, task: Task, data: Data, run: Run) -> list[steps.Fitted]:
    """The best structure, and as many others as there is time for. The report is of the best."""
    fits, seconds = list[steps.Fitted](), 0.0
    for member in found.members:
        left = run.max_time - run.seconds
        if fits and (left < seconds or run.is_interrupted):
            break
        own = run.aside(run.max_steps, max(left, (1 - SEARCH_TIME) * run.max_time))
        ready = _task_of(member, task, data.device)
        if found.is_settled:
            freeze(ready.kernel)
            if fits and isinstance(engine, Exact):
                freeze(ready.likelihood, ready.mean)
        fitted = steps.train(engine, Family(), ready, data, own)
        if not fits:
            run.steps, run.rollbacks, run.details = own.steps, own.rollbacks, run.details | own.details
            run.stopped_by = own.stopped_by if found.stopped_by == "convergence" else found.stopped_by
            seconds, engine = own.seconds, fitted.engine
            run.record(own.losses)
        elif own.stopped_by not in ("convergence", "max_steps"):
            break
        fits.append(fitted)
    return fits


@torch.no_grad()
def posterior_of(fits: list[steps.Fitted], counts: list[int], data: Data, run: Run) -> Posterior:
    first = steps.posterior_of(fits[0], Family(), data, run)
    if len(fits) == 1:
        return first
    posterior = AveragedPosterior([fitted.model for fitted in fits], counts, first.x, first.y)
    posterior.calibration = first.calibration
    donors.choose(posterior, data)
    return posterior


def _rows(task: Task, most: int) -> torch.Tensor:
    """The same rows for any seed, so that a regression with Gaussian noise needs none to be repeatable."""
    count = int(most / math.sqrt(task.outputs))
    return torch.from_numpy(spread_positions(len(task.x), count, np.random.default_rng(0)))


@torch.no_grad()
def _task_of(member: Member, task: Task, device: torch.device) -> Task:
    parts: Any = {"kernel": member.grouped, "likelihood": member.likelihood, "mean": member.mean}
    return Family().initialised(replace(task, **{name: part.to(device) for name, part in parts.items()}))
