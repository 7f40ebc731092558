"""A stationary term times vectors, in one Triton kernel that never writes the matrix to memory.

The term's profile is run once on a few numbers, and what it does is written out as Triton source. So a plugin
is fused just as a basic kernel is, provided that it keeps to the operations below.
"""

import importlib.util
import os
import shutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from bayeskern.linalg.radial import Radial
from bayeskern.linalg.terms import Term

LEAST_ROWS = 4096  # fewer leave most of the device idle, and do not repay the compiling

_FORMULAS = {
    **{
        name: f"tl.{name}({{0}})"
        for name in ("abs", "cos", "erf", "exp", "exp2", "log", "rsqrt", "sin", "sqrt")
    },
    **{name: f"libdevice.{name}({{0}})" for name in ("atan", "expm1", "log1p", "tanh")},
    "add": "{0} + {scale}{1}",
    "addcmul": "{0} + {scale}{1} * {2}",
    "clamp_max": "tl.minimum({0}, {1})",
    "clamp_min": "tl.maximum({0}, {1})",
    "clone": "{0}",
    "detach": "{0}",
    "div": "{0} / {1}",
    "full_like": "tl.zeros_like({0}) + {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "pow": "libdevice.pow({0}, {1})",
    "reciprocal": "1 / {0}",
    "relu": "tl.maximum({0}, 0)",
    "rsub": "{1} - {scale}{0}",
    "sub": "{0} - {scale}{1}",
}


def fused_product(term: Term, vectors: Tensor) -> Tensor | None:
    """The term's matrix times `vectors`, or `None` if it has to be evaluated plainly."""
    suits = vectors.is_cuda and vectors.ndim == 2 and len(term.u) >= LEAST_ROWS
    if not (suits and isinstance(term.function, Radial) and _can_compile()):
        return None
    try:
        source, constants = transcribe(term.function.profile, term.u)
    except NotImplementedError:
        return None
    from bayeskern.linalg.triton_product import radial_product

    return term.weight * radial_product(source, constants, term.u, term.v, vectors)


def transcribe(profile: Callable[[Tensor], Tensor], like: Tensor) -> tuple[str, Tensor]:
    """The source of `profile(r2, constants)`, and the constants. New parameter values change only those."""
    r2 = like.new_ones(2, 3)
    with torch.no_grad(), _Transcript(r2) as transcript:
        value = profile(r2)
    body = [*transcript.lines, f"return {transcript.name(value)}"]
    source = "def profile(r2, constants):\n" + "".join(f"    {line}\n" for line in body)
    return source, torch.stack([*transcript.constants, r2[0, 0]])  # never empty


class _Transcript(TorchDispatchMode):
    """One line for each operation on values that depend on r². Tensors are known by their memory."""

    def __init__(self, r2: Tensor) -> None:
        super().__init__()
        self.r2, self.lines, self.constants = r2, list[str](), list[Tensor]()
        self._known = {r2.data_ptr(): ("r2", r2)}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation, options = func.overloadpacket.__name__.rstrip("_"), dict(kwargs or {})
        tensors = [t for a in (*args, *options.values()) for t in (a if isinstance(a, list) else [a])]
        if operation.startswith("new_") or not any(map(self._is_known, tensors)):
            return func(*args, **options)
        extras = {key: value for key, value in options.items() if key not in ("out", "pin_memory")}
        factor = extras.pop("alpha", extras.pop("value", None))
        if operation not in _FORMULAS or extras or len(args) > _FORMULAS[operation].count("}"):
            raise NotImplementedError(operation)
        scale = "" if factor is None else f"{self.name(factor)} * "
        formula = _FORMULAS[operation].format(*map(self.name, args), scale=scale)
        result = func(*args, **options)
        self._known[result.data_ptr()] = self._define(formula), result
        return result

    def name(self, value: Any) -> str:
        if self._is_known(value):
            return self._known[value.data_ptr()][0]
        constant = torch.as_tensor(value, dtype=self.r2.dtype, device=self.r2.device)
        if constant.numel() != 1:
            raise NotImplementedError("a tensor of several constants")
        self.constants.append(constant.reshape(()).clone())
        return self._define(f"tl.load(constants + {len(self.constants) - 1})")

    def _is_known(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.data_ptr() in self._known

    def _define(self, formula: str) -> str:
        self.lines.append(f"t{len(self.lines)} = {formula}")
        return f"t{len(self.lines) - 1}"


def _can_compile() -> bool:
    """Triton builds its launcher with a C compiler."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler and importlib.util.find_spec("triton"))
