"""Pyro's handler stack, parameter store and validation flags, and torch's generator, are all global."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import effectful
from torch import nn
from torch.distributions import Distribution

from bayeskern.linalg.triangles import scipy_on_one_thread

_lock = threading.RLock()


@contextmanager
def unvalidated() -> Iterator[None]:
    """Let distributions take any arguments. Threads take turns."""
    with _lock:
        validating = Distribution._validate_args
        try:
            with pyro.validation_enabled(False):
                yield
        finally:
            Distribution.set_default_validate_args(validating)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Also draw from torch's generator at this seed, and put its state back afterwards."""
    cuda = [device] if device.type == "cuda" else []
    with unvalidated(), torch.random.fork_rng(cuda):
        torch.default_generator.manual_seed(seed)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Set aside a caller's autocast and default device. A fit chooses its own precision and device."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # or else spare each operator the cost of a mode
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Run with all of the global state fresh, and put it back afterwards."""
    _keep_freed_memory()
    with (
        plain_torch(device),
        seeded(seed, device),
        poutine.block(),
        pyro.get_param_store().scope(),
        torch.inference_mode(False),
        torch.enable_grad(),
        scipy_on_one_thread(),
    ):
        yield


@effectful(type="expose")
def expose(module: nn.Module) -> None:
    """Put a module's parameters in Pyro's store. It is an effect, which a handler that holds them skips."""
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            # The store keeps the tensor alive, so no other model can come to have this name.
            pyro.param(f"{name}@{id(parameter):x}", parameter)


def forget_store(module: nn.Module) -> None:
    """Drop the weak references that the store leaves on parameters, which cannot be pickled."""
    for parameter in module.parameters():
        vars(parameter).pop("unconstrained", None)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc returns free memory beyond twice the largest block freed so far, up to 32 MB (see mallopt(3)).

    Until it has seen a large one, a step spends up to half its time on page faults.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
