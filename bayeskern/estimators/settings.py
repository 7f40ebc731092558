"""Checks of constructor arguments, which scikit-learn's conventions put off until `fit`."""

import math
import os
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bayeskern import checks, registry
from bayeskern.kernels.base import Kernel


def count(name: str, value: Any, minimum: int = 1, default: Any = None) -> Any:
    return default if value is None else checks.count(name, value, minimum)


def seconds(name: str, value: Any) -> float | None:
    if value is not None and (not isinstance(value, Real) or math.isnan(value) or value <= 0):
        raise ValueError(f"{name} must be a positive number of seconds, or None; got {value!r}.")
    return value if value is None else float(value)


def path(name: str, value: Any) -> Path | None:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise ValueError(f"{name} must be the path of a file, or None; got {value!r}.")
    return None if value is None else Path(value).expanduser()


def strategy(value: Any, task: str) -> Any:
    def suits(candidate: Any) -> bool:
        return task in getattr(candidate, "tasks", [task])

    value = registry.lookup("strategies", value)() if isinstance(value, str) else value
    if isinstance(value, type) or not hasattr(value, "learn"):
        hint = f" Call it: {value.__name__}()." if isinstance(value, type) else ""
        raise TypeError(f"Expected a strategy, or a strategy's name such as 'LpNorm'; got {value!r}.{hint}")
    if not suits(value):
        names = [
            name for name in registry.available("strategies") if suits(registry.lookup("strategies", name))
        ]
        raise ValueError(f"{type(value).__name__} has no meaning for {task}. These do: {', '.join(names)}.")
    return value


def kernel(value: Any) -> Kernel:
    value = registry.lookup("kernels", value)() if isinstance(value, str) else value
    if not isinstance(value, Kernel):
        hint = f" Call it: {value.__name__}()." if isinstance(value, type) else ""
        raise TypeError(
            f"Expected a bayeskern kernel such as RBF(), or a kernel's name; got {value!r}.{hint}"
        )
    return value


def device(value: Any) -> torch.device:
    if value == "auto":
        value = "cuda" if torch.cuda.is_available() else "cpu"
        if value == "cuda" and "LOCAL_RANK" in os.environ:  # torchrun's number for this process on its host
            value = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        chosen = torch.device(value)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"Unknown device {value!r}; choose 'auto', 'cpu' or 'cuda'.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={value!r}, but torch finds no such CUDA device. Use 'auto' or 'cpu'.")
    return chosen


def dtype(value: Any, default: torch.dtype) -> torch.dtype:
    name = getattr(value, "__name__", str(value)).removeprefix("torch.")
    return default if value is None else getattr(torch, checks.choice("dtype", name, ["float32", "float64"]))


def seed(random_state: Any) -> int:
    """`None` gives fresh entropy and leaves NumPy's global generator alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, np.random.Generator):
        count("random_state", random_state, minimum=0)
    return int(np.random.default_rng(random_state).integers(2**63))


def level(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {value!r}.")
    return float(value)
