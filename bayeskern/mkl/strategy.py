"""`Strategy`: one way to learn a kernel."""

from typing import ClassVar

from sklearn.base import BaseEstimator

from bayeskern.kernels.base import Kernel
from bayeskern.mkl.problem import Problem


class Strategy(BaseEstimator):
    """A subclass needs only `learn`. As in scikit-learn, its constructor only stores its arguments.

    Examples
    --------
    >>> import bayeskern as bk
    >>> class First(bk.Strategy):
    ...     def learn(self, problem):
    ...         return problem.kernels[0]
    >>> bk.MKLRegressor(["Linear", "RBF"], First()).fit([[0], [1], [2]], [0, 1, 2]).kernel_names_
    ['Linear']
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    """The tasks for which the method has a meaning."""

    def learn(self, problem: Problem) -> Kernel:
        """The learned kernel, most often `problem.combination(weights)`. The machine is then fitted to it."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(problem).")
