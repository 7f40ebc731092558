"""Training a hierarchical Gaussian kernel with its machine (Steinwart, Thomann & Schmid 2016)."""

import copy
import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern.mkl import SVM, Machine
from bayeskern_deep.hierarchical import HierarchicalGaussian

MAX_ROWS = 10_000
PARTS = 5  # of the rows; one is the validation set, and the others take turns to be held out
BLOCK_CELLS = 2**17  # autograd keeps matrices for each kernel of the tree, so it sees few rows at once
SVM_TOLERANCE = 1e-3  # a step is noisier than that
# A loss has improved once it is below this share of the best, less a margin. That of a guess is about 1.
IMPROVED, MARGIN = 0.99, 1e-4


@dataclass(eq=False, repr=False)
class HeldOutDescent(bk.Strategy):
    """Fit the machine on some rows; freeze it, and lower its loss on others by moving the kernel; repeat.

    It learns the kernels' parameters and weights. With no kernels it trains `HierarchicalGaussian()`. A fifth
    of the rows take no part, and choose the round whose kernel is kept. Their loss is the objective: the
    squared hinge, or the squared error over the target's variance.

    Parameters
    ----------
    layerwise : bool, default=False
        Whether a round moves one layer of a `HierarchicalGaussian`, in turn from the leaves up.
    learning_rate : float, default=0.05
        Adam's step, which is in the logarithm of a positive parameter.
    patience : int, default=6
        It stops once this many rounds, for each layer that moves alone, gain less than 1 %.
    max_steps : int, default=100
        A limit on the rounds. In one round, each of four parts of the rows is held out for a step.

    Examples
    --------
    >>> import numpy as np
    >>> import bayeskern as bk
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> y = np.sin(2 * X[:, 0])  # only the first column matters
    >>> strategy = bk.strategies.HeldOutDescent(patience=1)
    >>> model = bk.MKLRegressor(strategy=strategy, random_state=0).fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    layerwise: bool = False
    _: KW_ONLY
    learning_rate: float = 0.05
    patience: int = 6
    max_steps: int = 100

    def learn(self, problem: bk.Problem) -> bk.Kernel:
        patience, rounds = (checks.count(name, getattr(self, name)) for name in ("patience", "max_steps"))
        checks.flag("layerwise", self.layerwise)
        checks.number("learning_rate", self.learning_rate, high=1)
        checks.limit(self, len(problem.y), MAX_ROWS, "rows", "Learn the kernel on a sample.")
        kernel = _starting_kernel(problem)
        leaves: list[Tensor] = [leaf for leaf in kernel.parameters() if leaf.requires_grad]
        validation, *parts = _partition(problem)
        if not leaves or not len(parts[-1]):
            return kernel
        machine = copy.copy(problem.machine)  # so that C or the ridge is chosen afresh for the result
        if isinstance(machine, SVM):
            machine.tolerance = SVM_TOLERANCE
        with torch.no_grad():
            machine.solve(kernel(problem.x))  # the first solve chooses it for the descent
        layers = _layers(kernel, leaves) if self.layerwise else [[torch.ones_like(leaf) for leaf in leaves]]
        optimisers = [torch.optim.Adam(leaves, self.learning_rate) for _ in layers]
        losses, best = [], kernel
        for step in range(rounds + 1):
            with torch.no_grad():
                losses.append(_held_out_loss(kernel, problem.x, machine, np.concatenate(parts), validation))
            problem.record(losses[-1])
            if np.argmin(losses) == step:
                best = copy.deepcopy(kernel)
            if (converged := _is_plateau(losses, patience * len(layers))) or step == rounds:
                break
            for held in range(len(parts)):
                kernel.zero_grad()
                train = np.concatenate(parts[:held] + parts[held + 1 :])
                _held_out_loss(kernel, problem.x, machine, train, parts[held])
                for leaf, mask in zip(leaves, layers[step % len(layers)], strict=True):
                    leaf.grad = None if leaf.grad is None else leaf.grad * mask
                optimisers[step % len(layers)].step()
        problem.report(converged=converged, objective=min(losses))
        return best


def _is_plateau(losses: list[float], rounds: int) -> bool:
    return len(losses) > rounds and min(losses[-rounds:]) > IMPROVED * min(losses[:-rounds]) - MARGIN


def _starting_kernel(problem: bk.Problem) -> bk.Kernel:
    if problem.kernels_given:
        return copy.deepcopy(problem.combination(np.full(len(problem.kernels), 1 / len(problem.kernels))))
    coordinates, tree = problem.coordinates(), HierarchicalGaussian()
    tree.to(coordinates.x.device).initialize(coordinates.x)
    return coordinates.kernel(tree).named("hierarchical Gaussian")


def _partition(problem: bk.Problem) -> list[np.ndarray]:
    """Rows dealt out in the order of their targets, so that every part has every class."""
    y, shuffled = problem.y.cpu().numpy(), torch.randperm(len(problem.y)).numpy()
    keys = y.argmax(1) if y.shape[1] > 1 else y[:, 0]
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    return [order[part::PARTS] for part in range(PARTS)]


def _layers(kernel: bk.Kernel, leaves: list[Tensor]) -> list[list[Tensor]]:
    """For each layer from the bottom up, which entries of `leaves` it holds. The rest are in layer 0."""
    heights = {id(leaf): torch.zeros_like(leaf) for leaf in leaves}
    for tree in kernel.modules():
        if isinstance(tree, HierarchicalGaussian) and id(raw := tree.parameter("weights").raw) in heights:
            levels = np.repeat(np.arange(len(tree.sizes), 0, -1), tree.sizes)
            heights[id(raw)] += torch.as_tensor(
                levels if tree.weights.ndim else 1, device=tree.weights.device
            )
    present = torch.cat([height.flatten() for height in heights.values()]).unique()
    return [[height == level for height in heights.values()] for level in present]


def _held_out_loss(
    kernel: bk.Kernel, x: Tensor, machine: Machine, train: np.ndarray, held: np.ndarray
) -> float:
    """The loss on `held` after a fit to `train`. Any gradient goes to `kernel`, at frozen coefficients."""
    with torch.no_grad():
        solution = machine.solve(kernel(x[train]), train)
    total = 0.0
    for block in np.array_split(held, math.ceil(len(held) * len(train) / BLOCK_CELLS)):
        y, scores = machine.y[block], solution.scores(kernel(x[block], x[train]))
        if isinstance(machine, SVM):
            losses = machine.row_weights[block, None] * (1 - y * scores).relu().square()
        else:
            losses = (y - scores).square() / (float(machine.y.var()) or 1.0)
        loss = losses.mean(1).sum() / len(held)
        if loss.requires_grad:
            loss.backward()
        total += loss.item()
    return total
