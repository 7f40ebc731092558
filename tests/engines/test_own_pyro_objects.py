"""A user's own guide, optimiser, loss and weight prior; NUTS; and Pyro's vectorised particles."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small, with_slow
from pyro.infer import Predictive, Trace_ELBO, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from pyro.ops.stats import effective_sample_size
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import bayeskern as bk
from bayeskern.engines import Exact, Features, Sparse
from bayeskern.kernels import RBF, Linear


@pytest.fixture
def few(rng):
    X = rng.uniform(-3, 3, size=(12, 1))
    return X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=12)


def with_one_unknown(inference, **settings):
    kernel = bk.fixed(1.0) * RBF(bk.Parameter(1.0, prior=dist.LogNormal(0.0, 1.0)))
    given = {"noise_variance": bk.fixed(0.09), "mean": "zero", "random_state": 0}
    return bk.GPRegressor(kernel, inference=inference, **given, **settings)


def on_a_grid(X, y, new):
    """The exact posterior's mean and deviation, of the log lengthscale and of f at `new`."""
    logs, weights, moments = np.linspace(-4, 3, 400), [], []
    for log in logs:
        K, k = (np.exp(-0.5 * ((a - X.T) / np.exp(log)) ** 2) for a in (X, new))
        K = K + 0.09 * np.eye(len(X))
        weights.append(stats.multivariate_normal(cov=K).pdf(y) * stats.norm.pdf(log))
        mean, variance = k @ np.linalg.solve(K, y), 1 - k @ np.linalg.solve(K, k.T)
        moments.append([[log, mean.item()], [log**2, (mean**2 + variance).item()]])
    first, second = np.average(moments, 0, weights)
    return first, np.sqrt(second - first**2)


@pytest.mark.parametrize(
    "engine",
    [
        bk.engines.NUTS(400, 100),
        Exact(guide=AutoNormal),
        pytest.param(bk.engines.NUTS(400, 150, base=Sparse(), max_tree_depth=6), marks=pytest.mark.slow),
    ],
    ids=["nuts", "guide", "sparse-nuts"],
)
def test_sampled_parameters_and_predictions_are_those_of_quadrature(engine, few):
    model, new = with_one_unknown(engine).fit(*few), np.array([[4.0]])
    (log_mean, mean), (log_deviation, deviation) = on_a_grid(*few, new)
    logs = model.model_.samples["kernel.0.lengthscale"].log()
    assert model.fit_report_.converged
    # A normal guide leans towards the mode of a skewed posterior, and a chain has its Monte Carlo error.
    slack = 0.4 if engine.guide else 3 / float(effective_sample_size(logs.reshape(1, -1))) ** 0.5
    assert float(logs.mean()) == pytest.approx(log_mean, abs=slack * log_deviation)
    assert float(logs.std()) == pytest.approx(log_deviation, rel=0.3)
    np.testing.assert_allclose(
        model.predict(new, return_std=True, noise=False), [[mean], [deviation]], atol=0.1
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has not mixed")
def test_nuts_needs_no_priors_and_is_saved(wave, tmp_path):
    X, y = wave
    model = bk.BayesianMKLRegressor(
        [RBF().on(0), Linear().on(1)], inference=bk.engines.NUTS(50, 50, max_tree_depth=4), random_state=0
    )
    model.fit(X, y).save(tmp_path / "model")
    assert {"shares", "total", "likelihood.noise_variance"} <= model.model_.samples.keys()
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.4)
    assert "nuts inference, r hat" in repr(model.fit_report_)
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))


def test_a_chain_that_has_not_mixed_does_not_say_converged(wave):
    with pytest.warns(ConvergenceWarning, match="has not mixed"):
        model = bk.GPRegressor(inference=bk.engines.NUTS(20, 0, max_tree_depth=1), random_state=0).fit(*wave)
    assert not model.fit_report_.converged


