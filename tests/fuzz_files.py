"""Loads spoiled copies of the saved models. `make fuzz` runs it for ten minutes.

A *damaged* copy must raise `ValueError`. A *forged* one has altered nodes under a correct checksum, so it may
open; but it too must raise nothing else, end soon, and import, execute, write or connect to nothing.
"""

import argparse
import faulthandler
import json
import math
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import saved_plugin
from saved_models import FOLDER, modules

import bayeskern as bk
from bayeskern.saving import file
from bayeskern.saving.records import RECORDS
from bayeskern.saving.values import CODECS

PATIENCE = 20  # seconds for one load
FORBIDDEN = ("exec", "compile", "import", "os.", "subprocess.", "socket.", "pickle.", "ctypes.", "shutil.")
ODDITIES = [
    None,
    True,
    -1,
    0,
    2**62,
    1e308,
    "",
    "O",
    "cuda:9",
    "__class__",
    "_arguments",
    [-1],
    [10**9],
    [],
    {},
]
ODDITIES += [*CODECS, *RECORDS, "object", "stored", "network", "pyro", "guide", "loss", "optimizer", "torch"]
ODDITIES += ["helper:os:system", "helper:system:os", "torch:torch.nn:Module", "torch:Module:torch"]
events = None


def audit(event, arguments):
    if events is not None and (event.startswith(FORBIDDEN) or (event == "open" and arguments[1] != "r")):
        events.append((event, arguments[:1]))


@contextmanager
def watched():
    global events
    events = []
    faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        seen, events = events, None
    assert not seen, seen


def damaged(content, rng):
    at = rng.randrange(len(content))
    length = rng.choice([1, 1, 8, 512])
    return rng.choice(
        [
            content[:at],
            content[:at] + content[at + length :],
            content[:at] + rng.randbytes(length) + content[at:],
            content[:at] + rng.randbytes(length) + content[at + length :],
            content[:at] + bytes(length) + content[at + length :],
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :],
            rng.randbytes(8) + content[8:],
            content + rng.randbytes(length),
            content.replace(b"\n", b"\r\n"),
        ]
    )


def forged(nodes, rng):
    nodes = json.loads(json.dumps(nodes))
    for _ in range(rng.choice([1, 1, 3])):
        node = rng.choice(nodes)
        node[rng.randrange(len(node))] = rng.choice(rng.choice([ODDITIES, rng.choice(nodes)]))
    return nodes


def fuzz(sources, folder, seconds=math.inf, trials=math.inf, seed=0):
    rng, counts, end = random.Random(seed), Counter(), time.monotonic() + seconds
    path, networks = Path(folder) / "spoiled", modules()
    for source in sources:
        bk.load(source, networks)  # so that the plugins, and all that they import on use, are there
    repr(networks[0].layer.weight)  # an error may show a tensor, for which torch imports more of itself
    sys.addaudithook(audit)
    while time.monotonic() < end and counts.total() < trials:
        source, kind = rng.choice(sources), rng.choice(["damaged", "damaged", "forged"])
        if kind == "forged":
            nodes, tensors, version = file.read(source)
            file.write(path, forged(nodes, rng), tensors, version)
        elif (content := damaged(source.read_bytes(), rng)) != source.read_bytes():
            path.write_bytes(content)
        else:
            continue
        with watched():
            try:
                bk.load(path, networks)
                assert kind == "forged", f"A damaged copy of {source.name} opened."
                counts[f"{kind}, opened"] += 1
            except ValueError:
                counts[f"{kind}, refused"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    bk.register(saved_plugin)
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(fuzz(sorted(FOLDER.glob("*/*.safetensors")), scratch, **vars(parser.parse_args()))))
