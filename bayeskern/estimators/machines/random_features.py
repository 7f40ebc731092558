"""Any kernel's features, for linear models on many rows."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.engines import limits
from bayeskern.estimators import settings
from bayeskern.estimators.machines.base import KernelMachine
from bayeskern.glossary import documented
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.sampler import Sampler

FEATURES = 256
LEAST_WIDTH = 100  # columns that the limit on memory assumes, however narrow the table is


@documented
class RandomFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelMachine):
    """A map φ with φ(x)·φ(z) ≈ `kernel_`(x, z).

    Parameters
    ----------
    n_features : int
        About how many features to draw. A kernel with exact features gives those, and Nyström's method
        gives at most one for each distinct row.
    sampling : {'orthogonal', 'iid', 'sobol'}
        How the random directions are drawn.

    Attributes
    ----------
    kernel_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import bayeskern as bk
    >>> bk.RandomFeatures(n_features=64, random_state=0).fit_transform([[0.0], [1.0], [2.0]]).shape
    (3, 64)
    """

    _max_rows = math.inf  # no step compares all pairs of rows

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        n_features: int = FEATURES,
        sampling: str = "orthogonal",
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Initialise the kernel from the table, and draw its features. `y` is ignored."""
        return super().fit(X, y)

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        count = settings.count("n_features", self.n_features, default=FEATURES)
        limits.require_room("n_features", count, limits.MAX_VALUES // max(x.shape[1], LEAST_WIDTH))
        sampler = Sampler(self.sampling, seed)
        self._initialise_kernel(x, columns)
        self._features = self.kernel_.feature_map(x, count, sampler).to(x.device)
        first = self._features.forward(x[:1])
        if not first.isfinite().all():
            raise ValueError(
                f"The features of {self.kernel_!r} are not finite: it overflows, or is not positive "
                "semi-definite. Test it with bayeskern.testing.check_kernel."
            )
        self._n_features_out = first.shape[1]

    def transform(self, X: Any) -> np.ndarray:
        """The features of each row."""
        return self._apply("_features", X)
