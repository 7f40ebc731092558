"""Arguments that the network kernels share."""

from typing import Any

from bayeskern import Parameter


def bias(variance: Any) -> Parameter:
    """One number, which reads as 0 until a fit."""
    parameter = Parameter.of(variance, "bias_variance", default=0.0, constraint="nonnegative")
    return parameter.require_scalar("bias_variance")


def without_amplitude(scales: Parameter, bias: Parameter) -> None:
    """With ReLUs, scaling the inputs and the bias together scales the kernel, as its weight in a sum does."""
    if not bias.is_fixed or not bias.value.any():
        scales.fix_overall_scale()
