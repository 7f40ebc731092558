"""Access to global state: Pyro's handlers, parameter store and validation, and torch's generator."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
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
    """Turn off the validation of distributions. The flag is global, so this holds a lock."""
    with _lock:
        validating = Distribution._validate_args
        try:
            with pyro.validation_enabled(False):
                yield
        finally:
            Distribution.set_default_validate_args(validating)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generator, with validation off, and put its state back afterwards."""
    cuda = [device] if device.type == "cuda" else []
    with unvalidated(), torch.random.fork_rng(cuda):
        torch.default_generator.manual_seed(seed)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def torch_seeded_generator() -> np.random.Generator:
    """A NumPy generator that follows torch's seed."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Set aside a caller's autocast and default device. A fit chooses its own precision and device."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # a needless device mode would slow every operator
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
    """Put a module's parameters in Pyro's store. It is a Pyro effect, so that our own ELBO can skip it."""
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
    """Free one large block, so that glibc keeps freed memory instead of returning it (see mallopt(3)).

    Its threshold is twice the largest block freed so far, up to 32 MB. While that is low, a step spends up to
    half its time on page faults.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
