"""Progress bars."""

import sys
from typing import Any

import numpy as np
from tqdm.auto import tqdm


def bar(verbose: bool | str, *arguments: Any, **options: Any) -> Any:
    """A tqdm bar, or `None` if none is to be shown. `"auto"` shows one on a terminal or in a notebook."""
    if verbose == "auto":
        verbose = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    elif not isinstance(verbose, int | np.integer | np.bool_):
        raise ValueError(f"Unknown verbose {verbose!r}; choose from 'auto', True, False.")
    return tqdm(*arguments, leave=False, **options) if verbose else None
