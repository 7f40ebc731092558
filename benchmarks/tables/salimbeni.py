"""Salimbeni & Deisenroth (2017): RMSE and negative log density of a deep GP with two layers

Three 90/10 splits, in the target's units. Ours has its defaults but for the limit on steps, and stands beside
the same model without its hidden layer. The paper has no figure for kin40k.
"""

import numpy as np

import bayeskern as bk
from deep_kernel import scores
from tables import Row, splits

PUBLISHED = {
    "powerplant": (3.93, 2.790),
    "kin8nm": (0.0661, -1.291),
    "protein": (4.17, 2.846),
    "kin40k": (None, None),
}
STEPS = 6000


def rows(data):
    for name, (rmse, density) in PUBLISHED.items():
        for method, settings in {"two layers": {}, "hidden=()": {"hidden": ()}}.items():
            model = bk.DeepGPRegressor(max_steps=STEPS, random_state=0, verbose=False, **settings)
            errors, densities, inside, _ = np.transpose([scores(model, *s) for s in splits(data, name, 0.9)])
            yield Row(f"{name}, RMSE", method, errors, None if settings else rmse, allowance=0)
            yield Row(f"{name}, NLD", method, densities, None if settings else density, allowance=0)
            yield Row(f"{name}, coverage", method, inside)