def test_nuts_keeps_to_its_limits(wave):
    model = bk.GPRegressor(inference=bk.engines.NUTS(max_tree_depth=3), max_steps=20, random_state=0).fit(
        *wave
    )
    assert (model.fit_report_.steps, model.fit_report_.stopped_by) == (20, "max_steps")
    with pytest.warns(ConvergenceWarning, match="before NUTS had drawn samples"):
        assert model.set_params(max_steps=5).fit(*wave).score(*wave) > 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": pyro.optim.ClippedAdam({"lr": 0.05})},
        {"loss": TraceMeanField_ELBO()},
        pytest.param({"loss": Trace_ELBO(num_particles=2)}, marks=pytest.mark.slow),
    ],
    ids=["optimizer", "mean-field", "particles"],
)
@pytest.mark.parametrize("engine", with_slow([Exact, Sparse], {Exact}))
def test_another_optimiser_or_loss_finds_the_same_fit(engine, settings, wave):
    X, y = wave[0][:, :2], wave[1]
    ours, theirs = (
        bk.GPRegressor(RBF(), inference=engine(**given), n_inducing=24, random_state=0).fit(X, y)
        for given in ({}, settings)
    )
    assert theirs.fit_report_.converged
    assert np.sqrt(np.mean((ours.predict(X) - theirs.predict(X)) ** 2)) < 0.04
    assert theirs.noise_variance_ == pytest.approx(ours.noise_variance_, rel=0.35)


def test_the_steps_are_those_of_pyros_svi_with_the_given_optimiser(wave, monkeypatch):
    seen, step = [], bk.training.svi.SVI.step
    monkeypatch.setattr(bk.training.svi.SVI, "step", lambda svi, *a: seen.append(svi) or step(svi, *a))
    standing = Sparse(optimizer=pyro.optim.SGD({"lr": 1e-300}))
    model = bk.GPRegressor(RBF(0.7), inference=standing, max_steps=3).fit(*wave)
    assert (
        len(seen) == 3 and isinstance(seen[0], pyro.infer.SVI) and isinstance(seen[0]._elbo, pyro.infer.ELBO)
    )
    assert model.kernel_.parts[0].lengthscale.item() == pytest.approx(0.7)


