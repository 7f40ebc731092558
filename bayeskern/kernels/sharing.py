"""Terms that read their rows through one module evaluate it once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor

KEPT = 8  # the latest results: enough for both x and z, from each of a few modules
_results: ContextVar[dict[Any, Any] | None] = ContextVar("results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Within it, neither parameters nor rows may change in place."""
    kept = _results.get()
    token = _results.set({} if kept is None else kept)
    try:
        yield
    finally:
        _results.reset(token)


def shared(method: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    """Within `sharing`, the same module and the same tensor get the result that they got before."""

    @wraps(method)
    def once(module: Any, x: Tensor) -> Tensor:
        if (kept := _results.get()) is None:
            return method(module, x)
        key = id(module), id(x), torch.is_grad_enabled()
        # An entry holds the module and the rows, so that their ids are not reused. The latest goes last.
        kept[key] = entry = kept.pop(key, None) or (module, x, method(module, x))
        if len(kept) > KEPT:
            del kept[next(iter(kept))]
        return entry[-1]

    return once
