"""What stands between a kernel and the tensor of a table: an encoding, indices, indicators or nothing."""

from collections.abc import Sequence

from bayeskern.binding import shallow_copy
from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel, encodes
from bayeskern.kernels.encoded import Encoded
from bayeskern.kernels.indexed import indexed
from bayeskern.kernels.one_hot import OneHot


def resolved(kernel: Kernel, columns: Sequence[Column]) -> Kernel:
    """The usual `Kernel._resolved`."""
    kernel.check_columns([column.name for column in columns])
    if encodes(kernel):
        return Encoded(kernel)._resolved(columns)
    if kernel.discrete:
        return indexed(kernel, columns)
    categories = tuple(position for position, column in enumerate(columns) if column.levels is not None)
    if not categories:
        return kernel._with_resolved_children(columns)
    if not kernel._needs_table:
        return OneHot(kernel, [column.described for column in columns])
    if kernel.standardize:
        raise ValueError(
            f"{kernel._label} standardises its columns, so it cannot pass the categories of "
            f"{columns[categories[0]].name!r} to its children. Declare `standardize = False`."
        )
    copy = shallow_copy(kernel._with_resolved_children(columns))
    copy._category_positions = categories
    return copy
