"""What all fitted Bayesian estimators predict, a chunk of rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayeskern.data.missing import Gaps
from bayeskern.data.table import Table, float_copy
from bayeskern.data.targets import target_vector
from bayeskern.engines.base import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import inputs
from bayeskern.estimators.summary import Summarised
from bayeskern.kernels.encoded import readers

CHUNK = 1024
GPU_WIDTH = 2**16  # a GPU takes several chunks at once, if their matrices are this wide together


class Predicting(Summarised):
    model_: Model
    _gaps: Gaps | None = None

    def _target_array(self, y: Any, rows: int) -> np.ndarray:
        return target_vector(self, y, rows)

    def _targets(self, y: np.ndarray) -> Tensor:
        raise NotImplementedError

    def predict_components(self, X: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each kernel's part of the latent function: name → (mean, deviation).

        The means add up to the latent mean, less the prior mean.
        """

        posterior, rows = self._read(X)

        def parts(x: Tensor) -> list[Tensor]:
            rescaled = posterior.model.likelihood.rescaled
            moments = [rescaled(*mixture_moments(*term)) for term in posterior.components(x)]
            return [part.squeeze(1) for mean, variance in moments for part in (mean, variance.sqrt())]

        arrays = self._in_chunks(parts, rows)
        return dict(zip(self.kernel_names_, zip(arrays[::2], arrays[1::2], strict=True), strict=True))

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """The log predictive density, or log probability, of each row's target."""
        posterior, rows = self._read(X)
        densities = self._in_chunks(
            lambda x, y: [posterior.predictive(x).log_prob(y)], rows, self._targets_for(rows, y)
        )
        return densities[0]

    def to_tensors(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The arguments of `model_.model` and `model_.guide`: text becomes codes, labels class indices.

        Objects become codes too, and `model_` keeps their encodings.
        """
        table = self._table(X)
        for kernel, cells in readers(self.model_, table.columns):
            kernel.include(cells)
        x = float_copy(table.values, self._posterior.device)
        return x, self._targets_for(x, y).to(x.device)

    def _table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():  # scikit-learn's own test is slow beside a row's prediction
            check_is_fitted(self)
        return inputs.new_table(self, X, self._columns, self._gaps)

    def _read(self, X: Any) -> tuple[Posterior, Tensor]:
        """A view of new rows, on the CPU and in any dtype, and the posterior that knows their objects."""
        table = self._table(X)
        return self._posterior.including(table.columns), table.values

    def _targets_for(self, x: Tensor, y: Any) -> Tensor:
        return self._targets(self._target_array(y, len(x)))

    def _in_chunks(self, function: Callable[..., Any], rows: Tensor, *others: Tensor) -> list[np.ndarray]:
        """Apply a function of rows in bounded memory, and join its results on the CPU."""
        device, count = self._posterior.device, len(rows)
        size = CHUNK * (1 if device.type == "cpu" else min(1 + GPU_WIDTH // self._posterior.width, 16))
        joined: list[np.ndarray] = []
        with torch.no_grad():
            for chunk in (slice(start, start + size) for start in range(0, count, size)):
                parts = function(float_copy(rows[chunk], device), *(t[chunk].to(device) for t in others))
                joined = joined or [np.empty((count, *part.shape[1:])) for part in parts]
                for whole, part in zip(joined, parts, strict=True):
                    whole[chunk] = part.cpu().numpy()
        return [inputs.without_nan(whole) for whole in joined]


def mixture_moments(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    if len(means) == 1:
        return means[0], variances[0]
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)
