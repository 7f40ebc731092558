"""Arguments that the network kernels share."""

from numbers import Integral
from typing import Any

from bayeskern import Parameter


def whole(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def bias(variance: Any) -> Parameter:
    """One number, which reads as 0 until a fit."""
    parameter = Parameter.of(variance, "bias_variance", default=0.0, constraint="nonnegative")
    return parameter.require_scalar("bias_variance")


def without_amplitude(scales: Parameter, bias: Parameter) -> None:
    """With ReLUs, scaling the inputs and the bias together scales the kernel, as its weight in a sum does."""
    if not bias.is_fixed or not bias.value.any():
        scales.fix_overall_scale()
