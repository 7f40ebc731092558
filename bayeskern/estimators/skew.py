"""Whether the default regressor models a power of its target.

Where only the noise grows with the level, a power fits the density but bends a mean that was straight. So a
quick additive model is tried first, through the power and without it.
"""

import torch
from torch import Tensor

from bayeskern.data.table import Table, float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.kernels.groups import Indicators
from bayeskern.likelihoods import BoxCox
from bayeskern.linalg.geometry import spread
from bayeskern.parameters import fixed

FEWEST_ROWS, FEWEST_VALUES = 50, 10  # rows, and distinct targets among them
LEAST_SKEW = 0.75
FEW_TIED, MOST_TIED = 0.05, 0.3  # shares of targets at the minimum that allow a learned power, and a root
TRIAL_ROWS, MOST_COLUMNS = 600, 256
HINGES = (0.25, 0.5, 0.75)  # the quantiles at which each column's effect may bend
RIDGES = (0.1, 1.0, 10.0, 100.0, 1000.0)
# A power must cut the error to GAIN times the plain one. If more than FEW_INTERVALS of the plain model's
# intervals would reach below zero, it may instead raise the error by the factor SLACK.
SLACK, GAIN, FEW_INTERVALS = 1.03, 0.95, 0.02


def power_likelihood(table: Table, y: Targets) -> BoxCox | None:
    """A Box-Cox likelihood with a learned power or a square root; or `None`, if y is best as it is."""
    if y.values.ndim > 1 or y.censored is not None or len(y) < FEWEST_ROWS or y.values.min() < 0:
        return None
    values, some = y.values.cpu(), thinned(y.values, TRIAL_ROWS).cpu()
    tied = float((values == values.min()).double().mean())
    if len(some.unique()) < FEWEST_VALUES or tied > MOST_TIED:
        return None
    if not (((values - values.mean()) / values.std()) ** 3).mean() > LEAST_SKEW:
        return None
    smoother = _Smoother(_features(table))
    plain = smoother.left_out(some)
    error = (plain - some).norm()
    reaches_zero = (plain < 2 * error / len(some) ** 0.5).double().mean() > FEW_INTERVALS
    most = (SLACK if reaches_zero else GAIN) * error
    # A learned power would pile up density on tied values, and spoil the rest.
    logs = some.clamp_min(some[some > 0].min()).log()
    if tied < FEW_TIED and _error(smoother.left_out(logs).exp(), some) < most:
        return BoxCox()
    return BoxCox(fixed(0.5)) if _error(smoother.left_out(some.sqrt()).square(), some) < most else None


def _error(medians: Tensor, y: Tensor) -> Tensor:
    """The size of the errors, once the predicted medians are rescaled to the targets' mean."""
    return (medians * (y.mean() / medians.mean()) - y).norm()


def _features(table: Table) -> Tensor:
    """An additive model's centred features: indicators of categories, and each number with its hinges."""
    x = float_copy(thinned(table.values, TRIAL_ROWS), torch.device("cpu"))
    coded = [at for at, column in enumerate(table.columns) if column.levels is not None]
    numbers = x[:, [at for at in range(x.shape[1]) if at not in coded]]
    parts = [Indicators(x, coded)(x)] if coded else []
    if numbers.shape[1]:
        z = (numbers - numbers.mean(0)) / spread(numbers)
        hinges = z.quantile(z.new_tensor(HINGES), 0)[: None if z.shape[1] <= MOST_COLUMNS else 0]
        parts += [z, *((z - hinge).relu() for hinge in hinges)]
    features = torch.cat(parts, 1)
    return features - features.mean(0)


class _Smoother:
    """Ridge regressions on some features, with an intercept."""

    def __init__(self, features: Tensor) -> None:
        self.vectors, values, _ = torch.linalg.svd(features, full_matrices=False)
        self.kept = values.square() / (values.square() + values.new_tensor(RIDGES)[:, None])

    def left_out(self, y: Tensor) -> Tensor:
        """Each target's leave-one-out prediction under the best ridge, clipped to the targets' range."""
        fitted = y.mean() + (self.kept * (y @ self.vectors)) @ self.vectors.mT
        errors = (y - fitted) / (1 - 1 / len(y) - self.kept @ self.vectors.square().mT)
        return (y - errors[errors.norm(dim=1).argmin()]).clamp(y.min(), y.max())
