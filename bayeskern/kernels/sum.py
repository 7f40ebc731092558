"""Weighted sums, the only place where a kernel has an amplitude."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor, nn

from bayeskern.binding import shallow_copy
from bayeskern.kernels.base import AlgebraError, Kernel, Precedence
from bayeskern.kernels.composite import Entrywise, bracketed
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sharing import sharing
from bayeskern.kernels.wrappers import Named
from bayeskern.linalg.geometry import is_divisor, root
from bayeskern.linalg.terms import Term
from bayeskern.parameters import Parameter

SHOWN_TERMS = 20  # in a notebook's table


class Sum(Entrywise):
    """Σ μₖ kₖ, with one learnable weight for each term. It is what `a + b` and `3 * a` give."""

    _precedence = Precedence.SUM

    def __init__(self, terms: Iterable[Kernel], weights: Iterable[Any] | None = None) -> None:
        super().__init__(terms)
        self._weights = nn.ModuleList(map(_weight, [None] * len(self.parts) if weights is None else weights))
        names = Counter(part.name for part in self.parts if "name" in vars(part))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"Two terms are named {repeated[0]!r}. Give each its own name.")

    @classmethod
    def _of(cls, kernel: Kernel) -> "Sum":
        return kernel if isinstance(kernel, Sum) else cls([kernel])

    @property
    def _weight_parameters(self) -> list[Parameter]:
        return list(self._modules["_weights"])  # type: ignore[call-overload]

    @property
    def weights(self) -> Tensor:
        """The weights μ."""
        return torch.stack([weight.value for weight in self._weight_parameters])

    @property
    def summands(self) -> list["Sum"]:
        """Each μₖ kₖ as a kernel of its own, which shares this one's parameters."""
        return [
            Sum([part], [weight]) for part, weight in zip(self.parts, self._weight_parameters, strict=True)
        ]

    @property
    def names(self) -> list[str]:
        """The terms' names. An unnamed term gets its kernel's label, with a number if that is taken."""
        taken = {part.name for part in self.parts if "name" in vars(part)}
        names = []
        for part in self.parts:
            name, count = part._label, 1
            while name in taken and "name" not in vars(part):
                count += 1
                name = f"{part._label} {count}"
            taken.add(name)
            names.append(name)
        return names

    def _with_weights(self, weights: Iterable[Parameter]) -> Self:
        copy = shallow_copy(self)
        copy._weights = nn.ModuleList(weights)
        return copy

    @sharing()
    def _mean_diagonals(self, x: Tensor) -> Tensor:
        """Each term's mean diagonal. Times its weight, it is the prior variance that the term contributes."""
        return torch.stack([part.diag(x).mean() for part in self.parts])

    @sharing()
    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        return weighted_sum([weight.value for weight in self._weight_parameters], values)

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        with sharing():
            by_part = [list(part._terms(x, z)) for part in self.parts]
        for weight, terms in zip(self._weight_parameters, by_part, strict=True):
            for term in terms:
                yield term._replace(weight=weight.value * term.weight)

    def features(self, x: Tensor) -> Tensor | None:
        blocks = [part.features(x) for part in self.parts]
        return None if any(block is None for block in blocks) else _concatenate(self, blocks)

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> "Concatenated":
        exact = [block.shape[1] for part in self.parts if (block := part.features(x[:1])) is not None]
        # Exact features take at most half of the budget, and the other terms share the rest equally.
        budget, others = max(n_features - sum(exact), n_features // 2), len(self.parts) - len(exact)
        share = max(budget // max(others, 1), 2)  # at least a cosine and a sine
        return Concatenated(self, [part.feature_map(x, share, sampler) for part in self.parts], x)

    def _require_non_negative(self) -> None:
        if any(weight.value < 0 for weight in self._weight_parameters):
            raise AlgebraError(
                "This kernel has negative weights, as SDP and BEMKL may learn, so it need not be positive "
                "semi-definite on new rows. Learn it with another strategy, such as SimpleMKL."
            )

    def _initialised_at(self, x: Tensor, variance: float, widths: dict[int, int] | None = None) -> "Sum":
        """Set starting values in place: each left-out weight gives its term an equal share of `variance`."""
        self._require_non_negative()
        widths = {} if widths is None else widths
        given = [part._carries_weights for part in self.parts]  # starting a part sets its inner weights
        initialised = self._with_parts(part._initialised(x, widths) for part in self.parts)
        diagonals = initialised._mean_diagonals(x).tolist()
        for is_given, weight, diagonal in zip(given, self._weight_parameters, diagonals, strict=True):
            scaled = variance / len(self.parts) / diagonal if is_divisor(diagonal) else variance
            weight.start_at(1.0 if is_given else scaled)
        return initialised

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        initialised = self._initialised_at(x, 1.0, widths)
        self._fix_overall_scale()
        return initialised

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        super().initialize_outer(a, t)
        for weight in self._weight_parameters:
            weight.start_at(1.0)
        self._fix_overall_scale()

    def _fix_overall_scale(self) -> None:
        """Inside another kernel, the weight of the enclosing term already sets the scale."""
        nonzero = [weight for weight in self._weight_parameters if weight.value > 0]
        if nonzero and not any(weight.is_fixed or weight.prior for weight in nonzero):
            nonzero[0].freeze()

    @property
    def _carries_weights(self) -> bool:  # type: ignore[override]
        return all(weight.is_set for weight in self._weight_parameters)

    def _under_weight(self, wrap: Callable[[Kernel], Kernel]) -> Kernel:
        """Keep the weight of `3 * k` outermost, where a model looks for it."""
        return self._with_parts([wrap(self.parts[0])]) if len(self.parts) == 1 else wrap(self)

    @property
    def _label(self) -> str:
        return " + ".join(part._label for part in self.parts)

    def __repr__(self) -> str:
        return " + ".join(map(_shown_term, self._weight_parameters, self.parts))

    def _repr_html_(self) -> str:
        weights = list(map(_shown_weight, self._weight_parameters))
        terms = [repr(part.kernel if isinstance(part, Named) else part) for part in self.parts]
        table = pd.DataFrame({"weight": weights, "kernel": terms}, self.names)
        with pd.option_context("display.max_colwidth", None):
            return table.to_html(max_rows=SHOWN_TERMS, border=0)


class Concatenated(FeatureMap):
    """The terms' features side by side: [√μₖ φₖ]."""

    def __init__(self, kernel: Sum, maps: Sequence[FeatureMap], x: Tensor) -> None:
        super().__init__()
        self.kernel, self.maps = kernel, nn.ModuleList(maps)
        self.widths = [feature_map.forward(x[:1]).shape[1] for feature_map in maps]

    def forward(self, x: Tensor) -> Tensor:
        return _concatenate(self.kernel, [feature_map.forward(x) for feature_map in self.maps])


def add(left: Kernel, right: Kernel) -> Sum:
    sums = Sum._of(left), Sum._of(right)
    weights = [weight for each in sums for weight in each._weight_parameters]
    return Sum(sums[0].parts + sums[1].parts, [w if w.is_set or w.prior else None for w in weights])


def scale(kernel: Kernel, factor: Any) -> Sum:
    weight, terms = _weight(factor), Sum._of(kernel)
    if isinstance(factor, Parameter) or any(old.prior for old in terms._weight_parameters):
        return Sum([kernel], [weight])
    scaled = [_weight(weight._held * old._held) for old in terms._weight_parameters]
    pairs = zip(scaled, terms._weight_parameters, strict=True)
    return terms._with_weights(new.freeze() if old.is_fixed else new for new, old in pairs)


def weighted_sum(weights: Iterable[Tensor], values: Iterable[Tensor]) -> Tensor:
    pairs = zip(weights, values, strict=True)
    total = torch.mul(*next(pairs))
    for weight, value in pairs:
        total = total.addcmul(weight, value)
    return total


def _concatenate(kernel: Sum, blocks: Sequence[Any]) -> Tensor:
    scaled = [
        root(weight.value) * block for weight, block in zip(kernel._weight_parameters, blocks, strict=True)
    ]
    return torch.cat(scaled, -1) if len(scaled) > 1 else scaled[0]


def _weight(weight: Any) -> Parameter:
    try:
        return Parameter.of(weight, "A kernel's weight", constraint="nonnegative").require_scalar("A weight")
    except (TypeError, ValueError) as error:
        raise AlgebraError(
            f"{error} Only a number of 0 or more keeps a kernel positive semi-definite."
        ) from None


def _shown_weight(weight: Parameter) -> str:
    return repr(weight).removesuffix(".0") if weight.is_set or weight.prior else ""


def _shown_term(weight: Parameter, kernel: Kernel) -> str:
    if not (factor := _shown_weight(weight)):
        return bracketed(kernel, Precedence.PRODUCT)
    # Python would read `3 * a @ b` as `(3 * a) @ b`.
    return f"{factor} * {bracketed(kernel, Precedence.POWER if '@' in kernel._label else Precedence.PRODUCT)}"
