"""What every benchmark needs: its machine, interleaved timings and the data sets."""

import argparse
import platform
import statistics
import time
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path

import pandas as pd
import torch

PLOTS = Path(__file__).parents[1] / "docs" / "figures"


def parser(description, threads):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--threads", type=int, default=threads)
    return arguments


def start(options, *peers):
    torch.set_num_threads(options.threads)
    where = torch.cuda.get_device_name(options.device) if "cuda" in options.device else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("bayeskern", "torch", *peers))
    print(f"{where}, {options.threads} thread(s); {versions}", flush=True)


def median_seconds(work, repeats):
    """Each function's median time. They take turns, so that a noisy machine treats them alike.

    A first turn warms up. With no `repeats`, which suits a very slow peer, that turn is the result.
    """
    times = {name: [] for name in work}
    for _ in range(repeats + 1):
        for name, function in work.items():
            begun = time.perf_counter()
            function()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - begun)
    return {name: statistics.median(seconds[1:] or seconds) for name, seconds in times.items()}


def load(folder, name):
    """`NAME.csv` or `NAME.csv.gz`, whose last column is `target`."""
    paths = sorted(Path(folder).glob(f"{name}.csv*"))
    if not paths:
        raise SystemExit(f"There is no {name}.csv or {name}.csv.gz in {folder}. See docs/benchmarks.")
    frame = pd.read_csv(paths[0])
    return frame.drop(columns="target"), frame["target"]


def peak_bytes(function, device):
    """The most memory that torch held during a call, beyond what it held before."""
    if "cuda" in str(device):
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        function()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def show(results):
    """A column for each case."""
    print(pd.DataFrame(results).round(2).to_string(), flush=True)
