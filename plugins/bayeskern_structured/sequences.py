"""Kernels on strings of characters, such as DNA or proteins. Case matters."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import bayeskern as bk
from bayeskern import checks
from bayeskern_structured.cells import strings
from bayeskern_structured.counting import Counting
from bayeskern_structured.keys import pair
from bayeskern_structured.runs import Runs, runs


class _OnSequences(Counting):
    def examples(self) -> list[str]:
        """A few objects, for `check_kernel`."""
        return ["GATTACA", "GATTAGA", "CATTACA", "ACACACA", "TTTTTTT", "GAT", "", "AGATTAC"]


class Spectrum(_OnSequences):
    """The number of pairs of equal substrings of length `k`, wherever they are (Leslie et al. 2002).

    Parameters
    ----------
    k : int, default=3
        The length of the substrings.

    Attributes
    ----------
    vocabulary : Tensor
        A key for each substring that it has met.

    Examples
    --------
    >>> bk.kernels.Spectrum(3).gram(["GATTACA"], ["CATTAG"])
    array([[2.]])
    """

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        self.k = checks.count("k", k)

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        (longest,) = deque(_substrings(strings(self, column), self.k), maxlen=1)
        return longest.rows, longest.keys, 1.0


class WeightedDegree(_OnSequences):
    """Σ βⱼ [the j characters from a position agree], over positions and j ≤ D (Sonnenburg et al. 2006).

    βⱼ = 2(D − j + 1)/(D(D + 1)). Strings of different lengths are aligned at their starts.

    Parameters
    ----------
    degree : int, default=8
        D.
    position : int, optional
        Count only the substrings that start here. The first is 0.

    Attributes
    ----------
    vocabulary : Tensor
        A key for each substring and position that it has met.

    Examples
    --------
    >>> bk.kernels.WeightedDegree(1).gram(["GATT"], ["GACT"])
    array([[3.]])
    """

    def __init__(self, degree: int = 8, position: int | None = None) -> None:
        super().__init__()
        self.degree = checks.count("degree", degree)
        self.position = None if position is None else checks.count("position", position, minimum=0)

    def split(self, sequences: Sequence[str]) -> list[bk.Kernel]:
        """A named kernel for each position of these sequences. Together they add up to this one."""
        length = max(map(len, strings(self, sequences)), default=0)
        positions = range(length) if self.position is None else [self.position]
        return [WeightedDegree(self.degree, position).named(f"position {position}") for position in positions]

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        D, texts = self.degree, strings(self, column)
        if self.position is not None:
            texts = tuple(text[self.position : self.position + D] for text in texts)
        parts = []
        for j, (rows, positions, keys) in enumerate(_substrings(texts, D), start=1):
            kept = slice(None) if self.position is None else positions == 0
            beta = np.full(len(rows), 2 * (D - j + 1) / (D * (D + 1)))
            parts.append((rows[kept], pair(keys[kept], positions[kept]), np.sqrt(beta[kept])))
        rows, keys, values = map(np.concatenate, zip(*parts, strict=True))
        return rows, keys, values


def _substrings(texts: Sequence[str], longest: int) -> Iterator[Runs]:
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), dtype="<u4")
    return runs(characters, [len(text) for text in texts], longest)
