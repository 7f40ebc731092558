"""Did learning the kernel help? Cross-validation beside baselines, with a verdict."""

from bayeskern.comparison.result import Comparison
from bayeskern.comparison.run import compare

__all__ = ["Comparison", "compare"]
