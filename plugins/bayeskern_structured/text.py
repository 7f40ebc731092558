"""Kernels on the words of texts. A word is a run of letters or digits; case does not matter."""

import functools
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

import bayeskern as bk
from bayeskern import checks
from bayeskern_structured.cells import strings
from bayeskern_structured.counting import Counting
from bayeskern_structured.keys import keys_of
from bayeskern_structured.runs import runs

WEIGHTINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "count": torch.clone,
    "log": torch.log1p,
    "binary": torch.sign,
}
_EXAMPLES = ("The cat sat on the mat.", "The dog sat.", "A cat and the dog", "", "the the the", "On the mat")


class NGram(Counting):
    """The inner product of two texts' counts of each run of `n` words.

    Parameters
    ----------
    n : int, default=1
        The number of words in a run.
    weighting : {"count", "log", "binary"}, default="count"
        What stands for a count: itself, log(1 + count), or whether it is above zero.

    Attributes
    ----------
    vocabulary : Tensor
        A key for each run that it has met.

    Examples
    --------
    >>> bk.kernels.NGram().gram(["The cat sat."], ["the dog sat"])
    array([[2.]])
    """

    def __init__(self, n: int = 1, weighting: str = "count") -> None:
        super().__init__()
        self.n, self.weighting = checks.count("n", n), checks.choice("weighting", weighting, WEIGHTINGS)

    def split(self, texts: Sequence[str], n_phrases: int | None = 1000) -> list[bk.Kernel]:
        """A rank-1 kernel for each of the `n_phrases` n-grams that most texts contain, commonest first.

        Each is named after its n-gram. With `n_phrases=None` they add up to this kernel on these texts.
        """
        n_phrases = None if n_phrases is None else checks.count("n_phrases", n_phrases)
        counts, columns = _table(strings(self, texts), self.n)
        phrases = sorted(columns, key=columns.__getitem__)
        order = np.argsort(-np.diff(counts.indptr), kind="stable")[:n_phrases]
        return [Phrase(phrases[at], self.weighting).named(phrases[at]) for at in order]

    def _substructures(self, column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, Any]:
        texts = [_words(text) for text in strings(self, column)]
        symbols = keys_of(list(chain.from_iterable(texts)))
        (longest,) = deque(runs(symbols, [len(words) for words in texts], self.n), maxlen=1)
        return longest.rows, longest.keys, 1.0

    def examples(self) -> list[str]:
        """A few objects, for `check_kernel`."""
        return list(_EXAMPLES)

    def _feature(self, counts: Tensor) -> Tensor:
        return WEIGHTINGS[self.weighting](counts)


class Phrase(bk.Kernel):
    """The product of two texts' counts of one phrase: a rank-1 term of `NGram`, with its `weighting`.

    Parameters
    ----------
    phrase : str, default="the"
        One or more words.
    weighting : {"count", "log", "binary"}, default="count"
        What stands for a count: itself, log(1 + count), or whether it is above zero.

    Examples
    --------
    >>> bk.kernels.Phrase("the").gram(["The cat on the mat"], ["the dog"])
    array([[2.]])
    """

    discrete = True
    saved_fields = "phrase=_phrase"

    def __init__(self, phrase: str = "the", weighting: str = "count") -> None:
        super().__init__()
        if not isinstance(phrase, str) or not _words(phrase):
            raise ValueError(f"phrase must be text with at least one word; got {phrase!r}.")
        self._phrase, self.weighting = _words(phrase), checks.choice("weighting", weighting, WEIGHTINGS)

    def encode(self, column: Sequence[Any]) -> Tensor:
        counts, columns = _table(strings(self, column), len(self._phrase))
        at = columns.get(" ".join(self._phrase))
        entries = slice(0) if at is None else slice(*counts.indptr[at : at + 2])
        dense = np.bincount(counts.indices[entries], counts.data[entries], len(column))
        return WEIGHTINGS[self.weighting](torch.from_numpy(dense.astype(float)))[:, None]

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return x @ z.mT

    def features(self, x: Tensor) -> Tensor:
        return x

    def diag(self, x: Tensor) -> Tensor:
        return x[..., 0].square()

    def examples(self) -> list[str]:
        """A few objects, for `check_kernel`."""
        return [*_EXAMPLES, " ".join(self._phrase)]


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("_", " ")
    return _word_pattern().findall(text)


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    """Python counts no combining mark as part of a word, though many scripts write their vowels so."""
    marks = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"\w[\w{marks}]*")


@functools.lru_cache(maxsize=4)  # thousands of phrases read one column
def _table(texts: tuple[str, ...], n: int) -> tuple[Any, dict[str, int]]:
    """Every n-gram's counts, by column, and the column of each."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    if all(len(_words(text)) < n for text in texts):
        return sparse.csc_array((len(texts), 0)), {}
    counter = CountVectorizer(tokenizer=_words, token_pattern=None, lowercase=False, ngram_range=(n, n))
    return counter.fit_transform(texts).tocsc(), counter.vocabulary_
