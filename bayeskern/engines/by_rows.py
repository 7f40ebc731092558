"""Minibatches, for a model that is fitted to all its rows as one event."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.engines.basis import Points
from bayeskern.engines.model import Model
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.task import Task
from bayeskern.kernels.sampler import Sampler


class ByRows(Model):
    """A model that `"auto"` may choose in place of a sparse one, so its program must take minibatches too.

    Given a minibatch, it is the equivalent sparse GP, with an inducing point at each row of `table`.
    """

    table: tuple[Tensor, Targets] | None = None  # its engine sets this, after the fit
    _sparse_class: type[SparseGP] = SparseGP

    def model(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        model = self._sparse.model if self._is_minibatch(X, rows) else super().model
        model(X, y, rows)

    def guide(self, X: Tensor, y: Any = None, rows: int | None = None) -> None:
        guide = self._sparse.guide if self._is_minibatch(X, rows) else super().guide
        guide(X, y, rows)

    def _residuals_and_noise(self, x: Tensor, y: Targets) -> tuple[Tensor, Tensor]:
        """The noisy values of f that it is given, less the mean, and their variances: (rows, outputs)."""
        raise NotImplementedError

    def _is_minibatch(self, X: Tensor, rows: int | None) -> bool:
        return rows not in (None, len(X)) and self.table is not None

    @cached_property
    @torch.no_grad()
    def _sparse(self) -> SparseGP:
        assert self.table is not None
        x, y = self.table
        task = Task(x, y, len(x), self.kernel, self.likelihood, self.mean, 1.0, Sampler())
        twin = self._sparse_class(task, Points.at(self.kernel, x)).to(x.device)
        twin.weight_posterior, twin.weak_priors = self.weight_posterior, self.weak_priors
        (residuals, noise), sites = self._residuals_and_noise(x, y), twin.sites.requires_grad_(False)
        sites.shift.copy_((sites.unit * residuals / noise).mT)
        sites.precision.copy_((sites.unit**2 / noise).mT.diag_embed())
        return twin
