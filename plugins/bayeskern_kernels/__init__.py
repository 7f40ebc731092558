"""Kernels for maps, changes, fingerprints and related outputs."""

import bayeskern as bk
from bayeskern_kernels.rotated import Rotated
from bayeskern_kernels.sphere import GreatCircle


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [GreatCircle, Rotated]
