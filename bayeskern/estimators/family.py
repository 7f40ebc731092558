"""What sets GPs, Bayesian MKL and deep GPs apart. All three go through the same fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern import checks
from bayeskern.data.targets import Targets
from bayeskern.engines.calibration import Calibration
from bayeskern.engines.deep import DeepGP
from bayeskern.engines.engine import Engine
from bayeskern.engines.layers import Layers
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.remoteness import Remoteness
from bayeskern.engines.task import Task
from bayeskern.engines.weights import WeightPosterior
from bayeskern.estimators.training_data import Data
from bayeskern.kernels.base import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import fixed
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

FEW_POINTS, MANY_POINTS = 128, 256  # inducing points, for a small table and for a larger one
SMALL_TABLE_ROWS = 1000
MKL_EXACT_ROWS = 2000  # up to which "auto" gives Bayesian MKL exact inference
LEAVE_ONE_OUT_ROWS = 1000  # up to which its classifier may be fitted by leave-one-out probability
LAYER_FEATURES = 128  # random features in each layer of a deep GP


@dataclass(frozen=True)
class Family:
    """The hooks by which a kind of model changes the fit. This base class is a plain GP with one kernel."""

    kind = "shallow"
    marks_missing = False  # whether further columns tell the kernels which numbers were missing
    reads_free_text = False  # whether a column of many different texts is used or left out, and not refused
    pilot_divisor = 1  # it divides the rows and the steps of the small fit that fills missing cells
    has_views = False  # whether the kernel's terms may stand for sources, which a row can lack
    free_arguments = ("inference", "n_inducing", "n_features", "dtype")  # which a warm start may change

    def for_table(self, data: Data) -> "Family":
        """The family that suits the table, once it has been read."""
        return self

    def for_pilot(self) -> "Family":
        """The family of the small fit that fills missing cells."""
        return self

    def kernels(self, estimator: Any, data: Data) -> list[Kernel]:
        return estimator._kernels(data.table.columns)

    def power_likelihood(self, data: Data) -> Likelihood | None:
        """A Box-Cox likelihood to use in place of the Gaussian, if the user has left the noise to us."""
        return None

    def usual_settings(self, rows: int) -> dict[str, Any]:
        """The task's settings, where the user gives none."""
        return {"n_inducing": FEW_POINTS if rows <= SMALL_TABLE_ROWS else MANY_POINTS}

    def layers(self, first: Any, later: list[Any], x: Tensor) -> Layers | None:
        return None

    def within_time(self, run: Run, data: Data) -> "Family":
        """The family without any work after training that the `run` has no time for."""
        return self

    def initialised(self, task: Task) -> Task:
        """The task with its kernel's starting values set from the data."""
        return replace(task, kernel=task.kernel._initialised_at(task.x[task.y._repeats], task.variance))

    def planned(self, task: Task, engine: Engine) -> Task:
        """The task with any facts that bear on the choice of an engine. `engine` is the one asked for."""
        return task

    def schedule(self, model: Model, rows: int) -> Schedule | None:
        """The learning-rate schedule; `None` keeps the model's own."""
        return None

    def train(self, engine: Engine, model: Model, x: Tensor, y: Targets, run: Run, task: Task) -> None:
        engine.train(model, x, y, run)

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        """Corrections to the posterior. There is time to predict `most_rows` rows, if it keeps none."""
        return Calibration()

    def remoteness(self, model: Model, posterior: Posterior, x: Tensor) -> Remoteness | None:
        """Extra variance far from the training rows, which only a last layer of learned features needs."""
        return None


@dataclass(frozen=True)
class WeightedKernels(Family):
    """Bayesian MKL: a posterior over the weights of the user's kernels."""

    prior: Any
    has_views = True

    def usual_settings(self, rows: int) -> dict[str, Any]:
        return super().usual_settings(rows) | {
            "exact_rows": MKL_EXACT_ROWS,
            "leave_one_out_rows": LEAVE_ONE_OUT_ROWS,
        }

    def initialised(self, task: Task) -> Task:
        kernel = super().initialised(task).kernel
        ones = (fixed(task.x.new_ones(())) for _ in kernel.parts)  # sampled weights take their place
        task = replace(task, kernel=kernel._with_weights(ones))
        return replace(task, weight_posterior=self.weight_posterior(task))

    def weight_posterior(self, task: Task) -> WeightPosterior:
        return WeightPosterior(self.prior, len(task.kernel.parts), task.x, task.variance)


@dataclass(frozen=True)
class Deep(Family):
    """A deep GP. Its engine starts each layer's kernel once the earlier layers have given it inputs."""

    hidden: Any
    has_features: bool  # in its hidden layers; then only the last can have inducing points
    kind = "deep"
    free_arguments = ()  # type: ignore[assignment]

    def for_pilot(self) -> Family:
        """A single layer is enough to fill missing cells."""
        return Family()

    def usual_settings(self, rows: int) -> dict[str, Any]:
        usual = {"n_inducing": FEW_POINTS, "n_features": LAYER_FEATURES, "dtype": "float32"}
        return usual | super().usual_settings(rows) if self.has_features else usual

    def layers(self, first: Any, later: list[Any], x: Tensor) -> Layers:
        given = self.hidden if np.iterable(self.hidden) else [self.hidden]
        return Layers(first, later, [checks.count("Each width in hidden", w or 0) for w in given], x)

    def initialised(self, task: Task) -> Task:
        return task

    def remoteness(self, model: Model, posterior: Posterior, x: Tensor) -> Remoteness | None:
        def mean(rows: Tensor) -> Tensor:
            return torch.cat([f.means(rows) for _, f in posterior.parts]).mean(0)

        return Remoteness.of(model.kernel, mean, x, posterior.device) if isinstance(model, DeepGP) else None
