"""The fit that all Bayesian estimators share."""

import copy
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.table import SAMPLE_ROWS, Column, Table, float_copy, moved, thinned
from bayeskern.engines.base import Model
from bayeskern.engines.derived import Adjusted
from bayeskern.engines.early_stopping import Guard, can_overfit, fit_with_early_stopping
from bayeskern.engines.means import ModuleMean, make_mean
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import inputs, settings
from bayeskern.estimators.agreement import agree
from bayeskern.estimators.fingerprint import fingerprint
from bayeskern.estimators.prediction import Predicting
from bayeskern.estimators.warm_start import Structure, continued
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood, with_known_noise
from bayeskern.linalg.cholesky import cholesky
from bayeskern.linalg.geometry import varies
from bayeskern.parameters import Parameter
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.isolation import isolated
from bayeskern.training.run import FitReport, Run
from bayeskern.workers import Team, together

MAX_STEPS = 50_000
WEIGHT_DRAWS = 8192  # for their posterior mean
STREAMING = ("sparse", "features", "inducing")  # these see a batch at a time, and keep no rows
LIMITS = ("max_steps", "max_time", "batch_size")
RUN_ARGUMENTS = (*LIMITS, "device", "random_state", "warm_start", "checkpoint", "distributed", "verbose")


@dataclass
class Task:
    """What a model is built from. The kernel is a private copy, resolved but not yet started.

    `x` and `y` are a float64 sample of the table's `rows`, or all of a small table; `y` carries any known
    noise. In a warm start, `last` is a copy of the last fit's model, and the likelihood and mean are its own.
    """

    x: Tensor
    y: Tensor
    rows: int
    kernel: Sum
    likelihood: Likelihood
    mean: nn.Module
    variance: float
    sampler: Sampler
    last: Model | None = None


