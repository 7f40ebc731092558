"""Prior means: rows (n, d) to values (n, outputs)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.table import Column
from bayeskern.kernels.warp import apply_to_rows, require_row_by_row
from bayeskern.likelihoods import Likelihood
from bayeskern.parameters import Parameter, fixed


class ConstantMean(nn.Module):
    def __init__(self, constant: Parameter) -> None:
        super().__init__()
        self.constant = constant

    def forward(self, x: Tensor) -> Tensor:
        return self.constant.value.expand(x.shape[0], -1)


class ModuleMean(nn.Module):
    """A user's module as the mean. It takes and gives values in the user's units."""

    scales: Tensor | None
    _users_code = ("module",)

    def __init__(self, module: nn.Module, scales: Tensor | None) -> None:
        super().__init__()
        self.module = module
        self.register_buffer("scales", scales)

    def forward(self, x: Tensor) -> Tensor:
        mean = apply_to_rows(self.module, x)
        if mean.shape[1] != (1 if self.scales is None else len(self.scales)):
            wanted = "one value" if self.scales is None else f"{len(self.scales)} values, as y has,"
            raise ValueError(f"The mean module must give {wanted} for each row; it gave {mean.shape[1]}.")
        return mean if self.scales is None else mean / self.scales

    def check(self, x: Tensor, columns: Sequence[Column]) -> None:
        self._probe = require_row_by_row(self.module, x)
        # Text reaches a module as huge codes, on which arithmetic means nothing.
        values = self(x)
        for position, column in enumerate(columns):
            if column.has_text and not values.equal(self(x.index_fill(1, x.new_tensor(position).long(), 0))):
                raise ValueError(
                    f"The mean module reads the text column {column.name!r}. Make it skip that column, "
                    "or encode the text first, as pandas.get_dummies does."
                )


def make_mean(mean: Any, likelihood: Likelihood, x: Tensor, columns: Sequence[Column]) -> nn.Module:
    if isinstance(mean, nn.Module):
        module = ModuleMean(mean, likelihood._scales).to(x.device).eval()
        module.check(x, columns)
        return module
    if checks.choice("mean (a torch module works too)", mean, ["constant", "zero"]) == "zero":
        return ConstantMean(fixed(torch.zeros(likelihood._outputs)))
    constant = Parameter.of(None, "mean", constraint="real")
    constant.start_at(likelihood._baseline, unit=likelihood._unit)
    return ConstantMean(constant)
