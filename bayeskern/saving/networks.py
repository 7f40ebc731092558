"""The user's own networks and functions. A file holds their weights and some outputs, but not their code."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from pyro.nn import PyroModule
from pyro.optim import PyroOptim
from torch import Tensor, nn

from bayeskern.kernels.warp import apply_to_rows
from bayeskern.parameters import Parameter

Network = Callable[[Tensor], Tensor]
ANY_ROWS = torch.linspace(-8, 8, 24, dtype=torch.float64, device="cpu").view(6, 4)
DOUBLE_TOLERANCE, SINGLE_TOLERANCE = 1e-9, 1e-4  # of outputs, by the precision of the weights


def is_code(value: Any) -> bool:
    """A network or function. A class is one only if it makes a guide."""
    return issubclass(value, PyroModule) if isinstance(value, type) else callable(value)


def probes_in(value: Any) -> list[Tensor]:
    """Rows that the networks of a fitted estimator have seen, and some that suit any activation."""
    holders = [part for part in getattr(value, "__dict__", {}).values() if isinstance(part, nn.Module)]
    seen = [vars(module).get("_probe") for holder in holders for module in holder.modules()]
    distinct = {rows.numpy(force=True).tobytes(): rows for rows in seen if rows is not None}
    return [*distinct.values(), ANY_ROWS]


def split(network: Network, probes: list[Tensor]) -> list[Any]:
    modules = list(network.modules()) if isinstance(network, nn.Module) else []
    state = network.state_dict(keep_vars=True) if isinstance(network, nn.Module) else {}
    ready = {name: tensor for name, tensor in state.items() if not nn.parameter.is_lazy(tensor)}
    outputs = [(rows, _outputs(network, rows)) for rows in probes if len(ready) == len(state)]
    checks = [(rows, values) for rows, values in outputs if values is not None]
    return [_label(network), _layers(network), ready, [module.training for module in modules], checks]


def join(
    supplied: list[Network],
    label: str,
    layers: list[str] | None,
    state: dict[str, Tensor],
    modes: list[bool],
    checks: list[tuple[Tensor, Tensor]],
) -> Network:
    """A copy of the supplied network that, with the saved weights, gives the saved outputs."""
    what = f"the function {label}" if layers is None else f"the network {label}({', '.join(layers)})"
    if not supplied:
        raise ValueError(
            f"The model uses {what}, whose code is not in the file. Build it again and pass it, as in "
            "load(path, modules=[network]); its weights come from the file."
        )
    is_double = all(tensor.dtype == torch.float64 for tensor in state.values())
    tolerance = DOUBLE_TOLERANCE if is_double else SINGLE_TOLERANCE
    if layers is None and not checks:  # it took no rows, as a guide does, so try such functions first
        supplied = sorted(supplied, key=lambda function: _outputs(function, ANY_ROWS) is not None)
    for candidate in sorted(supplied, key=lambda network: _label(network) != label):
        if _layers(candidate) != layers or not (checks or _label(candidate) == label):
            continue
        network = _with_state(candidate, state, modes)
        if network is not None and all(_agree(_outputs(network, x), y, tolerance) for x, y in checks):
            return network
    raise ValueError(
        f"The model uses {what}, and nothing in `modules` matches it: with the saved weights, it must have "
        "the same layers, shapes and outputs. Pass each network or function as it was built for the fit."
    )


def _with_state(network: Network, state: dict[str, Tensor], modes: list[bool]) -> Network | None:
    if not isinstance(network, nn.Module):
        return network
    network = copy.deepcopy(network)
    lazy = {name for name, t in network.state_dict(keep_vars=True).items() if nn.parameter.is_lazy(t)}
    learns = {name: tensor.requires_grad for name, tensor in state.items()}
    for name, part in network.named_modules():
        if isinstance(part, Parameter) and f"{name}.raw" not in state:  # a posterior's copy is frozen
            part.freeze()
    try:
        unmatched = network.load_state_dict(state, strict=False, assign=True)
    except RuntimeError:
        return None
    network.to(next((tensor.device for tensor in state.values()), None))  # with buffers that the file omits
    for name, parameter in network.named_parameters():
        parameter.requires_grad = learns.get(name, parameter.requires_grad)
    for module, mode in zip(network.modules(), modes, strict=True):
        module.training = mode
    return None if unmatched.unexpected_keys or set(unmatched.missing_keys) - lazy else network


@torch.no_grad()
def _outputs(network: Network, rows: Tensor) -> Tensor | None:
    """None if it cannot take these rows, which may be another network's.

    Always on the CPU, since a GPU may round float32 to ten bits.
    """
    if isinstance(network, PyroOptim):  # a scheduler would take the rows for parameters, and keep them
        return None
    if isinstance(network, nn.Module):
        network = copy.deepcopy(network).cpu().eval()
    try:
        return apply_to_rows(network, rows.to("cpu", copy=True))
    except Exception:
        return None


def _agree(now: Tensor | None, then: Tensor, tolerance: float) -> bool:
    scale = float(then.nan_to_num(0, 0, 0).abs().mean())
    return (
        now is not None
        and now.shape == then.shape
        and torch.allclose(now, then, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    )


def _label(network: Network) -> str:
    return getattr(network, "__name__", type(network).__name__)


def _layers(network: Network) -> list[str] | None:
    return [type(m).__name__ for m in network.modules()][1:] if isinstance(network, nn.Module) else None
