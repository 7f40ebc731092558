"""Kernels made of other kernels."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from torch import Tensor, nn

from bayeskern.binding import shallow_copy
from bayeskern.kernels.base import AlgebraError, Kernel, Precedence
from bayeskern.parameters import Parameter


class Composite(Kernel):
    """`k[0]` or `k["trend"]` gives a part. One with a single part shows that part's parameters as its own."""

    def __init__(self, parts: Iterable[Kernel]) -> None:
        super().__init__()
        parts = list(parts)
        for part in parts:
            if not isinstance(part, Kernel):
                is_class = isinstance(part, type)
                hint = f"{part.__name__}(), an instance" if is_class else "Constant() for an offset"
                raise AlgebraError(f"Only kernels combine with kernels; got {part!r}. Use {hint}.")
        self._parts = nn.ModuleList(parts)

    @property
    def parts(self) -> list[Kernel]:
        """The kernels that it is made of."""
        return list(self._modules["_parts"])  # type: ignore[call-overload]

    def __getitem__(self, key: int | str) -> Kernel:
        if isinstance(key, int):
            return self.parts[key]
        for module in self.modules():
            if vars(module).get("name") == key and isinstance(module, Composite):
                return module
        raise KeyError(f"No kernel is named {key!r} in {self!r}.")

    __iter__ = None  # or `__getitem__` would make a kernel look like a list of kernels

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            leaf: Kernel = self
            while isinstance(leaf, Composite) and "_parts" in leaf._modules and len(leaf.parts) == 1:
                leaf = leaf.parts[0]
            if isinstance(leaf._modules.get(name), Parameter):
                return getattr(leaf, name)
            raise

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parts' settings: `trend__lengthscale` in a named part, `0__lengthscale` in any."""
        return {
            prefix + name: value
            for prefix, part in self._prefixed_parts()
            for name, value in part.get_params().items()
        }

    def _configure(self, settings: dict[str, Any]) -> None:
        for prefix, part in self._prefixed_parts():
            if of_part := {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}:
                part.set_params(**of_part)

    def _prefixed_parts(self) -> list[tuple[str, Kernel]]:
        if len(self.parts) == 1:
            return [("", self.parts[0])]
        by_name = [(f"{part.name}__", part) for part in self.parts if "name" in vars(part)]
        return [(f"{position}__", part) for position, part in enumerate(self.parts)] + by_name

    def _with_parts(self, parts: Iterable[Kernel]) -> Self:
        copy = shallow_copy(self)
        copy._parts = nn.ModuleList(parts)
        return copy

    _resolved = Kernel._with_resolved_children

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> Kernel:
        return self._with_parts(part._initialised(x, widths) for part in self.parts)

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        for part in self.parts:
            yield from part._column_use(positions)


class Wrapper(Composite):
    """A kernel derived from one other."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__([kernel])

    @property
    def kernel(self) -> Kernel:
        return self.parts[0]

    @property
    def _carries_weights(self) -> bool:  # type: ignore[override]
        return self.kernel._carries_weights

    @property
    def _label(self) -> str:
        return self.kernel._label


class Entrywise(Composite):
    """Each entry of its matrix is a function of the same entry in its parts' matrices."""

    def _combined(self, values: Iterator[Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self._combined(part.forward(x, z) for part in self.parts)

    def diag(self, x: Tensor) -> Tensor:
        return self._combined(part.diag(x) for part in self.parts)

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return self._combined(part.outer(a, b, t) for part in self.parts)

    def search_coordinates(self, x: Tensor) -> list[Tensor] | None:
        by_part: list[Any] = [part.search_coordinates(x) for part in self.parts]
        return None if any(patterns is None for patterns in by_part) else self._combined_patterns(by_part)

    def _combined_patterns(self, by_part: list[list[Tensor]]) -> list[Tensor]:
        return [pattern for patterns in by_part for pattern in patterns]


def bracketed(kernel: Kernel, precedence: Precedence = Precedence.CALL, text: str | None = None) -> str:
    """The kernel's expression, or other text for it, as an operand that must bind this tightly."""
    text = repr(kernel) if text is None else text
    return f"({text})" if kernel._precedence < precedence else text
