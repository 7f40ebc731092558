"""Each kind of plain value, as simpler parts and back."""

import datetime
import re
from collections import OrderedDict
from collections.abc import Callable
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bayeskern.kernels.devices import CPU, is_usable

NATIVE = tuple(map(np.dtype, (np.float64, np.float32, np.int64, np.bool_)))
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


class Stored(NamedTuple):
    """A contiguous tensor on the CPU, which goes into the file as it is."""

    tensor: Tensor


class Codec(NamedTuple):
    kind: Any
    split: Callable[[Any], Any]
    join: Callable[..., Any]


def _split_tensor(tensor: Tensor) -> list[Any]:
    """The order in memory is kept, since the rounding of a product depends on it."""
    dense = tensor.detach().to_dense()
    order = sorted(range(dense.ndim), key=lambda axis: -dense.stride()[axis])
    stored = Stored(dense.permute(order).cpu().contiguous())
    return [
        stored,
        order,
        tensor.device,
        tensor.is_sparse,
        isinstance(tensor, nn.Parameter),
        tensor.requires_grad,
    ]


def _join_tensor(
    stored: Tensor, order: list[int], device: torch.device, is_sparse: bool, is_parameter: bool, learns: bool
) -> Tensor:
    tensor = stored.permute(np.argsort(order).tolist()).to(device)
    tensor = tensor.to_sparse() if is_sparse else tensor
    return nn.Parameter(tensor, learns) if is_parameter else tensor


def _split_array(array: np.ndarray) -> list[Any]:
    if array.dtype in NATIVE:
        return [array.dtype.str, array.shape, torch.from_numpy(np.array(array))]
    return [
        array.dtype.str,
        array.shape,
        array.ravel().tolist() if array.dtype == object else array.tobytes(),
    ]


def _join_array(dtype: str, shape: tuple[int, ...], content: Any) -> np.ndarray:
    if isinstance(content, Tensor):
        return content.numpy()
    if isinstance(content, list):
        return np.fromiter(content, object, len(content)).reshape(shape)
    return np.frombuffer(content, _dtype(dtype)).reshape(shape).copy()


def _dtype(name: str) -> np.dtype:
    """NumPy would parse any other text as Python."""
    if not re.fullmatch(r"[<>|][a-zA-Z]\d*(\[\w+\])?", name):
        raise TypeError(f"{name!r} is no dtype")
    return np.dtype(name)


def _available(name: str) -> torch.device:
    return device if is_usable(device := torch.device(name)) else CPU


def _bit_generator(state: dict[str, Any]) -> Any:
    generator = BIT_GENERATORS[state["bit_generator"]]()
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


def _torch_dtype(name: str) -> torch.dtype:
    return {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}[name]


# The first that fits a value is used. The tags are part of the format.
CODECS = {
    "scalar": Codec(np.generic, lambda v: [np.array(v)], lambda array: array[()]),
    "float": Codec(float, lambda v: [repr(v)], float),
    "list": Codec(list, list, lambda *items: list(items)),
    "shape": Codec(torch.Size, list, lambda *sizes: torch.Size(sizes)),
    "tuple": Codec(tuple, list, lambda *items: items),
    "set": Codec(set, list, lambda *items: set(items)),
    "frozenset": Codec(frozenset, list, lambda *items: frozenset(items)),
    "dict": Codec(
        dict, lambda v: chain(*v.items()), lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True))
    ),
    "range": Codec(range, lambda v: [v.start, v.stop, v.step], range),
    "bytes": Codec(
        bytes, lambda v: [Stored(torch.tensor(np.frombuffer(v, np.uint8)))], lambda t: t.numpy().tobytes()
    ),
    "tensor": Codec(Tensor, _split_tensor, _join_tensor),
    "device": Codec(torch.device, lambda v: [str(v)], _available),
    "torch dtype": Codec(torch.dtype, lambda v: [str(v)], _torch_dtype),
    "array": Codec(np.ndarray, _split_array, _join_array),
    "dtype": Codec(np.dtype, lambda v: [v.str], _dtype),
    "number type": Codec(type, lambda v: [np.dtype(v).str], lambda name: _dtype(name).type),
    "generator": Codec(
        np.random.Generator,
        lambda v: [v.bit_generator.state],
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
    "random state": Codec(np.random.RandomState, lambda v: [v.get_state(legacy=False)], _random_state),
    "index": Codec(pd.Index, lambda v: [v.to_numpy()], pd.Index),
    "series": Codec(pd.Series, lambda v: [v.to_numpy(), v.index], pd.Series),
    "frame": Codec(pd.DataFrame, lambda v: [v.to_numpy(), v.index, v.columns], pd.DataFrame),
    "period": Codec(
        pd.Period, lambda v: [v.ordinal, v.freqstr], lambda at, unit: pd.Period(ordinal=at, freq=unit)
    ),
    "duration": Codec(datetime.timedelta, lambda v: [pd.Timedelta(v).to_timedelta64()], pd.Timedelta),
    "time": Codec(datetime.datetime, lambda v: [v.isoformat()], pd.Timestamp),
    "date": Codec(datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "path": Codec(PurePath, lambda v: [str(v)], Path),
}


def tag_of(value: Any) -> str | None:
    if isinstance(value, type) and not (value is float or issubclass(value, np.generic)):
        return None
    if isinstance(value, tuple | dict) and type(value) not in (tuple, dict, OrderedDict, torch.Size):
        return None  # it would come back as a plain one
    return next((tag for tag, codec in CODECS.items() if isinstance(value, codec.kind)), None)
