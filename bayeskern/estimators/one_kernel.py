"""Estimators with a `kernel` argument."""

from typing import Any, Self

from bayeskern.data.table import Column
from bayeskern.estimators import settings
from bayeskern.estimators.base import Estimator
from bayeskern.kernels.base import Kernel


class OneKernel(Estimator):
    kernel: Any

    def _default_kernel(self) -> Kernel:
        raise NotImplementedError

    def _kernel(self, columns: tuple[Column, ...]) -> Kernel:
        return self._default_kernel() if self.kernel is None else settings.kernel(self.kernel)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `kernel__lengthscale` also reaches a kernel that was left out or named."""
        if any(name.startswith("kernel__") for name in params):
            self.kernel = params.pop("kernel", self.kernel)
            self.kernel = self._kernel(())
        return super().set_params(**params)
