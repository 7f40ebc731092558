"""What sets GPs, Bayesian MKL and deep GPs apart. All three go through the same fit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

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
from bayeskern.kernels.base import Kernel
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import fixed
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

if TYPE_CHECKING:
    from bayeskern.estimators.steps import Data


@dataclass(frozen=True)
class Family:
    """As it stands, a GP: one kernel, with point estimates of its parameters."""

    kind = "shallow"
    marks_missing = False  # whether further columns tell the kernels which numbers were missing
    reads_free_text = False  # whether a column of many different texts is used or left out, and not refused
    pilot_thrift = 1  # a divisor of the rows and the steps of the fit that fills missing cells
    has_views = False  # whether the kernel's terms may stand for sources, which a row can lack
    free_arguments = ("inference", "n_inducing", "n_features", "dtype")  # which a warm start may change

    def for_table(self, data: "Data") -> "Family":
        """The family that suits the table, once it has been read."""
        return self

    def for_pilot(self) -> "Family":
        """The family of the small fit that fills missing cells."""
        return self

    def kernels(self, estimator: Any, data: "Data") -> list[Kernel]:
        return estimator._kernels(data.table.columns)

    def likelihood(self, usual: Likelihood, y: Targets, is_left_out: bool) -> Likelihood:
        """Before it is initialised. `is_left_out` says that the user has said nothing about the noise."""
        return usual

    def transform(self, data: "Data") -> Likelihood | None:
        """One for a transformed target, in place of plain Gaussian noise that nobody has asked for."""
        return None

    def usual_settings(self, rows: int) -> dict[str, Any]:
        return {"n_inducing": 128 if rows <= 1000 else 256}

    def layers(self, first: Any, later: list[Any], x: Tensor) -> Layers | None:
        return None

    def in_time(self, run: Run, data: "Data") -> "Family":
        """Without the closing work for which the `run` has no time."""
        return self

    def initialised(self, task: Task) -> Task:
        return replace(task, kernel=task.kernel._initialised_at(task.x[task.y._repeats], task.variance))

    def planned(self, task: Task, engine: Engine) -> Task:
        """With what bears on the choice of an engine, given the one that the user named."""
        return task

    def schedule(self, model: Model, rows: int) -> Schedule | None:
        """In place of the model's own."""
        return None

    def train(self, engine: Engine, model: Model, x: Tensor, y: Targets, run: Run, task: Task) -> None:
        engine.train(model, x, y, run)

    def calibration(self, posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> Calibration:
        """`most_rows` is how many there is time to predict, if the posterior keeps none."""
        return Calibration()

    def remoteness(self, model: Model, posterior: Posterior, x: Tensor) -> Remoteness | None:
        """Only a last layer of learned features needs it."""
        return None


@dataclass(frozen=True)
class WeightedKernels(Family):
    """Bayesian MKL: a posterior over the weights of the user's kernels."""

    prior: Any
    has_views = True

    def usual_settings(self, rows: int) -> dict[str, Any]:
        return super().usual_settings(rows) | {"exact_rows": 2000, "leave_one_out_rows": 1000}

    def initialised(self, task: Task) -> Task:
        kernel = super().initialised(task).kernel
        kernel = kernel._with_weights(
            fixed(task.x.new_ones(())) for _ in kernel.parts
        )  # the draws take their place
        task = replace(task, kernel=kernel)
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
        """One layer of it."""
        return Family()

    def usual_settings(self, rows: int) -> dict[str, Any]:
        usual = {"n_inducing": 128, "n_features": 128, "dtype": "float32"}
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
