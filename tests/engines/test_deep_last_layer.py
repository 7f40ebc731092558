"""The deep GP on small tables, far from its rows, and on wide classes."""

import numpy as np
import pytest
import torch
from conftest import all_features, elbo
from pyro.infer import Predictive
from scipy import stats
from sklearn.datasets import load_digits, make_classification

import bayeskern as bk
from bayeskern.engines import builtin, collapsed
from bayeskern.kernels import RBF, ArcCosine, Linear
from bayeskern.kernels.arccosine import FirstDegree, arc_cosine
from bayeskern.training.isolation import isolated


def sine(rows, rng):
    X = rng.uniform(-3, 3, (rows, 1))
    return X, np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=rows)


def rmse(model, X, y):
    return np.mean((model.predict(X) - y) ** 2) ** 0.5


def test_fifty_rows_of_a_sine_fit_as_in_a_shallow_gp(rng):
    (X, y), (new, new_y), far = sine(50, rng), sine(1000, rng), [[-8.0], [4.0], [6.0]]
    deep, shallow = bk.DeepGPRegressor(random_state=0).fit(X, y), bk.GPRegressor(ArcCosine()).fit(X, y)
    low, high = deep.predict_interval(new)
    assert deep.fit_report_.converged
    assert deep.fit_report_.inference == "features"
    assert rmse(deep, new, new_y) < 1.1 * rmse(shallow, new, new_y)
    assert np.mean((low < new_y) & (new_y < high)) > 0.9
    ours, theirs = (model.predict(far, return_std=True, noise=False)[1] for model in (deep, shallow))
    assert (ours > theirs / 2).all()


def test_with_no_hidden_layer_it_is_the_shallow_gp(wave):
    deep, shallow = bk.DeepGPRegressor(hidden=()).fit(*wave), bk.GPRegressor(ArcCosine()).fit(*wave)
    np.testing.assert_allclose(*(model.predict(wave[0] + 1, return_std=True) for model in (deep, shallow)))


def test_the_bound_is_the_marginal_likelihood_at_a_draw_less_the_divergence(wave):
    kernel = ArcCosine(1, 0.5, 1.0)  # given values have no pooling prior
    fitted = bk.DeepGPRegressor(kernel, hidden=(2,), n_features=8, max_steps=5, device="cpu").fit(*wave)
    program, (X, y) = fitted.model_, fitted.to_tensors(*wave)
    fields = program.hierarchy.frequencies, program.hierarchy.weights
    with torch.no_grad():
        with isolated(0, X.device):
            bound = -elbo(program, X, y, 80).loss()
        with isolated(0, X.device):
            omega, W = (q.split(q.loc + q.scale * torch.randn_like(q.loc))[0] for q in fields)
        first = fitted.kernel_
        rows = torch.cat(
            [(X - X.mean(0)) * first.weight_variance.sqrt(), first.bias_variance.sqrt().expand(80, 1)], 1
        )
        h = (first.weights * 2 / 8).sqrt() * (rows @ omega).relu() @ W
        K = program.last_kernel.gram(np.c_[h, stats.zscore(wave[0])])
        normal = stats.multivariate_normal(program.mean(X)[:, 0], K + fitted.noise_variance_ * np.eye(80))
        divergence = sum(((q.loc**2 + q.scale**2 - 1) / 2 - q.scale.log()).sum() for q in fields)
    assert bound.item() == pytest.approx(normal.logpdf(wave[1]) - divergence.item())


def test_a_sparse_last_layer_on_every_row_is_the_exact_one(wave, monkeypatch):
    X, y = (part[:30] for part in wave)
    model = bk.DeepGPRegressor(RBF() + Linear(), n_features=8, max_steps=0, dtype="float64", random_state=0)
    exact = model.fit(X, y).predict(X + 0.3)
    monkeypatch.setattr(collapsed, "EXACT_ROWS", 0)
    assert isinstance(model.fit(X, y).model_, bk.engines.SparseGP)
    np.testing.assert_allclose(model.predict(X + 0.3), exact, atol=0.05)


def test_a_warm_start_outgrows_its_exact_last_layer_and_keeps_the_hidden_ones(wave, monkeypatch):
    X, y = wave
    monkeypatch.setattr(collapsed, "EXACT_ROWS", 40)
    monkeypatch.setattr(builtin, "KERNEL_ROWS", 60)
    model = bk.DeepGPRegressor(n_features=8, max_steps=30, warm_start=True, random_state=0)
    before = model.fit(X[:40], y[:40]).model_.hierarchy.weights.loc.clone()
    program = model.set_params(max_steps=0).fit(X, y).model_
    assert isinstance(program, bk.engines.SparseGP)
    torch.testing.assert_close(program.hierarchy.weights.loc, before)
    assert model.score(X[40:], y[40:]) > 0.9


