"""The conformance kit for plugin authors."""

from bayeskern.testing.kernel import check_kernel
from bayeskern.testing.strategy import check_strategy

__all__ = ["check_kernel", "check_strategy"]
