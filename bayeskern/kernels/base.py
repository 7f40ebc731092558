"""`Kernel`: what a kernel must define, what it may override, and the operations that combine kernels.

Several methods import on use, because the classes that they build are kernels too.
"""

import functools
import html
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.binding import held, holding, shallow_copy
from bayeskern.data.table import Column
from bayeskern.kernels.configurable import Configurable, mapped
from bayeskern.kernels.devices import Portable
from bayeskern.kernels.features import Exact, FeatureMap, Nystrom, TableFeatures
from bayeskern.kernels.polar import Polar
from bayeskern.kernels.reading import finite, read
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.products import cross_product
from bayeskern.linalg.terms import Term
from bayeskern.parameters import sample_priors


class AlgebraError(ValueError, TypeError):
    """An operation whose result would not be a kernel."""


class Precedence(IntEnum):
    """How tightly an expression binds, which decides where it needs brackets."""

    SUM, PRODUCT, POWER, CALL = range(4)


class Kernel(Portable, Configurable):
    """A positive semi-definite function of two inputs. A subclass needs only `forward`.

    Its attributes that are kernels, or lists, tuples or dicts of kernels, are its children. Column names,
    starting values, priors and saving reach them.

    Attributes
    ----------
    standardize : bool or None
        Whether a fit standardises the columns. Undeclared, a kernel that defines `initialize`, has children
        or holds a given value sees the user's units; any other is standardised, with a warning.
    discrete : bool
        Whether inputs are codes, which are neither scaled nor moved. Text arrives as indices.
    reads_numbers : bool
        For a kernel that defines `encode`: whether numeric columns may stand in for its result.
    takes_padding : bool
        For one whose encoding is sparse: whether a step on a GPU may fill all rows up with entries of zero,
        to spare a wait. Such a tensor is not coalesced, and has the attribute `is_padded`.

    Examples
    --------
    >>> class Brownian(bk.Kernel):
    ...     standardize = False
    ...     def forward(self, x, z):
    ...         return torch.minimum(x, z.mT)
    >>> Brownian().gram([[2.0]], [[1.0], [3.0]])
    array([[1., 2.]])
    """

    standardize: bool | None = None
    discrete: ClassVar[bool] = False
    reads_numbers: ClassVar[bool] = False
    takes_padding: ClassVar[bool] = False

    __array_ufunc__ = None  # NumPy scalars defer to __rmul__

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "diag" in vars(cls):
            cls.diag = _reading_tables(cls.diag)  # type: ignore[assignment, method-assign]
        # These follow from a class's `forward`. A subclass with another one must not inherit them.
        for name in ("_terms", "search_coordinates"):
            nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {"forward", name})
            if name not in nearest and getattr(cls, name) is not getattr(Kernel, name):
                setattr(cls, name, getattr(Kernel, name))

    # What a subclass defines. Inputs are float64 tensors.

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        """The matrix `(..., n, m)` between rows `(..., n, d)` and `(..., m, d)`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, z).")

    def diag(self, X: Any) -> Tensor:
        """k(x, x) for each row."""
        kernel, x, _ = read(self, X)
        rows = x.unsqueeze(-2)
        return kernel.forward(rows, rows)[..., 0, 0]

    def outer(self, a: Tensor, b: Tensor, t: Tensor) -> Tensor:
        """This kernel on another's features, entry by entry, from a = k(x, x), b = k(z, z), t = k(x, z)."""
        raise AlgebraError(
            f"{self!r} needs the coordinates of its inputs, so it cannot be the outer kernel of '@'. "
            "An outer kernel sees only inner products: use a stationary or dot-product kernel, "
            "or define outer(a, b, t)."
        )

    def encode(self, column: Sequence[Any]) -> Tensor:
        """For a kernel on objects: the row, dense or sparse, that `forward` gets for each object.

        It runs on a private copy, and may add to a vocabulary there. A fit keeps its vocabulary; what new
        objects add lasts for one call. If they get wider rows, the fit's are padded with zeros.
        """
        raise NotImplementedError(f"{type(self).__name__} is a kernel on numbers.")

    def matvec(self, x: Tensor, z: Tensor, vectors: Tensor) -> Tensor:
        """k(x, z) @ vectors for plain matrices, a block of rows at a time."""
        # A kernel's fast terms may lack a second derivative, so with gradients the plain `forward` is used.
        terms = Kernel._terms(self, x, z) if torch.is_grad_enabled() else self._terms(x, z)
        return cross_product(terms, vectors)

    def features(self, x: Tensor) -> Tensor | None:
        """A finite φ with φ(x)·φ(z) = k(x, z) exactly, if there is one."""
        return None

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        """Draw about `n_features` features for inputs like `x`: the exact ones, or else Nyström's."""
        return Nystrom(self, sampler.rows(x, n_features)) if self.features(x[:1]) is None else Exact(self)

    def search_coordinates(self, x: Tensor) -> list[Tensor] | None:
        """For each local pattern, coordinates in which the rows that it correlates are near each other.

        Their unit is about a lengthscale. A trend has no such pattern, and `None` says that they are unknown.
        """
        return None

    def check_columns(self, names: Sequence[Hashable]) -> None:
        """Refuse columns by their names, which are positions if the table has none."""

    def initialize(self, x: Tensor) -> None:
        """Set left-out parameters from the training rows. The children's follow."""

    def alternatives(self) -> dict[str, Tensor]:
        """For a scalar parameter with many optima, by its name: rising values from which a fit may start."""
        return {}

    def initialize_categories(self, counts: Sequence[int]) -> None:
        """For a `discrete` kernel, before `initialize`: column j holds indices below `counts[j]`."""

    def initialize_outer(self, a: Tensor, t: Tensor) -> None:
        """The same for an outer kernel, from the inner kernel's diagonal and matrix on some training rows."""
        for child in self.child_kernels():
            child.initialize_outer(a, t)

    def forget_columns(self) -> None:
        """Leave out again the values that belong to the table's columns, to serve as a later layer."""

    # Using a kernel.

    def __call__(self, X: Any, Z: Any = None) -> Tensor:
        """The differentiable matrix between rows of tensors, arrays or data frames, on a tensor's device."""
        if _is_column_of_arrays(X, self):
            X, Z = (t.numpy(force=True) if isinstance(t, Tensor) else t for t in (X, Z))
        kernel, x, z = read(self, X, Z)
        matrix = kernel.forward(x, z)
        return matrix if isinstance(X, Tensor) else finite(matrix, self)

    def gram(self, X: Any, Z: Any = None) -> np.ndarray:
        """The matrix as a NumPy array, so that `SVC(kernel=k.gram)` works."""
        with torch.no_grad():
            matrix = self(X, Z)
        if isinstance(X, Tensor):  # for any other input, the call has checked it
            finite(matrix, self)
        return np.array(matrix.numpy(force=True), np.float64)

    def random_features(
        self, X: Any, n_features: int = 256, *, sampling: str = "orthogonal", random_state: Any = None
    ) -> FeatureMap:
        """A map φ with φ(x)·φ(z) ≈ k(x, z), for rows like those of `X`. It follows this kernel's parameters.

        `sampling` is `"orthogonal"`, `"iid"` or `"sobol"`.
        """
        return TableFeatures(self, X, n_features, Sampler(sampling, random_state))

    def sample_priors(self, name: str = "kernel") -> "Kernel":
        """In a Pyro model: this kernel with a `pyro.sample`, named `name.path`, for each prior.

        If Pyro draws a batch of samples, its matrices have the shape `(*batch, n, m)`.
        """
        from bayeskern.kernels.wrappers import at_values

        return at_values(self, sample_priors(self, name))

    def _repr_html_(self) -> str:
        return f"<code>{html.escape(repr(self))}</code>"

    # The algebra.

    def __add__(self, other: "Kernel") -> "Kernel":
        from bayeskern.kernels.sum import add

        return add(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else self + other  # lets sum() start

    def __mul__(self, other: Any) -> "Kernel":
        from bayeskern.kernels.product import multiply

        return multiply(self, other)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> "Kernel":
        from bayeskern.kernels.product import Power

        return Power(self, exponent)

    def __matmul__(self, inner: "Kernel") -> "Kernel":
        from bayeskern.kernels.composition import Composition

        return Composition([self, inner])

    def __sub__(self, other: Any = None) -> "Kernel":
        raise AlgebraError(
            "A difference of kernels, or a negated one, need not be positive semi-definite. "
            "Add them instead: a fit gives an unwanted term a weight near zero."
        )

    __rsub__ = __neg__ = __sub__

    def iterate(self, depth: int) -> "Kernel":
        """`k @ k @ ...` with independent copies. Lengthscales and `.on` apply to the first layer only."""
        from bayeskern.kernels.composition import iterate

        return iterate(self, depth)

    def on(self, columns: Hashable | Sequence[Hashable]) -> "Kernel":
        """This kernel on some columns, by position or name."""
        from bayeskern.kernels.inputs import On

        return self._under_weight(lambda kernel: On(kernel, columns))

    def warp(
        self, module: nn.Module | Callable[[Tensor], Tensor], standardize: bool | None = None
    ) -> "Kernel":
        """k(g(x), g(z)). A fit standardises the inputs of a module with parameters, unless told not to."""
        from bayeskern.kernels.warp import Warp

        return self._under_weight(lambda kernel: Warp(kernel, module, standardize))

    def normalize(self) -> "Kernel":
        """k(x, z)/√(k(x, x) k(z, z))."""
        from bayeskern.kernels.wrappers import Normalized

        return Normalized(self)

    def named(self, name: str) -> "Kernel":
        """Name this kernel for weights, components and summaries. A named sum stays one term."""
        from bayeskern.kernels.wrappers import Named

        return self._under_weight(lambda kernel: Named(kernel, name))

    def child_kernels(self) -> list["Kernel"]:
        """The kernels that this one holds directly, in order."""
        return held(self, Kernel)

    def replace(self, old: "Kernel", new: "Kernel") -> "Kernel":
        """This expression with `new` wherever the object `old` is. The rest is shared, and not changed."""
        if not isinstance(new, Kernel):
            raise TypeError(f"Only a kernel can replace a kernel; got {new!r}. Give one such as RBF().")
        if old not in self.modules():
            raise ValueError(f"{old!r} is not an object in {self!r}. Take it from child_kernels().")

        @functools.cache  # what was shared stays shared
        def rebuilt(kernel: Kernel) -> Kernel:
            if kernel is old or old not in kernel.modules():
                return new if kernel is old else kernel
            copy = shallow_copy(kernel._with_parts(map(rebuilt, kernel.child_kernels())))
            copy._arguments = mapped(rebuilt, kernel._arguments)
            return copy

        return rebuilt(self)

    # What the library asks of each part of an expression. Sums, products and wrappers override these.

    _precedence: ClassVar[Precedence] = Precedence.CALL
    _carries_weights = False  # whether the user has set its scale, as in `3 * k`
    _fitted_on: list[str] | None = None  # the labels of the frame, on a term of an estimator's `kernel_`
    _category_positions: tuple[int, ...] = ()  # the columns of codes that it passes on to its children

    @property
    def _label(self) -> str:
        return type(self).__name__

    @property
    def _needs_table(self) -> bool:
        """Whether it must get the table's columns as they are, with no indicators in place of text."""
        return self.discrete or encodes(self) or any(child._needs_table for child in self.child_kernels())

    def _with_parts(self, parts: Iterable["Kernel"]) -> Self:
        """This kernel with other children, given in the order of `child_kernels`."""
        children, parts = self.child_kernels(), list(parts)
        if children == parts:
            return self
        copy, swaps = holding(self, Kernel, iter(parts)), dict(zip(children, parts, strict=True))
        copy._arguments = mapped(lambda argument: swaps.get(argument, argument), self._arguments)
        return copy

    def _under_weight(self, wrap: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        """`wrap(self)`. For `3 * k`, it is `3 * wrap(k)`."""
        return wrap(self)

    def _in_fitted_order(self, columns: Sequence[Column]) -> "Kernel":
        """A fit's values for each column must follow their columns into a table of another order."""
        names, fitted = [column.name for column in columns], self._fitted_on or []
        has_same_columns = len(fitted) == len(set(fitted)) == len(names) and set(names) == set(fitted)
        if names == fitted or not has_same_columns:
            return self
        return self.on(fitted).named(name) if (name := vars(self).get("name")) else self.on(fitted)

    def _resolved(self, columns: Sequence[Column]) -> "Kernel":
        """The same kernel, with the same parameters, ready for the tensor of a table with these columns."""
        from bayeskern.kernels.resolution import resolved

        return resolved(self, columns)

    def _as_it_is(self, columns: Sequence[Column]) -> "Kernel":
        """`_resolved` for a kernel that reads the codes of categories directly."""
        for column in columns:
            column.require_plain()
        return self

    def _with_resolved_children(self, columns: Sequence[Column]) -> "Kernel":
        return self._with_parts(k._in_fitted_order(columns)._resolved(columns) for k in self.child_kernels())

    def _initialised(self, x: Tensor, widths: dict[int, int]) -> "Kernel":
        """Set starting values in place. `widths` records how many columns each shared kernel has seen."""
        from bayeskern.kernels.initialisation import initialised

        return initialised(self, x, widths)

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        """Each column that is read, and whether it is read as a code."""
        codes = {positions[index] for index in self._category_positions}
        for child in self.child_kernels():
            codes |= {position for position, is_code in child._column_use(positions) if is_code}
        return ((position, self.discrete or position in codes) for position in positions)

    def _without_inputs(self) -> "Kernel":
        """Forget, in place, all that ties this expression to the table's columns."""
        self.forget_columns()
        vars(self).pop("_category_positions", None)
        return self._with_parts(child._without_inputs() for child in self.child_kernels())

    def _terms(self, x: Tensor, z: Tensor) -> Iterator[Term]:
        """`forward` on plain matrices, taken apart for evaluation by tiles."""
        yield Term(x.new_ones(()), self.forward, x, z)

    def _read_only(self, x: Tensor, z: Tensor) -> Tensor:
        """`forward`, for a caller that will not write to the result."""
        return self.forward(x, z)

    def _polar(self, x: Tensor, z: Tensor) -> Polar:
        """`forward` as log lengths and cosines, from which `.normalize()` works without overflow."""
        return Polar.of(self.diag(x)[..., :, None], self.diag(z)[..., None, :], self.forward(x, z))

    def _outer_polar(self, inner: Polar) -> Polar:
        """`outer` in that form."""
        a, b, t = inner.products()
        return Polar.of(self.outer(a, a, a), self.outer(b, b, b), self.outer(a, b, t))


def encodes(module: nn.Module) -> bool:
    """Whether it is a kernel on objects."""
    return isinstance(module, Kernel) and type(module).encode is not Kernel.encode


def _is_column_of_arrays(X: Any, kernel: Kernel) -> bool:
    """Whether it stacks objects, such as images, and is no batch of rows that hold objects' codes."""
    if getattr(X, "ndim", 0) <= 2 or not any(map(encodes, kernel.modules())):
        return False
    from bayeskern.kernels.encoded import Encoded

    known = [part.codes for part in kernel.modules() if isinstance(part, Encoded)]
    return not (isinstance(X, Tensor) and any(torch.isin(X.to(codes), codes).any() for codes in known))


def whole_number(value: Any, name: str, minimum: int) -> int:
    if not isinstance(value, Real) or value % 1 != 0 or value < minimum:
        raise AlgebraError(
            f"{name} must be a whole number of at least {minimum}; got {value!r}. "
            "No other value is sure to give a positive semi-definite kernel."
        )
    return int(float(value))


def _reading_tables(diag: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
    """Let an override of `diag`, written for tensors, take arrays and data frames too."""

    @functools.wraps(diag)
    def reading_diag(self: Kernel, X: Any) -> Tensor:
        kernel, x, _ = read(self, X)
        return diag(kernel, x) if kernel is self or isinstance(X, Tensor) else kernel.diag(x)

    return reading_diag
