"""Wilson et al. (2016): RMSE of deep kernel learning on kin40k, whose target is standardised

Three 90/10 splits. The paper's network is 8-1000-500-50-2, with ReLUs. The target is smooth, so ours is a
narrower and deeper one of SiLUs. It was the better of two on validation rows, from the first split's training
rows.
"""

import numpy as np
from torch import nn

import bayeskern as bk
from deep_kernel import network, scores
from tables import Row, splits

PUBLISHED = 0.05
WIDTHS = 8, 128, 128, 128, 128, 2
SETTINGS = {"n_inducing": 32, "batch_size": 512, "max_steps": 8000, "random_state": 0, "verbose": False}


def rows(data):
    model = bk.GPRegressor(bk.kernels.RBF().warp(network(*WIDTHS, activation=nn.SiLU)), **SETTINGS)
    errors, _, inside, _ = np.transpose([scores(model, *split) for split in splits(data, "kin40k", 0.9)])
    yield Row("kin40k, RMSE", "RBF", errors, PUBLISHED, allowance=0)
    yield Row("kin40k, coverage", "RBF", inside)
