"""What several likelihoods share: the log link, starting values, and the refusal of a target."""

import math

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

import bayeskern as bk

TINY = 1e-300  # a floor for variances, which keeps their roots and logarithms finite
NOISE_SHARE = 0.25  # of the targets' variance on the scale of f, at the start
LEAST_VARIANCE = 1e-12  # on that scale, for a constant target
CEILING = 8.0  # the logarithm of a residual over its usual size; only a step that overshoots reaches it


class LogLink(bk.Likelihood):
    """The base of likelihoods whose mean is exp f, times any exposure."""

    is_log_concave = True

    def response(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        deviation = variance.clamp_min(TINY).sqrt()
        return dist.LogNormal(mean + log_exposure(**known), deviation, validate_args=False)

    def joint_response(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        means = (mean.mT + covariance.diagonal(dim1=-2, dim2=-1) / 2).exp()
        return means.mT, means[..., None] * means[..., None, :] * covariance.expm1()


def log_exposure(exposure: Tensor | None = None) -> Tensor | float:
    return 0.0 if exposure is None else exposure.log()


def tempered_exp(x: Tensor, ceiling: Tensor | float = CEILING) -> Tensor:
    """Above the ceiling exp goes on as a parabola, so that one Newton step undoes any overshoot."""
    above = (x - ceiling).relu()
    return (x - above).exp() * (1 + above + above.square() / 2)


def slack_at(precision: Tensor) -> float:
    """A factor on the fit's tolerance. With precise rows, the loss falls for long after f has settled."""
    return max(math.log10(1 + float(precision.mean())), 1.0) ** 3


def variance_of(columns: Tensor) -> Tensor:
    return columns.var(0, correction=0).clamp_min(LEAST_VARIANCE)


def gamma_shape(variance: Tensor) -> Tensor:
    """Roughly the shape of a gamma variable whose logarithm has this variance."""
    return variance.reciprocal().maximum(variance.rsqrt())


def start_each_column(likelihood: bk.Likelihood, name: str, values: Tensor) -> None:
    """A value that is left out becomes one for each target column."""
    parameter = likelihood.parameter(name)
    parameter.start_at(values.squeeze(0))
    if parameter.value.shape not in ((), values.shape):
        raise ValueError(
            f"{name} has the shape {tuple(parameter.value.shape)}, but y has {len(values)} column(s). "
            "Give one number, or one for each column."
        )


def refuse(wrong: Tensor, y: Tensor, name: str, needs: str, cure: str) -> None:
    if wrong.any():
        raise ValueError(
            f"likelihood={name!r} needs {needs}; y has {float(y[wrong][0])!r} at row "
            f"{int(wrong.nonzero()[0, 0])}. {cure}"
        )
