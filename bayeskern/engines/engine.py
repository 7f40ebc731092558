"""`Engine`: a kind of inference."""

import copy
import re
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyro
from sklearn.base import BaseEstimator
from torch import Tensor

from bayeskern.data.table import float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.model import Model
from bayeskern.engines.restarts import with_restarts
from bayeskern.engines.task import Task
from bayeskern.training.batches import Minibatches
from bayeskern.training.descent import descend
from bayeskern.training.guides import UsersGuide
from bayeskern.training.optimisers import has_died_away, learning_rate
from bayeskern.training.run import FitReport, Run
from bayeskern.training.schedule import Schedule
from bayeskern.training.svi import SVI

GUIDE_SAMPLES = 512


class Engine(BaseEstimator):
    """A kind of inference. A subclass needs only `build`, and keeps its settings as an estimator does.

    Attributes
    ----------
    name : str
        What `fit_report_.inference` shows: the class's name, in lower case with underscores.
    aliases : tuple of str
        Further names for it.
    models : tuple of str
        What it fits: `"shallow"` for GPs and Bayesian MKL, and `"deep"` for deep GPs.
    streams : bool
        Whether it sees a batch at a time and keeps no rows. Then `x` is a view of the table, in its dtype.
    guide, optimizer, loss : object
        Pyro objects that take the place of the model's guide, fused Adam and the ELBO, if not `None`.

    Examples
    --------
    >>> class Tiny(bk.Engine):
    ...     def build(self, task):
    ...         return bk.engines.SparseGP(task, task.inducing_points(task.kernel, 2))
    >>> bk.GPRegressor(inference=Tiny(), max_steps=5).fit([[0], [1], [2]], [0, 1, 1]).fit_report_.inference
    'tiny'
    """

    aliases: ClassVar[tuple[str, ...]] = ()
    models: ClassVar[tuple[str, ...]] = ("shallow",)
    streams: ClassVar[bool] = False
    guide: Any = None
    optimizer: Any = None
    loss: Any = None
    _takes_lacking_views: ClassVar[bool] = False  # whether its model takes account of `Targets.lacks`

    @property
    def name(self) -> str:
        """As `fit_report_` shows it."""
        return re.sub("(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @classmethod
    def contends(cls, task: Task) -> bool:
        """Whether `"auto"` should try it, with its usual settings, against `Sparse` on this large `task`."""
        return False

    def select(self, task: Task) -> "Engine":
        """The engine that does this `task`, which is usually this one."""
        return self

    def check(self, task: Task) -> None:
        """Raise a `ValueError` that names the cure, if it cannot do this `task`."""
        task.likelihood._require_noise()

    def build(self, task: Task) -> Model:
        """The Pyro model and guide for this `task`, at their starting values."""
        raise NotImplementedError(f"{type(self).__name__} must define build(task).")

    def train(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        """Fit the `model` to all the rows within the limits of the `run`, by `optimise` from each start."""
        self._check_settings(run)
        if self.guide is None:
            return with_restarts(self.optimise, model, x, y, run)
        # A user's guide knows nothing of the data's units, so it starts where the model's own one ends.
        usual = copy.copy(self)
        usual.guide = usual.optimizer = usual.loss = None
        usual.train(model, x, y, run.aside(run.max_steps, run.max_time / 2))
        return self.optimise(model, x, y, run)

    def optimise(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        """Run Pyro's SVI from the present values until the loss levels off."""
        size = len(x) if model.batch_size is None else run.batch_size or model.batch_size
        batches = Minibatches(x, y, size, splits=model.batch_size is not None)
        schedule, steps_before = self._schedule(model, run), run.steps
        guide = self.guide and UsersGuide(self.guide, model, float_copy(x[:size]), y[:size], len(x))
        if guide is None:
            model.begin(x, y, run)
        descend(
            partial(SVI, model, len(x), schedule, guide, self.optimizer, self.loss), batches, schedule, run
        )
        if run.stopped_by == "convergence" and has_died_away(self.optimizer, run.steps - steps_before):
            run.stopped_by = "the decay of the optimizer's learning rate: leave lrd out"
        if guide is None:
            model.finish(x, y, run)
        else:
            model.keep(guide.samples(GUIDE_SAMPLES))

    def review(self, report: FitReport) -> None:
        """Warn of anything in the finished fit's `report` that the user should know."""

    def _may_use_lbfgs(self, model: Model, run: Run) -> bool:
        """Whether the loss is free of random draws, and nothing asks for SVI."""
        return not (model.weight_posterior or model.hierarchy or self._needs_svi(run))

    def _needs_svi(self, run: Run) -> bool:
        """Whether early stopping, or one of the user's Pyro objects, asks for the steps of SVI."""
        return bool(run.is_guarded or self.guide or self.optimizer or self.loss)

    def _schedule(self, model: Model, run: Run) -> Schedule:
        """A slower optimiser gains less in each window, so it gets longer windows and lower tolerances."""
        schedule = run.schedule or model.schedule
        if self.optimizer is None:
            return schedule
        slowness = max(schedule.rate / learning_rate(self.optimizer), 1.0) ** 0.5
        tolerances = {name: getattr(schedule, name) / slowness for name in ("tolerance", "least_gain")}
        return replace(schedule, window=round(schedule.window * slowness), **tolerances)

    def _check_settings(self, run: Run) -> None:
        if not isinstance(self.optimizer, pyro.optim.PyroOptim | None):
            raise TypeError(
                f"optimizer must be Pyro's, such as pyro.optim.Adam({{}}); got {self.optimizer!r}."
            )
        if isinstance(self.optimizer, pyro.optim.PyroLRScheduler):
            raise TypeError(
                "The fit lowers the learning rate itself. Give the optimizer without a scheduler."
            )
        if not isinstance(self.loss, pyro.infer.ELBO | None):
            raise TypeError(f"loss must be a Pyro ELBO, such as pyro.infer.Trace_ELBO(); got {self.loss!r}.")
        if type(self.loss).__name__.startswith("Jit"):
            raise TypeError("torch's tracer cannot follow these models. Use the same loss without Jit.")
        if self.optimizer is not None and run.checkpoint.path is not None:
            raise ValueError(
                "A checkpoint cannot keep the state of your own optimizer. Leave one of them out."
            )
        if self.guide is not None and run.is_guarded:
            raise ValueError(
                "A network must be stopped early, which needs the model's own guide. Leave guide out."
            )


class Variational(Engine):
    """An engine whose only settings are Pyro's `guide`, `optimizer` and `loss`."""

    def __init__(self, *, guide: Any = None, optimizer: Any = None, loss: Any = None) -> None:
        self.guide, self.optimizer, self.loss = guide, optimizer, loss
