"""The variance that learned features lack, far from the training rows.

A kernel has variance everywhere, but training moves a finite set of features to where the rows are. So far
from them f gets a further term: a shallow GP that is fitted to the model's mean, and conditioned on its
values at some of the rows, the landmarks.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.data.table import float_copy, thinned
from bayeskern.linalg.factors import invert_lower
from bayeskern.linalg.geometry import divisor
from bayeskern.linalg.marginal import log_marginal, noisy_cholesky
from bayeskern.parameters import Parameter
from bayeskern.training.optimisers import FusedAdam
from bayeskern.training.schedule import Schedule

LANDMARKS, MEASURED_ROWS = 256, 2048  # the latter tell how far from the landmarks an ordinary row lies
ORDINARY = 0.99  # the share of the training rows that get no further variance
NUGGET = 0.003  # of f's variance; with none, a smooth mean would make the kernel's amplitude seem too small
STEPS, SCHEDULE = 30, Schedule(rate=0.3, betas=(0.8, 0.95))


class Remoteness(NamedTuple):
    """`whitening` is L⁻ᵀ for the kernel at the `landmarks`, and `units` has a variance for each output.

    A row is remote if the landmarks leave more of its prior variance unexplained than is `ordinary`.
    """

    kernel: Any
    landmarks: Tensor
    whitening: Tensor
    units: Tensor
    ordinary: float = 0.0

    @classmethod
    def of(cls, kernel: Any, mean: Callable[[Tensor], Tensor], x: Tensor, device: Any) -> "Remoteness":
        """From a `mean` (rows, outputs) that was fitted to the rows `x`. The `kernel` is copied."""
        landmarks, rows = (float_copy(thinned(x, count), device) for count in (LANDMARKS, MEASURED_ROWS))
        f, size = mean(landmarks), divisor(kernel.diag(landmarks).mean())
        units, nugget = f.var(0, correction=0) / size, NUGGET * size
        kernel = _fitted(kernel, landmarks, nugget, (f - f.mean(0)) / divisor(units).sqrt())
        near = cls(kernel, landmarks, invert_lower(noisy_cholesky(kernel, landmarks, nugget)[0]).mT, units)
        return near._replace(ordinary=float(near._unexplained(rows)[1].quantile(ORDINARY)))

    def variance(self, x: Tensor) -> Tensor:
        """Of shape (rows, outputs)."""
        _, unexplained = self._unexplained(x)
        return (self._ramp(unexplained).square() * unexplained)[:, None] * self.units

    def covariance(self, x: Tensor) -> Tensor:
        """Of shape (outputs, rows, rows)."""
        projection, unexplained = self._unexplained(x)
        matrix, ramp = self.kernel.forward(x, x) - projection @ projection.mT, self._ramp(unexplained)
        return self.units[:, None, None] * (ramp[:, None] * matrix * ramp)

    def _unexplained(self, x: Tensor) -> tuple[Tensor, Tensor]:
        projection = self.kernel.forward(x, self.landmarks) @ self.whitening
        return projection, (self.kernel.diag(x) - projection.square().sum(1)).clamp_min(0)

    def _ramp(self, unexplained: Tensor) -> Tensor:
        """From 0 at an ordinary row to 1 at a remote one."""
        return (unexplained - self.ordinary).clamp_min(0) / divisor(unexplained)


@torch.inference_mode(False)
@torch.enable_grad()
def _fitted(kernel: Any, x: Tensor, noise: Tensor, f: Tensor) -> Any:
    """A copy, after some steps up the marginal likelihood. Any network in it stays as it is."""
    kernel = copy.deepcopy(kernel).requires_grad_(False)
    offsets = (part.raw for part in kernel.modules() if isinstance(part, Parameter))
    free: list[Tensor] = [raw.requires_grad_() for raw in offsets if raw is not None]
    adam = FusedAdam({1.0: free}, SCHEDULE)
    for _ in range(STEPS if free else 0):
        (-log_marginal(kernel, x, noise, f)).backward()
        with torch.no_grad():
            adam(free)
        kernel.zero_grad()
    return kernel.requires_grad_(False)
