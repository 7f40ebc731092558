"""Hierarchical Gaussian kernels (Steinwart, Thomann & Schmid 2016)."""

import itertools
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern import Kernel, Parameter, checks
from bayeskern.geometry import radius, squared_distance
from bayeskern.kernels import Stationary
from bayeskern.linalg import constant

JITTER = 0.5  # the deviation of the log starting values: siblings that start equal would remain so
USUAL_LEAVES = 4


class HierarchicalGaussian(Stationary):
    """A tree of Gaussian kernels. A leaf is exp(−Σ (x − z)²/2ℓ²) over its columns, and a node with children
    kⱼ is exp(−2 Σ wⱼ²(1 − kⱼ)): a Gaussian kernel on the features of Σ wⱼ²kⱼ.

    Parameters
    ----------
    branching : int or sequence of int, optional
        The number of children that a node has in each layer, from the root down. `(2, 3)` is a root over 2
        nodes with 3 leaves each. By default it is one node, over a leaf for each group, or 4.
    groups : sequence of sequences of int, optional
        The column positions of each leaf. By default every leaf sees every column.
    lengthscale : float, array-like or Parameter, optional
        ℓ. One number, one for each column, or a row of these for each leaf, as a fit starts it.
    weights : float, array-like or Parameter, optional
        w². One number, or one for each kernel below the root, layer by layer from the top.

    Attributes
    ----------
    sizes : list of int
        The number of kernels in each layer below the root.
    lengthscale, weights : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.HierarchicalGaussian(groups=[[0], [1]]).gram([[0.0, 0.0]], [[0.0, 1.0]]).round(3)
    array([[0.455]])
    """

    def __init__(
        self,
        branching: int | Sequence[int] | None = None,
        groups: Sequence[Sequence[int]] | None = None,
        lengthscale: Any = None,
        weights: Any = None,
    ) -> None:
        super().__init__(lengthscale)
        self.groups = None if groups is None else _checked_groups(groups)
        if branching is None:
            branching = len(self.groups) if self.groups else USUAL_LEAVES
        layers = list(branching) if isinstance(branching, list | tuple) and branching else [branching]
        self.branching = [checks.count("Each entry of branching", count) for count in layers]
        self.sizes = list(itertools.accumulate(self.branching, operator.mul))  # of each layer below the root
        if self.groups and len(self.groups) != self.sizes[-1]:
            raise ValueError(
                f"branching={branching!r} gives {self.sizes[-1]} leaves, but there are {len(self.groups)} "
                "groups. Give one group for each leaf."
            )
        self.weights: Any = Parameter.of(weights, "weights", constraint="nonnegative")
        if (shape := self.parameter("weights").value.shape) not in ((), (sum(self.sizes),)):
            raise ValueError(
                f"weights has shape {tuple(shape)}. Give one number, or one for each of the "
                f"{sum(self.sizes)} kernels below the root."
            )

    outer = Kernel.outer

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        origin = z.detach().median(-2, keepdim=True).values
        x, z = x - origin, z - origin
        scales, weights = self._scales(x), self.weights.expand(sum(self.sizes)).split(self.sizes)

        def log_kernel(layer: int, index: int) -> Tensor:
            if layer == len(self.branching):
                return -0.5 * squared_distance(x * scales[index], z * scales[index])
            count, total = self.branching[layer], x.new_zeros(())
            for child in range(index * count, (index + 1) * count):
                total = total.addcmul(log_kernel(layer + 1, child).expm1(), 2 * weights[layer][child])
            return total

        return log_kernel(0, 0).exp()

    def diag(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def initialize(self, x: Tensor) -> None:
        generator, members = np.random.default_rng(0), self._members(x)

        def jitter(*shape: int) -> Tensor:
            return x.new_tensor(generator.lognormal(0, JITTER, shape))

        lengths = radius(x).repeat(len(members), 1)
        for row, columns in zip(lengths, members.bool(), strict=True):
            row[columns] = radius(x[:, columns])
        lengthscale = self.parameter("lengthscale")
        lengthscale.upper_guess = True
        lengthscale.start_at(lengths * jitter(*lengths.shape))
        # Siblings' weights sum to ½, which passes small distances up the tree unchanged.
        shares = [
            jitter(size // count, count) for size, count in zip(self.sizes, self.branching, strict=True)
        ]
        self.parameter("weights").start_at(
            torch.cat([(s / s.sum(1, keepdim=True)).flatten() / 2 for s in shares])
        )

    def forget_columns(self) -> None:
        super().forget_columns()
        self.groups = None

    def _scales(self, x: Tensor) -> Tensor:
        """(leaves, columns): 1/ℓ, and zero outside a leaf's group."""
        leaves, columns = self.sizes[-1], x.shape[-1]
        if self.lengthscale.shape not in ((), (columns,), (leaves, 1), (leaves, columns)):
            raise ValueError(
                f"lengthscale has shape {tuple(self.lengthscale.shape)}, but there are {leaves} leaves and "
                f"{columns} columns (a text column counts once for each category). Give one number, one for "
                "each column, or a row for each leaf, or leave it out."
            )
        return self._members(x) / self.lengthscale

    def _members(self, x: Tensor) -> Tensor:
        columns = range(x.shape[-1])
        if self.groups is None:
            return x.new_ones(self.sizes[-1], len(columns))
        if (last := max(map(max, self.groups))) not in columns:
            raise ValueError(f"groups names column {last}, but the kernel sees columns 0 to {columns[-1]}.")
        return constant([[column in group for column in columns] for group in self.groups], x.dtype, x.device)


def _checked_groups(groups: Any) -> list[list[int]]:
    try:
        lists = [list(group) for group in groups]
    except TypeError:
        lists = []
    if not lists or not all(g and all(isinstance(c, Integral) and int(c) >= 0 for c in g) for g in lists):
        raise ValueError(
            f"groups must hold a list of column positions for each leaf, such as [[0, 1], [2]]; got "
            f"{groups!r}. To choose columns by name, add .on(names), and give their positions in that list."
        )
    return [[int(column) for column in group] for group in lists]
