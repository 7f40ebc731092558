"""One update of a sparse GP (256 inducing points, batch 1,024, 8 columns), beside GPyTorch's.

Ours includes its natural-gradient step. The ratio is to GPyTorch's quickest, by Adam alone.
"""

import torch

import bayeskern as bk
import common
import peers
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI

ROWS, COLUMNS, INDUCING, BATCH = 20_000, 8, 256, 1024
TURN = 10  # steps in a row, which keep the caches warm as training does
KERNELS = {
    "RBF": (bk.kernels.RBF, peers.rbf),
    "Matern": (bk.kernels.Matern, peers.matern),
    "RBF + Matern": (
        lambda: bk.kernels.RBF() + bk.kernels.Matern(),
        lambda d: peers.rbf(d) + peers.matern(d),
    ),
}


def updates(name, dtype, device):
    x = torch.randn(ROWS, COLUMNS, dtype=torch.float64, device=device)
    y = x[:, 0].sin() + 0.3 * torch.randn_like(x[:, 0])
    our_kernel, their_kernel = KERNELS[name]
    settings = {"inference": "sparse", "n_inducing": INDUCING, "dtype": dtype, "device": device}
    ours = SVI(bk.GPRegressor(our_kernel(), max_steps=1, **settings).fit(x, y).model_, ROWS).step
    theirs, natural = (
        peers.stepper(peers.Sparse(x.to(dtype), their_kernel(COLUMNS), INDUCING, natural=natural), ROWS)
        for natural in (False, True)
    )

    def on(update, dtype):
        batches = list(zip(x.to(dtype).split(BATCH), y.to(dtype).split(BATCH), strict=True))[:TURN]
        return lambda: [update(*batch) for batch in batches]

    return {
        "bayeskern": on(ours, torch.float64),
        "GPyTorch": on(theirs, dtype),
        "GPyTorch, natural gradients": on(natural, dtype),
    }


def compare(name, dtype, device, repeats):
    with isolated(0, torch.device(device)):  # as in a fit
        seconds = common.median_seconds(updates(name, dtype, device), repeats)
    return {f"{name}, ms": 1000 * value / TURN for name, value in seconds.items()} | {
        "times as fast as GPyTorch": seconds["GPyTorch"] / seconds["bayeskern"]
    }


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    common.start(options, "gpytorch")
    cases = [*((name, "float32") for name in KERNELS), ("RBF", "float64")]
    common.show(
        {case: compare(case[0], getattr(torch, case[1]), options.device, options.repeats) for case in cases}
    )
