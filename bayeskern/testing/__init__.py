"""The conformance kit for plugin authors."""

from bayeskern.testing.engine import check_engine
from bayeskern.testing.hyperkernel import check_hyperkernel
from bayeskern.testing.kernel import check_kernel
from bayeskern.testing.likelihood import check_likelihood
from bayeskern.testing.strategy import check_strategy

__all__ = ["check_engine", "check_hyperkernel", "check_kernel", "check_likelihood", "check_strategy"]
