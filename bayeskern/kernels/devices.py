"""Kernels and fitted models follow their inputs, move between devices, and pickle for any host."""

import copy
import gc
import io
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from bayeskern.binding import ModuleT, bind

Holder = TypeVar("Holder")
CPU = torch.device("cpu")
_is_packing = ContextVar("is_packing", default=False)


def usable_gpus() -> int:
    """Torch may count a GPU that its driver cannot run."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def is_usable(device: torch.device) -> bool:
    return device.type == "cpu" or (device.index or 0) < usable_gpus()


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in _tensors(module)), CPU)


def gpu_of(module: nn.Module) -> torch.device | None:
    """The GPU of any of its tensors. Others may be on the CPU, as in a fitted kernel plus a new one."""
    if not torch.cuda.is_initialized():
        return None
    return next((tensor.device for tensor in _tensors(module) if not tensor.is_cpu), None)


def on_device(module: ModuleT, device: torch.device) -> ModuleT:
    """`module`, or a shallow copy with its tensors there. Gradients reach the original's."""
    if device.type == "cpu" and not torch.cuda.is_initialized():
        return module
    return bind(
        module, ((tensor, tensor.to(device)) for tensor in _tensors(module) if tensor.device != device)
    )


def moved(holder: Holder, device: torch.device) -> Holder:
    """A deep copy with all its tensors there. What was shared stays shared."""
    holder, memo = copy.deepcopy(holder), dict[int, Any]()  # this first copy drops any large caches
    for part in (contents := _contents(holder)):
        if isinstance(part, Tensor) and not isinstance(part, nn.Parameter):
            memo[id(part)] = part.detach().to(device)
    for part in filter(_may_refuse_copies, contents):
        vars(memo.setdefault(id(part), object.__new__(type(part)))).update(copy.deepcopy(vars(part), memo))
    twin = copy.deepcopy(holder, memo)
    for part in _contents(twin):
        if isinstance(part, nn.Module):
            part.to(device)
    return twin


class Portable:
    """A plain pickle of a GPU's tensors needs that GPU. This one falls back on the CPU."""

    def _gpu(self) -> torch.device | None:
        return gpu_of(self)  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _is_packing.get() or (gpu := self._gpu()) is None or gpu.type != "cuda":
            return super().__reduce_ex__(protocol)
        token = _is_packing.set(True)
        try:
            torch.save(self, packed := io.BytesIO())
        finally:
            _is_packing.reset(token)
        return _unpacked, (packed.getvalue(), gpu.index)

    # Copies need no packing.
    def __copy__(self: Any) -> Any:
        (twin := object.__new__(type(self))).__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


def _unpacked(content: bytes, gpu: int) -> Any:
    return torch.load(io.BytesIO(content), None if gpu < usable_gpus() else CPU, weights_only=False)


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())


def _may_refuse_copies(part: Any) -> bool:
    """Whether it holds tensors and defines `__deepcopy__`, which may share them instead of copying."""
    is_special = hasattr(type(part), "__deepcopy__") and not isinstance(part, Tensor | nn.Module)
    return is_special and any(isinstance(value, Tensor) for value in getattr(part, "__dict__", {}).values())


def _contents(holder: Any) -> list[Any]:
    """All the data that it holds, at any depth."""
    found, unopened = {id(holder): holder}, [holder]
    while unopened:
        for part in gc.get_referents(unopened.pop()):
            if id(part) not in found and not isinstance(part, type | FunctionType | ModuleType):
                found[id(part)] = part
                unopened += [] if isinstance(part, Tensor) else [part]
    return list(found.values())
