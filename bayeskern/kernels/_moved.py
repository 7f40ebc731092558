"""Old places of names that have moved, until nothing imports them from there."""

import importlib
import sys
from types import ModuleType
from typing import Any


def forward(old: str, new: str, *names: str) -> Any:
    class Forwarding(ModuleType):
        def __setattr__(self, name: str, value: Any) -> None:
            if name in names:
                setattr(importlib.import_module(new), name, value)
            else:
                super().__setattr__(name, value)

    def read(name: str) -> Any:
        if name not in names:
            raise AttributeError(name)
        return getattr(importlib.import_module(new), name)

    sys.modules[old].__class__ = Forwarding
    return read
