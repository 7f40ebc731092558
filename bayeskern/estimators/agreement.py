"""Before several processes share a fit: whether they were given the same problem."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from bayeskern.estimators.warm_start import spelling
from bayeskern.kernels.discrete import Precomputed
from bayeskern.table import Table, blocks
from bayeskern.workers import Workers

OWN_ARGUMENTS = ("device", "random_state", "verbose")  # which may differ between processes


def agree(
    workers: Workers,
    estimator: Any,
    table: Table,
    y: np.ndarray,
    known: torch.Tensor | None,
    modules: list[Any],
    device: torch.device,
) -> None:
    """The modules take rank 0's values, since each process has drawn its own weights for any network."""
    given = nn.ModuleList(module for module in modules if isinstance(module, nn.Module))
    tensors = [t for t in (*given.parameters(), *given.buffers()) if not nn.parameter.is_lazy(t)]
    # A precomputed matrix is data, and the user's own memory: it is compared, and never overwritten.
    grams = [module.matrix for module in given.modules() if isinstance(module, Precomputed)]
    tensors = [t for t in tensors if t.layout == torch.strided and not any(t is gram for gram in grams)]
    arguments = estimator.get_params(deep=False)
    # The codes of objects are drawn afresh in each process.
    plain = [position for position, c in enumerate(table.columns) if c.levels != ()]
    last = estimator.model_.state() if estimator.warm_start and estimator.__sklearn_is_fitted__() else []
    workers.require_same(
        {
            "the estimator": type(estimator).__name__,
            **{f"the argument {k!r}": spelling(v) for k, v in arguments.items() if k not in OWN_ARGUMENTS},
            "the shapes of the kernel's or the mean's tensors": [(t.shape, t.dtype) for t in tensors],
            "the kind of device": device.type,
            "the version of torch": str(torch.__version__),
            "the shape of X": (len(table.values), [column.name for column in table.columns]),
            "the values of X": _checksum(
                block[:, plain].double().numpy() for _, block in blocks(table.values)
            ),
            "y": _checksum(block.ravel() for _, block in blocks(y)),
            "noise_variance": _checksum([] if known is None else [known.numpy()]),
            "a precomputed matrix": _checksum(b.numpy(force=True) for g in grams for _, b in blocks(g)),
            "the fit that warm_start goes on from": _checksum(t.numpy(force=True) for t in last),
        }
    )
    workers.adopt(tensors)


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32((pd.util.hash_array(array) if array.dtype == object else array).tobytes(), total)
    return total
