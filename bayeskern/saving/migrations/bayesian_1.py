"""Format 1's Bayesian models, likelihoods and six kinds of posterior, as format 2 has them."""

import copy
import math
import operator
from typing import Any

from bayeskern.saving.migrations.nodes import Node, Record, changed


def migrate(estimator: Record) -> None:
    """Its parts already have their records' names."""
    fields = estimator.fields
    fingerprints = fields["structure"].fields["arguments"].as_dict()
    # The estimator's noise variance belongs to the likelihood, unless it is one for each row.
    noise = None if fingerprints.get("noise_variance", "None") == "None" else fields["noise_variance"]
    for model in (fields["model_"], fields["posterior"].fields["model"]):
        _model(model)
        _likelihood(model.fields["likelihood"], copy.deepcopy(noise))
    fields["likelihood_"] = copy.deepcopy(fields["model_"].fields["likelihood"])
    fields["posterior"] = _posterior(fields["posterior"], fields["reference_rows"])
    # A module's fingerprint depends on the code, so `None` has it worked out again.
    fields["structure"].fields["arguments"] = {
        name: None if text != "None" and isinstance(fields[name], Node | Record) else text
        for name, text in fingerprints.items()
    }


def _model(model: Record) -> None:
    model.drop("recipe", "_holders")
    model.rename({"evidence": "sites"})
    model.fields["samples"] = {}
    if "is_warm" in model.fields:  # an iterative GP
        model.fields["solutions"] = {}
    if (weights := model.fields["weight_posterior"]) is not None:
        weights.fields["prior"] = weights.fields["prior"].name.lower()


def _likelihood(likelihood: Record, noise: Any) -> None:
    fields, name = likelihood.fields, likelihood.name.split(":")[1]
    outputs, known = fields.pop("n_outputs", 1), fields.pop("known", None)
    likelihood.arguments = {"noise_variance": noise} if "noise_variance" in fields else {}
    likelihood.roles |= {"baseline": "b", "known": "v"}
    fields |= {"columns": outputs, "known": {} if known is None else {"noise_variance": known}}
    if name == "Bernoulli":
        fields["n_classes"] = 2
    if name == "Softmax":
        fields |= {"columns": 1, "n_classes": outputs, "n_latent": outputs}
    if "nodes" in fields:  # the baseline of classes was kept on the CPU
        fields["baseline"].parts[2] = fields["nodes"].parts[2]
        likelihood.drop("nodes", "node_weights", "fine_nodes")


def _posterior(old: Record, some_rows: Node) -> Record:
    calibration = {"gain": 1.0, "excess": 0.0, "curve": None}
    while old.name == "Adjusted":  # at most one for the default model, inside one for a guarded network
        calibration["gain"] *= old.fields["gain"]
        calibration["excess"] += old.fields["variance"]
        calibration["curve"] = calibration["curve"] or old.fields["curve"]
        old = old.fields["inner"]
    model = old.fields["model"]
    known = model.fields["likelihood"].fields["known"]
    if old.name == "IterativePosterior":
        model.fields["solutions"] = _solutions(old.fields)
        # The targets were not kept, and with the solutions they are not needed.
        x, y = old.fields["x"], changed(old.fields["alphas"], lambda alphas: math.nan * alphas[0].squeeze(1))
    elif "sites" in model.fields or "layers" in model.fields:  # these predict without the rows
        x, y = changed(some_rows, lambda x: x[:0]), changed(some_rows, lambda x: x[:0, 0])
        known = {}
    else:
        x, y = old.fields["data"].parts
        y = changed(y, lambda y: y[..., 0].squeeze(1)) if known else y  # the variances were stacked on it
    targets = Record("Targets", {"values": y, "known": dict(known)})
    return Record(
        "Posterior", {"model": model, "x": x, "y": targets, "calibration": Record("Calibration", calibration)}
    )


def _solutions(old: dict[str, Any]) -> dict[int, Record]:
    """One for each draw of the kernels' weights."""
    return {
        draw: Record(
            "helper:IterativeSolution:bayeskern_engines",
            {
                "alpha": changed(old["alphas"], operator.itemgetter(draw)),
                "log_density": log_density,
                "residual": old["residual"],
                "iterations": old["iterations"],
            },
        )
        for draw, log_density in enumerate(old["log_densities"].parts)
    }
