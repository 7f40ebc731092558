"""The least-squares classifier of Rasmussen & Williams (2006, §6.5), fitted by leaving each row out.

A noisy value of f stands in for each label. All the classes share its noise, so one factorisation serves them
all, and leaving a row out has the closed form of regression.

The marginal likelihood would favour the fewest kernels that explain the training labels. A second view of the
same signal would then lose its weight, though averaging over both would have cancelled their errors.
"""

from dataclasses import replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.targets import Targets
from bayeskern.engines.by_rows import ByRows
from bayeskern.engines.calibration import GAIN_DEVIATION
from bayeskern.engines.conditional import Conditional
from bayeskern.engines.engine import Variational
from bayeskern.engines.exact import FEW_ROWS
from bayeskern.engines.model import Model
from bayeskern.engines.predictive import JointTargets
from bayeskern.engines.shallow import AllRowsModel
from bayeskern.engines.sites import slopes
from bayeskern.engines.task import Task
from bayeskern.glossary import documented
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.mixture import class_logits
from bayeskern.linalg.factors import ridged_cholesky, solve_lower
from bayeskern.linalg.marginal import noisy_cholesky
from bayeskern.parameters import Parameter
from bayeskern.training.run import Run

MAX_ROWS = 5000  # every term's matrix is kept for the gradient
TRAINING_NODES = 64  # for a softmax's probabilities
LEAST_PRECISION = 1e-3  # of a label's stand-in, if its likelihood is not log-concave


class LeaveOneOutGP(ByRows, AllRowsModel):
    """`gain` multiplies the mean of f, which least squares keeps within the range of the stand-ins."""

    schedule = replace(FEW_ROWS, least_gain=2.0)  # later gains only concern irrelevant columns

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        fresh = Parameter(1.0, prior=dist.LogNormal(0.0, GAIN_DEVIATION))
        self.gain: Parameter = getattr(task.last, "gain", fresh)

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        """The site `y` has the density Πᵢ p(yᵢ | the other rows). Without labels, it is the GP's prior."""
        if y.values is None:
            prior = JointTargets(self.likelihood, lambda: (self.mean(x), self.kernel.forward(x, x)), x, y)
            pyro.sample("y", prior)
            return
        likelihood = shallow_copy(self.likelihood)
        likelihood._prediction_nodes = TRAINING_NODES
        mean, variance = self.leave_one_out(x, y)
        logits = class_logits([(likelihood, mean[None], variance[None])])
        labels = (
            dist.Categorical(logits=logits) if y.weights is None else WeightedLabels(logits, y.weights[:, 0])
        )
        pyro.sample("y", labels.to_event(1), obs=y.values)

    def leave_one_out(self, x: Tensor, y: Targets) -> Moments:
        """Rasmussen & Williams (2006), equation 5.12."""
        values, noise = self._stand_ins(y)
        inverse = torch.cholesky_inverse(ridged_cholesky(self.kernel.forward(x, x) + noise.diag(), ridge=0))
        total, residuals = 1 / inverse.diagonal()[:, None], values - self.mean(x)
        mean = self.mean(x) + self.gain.value * (residuals - total * (inverse @ residuals))
        variance = total - noise[:, None] + self._lacking_variance(y)
        return mean, variance.clamp_min(torch.finfo(x.dtype).eps).expand_as(mean)

    def _stand_ins(self, y: Targets) -> Moments:
        """The labels as values of f, with noise variances: one Newton step from the classes' frequencies.

        Further steps would let each depend on the other labels, so that no row could really be left out.
        """
        likelihood = self.likelihood
        classes = Targets(torch.arange(likelihood.n_classes, device=y.values.device))
        start = likelihood._baseline.expand(len(classes), -1)
        slope, curvature = slopes(
            lambda *moments: likelihood._expected_log_prob(classes, *moments).sum(),
            start,
            torch.ones_like(start),
        )
        noise = 1 / (-2 * curvature.mean(1)).clamp_min(LEAST_PRECISION)
        values, noise = (start + noise[:, None] * slope)[y.values], noise[y.values, None]
        return values, ((noise if y.weights is None else noise / y.weights) + self._lacking_variance(y))[:, 0]

    def _conditional(self, x: Tensor, y: Targets) -> Conditional:
        residuals, noise = self._residuals_and_noise(x, y)
        factor, jitter = noisy_cholesky(self.kernel, x, noise[:, 0])
        return Conditional(factor, solve_lower(factor, residuals).mT, jitter=jitter)

    def _residuals_and_noise(self, x: Tensor, y: Targets) -> Moments:
        values, noise = self._stand_ins(y)
        return self.gain.value * (values - self.mean(x)), noise[:, None].expand_as(values)


class WeightedLabels(dist.Categorical):
    def __init__(self, logits: Tensor, weights: Tensor) -> None:
        super().__init__(logits=logits)
        self.weights = weights

    def log_prob(self, value: Tensor) -> Tensor:
        return self.weights * super().log_prob(value)


@documented
class LeaveOneOut(Variational):
    """A least-squares GP classifier, fitted to the probability of each label given all the other rows.

    Examples
    --------
    >>> engine = bk.engines.LeaveOneOut()
    >>> model = bk.GPClassifier(inference=engine, max_steps=5).fit([[0], [1], [2]], ["a", "a", "b"])
    """

    _takes_lacking_views = True

    def check(self, task: Task) -> None:
        if not task.likelihood.n_classes:
            raise ValueError("inference='leave_one_out' only classifies. Use 'exact' or 'sparse'.")
        if task.rows > MAX_ROWS:
            raise ValueError(
                f"inference='leave_one_out' takes at most {MAX_ROWS:,} rows; X has {task.rows:,}. "
                "Use 'sparse'."
            )

    def build(self, task: Task) -> Model:
        return LeaveOneOutGP(task)

    def train(self, model: Any, x: Tensor, y: Targets, run: Run) -> None:
        super().train(model, x, y, run)
        model.table = x, y
