"""The training table and its targets, once a fit has read them."""

from typing import NamedTuple

import torch
from torch import Tensor

from bayeskern.data.schema import Schema
from bayeskern.data.table import Table
from bayeskern.data.targets import Targets


class Data(NamedTuple):
    """The table may be a view of the user's own, in its dtype and on the CPU. The targets are on `device`."""

    schema: Schema
    table: Table
    y: Targets
    device: torch.device
    lacked: Tensor | None = None  # which cells were missing, once they are filled

    def with_values(self, values: Tensor) -> "Data":
        """The same columns, with other values in them."""
        return self._replace(table=Table(values, self.table.columns))
