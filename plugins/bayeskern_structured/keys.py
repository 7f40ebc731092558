"""64-bit keys for substructures, so that whole columns are counted with array operations.

Among a hundred million substructures, the chance that any two share a key is 3 in 10,000.
"""

from collections.abc import Sequence
from hashlib import blake2b
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd


def key_of(label: Any) -> int:
    """Equal numbers of any type share a key."""
    is_whole = isinstance(label, Real | np.bool_) and label % 1 == 0
    spelling = str(int(label) if is_whole else label)
    return int.from_bytes(blake2b(spelling.encode(errors="surrogatepass"), digest_size=8).digest())


def keys_of(labels: Sequence[Any]) -> np.ndarray:
    places, distinct = pd.factorize(np.fromiter(labels, object, len(labels)), use_na_sentinel=False)
    return np.array([key_of(label) for label in distinct], dtype=np.uint64)[places]


def pair(first: np.ndarray, second: Any) -> np.ndarray:
    """The keys of ordered pairs, of keys or small integers."""
    return scrambled(scrambled(first) + np.asarray(second).astype(np.uint64))


def scrambled(keys: np.ndarray) -> np.ndarray:
    """A step of SplitMix64 (Steele et al. 2014): one to one, and each bit depends on all."""
    keys = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
