"""The factors of which a search builds its products: each base kernel on each set of columns."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern import registry
from bayeskern.data.column_names import name_or_position
from bayeskern.data.table import Column, thinned
from bayeskern.engines.weak_priors import LONE_SPREAD
from bayeskern.kernels import Categorical, Constant, Kernel, Linear, Periodic
from bayeskern.kernels.base import encodes
from bayeskern.kernels.inputs import On
from bayeskern.linalg.factors import require_finite
from bayeskern.linalg.geometry import spread, varies
from bayeskern.parameters import Parameter, fixed
from bayeskern.registry.catalogue import gives_way
from bayeskern.search.coordinates import Coordinates, learned
from bayeskern.search.observations import Observations

SHAPE_SPREAD, PERIOD_SPREAD = 1.0, 3.0  # of the priors on logarithms; lengthscales have LONE_SPREAD
FAINT = 1e-30  # smaller correlations count as none, since arithmetic near underflow is very slow
PROBE_ROWS = 32
SIDES = ("before", "after", "both")  # of a change point, on which a term goes on
CANNOT_READ = (ValueError, TypeError, RuntimeError, IndexError)  # how a kernel may refuse some columns

Positions = tuple[int, ...]


class Factor(Coordinates):
    """A kernel that is ready for the table. `leaf` is that kernel without its `.on`.

    `base` is its number among the base kernels, or one of `SIDES` for a change point.
    """

    def __init__(self, kernel: Kernel, base: int | str, positions: Positions, x: Tensor) -> None:
        self.base, self.positions = base, positions
        self.leaf: Any = kernel.kernel if isinstance(kernel, On) else kernel
        self.origin = self._freed_origin(x)
        if self.period is not None:
            self.period.unit = None  # it suits only the cycle that the kernel started at
        super().__init__(kernel, SHAPE_SPREAD)
        for parameter in (p for p in self.parameters if p.prior is None):
            if parameter.upper_guess or parameter is self.period or parameter is self.origin:
                self.spread[self.place(parameter)] = (
                    PERIOD_SPREAD if parameter is self.period else LONE_SPREAD
                )
        for name, values in self.leaf.alternatives().items():
            if (parameter := self.leaf.parameter(name)) in self.parameters and parameter.prior is None:
                self.expect(parameter, values)
        self._is_stationary = self._is_simple and self._depends_on_lags(thinned(x, PROBE_ROWS)[:, positions])

    @property
    def key(self) -> tuple[str, Positions]:
        return str(self.base), self.positions

    @property
    def is_change(self) -> bool:
        return self.base in SIDES

    @property
    def period(self) -> Any:
        return self.leaf.parameter("period") if isinstance(self.leaf, Periodic) and self._is_simple else None

    @property
    def lengthscale(self) -> Any:
        """Its learned lengthscale in the columns' units, if it has one."""
        return next((parameter for parameter in self.parameters if parameter.upper_guess), None)

    def gram(self, theta: np.ndarray, seen: Observations) -> Tensor:
        kernel, n = self.at(theta), len(seen.x)
        if not (self._is_stationary and (lags := seen.lags(self.positions[0]))):
            return _without_faint(kernel.forward(seen.x, seen.x))
        values = _without_faint(self.leaf.forward(lags.values, lags.values[:1])[:, 0])
        return values.index_select(0, lags.places).view(n, n)

    def kernel_at(self, theta: np.ndarray) -> Kernel:
        kernel = self.copy_at(theta)
        if self.origin is not None:
            (kernel.kernel if isinstance(kernel, On) else kernel).parameter("centre").freeze()
        return kernel

    @property
    def _is_simple(self) -> bool:
        return len(self.positions) == 1 and not self.leaf.child_kernels()

    def _depends_on_lags(self, t: Tensor) -> bool:
        """Whether the kernel is stationary. It is tested away from its start, which may be a special case."""
        if self.leaf.discrete or encodes(self.leaf):
            return False
        self.at(self.centre + np.sin(np.arange(1, len(self.centre) + 1)) / 3)
        of_lags = self.leaf.forward((t - t.mT).abs().view(-1, 1), t.new_zeros(1, 1))
        return torch.allclose(self.leaf.forward(t, t).flatten(), of_lags.flatten(), rtol=1e-9, atol=1e-9)

    def _freed_origin(self, x: Tensor) -> Any:
        """A linear kernel's centre, made learnable, since a product's amplitude is zero there."""
        if not (type(self.leaf) is Linear and self._is_simple and self.leaf.parameter("centre").is_guessed):
            return None
        (centre := self.leaf.parameter("centre"))._thaw()
        centre.start_at(centre.start, unit=spread(x[:, self.positions]))
        return centre


