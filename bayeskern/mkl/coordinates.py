"""The table as plain numbers, for strategies that build their own family of kernels."""

from collections.abc import Hashable, Sequence

from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.discrete import Constant
from bayeskern.kernels.inputs import On, Standardized, Transformed
from bayeskern.kernels.one_hot import OneHot


class Coordinates:
    """`x` has an indicator for each category in place of a text column; `labels` names its columns."""

    def __init__(
        self, x: Tensor, columns: Sequence[Column], chosen: Sequence[str | int] | None, standardize: bool
    ) -> None:
        self._steps: list[Transformed] = []
        if chosen is not None:
            on = On(Constant(), chosen)
            on.positions = on._locate(len(columns), columns)
            x, columns = self._apply(on, x), [columns[position] for position in on.positions]
        if objects := [column.name for column in columns if column.refusal]:
            raise ValueError(
                f"This strategy builds its own kernels from numbers and categories, so it cannot read column "
                f"{objects[0]!r}. Drop that column, or use a strategy that learns weights, such as LpNorm."
            )
        if any(column.levels is not None for column in columns):
            x = self._apply(OneHot(Constant(), columns), x)
        if standardize:
            x = self._apply(Standardized.fitted_to(x, Constant()), x)
        self.x = x
        self.labels: list[Hashable] = []
        for column in columns:
            self.labels += [f"{column.name}={text}" for text in column.spellings] or [column.name]

    def _apply(self, step: Transformed, x: Tensor) -> Tensor:
        self._steps.append(step.to(x.device))
        return step._transform(x)

    def kernel(self, kernel: Kernel) -> Kernel:
        """A kernel on rows of `x`, as one on rows of the table."""

        def on_table(term: Kernel) -> Kernel:
            for step in reversed(self._steps):
                term = step._with_parts([term])
            return term

        return kernel.to(self.x.device)._under_weight(on_table)
