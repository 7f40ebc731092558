"""Kernels for maps, changes, seasons and fingerprints."""

import bayeskern as bk
from bayeskern_kernels.change_point import ChangePoint
from bayeskern_kernels.rotated import Rotated
from bayeskern_kernels.seasonal import Seasonal
from bayeskern_kernels.sphere import GreatCircle
from bayeskern_kernels.tanimoto import Tanimoto


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [GreatCircle, Rotated, ChangePoint, Seasonal, Tanimoto]
