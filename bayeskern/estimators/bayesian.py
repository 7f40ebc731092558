"""The fit that all Bayesian estimators share."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from bayeskern.estimators import inputs, settings
from bayeskern.estimators.agreement import agree
from bayeskern.estimators.gaps import Gaps
from bayeskern.estimators.summary import Summarised
from bayeskern.estimators.warm_start import Structure, continued, fingerprint
from bayeskern.inference.isolation import isolated
from bayeskern.inference.run import FitReport, Run
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.encoded import readers
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.linalg.cholesky import cholesky
from bayeskern.linalg.geometry import varies
from bayeskern.models.base import Model
from bayeskern.models.derived import Adjusted
from bayeskern.models.early_stopping import Guard, can_overfit, fit_with_early_stopping
from bayeskern.models.likelihoods import Likelihood, with_known_noise
from bayeskern.models.means import ModuleMean, make_mean
from bayeskern.models.posterior import Posterior
from bayeskern.parameters import Parameter
from bayeskern.table import SAMPLE_ROWS, Column, Table, float_copy, moved
from bayeskern.workers import Team, Workers, together

MAX_STEPS = 50_000
CHUNK = 1024
WEIGHT_DRAWS = 8192  # for their posterior mean
GPU_WIDTH = 2**16  # a GPU takes several chunks at once, if their matrices are this wide together
STREAMING = ("sparse", "features", "inducing")  # these see a batch at a time, and keep no rows
LIMITS = ("max_steps", "max_time", "batch_size")
RUN_ARGUMENTS = (*LIMITS, "device", "random_state", "warm_start", "distributed", "verbose")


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


class BayesianEstimator(Summarised):
    """A model family supplies the kernel and the model; a regressor or classifier, the likelihood."""

    max_steps: int | None
    max_time: float | None
    batch_size: int | None
    warm_start: bool
    distributed: bool | str
    mean: Any = "constant"
    model_: Model
    fit_report_: FitReport
    _posterior: Posterior
    _structure: Structure
    _gaps: Gaps | None = None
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

    def _target_array(self, y: Any, rows: int) -> np.ndarray:
        return inputs.target_vector(self, y, rows)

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

    def _targets(self, y: np.ndarray) -> Tensor:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, seed: int, noise_variance: Any = None) -> None:
        with together(settings.choice("distributed", self.distributed, ["auto", False])) as members:
            self._fit_with(members, X, y, members.agreed(seed), noise_variance)

    def _fit_with(self, members: Team, X: Any, y: Any, seed: int, noise_variance: Any) -> None:
        device = settings.device(self.device)
        max_steps = settings.count("max_steps", self.max_steps, minimum=0, default=MAX_STEPS)
        limits = max_steps, settings.seconds("max_time", self.max_time), self.verbose
        batch_size = settings.count("batch_size", self.batch_size)
        is_warm = settings.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        with isolated(seed, device), closing(Run(*limits)) as run:
            table = self._training_table(X, is_warm)
            y = self._target_array(y, len(table.values))
            known = self._known_noise(y, noise_variance)
            arguments = {name: fingerprint(value) for name, value in self._shaping_arguments(y).items()}
            kernel: Any = Sum.of(self._kernel(table.columns))
            if isinstance(members, Workers):
                agree(members, self, table, y, known, [kernel, self.mean], device)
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
                few = sample[:: -(-len(sample) // 256)]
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
                self._keep(model, x, targets)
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
            kernel = kernel.with_weights(map(Parameter, draws.mean(0)))
        self.kernel_, self.kernel_names_ = kernel, model.kernel.names
        self.kernel_weights_ = draws.mean(0).cpu().numpy()

    def _posterior_of(self, model: Model, x: Tensor, y: Tensor) -> Posterior:
        for parameter in model.modules():
            if isinstance(parameter, Parameter):
                parameter.freeze()  # so that a prediction need not work out its value
        return model.posterior(x, y)

    def predict_components(self, X: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each kernel's part of the latent function: name → (mean, deviation).

        The means add up to the latent mean, less the prior mean.
        """

        posterior, rows = self._read(X)

        def parts(x: Tensor) -> list[Tensor]:
            rescaled = posterior.model.likelihood.rescaled
            moments = [rescaled(*mixture_moments(*term)) for term in posterior.components(x)]
            return [part.squeeze(1) for mean, variance in moments for part in (mean, variance.sqrt())]

        arrays = self._in_chunks(parts, rows)
        return dict(zip(self.kernel_names_, zip(arrays[::2], arrays[1::2], strict=True), strict=True))

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """The log predictive density, or log probability, of each row's target."""
        posterior, rows = self._read(X)
        densities = self._in_chunks(
            lambda x, y: [posterior.predictive(x).log_prob(y)], rows, self._targets_for(rows, y)
        )
        return densities[0]

    def to_tensors(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The arguments of `model_.model` and `model_.guide`: text becomes codes, labels class indices.

        Objects become codes too, and `model_` keeps their encodings.
        """
        table = self._table(X)
        for kernel, cells in readers(self.model_, table.columns):
            kernel.include(cells)
        x = float_copy(table.values, self._posterior.device)
        return x, self._targets_for(x, y).to(x.device)

    def _table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own test is slow beside a row's prediction
            check_is_fitted(self)
        return inputs.new_table(self, X, self._columns, self._gaps)

    def _read(self, X: Any) -> tuple[Posterior, Tensor]:
        """A view of new rows, on the CPU and in any dtype, and the posterior that knows their objects."""
        table = self._table(X)
        return self._posterior.including(table.columns), table.values

    def _targets_for(self, x: Tensor, y: Any) -> Tensor:
        return self._targets(self._target_array(y, len(x)))

    def _in_chunks(self, function: Callable[..., Any], rows: Tensor, *others: Tensor) -> list[np.ndarray]:
        """Apply a function of rows in bounded memory, and join its results on the CPU."""
        device, count = self._posterior.device, len(rows)
        size = CHUNK * (1 if device.type == "cpu" else min(1 + GPU_WIDTH // self._posterior.width, 16))
        joined: list[np.ndarray] = []
        with torch.no_grad():
            for chunk in (slice(start, start + size) for start in range(0, count, size)):
                parts = function(float_copy(rows[chunk], device), *(t[chunk].to(device) for t in others))
                joined = joined or [np.empty((count, *part.shape[1:])) for part in parts]
                for whole, part in zip(joined, parts, strict=True):
                    whole[chunk] = part.cpu().numpy()
        return [inputs.without_nan(whole) for whole in joined]


def mixture_moments(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    if len(means) == 1:
        return means[0], variances[0]
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)
