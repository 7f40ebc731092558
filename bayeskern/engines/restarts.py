"""Restarts: a fit begins again if there is a sign of a better optimum, or if the user asks for it."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.lengthscales import are_given, lengthscales_of, positive_parameters, scale_lengthscales
from bayeskern.engines.model import Model
from bayeskern.engines.trials import seconds_left, trial_loss, trial_rows
from bayeskern.kernels import Kernel
from bayeskern.parameters import Parameter
from bayeskern.training.descent import restore, snapshot
from bayeskern.training.run import Run

Optimise = Callable[[Model, Tensor, Targets, Run], None]

FAILURES = (torch.linalg.LinAlgError, FloatingPointError)  # these end one trial, and not the fit
MOST_SPENT = 0.5  # a fit that has used more of its limits tries no further starts unasked
MARGIN = 5.0  # nats that a start must gain, which is more than a lucky draw of the kernel weights does
COMPARED_DRAWS = 8  # of a random loss, to choose between finished fits
TERM_STEPS, SPARSE_TERM_STEPS = 15, 50  # of L-BFGS and of SVI, in which a term alone comes near its best
BRIEF_FITS = 8  # among the alternatives that a kernel offers for one of its parameters
SILENT = 1e-6  # the other terms' variance as a share of the noise's, when a sum restarts from one term
RESTART_SPREAD = 1.5  # the deviation of the logarithms of random starting values


def with_restarts(optimise: Optimise, model: Model, x: Tensor, y: Targets, run: Run) -> None:
    """Optimise, then try other starts, and keep the best fit."""
    start = snapshot(model.state())
    optimise(model, x, y, run)
    if run.is_guarded or not run.steps or run.is_interrupted:
        return
    search = _Search(optimise, model, x, y, run, start)
    with run.interruptible():
        if run.stopped_by == "convergence" and run.spent < MOST_SPENT and not model.is_deep:
            search.try_other_lengthscales()
            for parameter, raws in _alternatives(model):
                search.try_alternatives(parameter, raws)
            for term in _rival_terms(model, x):
                search.try_term_alone(term)
        for _ in range(run.restarts):
            search.try_random_start()
    restore(model.state(), search.best)


class _Search:
    """Trials of other starts. `best` is the state of the best finished fit; a trial may leave any other."""

    def __init__(
        self, optimise: Optimise, model: Model, x: Tensor, y: Targets, run: Run, start: list[Tensor]
    ) -> None:
        self.optimise, self.model, self.x, self.y, self.run = optimise, model, x, y, run
        self.start, self.best, self.rows = start, snapshot(model.state()), trial_rows(x, y)

    def try_other_lengthscales(self) -> None:
        """Fit again from scaled ones, if they beat the fit untrained or start better than given ones."""
        if not (lengthscales := lengthscales_of(self.model)):
            return
        goal = self._best_loss() - MARGIN
        restore(self.model.state(), self.start)
        factor, loss = scale_lengthscales(self.model, self.rows, self.run)
        if factor != 1 and (loss < goal or are_given(lengthscales)):
            self._fit_again()

    def try_term_alone(self, term: int) -> None:
        """Fit again from one term if it beats the whole sum, as when another term has taken its place."""
        if not seconds_left(self.run):
            return
        goal = self._best_loss()
        restore(self.model.state(), self.start)
        with torch.no_grad():
            alone = self.model._with_term_alone(term)
        try:
            scale_lengthscales(alone, self.rows, self.run)
            steps = TERM_STEPS if alone.batch_size is None else SPARSE_TERM_STEPS
            self._fit_briefly(alone, steps)
        except FAILURES:
            return  # not every term makes a valid model alone
        if trial_loss(alone, *self.rows) < goal - self._margin:
            _go_on_from_term(self.model, term, alone.kernel.weights.sum(), self.rows[0])
            self._fit_again()

    def try_alternatives(self, parameter: Any, raws: Tensor) -> None:
        """Fit briefly from a few and go on from the best; then try them all, with the rest as fitted."""
        model, state = self.model, self.model.state()
        steps = SPARSE_TERM_STEPS if model.batch_size or model.weight_posterior else TERM_STEPS

        def trial(start: list[Tensor], raw: Tensor, steps: int) -> tuple[float, list[Tensor]]:
            if not seconds_left(self.run):
                return math.inf, start
            restore(state, start)
            parameter.raw.detach().copy_(raw)
            try:
                if steps:
                    self._fit_briefly(model, steps)
                return trial_loss(model, *self.rows), snapshot(state)
            except FAILURES:
                return math.inf, start

        few = [part[len(part) // 2] for part in raws.chunk(BRIEF_FITS)]
        restore(state, min((trial(self.start, raw, steps) for raw in few), key=itemgetter(0))[1])
        self._fit_again()
        restore(state, min((trial(self.best, raw, 0) for raw in raws), key=itemgetter(0))[1])
        self._fit_again()

    def try_random_start(self) -> None:
        if not seconds_left(self.run):
            return
        restore(self.model.state(), self.start)
        for parameter in positive_parameters([self.model.kernel, self.model.likelihood]):
            # A shift that the entries share: separate ones would cancel out over many columns.
            shared, own = torch.randn(()), torch.randn(parameter.raw.shape)
            parameter.raw.detach().add_((RESTART_SPREAD * (shared + own / 2)).to(parameter.raw))
        self._fit_again()

    def _fit_briefly(self, model: Model, steps: int) -> None:
        seconds = seconds_left(self.run) or math.ulp(0)  # a limit of zero would mean no limit
        self.optimise(model, *self.rows, self.run.aside(steps, seconds))

    def _fit_again(self) -> None:
        """Fit from the present state. If the result is the best so far, it is kept and its steps count."""
        run, model = self.run, self.model
        if not (seconds := seconds_left(self.run)):
            return
        try:
            self.optimise(model, self.x, self.y, again := run.aside(run.max_steps, seconds))
        except FAILURES:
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
        return trial_loss(model, *self.rows, draws if is_random else 1)

    @property
    def _margin(self) -> float:
        return MARGIN * (1 + len(self.model.kernel.parts)) if self.model.weight_posterior else 0.0


def _alternatives(model: Model) -> list[tuple[Parameter, Tensor]]:
    """Each learned parameter whose kernel offers other values, with the raw values that its prior allows."""
    kernels = (part for part in model.kernel.modules() if isinstance(part, Kernel))
    offered = ((k.parameter(name), values) for k in kernels for name, values in k.alternatives().items())
    raws = ((p, p._raw_at(values)) for p, values in offered if not p.is_fixed)
    return [(p, raw[raw.isfinite()]) for p, raw in raws if raw.isfinite().any()]


def _rival_terms(model: Model, x: Tensor) -> list[int]:
    """The terms worth fitting alone. In a minibatch model, only those that share a column with another."""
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
    """Give the term this `weight`, and nearly silence the others. Weights with a posterior are left alone."""
    kernel = model.kernel
    targets = SILENT * model.likelihood._latent_noise() / kernel._mean_diagonals(x)
    targets[term] = weight
    for parameter, target in zip(kernel._weight_parameters, targets, strict=True):
        if parameter.raw is not None and (step := (target / parameter.value).log()).isfinite():
            parameter.raw += step
