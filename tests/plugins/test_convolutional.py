import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

import bayeskern as bk
from bayeskern_deep.convolutional import ConvolutionalKernelNetwork as Network
from bayeskern_deep.patch_layer import InverseRoot, PatchLayer

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:500], DIGITS.target[:500]


def small(**settings):
    return Network(filters=(6, 12), **settings)


def patch_kernel(p, q, bandwidth):
    lengths = np.linalg.norm(p) * np.linalg.norm(q)
    return lengths * np.exp((np.sum(p * q) / lengths - 1) / bandwidth**2) if lengths else 0.0


def test_conformance(rng):
    colour = rng.random((12, 4, 5, 3))
    bk.testing.check_kernel(Network())
    bk.testing.check_kernel(small(), list(colour))
    bk.testing.check_kernel(small().trained_on(colour, random_state=0), colour.reshape(12, -1))


def test_without_a_ridge_a_layer_is_exact_on_its_filters(rng):
    layer = PatchLayer(5, 1, 1, bandwidth=0.7, ridge=0.0)
    layer.cluster(torch.tensor(rng.normal(size=(50, 4))))
    patches = torch.cat([3 * layer.filters, torch.tensor(rng.normal(size=(4, 4)))])
    psi = layer(patches[:, :, None, None]).flatten(1).numpy()
    exact = np.array([[patch_kernel(p, q, 0.7) for q in patches.numpy()] for p in patches.numpy()])
    np.testing.assert_allclose((psi @ psi.T)[:5], exact[:5], atol=1e-10)
    assert np.linalg.eigvalsh(exact - psi @ psi.T)[0] > -1e-10  # elsewhere it is a projection


def test_with_every_patch_as_a_filter_it_is_the_sum_over_pairs_of_patches(rng):
    images = rng.normal(size=(2, 4, 3, 2))
    kernel = Network(24, patch_size=3, pooling=2, bandwidth=0.8, ridge=0).trained_on(images, random_state=0)
    scaled = (images - kernel.background.numpy()) / float(kernel.contrast)
    padded = np.pad(scaled, [(0, 0), (1, 1), (1, 1), (0, 0)])
    places = np.array(list(itertools.product(range(4), range(3))))
    left, right = ([image[i : i + 3, j : j + 3] for i, j in places] for image in padded)
    pairs = np.array([[patch_kernel(p, q, 0.8) for q in right] for p in left])
    centres = itertools.product([0.5, 2.5], [0, 2])
    pools = [np.exp(-((places - centre) ** 2).sum(1) / 2) for centre in centres]
    assert kernel.gram(images)[0, 1] == pytest.approx(sum(w @ pairs @ w / w.sum() ** 2 for w in pools))


def test_inverse_root_has_a_gradient_at_repeated_eigenvalues():
    matrix = torch.diag(torch.tensor([1.0, 1.0, 1.0, 4.0], dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(lambda a: InverseRoot.apply((a + a.T) / 2, 0.01), matrix)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_blank_patches_give_zero_and_a_finite_gradient(dtype):
    x = torch.zeros(2, 64, dtype=dtype)
    x[1, 0] = 1
    features = small().features(x.requires_grad_())
    features.sum().backward()
    assert not features[0].any() and features[1].any() and x.grad.isfinite().all()


@pytest.mark.parametrize("ridge", [0, 1e-3])
@pytest.mark.parametrize("images", [np.zeros((4, 5, 5)), np.eye(4).reshape(4, 2, 2), IMAGES[[0, 0, 0, 0]]])
def test_too_few_distinct_patches(images, ridge):
    kernel = Network(ridge=ridge).trained_on(images, [0, 1, 0, 1], epochs=2, random_state=0)
    assert np.isfinite(kernel.gram(images, images + 1)).all()


@given(
    shape=st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 3)),
    size=st.integers(1, 4),
    pooling=st.integers(1, 3),
    scale=st.sampled_from([1 / 255, 1e-8, 1e6]),
)
def test_any_shape_in_any_units(shape, size, pooling, scale):
    images = np.random.default_rng(0).random((5, *shape))
    settings = {"filters": 3, "patch_size": size, "pooling": pooling}
    flat = scale * images.reshape(5, -1) + 2 * scale
    gram = Network(**settings).trained_on(images, random_state=0).gram(images)
    other = Network(**settings, shape=shape).trained_on(flat, random_state=0).gram(flat)
    np.testing.assert_allclose(other, gram, atol=1e-6 * gram.max())
    assert np.linalg.eigvalsh(gram)[0] > -1e-9 * gram.max()


