"""A kernel on the outputs of the user's network or function."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import bind, shallow_copy
from bayeskern.data.table import thinned
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.composite import bracketed
from bayeskern.kernels.devices import on_device
from bayeskern.kernels.inputs import Standardized, Transformed
from bayeskern.linalg.geometry import spread

TRIED_ROWS = 32
TOLERANCE = 1e-2  # of the largest output; rounding in low precision depends on the number of rows


class Warp(Transformed):
    """A network's outputs. Inputs are cast to its dtype, and its outputs back to float64."""

    _users_code = ("module",)  # a saved file holds its weights, and its outputs for the rows in `_probe`

    def __init__(self, kernel: Kernel, module: Callable[[Tensor], Tensor], standardize: bool | None) -> None:
        super().__init__(kernel)
        if not callable(module) or isinstance(module, type):
            raise TypeError(f".warp takes a torch module or a function of tensors; got {module!r}.")
        self.module = module
        self.standardize = _first_parameter(module) is not None if standardize is None else standardize

    def _transform(self, x: Tensor) -> Tensor:
        return apply_to_rows(self.module, x)

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        if not self.standardize:
            self._probe = require_row_by_row(self.module, x)
            return super()._initialised(x, widths)
        outside = Standardized.fitted_to(x, self)
        self._probe = require_row_by_row(self.module, outside._transform(x))
        outputs = self._transform(outside._transform(x))
        if isinstance(self.module, nn.Module) and any(w.requires_grad for w in self.module.parameters()):
            # An untrained network's outputs are bunched. Lengthscales to match would soon be far too short,
            # and the fit would memorise; long ones make the kernel a linear head, which pretrains it.
            outputs = outputs.mean(0) + (outputs - outputs.mean(0)) / spread(outputs).clamp_max(1)
        return outside._with_parts([self._with_parts([self.kernel._initialised(outputs, widths)])])

    def __repr__(self) -> str:
        name = getattr(self.module, "__name__", type(self.module).__name__)
        return f"{bracketed(self.kernel)}.warp({name})"


def apply_to_rows(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A user's module on float64 rows with any batch shape, whatever its own dtype."""
    weight = _first_parameter(module)
    rows = x.reshape(-1, x.shape[-1]).to(x.dtype if weight is None else weight.dtype)
    return _wherever_it_runs(module, rows).reshape(*x.shape[:-1], -1).to(x)


def _wherever_it_runs(module: Any, rows: Tensor) -> Tensor:
    """`module(rows)`. A function's own tensors cannot be moved, so after a failure try the other device."""
    try:
        return _differentiable(module, rows)(rows)
    except (RuntimeError, TypeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or not torch.cuda.is_initialized():
            raise
        other = rows.cuda() if rows.is_cpu else rows.cpu()
        with suppress(RuntimeError, TypeError):
            return (on_device(module, other.device) if isinstance(module, nn.Module) else module)(other)
        raise


def _differentiable(module: Any, rows: Tensor) -> Any:
    """cuDNN has no backward pass for a recurrent layer in eval mode. Without dropout, the modes agree."""
    if not (rows.is_cuda and torch.is_grad_enabled() and isinstance(module, nn.Module)):
        return module
    twins = {part: shallow_copy(part) for part in module.modules() if isinstance(part, nn.RNNBase)}
    for twin in twins.values():
        vars(twin).update({} if twin.training else {"training": True, "dropout": 0.0})
    return bind(module, twins.items())


def require_row_by_row(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Refuse a module whose output for a row depends on anything else. Return the rows that were tried."""
    rows = thinned(x, TRIED_ROWS)
    tried = rows.detach().to("cpu", copy=True)
    try:
        whole, part = (apply_to_rows(module, some).nan_to_num() for some in (rows, rows[:2]))
    except RuntimeError as error:
        if "device" in str(error):
            raise ValueError(
                f"The module holds tensors on several devices. Put them all on {x.device}: {error}"
            ) from error
        raise ValueError(
            f"The module fails on rows of {x.shape[1]} columns (a text column counts once for each "
            f"category): {error}"
        ) from error
    if (whole[:2] - part).abs().max() > TOLERANCE * whole.abs().max():
        raise ValueError(
            "The module's output for a row depends on the other rows, or on chance. Remove functional "
            "dropout, and let batch normalisation track its statistics."
        )
    return tried


def _first_parameter(module: Any) -> Tensor | None:
    return next(module.parameters(), None) if isinstance(module, nn.Module) else None