@pytest.mark.parametrize("hidden", [(), (2,)])
def test_an_exact_last_layer_takes_minibatches_and_simulates_its_posterior(hidden, wave):
    fitted = bk.DeepGPRegressor(hidden=hidden, n_features=8, max_steps=40, random_state=0).fit(*wave)
    program, (X, y) = fitted.model_, fitted.to_tensors(*wave)

    def loss(*batch):
        with isolated(0, X.device):
            return elbo(program, *batch, 80).loss().item()

    assert np.mean([loss(X[k::4], y[k::4]) for k in range(4)]) == pytest.approx(loss(X, y), abs=1)
    with isolated(0, X.device):
        draws = Predictive(program.model, guide=program.guide, num_samples=40)(X[:9] + 0.1)["y"]
    np.testing.assert_allclose(draws.mean(0).cpu(), fitted.predict(wave[0][:9] + 0.1), atol=0.2)


def test_intervals_stay_narrow_when_a_warm_start_on_few_rows_turns_sparse(rng):
    X, y = sine(40, rng)
    model = bk.DeepGPRegressor(hidden=(), warm_start=True, random_state=0)
    before = model.fit(X, y).predict(X, return_std=True)[1].mean()
    after = model.set_params(batch_size=10, max_steps=2).fit(X, y).predict(X, return_std=True)[1].mean()
    assert isinstance(model.model_, bk.engines.SparseGP)
    assert after < 1.5 * before


def test_a_subclass_of_the_engine_is_not_bypassed(wave):
    class Refusing(bk.engines.Features):
        def check(self, task):
            raise ValueError("refused")

    with pytest.raises(ValueError, match="refused"):
        bk.DeepGPRegressor(inference=Refusing()).fit(*wave)


def test_an_unknown_last_layer_is_refused(wave):
    with pytest.raises(ValueError, match=r"last_layer.*'kernel'"):
        bk.DeepGPRegressor(inference=bk.engines.Features(last_layer="exact")).fit(*wave)


@pytest.mark.slow
def test_depth_beats_the_shallow_gp_on_an_edge(rng):
    X = rng.uniform(-1, 1, (1400, 2))
    y = np.sign(X[:, 0] + X[:, 1] ** 2 - 0.3) + 0.1 * rng.normal(size=1400)
    deep, shallow = (m.fit(X[:400], y[:400]) for m in (bk.DeepGPRegressor(random_state=0), bk.GPRegressor()))
    assert rmse(deep, X[400:], y[400:]) < rmse(shallow, X[400:], y[400:])


def test_learned_features_are_unsure_far_from_their_rows_and_only_there(rng):
    (X, y), far = sine(1000, rng), np.array([[-8.0], [4.0], [6.0]])
    engine = bk.engines.Features(32, last_layer="features")
    deep = bk.DeepGPRegressor(inference=engine, hidden=(2,), max_steps=600, random_state=0).fit(X, y)
    shallow = bk.GPRegressor(ArcCosine()).fit(X[:300], y[:300])
    ours, theirs = (model.predict(far, return_std=True, noise=False)[1] for model in (deep, shallow))
    assert (ours > theirs / 2).all()
    assert np.median(deep.predict(X, return_std=True, noise=False)[1]) < 0.1
    covariance = deep.predict(np.r_[far, X[:5]], return_cov=True, noise=False)[1]
    np.testing.assert_allclose(covariance.diagonal()[:3], ours**2)
    assert np.linalg.eigvalsh(covariance).min() > -1e-9


def vicinity_of(X, y):
    model = bk.DeepGPClassifier(inference=all_features(), n_features=8, max_steps=0).fit(X, y)
    return model.model_.vicinity


def test_only_wide_classes_that_cluster_get_noise_and_it_follows_the_units(rng):
    X, y = (part[:400] for part in load_digits(return_X_y=True))
    wide = np.c_[X, X**2]
    units = 10 ** rng.uniform(-3, 3, 128)
    plain = vicinity_of(wide, y)
    np.testing.assert_allclose(vicinity_of(wide * units + 1, y), plain * torch.tensor(units), rtol=1e-6)
    assert ((plain > 0).numpy() == (np.ptp(wide, axis=0) > 0)).all()
    assert vicinity_of(X[:, 20:50], y) is None
    assert vicinity_of(*make_classification(400, 100, random_state=0)) is None


def test_the_first_degree_has_the_values_and_gradient_of_the_general_formula(rng):
    u, v = (torch.tensor(rng.normal(size=(rows, 3)), requires_grad=True) for rows in (4, 5))
    assert torch.autograd.gradcheck(FirstDegree.apply, (u, v))
    awkward = torch.cat([u, -2 * u[:1], 0 * u[:1]])
    squares, weights = awkward.square().sum(1), torch.tensor(rng.normal(size=(6, 6)))
    matrices = (
        FirstDegree.apply(awkward, awkward),
        arc_cosine(squares[:, None], squares, awkward @ awkward.mT, 1),
    )
    results = [(K, *torch.autograd.grad((K * weights).sum(), awkward, retain_graph=True)) for K in matrices]
    torch.testing.assert_close(*results, atol=1e-6, rtol=0)
