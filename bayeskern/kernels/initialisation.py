"""Starting values for a kernel and its children, on standardised columns if it needs them."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.table import thinned
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import On, Standardized
from bayeskern.parameters import holds_given_value

TRIAL_ROWS = 512


def initialised(kernel: Kernel, x: Tensor, widths: dict[int, int]) -> Kernel:
    """The usual `Kernel._initialised`."""
    if kernel.discrete:
        kernel.initialize_categories([int(largest) + 1 for largest in x.amax(0).tolist()])
    elif _is_standardised(kernel):
        outside = Standardized.fitted_to(x, kernel)
        return outside._with_parts([initialised_on(kernel, outside._transform(x), widths)])
    return initialised_on(kernel, x, widths)


def initialised_on(kernel: Kernel, x: Tensor, widths: dict[int, int]) -> Kernel:
    """The same, on the very rows that `forward` will get."""
    if widths.setdefault(id(kernel), x.shape[1]) != x.shape[1]:
        raise ValueError(
            f"One {kernel._label} object is used on {widths[id(kernel)]} and on {x.shape[1]} columns, "
            f"so its parameters cannot be shared. Write {kernel._label}(...) afresh for each."
        )
    kernel.initialize(x)
    return kernel._with_parts(_initialised_children(kernel, x, widths)) if kernel.child_kernels() else kernel


def _is_standardised(kernel: Kernel) -> bool:
    if kernel.standardize is not None:
        return kernel.standardize
    defines_initialize = type(kernel).initialize is not Kernel.initialize
    if defines_initialize or kernel.child_kernels() or holds_given_value(kernel):
        return False
    warnings.warn(
        f"{kernel._label} does not say which units it needs, so it gets standardised columns. In its "
        "class, declare `standardize = True` to keep that, or `standardize = False` to get the columns "
        "as they are, as a kernel on angles, counts or bits must.",
        stacklevel=2,
    )
    return True


def _initialised_children(kernel: Kernel, x: Tensor, widths: dict[int, int]) -> list[Kernel]:
    """Only `forward` says which rows each child gets, so it is tried with stand-ins for the children.

    Each child is initialised on the rows of its first call. One that is never called is left alone.
    """
    children, trial = kernel.child_kernels(), thinned(x, TRIAL_ROWS)
    ready = {}

    def call(child: Kernel, method: str, given: Tensor, *others: Tensor) -> Any:
        if child not in ready:
            rows = given.detach().flatten(0, -2)
            if rows.shape[1] != x.shape[1] and (kernel._category_positions or _names_columns(child)):
                raise ValueError(
                    f"{kernel._label} gives {child._label} {rows.shape[1]} of {x.shape[1]} columns, so their "
                    "names and categories are lost. Pass whole rows, and let the child use .on or .warp."
                )
            ready[child] = _with_free_scale(child, x if rows.equal(trial) else rows, widths)
        return getattr(ready[child], method)(given, *others)

    stand_ins = [shallow_copy(child) for child in children]
    for child, stand_in in zip(children, stand_ins, strict=True):
        vars(stand_in).update({name: partial(call, child, name) for name in ("forward", "diag", "features")})
    with torch.no_grad():
        kernel._with_parts(stand_ins).forward(trial, trial)
    return [ready.get(child, child) for child in children]


def _names_columns(child: Kernel) -> bool:
    selections = (part for part in child.modules() if isinstance(part, On))
    return any(isinstance(column, str) for k in selections for column in k.columns)


def _with_free_scale(child: Kernel, x: Tensor, widths: dict[int, int]) -> Kernel:
    """Initialising an inner sum freezes one weight. Undo that, for two children may need different scales."""
    weights = [w for k in child.modules() for w in getattr(k, "_weight_parameters", ()) if not w.is_fixed]
    ready = child._initialised(x, widths)
    for weight in weights:
        weight._thaw()
    return ready