def test_every_form_of_input_agrees(monkeypatch):
    images = IMAGES[:9]
    gram = small().trained_on(images, random_state=0).gram(images)
    flat = images.reshape(9, -1)
    column = pd.DataFrame({"image": list(images)})
    monkeypatch.setattr("bayeskern_deep.convolutional.BLOCK_ROWS", 2)
    for form in (
        list(images),
        images.astype(np.uint8),
        torch.tensor(images),
        flat,
        pd.DataFrame(flat),
        column,
    ):
        kernel = small().trained_on(form, random_state=0)
        np.testing.assert_allclose(kernel.gram(form), gram, rtol=1e-9)
    monkeypatch.setattr("bayeskern_deep.convolutional.CHUNK_VALUES", 1000)
    x = torch.tensor(flat)
    np.testing.assert_allclose(kernel.matvec(x, x, x), gram @ flat, rtol=1e-9)


def test_training_leaves_the_kernel_and_the_random_stream_alone():
    kernel, state = small(), torch.get_rng_state()
    before = kernel.gram(IMAGES[:5])
    first, second = (kernel.trained_on(IMAGES[:70], LABELS[:70], epochs=1, random_state=1) for _ in "12")
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(kernel.gram(IMAGES[:5]), before)
    np.testing.assert_array_equal(first.gram(IMAGES[:5]), pickle.loads(pickle.dumps(second)).gram(IMAGES[:5]))
    for layer in first.layers:
        np.testing.assert_allclose(layer.filters.norm(dim=1), 1)
        assert not layer.filters.requires_grad


@pytest.mark.parametrize("y", [np.where(LABELS % 2, "odd", "even"), 1000.0 * (LABELS % 2) + 7])
def test_fine_tuning_helps_a_small_network_on_new_images(y):
    def error(kernel):
        features = kernel.features(kernel.encode(IMAGES)).numpy()
        head = Ridge(1e-4).fit(features[:350], LABELS[:350] % 2)
        return np.mean((head.predict(features[350:]) - LABELS[350:] % 2) ** 2)

    plain = Network((4, 4), pooling=(2, 4)).trained_on(IMAGES[:350], random_state=0)
    assert error(plain.trained_on(IMAGES[:350], y[:350], epochs=25, random_state=0)) < 0.8 * error(plain)


def test_machines_classify_digits_and_keep_trained_filters():
    X, y, new, new_y = IMAGES[::2], LABELS[::2], IMAGES[1::2], LABELS[1::2]
    trained = Network(32).trained_on(X, random_state=0)
    models = [bk.MKLClassifier([k], "Uniform", C=100, random_state=0) for k in (Network(32), trained)]
    for model in (*models, SVC(kernel=trained.gram, C=100)):
        assert model.fit(X, y).score(new, new_y) > 0.9
    kept = next(part for part in models[1].kernel_.modules() if isinstance(part, Network))
    assert torch.equal(kept.layers[0].filters, trained.layers[0].filters)


@pytest.mark.parametrize("inference", ["exact", "sparse", "features"])
@pytest.mark.parametrize("X", [IMAGES[:100], DIGITS.data[:100]], ids=["images", "rows"])
def test_gaussian_processes(inference, X):
    y = X.reshape(100, -1)[:, :32].sum(1)
    gp = bk.GPRegressor(small(), inference=inference, max_steps=20, n_inducing=30, random_state=0)
    assert gp.fit(X[:70], y[:70]).score(X[70:], y[70:]) > 0.5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("cat.png", "array of numbers"),
        (None, "array of numbers"),
        (np.full((8, 8), np.nan), "NaN"),
        (np.zeros((4, 16)), "shape"),
        (np.zeros((8, 8, 3)), "shape"),
        (np.zeros(60), "64 values"),
        (np.zeros((1, 8, 8, 1)), "height, width"),
    ],
)
def test_a_bad_image_is_named_by_its_row(bad, message):
    images = [IMAGES[0], IMAGES[1], bad]
    for use in (small().trained_on, small().gram):
        with pytest.raises((TypeError, ValueError), match=f"row 2.*{message}|(?i:missing).*row 2"):
            use(images)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Network(filters=()), "filters is empty"),
        (lambda: Network(patch_size=(3, 3, 3)), "patch_size has 3 values"),
        (lambda: Network(pooling=0), "pooling must be"),
        (lambda: Network(bandwidth=0), "bandwidth must be"),
        (lambda: Network(shape=28), "shape must be"),
        (lambda: small().gram(np.ones((2, 12))), "Give shape="),
        (lambda: small().gram(np.ones((2, 3, 8, 8))), "channels first"),
        (lambda: small().trained_on([]), "no images"),
        (lambda: small().trained_on(IMAGES[:3]).gram(np.ones((2, 4, 16))), "row 0.*shape"),
        (lambda: small().trained_on(IMAGES[:3], [0, 1]), "each of the 3 images"),
        (lambda: small().trained_on(IMAGES[:3], [0, np.nan, 1]), "row 1"),
        (lambda: small().trained_on(IMAGES[:3], [1, 1, 1]), "only one value"),
    ],
)
def test_mistakes_are_explained(use, message):
    with pytest.raises(ValueError, match=message):
        use()
