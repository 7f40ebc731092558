"""Checks that processes which share a fit, or a fit and its checkpoint, were given the same problem."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from bayeskern.data.table import blocks
from bayeskern.estimators.fingerprint import code_of, spelling
from bayeskern.estimators.training_data import Data
from bayeskern.kernels.discrete import Precomputed
from bayeskern.training.checkpoint import Checkpoint
from bayeskern.workers import Workers, team

OWN_ARGUMENTS = ("device", "random_state", "verbose")  # which may differ between processes
RESUMING_ARGUMENTS = ("device", "verbose", "max_time", "checkpoint")  # which may differ on resuming


def agree(estimator: Any, modules: list[Any], data: Data, checkpoint: Checkpoint) -> None:
    """Refuse a different problem, and give every network the weights that the first process or run drew."""
    weights, _ = _weights_and_grams(modules)
    if isinstance(members := team(), Workers):
        members.require_same(_problem(estimator, modules, OWN_ARGUMENTS, data))
        members.adopt(weights)
    if checkpoint.path is not None:
        checkpoint.belongs_to(_problem(estimator, modules, RESUMING_ARGUMENTS, data))
        first = checkpoint.entry("weights").setdefault(
            "first", [tensor.detach().clone() for tensor in weights]
        )
        for tensor, value in zip(weights, first, strict=True):
            tensor.detach().copy_(value)


def _problem(estimator: Any, modules: list[Any], free: tuple[str, ...], data: Data) -> dict[str, Any]:
    """All that a fit depends on, except its seed, the networks' weights and the `free` arguments."""
    weights, grams = _weights_and_grams(modules)
    table, arguments = data.table, estimator.get_params(deep=False)
    # The codes of objects are drawn afresh in each process.
    plain = [position for position, c in enumerate(table.columns) if c.levels != ()]
    last = estimator.model_.state() if estimator.warm_start and estimator.__sklearn_is_fitted__() else []
    known = data.y.known | {"sample_weight": data.y.weights, "censored": data.y.censored}
    return {
        "the estimator": type(estimator).__name__,
        **{f"the argument {k!r}": spelling(v) for k, v in arguments.items() if k not in free},
        "the shapes of the kernel's or the mean's tensors": [(t.shape, t.dtype) for t in weights],
        "the kernel's or the mean's code": spelling(
            [code_of(m) for m in modules if isinstance(m, nn.Module)]
        ),
        "the kind of device": data.device.type,
        "the version of torch": str(torch.__version__),
        "the shape of X": (len(table.values), [column.name for column in table.columns]),
        "the values of X": _checksum(block[:, plain].double().numpy() for _, block in blocks(table.values)),
        "y": (_checksum([data.y.values.numpy(force=True)]), spelling(getattr(estimator, "classes_", None))),
        "noise_variance": 0,  # always present, so that older checkpoints still match
        **{name: _checksum([part.numpy(force=True)]) for name, part in known.items() if part is not None},
        "a precomputed matrix": _checksum(b.numpy(force=True) for g in grams for _, b in blocks(g)),
        "the fit that warm_start goes on from": _checksum(t.numpy(force=True) for t in last),
    }


def _weights_and_grams(modules: list[Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    given = nn.ModuleList(module for module in modules if isinstance(module, nn.Module))
    tensors = [t for t in (*given.parameters(), *given.buffers()) if not nn.parameter.is_lazy(t)]
    # A precomputed matrix is data, and the user's own memory: it is compared, and never overwritten.
    grams = [module.matrix for module in given.modules() if isinstance(module, Precomputed)]
    return [t for t in tensors if t.layout == torch.strided and not any(t is gram for gram in grams)], grams


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(array.tobytes(), total)
    return total
