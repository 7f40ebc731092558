"""Where a fit starts again, if there is a sign of a better optimum or the user asks for it."""

import copy
import math
from collections.abc import Callable
from operator import itemgetter
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.table import float_copy, spread_positions
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.observed import torch_seeded_generator
from bayeskern.kernels import Kernel
from bayeskern.likelihoods import Additive
from bayeskern.parameters import Parameter
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import seeded
from bayeskern.training.run import Run
from bayeskern.workers import team

Optimise = Callable[[Model, Tensor, Targets, Run], None]

SHORTER = (1 / 4, 1 / 16, 1 / 64, 1 / 256)  # factors on the starting lengthscales
OTHER_UNITS = (1 / 4096, 16, 256, 4096)  # and further ones, if the user gave them
QUIETER = 1 / 50  # a factor on the starting noise
TRIAL_ROWS, SCAN_ROWS = 4096, 512
MARGIN = 5.0  # nats; more than one draw of the kernel weights can explain
COMPARED_DRAWS = 8  # of a random loss, to choose between finished fits
TERM_STEPS, SPARSE_TERM_STEPS = 15, 50  # of L-BFGS and of SVI, in which a term alone comes near its best
BRIEF_FITS = 8  # among the alternatives that a kernel offers for one of its parameters
SILENT = 1e-6  # the variance of the other terms, over the noise's, when the sum goes on from that one
RESTART_SPREAD = 1.5  # of the logarithms of random starting values
LONGEST = 4.0  # in a warm start, the log of a lengthscale's largest multiple of its first guess
FAINTEST = 0.01  # and the least variance of a term, over the noise's


