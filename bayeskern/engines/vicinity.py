"""Training on the vicinity of each row (Chapelle et al. 2000), for classes that cluster in many columns.

Learned features need only separate the training rows, and in many columns they can do so along directions in
which those rows hardly vary. Noise on the rows widens the margin. Its projection on any one direction is
small beside the distance to another class, however many columns there are.
"""

import torch
from torch import Tensor

from bayeskern.data.table import thinned
from bayeskern.engines.task import Task
from bayeskern.linalg.geometry import divisor, varies

FEWEST_COLUMNS = 64
ASKED_ROWS = 1024  # that are classified by their nearest neighbour
NEIGHBOUR_ROWS = 4096  # among which it is sought
MOST_ERRORS = 0.15  # the nearest neighbour's error rate, as a share of that of random guesses
DEVIATIONS_APART = 12  # of the noise, between a typical row and the nearest of another class
COPIES = 100  # each row counts as so many noisy ones, or the prior would prune weights that resist the noise
SAME_ROW = 1e-4  # a distance below which two rows are copies


def vicinity(task: Task) -> Tensor | None:
    """The noise's deviation in each column; or `None`, unless a row's nearest neighbour tells its class.

    Columns are scaled by their ranges, since deviations would magnify one that is nearly constant.
    """
    columns = task.layers.passed_on.positions
    x = thinned(task.x, NEIGHBOUR_ROWS)[:, columns]
    if not task.likelihood.n_classes or varies(x).sum() < FEWEST_COLUMNS:
        return None
    labels, ranges = thinned(task.y.values, NEIGHBOUR_ROWS), varies(x) * (x.amax(0) - x.amin(0))
    scaled = varies(x) * (x - x[0]) / divisor(ranges)
    distances = torch.cdist(thinned(scaled, ASKED_ROWS), scaled)
    distances.masked_fill_(distances < SAME_ROW, torch.inf)  # the row itself, and its copies
    is_same = thinned(labels, ASKED_ROWS)[:, None] == labels
    to_own, to_other = (distances.masked_fill(mask, torch.inf).amin(1) for mask in (~is_same, is_same))
    if not (to_other <= to_own).double().mean() < MOST_ERRORS * (~is_same).double().mean():
        return None
    return torch.zeros_like(task.x[0]).index_put_((columns,), ranges * to_other.median() / DEVIATIONS_APART)
