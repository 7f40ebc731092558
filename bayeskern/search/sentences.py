"""A sum of products in words: each product is one sentence (Lloyd et al. 2014)."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.durations import DAY, MINUTE, in_words
from bayeskern.kernels import RBF, Categorical, Constant, Kernel, Linear, Matern, Periodic, RandomWalk
from bayeskern.kernels.inputs import On, Standardized
from bayeskern.kernels.product import Product

DATE_UNITS = {"D": DAY, "m": MINUTE, "s": 1.0, "ms": 1e-3}  # NumPy's, in seconds
TREND = 0.1  # of a column's range; a longer lengthscale makes a trend, and a shorter one variations
GRADUAL = 0.03  # of the range; a change point with a greater width is called gradual
NEAR_END = 0.15  # of the range; an amplitude that is least within this of an end only grows or shrinks
NAMED = 3  # the columns that a sentence names, of a factor that reads many


class Leaf(NamedTuple):
    """A factor, with the columns that it reads and their values at some training rows."""

    kernel: Any
    columns: list[Column]
    x: Tensor

    @classmethod
    def of(cls, kernel: Any, columns: Sequence[Column], x: Tensor) -> "Leaf":
        positions = sorted(dict(kernel._column_use(range(len(columns)))))
        if isinstance(kernel, On):
            kernel, positions = kernel.kernel, kernel.positions or positions
        elif _is_change(kernel):
            positions = kernel.position.positions
        return cls(kernel, [columns[at] for at in positions], x[:, positions])

    @property
    def names(self) -> str:
        names = [c.name if isinstance(c.name, str) else f"column {c.name}" for c in self.columns]
        return _listed(
            names if len(names) <= NAMED + 1 else [*names[:NAMED], f"{len(names) - NAMED} more columns"]
        )

    def is_a(self, *classes: type) -> bool:
        return type(self.kernel) in classes and len(self.columns) == 1

    @property
    def is_cycle(self) -> bool:
        return isinstance(self.kernel, Periodic) and len(self.columns) == 1

    def length(self, name: str) -> str:
        value = float(getattr(self.kernel, name))
        return in_words(value) if self.columns[0].time else _number(value)

    def place(self, value: float) -> str:
        column = self.columns[0]
        if "dates" in column.time:
            unit = next((unit for unit, seconds in DATE_UNITS.items() if column.spacing >= seconds / 2), "us")
            date = str(np.datetime64(round(value * 1e6), "us").astype(f"M8[{unit}]")).replace("T", " ")
            return date + " UTC" * ("time zone" in column.time and unit != "D")
        digits = max(2 - int(np.floor(np.log10(float(np.ptp(self.x.numpy())) or 1.0))), 0)
        return in_words(value) if column.time else f"{value:.{digits}f}"


def sentence(term: Kernel, columns: Sequence[Column], x: Tensor, mean: np.ndarray) -> str:
    """The term in words, without a capital or a full stop. `mean` (rows, outputs) is its mean at `x`."""
    leaves = [Leaf.of(part, columns, x) for part in (term.parts if isinstance(term, Product) else [term])]
    head, *others = sorted(leaves, key=_rank)
    if len(others) == 1 and head.is_a(Linear) and others[0].is_a(Linear) and head.names == others[0].names:
        return f"a quadratic trend in {head.names}"
    is_obvious = len(columns) == 1 and (columns[0].time or not isinstance(columns[0].name, str))
    where = "" if is_obvious else f" in {head.names}"
    counted = Counter(_clause(leaf, head) for leaf in others)
    clauses = [clause + " quadratically" * (count > 1) for clause, count in counted.items()]
    return " ".join(filter(None, [_noun(head, where, None if others else mean), _listed(clauses)]))


def percent(share: float) -> str:
    return "under 0.1 %" if share < 0.0005 else f"{100 * share:.{int(share < 0.0095)}f} %"


def _rank(leaf: Leaf) -> int:
    """The order of the factors in a sentence. The first names the pattern, and the others modify it."""
    kinds: dict[type, int] = {Linear: 2, Categorical: 3}
    return 4 if _is_change(leaf.kernel) else kinds.get(type(leaf.kernel), 0 if leaf.is_cycle else 1)


def _noun(leaf: Leaf, where: str, mean: np.ndarray | None) -> str:
    """The words for the first factor. `mean` is given if it is the only one."""
    kernel, trend, step = leaf.kernel, "", ""
    if mean is not None and mean.shape[1] == 1 and len(leaf.columns) == 1:
        rises = np.cov(leaf.x[:, 0].numpy(), mean[:, 0])[0, 1] > 0
        trend, step = ("rising ", " up") if rises else ("falling ", " down")
    if leaf.is_cycle:
        return f"a cycle of {leaf.length('period')}{where}"
    if _is_change(kernel):
        return f"a step{step}{where} {_at(leaf)} {leaf.place(float(kernel.location))}"
    if type(kernel) is Linear:
        return f"a {trend}linear trend{where}"
    if type(kernel) is Categorical:
        return f"a level for each {leaf.names}"
    if type(kernel) is RandomWalk:
        return f"a random walk{where}"
    if type(kernel) not in (RBF, Matern):
        name = (kernel.kernel if isinstance(kernel, Standardized) else kernel)._label
        return f"a pattern{where} that follows the kernel {name}"
    texture = "rough" if getattr(kernel, "nu", np.inf) < 1 else "smooth"
    if len(leaf.columns) > 1:
        return f"a {texture} function of {leaf.names}"
    if where and not leaf.columns[0].time:
        return f"a {texture} function of {leaf.names} on a scale of {leaf.length('lengthscale')}"
    kind = "trend" if float(kernel.lengthscale) > TREND * np.ptp(leaf.x.numpy()) else "variation"
    return f"a {texture} {kind}{where} on a scale of {leaf.length('lengthscale')}"


def _clause(leaf: Leaf, head: Leaf) -> str:
    """The words for a further factor."""
    kernel, is_same = leaf.kernel, leaf.names == head.names
    if _is_change(kernel):
        before, after = (float(side.weights[0]) for side in (kernel.before, kernel.after))
        place = f"{leaf.names} = " * (not is_same) + leaf.place(float(kernel.location))
        place = f"{_at(leaf)} {place}"
        if before and after:
            return f"that starts afresh {place}, {_number((after / before) ** 0.5, 2)} times as large"
        return f"that {'ends' if before else 'begins'} {place}"
    if leaf.is_a(Linear):
        low, high, zero = float(leaf.x.min()), float(leaf.x.max()), float(kernel.centre)
        if NEAR_END < (zero - low) / (high - low) < 1 - NEAR_END:
            return f"that reverses at {f'{leaf.names} = ' * (not is_same)}{leaf.place(zero)}"
        return (
            f"whose amplitude {'grows' if 2 * zero < low + high else 'shrinks'}"
            + f" with {leaf.names}" * (not is_same)
        )
    if leaf.is_cycle:
        return f"that recurs every {leaf.length('period')}" + f" of {leaf.names}" * (not is_same)
    if type(kernel) is Categorical:
        return f"that differs for each {leaf.names}"
    if not is_same:
        return f"that varies with {leaf.names}"
    if not leaf.is_a(RBF, Matern):
        return "whose shape drifts"
    is_slow = float(kernel.lengthscale) > np.ptp(leaf.x.numpy())
    return "whose shape drifts " + ("slowly" if is_slow else f"on a scale of {leaf.length('lengthscale')}")


def _at(change: Leaf) -> str:
    return "gradually around" if float(change.kernel.width) > GRADUAL * np.ptp(change.x.numpy()) else "at"


def _is_change(kernel: Any) -> bool:
    """Whether it is a change point between two constants, as the search makes them."""
    leaves = (side.parts[0] for name in ("before", "after") if (side := getattr(kernel, name, None)))
    return type(kernel).__name__ == "ChangePoint" and all(isinstance(leaf, Constant) for leaf in leaves)


def _number(value: float, digits: int = 3) -> str:
    return np.format_float_positional(value, digits, unique=False, fractional=False, trim="k").rstrip(".")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