def with_restarts(optimise: Optimise, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """Optimise, then try other starts, and keep the best fit."""
    start = snapshot(model.state())
    optimise(model, x, y, run)
    if run.is_guarded or not run.steps or run.is_interrupted:
        return
    search = _Search(optimise, model, x, y, run, start)
    with run.interruptible():
        if run.stopped_by == "convergence" and run.spent < 0.5 and not model.is_deep:
            search.try_other_lengthscales()
            for parameter, raws in _alternatives(model):
                search.try_alternatives(parameter, raws)
            for term in _rival_terms(model, x):
                search.try_term_alone(term)
        for _ in range(run.restarts):
            search.try_random_start()
    restore(model.state(), search.best)


def try_shorter_lengthscales(model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """Before training, scale the lengthscales by the factor that gives the lowest loss on some rows.

    They start as long as the table is wide, and steps on minibatches would take long to find fine detail.

    Parameters
    ----------
    model, x, y, run : object
        The arguments of an engine's `train`.
    """
    _scale_lengthscales(model, _trial_rows(x, y, SCAN_ROWS), run)


class _Search:
    """`best` is the state of the best finished fit. Each trial leaves the model in any state."""

    def __init__(
        self, optimise: Optimise, model: Model, x: Tensor, y: Targets, run: Run, start: list[Tensor]
    ) -> None:
        self.optimise, self.model, self.x, self.y, self.run = optimise, model, x, y, run
        self.start, self.best, self.rows = start, snapshot(model.state()), _trial_rows(x, y)

    def try_other_lengthscales(self) -> None:
        """Fit again if they already do better, untrained; or, in place of given ones, start better."""
        if not (lengthscales := _lengthscales(self.model)):
            return
        goal = self._best_loss() - MARGIN
        restore(self.model.state(), self.start)
        factor, loss = _scale_lengthscales(self.model, self.rows, self.run)
        if factor != 1 and (loss < goal or _are_given(lengthscales)):
            self._fit_again()

    def try_term_alone(self, term: int) -> None:
        """Fit again from one term if that does better than their sum, as when another has taken its place."""
        if not _seconds_left(self.run):
            return
        goal = self._best_loss()
        restore(self.model.state(), self.start)
        with torch.no_grad():
            alone = self.model._with_term_alone(term)
        try:
            _scale_lengthscales(alone, self.rows, self.run)
            steps = TERM_STEPS if alone.batch_size is None else SPARSE_TERM_STEPS
            self.optimise(alone, *self.rows, self.run.aside(steps, _seconds_left(self.run) or math.ulp(0)))
        except (torch.linalg.LinAlgError, FloatingPointError):
            return  # a term need not be a model of its own
        if _trial_loss(alone, *self.rows) < goal - self._margin:
            _go_on_from_term(self.model, term, alone.kernel.weights.sum(), self.rows[0])
            self._fit_again()

    def try_alternatives(self, parameter: Any, raws: Tensor) -> None:
        """Fit briefly from a few and go on from the best; then try them all, with the rest as fitted."""
        model, state = self.model, self.model.state()
        steps = SPARSE_TERM_STEPS if model.batch_size or model.weight_posterior else TERM_STEPS

        def trial(start: list[Tensor], raw: Tensor, steps: int) -> tuple[float, list[Tensor]]:
            if not _seconds_left(self.run):
                return math.inf, start
            restore(state, start)
            parameter.raw.detach().copy_(raw)
            try:
                if steps:
                    self.optimise(
                        model, *self.rows, self.run.aside(steps, _seconds_left(self.run) or math.ulp(0))
                    )
                return _trial_loss(model, *self.rows), snapshot(state)
            except (torch.linalg.LinAlgError, FloatingPointError):
                return math.inf, start

        few = [part[len(part) // 2] for part in raws.chunk(BRIEF_FITS)]
        restore(state, min((trial(self.start, raw, steps) for raw in few), key=itemgetter(0))[1])
        self._fit_again()
        restore(state, min((trial(self.best, raw, 0) for raw in raws), key=itemgetter(0))[1])
        self._fit_again()

    def try_random_start(self) -> None:
        if not _seconds_left(self.run):
            return
        restore(self.model.state(), self.start)
        for parameter in _positive([self.model.kernel, self.model.likelihood]):
            # A shift that the entries share: separate ones would cancel out over many columns.
            shared, own = torch.randn(()), torch.randn(parameter.raw.shape)
            parameter.raw.detach().add_((RESTART_SPREAD * (shared + own / 2)).to(parameter.raw))
        self._fit_again()

    def _fit_again(self) -> None:
        """From the present state. The report takes its steps only if it is kept."""
        run, model = self.run, self.model
        if not (seconds := _seconds_left(self.run)):
            return
        try:
            self.optimise(model, self.x, self.y, again := run.aside(run.max_steps, seconds))
        except (torch.linalg.LinAlgError, FloatingPointError):
            return  # only this start is at fault, since the first one worked
        state, loss = snapshot(model.state()), self._loss(model, COMPARED_DRAWS)
        if not run.is_interrupted and loss < self._best_loss(COMPARED_DRAWS):
            self.best, run.stopped_by = state, again.stopped_by
            run.steps, run.rollbacks = run.steps + again.steps, run.rollbacks + again.rollbacks
            run.record(again.losses)

    def _best_loss(self, draws: int = 1) -> float:
        restore(self.model.state(), self.best)
        return self._loss(self.model, draws)

    def _loss(self, model: Model, draws: int) -> float:
        is_random = model.weight_posterior or model.hierarchy or model.is_deep
        return _trial_loss(model, *self.rows, draws if is_random else 1)

    @property
    def _margin(self) -> float:
        return MARGIN * (1 + len(self.model.kernel.parts)) if self.model.weight_posterior else 0.0


@torch.no_grad()
def _scale_lengthscales(model: Model, rows: tuple[Tensor, Targets], run: Run) -> tuple[float, float]:
    """Multiply them by the best factor. The result is that factor, and the loss there.

    Shorter ones explain more, so they are also tried with less noise.
    """
    lengthscales, state = _lengthscales(model), model.state()
    start = snapshot(state)

    noises = _positive(model.likelihood._noises) if isinstance(model.likelihood, Additive) else []

    def scale_by(factor: float, of_noise: float) -> None:
        restore(state, start)
        for noise in noises:
            noise.raw += math.log(of_noise)
        for lengthscale in lengthscales:
            lengthscale.raw += math.log(factor)

    def loss_at(factors: tuple[float, float]) -> float:
        scale_by(*factors)
        try:
            return _trial_loss(model, *rows) if _seconds_left(run) else math.inf
        except torch.linalg.LinAlgError:
            return math.inf

    factors = (*SHORTER, *(OTHER_UNITS if _are_given(lengthscales) else ())) if lengthscales else ()
    trials = [(factor, 1.0) for factor in (1.0, *factors)]
    trials += [(factor, QUIETER) for factor in SHORTER if noises and lengthscales]
    losses = {trial: loss_at(trial) for trial in trials}
    scale_by(*(best := min(losses, key=losses.__getitem__)))
    return best[0], losses[best]


def _seconds_left(run: Run) -> float:
    return 0.0 if run.is_interrupted else max(min(run.max_time - run.seconds, run.seconds_to_spare), 0.0)


@torch.no_grad()
def better_start(models: list[Model], x: Tensor, y: Targets) -> Model:
    """The model with the lowest loss on some rows."""
    x, y = _trial_rows(x, y)
    return min(models, key=lambda model: _trial_loss(copy.deepcopy(model), x, y))


@torch.no_grad()
def revive(model: Model, x: Tensor) -> None:
    """Bring columns and terms that a fit has switched off back to where they have a gradient."""
    for lengthscale in _lengthscales(model):
        if lengthscale.is_guessed:
            lengthscale.raw.clamp_(max=LONGEST)
    kernel, noise = model.kernel, model.likelihood._latent_noise()
    for weight, diagonal in zip(kernel._weight_parameters, kernel._mean_diagonals(x), strict=True):
        if weight.raw is not None and weight.prior is None and (variance := weight.value * diagonal) > 0:
            weight.raw.add_((FAINTEST * noise / variance).log().clamp_min(0))


def _alternatives(model: Model) -> list[tuple[Parameter, Tensor]]:
    """The learned parameters that have some, with the raw values of those that their priors allow."""
    kernels = (part for part in model.kernel.modules() if isinstance(part, Kernel))
    offered = ((k.parameter(name), values) for k in kernels for name, values in k.alternatives().items())
    raws = ((p, p._raw_at(values)) for p, values in offered if not p.is_fixed)
    return [(p, raw[raw.isfinite()]) for p, raw in raws if raw.isfinite().any()]


def _rival_terms(model: Model, x: Tensor) -> list[int]:
    """The terms worth fitting alone. Where that is costly, those that share a column with another."""
    terms = model.kernel.parts
    if len(terms) == 1 or model.hierarchy:  # with priors on all values, no term takes another's place
        return []
    if not model.weight_posterior and any(weight.is_fixed for weight in model.kernel._weight_parameters):
        return []
    columns = [{position for position, _ in term._column_use(range(x.shape[1]))} for term in terms]
    return [
        term
        for term, own in enumerate(columns)
        if model.batch_size is None or sum(not own.isdisjoint(other) for other in columns) > 1
    ]


@torch.no_grad()
def _go_on_from_term(model: Model, term: int, weight: Tensor, x: Tensor) -> None:
    """Give it this `weight`, and nearly silence the others. A posterior of weights finds its own way."""
    kernel = model.kernel
    targets = SILENT * model.likelihood._latent_noise() / kernel._mean_diagonals(x)
    targets[term] = weight
    for parameter, target in zip(kernel._weight_parameters, targets, strict=True):
        if parameter.raw is not None and (step := (target / parameter.value).log()).isfinite():
            parameter.raw += step


def _positive(modules: list[Any]) -> list[Any]:
    parts = dict.fromkeys(part for module in modules for part in module.modules())
    return [p for p in parts if isinstance(p, Parameter) and not p.is_fixed and p.constraint != "real"]


def _lengthscales(model: Model) -> list[Any]:
    return [parameter for parameter in _positive([model]) if parameter.upper_guess]


def _are_given(lengthscales: list[Parameter]) -> bool:
    return not all(lengthscale.is_guessed for lengthscale in lengthscales)


@torch.no_grad()
def _trial_loss(model: Model, x: Tensor, y: Targets, draws: int = 1) -> float:
    """Every trial has the same random draws."""
    with seeded(0, x.device):
        model._prepare_trial(x, y)
        losses = [float(ELBO().differentiable_loss(model.model, model.guide, x, y)) for _ in range(draws)]
    return team().agreed(math.inf if math.isnan(loss := fmean(losses)) else loss)


def _trial_rows(x: Tensor, y: Targets, count: int = TRIAL_ROWS) -> tuple[Tensor, Targets]:
    some = spread_positions(len(x), count, torch_seeded_generator())
    return float_copy(x[some]), y[some]
