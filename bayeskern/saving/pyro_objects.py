"""Pyro's guides, optimisers, losses and distributions, by their public names."""

from functools import partial
from typing import Any

import pyro.distributions
import pyro.infer.autoguide
import pyro.optim
import torch
from torch.distributions import Distribution

from bayeskern.priors import Prior


def _subclasses(module: Any, base: type) -> dict[str, Any]:
    return {
        name: cls for name, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, base)
    }


GUIDES = {name: f for name, f in vars(pyro.infer.autoguide).items() if name.startswith(("Auto", "init_to_"))}
LOSSES = _subclasses(pyro.infer, pyro.infer.ELBO)
OPTIMISERS = _subclasses(torch.optim, torch.optim.Optimizer) | {
    make.__name__: make({}).pt_optim_constructor
    for make in (pyro.optim.AdagradRMSProp, pyro.optim.ClippedAdam, pyro.optim.DCTAdam)
}
FAMILIES = {
    "torch": _subclasses(torch.distributions, Distribution),
    "pyro": _subclasses(pyro.distributions, Distribution),
}


def split(value: Any) -> list[Any] | None:
    """Its kind, name and settings; or None if it is not Pyro's own."""
    name = type(value).__name__
    if _is_in(GUIDES, function := value.func if type(value) is partial and not value.args else value):
        return ["guide", function.__name__, None if function is value else value.keywords]
    if _is_in(LOSSES, type(value)):
        return ["loss", name, {key: part for key, part in vars(value).items() if not key.startswith("_")}]
    if type(value) is pyro.optim.PyroOptim and _is_in(OPTIMISERS, value.pt_optim_constructor):
        return ["optimizer", value.pt_optim_constructor.__name__, (value.pt_optim_args, value.pt_clip_args)]
    for library, families in FAMILIES.items():
        if _is_in(families, type(value)):
            return [library, name, {key: getattr(value, key) for key in Prior.of(value).arguments}]
    return None


def join(kind: str, name: str, settings: Any) -> Any:
    if kind == "guide":
        return GUIDES[name] if settings is None else partial(GUIDES[name], **settings)
    if kind == "loss":
        vars(loss := object.__new__(LOSSES[name])).update(settings)
        return loss
    if kind == "optimizer":
        return pyro.optim.PyroOptim(OPTIMISERS[name], *settings)
    return FAMILIES[kind][name](**settings)


def _is_in(table: dict[str, Any], value: Any) -> bool:
    return any(value is known for known in table.values())
