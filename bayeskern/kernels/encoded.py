"""A kernel on objects, as a kernel on their codes in a table."""

import copy
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, Self

import torch
from torch import Tensor, nn

from bayeskern.binding import ModuleT, bind, shallow_copy
from bayeskern.checks import may_read
from bayeskern.data.table import Cells, Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.devices import device_of
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.row_store import RowStore
from bayeskern.parameters import Parameter


class Encoded(Transformed):
    """Keeps the row that `kernel.encode` gave for each object, under the object's code.

    So models move only codes about, and an object is encoded once. New objects join a copy, which also takes
    whatever they add to the kernel's vocabulary.
    """

    discrete = True
    codes: Tensor  # sorted
    places: Tensor  # of their rows in the store

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.position = 0  # of the column in the whole table
        self._forget()

    def include(self, cells: Cells) -> None:
        """Learn these objects too, in place. Tensors are replaced and never changed, so copies are safe."""
        is_there = ~cells.codes.isnan()  # a missing object will take the code of another row
        self.position, codes = cells.position, cells.codes[is_there].to(self.codes.device)
        unknown = ~torch.isin(codes, self.codes)
        if not unknown.any():
            return
        kernel = _with_shared_parameters(self.kernel)
        try:
            rows = kernel.encode(tuple(compress(cells.objects, is_there.tolist())))
        except (TypeError, ValueError) as error:
            error.add_note(f"The objects are those of column {cells.series.name!r}.")
            raise
        if not isinstance(rows, Tensor) or rows.ndim != 2 or len(rows) != len(codes):
            raise TypeError(
                f"{kernel._label}.encode must return a tensor with a row for each of the {len(codes)} "
                f"objects; got {getattr(rows, 'shape', type(rows).__name__)}."
            )
        self._parts = nn.ModuleList([kernel.to(codes.device)])
        places = len(self.store) + torch.arange(len(codes), device=codes.device)
        self.store: RowStore = self.store.extended(rows.detach().to(codes.device, torch.float64))
        self.codes, order = torch.cat([self.codes, codes[unknown]]).sort(stable=True)
        self.places = torch.cat([self.places, places[unknown]])[order]

    def including(self, cells: Cells) -> Self:
        twin = shallow_copy(self)
        twin.include(cells)
        return twin

    def _transform(self, x: Tensor) -> Tensor:
        codes = x[..., 0].detach().contiguous()
        found = torch.searchsorted(self.codes, codes).clamp_max(len(self.codes) - 1)
        if not len(self.codes) or (may_read(x) and (self.codes[found] != codes).any()):
            raise ValueError(
                f"{self._label} does not know these inputs. Pass the objects themselves, and not numbers; "
                "for model_, take the tensors from the estimator's to_tensors."
            )
        is_padded = self.kernel.takes_padding and not may_read(x)
        return self.store.padded(self.places[found]) if is_padded else self.store[self.places[found]]

    feature_map = Kernel.feature_map  # landmarks must be codes: a new object may widen the encoding
    _terms = Kernel._terms  # all the encodings at once could be huge

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        names = [column.name for column in columns]
        if len(columns) > 1 and not (self.kernel.reads_numbers and all(c.cells is None for c in columns)):
            raise ValueError(
                f"{self._label} reads one column of objects, but got the columns {names[:8]}. Choose one "
                "with .on(column). If each row is one object, pass pandas.Series(objects)."
            )
        if columns[0].cells is not None:
            return self.including(columns[0].cells)
        if self.kernel.reads_numbers:
            return self.kernel
        raise ValueError(
            f"{self._label} reads objects, but column {names[0]!r} holds numbers, from row 0 on."
        )

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        if type(self.kernel).initialize is not Kernel.initialize:
            self.kernel.initialize(self._transform(x))
        return self

    def _configure(self, settings: dict[str, Any]) -> None:
        super()._configure(settings)
        self._forget()

    def _forget(self) -> None:
        device = device_of(self.kernel)
        self.register_buffer("codes", torch.zeros(0, dtype=torch.float64, device=device))
        self.register_buffer("places", torch.zeros(0, dtype=torch.int64, device=device))
        self.store = RowStore()

    def __repr__(self) -> str:
        return repr(self.kernel)


def including(module: ModuleT, columns: Sequence[Column]) -> ModuleT:
    """`module`, or a copy whose kernels also know the objects in these columns of a new table."""
    return bind(module, ((k, k.including(cells)) for k, cells in readers(module, columns)))


def readers(module: nn.Module, columns: Sequence[Column]) -> list[tuple[Encoded, Cells]]:
    """Each kernel on objects in `module`, with the cells that it reads."""
    if all(column.cells is None for column in columns):
        return []
    kernels = [kernel for kernel in module.modules() if isinstance(kernel, Encoded)]
    return [(k, cells) for k in kernels if (cells := columns[k.position].cells) is not None]


def _with_shared_parameters(kernel: Kernel) -> Kernel:
    shared = chain(kernel.parameters(), (m for m in kernel.modules() if isinstance(m, Parameter)))
    return copy.deepcopy(kernel, {id(value): value for value in shared})
