"""`Parameter`: a value in the user's units, its constraint and its prior."""

import copy
import math
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern.parameters.units import DATE, DURATION, as_numbers, kinds_of, shown
from bayeskern.priors import Prior, rounded

Constraint = Literal["positive", "nonnegative", "real"]


class Parameter(nn.Module):
    """A learned value, optionally with a prior.

    The optimiser moves `raw`, which starts at zero: a positive value is `start * exp(unit * raw)` and a real
    one `start + unit * raw`. So a fit takes the same path in any units, and a given zero stays zero.

    Parameters
    ----------
    value : float, duration, date or array-like, optional
        The starting value. `None` leaves it to the fit. A duration, such as a `Timedelta` or `"12 months"`,
        is read as seconds. A date, such as a `Timestamp` or `"2020-03-15"`, is read as seconds since 1970.
    prior : torch.distributions.Distribution, optional
        A continuous, univariate torch or Pyro distribution, applied to each entry.

    Attributes
    ----------
    value : Tensor
        The present value, in the user's units.
    prior : Prior or None
    is_set : bool
        Whether it was given a value, by the user or by `start_at`.
    is_guessed : bool
        Whether the user left its value out. Then a fit gives it a weak prior, unless it has its own.
    is_fixed : bool
        Whether it is never learned.
    is_duration : bool
        Whether it was given as a duration.
    constraint : {"positive", "nonnegative", "real"}
    start, raw, unit : Tensor
        As above. A fixed value has no `raw`, and no `unit` means 1.
    floor : float
        The least that a positive value may become.
    relative : bool
        Whether only the ratios between its entries are learned.
    upper_guess : bool
        Whether a fit should also try far smaller starting values.

    Examples
    --------
    >>> bk.Parameter(2.0, prior=torch.distributions.LogNormal(0.0, 1.0))
    Parameter(2.0, prior=LogNormal(loc=0.0, scale=1.0))
    """

    start: Tensor
    unit: Tensor | None
    raw: Tensor | None
    prior: Prior | None
    is_set: bool
    is_guessed = False
    _in_seconds: tuple[str, ...] = ()  # for each column, what its seconds are printed as; "" for a number

    def __init__(self, value: Any = None, prior: Distribution | Prior | None = None) -> None:
        super().__init__()
        template = value if isinstance(value, Parameter) else None
        if template is not None:
            value, prior = template.value if template.is_set else None, prior or template.prior
        self.prior = None if prior is None else Prior.of(prior)
        self.is_set, self.is_guessed = value is not None, value is None
        kinds = kinds_of(value)
        self.is_duration: bool = template.is_duration if template is not None else DURATION in kinds
        if DATE in kinds:
            self._in_seconds = kinds
        self.relative = False
        self.upper_guess = False
        self.floor = 0.0
        self.register_buffer("start", as_numbers(1.0 if value is None else value))
        self.register_buffer("unit", None)
        self.raw = nn.Parameter(torch.zeros_like(self.start))
        self.constraint: Constraint = "real" if (self.start < 0).any() else "nonnegative"
        if template is not None and template.is_fixed:
            self.freeze()
        if self.is_set and not self._within_prior(self.start):
            raise ValueError(f"The value {value!r} is outside the support of its prior, {self.prior}.")
        if not self.is_set:
            self._move_to(self.start)

    @classmethod
    def of(
        cls, argument: Any, name: str, *, default: float = 1.0, constraint: Constraint = "positive"
    ) -> "Parameter":
        """The parameter for a constructor argument: `None`, numbers, or a `Parameter`, which is shared.

        One that is left out reads as `default` until `start_at` sets it. A tensor keeps its gradient, so a
        Pyro model may build a kernel from its samples.
        """
        try:
            parameter = argument if isinstance(argument, Parameter) else cls(argument)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        if DATE in parameter._in_seconds and constraint != "real":
            raise TypeError(f"{name} must be a number or a duration; got the date {parameter!r}.")
        if isinstance(argument, Tensor) and argument.requires_grad:
            parameter.start = argument.to(torch.float64, copy=True)
        parameter.constraint = constraint
        start = parameter.start
        if not parameter.is_set:
            parameter._move_to(start.new_tensor(default))
        elif constraint != "real" and not (start > 0 if constraint == "positive" else start >= 0).all():
            raise ValueError(f"{name} must be {constraint}; got {rounded(start.tolist())}.")
        return parameter

    @classmethod
    def _bound_to(cls, value: Tensor) -> "Parameter":
        """A stand-in that reads as `value`, gradient history included."""
        parameter = object.__new__(cls)
        nn.Module.__init__(parameter)
        vars(parameter).update(prior=None, is_set=True, is_duration=False, upper_guess=False, raw=None)
        parameter._buffers["start"] = value
        return parameter

    @property
    def value(self) -> Tensor:
        """The present value, in the user's units."""
        # Every step reads this many times, and `nn.Module.__getattr__` costs as much as the arithmetic.
        tensors: dict[str, Any] = self._parameters | self._buffers
        start, raw, unit = tensors["start"], tensors.get("raw"), tensors.get("unit")
        if raw is None:
            return start
        step = raw - raw.mean() if self.relative else raw
        if unit is not None:
            step = unit * step
        low, high = self._bounds()
        if math.isfinite(high):
            return low + (high - low) * torch.sigmoid(torch.logit((start - low) / (high - low)) + step)
        if math.isinf(low):
            return start + step
        return start + (start - low) * step.expm1() if low else start * step.exp()

    def _raw_at(self, value: Tensor) -> Tensor:
        """The inverse of `value`. It is not finite outside the bounds."""
        start, (low, high) = self.start, self._bounds()
        if math.isfinite(high):
            step = torch.logit((value - low) / (high - low)) - torch.logit((start - low) / (high - low))
        else:
            step = value - start if math.isinf(low) else ((value - low) / (start - low)).log()
        return step if self.unit is None else step / self.unit

    @property
    def _held(self) -> Tensor:
        """The value, with a gradient only if it was given with one."""
        return self.value if self.start.requires_grad else self.value.detach()

    @property
    def is_fixed(self) -> bool:
        """Whether it is never learned."""
        return self.raw is None

    def start_at(self, value: Tensor | float, *, unit: Tensor | float | None = None) -> None:
        """Take `value` as the start, unless one was given. `unit` is the size of a typical change."""
        if not self.is_set:
            self._move_to(as_numbers(value))
            self.is_set = True
        if unit is not None:
            self._move_to(self.value.detach())
            self.unit = as_numbers(unit).to(self.start.device)

    def assume(self, prior: Distribution) -> None:
        """Take this `prior` for one fit, unless the value is fixed or has its own. It is for engines."""
        if self.prior is None and not self.is_fixed:
            self.prior = replace(Prior.of(prior), is_assumed=True)

    def freeze(self) -> Self:
        """Keep the present value from now on."""
        self.start, self.raw, self.prior = self._held, None, None
        return self

    def _thaw(self) -> None:
        if self.raw is None:
            self.raw = nn.Parameter(torch.zeros_like(self.start))

    def fix_overall_scale(self) -> None:
        """Learn only the ratios between entries, unless a prior says that the scale is wanted."""
        if self.prior is None and self.start.numel() == 1:
            self.freeze()
        elif self.prior is None:
            self._move_to(self.value.detach())
            self.relative = True

    def require_scalar(self, name: str) -> Self:
        """Refuse anything but one number."""
        if self.start.ndim:
            raise ValueError(f"{name} must be one number; got {rounded(self.start.tolist())}.")
        return self

    def _bounds(self) -> tuple[float, float]:
        low = -math.inf if self.constraint == "real" else self.floor
        return (low, math.inf) if self.prior is None else (max(low, self.prior.low), self.prior.high)

    def _within_prior(self, value: Tensor) -> bool:
        return self.prior is None or bool(((value > self.prior.low) & (value < self.prior.high)).all())

    def _move_to(self, start: Tensor) -> None:
        """Start afresh from here; or from well within the prior's support, if this lies outside it."""
        if not self._within_prior(start):
            low, high = self._bounds()
            start = torch.full_like(start, (low + high) / 2 if math.isfinite(high) else low + 1)
        self.start = start.to(self.start.device)
        if self.raw is not None:
            self.raw = nn.Parameter(torch.zeros_like(self.start))

    def __repr__(self) -> str:
        kinds = self._in_seconds or (DURATION if self.is_duration else "",)
        value = repr(shown(self.value.tolist(), kinds)) if self.is_set else None
        if self.prior is not None:
            return f"Parameter({value}, prior={self.prior})"
        return f"fixed({value})" if self.is_fixed else str(value)

    # A pickled tensor contains its memory address, which would give equal kernels different hashes.
    def __getstate__(self) -> dict[str, Any]:
        if self.start.is_cuda:  # NumPy would lose the device
            return vars(self)
        arrays = {
            slot: {name: None if t is None else t.numpy(force=True) for name, t in vars(self)[slot].items()}
            for slot in ("_parameters", "_buffers")
        }
        return vars(self) | arrays

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state["_buffers"]["start"], Tensor):
            return
        for slot, wrap in (("_parameters", nn.Parameter), ("_buffers", torch.as_tensor)):
            vars(self)[slot] = {
                k: None if a is None else wrap(torch.tensor(a)) for k, a in state[slot].items()
            }

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        if id(self.start) not in memo:  # a large value may be shared instead
            memo[id(self.start)] = self.start.detach().clone()  # a copy has no history
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def fixed(value: Any) -> Parameter:
    """A value that is not learned.

    Parameters
    ----------
    value : float, duration, date or array-like
        In the user's units.

    Examples
    --------
    >>> bk.fixed(2.0).is_fixed
    True
    """
    return Parameter(value).freeze()


def holds_given_value(module: nn.Module) -> bool:
    return any(isinstance(part, Parameter) and (part.is_set or part.is_fixed) for part in module.modules())
