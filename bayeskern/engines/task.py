"""`Task`: all that an engine builds a model from."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.targets import Targets
from bayeskern.engines import limits
from bayeskern.engines.basis import Points
from bayeskern.kernels.sampler import Sampler
from bayeskern.likelihoods import Gaussian, Likelihood

FREQUENCIES = ("prior-fixed", "var-fixed", "var-resampled")
SETTINGS = ("n_inducing", "n_features", "frequencies", "dtype")  # which an estimator or its engine may hold
FLOAT64_CLASSES = 16  # with more, a step is all products of matrices, which float32 makes twice as fast


@dataclass
class Task:
    """All that an engine builds a model from. The modules are private copies, on the device of the fit.

    Parameters
    ----------
    x, y : Tensor and Targets
        A float64 sample of the table and its `Targets`, or all of a small table.
    rows : int
        The size of the whole table.
    kernel, likelihood, mean : torch.nn.Module
        With their starting values. In a deep GP, `layers` gives the kernels theirs.
    variance : float
        The starting variance of f.
    sampler : Sampler
        The source of random choices. Its `generator` is NumPy's.
    n_inducing, n_features, frequencies, dtype, batch_size : object
        The engine's setting of each name, or else the estimator's, or else the usual value.
    exact_rows : int
        The most rows for which `"auto"` is exact.
    weight_posterior : torch.nn.Module or None
        In Bayesian MKL, the prior and the guide of the kernel weights. `Model` takes care of it.
    layers : Layers or None
        In a deep GP, the hidden layers' `widths`, and `kernel(depth, inputs, variance)`.
    last : Model or None
        In a warm start, a copy of the last fit's model. The kernel, likelihood and mean are its own.
    weak_priors : torch.nn.Module or None
        In a warm start, the posterior of left-out values from which the fit goes on.
    leave_one_out_rows : int
        The most rows that `"auto"` classifies by `LeaveOneOut`.
    asks_for_points, is_kernel_left_out : bool
        Whether the user gave `n_inducing`, and whether `kernel` is a GP's usual one because none was given.
    last_engine : str or None
        In a warm start, the name of the last fit's engine.
    learns_on_blocks : bool
        Whether the parameters are learned on blocks of nearby rows, before the engine's own `train`.
    lacks_detail : bool
        Whether a few inducing points are known to be enough, so that `"auto"` need try nothing else.

    Examples
    --------
    >>> class Few(bk.engines.Sparse):
    ...     def build(self, task):
    ...         return bk.engines.SparseGP(task, task.inducing_points(task.kernel, task.rows // 2))
    """

    x: Tensor
    y: Targets
    rows: int
    kernel: Any
    likelihood: Likelihood
    mean: nn.Module
    variance: float
    sampler: Sampler
    n_inducing: int = 128
    n_features: int = 256
    frequencies: str = "var-resampled"
    dtype: Any = torch.float64
    batch_size: int | None = None
    exact_rows: int = 3000
    weight_posterior: Any = None
    layers: Any = None
    last: Any = None
    weak_priors: Any = None
    leave_one_out_rows: int = 0
    asks_for_points: bool = False
    is_kernel_left_out: bool = False
    last_engine: str | None = None
    learns_on_blocks: bool = False
    lacks_detail: bool = False

    def __post_init__(self) -> None:
        self.n_inducing = checks.count("n_inducing", self.n_inducing)
        self.n_features = checks.count("n_features", self.n_features)
        checks.choice("frequencies", self.frequencies, FREQUENCIES)
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        self.dtype = getattr(torch, checks.choice("dtype", name, ["float32", "float64"]))

    @property
    def outputs(self) -> int:
        """The number of latent functions."""
        return self.likelihood._outputs

    @property
    def exact_size(self) -> float:
        """The side of one matrix as large as those of an exact GP for all the target columns."""
        return self.rows * self.outputs**0.5

    def inducing_points(self, kernel: Any, count: int | None = None) -> Points:
        """`count` rows that cover the table as `kernel` reads it; by default `n_inducing`."""
        count = count or self.n_inducing
        if len(self.x) ** 2 * self.outputs > limits.MAX_VALUES:  # a small table limits the points anyway
            limits.basis_size("n_inducing", count, self.outputs)
        return Points.inducing(kernel, self.x, count, self.sampler)

    def require_room(self, width: int) -> None:
        """Refuse a `batch_size` that would not fit in memory, if a step holds `width` values for each row."""
        if self.batch_size is not None and self.rows * width > limits.MAX_VALUES:
            most = max(limits.MAX_VALUES // width, 1)
            limits.require_room("batch_size", self.batch_size, most, " in this model")

    def require_gaussian_noise(self, engine: Any) -> None:
        """Refuse any other likelihood, and censored rows, in the name of this `engine`."""
        if self.y.censored is not None:
            raise ValueError(f"inference={engine.name!r} cannot fit censored rows. Use 'auto' or 'sparse'.")
        if not isinstance(self.likelihood, Gaussian):
            job = (
                "classify"
                if self.likelihood.n_classes
                else f"fit likelihood={type(self.likelihood).__name__!r}"
            )
            raise ValueError(
                f"inference={engine.name!r} needs Gaussian noise, so it cannot {job}. Use 'sparse'."
            )

    def _suiting_outputs(self) -> "Task":
        """A copy with cheaper defaults if there are many outputs, since each has its own square matrices."""
        names = ["n_inducing"] if self.layers else ["n_inducing", "n_features"]
        sizes: dict[str, Any] = {n: limits.usual_basis_size(getattr(self, n), self.outputs) for n in names}
        has_many_classes = self.likelihood.n_classes > FLOAT64_CLASSES
        return replace(self, dtype=torch.float32 if has_many_classes else self.dtype, **sizes)

    def with_settings_of(self, holder: Any) -> "Task":
        """A copy with any `n_inducing`, `n_features`, `frequencies` and `dtype` that the `holder` sets."""
        given = {name: getattr(holder, name, None) for name in SETTINGS}
        if given["n_inducing"] is not None:
            given["asks_for_points"] = True
        return replace(self, **{name: value for name, value in given.items() if value is not None})