class Factors:
    """Makes each factor when it is first asked for. It gives `None` if the kernel cannot read the columns."""

    def __init__(self, bases: list[Kernel], columns: Sequence[Column], x: Tensor, has_changes: bool) -> None:
        self.columns, self.x = columns, x
        usable = varies(x).nonzero()[:, 0].tolist()
        self.numeric = [at for at in usable if columns[at].levels is None]
        self.coded = [at for at in usable if columns[at].levels is not None]
        self.bases = [base for base in bases if not isinstance(base, Constant)]  # it is the empty product
        self._named = len(self.bases)  # the rest are not the user's
        if self.coded and not any(type(base) is Categorical for base in bases):
            self.bases.append(Categorical())
        self._change_point = shipped("ChangePoint") if has_changes else None
        self._made: dict[tuple[int | str, Positions], Factor | None] = {}
        self._faults: dict[int | str, Exception] = {}
        self._check()

    @property
    def log_choices(self) -> float:
        """The logarithm of the number of factors among which each is chosen."""
        return math.log(max(len(self.bases), 1) * max(len(self.numeric) + len(self.coded), 1))

    def on(self, positions: Positions) -> list[Factor]:
        """The factors of all base kernels that can read these columns.

        `()` gives those with their own `.on`.
        """
        return list(filter(None, (self.get(base, positions) for base in range(len(self.bases)))))

    def get(self, base: int | str, positions: Positions) -> Factor | None:
        if (base, positions) not in self._made:
            try:
                self._made[base, positions] = self._make(base, positions)
            except CANNOT_READ as error:
                self._made[base, positions], self._faults[base] = None, error
        return self._made[base, positions]

    def _make(self, base: int | str, positions: Positions) -> Factor | None:
        names = [name_or_position(self.columns, at) for at in positions]
        if isinstance(base, str):
            if self._change_point is None:
                return None
            kernel = self._change_point(*_levels(base), column=names[0])
        elif self._suits(self.bases[base], positions):
            kernel = copy.deepcopy(self.bases[base])
            kernel = kernel.on(names) if 0 < len(positions) < len(self.columns) else kernel
        else:
            return None
        kernel = kernel._resolved(self.columns).cpu().eval()._initialised(self.x, {})
        require_finite(kernel.forward(few := thinned(self.x, PROBE_ROWS), few))
        return Factor(kernel, base, positions, self.x)

    def _suits(self, base: Kernel, positions: Positions) -> bool:
        if (has_own := any(isinstance(part, On) for part in base.modules())) or not positions:
            return has_own and not positions
        reads_objects = any(map(encodes, base.modules()))
        if self.columns[positions[0]].levels is not None:
            return reads_objects or (base.discrete and not self.columns[positions[0]].refusal)
        if base.discrete:  # numbers that repeat may be codes
            is_named = any(base is named for named in self.bases[: self._named])
            return is_named and 2 * len(self.x[:, positions].unique(dim=0)) <= len(self.x)
        return base.reads_numbers or not reads_objects

    def _check(self) -> None:
        """Refuse a column that no kernel can read, and warn of a given kernel that can read no column."""
        for at in self.coded:
            if not self.on((at,)) and not any(at in dict(self._reads(factor)) for factor in self.on(())):
                self.columns[at].require_plain()
        sets = [(), *((at,) for at in (*self.numeric, *self.coded)), tuple(self.numeric)]
        idle = [base for base in range(self._named) if not any(self.get(base, each) for each in sets)]
        for base in idle:
            fault = self._faults.get(base)
            message = f"{self.bases[base]!r} can read no column of X. {fault or 'Leave it out of kernels.'}"
            if fault and len(idle) == self._named:
                raise ValueError(message) from fault
            if fault or self.numeric:
                warnings.warn(message, stacklevel=2)

    def _reads(self, factor: Factor) -> Any:
        return factor.module._column_use(range(len(self.columns)))


def freeze(*modules: Any) -> None:
    for parameter in learned(*modules):
        parameter.freeze()


def shipped(name: str) -> Any:
    """A kernel of our own plugin; or `None`, if it is missing or another class has taken its name."""
    is_listed = name in registry.available("kernels")
    return cls if is_listed and gives_way(cls := registry.lookup("kernels", name)) else None


def _levels(side: str) -> tuple[Kernel, Kernel]:
    """The variances before and after a change point. With "both", the pattern restarts at another size."""
    levels = {"before": (1.0, fixed(0.0)), "after": (0.0, fixed(1.0)), "both": (1.0, Parameter(1.0))}
    before, after = levels[side]
    return Constant() * fixed(before), Constant() * after


def _without_faint(values: Tensor) -> Tensor:
    return torch.nn.functional.hardshrink(values, FAINT)
