"""A likelihood and an engine written outside the core, on public names, work wherever our own do."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

import bayeskern as bk
from bayeskern.kernels import RBF, Linear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class Waiting(bk.Likelihood):
    def distribution(self, f):
        return torch.distributions.Exponential((-f).exp())


class Laplace(bk.Likelihood):
    def __init__(self, scale=None):
        super().__init__()
        self.scale = bk.Parameter.of(scale, "scale")

    def distribution(self, f):
        return torch.distributions.Laplace(f, self.scale)


class Logit(bk.Likelihood):
    tasks = ("classification",)

    def distribution(self, f):
        return torch.distributions.Bernoulli(logits=f)


class DenseGP(bk.engines.Model):
    """The textbook GP, for one column with Gaussian noise."""

    batch_size = None

    def covariance(self, x, y):
        return self.kernel(x, x) + self.likelihood.noise(**y.known) * torch.eye(len(x))

    def generate(self, x, y, rows):
        pyro.sample("y", dist.MultivariateNormal(self.mean(x)[:, 0], self.covariance(x, y)), obs=y.values)

    def process(self, x, y):
        return DenseProcess(self, x, y)


class DenseProcess(bk.engines.Process):
    def __init__(self, model, x, y):
        super().__init__()
        residual = y.columns - model.mean(x)
        self.kernel, self.x, (factor, _) = model.kernel, x, bk.linalg.cholesky(model.covariance(x, y))
        self.conditional = bk.engines.Conditional(factor, bk.linalg.solve_lower(factor, residual).mT)

    def joint(self, x):
        yield self.conditional.joint(self.kernel(x, self.x), self.kernel(x, x))

    def components(self, x):
        terms = [self.conditional.moments(k(x, self.x), k.diag(x)) for k in self.kernel.summands]
        return [(mean[None], variance[None]) for mean, variance in terms]


class Dense(bk.Engine):
    def check(self, task):
        task.require_gaussian_noise(self)

    def build(self, task):
        return DenseGP(task)


class Plugin:
    @bk.hookimpl
    def bayeskern_likelihoods(self):
        return [Waiting, Laplace, Logit]

    @bk.hookimpl
    def bayeskern_engines(self):
        return [Dense]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(bk.registry, "_catalogue", bk.registry.Catalogue())
    bk.register(Plugin())


@pytest.fixture
def waits(rng):
    X = rng.uniform(-2, 2, size=(700, 1))
    mean = 50 * np.exp(np.sin(2 * X[:, 0]))
    return X, rng.exponential(mean), mean


ESTIMATORS = {
    "gp": lambda **given: bk.GPRegressor(n_inducing=16, max_steps=100, **given),
    "deep": lambda **given: bk.DeepGPRegressor(RBF(), n_features=32, max_steps=400, **given),
    "inducing": lambda **given: bk.DeepGPRegressor(
        inference="inducing", n_inducing=16, max_steps=100, **given
    ),
    "mkl": lambda **given: bk.BayesianMKLRegressor([RBF(), Linear()], n_inducing=16, max_steps=100, **given),
    "default": lambda **given: bk.BayesianMKLRegressor(n_inducing=16, max_steps=60, **given),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_likelihood_of_one_method_fits_gives_intervals_and_is_saved(name, waits, tmp_path):
    X, y, mean = waits
    model = ESTIMATORS[name](likelihood="waiting", random_state=0).fit(X[:400], y[:400])
    new, new_y = X[400:], y[400:]
    low, high = model.predict_interval(new, 0.9)
    assert low.min() > 0
    assert np.mean((low <= new_y) & (new_y <= high)) == pytest.approx(0.9, abs=0.05)
    assert model.log_density(new, new_y).mean() > stats.expon.logpdf(new_y, scale=mean[400:]).mean() - 0.06
    model.save(tmp_path / "model")
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict_interval(new, 0.9), (low, high), rtol=1e-9)


def test_its_predictions_are_the_integrals_over_f(waits):
    X, y, _ = waits
    model = ESTIMATORS["gp"](likelihood=Waiting(), random_state=0).fit(X[:30], y[:30])
    mean, variance = (moment.item() for moment in model._posterior.marginals(torch.tensor([[0.3]]).double()))
    f = stats.norm(mean, variance**0.5)

    def expected(function):
        return integrate.quad(lambda t: function(np.exp(t)) * f.pdf(t), *f.interval(1 - 1e-12))[0]

    assert model.predict([[0.3]])[0] == pytest.approx(expected(lambda scale: scale), rel=1e-6)
    density = expected(lambda scale: stats.expon.pdf(70, scale=scale))
    assert model.log_density([[0.3]], [70])[0] == pytest.approx(np.log(density), abs=1e-4)
    (low,), (high,) = model.predict_interval([[0.3]])
    levels = [expected(lambda scale, end=end: stats.expon.cdf(end, scale=scale)) for end in (low, high)]
    assert levels == pytest.approx([0.025, 0.975], abs=2e-4)


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_a_likelihoods_parameter_is_learned_in_any_units(unit, rng):
    X = rng.uniform(-2, 2, size=(400, 1))
    y = unit * (5 + np.sin(2 * X[:, 0]) + rng.laplace(0, 0.2, 400))
    model = bk.GPRegressor(likelihood=Laplace(), n_inducing=16, random_state=0).fit(X, y)
    assert model.likelihood_.scale.item() == pytest.approx(0.2 * unit, rel=0.15)
    assert np.abs(model.predict(X) / unit - 5 - np.sin(2 * X[:, 0])).mean() < 0.05


def test_a_likelihood_of_classes_gives_probabilities(rng):
    X = rng.uniform(-2, 2, size=(500, 1))
    p = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = bk.GPClassifier(likelihood="logit", n_inducing=8, max_steps=100, random_state=0)
    assert np.abs(model.fit(X, rng.uniform(size=500) < p).predict_proba(X)[:, 1] - p).mean() < 0.04


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bk.GPRegressor(likelihood="waiting"), "at row 1"),
        (bk.GPRegressor(likelihood="waiting", noise_variance=0.1), "has no noise_variance"),
        (bk.GPRegressor(likelihood="laplace", inference="dense"), "'dense' needs Gaussian noise"),
        (bk.GPRegressor(likelihood="logit"), "no meaning for regression. These do: .*Waiting"),
        (bk.DeepGPRegressor(inference="dense"), "cannot fit a deep model. These do: .*Features"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2]], [1.0, -1.0, 2.0])


def test_an_engine_reaches_the_exact_gp_and_is_saved(wave, tmp_path):
    X, y = wave
    dense, exact = (bk.GPRegressor(inference=name, max_steps=0).fit(X, y) for name in ("DENSE", "exact"))
    np.testing.assert_allclose(*(m.predict(X + 0.5, return_std=True) for m in (dense, exact)), atol=1e-6)
    dense, exact = (model.set_params(max_steps=None).fit(X, y) for model in (dense, exact))
    assert dense.fit_report_.converged and dense.fit_report_.inference == "dense"
    assert min(dense.fit_report_.losses) == pytest.approx(min(exact.fit_report_.losses), abs=0.5)
    dense.save(tmp_path / "model")
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict_interval(X), dense.predict_interval(X))


@pytest.mark.slow
def test_that_engine_passes_the_kit_and_fits_the_default_model(wave):
    bk.testing.check_engine(Dense())
    assert (
        bk.BayesianMKLRegressor(inference="dense", max_steps=50, random_state=0).fit(*wave).score(*wave) > 0.9
    )


def test_names_are_listed_and_settings_are_reached_through_them():
    assert bk.likelihoods.Waiting is Waiting and "Dense" in bk.available("engines")
    model = bk.GPRegressor(inference="sparse", likelihood="laplace")
    model.set_params(inference__n_inducing=2, likelihood__scale=bk.fixed(3.0), max_steps=1)
    model.fit([[0], [1], [2]], [0.0, 1.0, 1.0])
    assert (model.model_.size(3), model.likelihood_.scale.item()) == (2, 3.0)


@pytest.mark.parametrize("cls", [torch.nn.Linear, dict, DenseGP])
def test_a_class_of_no_known_kind_is_refused(cls):
    with pytest.raises(TypeError, match="is not a kernel, a likelihood, an engine"):
        bk.register(cls)


class WithoutKnownNoise(DenseGP):
    def covariance(self, x, y):
        return super().covariance(x, bk.engines.Targets(y.values))


class WithoutGuide(DenseGP):
    def generate(self, x, y, rows):
        pyro.sample("unguided", dist.Normal(0.0, 1.0))
        super().generate(x, y, rows)


class WithStoredParameter(DenseGP):
    def approximate(self, given):
        pyro.param("loc", torch.zeros(()))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (WithoutKnownNoise, "ignores y.known"),
        (WithoutGuide, "unguided"),
        (WithStoredParameter, "neither trained"),
    ],
)
def test_an_engine_that_would_be_silently_wrong_is_caught(faulty, message, monkeypatch):
    monkeypatch.setattr(Dense, "build", lambda self, task: faulty(task))
    with pytest.raises(AssertionError, match=message):
        bk.testing.check_engine(Dense())


def test_a_distribution_without_a_mean_says_so(waits):
    class Skewed(bk.Likelihood):
        def distribution(self, f):
            return dist.TransformedDistribution(dist.Normal(f, 1.0), dist.transforms.ExpTransform())

    model = bk.GPRegressor(likelihood=Skewed(), max_steps=2, n_inducing=4).fit(*waits[:2])
    with pytest.raises(NotImplementedError, match="TransformedDistribution has no mean"):
        model.predict([[0.0]])
