"""Time and memory against rows, for one pass over the table in float64. It draws docs/figures/growth.png.

A pass is a loss and its gradient, or an epoch of a sparse GP. Memory is torch's peak, without the table.
"""

import matplotlib.pyplot as plt
import torch

import bayeskern as bk
import common
import exact_step
import peers
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI

INDUCING, BATCH = 256, 1024


def our_epoch(x, y):
    settings = {"inference": "sparse", "n_inducing": INDUCING, "max_steps": 0, "device": x.device}
    model = bk.GPRegressor(bk.kernels.RBF(), **settings).fit(x[:2000], y[:2000]).model_
    return epoch(SVI(model, len(x)).step, x, y)


def their_epoch(x, y):
    return epoch(peers.stepper(peers.Sparse(x, peers.rbf(x.shape[1]), INDUCING), len(x)), x, y)


def epoch(step, x, y):
    return lambda: [step(*batch) for batch in zip(x.split(BATCH), y.split(BATCH), strict=True)]


CURVES = {  # how to make a pass, the powers of two that times 1,024 are the rows, and the line's style
    "exact": (lambda x, y: exact_step.ours(x, y, [2.0]), range(4), "C0o-"),
    "exact, GPyTorch": (lambda x, y: exact_step.theirs(x, y, [2.0]), range(3), "C0x--"),
    "iterative": (lambda x, y: exact_step.ours(x, y, [2.0], "iterative"), range(1, 5), "C1o-"),
    "sparse": (our_epoch, range(0, 8, 2), "C2o-"),
    "sparse, GPyTorch": (their_epoch, range(0, 8, 2), "C2x--"),
}


def measure(make, rows, device):
    x, y, _ = exact_step.problem(rows, 1, device)
    one_pass = make(x, y)
    peak = common.peak_bytes(one_pass, device)  # also warms up
    return min(common.median_seconds({"": one_pass}, 0)[""] for _ in range(1 + 2 * (rows < 3000))), peak / 1e6


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--plot", default=common.PLOTS / "growth.png")
    options = parser.parse_args()
    common.start(options, "gpytorch")
    figure, (times, memories) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for name, (make, powers, style) in CURVES.items():
        rows = [1024 * 2**power for power in powers]
        with isolated(0, torch.device(options.device)):  # as in a fit
            seconds, megabytes = zip(*(measure(make, count, options.device) for count in rows), strict=True)
        common.show({n: {f"{name}, s": s, "MB": m} for n, s, m in zip(rows, seconds, megabytes, strict=True)})
        times.loglog(rows, seconds, style, label=name)
        memories.loglog(rows, megabytes, style)
    times.set(xlabel="rows", ylabel="seconds for one pass")
    memories.set(xlabel="rows", ylabel="peak memory, MB")
    figure.legend(loc="outside upper center", ncols=len(CURVES), frameon=False)
    figure.savefig(options.plot, dpi=100)
