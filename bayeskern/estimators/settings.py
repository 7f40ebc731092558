"""Checks of constructor arguments, which scikit-learn's conventions put off until `fit`."""

import inspect
import math
import os
from collections.abc import Sized
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bayeskern import checks, registry
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.devices import is_usable, usable_gpus
from bayeskern.registry.catalogue import KINDS

SMALL_ROWS, SMALL_CELLS = 500, 50_000


def count(name: str, value: Any, minimum: int = 1, default: Any = None) -> Any:
    return default if value is None else checks.count(name, value, minimum)


def seconds(name: str, value: Any) -> float | None:
    if value is not None and (not isinstance(value, Real) or math.isnan(value) or value <= 0):
        raise ValueError(f"{name} must be a positive number of seconds, or None; got {value!r}.")
    return value if value is None else float(value)


def jobs(value: Any) -> Any:
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise ValueError(f"n_jobs must be a number of processes, -1 for every core, or None; got {value!r}.")
    return value


def path(name: str, value: Any) -> Path | None:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise ValueError(f"{name} must be the path of a file, or None; got {value!r}.")
    return None if value is None else Path(value).expanduser()


def plugin(kind: str, value: Any) -> Any:
    """An instance of a registered kind, from itself or from its name."""
    noun, method, example = KINDS[kind].noun, KINDS[kind].method, KINDS[kind].example
    value = _by_name(kind, value) if isinstance(value, str) else value
    if isinstance(value, type) or not hasattr(value, method):
        hint = f" Call it: {value.__name__}()." if isinstance(value, type) else ""
        raise TypeError(
            f"Expected a bayeskern {noun}, or a {noun}'s name such as {example!r}; got {value!r}.{hint}"
        )
    return value


def _by_name(kind: str, name: str) -> Any:
    cls = registry.lookup(kind, name)
    try:
        inspect.signature(cls).bind()
    except TypeError as error:
        raise TypeError(
            f"The {KINDS[kind].noun} {name!r} cannot be given by name ({error}). "
            f"Give an instance: bayeskern.{kind}.{cls.__name__}(...)."
        ) from None
    return cls()


def kernel(value: Any) -> Kernel:
    return plugin("kernels", value)


def strategy(value: Any, task: str) -> Any:
    return _suiting("strategies", value, "tasks", task, f"has no meaning for {task}")


def likelihood(value: Any, usual: str, task: str) -> Any:
    is_auto = isinstance(value, str) and value.lower() == "auto"
    return _suiting("likelihoods", usual if is_auto else value, "tasks", task, f"has no meaning for {task}")


def engine(value: Any, kind: str) -> Any:
    return _suiting("engines", value, "models", kind, f"cannot fit a {kind} model")


def _suiting(kind: str, value: Any, attribute: str, need: str, complaint: str) -> Any:
    """The plugin, if its `attribute` lists the `need`. Otherwise the error names those that do."""

    def suits(candidate: Any) -> bool:
        return need in getattr(candidate, attribute, [need])

    if not suits(value := plugin(kind, value)):
        names = [name for name in registry.available(kind) if suits(registry.lookup(kind, name))]
        raise ValueError(
            f"The {KINDS[kind].noun} {type(value).__name__} {complaint}. These do: {', '.join(names)}."
        )
    return value


def device(value: Any) -> torch.device:
    if value == "auto":
        value = "cuda" if usable_gpus() else "cpu"
        if value == "cuda" and "LOCAL_RANK" in os.environ:  # torchrun's number for this process on its host
            value = f"cuda:{int(os.environ['LOCAL_RANK']) % usable_gpus()}"
    try:
        chosen = torch.device(value)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"Unknown device {value!r}; choose 'auto', 'cpu' or 'cuda'.")
    if not is_usable(chosen):
        raise ValueError(f"device={value!r}, but torch finds no such CUDA device. Use 'auto' or 'cpu'.")
    return chosen


def is_small(X: Any) -> bool:
    """Whether the table is so small that launching operations on a GPU would cost more than it saves."""
    shape = tuple(getattr(X, "shape", None) or [len(X) if isinstance(X, Sized) else math.inf])
    is_on_gpu = isinstance(X, torch.Tensor) and X.is_cuda
    return shape[0] <= SMALL_ROWS and math.prod(shape) <= SMALL_CELLS and not is_on_gpu


def device_of_result(X: Any) -> Any:
    return X.device if isinstance(X, torch.Tensor) else "cpu"


def sampling(n_samples: Any, random_state: Any) -> tuple[int, np.random.Generator]:
    return count("n_samples", n_samples, default=1), np.random.default_rng(seed(random_state))


def seed(random_state: Any) -> int:
    """An integer seed. `None` gives fresh entropy, and leaves NumPy's global generator alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, np.random.Generator):
        count("random_state", random_state, minimum=0)
    return int(np.random.default_rng(random_state).integers(2**63))


def level(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {value!r}.")
    return float(value)


def levels(given: Any) -> list[float]:
    values = np.atleast_1d(given.numpy(force=True) if isinstance(given, torch.Tensor) else given)
    are_numbers = values.ndim == 1 and values.dtype.kind in "iuf" and len(values) > 0
    if not (are_numbers and ((values > 0) & (values < 1)).all()):
        raise ValueError(
            f"levels must be probabilities between 0 and 1, such as [0.1, 0.5, 0.9]; got {given!r}."
        )
    return values.astype(float).tolist()
