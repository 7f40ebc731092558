"""What the machines share: reading tables, initialising the kernel, and applying a fitted map in chunks."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.schema import Schema, without_nan
from bayeskern.data.table import Column
from bayeskern.estimators import settings
from bayeskern.estimators.one_kernel import OneKernel
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.devices import device_of
from bayeskern.kernels.encoded import including
from bayeskern.kernels.periods import start_periods
from bayeskern.kernels.reading import finite
from bayeskern.kernels.stationary import RBF
from bayeskern.kernels.sum import Sum
from bayeskern.training.isolation import isolated

CHUNK = 512


class KernelMachine(OneKernel):
    """A machine that initialises its kernel from the table, and does not learn it.

    Parameters
    ----------
    kernel : Kernel or str
        A kernel or its name; by default `RBF()`.
    """

    _max_rows: ClassVar[float] = 10_000  # a matrix over them takes 0.8 GB, and a fit holds up to five
    kernel_: Kernel

    def _default_kernel(self) -> Kernel:
        return RBF()

    def _learn(self, x: Tensor, columns: tuple[Column, ...], y: Any, seed: int) -> None:
        """Fit to the training table's values, which are on the device."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, seed: int) -> None:
        device = settings.device(self.device)
        with isolated(seed, device), torch.no_grad():  # a kernel may draw its starting values
            self._schema, table = Schema.of(self, X)
            table = table.owned()
            cure = "Fit it to a sample: it can then be applied to any number."
            checks.limit(self, len(table.values), self._max_rows, "rows", cure)
            self._learn(table.values.to(device), table.columns, y, seed)
            self.kernel_ = copy.deepcopy(self.kernel_)  # so that changing it changes no prediction

    def _initialise_kernel(self, x: Tensor, columns: tuple[Column, ...], y: Any = None) -> None:
        kernel: Any = Sum._of(self._kernel(columns))._resolved(columns).to(x.device).eval()
        if y is not None:
            start_periods(kernel, y, lambda trial: trial._initialised_at(x, 1.0))
        self.kernel_ = kernel._initialised_at(x, 1.0).to(x.device)

    def _gram(self, x: Tensor) -> Tensor:
        gram = x.new_empty(len(x), len(x))
        for rows, block in zip(x.split(CHUNK), gram.split(CHUNK), strict=True):
            block.copy_(finite(self.kernel_.forward(rows, x), self.kernel_))
        return gram

    def _apply(self, attribute: str, X: Any) -> np.ndarray:
        """The outputs of the fitted module that this attribute holds."""
        check_is_fitted(self)
        table = self._schema.read(self, X).owned()
        with torch.no_grad():
            module, device = including(getattr(self, attribute), table.columns), device_of(self.kernel_)
            outputs = torch.cat([module.forward(x.to(device)).cpu() for x in table.values.split(CHUNK)])
        return without_nan(outputs.masked_fill_(outputs.isinf(), torch.nan)).numpy()


class KernelColumns(nn.Module):
    """f(x) = k(x, rows) coefficients + intercept, with a column for each output."""

    def __init__(self, kernel: Kernel, rows: Tensor, coefficients: Tensor, intercept: Tensor) -> None:
        super().__init__()
        self.kernel = kernel
        self.rows, self.coefficients, self.intercept = map(nn.Buffer, (rows, coefficients, intercept))

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel.forward(x, self.rows) @ self.coefficients + self.intercept
