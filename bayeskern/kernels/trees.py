"""A kernel on what boosted trees predict. They are kept as tensors, and evaluated in torch."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bayeskern.data.table import Column
from bayeskern.kernels.adaptive import Dot
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.sharing import shared
from bayeskern.linalg.tiles import in_groups

MIXER, SHIFT = -0x61C8864680B583EB, 29  # of the hash: 2⁶⁴ over the golden ratio, as a signed integer
VALUES_FOR_EACH_TREE = 8  # that a row needs on its way down


class Nodes(nn.Module):
    """Trees side by side, from `roots` (rounds, outputs). A node's two children are neighbours.

    A row goes to the second if its feature is above the threshold. A leaf is its own first child.
    """

    def __init__(
        self,
        roots: Tensor,
        features: Tensor,
        thresholds: Tensor,
        children: Tensor,
        values: Tensor,
        depth: int,
    ) -> None:
        super().__init__()
        self.roots, self.features, self.thresholds = map(nn.Buffer, (roots, features, thresholds))
        self.first_children, self.values, self.depth = nn.Buffer(children), nn.Buffer(values), depth

    def total(self, inputs: Tensor) -> Tensor:
        """The sum of the leaves that each row reaches, of shape (rows, outputs)."""

        def of_some(some: Tensor) -> Tensor:
            nodes = self.roots.flatten().expand(len(some), -1)
            for _ in range(self.depth):
                is_above = some.gather(1, self.features.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.first_children.take(nodes).add_(is_above)
            return self.values.take(nodes).unflatten(1, self.roots.shape).sum(1)

        return in_groups(of_some, inputs, VALUES_FOR_EACH_TREE * self.roots.numel())


class Encoding(nn.Module):
    """The trees' inputs: the numbers, and then the pooled effects of each column's category.

    For each of the positions of `categories`, there are sorted `codes` and their `effects` (codes, targets).
    """

    def __init__(self, categories: list[int], codes: list[Tensor], effects: list[Tensor]) -> None:
        super().__init__()
        self.categories, self.counts = categories, list(map(len, codes))
        self.codes, self.effects = (
            nn.Buffer(torch.cat(parts or [torch.zeros(0)])) for parts in (codes, effects)
        )

    def forward(self, x: Tensor) -> Tensor:
        inputs = [x[:, [at for at in range(x.shape[1]) if at not in self.categories]]]
        tables = (table.split(self.counts) for table in (self.codes, self.effects))
        for position, codes, effects in zip(self.categories, *tables, strict=True) if self.counts else ():
            places, is_known = found(codes, x[:, position].contiguous())
            inputs.append(effects[places] * is_known[:, None])
        return torch.cat(inputs, 1)


class Forest(nn.Module):
    """g(x), centred and with a mean squared norm of 1. A training row, known by its key, has the value of
    the trees that did not see it. Any other row has the mean of all folds' trees.
    """

    def __init__(self, nodes: Nodes, encoding: Encoding, keys: Tensor, held_out: Tensor) -> None:
        super().__init__()
        self.nodes, self.encoding = nodes, encoding
        self.keys, self.held_out = nn.Buffer(keys), nn.Buffer(held_out)

    @shared
    def forward(self, x: Tensor) -> Tensor:
        rows = x.detach().flatten(0, -2)
        places, is_known = found(self.keys, row_keys(rows))
        g = self.held_out[places]
        if len(new := (~is_known).nonzero()[:, 0]):
            g[new] = self.nodes.total(self.encoding(rows[new]))
        return g.unflatten(0, x.shape[:-1])


class Trees(Transformed):
    """g(x)·g(z), for cross-fitted trees g. It has no gradient in x, as they are flat almost everywhere."""

    _needs_table = True

    def __init__(self, forest: Forest) -> None:
        super().__init__(Dot())
        self.forest = forest

    def _transform(self, x: Tensor) -> Tensor:
        return self.forest(x)

    def _resolved(self, columns: Sequence[Column]) -> Kernel:
        return self

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return ((p, own in self.forest.encoding.categories) for own, p in enumerate(positions))

    def __repr__(self) -> str:
        return f"Trees(<{self.forest.nodes.roots.numel()} trees>)"


def row_keys(x: Tensor) -> Tensor:
    """A hash of each row's bits."""
    bits = (x + 0.0).contiguous().view(torch.int64)  # the sum turns −0 into 0
    for salt in (torch.arange(x.shape[1], device=x.device), 0):
        bits = ((bits ^ (bits >> SHIFT)) + salt) * MIXER
    return (bits ^ (bits >> SHIFT)).sum(1)


def found(ordered: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A place in `ordered` for each value, and whether the value is there."""
    places = torch.searchsorted(ordered, values).clamp_max(len(ordered) - 1)
    return places, ordered[places] == values
