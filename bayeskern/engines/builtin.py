"""The engines on a basis of inducing points or random features, and the choice among the engines."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bayeskern import checks
from bayeskern.data.table import float_copy
from bayeskern.data.targets import Targets
from bayeskern.engines import limits
from bayeskern.engines.basis import Basis, RandomWeights
from bayeskern.engines.collapsed import last_layer_engine
from bayeskern.engines.deep import DeepGP
from bayeskern.engines.engine import Engine, Variational
from bayeskern.engines.exact import Exact
from bayeskern.engines.leave_one_out import LeaveOneOut
from bayeskern.engines.model import Model
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.engines.warm_start import better_start
from bayeskern.glossary import documented
from bayeskern.training.lbfgs import lbfgs
from bayeskern.training.run import Run

KERNEL_ROWS = 4000  # with more, learned features hold more detail than inducing points do
WIDE = 50  # columns, from which a small table is classified by `LeaveOneOut`


@documented
class Auto(Variational):
    """`Exact` for Gaussian noise on a small table, `Sparse` for any other, and `Features` for a deep GP.

    On a large table, a short trial compares `Sparse` with each engine that `contends`, such as `Vecchia`.
    Bayesian MKL on your own kernels classifies a small, wide table by `LeaveOneOut`, unless you set
    `n_inducing` or `batch_size`.

    Examples
    --------
    >>> engine = bk.engines.Auto(optimizer=pyro.optim.ClippedAdam({"lr": 0.05}))
    >>> bk.GPRegressor(inference=engine, max_steps=5).fit([[0], [1], [2]], [0, 1, 1]).fit_report_.inference
    'exact'
    """

    models = ("shallow", "deep")

    def select(self, task: Task) -> Engine:
        is_small = task.rows <= task.exact_rows and task.exact_size <= 2 * task.exact_rows
        shallow = Exact if is_small and task.likelihood.is_conjugate(task.y) else Sparse
        if _has_wide_views(task):
            return LeaveOneOut(**self.get_params(deep=False))
        return (shallow if task.layers is None else Features)(**self.get_params(deep=False)).select(task)


@documented
class Sparse(Engine):
    """A variational GP on learned inducing points, for any likelihood and any number of rows.

    Examples
    --------
    >>> engine = bk.engines.Sparse(n_inducing=2, loss=pyro.infer.Trace_ELBO())
    >>> model = bk.GPRegressor(inference=engine, max_steps=5).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    """

    streams = True

    def __init__(
        self,
        n_inducing: int | None = None,
        *,
        dtype: Any = None,
        guide: Any = None,
        optimizer: Any = None,
        loss: Any = None,
    ) -> None:
        self.n_inducing, self.dtype = n_inducing, dtype
        self.guide, self.optimizer, self.loss = guide, optimizer, loss

    def build(self, task: Task) -> Model:
        return _on_basis(task, task.inducing_points(task.kernel))


@documented
class Features(Engine):
    """A variational GP on random features, or the random-feature deep GP of Cutajar et al. (2017).

    Parameters
    ----------
    last_layer : {"auto", "kernel", "features"}, default="auto"
        Whether a deep GP's last layer is an exact or sparse GP with the kernel itself, or has random features
        as the hidden layers do. `"auto"` takes the kernel for up to 4,000 rows. A subclass has features.

    Examples
    --------
    >>> engine = bk.engines.Features(n_features=16)
    >>> model = bk.DeepGPRegressor(inference=engine, max_steps=5).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    """

    models, streams = ("shallow", "deep"), True
    last_layer = "auto"  # for files that lack this setting

    def __init__(
        self,
        n_features: int | None = None,
        *,
        frequencies: str | None = None,
        last_layer: str = "auto",
        dtype: Any = None,
        guide: Any = None,
        optimizer: Any = None,
        loss: Any = None,
    ) -> None:
        self.n_features, self.frequencies, self.dtype = n_features, frequencies, dtype
        self.last_layer = last_layer
        self.guide, self.optimizer, self.loss = guide, optimizer, loss

    def select(self, task: Task) -> Engine:
        choice = checks.choice("last_layer", self.last_layer, ["auto", "kernel", "features"])
        if task.layers is None:
            return self
        task.require_room(limits.basis_size("n_features", task.n_features) + task.layers.widest)
        has_kernel = task.rows <= KERNEL_ROWS if choice == "auto" else choice == "kernel"
        is_subclass = type(self) is not Features  # whose own methods another engine would bypass
        if is_subclass or isinstance(task.last, DeepGP) or not (has_kernel or task.last):
            return self
        return last_layer_engine(task)(guide=self.guide, optimizer=self.optimizer, loss=self.loss)

    def build(self, task: Task) -> Model:
        if task.layers is not None:
            return task.last or DeepGP(task)
        count = limits.basis_size("n_features", task.n_features, task.outputs)
        basis = RandomWeights(task.kernel, task.x, count, task.sampler)
        if basis.size**2 * task.outputs > limits.MAX_VALUES:
            raise ValueError(
                f"This kernel has {basis.size:,} features, which would not fit in memory. "
                "Use inference='sparse'."
            )
        return _on_basis(task, basis)

    def optimise(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        """Use L-BFGS where the best feature weights have a closed form: with Gaussian noise and one batch.

        Lengthscales and feature weights can only move together, so alternating steps would converge slowly.
        """
        is_conjugate = type(model) is SparseGP and model.likelihood.is_conjugate(y)
        is_one_batch = len(x) <= (run.batch_size or model.batch_size)
        if not (
            is_conjugate and is_one_batch and model.dtype == torch.float64 and self._may_use_lbfgs(model, run)
        ):
            return super().optimise(model, x, y, run)
        solve = partial(model.fit_sites, x, y, len(x), 1)
        lbfgs(model, float_copy(x), y, run, solve)
        return run.complete(solve)


def _has_wide_views(task: Task) -> bool:
    """Whether a classifier has few rows and many columns. Otherwise the marginal likelihood does better."""
    is_small = task.rows <= task.leave_one_out_rows and task.batch_size is None and not task.asks_for_points
    if not (is_small and task.likelihood.n_classes):
        return False
    return len(dict(task.kernel._column_use(range(task.x.shape[1])))) >= WIDE


def _on_basis(task: Task, basis: Basis) -> Model:
    """In a warm start the old basis stays, unless the new one suits the table better, as after drift."""
    task.require_room(basis.size * task.outputs)
    fresh, last = SparseGP(task, basis).to(task.x.device), task.last
    if type(last) is not SparseGP:
        return fresh
    old, new = ((type(model.basis), model.basis.size, model.dtype) for model in (last, fresh))
    return better_start([last, fresh], task.x, task.y) if old == new else fresh
