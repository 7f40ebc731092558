"""Registered strategies, by class name."""

from functools import partial as _partial

from bayeskern import registry as _registry

__getattr__ = _partial(_registry.attribute, "strategies")
__dir__ = _partial(_registry.available, "strategies")
