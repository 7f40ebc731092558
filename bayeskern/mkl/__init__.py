"""What a strategy works with: the problem, and the machines that solve it for one kernel."""

from bayeskern.mkl.hyperkernel import Hyperkernel
from bayeskern.mkl.machine import Machine, Solution
from bayeskern.mkl.problem import Problem
from bayeskern.mkl.ridge import Ridge
from bayeskern.mkl.strategy import Strategy
from bayeskern.mkl.svm import SVM

__all__ = ["SVM", "Hyperkernel", "Machine", "Problem", "Ridge", "Solution", "Strategy"]
