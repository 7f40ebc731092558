"""Modules that remember their constructor's arguments, for `repr`, grid search and saving."""

import copy
import functools
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

from torch import nn

from bayeskern.parameters import Parameter


class Configurable(nn.Module):
    """A `Parameter` attribute reads as its value; `parameter(name)` gives the object."""

    _arguments: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()
        vars(self).setdefault("_arguments", {})

    def __getattr__(self, name: str) -> Any:
        attribute = super().__getattr__(name)
        return attribute.value if isinstance(attribute, Parameter) else attribute

    def parameter(self, name: str) -> Parameter:
        """The `Parameter` behind an attribute."""
        parameter = self._modules.get(name)
        if not isinstance(parameter, Parameter):
            raise KeyError(f"{type(self).__name__} has no Parameter named {name!r}.")
        return parameter

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn's grid search expects."""
        settings = dict(self._arguments)
        for name, value in self._arguments.items():
            if deep and isinstance(value, Configurable):
                settings |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return settings

    def set_params(self, **settings: Any) -> Self:
        """Rebuild in place with other arguments. Values from a fit are dropped."""
        known = self.get_params()
        if unknown := [name for name in settings if name not in known]:
            raise ValueError(f"{self!r} has no setting {unknown[0]!r}; it has {sorted(known)}.")
        self._configure(settings)
        return self

    def _configure(self, settings: dict[str, Any]) -> None:
        arguments = self._arguments | {name: value for name, value in settings.items() if "__" not in name}
        for path, value in settings.items():
            name, _, rest = path.partition("__")
            if rest:
                arguments[name].set_params(**{rest: value})
        self.__dict__ = vars(type(self)(**arguments))

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)  # rebuilding from arguments would untie shared parameters

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self).__init__).parameters
        shown = []
        for name, argument in self._arguments.items():
            parameter = self._modules.get(name)
            if not isinstance(parameter, Parameter):
                if argument is not None or name not in defaults or defaults[name].default is not None:
                    shown.append(f"{name}={argument!r}")
            elif parameter.is_set or parameter.prior:
                shown.append(f"{name}={parameter!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    """A constructor's argument, with `function` applied to each kernel in it."""
    if type(argument) in (dict, OrderedDict):
        return type(argument)((key, mapped(function, item)) for key, item in argument.items())
    if type(argument) in (list, tuple):
        return type(argument)(mapped(function, item) for item in argument)
    return function(argument) if isinstance(argument, Configurable) else argument


def _register_containers(holder: Configurable) -> None:
    """Torch finds parameters only in its own containers, so those replace lists and dicts of kernels."""
    for name, value in list(vars(holder).items()):
        kernels: list[Configurable] = []
        if name not in ("_arguments", "_modules"):
            mapped(kernels.append, value)
        try:
            if kernels:
                setattr(holder, name, _container(value))
        except (TypeError, KeyError) as error:
            warnings.warn(
                f"The kernels in {type(holder).__name__}.{name} will not be fitted: {error}. Keep them in a "
                "list of their own, or in a dict whose keys are plain names.",
                stacklevel=3,
            )


def _container(value: Any) -> Any:
    if isinstance(value, dict):
        return nn.ModuleDict({key: _container(item) for key, item in value.items()})
    return nn.ModuleList(map(_container, value)) if isinstance(value, list | tuple) else value


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that also keeps its arguments, unless a subclass's constructor called it."""
    signature = inspect.signature(init)

    @functools.wraps(init)
    def recording_init(self: Configurable, *args: Any, **kwargs: Any) -> None:
        outermost = "_arguments" not in vars(self)
        vars(self).setdefault("_arguments", {})
        init(self, *args, **kwargs)
        if outermost:
            _register_containers(self)
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            for name, value in list(call.arguments.items())[1:]:
                kind = signature.parameters[name].kind
                if kind is inspect.Parameter.VAR_KEYWORD:
                    self._arguments.update(value)
                elif kind is not inspect.Parameter.VAR_POSITIONAL or value:
                    part = self._modules.get(name)  # a default kernel has settings too
                    self._arguments[name] = (
                        part if value is None and isinstance(part, Configurable) else value
                    )

    return recording_init
