"""The models that `compare` is given: their names, their kind, and the copies that are fitted."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from bayeskern.estimators.base import Estimator


def named(models: Any) -> dict[str, Any]:
    """The models by name. Those without a name take that of their class."""
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        is_listed = isinstance(models, list | tuple)
        pairs, seen = [], Counter[str]()
        for model in models if is_listed else [models]:
            name = type(model[-1] if isinstance(model, Pipeline) else model).__name__
            seen[name] += 1
            pairs.append((name if seen[name] == 1 else f"{name} {seen[name]}", model))
    if not pairs:
        raise ValueError("models is empty. Give at least one, such as {'mine': BayesianMKLRegressor()}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Two models' names read the same as text. Give each its own.")
    for _, model in pairs:
        if isinstance(model, type) or not all(hasattr(model, a) for a in ("fit", "__sklearn_tags__")):
            hint = f" Call it: {model.__name__}()." if isinstance(model, type) else ""
            raise TypeError(
                "models must be a scikit-learn estimator, a list of them or a dict of them by name; "
                f"found {type(model).__name__}.{hint}"
            )
    return dict(pairs)


def prepared(model: Any, seed: int) -> Any:
    """A copy that gives the same fit each time, and draws no progress bar across ours."""
    model = clone(model)
    for part in (model, *model.get_params().values()):
        if isinstance(part, BaseEstimator) and getattr(part, "random_state", 0) is None:
            part.random_state = seed
        if isinstance(part, Estimator) and getattr(part, "verbose", False) == "auto":
            part.verbose = False
        if isinstance(part, Estimator) and getattr(part, "checkpoint", None) is not None:
            part.set_params(checkpoint=None)  # or the folds would share one file
    return model


def are_classifiers(models: dict[str, Any]) -> bool:
    """Whether the models classify. It refuses a mixture of classifiers and regressors."""
    for name, model in models.items():
        if not (is_classifier(model) or is_regressor(model)):
            raise TypeError(f"{name!r} is neither a regressor nor a classifier. End a pipeline with one.")
        if get_tags(model).input_tags.pairwise:
            raise ValueError(
                f"{name!r} takes a kernel matrix as X, which the baselines cannot read. "
                "Give it the table, or use kernels.Precomputed(matrix) with row numbers as X."
            )
    kinds = {is_classifier(model): name for name, model in models.items()}
    if len(kinds) > 1:
        raise ValueError(f"{kinds[True]!r} classifies but {kinds[False]!r} regresses. Compare one kind.")
    return True in kinds
