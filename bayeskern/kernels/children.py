"""Starting values for the children of a kernel whose `forward` alone says what they are given."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.table import thinned

TRIAL_ROWS = 512


def initialised_children(kernel: Any, x: Tensor, widths: dict[int, int]) -> list[Any]:
    """Try `forward`, and initialise each child on the rows that it gets. One that gets none is left alone."""
    children, trial = kernel.child_kernels(), thinned(x, TRIAL_ROWS)
    initialised = {}

    def call(child: Any, method: str, given: Tensor, *others: Tensor) -> Any:
        if child not in initialised:
            rows = given.detach().flatten(0, -2)
            if rows.shape[1] != x.shape[1] and (kernel._category_positions or _names_columns(child)):
                raise ValueError(
                    f"{kernel._label} gives {child._label} {rows.shape[1]} of {x.shape[1]} columns, so their "
                    "names and categories are lost. Pass whole rows, and let the child use .on or .warp."
                )
            initialised[child] = _with_free_scale(child, x if rows.equal(trial) else rows, widths)
        return getattr(initialised[child], method)(given, *others)

    stand_ins = [shallow_copy(child) for child in children]
    for child, stand_in in zip(children, stand_ins, strict=True):
        vars(stand_in).update({name: partial(call, child, name) for name in ("forward", "diag", "features")})
    with torch.no_grad():
        kernel._with_parts(stand_ins).forward(trial, trial)
    return [initialised.get(child, child) for child in children]


def _names_columns(child: Any) -> bool:
    from bayeskern.kernels.inputs import On

    selections = (part for part in child.modules() if isinstance(part, On))
    return any(isinstance(column, str) for k in selections for column in k.columns)


def _with_free_scale(child: Any, x: Tensor, widths: dict[int, int]) -> Any:
    """An inner sum leaves its scale to the enclosing term, but two children may need different ones."""
    weights = [w for k in child.modules() for w in getattr(k, "_weight_parameters", ()) if not w.is_fixed]
    initialised = child._initialised(x, widths)
    for weight in weights:
        weight._thaw()
    return initialised
