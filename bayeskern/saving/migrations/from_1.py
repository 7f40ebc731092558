"""Format 1 named each class by its module, and held its attributes as they were. This gives them records."""

from typing import Any

from torch import Tensor

from bayeskern.saving.migrations import bayesian_1
from bayeskern.saving.migrations.nodes import Node, Record, listed

# The classes whose record, or `saved_as`, is not their name.
NAMES = {
    "bayeskern.estimators.gaps:Gaps": "MissingValues",
    "bayeskern.estimators.machines.cca:_SecondView": "SecondView",
    "bayeskern.estimators.machines.ica:_Sources": "Sources",
    "bayeskern.estimators.machines.rvm:_Moderated": "ModeratedLogits",
    "bayeskern.estimators.machines.rvm:_Variance": "RelevanceVariance",
    "bayeskern.kernels.arccosine:_RectifiedPowers": "ArcCosineFeatures",
    "bayeskern.kernels.composition:_Chain": "ComposedFeatures",
    "bayeskern.kernels.features:Exact": "ExactFeatures",
    "bayeskern.kernels.features:Nystrom": "NystromFeatures",
    "bayeskern.kernels.features:OnInputs": "TransformedFeatures",
    "bayeskern.kernels.product:_AddedPhases": "FourierProductFeatures",
    "bayeskern.kernels.product:_Kronecker": "KroneckerFeatures",
    "bayeskern.kernels.row_store:_Dense": "DenseRows",
    "bayeskern.kernels.row_store:_Sparse": "SparseRows",
    "bayeskern.kernels.stationary:_StationaryFeatures": "StationaryFeatures",
    "bayeskern.kernels.sum:Concatenated": "SumFeatures",
    "bayeskern.kernels.wrappers:_UnitDiagonal": "NormalizedFeatures",
    "bayeskern.mkl.calibration:Calibration": "SigmoidCalibration",
    "bayeskern.models.basis:Features": "RandomWeights",
    "bayeskern.models.deep_inducing:InducingDeepGP": "helper:InducingDeepGP:bayeskern_engines",
    "bayeskern.models.evidence:Evidence": "Sites",
    "bayeskern.models.inducing_layers:HiddenLayer": "helper:InducingLayer:bayeskern_engines",
    "bayeskern.models.inducing_layers:Offsets": "helper:InducingOffsets:bayeskern_engines",
    "bayeskern.models.iterative:IterativeGP": "helper:IterativeGP:bayeskern_engines",
    "bayeskern.models.likelihoods.additive:Gaussian": "likelihoods:Gaussian:bayeskern",
    "bayeskern.models.likelihoods.additive:PerColumn": "torch:ModuleList:torch",
    "bayeskern.models.likelihoods.additive:StudentT": "likelihoods:StudentT:bayeskern_likelihoods",
    "bayeskern.models.likelihoods.classes:Bernoulli": "likelihoods:Bernoulli:bayeskern",
    "bayeskern.models.likelihoods.classes:Softmax": "likelihoods:Softmax:bayeskern",
    "bayeskern.models.likelihoods.counts:Poisson": "likelihoods:Poisson:bayeskern_likelihoods",
    "bayeskern.models.shared_root:SharedRoot": "helper:SharedRoot:bayeskern_engines",
    "bayeskern_deep.expectation:_Units": "helper:ExpectationFeatures:bayeskern_deep",
    "bayeskern_deep.spectral_mixture:_Waves": "helper:SpectralFeatures:bayeskern_deep",
    "bayeskern_deep.wide:_HiddenUnits": "helper:WideFeatures:bayeskern_deep",
}
OUR_PACKAGES = ("bayeskern", "bayeskern_deep", "bayeskern_structured")  # those that had private attributes

# The private attributes, whose fields have the same names without the underscore.
PRIVATE = (
    "_calibration _centre _diagonals _discriminants _expansion _features _fitted_on _logits _margins _mean "
    "_n_features_out _parts _phrase _plain _posterior _probe _reference_rows _row_weights _scale _second "
    "_sharpness _sources _structure _variance _variates _weights"
)
FIELDS = {name: name[1:] for name in PRIVATE.split()}
# The private attribute that another plugin's kernel inherits. A dot marks that kernel's own of the same name.
KERNEL_FIELDS = {"_fitted_on": "fitted_on", "fitted_on": ".fitted_on"}
SLOTS = {"_parameters": "p", "_buffers": "b", "_modules": "m"}


def migrated(nodes: list[Any], tensors: dict[str, Tensor]) -> tuple[list[Any], dict[str, Tensor]]:
    values: list[Any] = []
    for tag, *references in nodes:
        parts = [values[part[0]] if isinstance(part, list) else part for part in references]
        if tag == "object":
            values.append(_record(*parts))
        else:
            values.append(Node(tag, [tensors[parts[0]]] if tag == "stored" else parts))
    return listed(values[-1])


def _record(full_name: str, attributes: Node, is_constructed: bool) -> Record:
    kind, module, name = full_name.split(":")
    state, package = attributes.as_dict(), module.partition(".")[0]
    usual = name if (kind, package) == ("helper", "bayeskern") else f"{kind}:{name}:{module}"
    record = Record(NAMES.get(f"{module}:{name}", usual), state, is_constructed=is_constructed)
    if "_modules" in state:
        _open_module(record)
    is_estimator = {"_columns", "kernel_"} <= state.keys()
    if package in OUR_PACKAGES or is_estimator:
        record.rename(FIELDS)
    elif record.arguments is not None:
        record.rename(KERNEL_FIELDS)
    if is_estimator:
        _gather_schema(record)
    if is_estimator and "posterior" in record.fields:
        bayesian_1.migrate(record)
    return record


def _open_module(record: Record) -> None:
    """Torch's three dicts become fields with roles."""
    state = record.fields
    record.training, record.arguments = state.pop("training"), state.pop("_arguments", None)
    transient = state.pop("_non_persistent_buffers_set").parts
    for slot, role in SLOTS.items():
        state |= (held := state.pop(slot).as_dict())
        record.roles |= {name: "t" if name in transient else role for name in held}


def _gather_schema(estimator: Record) -> None:
    fields = estimator.fields
    labels, missing = fields.pop("_labels", None), fields.pop("_gaps", None)
    fields["schema"] = Record(
        "Schema", {"columns": fields.pop("_columns"), "labels": labels, "missing": missing}
    )
