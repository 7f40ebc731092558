"""Estimators with a `kernels` argument."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bayeskern.data.table import Column
from bayeskern.estimators import settings
from bayeskern.estimators.base import Estimator
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.stationary import RBF
from bayeskern.kernels.sum import Sum
from bayeskern.registry import available


class ManyKernels(Estimator):
    kernels: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn; `kernels__NAME__lengthscale` reaches into a dict, or a list by position."""
        listed = self._listed_kernels() if deep else {}
        nested = {prefix + name: v for prefix, k in listed.items() for name, v in k.get_params().items()}
        return super().get_params(deep) | nested

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn, with the names of `get_params`."""
        self.kernels = params.pop("kernels", self.kernels)
        for prefix, kernel in self._listed_kernels().items():
            if own := {k.removeprefix(prefix): params.pop(k) for k in list(params) if k.startswith(prefix)}:
                kernel.set_params(**own)
        lost = [name for name in params if name.startswith("kernels__")]
        if lost and not isinstance(self.kernels, Kernel):
            raise ValueError(f"Unknown setting {lost[0]!r}; there are {sorted(self.get_params())}.")
        return super().set_params(**params)

    def _listed_kernels(self) -> dict[str, Kernel]:
        kernels = dict(enumerate(self.kernels)) if isinstance(self.kernels, list | tuple) else self.kernels
        items = kernels.items() if isinstance(kernels, Mapping) else ()
        return {f"kernels__{key}__": kernel for key, kernel in items if isinstance(kernel, Kernel)}

    def _default_kernels(self, columns: tuple[Column, ...]) -> list[Kernel]:
        raise NotImplementedError

    def _kernel(self, columns: tuple[Column, ...]) -> Sum:
        """One term for each kernel. A weight written before a kernel stays its weight."""
        if self.kernels is None:
            return Sum(self._default_kernels(columns))
        if isinstance(self.kernels, Mapping):
            terms = [_kernel_or_view(entry, columns).named(str(name)) for name, entry in self.kernels.items()]
        elif isinstance(self.kernels, list | tuple | np.ndarray):
            terms = [_kernel_or_view(entry, columns) for entry in self.kernels]
        else:
            return Sum._of(settings.kernel(self.kernels))
        if not terms:
            raise ValueError("kernels is empty. Give at least one kernel, or None for the default set.")
        pairs = [
            (k.parts[0], k._weight_parameters[0]) if isinstance(k, Sum) and len(k.parts) == 1 else (k, None)
            for k in terms
        ]
        return Sum(*zip(*pairs, strict=True))


def _kernel_or_view(entry: Any, columns: tuple[Column, ...]) -> Kernel:
    """A group of columns stands for an RBF kernel on them."""
    if isinstance(entry, str) and entry not in available("kernels") and entry in (c.name for c in columns):
        raise ValueError(f"{entry!r} is a column, not a kernel. For a view of one column, write [{entry!r}].")
    dimensions = getattr(entry, "ndim", None)
    if dimensions == 2:
        raise TypeError("kernels holds a matrix. Wrap it as Precomputed(gram), and pass row numbers as X.")
    is_view = isinstance(entry, list | tuple | range) or dimensions == 1
    return RBF().on(entry) if is_view else settings.kernel(entry)
