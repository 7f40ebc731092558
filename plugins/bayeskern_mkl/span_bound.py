"""The smoothed span estimate of Chapelle, Vapnik, Bousquet & Mukherjee (2002)."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.mkl import SVM, Solution
from bayeskern_mkl.hard_margin import minimize

MAX_ROWS = 3000  # each step inverts a matrix over the support vectors
SLOPE = 5.0  # of the sigmoid that stands for an error
SMOOTHING = 0.1  # η, which keeps the spans continuous where a support vector comes or goes


@dataclass(eq=False, repr=False)
class SpanBound(bk.Strategy):
    """Minimise the span estimate of the leave-one-out error, over the same values as `RadiusMargin`.

    It follows the error more closely than that bound does, but has more local minima.

    Parameters
    ----------
    tol : float, default=1e-3
        It stops once five steps together lower the estimate by less than this share.
    max_steps : int, default=200
        A limit on the number of steps.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = abs(X[:, 0]) > 0.7  # only the first column matters
    >>> strategy = bk.strategies.SpanBound(tol=0.01)
    >>> model = bk.MKLClassifier(strategy=strategy, random_state=0).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    tasks = ("classification",)
    _: KW_ONLY
    tol: float = 1e-3
    max_steps: int = 200

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Use RadiusMargin, or a sample.")
        return minimize(problem, span_estimate, self.tol, self.max_steps)


def span_estimate(gram: Tensor, solution: Solution, svm: SVM) -> Tensor:
    """The mean of sigmoid(αᵢSᵢ² − 1), over the outputs and the weighted rows."""
    outputs = zip(svm.y.mT, solution.coefficients.mT, strict=True)
    drops = torch.stack([margin_drops(gram, y, c != 0, SMOOTHING) for y, c in outputs])
    return torch.sigmoid(SLOPE * (drops - 1)).mean(0) @ svm.row_weights / svm.row_weights.sum()


def margin_drops(gram: Tensor, y: Tensor, support: Tensor, smoothing: float) -> Tensor:
    """αᵢSᵢ²: how far yᵢf(xᵢ) falls below one when row i is left out, if the other support vectors stay."""
    signs, ones = y[support], torch.ones_like(y[support])
    h = torch.vstack([torch.column_stack([gram[support][:, support], ones]), _with_zero(ones)])
    # A row on the very edge of the support may come out a rounding error below zero.
    alpha = (signs * torch.linalg.solve(h, _with_zero(signs))[:-1]).clamp_min(1e-12 / h[0, 0].item())
    d = smoothing / alpha
    squared_spans = 1 / torch.linalg.inv(h + _with_zero(d).diag()).diagonal()[:-1] - d
    return torch.zeros_like(y).masked_scatter(support, alpha * squared_spans)


def _with_zero(vector: Tensor) -> Tensor:
    return torch.nn.functional.pad(vector, (0, 1))
