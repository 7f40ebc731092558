"""The deep GP for small tables. Its last layer is an exact or sparse GP, given each draw of the others.

A factorised posterior over the last layer's weights cannot adapt to those draws. Their spread then acts as
noise, and with few rows the ELBO is higher if the model gives up the signal than if it narrows them.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.data.targets import Targets
from bayeskern.engines.by_rows import ByRows
from bayeskern.engines.engine import Engine, Variational
from bayeskern.engines.exact import Exact, ExactGP
from bayeskern.engines.hidden import HiddenLayers, fields_of, whole_kernel
from bayeskern.engines.model import Model
from bayeskern.engines.process import Process
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.parameters import Parameter, with_values
from bayeskern.training.run import Run
from bayeskern.training.schedule import Schedule

EXACT_ROWS = 1200  # a fit takes some hundreds of factorisations
# One draw of the hidden layers serves all the rows, so the loss is noisy and the tolerance wide.
SCHEDULE = Schedule(rate=0.15, window=40, tolerance=0.1, least_gain=15.0, plateaus=3, betas=(0.8, 0.95))
SPARSE_TOLERANCE = 0.02  # inducing points need longer to settle


class AfterHiddenLayers(Model):
    """Makes a deep GP of a shallow model whose kernel's terms are `AfterLayers`."""

    is_deep = _follows_draws = True

    @property
    def hierarchy(self) -> HiddenLayers:
        return self.kernel.parts[0].hidden

    @property
    def last_kernel(self) -> Any:
        return self.kernel._with_parts(term.kernel for term in self.kernel.parts)

    @property
    def _first_kernel(self) -> Any:
        return self.hierarchy.layers[0].kernel

    def _processes(self, draws: list[Any], x: Tensor, y: Targets) -> list[tuple[Any, Process]]:
        """The kernel's values are worked out now, and not in each prediction."""
        for draw in draws:
            learned = (
                part for part in draw.kernel.modules() if isinstance(part, Parameter) and not part.is_fixed
            )
            draw.kernel = with_values(draw.kernel, {parameter: parameter.value for parameter in learned})
        return super()._processes(draws, x, y)

    def _networks(self) -> set[nn.Module]:
        """The ELBO's divergence penalises the hidden weights, so they need no early stopping."""
        return super()._networks() - set(fields_of(self.hierarchy).values())


class SparseDeepGP(AfterHiddenLayers, SparseGP):
    schedule = replace(SCHEDULE, tolerance=SPARSE_TOLERANCE)

    def finish(self, x: Tensor, y: Targets, run: Run) -> None:
        """Skip the closing passes for a trained regressor whose noise is not Gaussian.

        They see only the hidden layers' means, where f may be far from that of any draw, and such a
        regressor's sites depend on f. The sites from training have seen the draws.
        """
        if not run.steps or self.likelihood.n_classes or self.likelihood.is_conjugate(y):
            super().finish(x, y, run)


class ExactLayerGP(ByRows, ExactGP):
    def _residuals_and_noise(self, x: Tensor, y: Targets) -> tuple[Tensor, Tensor]:
        noises, residuals = zip(*self.columns(x, y), strict=True)
        return torch.stack(residuals, 1), torch.stack(noises, 1)


class ExactDeepGP(AfterHiddenLayers, ExactLayerGP):
    schedule, _sparse_class = SCHEDULE, SparseDeepGP


class ExactLastLayer(Exact):
    name = "features"

    def build(self, task: Task) -> Model:
        return task.last or (ExactDeepGP if task.layers.widths else ExactLayerGP)(_with_whole_kernel(task))

    def train(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        """Hidden layers make the loss random, so a deep model skips the quick point estimate of `Exact`."""
        (Engine.train if model.is_deep else Exact.train)(self, model, x, y, run)
        model.table = x, y


class SparseLastLayer(Variational):
    name, streams = "features", True

    def build(self, task: Task) -> Model:
        task.require_room(min(task.n_inducing, task.rows) * task.outputs)
        if isinstance(task.last, SparseGP):
            return task.last
        task = _with_whole_kernel(task)
        return (SparseDeepGP if task.layers.widths else SparseGP)(task, task.inducing_points(task.kernel))


def last_layer_engine(task: Task) -> type[Variational]:
    """A warm start goes on with a sparse last layer, so as to keep its inducing points."""
    is_small = task.exact_size <= EXACT_ROWS and task.rows <= (task.batch_size or task.rows)
    is_exact = is_small and task.likelihood.is_conjugate(task.y) and not isinstance(task.last, SparseGP)
    return ExactLastLayer if is_exact else SparseLastLayer


def _with_whole_kernel(task: Task) -> Task:
    return task if task.last else replace(task, kernel=whole_kernel(task))
