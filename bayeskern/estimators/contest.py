"""How `"auto"` chooses for a large table: each contender has a short fit, and predicts the same rows."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from bayeskern import registry
from bayeskern.data.table import thinned
from bayeskern.engines.blocks import local_coordinates
from bayeskern.engines.builtin import Auto, Sparse
from bayeskern.engines.early_stopping import shuffled
from bayeskern.engines.engine import Engine
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.task import Task
from bayeskern.estimators.family import Family
from bayeskern.likelihoods.mixture import log_density
from bayeskern.training.isolation import seeded
from bayeskern.training.run import Run
from bayeskern.workers import team

TRIAL_ROWS, TRIAL_STEPS = 20_000, 80
TRIAL_TIME = 0.3  # the share of `max_time` for all the trials together
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 1024
FEWEST_STEPS, FEWEST_SECONDS = 200, 10.0  # a smaller `max_steps` or `max_time` leaves no room for a trial
SLOWER = 3.0  # a factor on those seconds, for any likelihood but the Gaussian
MANY_VALUES = 100  # a column with more is a measurement, so equal rows must be copies
NEAR, FAR = 4, 32  # the two numbers of neighbours that `has_detail` compares
PROBE_ROWS, SEARCHED_ROWS = 512, 16_384  # the rows that it predicts, and those among which it searches
# Inducing points predict faster and keep no rows, so a contender must beat them by a clear margin.
STANDARD_ERRORS = 2.0
LEAST_GAIN = 0.01  # nats for each row


def chosen(engine: Engine, family: Family, task: Task, run: Run) -> Engine:
    """The engine that does the task. For `"auto"`, the `run` records the reason and any trial's scores."""
    usual = engine.select(task)
    if isinstance(engine, Auto):
        if not (reason := _against_a_trial(engine, usual, task)):
            usual, reason = _among_contenders(usual, family, task, run)
        run.details["reason"] = reason
    return usual


@torch.no_grad()
def has_detail(task: Task) -> bool:
    """Whether a row's few nearest neighbours predict its class at least as well as many more of them do."""
    x, labels = thinned(task.x, SEARCHED_ROWS), thinned(task.y.values, SEARCHED_ROWS)
    u, classes = local_coordinates(task.kernel, x), torch.nn.functional.one_hot(labels).double()
    probes = thinned(torch.arange(len(x), device=x.device), PROBE_ROWS)
    distances = torch.cdist(u[probes], u).scatter_(1, probes[:, None], torch.inf)
    votes = classes[distances.topk(FAR, largest=False).indices]
    near, far = ((votes[:, :count].mean(1) - classes[probes]).square().sum() for count in (NEAR, FAR))
    return bool(near <= far)


def _among_contenders(usual: Engine, family: Family, task: Task, run: Run) -> tuple[Engine, str]:
    classes = (registry.lookup("engines", name) for name in registry.available("engines"))
    engines = [usual, *(cls() for cls in classes if issubclass(cls, Engine) and cls.contends(task))]
    if kept := [engine for engine in engines if engine.name == task.last_engine]:
        return kept[0], "a warm start keeps the last fit's engine"
    if len(engines) == 1:
        return usual, "no other engine takes a table of this shape"
    seconds = FEWEST_SECONDS * (1 if task.likelihood.is_conjugate(task.y) else SLOWER)
    if run.max_steps < FEWEST_STEPS or run.max_time < seconds:
        return usual, "the limit on steps or time left no room to try other engines"
    if task.learns_on_blocks:
        return engines[1], "parameters that are learned on blocks need an engine that keeps their detail"
    return _winner(engines, family, task, run)


def _against_a_trial(auto: Auto, usual: Engine, task: Task) -> str | None:
    """The reason to keep the usual engine without a trial, if there is one."""
    if task.layers is not None:
        return "the model is deep"
    if type(usual) is not Sparse or task.rows <= task.exact_rows:
        return "the table is small"
    if task.asks_for_points or any(auto.get_params(deep=False).values()):
        return "a setting asks for it"
    if task.lacks_detail:
        return "a row's nearest neighbours tell no more about it than farther ones"
    return "the model has a network" if Model(task).can_overfit(min(task.rows, TRIAL_ROWS)) else None


def _winner(engines: list[Engine], family: Family, task: Task, run: Run) -> tuple[Engine, str]:
    """The first of the `engines` wins, unless another is clearly better."""
    with seeded(run.checkpoint.seed, task.x.device):
        order = _shuffled(task)[:TRIAL_ROWS]
    size = min(round(HELD_OUT_SHARE * len(order)), MOST_HELD_OUT)
    seconds, by_engine = TRIAL_TIME * run.max_time / len(engines), []
    for engine in engines:
        try:
            by_engine.append(_trial(engine, family, task, order[size:], order[:size], seconds, run))
        except Exception as error:  # the user did not ask for a contender, so it must not end the fit
            if engine is engines[0]:
                raise
            return engines[0], f"{engine.name} failed in a short trial: {error}"
    scores = torch.stack(by_engine)
    gains = scores - scores[0] - LEAST_GAIN
    sure_gains = (gains.mean(1) - STANDARD_ERRORS * gains.std(1) / size**0.5).nan_to_num(-torch.inf)
    means = {each.name: float(score) for each, score in zip(engines, scores.mean(1), strict=True)}
    best = int(sure_gains.argmax()) if sure_gains.max() > 0 else 0
    best, run.details["trial"] = team().agreed((best, means))
    verdict = "it clearly predicted best" if best else "no other engine clearly predicted better"
    shown = ", ".join(f"{name} {score:.3f}" for name, score in run.details["trial"].items())
    return engines[best], f"{verdict} in a short trial (log density of {size:,} held-out rows: {shown})"


def _shuffled(task: Task) -> Tensor:
    """The rows in random order. Copies of a row stay together, so that none is both seen and held out."""
    measured = [at for at, is_code in task.kernel._column_use(range(task.x.shape[1])) if not is_code]
    columns = torch.column_stack([task.x[:, measured], task.y.columns]).mT
    if any(len(column.unique()) > MANY_VALUES for column in columns):
        return shuffled(task.x, task.y)
    return torch.randperm(len(task.x), device=task.x.device)


def _trial(
    engine: Engine, family: Family, task: Task, seen: Tensor, held_out: Tensor, seconds: float, run: Run
) -> Tensor:
    """Each held-out row's log density. The task and the random generators stay as they were."""
    x, y, own = task.x[seen], task.y[seen], run.aside(TRIAL_STEPS, seconds)
    own.restarts = 0
    with seeded(run.checkpoint.seed, x.device):
        with torch.no_grad():
            engine.check(task)
            model = engine.build(copy.deepcopy(replace(task, x=x, y=y))).to(x.device)
        own.schedule = family.schedule(model, task.rows)
        engine.train(model, x, y, own)
        if own.is_interrupted:
            raise KeyboardInterrupt  # there is nothing to keep yet
        with torch.no_grad():
            posterior = Posterior(model.at_weights(), x, y)  # each further draw would cost as much again
            return log_density(model.likelihood, *posterior.marginals(task.x[held_out]), task.y[held_out])
