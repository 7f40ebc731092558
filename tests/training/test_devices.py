"""The meta device has no data, so a step that runs on it reads nothing back and makes no stray CPU tensor."""

import traceback

import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Categorical, Linear, Matern, Periodic
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import isolated


class HostCopies(TorchFunctionMode):
    """Notes each tensor made from Python numbers, which the meta device would let pass."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, data = function.__name__, args[-1] if args else None
        made = name in ("tensor", "as_tensor", "new_tensor") and not torch.is_tensor(data)
        indices = data if isinstance(data, tuple) else [data]
        if made or (name == "__getitem__" and any(isinstance(index, list) for index in indices)):
            self.found.append(traceback.format_stack(limit=4))
        return function(*args, **(kwargs or {}))


def assert_steps_on_meta(estimator, X, y):
    program = estimator.set_params(max_steps=0, device="cpu").fit(X, y).model_.to("meta")
    X, y = (tensor.to("meta") for tensor in estimator.to_tensors(X, y))
    with isolated(0, torch.device("cpu")):
        elbo = ELBO()
        elbo.bound(program.model, program.guide, X, y, 80)  # fills caches
        with HostCopies() as copies:
            loss = elbo.loss_and_grads(program.model, program.guide, X, y, 80)
            for q in elbo.collapsed:
                q.natural_step(0.25)
    assert loss.is_meta
    assert len(elbo.collapsed) == program._has_sites
    assert all(parameter.grad.is_meta for group in program._relative_rates().values() for parameter in group)
    assert not copies.found


def test_a_step_stays_on_the_device(model, data):
    if model.inference == "iterative":
        pytest.skip("conjugate gradients read their residuals back")
    if isinstance(model.inference, bk.engines.Vecchia):
        pytest.skip("neighbours are found on the host")
    assert_steps_on_meta(model, *data)


def mixed(wave):
    frame = pd.DataFrame(wave[0], columns=list("abc")).assign(site=list("pqrs") * 20)
    prior = bk.Parameter(1.0, prior=torch.distributions.LogNormal(0, 1))
    kernel = RBF(prior).on(["c", "a"]) * Categorical().on("site") + Linear() + Periodic(2.0).on("b")
    return kernel + ArcCosine() @ Matern(), frame, wave[1]


@pytest.mark.parametrize("inference", ["exact", "sparse", "features"])
def test_priors_columns_and_categories_stay_on_the_device(inference, wave):
    kernel, *data = mixed(wave)
    assert_steps_on_meta(bk.GPRegressor(kernel, inference=inference, n_inducing=16), *data)
