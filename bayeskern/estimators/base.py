"""What all estimators share: arguments kept as given, and a fit that is all or nothing."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, Self

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayeskern import registry, saving
from bayeskern.data.schema import Schema
from bayeskern.estimators import settings
from bayeskern.estimators.fingerprint import restore_fingerprints, without_fingerprints
from bayeskern.kernels.devices import Portable, gpu_of, moved

REQUESTS = "metadata_requests"  # what `set_fit_request` and its like have set, as a file or pickle holds it
CONFIGURATION = (REQUESTS, "_sklearn_output_config")  # what a clone keeps besides the arguments


class Estimator(Portable, BaseEstimator):
    device: Any
    random_state: Any
    verbose: bool | str
    _schema: Schema

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if (score := getattr(cls, "score", None)) and not hasattr(score, "takes_tensors"):
            cls.score = _taking_tensors(score)
        super().__init_subclass__(**kwargs)

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn allows it to do."""
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing."""
        with self._all_or_nothing(X) as (worker, seed):
            worker._fit(X, y, seed)
        return self

    @contextmanager
    def _all_or_nothing(self, X: Any) -> Iterator[tuple[Self, int]]:
        """A private copy to fit, and a seed. If the fit succeeds, this estimator takes the copy's state."""
        worker = copy.copy(self)
        worker.__dict__.update(copy.deepcopy(self.get_params(deep=False)))
        if isinstance(self.device, str) and self.device == "auto" and settings.is_small(X):
            worker.device = "cpu"
        yield worker, settings.seed(getattr(self, "random_state", 0))
        for term in vars(worker)["kernel_"].parts:
            term._fitted_on = worker._schema.labels
        worker.__dict__.update(self.get_params(deep=False))
        self.__dict__ = worker.__dict__
        report = getattr(self, "fit_report_", None)
        if report and not report.converged and getattr(self, report.stopped_by, None) is None:
            warnings.warn(
                f"{report} Predictions may be poor; see fit_report_.", ConvergenceWarning, stacklevel=4
            )

    def _fit(self, X: Any, y: Any, seed: int) -> None:
        """Fit a private copy of the estimator, and set its `kernel_` and, if it iterates, `fit_report_`."""
        raise NotImplementedError

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to one file, which `bayeskern.load` opens in this or any later version."""
        check_is_fitted(self)
        twin = without_fingerprints(self)
        twin.__dict__ = _with_plain_requests(vars(twin))
        saving.dump(twin, path)

    def to(self, device: Any) -> Self:
        """Move the fitted model to `"cpu"`, `"cuda"` or another `device`, which later fits then use too."""
        chosen = settings.device(device)
        given = {*self._get_param_names(), "_metadata_request"}
        fitted = {name: part for name, part in vars(self).items() if name not in given}
        self.__dict__ = vars(self) | moved(fitted, chosen) | {"device": device}
        return self

    def __sklearn_clone__(self) -> Self:
        # One copy of all the arguments keeps shared parameters shared.
        twin = type(self)(**copy.deepcopy(self.get_params(deep=False)))
        state = _with_plain_requests(self.__dict__)
        twin.__dict__.update(copy.deepcopy({name: state[name] for name in CONFIGURATION if name in state}))
        twin._restore_requests()
        return twin

    def _after_loading(self) -> None:
        """Rebuild what a saved file leaves out."""
        restore_fingerprints(self)
        self._restore_requests()

    def _restore_requests(self) -> None:
        if (plain := self.__dict__.pop(REQUESTS, None)) is not None:
            self._metadata_request = self._get_metadata_request()
            for method, requests in plain.items():
                getattr(self._metadata_request, method).requests.update(requests)

    def __sklearn_is_fitted__(self) -> bool:
        return "kernel_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = _with_plain_requests(super().__getstate__())
        if "kernel_" not in state:
            # A grid search may send it to a worker and set any registered name there, so send those too.
            return state | ({"_registered": classes} if (classes := registry.packed()) else {})
        return state

    def _gpu(self) -> torch.device | None:
        return gpu_of(self.kernel_) if self.__sklearn_is_fitted__() else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        registry.receive(state.pop("_registered", {}))
        super().__setstate__(state)
        self._restore_requests()

    # A copy must bypass `__getstate__`, which converts the metadata requests.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin


def _taking_tensors(score: Callable[..., float]) -> Callable[..., float]:
    """Wrap `score` to take tensors, since scikit-learn's metrics cannot read those on a GPU."""

    def plain(value: Any) -> Any:
        return value.numpy(force=True) if isinstance(value, torch.Tensor) else value

    @functools.wraps(score)
    def score_of_tensors(self: Any, X: Any, *targets: Any, **named: Any) -> float:
        return score(self, X, *map(plain, targets), **{name: plain(value) for name, value in named.items()})

    score_of_tensors.takes_tensors = True  # type: ignore[attr-defined]
    return score_of_tensors


def _with_plain_requests(state: dict[str, Any]) -> dict[str, Any]:
    """A copy with metadata requests as dicts, since scikit-learn's object refers back to its owner."""
    state = dict(state)
    if (requests := state.pop("_metadata_request", None)) is not None:
        state[REQUESTS] = requests._serialize()
    return state


def load(path: str | PathLike[str], modules: Any = None, device: Any = None) -> Any:
    """The estimator that `save` wrote. No code from the file runs, and a damaged file is a `ValueError`.

    Parameters
    ----------
    path : str or Path
        The file.
    modules : torch.nn.Module, function, list or dict, optional
        The networks and functions that were given to `.warp`, as `mean` or as an activation, built again, in
        any order. They are copied, take the saved weights, and must then reproduce saved outputs.
    device : str or torch.device, optional
        Where to put the model. By default it returns to its GPU if that is there, and otherwise to the CPU.
    """
    estimator = saving.load(path, modules, on_cpu=device is not None)
    if not isinstance(estimator, Estimator):
        raise ValueError(
            f"{path} is a checkpoint. To finish that fit, run it again with checkpoint={str(path)!r}."
        )
    with saving.file.making_sense():
        estimator._after_loading()
    return estimator if device is None else estimator.to(device)
