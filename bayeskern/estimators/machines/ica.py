"""Kernel independent component analysis (Bach & Jordan 2002)."""

import itertools
import math
from contextlib import closing
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.table import Column
from bayeskern.estimators import settings
from bayeskern.estimators.machines.base import KernelMachine
from bayeskern.estimators.machines.centred import signs
from bayeskern.estimators.machines.dependence import Dependence
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.dot_product import Linear
from bayeskern.linalg.geometry import spread, varies
from bayeskern.training.run import Run

MAX_COMPONENTS = 16
MAX_STEPS = 500
SWEEPS = 6
ANGLES = 8  # across a quarter turn, after which a pair repeats
SWEEP_ROWS = 2000
FIRST_STEP = 0.1  # in radians: a longer one would leave the basin that the sweeps found


@documented
class KernelICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """Undoes a linear mixture of independent sources, whatever their distributions, if at most one is normal.

    It whitens the columns, and then rotates them until a kernel finds the least dependence between them.
    The kernel sees one source at a time, with a variance of one. `random_state` seeds the rows that find
    a starting rotation. The fitted matrices and mean have the same meaning as in `FastICA`.

    Parameters
    ----------
    n_components : int
        The number of sources; by default the rank of the table. With fewer, only the leading principal
        components of the standardised columns are unmixed.
    ridge : float
        The penalty κ over the number of rows. A smaller one sees finer dependence, and more noise.
    max_steps : int
        A limit on the optimiser's steps; by default 500.

    Attributes
    ----------
    components_ : ndarray
        The unmixing matrix: the sources are `(X - mean_) @ components_.T`.
    mixing_ : ndarray
        The mixing matrix, with a column for each source.
    mean_ : ndarray
        The mean of each training column.
    dependence_ : float
        The dependence that is left between the sources, which is zero if they are independent.
    kernel_, fit_report_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X = [[a + b, a - 2 * b] for a in range(8) for b in range(8)]
    >>> bk.KernelICA().fit_transform(X).shape
    (64, 2)
    """

    _max_rows = 50_000

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        n_components: int | None = None,
        ridge: float = 1e-3,
        max_steps: int | None = None,
        max_time: float | None = None,
        device: Any = "auto",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the sources. `y` is ignored."""
        return super().fit(X, y)

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        ridge = checks.number("ridge", self.ridge)
        steps = settings.count("max_steps", self.max_steps, default=MAX_STEPS)
        seconds = settings.seconds("max_time", self.max_time)
        if refused := [column.name for column in columns if column.refusal]:
            raise ValueError(
                f"KernelICA unmixes numbers, but column {refused[0]!r} holds objects or free text. Drop it, "
                "or turn it into numbers, for example with RandomFeatures."
            )
        numbers: Any = Linear(1.0, centre=0.0)._resolved(columns).to(x.device)  # spreads out the categories
        x = numbers.features(x)
        mean = x.mean(0)
        unmixing = self._whitening(x)
        white = (x - mean) @ unmixing
        self._initialise_kernel(white.reshape(-1, 1), (Column(0),))
        with closing(Run(steps, seconds, self.verbose)) as run:
            if white.shape[1] > 1:
                sample = white[torch.randperm(len(x))[:SWEEP_ROWS]]
                unmixing = unmixing @ _swept(Dependence(self.kernel_, sample, ridge), sample, run)
                white = (x - mean) @ unmixing
                unmixing = unmixing @ _polished(Dependence(self.kernel_, white, ridge), white, run)
            else:
                run.record([0.0])
                run.stopped_by = "convergence"
            self.fit_report_ = run.report(strategy="kernel generalised variance")
        self.dependence_ = run.losses[-1]

        # Sources have no order or sign of their own: the first explains most of the standardised columns.
        mixing = (x - mean).T @ ((x - mean) @ unmixing) / len(x)
        loadings = mixing / spread(x)[:, None]
        order = loadings.norm(dim=0).argsort(descending=True)
        unmixing, mixing = ((matrix * signs(loadings))[:, order] for matrix in (unmixing, mixing))
        self._sources, self._n_features_out = _Sources(numbers, mean, unmixing), len(order)
        self.components_, self.mixing_, self.mean_ = (t.cpu().numpy() for t in (unmixing.T, mixing, mean))

    def _whitening(self, x: Tensor) -> Tensor:
        scale = varies(x) / spread(x)
        standard = (x - x.mean(0)) * scale
        u, sizes, vt = torch.linalg.svd(standard, full_matrices=False)
        rank = int((sizes > 1e-6 * sizes[0]).sum())  # smaller ones are the rounding of single precision
        count = settings.count("n_components", self.n_components, default=rank)
        if not rank:
            raise ValueError(f"All rows of X are the same (n_samples = {len(x)}). Give rows that differ.")
        if count > rank:
            raise ValueError(f"n_components={count}, but the centred X has rank {rank}. Ask for fewer.")
        if count > MAX_COMPONENTS:
            raise ValueError(
                f"KernelICA separates at most {MAX_COMPONENTS} sources; this would be {count}. "
                "Lower n_components, or use sklearn.decomposition.FastICA."
            )
        return scale[:, None] * vt[:count].T * signs(u[:, :count]) * len(x) ** 0.5 / sizes[:count]

    def transform(self, X: Any) -> np.ndarray:
        """The sources, each of mean zero and variance one on the training rows."""
        return self._apply("_sources", X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The mixture of these sources. A text column comes back as its indicators."""
        check_is_fitted(self)
        sources = check_array(X, dtype=np.float64)
        if sources.shape[1] != self._n_features_out:
            raise ValueError(f"Expected {self._n_features_out} columns of sources; got {sources.shape[1]}.")
        return sources @ self.mixing_.T + self.mean_