class BayesianEstimator(Predicting):
    """A model family supplies the kernel and the model; a regressor or classifier, the likelihood."""

    max_steps: int | None
    max_time: float | None
    batch_size: int | None
    warm_start: bool
    checkpoint: Any
    distributed: bool | str
    mean: Any = "constant"
    fit_report_: FitReport
    _structure: Structure
    _users_code = ("mean",)  # `load` must be given it again
    _free_arguments: tuple[str, ...] = RUN_ARGUMENTS  # which may change before a warm start

    def _kernel(self, columns: tuple[Column, ...]) -> Kernel:
        raise NotImplementedError

    def _build(self, task: Task) -> tuple[str, Model]:
        """The kind of inference, and the model."""
        raise NotImplementedError

    def _resume(self, task: Task, last: Model) -> tuple[str, Model]:
        """The same, for a warm start."""
        return self.fit_report_.inference, last

    def _training_table(self, X: Any, is_warm: bool) -> Table:
        return inputs.training_table(self, X)

    def _known_noise(self, y: np.ndarray, given: Any) -> Tensor | None:
        """Each training row's variance, from the argument of `fit` or of the constructor."""
        return None

    def _shaping_arguments(self, y: np.ndarray) -> dict[str, Any]:
        """Those that a warm start must find unchanged."""
        return {
            name: getattr(self, name) for name in self._get_param_names() if name not in self._free_arguments
        }

    def _likelihood(self, y: np.ndarray, known: Tensor | None) -> Likelihood:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, seed: int, noise_variance: Any = None) -> None:
        with together(checks.choice("distributed", self.distributed, ["auto", False])) as members:
            if self.checkpoint is not None and members.size > 1:
                raise ValueError(
                    "checkpoint works in one process only. Leave it out, or set distributed=False."
                )
            journal = Checkpoint(settings.path("checkpoint", self.checkpoint), members.agreed(seed))
            self._fit_with(members, journal, X, y, noise_variance)
            journal.finish()

    def _fit_with(self, members: Team, journal: Checkpoint, X: Any, y: Any, noise_variance: Any) -> None:
        device, seed = settings.device(self.device), journal.seed
        max_steps = settings.count("max_steps", self.max_steps, minimum=0, default=MAX_STEPS)
        limits = max_steps, settings.seconds("max_time", self.max_time), self.verbose
        batch_size = settings.count("batch_size", self.batch_size)
        is_warm = checks.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        with isolated(seed, device), closing(Run(*limits, journal)) as run:
            table = self._training_table(X, is_warm)
            y = self._target_array(y, len(table.values))
            known = self._known_noise(y, noise_variance)
            arguments = {name: fingerprint(value) for name, value in self._shaping_arguments(y).items()}
            kernel: Any = Sum._of(self._kernel(table.columns))
            agree(members, journal, self, table, y, known, device, modules=[kernel, self.mean])
            kernel = kernel._resolved(table.columns).to(device).eval()
            likelihood = self._likelihood(y, known).to(device)
            targets, self._columns = with_known_noise(self._targets(y), known).to(device), table.described
            some = table.sample(np.random.default_rng(seed)) if len(y) > SAMPLE_ROWS else slice(None)
            sample = float_copy(table.values[some], device)
            with torch.no_grad():
                mean = make_mean(self.mean, likelihood).to(device).eval()
                if isinstance(mean, ModuleMean):
                    mean.check(sample, table.columns)
                variance = likelihood.prior_variance(targets[some], mean(sample))
                sampler = Sampler(random_state=seed)
                task = Task(sample, targets[some], len(y), kernel, likelihood, mean, variance, sampler)
                inference, model = self._starting_model(task, table, arguments, is_warm)
                likelihood = model.likelihood
                if inference != "exact":
                    likelihood.require_noise()
                model.to(device)
                few = thinned(sample, 256)
                cholesky(model.kernel.forward(few, few))  # names a broken kernel before a step can hide it
            guard, is_guarded = Guard(), max_steps and can_overfit(model, len(y))
            streams = inference in STREAMING and not is_guarded
            x = moved(table.values, device) if streams else float_copy(table.values, device)
            if is_guarded:
                guard = fit_with_early_stopping(model, x, targets, run, batch_size)
            else:
                model.fit(x, targets, run, batch_size)
            model.zero_grad()
            members.adopt(model.state())  # they differ by rounding
            with torch.no_grad():
                run.complete(lambda: self._keep(model, x, targets))
                self._keep_for_summary(sample)
            details = {"jitter": self._posterior.jitter, "noise_floor": likelihood.floor_reached}
            details |= self._posterior.solver_report
            if guard.excess_variance:
                self._posterior = Adjusted(self._posterior, variance=guard.excess_variance)
            members.agreed(None)  # the fit succeeds in every process, or in none
            self.fit_report_ = run.report(inference=inference, **details, **guard._asdict())

    def _starting_model(
        self, task: Task, table: Table, arguments: dict[str, str], is_warm: bool
    ) -> tuple[str, Model]:
        classes = np.asarray(getattr(self, "classes_", [])).tolist()
        y, _ = task.likelihood.targets_and_noise(task.x, task.y)
        varying = varies(torch.column_stack([task.x, y])).tolist()
        now = Structure(arguments, self._columns, classes, varying, knows_noise=task.y.ndim == 3)
        if not is_warm:
            self._structure = now
            return self._build(task)
        last = continued(self.model_, self._structure, now, table, task.x)
        last.likelihood.follow(task.likelihood)
        return self._resume(replace(task, likelihood=last.likelihood, mean=last.mean, last=last), last)

    def _keep(self, model: Model, x: Tensor, y: Tensor) -> None:
        """Users may train `model_` or change `kernel_`, so predictions come from a copy of their own."""
        self.model_ = model
        self._posterior = self._posterior_of(copy.deepcopy(model).requires_grad_(False), x, y)
        draws = model.weight_draws(WEIGHT_DRAWS)
        kernel = copy.deepcopy(model.kernel)
        if model.weight_posterior is not None:
            kernel = kernel._with_weights(map(Parameter, draws.mean(0)))
        self.kernel_, self.kernel_names_ = kernel, model.kernel.names
        self.kernel_weights_ = draws.mean(0).cpu().numpy()

    def _posterior_of(self, model: Model, x: Tensor, y: Tensor) -> Posterior:
        for parameter in model.modules():
            if isinstance(parameter, Parameter):
                parameter.freeze()  # so that a prediction need not work out its value
        return model.posterior(x, y)
