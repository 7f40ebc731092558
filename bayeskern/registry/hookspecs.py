"""The hooks that a plugin implements. Classes are registered under their class names."""

import pluggy

hookspec = pluggy.HookspecMarker("bayeskern")
hookimpl = pluggy.HookimplMarker("bayeskern")


@hookspec
def bayeskern_kernels() -> list[type]:  # type: ignore[empty-body]
    """Return subclasses of `Kernel`."""


@hookspec
def bayeskern_likelihoods() -> list[type]:  # type: ignore[empty-body]
    """Return subclasses of `Likelihood`."""


@hookspec
def bayeskern_engines() -> list[type]:  # type: ignore[empty-body]
    """Return subclasses of `Engine`."""


@hookspec
def bayeskern_mkl_strategies() -> list[type]:  # type: ignore[empty-body]
    """Return classes that define `learn(problem)`."""


@hookspec
def bayeskern_hyperkernels() -> list[type]:  # type: ignore[empty-body]
    """Return classes that define `forward(x, x2, z, z2)`."""
