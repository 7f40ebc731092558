"""`Problem`: all that a strategy is given."""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.discrete import Precomputed
from bayeskern.kernels.inputs import Stretched
from bayeskern.kernels.sum import Sum
from bayeskern.mkl.coordinates import Coordinates
from bayeskern.mkl.grams import Grams
from bayeskern.mkl.machine import Machine, Solution
from bayeskern.mkl.rows import Rows
from bayeskern.parameters import Parameter, fixed


class Problem:
    """The data, base kernels and machine that an MKL estimator gives to its strategy's `learn`.

    Weights are NumPy arrays, in the order of `kernels`. All else is a float64 tensor on the fit's device.

    Attributes
    ----------
    kernels : list of Kernel
        The base kernels, initialised, and normalised if the user asked.
    kernels_given : bool
        Whether the user chose them.
    task : {'classification', 'regression'}
        What the estimator does.
    machine : Machine
        It fits the predictor. A strategy may put its own here.

    Examples
    --------
    >>> import bayeskern as bk
    >>> class Best(bk.Strategy):
    ...     def learn(self, problem):
    ...         return problem.combination(min([1, 0], [0, 1], key=lambda w: problem.solve(w).objective))
    >>> bk.MKLRegressor(["RBF", "Linear"], Best()).fit([[0], [1], [2]], [0, 1, 2]).kernel_weights_.round(1)
    array([0., 1.])
    """

    def __init__(
        self,
        kernels: Sequence[Kernel],
        rows: Rows,
        columns: Sequence[Column],
        machine: Machine,
        *,
        task: str,
        kernels_given: bool,
        cache_bytes: float,
        on_record: Callable[[float], None],
    ) -> None:
        self.kernels, self.kernels_given = list(kernels), kernels_given
        self.task, self.machine = task, machine
        self._rows, self._columns, self._cache_bytes, self._on_record = rows, columns, cache_bytes, on_record
        self._details: dict[str, Any] = {}
        self._tried: np.ndarray | None = None  # the weights last solved for
        self._best: tuple[float, np.ndarray | None] = np.inf, None

    # The data.

    @property
    def x(self) -> Tensor:
        """The rows as the kernels take them: in the user's units, with text as codes."""
        return self._rows.columns(None)

    @property
    def y(self) -> Tensor:
        """(rows, outputs): the target; ±1 for two classes; for more, ±1 for each against the rest."""
        return self.machine.y

    @property
    def names(self) -> list[str]:
        """The names of the base kernels."""
        return Sum(self.kernels).names

    # The base kernels' matrices Kₖ.

    @cached_property
    def _grams(self) -> Grams:
        with torch.no_grad():
            grams = Grams(self.kernels, self._rows, self._cache_bytes)
            grams.require_definite()
        return grams

    @torch.no_grad()
    def gram(self, weights: Any) -> Tensor:
        """The combined matrix Σ μₖKₖ."""
        return self._grams.combine(self._checked(weights))

    def solve(self, weights: Any) -> Solution:
        """The machine's solution for these weights, or for a kernel matrix."""
        is_matrix = getattr(weights, "ndim", 1) == 2
        gram = torch.as_tensor(weights).detach().to(self.y) if is_matrix else self.gram(weights)
        if not gram.sum().isfinite():
            raise ValueError(
                "A kernel gave NaN or infinite values. If they overflow, use .normalize(); "
                "otherwise test it with bayeskern.testing.check_kernel."
            )
        self._tried = None if is_matrix else self._checked(weights).copy()
        return self.machine.solve(gram)

    @torch.no_grad()
    def quadratic_forms(self, coefficients: Solution | Tensor) -> np.ndarray:
        """qₖ = cᵀKₖc, summed over the columns of c. The objective's gradient in the weights is −q."""
        c = coefficients.coefficients if isinstance(coefficients, Solution) else coefficients
        return self._grams.quadratic_forms(c.reshape(len(c), -1)).clip(min=0)

    @torch.no_grad()
    def inner_products(self, matrix: Tensor) -> np.ndarray:
        """⟨matrix, Kₖ⟩, which turns a gradient in Σ μₖKₖ into one in the weights."""
        return self._grams.inner_products(matrix)

    @torch.no_grad()
    def tiles(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """`(rows, columns, stack)`, with `stack[k]` = Kₖ[rows, columns], over the lower triangle.

        Where `rows.start >= columns.stop`, a tile also stands for its mirror image.
        """
        yield from self._grams.tiles()

    # The result.

    def combination(self, weights: Any) -> Kernel:
        """Σ μₖkₖ. With a negative weight it predicts, but a GP refuses it."""
        values = self._checked(weights).tolist()
        terms = Sum(self.kernels, [fixed(0.0)] * len(values))
        return terms._with_weights(Parameter(w) if w >= 0 else fixed(w) for w in values).to(self._rows.device)

    def record(self, loss: float) -> None:
        """Add a step to `fit_report_.losses` and to the progress bar.

        After Ctrl-C, a fit keeps the weights that were last solved for before the lowest recorded loss.
        """
        if self._tried is not None and loss <= self._best[0]:
            self._best = float(loss), self._tried
        self._tried = None
        self._on_record(float(loss))

    def report(self, **details: Any) -> None:
        """Set entries of `fit_report_`, such as `converged`, `objective` and `duality_gap`."""
        self._details.update(details)

    # Other kernels than the base ones.

    def with_kernels(self, kernels: Sequence[Kernel]) -> Self:
        """The same data, machine and report, with other base kernels, which are used as they are."""
        other = copy.copy(self)
        other.kernels = [kernel._resolved(self._columns).to(self._rows.device) for kernel in kernels]
        vars(other).pop("_grams", None)
        vars(other).pop("_numeric", None)
        return other

    def coordinates(
        self, columns: Sequence[str | int] | None = None, standardize: bool = True
    ) -> Coordinates:
        """The table, or some columns, as numbers: for a strategy that has no use for the base kernels."""
        self._require_features()
        if self.kernels_given:
            warnings.warn(
                "This strategy builds its own kernels from the columns, so leave `kernels` out.",
                stacklevel=2,
            )
        return Coordinates(self.x, self._columns, columns, standardize)

    @property
    def numeric_columns(self) -> list[Hashable]:
        """The columns that no kernel reads as categories."""
        return [self._columns[position].name for position in self._numeric]

    def stretched(self, kernel: Kernel, scales: Tensor) -> Kernel:
        """`kernel` with each of `numeric_columns` scaled about its mean. It is differentiable in `scales`."""
        self._require_features()
        centre, scale = self.x.new_zeros(self.x.shape[1]), self.x.new_ones(self.x.shape[1])
        centre[self._numeric], scale[self._numeric] = self.x.mean(0)[self._numeric], scales
        return Stretched(kernel, centre, scale)

    @cached_property
    def _numeric(self) -> list[int]:
        positions = range(len(self._columns))
        codes = {at for kernel in self.kernels for at, is_code in kernel._column_use(positions) if is_code}
        return [at for at in positions if at not in codes and self._columns[at].levels is None]

    def _require_features(self) -> None:
        if any(isinstance(module, Precomputed) for kernel in self.kernels for module in kernel.modules()):
            raise ValueError(
                "This strategy needs the table's columns, but Precomputed kernels take row numbers. "
                "Pass the table itself, or use a strategy that learns weights, such as LpNorm."
            )

    def _checked(self, weights: Any) -> np.ndarray:
        array = np.asarray(weights.numpy(force=True) if isinstance(weights, Tensor) else weights, dtype=float)
        if array.shape != (len(self.kernels),) or not np.isfinite(array).all():
            raise ValueError(
                f"Expected {len(self.kernels)} finite weights, one for each kernel; got {array}."
            )
        return array
