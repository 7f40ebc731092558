"""`public_surface.txt` records every public name and signature. A released line must keep working.

After an addition, run this file as a script to write the record again, and read the difference.
"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import bayeskern as bk
from bayeskern.kernels.sum import Sum
from bayeskern.mkl.coordinates import Coordinates
from bayeskern.mkl.machine import Dual

RECORD = Path(__file__).with_name("public_surface.txt")
KINDS = "kernels", "likelihoods", "engines", "strategies", "hyperkernels"
RETURNED = "Comparison", "Problem", "Sum", "Dual", "Coordinates"  # users never build these


def is_ours(thing):
    return thing.__module__.startswith("bayeskern")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(plain)))


def members(cls, listed):
    """Those that it does not simply inherit from a class with lines of its own."""
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        is_inherited = any(hasattr(base, name) for base in cls.__mro__[1:] if base in listed)
        is_operator = re.fullmatch("__(call|add|mul|pow|matmul|getitem)__", name)
        if is_ours(owner) and not is_inherited and (is_operator or not name.startswith("_")):
            member = inspect.getattr_static(cls, name)
            is_method = callable(getattr(cls, name)) and not isinstance(member, property | cached_property)
            yield name + (signature(getattr(cls, name)) if is_method else "")


def surface():
    things = {name: getattr(bk, name) for name in bk.__all__}
    for place, module in list(things.items()):
        if inspect.ismodule(module):
            registered = (
                [n for n in bk.available(place) if is_ours(getattr(module, n))] if place in KINDS else []
            )
            things |= {
                f"{place}.{n}": getattr(module, n) for n in [*vars(module).get("__all__", []), *registered]
            }
    things |= {cls.__name__: cls for cls in (Sum, Dual, Coordinates)}  # public calls return them
    classes = {thing: name for name, thing in reversed(things.items()) if inspect.isclass(thing)}
    for name, thing in sorted(things.items()):
        if not inspect.isclass(thing):
            yield name + (signature(thing) if inspect.isfunction(thing) else "")
        elif classes[thing] != name:
            yield f"{name} = {classes[thing]}"
        else:
            base = next((f" < {classes[base]}" for base in thing.__mro__[1:] if base in classes), "")
            yield name + ("" if name in RETURNED else signature(thing.__init__)) + base
            yield from (f"{name}.{member}" for member in members(thing, classes))


def test_the_public_surface_is_the_recorded_one():
    now, then = set(surface()), set(RECORD.read_text().splitlines())
    assert not then - now, "These are gone or changed, which may break users' programs."
    assert not now - then, "These are new. Make them private, or record them."


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()))
