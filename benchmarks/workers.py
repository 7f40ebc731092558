"""Training steps of one process, beside those of all the processes of a job, and the size of their message.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 benchmarks/workers.py
"""

import os
from contextlib import nullcontext
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist

import bayeskern as bk
import common
from bayeskern.training.batches import Minibatches
from bayeskern.training.isolation import isolated
from bayeskern.training.svi import SVI
from bayeskern.workers import together

ROWS, COLUMNS, BATCHES = 65_536, 8, (1024, 8192)
TURN = 5  # steps in a row
MODELS = {
    "sparse": partial(bk.GPRegressor, inference="sparse"),
    "features": partial(bk.GPRegressor, inference="features"),
    "deep": bk.DeepGPRegressor,
    "deep inducing": partial(bk.DeepGPRegressor, inference="inducing"),
}


def stepper(estimator, x, y, batch, is_shared):
    """A turn of steps, batches included. Unless they are shared, rank 0 takes them while the others wait."""
    model = estimator.fit(x[:4096], y[:4096]).model_
    context = nullcontext if is_shared else partial(together, False)
    with context():
        step, batches = SVI(model, ROWS).step, Minibatches(x, y, batch)

    def turn():
        with isolated(0, x.device), context():
            for _ in range(TURN if is_shared or dist.get_rank() == 0 else 0):
                step(*next(batches))
        dist.all_reduce(torch.zeros(1))

    return turn


@together(True)
def compare(estimator, x, y, batch, repeats):
    work = {name: stepper(estimator, x, y, batch, name == "all") for name in ("one", "all")}
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        work["all"]()
    message = torch.zeros_like(all_reduce.call_args_list[0].args[0])
    work["message"] = lambda: [dist.all_reduce(message) for _ in range(TURN)]
    seconds = common.median_seconds(work, repeats)
    return {
        "1 process, steps/s": TURN / seconds["one"],
        f"{dist.get_world_size()} processes, steps/s": TURN / seconds["all"],
        "times as fast": seconds["one"] / seconds["all"],
        "message, kB": message.nbytes / 1000,
        "message alone, ms": 1000 * seconds["message"] / TURN,
    }


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=1)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        parser.error("launch it with torchrun, on at least two processes")
    is_first = os.environ["RANK"] == "0"
    torch.set_num_threads(options.threads)
    if is_first:
        common.start(options)
    device = f"cuda:{os.environ['LOCAL_RANK']}" if options.device == "cuda" else options.device
    torch.manual_seed(0)
    x = torch.randn(ROWS, COLUMNS, dtype=torch.float64).to(device)
    y = x[:, 0].sin() + 0.3 * torch.randn(ROWS).to(device)
    results = {
        (name, batch): compare(model(max_steps=1, device=device), x, y, batch, options.repeats)
        for name, model in MODELS.items()
        for batch in BATCHES
    }
    if is_first:
        common.show(results)
