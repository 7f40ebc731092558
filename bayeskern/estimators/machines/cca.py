"""Regularised kernel canonical correlation analysis (Lai & Fyfe 2000; Bach & Jordan 2002)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from bayeskern import checks
from bayeskern.data.containers import unwrapped
from bayeskern.data.table import Column
from bayeskern.estimators import settings
from bayeskern.estimators.machines.base import KernelColumns, KernelMachine
from bayeskern.estimators.machines.centred import CentredGram, signs
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import On
from bayeskern.linalg.geometry import inverse_root


@documented
class KernelCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """Pairs of functions, of `X` and of a second table `y`, that are as correlated as they can be.

    Parameters
    ----------
    kernel_y : Kernel or str
        The kernel for `y`; by default a copy of `kernel`, initialised from `y`.
    n_components : int
        The number of pairs.
    ridge : float
        The penalty κ over tr K. As it nears zero, a flexible kernel finds correlations of one in any data.

    Attributes
    ----------
    correlations_ : ndarray
        The singular values of R₁R₂, where R = K(K + κI)⁻¹ for each table's centred kernel matrix K.
    kernel_y_ : Kernel
        The initialised kernel for `y`.
    kernel_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(-9, 10)], [x**2 for x in range(-9, 10)]
    >>> round(bk.KernelCCA().fit(X, y).score(X, y), 1)
    1.0
    """

    _max_rows = 5000
    kernel_y: Any

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        kernel_y: Kernel | str | None = None,
        *,
        n_components: int = 1,
        ridge: float = 1e-3,
        device: Any = "auto",
    ) -> None:
        self._store(locals())

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        count = settings.count("n_components", self.n_components, default=1)
        ridge = checks.number("ridge", self.ridge)
        if y is None:
            raise ValueError(
                "KernelCCA requires y to be passed, but the target y is None. Give a second table."
            )
        y = _table(y, len(x))
        with _about_y():
            self._second = _SecondView(copy.deepcopy(self._kernel_y()), self.device)
            self._second._fit(y, None, seed)
        self._initialise_kernel(x, columns)
        self.kernel_y_ = self._second.kernel_
        first, second = grams = CentredGram(self.kernel_, x, self._gram(x)), self._second.gram
        del self._second.gram  # its eigenvectors are not needed to predict
        if count > (rank := min(len(gram.values) for gram in grams)):
            raise ValueError(
                f"n_components={count}, but one table's kernel has rank {rank}, so there are no more pairs "
                "than that. Ask for fewer."
            )

        r1, r2 = ((gram.values / (gram.values + ridge * gram.values.sum()))[:, None] for gram in grams)
        u, correlations, vt = torch.linalg.svd(r1 * (first.vectors.T @ second.vectors) * r2.T, False)
        a, b = r1 * u[:, :count], r2 * vt[:count].T
        scale = signs(first.vectors @ a) * len(x) ** 0.5
        self._variates = first.expansion(a * scale / a.norm(dim=0))
        self._second.variates = second.expansion(b * scale / b.norm(dim=0))
        self.correlations_, self._n_features_out = correlations[:count].cpu().numpy(), count

    def _kernel_y(self) -> Kernel:
        if self.kernel_y is not None:
            return settings.kernel(self.kernel_y)
        kernel = self._kernel(())
        if any(isinstance(part, On) for part in kernel.modules()):
            raise ValueError("kernel chooses columns of X, so it cannot serve for y. Give kernel_y too.")
        return kernel

    def transform(self, X: Any, y: Any = None) -> Any:
        """The scores of `X`, or with `y` the pair of both tables' scores. Their training variance is one."""
        scores = self._apply("_variates", X)
        if y is None:
            return scores
        y = _table(y, len(scores))
        with _about_y():
            return scores, self._second._apply("variates", y)

    def score(self, X: Any, y: Any) -> float:
        """The mean correlation of the pairs of scores on these rows. A constant score counts as zero."""
        a, b = (torch.tensor(np.asarray(scores)) for scores in self.transform(X, y))
        if len(a) < 2:
            raise ValueError("A correlation needs at least two rows; got one.")
        a, b = a - a.mean(0), b - b.mean(0)
        return float(((a * b).sum(0) * inverse_root(a.square().sum(0) * b.square().sum(0))).mean())

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `kernel_y__lengthscale` also reaches a kernel that was left out or named."""
        if any(name.startswith("kernel_y__") for name in params):
            self.kernel = params.get("kernel", self.kernel)
            self.kernel_y = params.pop("kernel_y", self.kernel_y)
            self.kernel_y = copy.deepcopy(self._kernel_y())
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


class _SecondView(KernelMachine):
    """`y` has columns and names of its own to check, so a second estimator reads it."""

    gram: CentredGram
    variates: KernelColumns

    def __init__(self, kernel: Kernel, device: Any) -> None:
        self._store(locals())

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        self._initialise_kernel(x, columns)
        self.gram = CentredGram(self.kernel_, x, self._gram(x))


def _table(y: Any, rows: int) -> Any:
    """A vector becomes one column."""
    y = y.numpy(force=True) if isinstance(y, Tensor) else unwrapped(y)
    if not isinstance(y, list | tuple | pd.Series | pd.DataFrame):
        y = np.asarray(y)
    if (count := len(y) if getattr(y, "ndim", 1) else 1) != rows:
        raise ValueError(f"X has {rows} rows, but y has {count}: inconsistent numbers of samples.")
    if isinstance(y, np.ndarray):
        return y[:, None] if y.ndim == 1 else y
    return pd.DataFrame({0: y}) if isinstance(y, list | tuple) and np.isscalar(y[0]) else y


@contextmanager
def _about_y() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the second table, y (which this message may call X): {error}") from error
