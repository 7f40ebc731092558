"""The draws of a model's parameters over which its predictions average."""

from itertools import chain

from bayeskern.binding import bind
from bayeskern.engines.model import Model

# Each draw holds matrices. The larger the table, the less the draws differ, and the fewer are needed.
WEIGHT_BUDGET, FEWEST_DRAWS = 2**25, 8  # values in all the draws of kernel weights, which take about 400 MB
HIERARCHY_BUDGET, MOST_PAIRS = 2**22, 8  # the same for draws of parameters, which evaluate the kernels afresh
LATENT_FACTOR = 4  # times as many samples are used if they fix f itself, and so have no variance of their own


def bound_draws(model: Model, rows: int) -> list[Model]:
    """Copies of the model, one at each draw. A model with only point estimates is its own single draw."""
    if not (model._most_pairs or model.samples):  # the centre alone
        return [model.at_weights()]
    outputs, matrix_values = model.likelihood._outputs, model.size(rows) ** 2
    if model.hierarchy is not None and not model.samples:
        affordable = max(HIERARCHY_BUDGET // (outputs * matrix_values), 1)
        return _of_hierarchies(model, 2 * min(affordable, MOST_PAIRS, model._most_pairs, model.most_draws))
    affordable = max(WEIGHT_BUDGET // ((1 + outputs) * matrix_values), FEWEST_DRAWS)
    count = min(affordable, model.most_draws, 2 * model._most_pairs)
    if model.samples:
        return model._at_samples(count * (LATENT_FACTOR if model._has_sites or model.is_deep else 1))
    if model.weight_posterior is None:
        return [model]
    return [model.at_weights(weights) for weights in model.weight_draws(count)]


def _of_hierarchies(model: Model, count: int) -> list[Model]:
    """Weights are relative to the terms' diagonals, so each copy works out its own draw of them."""
    by_draw = zip(*(hierarchy.draws(model, count) for hierarchy in model._hierarchies), strict=True)
    models = [bind(model, chain(*bindings)) for bindings in by_draw]
    if model.weight_posterior is None:
        return models
    return [each.at_weights(each.weight_draws(count)[number]) for number, each in enumerate(models)]
