"""What a fitted estimator says about itself."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayeskern.data.table import Column
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import settings, shares
from bayeskern.estimators.base import Estimator

KEPT_ROWS, KEPT_VALUES = 512, 2**18
SHOWN = 20  # rows of each kind


class Summary(pd.DataFrame):
    """A data frame that prints the top of each kind, where pandas would show only the first and last rows.

    Anything derived from it is a plain data frame.
    """

    @classmethod
    def of(cls, **kinds: tuple[Sequence[Hashable], dict[str, np.ndarray]]) -> "Summary":
        """From each kind's names and values."""
        frames = {
            kind: pd.DataFrame(values, index=names).sort_values("share", ascending=False, kind="stable")
            for kind, (names, values) in kinds.items()
        }
        return cls(pd.concat(frames, names=["kind", "name"]))

    def __repr__(self) -> str:
        top, note = self._top()
        return f"{top.to_string(float_format=_number, formatters=_FORMATS)}\n{note}".rstrip()

    def _repr_html_(self) -> str:
        top, note = self._top()
        return top.to_html(float_format=_number, formatters=_FORMATS) + (note and f"<p>{note}</p>")

    def _top(self) -> tuple[pd.DataFrame, str]:
        top = self.groupby(level=0, sort=False).head(SHOWN)
        hidden = len(self) - len(top)
        return top, f"... and {hidden:,} more; .to_string() shows all" if hidden else ""


_number = "{:z.3f}".format
_FORMATS = {"weight": "{:.3g}".format}  # it has the units of the data


class Summarised(Estimator):
    kernel_names_: list[str]
    kernel_weights_: np.ndarray
    _columns: tuple[Column, ...]
    _posterior: Posterior

    def _keep_for_summary(self, sample: Tensor) -> None:
        count = min(max(KEPT_VALUES // sample.shape[1], 64), KEPT_ROWS)
        self._reference_rows = sample[np.random.default_rng(0).permutation(len(sample))[:count]]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Which kernels and columns matter: their shares of the variance that the model explains.

        The index is (kind, name), with the kinds `"kernel"` and `"column"`, so `.loc["column"]` gives the
        columns. Within a kind, `share` falls and adds up to 1. `low` and `high` bound a credible interval of
        probability `level`. Each call evaluates the model some thousands of times, with the same result.
        """
        check_is_fitted(self)
        level = settings.level(level)
        with torch.no_grad():
            f = shares.Latent(self._posterior, self._reference_rows, is_classifier(self))
            return Summary.of(
                kernel=(self.kernel_names_, shares.of_terms(f, len(self.kernel_names_)).columns(level)),
                column=([column.name for column in self._columns], shares.of_columns(f).columns(level)),
            )
