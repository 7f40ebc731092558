"""The draws of a model's parameters over which its predictions average."""

from itertools import chain

from bayeskern.binding import bind
from bayeskern.engines.model import Model

# Each draw holds matrices. The larger the table, the less the draws differ, and the fewer are needed.
WEIGHT_BUDGET, FEWEST_DRAWS = 2**25, 8  # values in all, which take about 400 MB
HIERARCHY_BUDGET, MOST_PAIRS = 2**22, 8  # where each draw evaluates the kernels afresh
LATENT_FACTOR = 4


def bound_draws(model: Model, rows: int) -> list[Model]:
    if not (model._most_pairs or model.samples):  # the centre alone
        return [model.at_weights()]
    outputs, size = model.likelihood._outputs, model.size(rows)
    count = min(
        max(WEIGHT_BUDGET // ((1 + outputs) * size**2), FEWEST_DRAWS), model.most_draws, 2 * model._most_pairs
    )
    if model.samples:
        # A sample of f's own values has no variance left, so the mean needs more of them.
        return model._at_samples(count * (LATENT_FACTOR if model._has_sites or model.is_deep else 1))
    if model.hierarchy is None:
        if model.weight_posterior is None:
            return [model]
        return [model.at_weights(weights) for weights in model.weight_draws(count)]
    count = 2 * min(
        max(HIERARCHY_BUDGET // (outputs * size**2), 1), MOST_PAIRS, model._most_pairs, model.most_draws
    )
    by_draw = zip(*(hierarchy.draws(model, count) for hierarchy in model._hierarchies), strict=True)
    models = [bind(model, chain(*bindings)) for bindings in by_draw]
    if model.weight_posterior is None:
        return models
    return [each.at_weights(each.weight_draws(count)[number]) for number, each in enumerate(models)]
