"""Hyperkernels, and the strategy that learns a kernel with one."""

import bayeskern as bk


@bk.hookimpl
def bayeskern_hyperkernels() -> list[type]:
    return []
