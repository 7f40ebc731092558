"""Many classes and many columns: the work and the tensors must not grow faster than they do."""

import numpy as np
import pytest
import torch
from conftest import all_features

import bayeskern as bk
from bayeskern.engines import Conditional
from bayeskern.likelihoods import Softmax
from bayeskern.likelihoods.mixture import log_density


def clusters(rows, classes, rng):
    y = np.arange(rows) % classes
    return 3 * rng.normal(size=(classes, 10))[y] + rng.normal(size=(rows, 10)), y


def softmax(classes):
    likelihood = Softmax()
    likelihood.n_classes = likelihood.n_latent = classes
    return likelihood


@pytest.mark.parametrize("classes", [3, 50, 200])
def test_a_softmax_keeps_one_value_for_each_row_and_class_and_agrees_with_sampling(classes):
    mean = (2 * torch.randn(40, 1, classes, dtype=torch.float64)).requires_grad_()
    variance, y, kept = 4 * torch.rand_like(mean), mean.argmax(-1), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        expected = softmax(classes).expected_log_prob(y, mean, variance.requires_grad_())
    assert max(kept) <= mean.numel()
    f = mean + variance.sqrt() * torch.randn(1000, 1, 1, classes, dtype=torch.float64)
    sampled = -torch.nn.functional.cross_entropy(f.flatten(0, 2), y.repeat(1000, 1)[:, 0])
    assert expected.mean().item() == pytest.approx(sampled.item(), abs=0.05)
    ours, theirs = (torch.autograd.grad(value, (mean, variance)) for value in (expected.mean(), sampled))
    for slope, reference in zip(ours, theirs, strict=True):
        assert (slope - reference).norm() < 0.35 * reference.norm()


def test_a_score_over_many_rows_takes_fewer_nodes_and_keeps_its_sum():
    mean, likelihood = 2 * torch.randn(1, 1500, 50, dtype=torch.float64), softmax(50)
    likelihood._initialised(y := bk.engines.Targets(torch.multinomial(mean[0].softmax(-1), 1)[:, 0]))
    score = log_density(likelihood, mean, torch.ones_like(mean), y)
    fine = likelihood.log_probabilities(*likelihood._latent(mean, torch.ones_like(mean))).log_softmax(-1)
    assert likelihood._for_scoring(1, 1500)._prediction_nodes <= 128
    assert score.mean().item() == pytest.approx(fine.gather(1, y.columns).mean().item(), abs=0.01)


class Seen(Exception):
    pass


class Spy(bk.Engine):
    def build(self, task):
        raise Seen(task.n_inducing, task.dtype)


@pytest.mark.parametrize(
    ("classes", "given", "expected"),
    [
        (10, {}, (256, torch.float64)),
        (200, {}, (144, torch.float32)),
        (200, {"n_inducing": 300, "dtype": "float64"}, (300, torch.float64)),
    ],
)
def test_only_usual_settings_give_way_to_many_classes(classes, given, expected, rng):
    with pytest.raises(Seen) as seen:
        bk.GPClassifier(inference=Spy(), **given).fit(*clusters(2400, classes, rng))
    assert seen.value.args == expected


def test_outputs_in_groups_give_the_same_fit(rng, monkeypatch):
    model, (X, y) = bk.GPClassifier(n_inducing=8, max_steps=3, random_state=0), clusters(60, 5, rng)
    together = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr("bayeskern.linalg.tiles.row_count", lambda width, device: 2)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), together, rtol=1e-8)


@pytest.mark.parametrize("largest", [0.5, 1.0, 1 + 1e-9])
def test_variances_are_right_where_the_data_explain_nothing(largest):
    """Rounding can leave q(v) a little wider than its prior."""
    rotation = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    covariance = rotation * rotation.new_tensor([largest, 0.3, 1e-4]) @ rotation.mT
    q = Conditional(
        torch.eye(3).double(), torch.zeros(1, 3).double(), torch.linalg.cholesky(covariance)[None]
    )
    torch.testing.assert_close(
        q.moments(torch.eye(3).double(), torch.ones(3))[1][:, 0], covariance.diagonal()
    )


def test_a_wide_table_gets_few_draws_and_no_steps_in_its_warps(rng, monkeypatch):
    monkeypatch.setattr("bayeskern.engines.closing.READ_VALUES", 2 * 20 * 50)
    monkeypatch.setattr("bayeskern.kernels.column_warps.MAX_BENT_COLUMNS", 40)
    X = rng.normal(size=(40, 1)) + 0.3 * rng.normal(size=(40, 50))
    model = bk.BayesianMKLRegressor(max_steps=10, random_state=0).fit(X[:20], X[:20].mean(1))
    assert model._posterior.draws == 2
    assert [part.curved for part in model.kernel_.modules() if hasattr(part, "curved")] == [[]]
    assert model.score(X[20:], X[20:].mean(1)) > 0.9


def test_a_large_deep_gp_keeps_its_few_draws_in_a_file(wave, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bayeskern.engines.deep.DRAWN_VALUES", 100)
        (model := bk.DeepGPRegressor(inference=all_features(), n_features=16, max_steps=2).fit(*wave)).save(
            tmp_path / "model"
        )
    assert model._posterior.draws == 8
    np.testing.assert_array_equal(bk.load(tmp_path / "model").predict(wave[0]), model.predict(wave[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "steps"), [(bk.GPClassifier, 2), (bk.BayesianMKLClassifier, 2), (bk.DeepGPClassifier, 100)]
)
def test_two_hundred_classes_are_learned(estimator, steps, rng):
    X, y = clusters(2600, 200, rng)
    assert estimator(max_steps=steps, random_state=0).fit(X[:2400], y[:2400]).score(X[2400:], y[2400:]) > 0.85