class _Sources(nn.Module):
    def __init__(self, numbers: Any, mean: Tensor, unmixing: Tensor) -> None:
        super().__init__()
        self.numbers = numbers
        self.mean = nn.Buffer(mean)
        self.unmixing = nn.Buffer(unmixing)

    def forward(self, x: Tensor) -> Tensor:
        return (self.numbers.features(x) - self.mean) @ self.unmixing


def _swept(dependence: Dependence, white: Tensor, run: Run) -> Tensor:
    """A rotation that gives each pair its best angle on a coarse grid: descent alone meets local minima."""
    angles = torch.arange(ANGLES).to(white) * math.pi / 2 / ANGLES
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).reshape(-1, 2, 2)
    rotation = torch.eye(white.shape[1]).to(white)
    for _ in range(SWEEPS):
        moved = False
        for pair in map(list, itertools.combinations(range(len(rotation)), 2)):
            if not run.goes_on():
                return rotation
            best = int(torch.stack([dependence(white @ rotation[:, pair] @ turn) for turn in turns]).argmin())
            rotation[:, pair] = rotation[:, pair] @ turns[best]
            moved |= best != 0
        if not moved:
            break
    return rotation


def _polished(dependence: Dependence, white: Tensor, run: Run) -> Tensor:
    """The rotation exp(A − Aᵀ) at the nearest minimum, by L-BFGS."""
    count, first = white.shape[1], float(dependence(white))
    unit = max(first, 1e-9)  # SciPy's tolerances are absolute below one

    def rotation(point: Tensor) -> Tensor:
        A = white.new_zeros(count, count).index_put(tuple(torch.triu_indices(count, count, 1)), point)
        return torch.linalg.matrix_exp(FIRST_STEP * (A - A.T))

    def loss(array: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            point = white.new_tensor(array, requires_grad=True)
            value = dependence(white @ rotation(point)) / unit
        return value.item(), torch.autograd.grad(value, point)[0].cpu().numpy()

    def record(intermediate_result: Any) -> None:
        run.steps += 1
        run.record([unit * float(intermediate_result.fun)])
        if not run.goes_on():
            raise StopIteration

    run.record([first])
    start = np.zeros(math.comb(count, 2))
    result = minimize(loss, start, jac=True, method="L-BFGS-B", callback=record, options={"ftol": 1e-6})
    run.stopped_by = run.stopped_by or ("convergence" if result.success else "a failed line search")
    return rotation(white.new_tensor(result.x))