@pytest.mark.parametrize(
    "model",
    [
        bk.GPRegressor(RBF(), inference=Sparse(16, guide=AutoMultivariateNormal)),
        bk.DeepGPRegressor(
            RBF(),
            inference=Features(16, guide=AutoNormal, frequencies="prior-fixed", last_layer="features"),
            hidden=(),
        ),
        pytest.param(
            bk.DeepGPRegressor(RBF(), inference=bk.engines.Inducing(8, guide=AutoNormal), hidden=(1,)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["sparse", "deep", "inducing"],
)
@pytest.mark.slow
def test_an_autoguide_takes_the_place_of_the_models_own(model, rng):
    X = rng.uniform(-2, 2, size=(200, 1))
    y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=200)
    low, high = (
        model.set_params(max_steps=400, random_state=0).fit(X[:100], y[:100]).predict_interval(X[100:])
    )
    assert np.abs(model.predict(X) - np.sin(X[:, 0])).mean() < 0.1
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.85
    assert not pyro.get_param_store().keys()


@pytest.mark.parametrize(
    ("engine", "error", "message"),
    [
        (Exact(guide=AutoNormal), ValueError, "no sample sites"),
        (Sparse(guide=lambda model: lambda *data: None), ValueError, "lacks .'whitened_values'"),
        (Sparse(optimizer=torch.optim.Adam), TypeError, "optimizer must be Pyro's"),
        (Sparse(loss="elbo"), TypeError, "loss must be a Pyro ELBO"),
        (Sparse(loss=pyro.infer.JitTrace_ELBO()), TypeError, "without Jit"),
        (Sparse(optimizer=pyro.optim.Adam({"lr": 0})), ValueError, "lr must be a number above 0"),
        (
            Sparse(optimizer=pyro.optim.StepLR({"optimizer": torch.optim.SGD, "optim_args": {}})),
            TypeError,
            "scheduler",
        ),
        (Sparse, TypeError, r"Call it: Sparse\(\)"),
    ],
)
def test_a_wrong_setting_is_explained(engine, error, message, wave):
    with pytest.raises(error, match=message):
        bk.GPRegressor(inference=engine, max_steps=2).fit(*wave)


@pytest.mark.parametrize(
    "prior", [dist.Gamma(400.0, 800.0), dist.Uniform(0.45, 0.55)], ids=["gamma", "uniform"]
)
def test_a_weight_prior_is_on_each_kernels_share_of_the_targets_variance(prior, wave):
    X, y = wave[0], 1000 * wave[1]
    model = bk.BayesianMKLRegressor(
        [RBF().on(0), RBF().on(2)], prior=prior, max_steps=100, random_state=0
    ).fit(X, y)
    np.testing.assert_allclose(model.kernel_weights_ / y.var(), 0.5, rtol=0.1)
    with pytest.raises(ValueError, match="needs positive values"):
        model.set_params(prior=dist.Normal(0.0, 1.0)).fit(X, y)


@pytest.mark.parametrize(
    "name",
    with_slow(
        ["gp-exact", "gp-sparse", "mkl-exact", "mkl-binary", "deep", "deep-inducing"],
        {"mkl-exact", "mkl-binary", "deep-inducing"},
    ),
)
def test_particles_may_be_vectorised(name, wave):
    model, (X, y) = small(name), wave
    if "gp" in name:
        model.set_params(kernel=RBF(bk.Parameter(1.0, prior=dist.LogNormal(0.0, 1.0))))
    y = y > 0 if "binary" in name else y
    program, data = model.fit(X, y).model_, model.to_tensors(X, y)
    one_by_one = [Trace_ELBO().loss(program.model, program.guide, *data) for _ in range(30)]
    loss = Trace_ELBO(num_particles=30, vectorize_particles=True, max_plate_nesting=1)
    together = loss.differentiable_loss(program.model, program.guide, *data)
    assert together.item() == pytest.approx(np.mean(one_by_one), abs=1e-6 + 1.5 * np.std(one_by_one))
    together.backward()
    assert all(parameter.grad.isfinite().all() for parameter in program.kernel.parameters())
    draws = Predictive(program.model, guide=program.guide, num_samples=3, parallel=True)(data[0])["y"]
    assert draws.squeeze().shape == (3, len(X))


class Embedding(bk.Kernel):
    standardize = True

    def __init__(self, columns):
        super().__init__()
        self.network = torch.nn.Linear(columns, 2).double()

    def forward(self, x, z):
        return (self.network(x)[..., None, :] - self.network(z)[..., None, :, :]).square().sum(-1).neg().exp()


@pytest.mark.parametrize("inference", ["features", "inducing"])
def test_a_kernel_with_a_network_works_in_a_deep_gp_given_a_kernel_for_each_layer(inference, wave):
    model = bk.DeepGPRegressor(Embedding(3), hidden=(2,), inference=inference, max_steps=200, random_state=0)
    with pytest.raises(ValueError, match=r"layer 2 cannot read its 5 inputs.*a kernel for each layer"):
        model.fit(*wave)
    with pytest.raises(ValueError, match="makes 2 layers, but there are 3 kernels"):
        model.set_params(kernel=[Embedding(3), "RBF", "RBF"]).fit(*wave)
    assert model.set_params(kernel=[Embedding(3), Embedding(5)]).fit(*wave).score(*wave) > 0.8


@pytest.mark.parametrize("inference", ["features", "inducing"])
def test_the_terms_of_a_deep_gp_are_named_after_its_last_kernel(inference, wave):
    model = bk.DeepGPRegressor(["RBF", bk.kernels.Matern() + Linear()], inference=inference, max_steps=2)
    assert list(model.fit(*wave).predict_components(wave[0])) == ["Matern", "Linear"]


def test_an_autoguide_starts_from_the_models_own_fit(rng):
    X = rng.uniform(-3, 3, size=(100, 1))
    f, noise = 1e4 * np.sin(8 * X[:, 0]), bk.Parameter(1e6, prior=dist.LogNormal(13.8, 1.0))
    model = bk.GPRegressor(RBF(), noise_variance=noise, inference=Exact(guide=AutoNormal), random_state=0)
    model.fit(X, f + 1e3 * rng.normal(size=100))
    assert model.noise_variance_ == pytest.approx(1e6, rel=0.4)
    assert np.abs(model.predict(X) - f).mean() < 1e3


def test_a_learning_rate_that_has_died_away_is_not_convergence(wave):
    with pytest.warns(ConvergenceWarning, match="leave lrd out"):
        bk.GPRegressor(inference=Exact(optimizer=pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.9}))).fit(*wave)


def test_each_kernel_keeps_to_its_own_range_of_a_batched_prior(wave):
    (X, y), low, high = wave, torch.tensor([2.0, 0.0]), torch.tensor([3.0, 0.01])
    model = bk.BayesianMKLRegressor([RBF(), RBF()], prior=dist.Uniform(low, high), max_steps=30).fit(X, y)
    assert (low.numpy() < model.kernel_weights_ / y.var()).all()
    assert (model.kernel_weights_ / y.var() < high.numpy()).all()


def test_the_priors_that_nuts_assumes_do_not_reach_a_warm_start(few):
    model = bk.GPRegressor(RBF(), inference="nuts", max_steps=20, warm_start=True, random_state=0).fit(*few)
    model.set_params(inference="exact", max_steps=99).fit(*few)  # for point estimates
    fresh = bk.GPRegressor(RBF(), max_steps=99).fit(*few)
    assert model.log_marginal_likelihood_ == pytest.approx(fresh.log_marginal_likelihood_, abs=1e-3)
