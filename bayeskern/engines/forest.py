"""Boosted trees, kept as tensors and evaluated in torch."""

import torch
from torch import Tensor, nn

from bayeskern.engines.lookup import places_in, row_keys
from bayeskern.kernels.sharing import shared
from bayeskern.linalg.tiles import in_groups

FARTHEST = 1e12  # a cap on squared distances, which keeps odds finite
VALUES_FOR_EACH_TREE = 8  # the temporaries that one row needs in one tree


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
            places, is_known = places_in(codes, x[:, position].contiguous())
            inputs.append(effects[places] * is_known[:, None])
        return torch.cat(inputs, 1)


class Forest(nn.Module):
    """The mean of all folds' trees, on the scale of f. It is flat almost everywhere, and has no gradient.

    For the training rows, known by their sorted `keys`, it keeps the values of trees that did not see them.
    `ranges` holds the least value, the greatest and the deviation of each column.
    """

    def __init__(
        self, nodes: Nodes, encoding: Encoding, base: Tensor, keys: Tensor, held_out: Tensor, ranges: Tensor
    ) -> None:
        super().__init__()
        self.nodes, self.encoding = nodes, encoding
        self.base, self.keys, self.held_out, self.ranges = map(nn.Buffer, (base, keys, held_out, ranges))

    @shared
    def forward(self, x: Tensor) -> Tensor:
        return self.base + self.nodes.total(self.encoding(x.detach()))

    def squared_excess(self, x: Tensor, columns: slice = slice(None)) -> Tensor:
        """How far each row lies outside the training range, in deviations: (rows, 1)."""
        x, (low, high, deviation) = x[:, columns], self.ranges[:, columns]
        return ((x - x.clamp(low, high)) / deviation).square().sum(1, keepdim=True).clamp_max(FARTHEST)

    def left_out(self, x: Tensor) -> Tensor:
        """The out-of-fold prediction of a training row, and the usual one of any other."""
        places, is_known = places_in(self.keys, row_keys(x))
        values = self.held_out[places]
        if len(new := (~is_known).nonzero()[:, 0]):
            values[new] = self(x[new])
        return values
