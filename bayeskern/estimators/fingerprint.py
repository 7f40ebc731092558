"""Text that tells whether two arguments are the same, in any process."""

import copy
import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np
from torch import nn

SAMPLED_VALUES = 8  # of each tensor


def spelling(argument: Any) -> str:
    """Its `repr`, without memory addresses."""
    return re.sub(r" at 0x\w+", "", repr(argument.item() if isinstance(argument, np.generic) else argument))


def fingerprint(argument: Any) -> str:
    """An argument's spelling, its parts and a few values from each tensor. A copy has the same."""
    if isinstance(argument, Mapping):
        argument = list(argument.items())
    if isinstance(argument, list | tuple):
        return str([fingerprint(part) for part in argument])
    if not isinstance(argument, nn.Module):
        return spelling(argument)
    tensors = [*argument.parameters(), *argument.buffers()]
    flat = [t.reshape(-1) for t in tensors if not nn.parameter.is_lazy(t) and not t.is_sparse]
    return spelling(
        [argument, code_of(argument), [t[:: 1 + len(t) // SAMPLED_VALUES].tolist() for t in flat]]
    )


def without_fingerprints(estimator: Any) -> Any:
    """A copy to save, with `None` for each fingerprint that its argument still matches.

    Fingerprints differ between versions of the code, so `restore_fingerprints` works those out again.
    """
    twin = copy.copy(estimator)
    if structure := getattr(estimator, "_structure", None):
        pairs = structure.arguments.items()
        stale = {name: None if text == fingerprint(getattr(twin, name)) else text for name, text in pairs}
        twin._structure = replace(structure, arguments=stale)
    return twin


def restore_fingerprints(estimator: Any) -> None:
    if structure := getattr(estimator, "_structure", None):
        for name, text in structure.arguments.items():
            structure.arguments[name] = text or fingerprint(getattr(estimator, name))


def code_of(module: nn.Module) -> list[Any]:
    """Its submodules' classes and its functions' code. A `repr` would not tell two lambdas apart."""
    values = (value for part in module.modules() for value in vars(part).values())
    kinds = [(type(part).__name__, part.extra_repr()) for part in module.modules()]
    return [kinds, [_body(value) for value in values if isinstance(value, FunctionType)]]


def _body(function: FunctionType) -> list[Any]:
    """A function's bytecode, and the numbers that it holds, closes over or takes as defaults."""
    code, outer = function.__code__, inspect.getclosurevars(function)
    held = [*outer.nonlocals.values(), *outer.globals.values(), *(function.__defaults__ or ())]
    return [code.co_code, code.co_names, code.co_consts, [v for v in held if isinstance(v, Real)]]
