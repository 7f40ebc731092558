"""Wide learning (Pandey & Dukkipati 2014)."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bayeskern import checks, fixed, geometry
from bayeskern.kernels import ArcCosine, FeatureMap, Sampler
from bayeskern_deep.arguments import bias
from bayeskern_deep.contrastive import approximate_factor, exact_factor
from bayeskern_deep.training import Pretrainable, seeded


class WideArcCosine(Pretrainable):
    """E[relu(w·x + b) relu(w·z + b)] for w ~ N(0, Σ), which is k₁(Σ^½x, Σ^½z)/2.

    Σ is the identity until a fit, or `trained_on`, maps the columns to [0, 1] and learns it without labels.

    Parameters
    ----------
    learning : {"exact", "approximate"}, default="exact"
        The first trains an infinitely wide RBM, and the second one with `units` hidden units.
    steps : int, default=1000
        Minibatches of contrastive divergence.
    units : int, default=1024
        The width of the approximate RBM.
    bounds : (float, float), optional
        The values `(low, high)` that become 0 and 1. By default each column's extremes.
    bias_variance : float or Parameter, optional
        That of b. It reads as 0 when left out, until a fit starts it at the rows' variance under Σ.

    Attributes
    ----------
    covariance, factor : Tensor
        The learned Σ, and F with Σ = FFᵀ.
    low, span : Tensor
        The columns are mapped to (x − low)/span.
    bias_variance : Tensor
        The present value.

    Examples
    --------
    >>> rows = np.random.default_rng(0).random((20, 3))
    >>> bk.kernels.WideArcCosine(steps=5).trained_on(rows, random_state=0).covariance.shape
    torch.Size([3, 3])
    """

    low: Tensor | None
    span: Tensor
    factor: Tensor
    saved_fields = "plain=_plain"

    def __init__(
        self,
        learning: str = "exact",
        steps: int = 1000,
        units: int = 1024,
        bounds: tuple[float, float] | None = None,
        bias_variance: Any = None,
    ) -> None:
        super().__init__()
        checks.choice("learning", learning, ["exact", "approximate"])
        if bounds is not None and not (np.shape(bounds) == (2,) and -np.inf < bounds[0] < bounds[1] < np.inf):
            raise ValueError(f"bounds must be two numbers (low, high), with low < high; got {bounds!r}.")
        self.learning, self.bounds = learning, bounds
        self.steps, self.units = checks.count("steps", steps, minimum=0), checks.count("units", units)
        self.bias_variance: Any = bias(bias_variance)
        self._plain = ArcCosine(1, fixed(1.0), self.parameter("bias_variance"))
        for name in ("low", "span", "factor"):
            self.register_buffer(name, None)

    @property
    def covariance(self) -> Tensor:
        """The learned Σ, for columns in [0, 1]. It is zero in those that were constant."""
        if self.low is None:
            raise ValueError("There is no covariance yet. Use trained_on(X), or a fitted model's kernel_.")
        return self.factor @ self.factor.T

    def _projected(self, x: Tensor) -> Tensor:
        """Rows whose inner products are xᵀΣz."""
        if self.low is None:
            return x
        self._require_width(x)
        return (x - self.low) / self.span @ self.factor

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        u = self._projected(x)
        return self._plain.forward(u, u if z is x else self._projected(z)) / 2

    def diag(self, x: Tensor) -> Tensor:
        return self._plain.diag(self._projected(x)) / 2

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        return _HiddenUnits(self, self._plain.feature_map(self._projected(x[:1]), n_features, sampler))

    @torch.no_grad()
    def initialize(self, x: Tensor) -> None:
        self._plain.parameter("centre").start_at(0.0)  # the hidden units see the rows uncentred
        if self.low is not None:
            return self._require_width(x)
        low, high = x.aminmax(dim=0)
        varies = geometry.varies(x)
        if self.bounds is not None:
            if len(outside := ((x < self.bounds[0]) | (x > self.bounds[1])).nonzero()):
                row, column = outside[0].tolist()
                raise ValueError(
                    f"Row {row} has the value {x[row, column]:g}, outside bounds={self.bounds}. "
                    "Widen them, or leave them out."
                )
            low, high = (torch.full_like(low, bound) for bound in self.bounds)
        span = torch.where(varies, high - low, 1.0)
        learned = self._learned_factor(((x - low) / span)[:, varies].float()) if varies.any() else x[:0, :1]
        self.low, self.span, self.factor = low, span, x.new_zeros(x.shape[1], learned.shape[1])
        self.factor[varies] = learned.to(x)
        self.parameter("bias_variance").start_at(float(self._projected(x).var(0, correction=0).sum()) or 1.0)

    def forget_columns(self) -> None:
        self.low = self.bounds = None

    def trained_on(self, X: Any, *, random_state: Any = None) -> Self:
        """A copy with its covariance learned from the numeric rows `X`. No later fit changes it."""
        rows = np.asarray(X.cpu() if isinstance(X, Tensor) else X, dtype=np.float64)
        if rows.ndim != 2 or rows.size == 0:
            raise ValueError(
                f"X must be rows of numbers; got {rows.shape}. For images use X.reshape(len(X), -1)."
            )
        if not (finite := np.isfinite(rows).all(1)).all():
            raise ValueError(
                f"Row {finite.argmin()} has a NaN or infinite value. Fill it in, or drop the row."
            )
        kernel = self._copy_to_train()
        with seeded(random_state):
            kernel.initialize(torch.tensor(rows, device=self.bias_variance.device))
        return kernel

    def _learned_factor(self, data: Tensor) -> Tensor:
        if self.learning == "exact":
            return exact_factor(data, self.steps)
        return approximate_factor(data, self.steps, self.units)

    def _require_width(self, x: Tensor) -> None:
        if x.shape[-1] != len(self.factor):
            raise ValueError(
                f"This WideArcCosine was trained on {len(self.factor)} columns; got {x.shape[-1]}. "
                "Give the same columns, or train a new one."
            )


class _HiddenUnits(FeatureMap):
    saved_as, saved_fields = "WideFeatures", "plain=_plain"

    def __init__(self, kernel: WideArcCosine, plain: FeatureMap) -> None:
        super().__init__()
        self.kernel, self._plain = kernel, plain

    def forward(self, x: Tensor) -> Tensor:
        return self._plain.forward(self.kernel._projected(x)) / 2**0.5
