"""What a diagnosis knows about a fitted estimator."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.series_priors import SeriesPriors
from bayeskern.engines.stacked import column_use
from bayeskern.likelihoods import Additive, Likelihood
from bayeskern.parameters import Parameter
from bayeskern.training.run import FitReport

ROWS_FOR_EACH_ESTIMATE = 5  # with fewer, point estimates follow the noise
HARMLESS_ESTIMATES = 2  # a lengthscale and a variance


@dataclass(frozen=True)
class Fit:
    """`program` is the model as it was trained. `is_cut_short` says that the user's own limit stopped it."""

    program: Model
    posterior: Posterior
    columns: tuple[Column, ...]
    report: FitReport
    is_cut_short: bool

    @property
    def likelihood(self) -> Likelihood:
        return self.posterior.model.likelihood

    @property
    def keeps_rows(self) -> bool:
        return len(self.posterior.x) > 0

    @property
    def has_counts(self) -> bool:
        f = self.likelihood._baseline[None, None]
        support: Any = self.likelihood.marginal(*self.likelihood._latent(f, torch.ones_like(f))).support
        return support.is_discrete

    @property
    def learns_noise(self) -> bool:
        likelihood = self.program.likelihood
        is_plain = isinstance(likelihood, Additive) and not likelihood._known
        return is_plain and not any(noise.is_fixed for noise in likelihood._noises)

    @property
    def has_series_noise_prior(self) -> bool:
        """Whether the noise has the prior that the default model gives it on a lone column of dates."""
        hierarchy = self.program.hierarchy
        return isinstance(hierarchy, SeriesPriors) and hierarchy.draws_noise

    def noise_at(self, x: Tensor, known: dict[str, Tensor]) -> np.ndarray:
        """The variance of each target column given f, on average over these rows; or NaN, if it has none."""
        f = self.posterior.means(x).mean(0)
        with suppress(NotImplementedError):
            variances = self.likelihood.distribution(self.likelihood._latent(f, f)[0], **known).variance
            return variances.mean(0).numpy(force=True)
        return np.full(self.likelihood._columns, np.nan)

    @cached_property
    def read_columns(self) -> dict[int, bool]:
        """The position of each column that the kernel reads, but for objects, and whether it holds codes."""
        use = column_use(self.program, len(self.columns))
        return {
            position: column.levels is not None or (position, False) not in use
            for position, column in enumerate(self.columns)
            if column.levels != () and ((position, False) in use or (position, True) in use)
        }

    @cached_property
    def point_estimates(self) -> int:
        """How many of the kernel's values were fitted with no prior, and are the same in every draw."""
        if not self.report.steps:
            return 0
        undrawn = set(self.posterior.parts[0][0].kernel.modules())
        frozen = dict(self.posterior.model.kernel.named_modules())
        return sum(
            part.start.numel()
            for name, part in self.program.kernel.named_modules()
            if isinstance(part, Parameter) and not part.is_fixed and part.prior is None
            if frozen.get(name) in undrawn
        )

    def has_too_many_estimates(self, rows: int) -> bool:
        values = rows * self.likelihood._columns
        return self.point_estimates > max(HARMLESS_ESTIMATES, values / ROWS_FOR_EACH_ESTIMATE)

    def flatters_itself(self, rows: int) -> bool:
        """Whether the parameters remember each row, so that leaving it out does not make it new."""
        has_weights = self.program.is_deep or self.program.can_overfit(rows)
        return self.has_too_many_estimates(rows) or bool(self.report.steps and has_weights)
